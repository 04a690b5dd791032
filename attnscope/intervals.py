"""Means over images, with 95% intervals."""

from typing import Any, NamedTuple

import numpy as np

RESAMPLES, SIGN_FLIPS = 1000, 4000
# Past this many values the bootstrap's answer is the normal interval, which costs nothing.
BOOTSTRAP_LIMIT = 1000
Z = 1.959964


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    images: int

    def __format__(self, spec: str) -> str:
        if not self.images:
            return "undefined"
        span = f" ({self.low:{spec}} to {self.high:{spec}})" if np.isfinite(self.low) else ""
        return f"{self.mean:{spec}}{span}"


def finite_mean(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The mean of the finite values, and NaN, with no warning, where there are none."""
    finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.divide(np.where(finite, values, 0).sum(axis, dtype=np.float64), finite.sum(axis))


def wilson(share: Any, count: Any) -> tuple[Any, Any]:
    """The ends of Wilson's interval for a `share` of `count` images. Both may be arrays."""
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * (share * (1 - share) / count + Z**2 / (4 * count**2)) ** 0.5 / (1 + Z**2 / count)
    return centre - reach, centre + reach


def mean_interval(values: np.ndarray) -> Estimate:
    """A percentile bootstrap, or Wilson's interval for a share. Undefined values are left out."""
    values = np.asarray(values, np.float64)
    values = values[np.isfinite(values)]
    n = len(values)
    if n < 2:
        return Estimate(float(values[0]) if n else np.nan, np.nan, np.nan, n)
    mean = float(values.mean())
    if ((values == 0) | (values == 1)).all():  # a bootstrap would call 20 of 20 a certain 100%
        low, high = wilson(mean, n)
        return Estimate(mean, max(min(low, mean), 0.0), min(max(high, mean), 1.0), n)
    if n > BOOTSTRAP_LIMIT:
        reach = Z * float(values.std(ddof=1)) / n**0.5
        return Estimate(mean, mean - reach, mean + reach, n)
    means = values[np.random.default_rng(0).integers(n, size=(RESAMPLES, n))].mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return Estimate(mean, float(low), float(high), n)


def metric_interval(name: str, values: np.ndarray) -> Estimate:
    """The `mean_interval` of a metric.

    View stability is measured on a few images, which may all be stable though some in ten are not. So its interval
    allows for a 0 and a 1 more.
    """
    found = mean_interval(values)
    if not name.endswith("view_stability") or found.images < 2:
        return found
    wide = mean_interval(np.append(values, [0, 1]))
    return found._replace(low=min(found.low, wide.low), high=max(found.high, wide.high))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Of two independent means, by Newcombe's method."""
    gap = first.mean - second.mean
    below = float(np.hypot(first.mean - first.low, second.high - second.mean))
    above = float(np.hypot(first.high - first.mean, second.mean - second.low))
    return Estimate(gap, gap - below, gap + above, min(first.images, second.images))


def paired_gain(after: np.ndarray, before: np.ndarray) -> Estimate:
    """Of a score that is a sum over images. The variance has one more image's, so that no change is no certainty."""
    changes, count = after - before, len(after)
    gain, reach = float(changes.sum()), Z * float(count * changes.var() + count**-2.0) ** 0.5
    return Estimate(gain, gain - reach, gain + reach, count)


def is_clearly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    """Whether `losses` are below `others` on the same images, by twice the standard error."""
    gain = others - losses
    return bool(gain.mean() > max(2 * gain.std(ddof=1) / len(gain) ** 0.5, 0.02))


def sum_of_shares(hits: np.ndarray, counts: np.ndarray, weights: np.ndarray, design_effect: float = 1.0) -> Estimate:
    """A weighted sum of shares `hits / counts`, such as a balanced accuracy or the gap between two.

    The interval is Wald's after two hits and two misses are added, as Agresti and Coull do for one share. Each share
    gets the part of them that it has of the variance, which keeps the coverage with one rare class and with a thousand.
    `design_effect` multiplies the variance, for shares that rest on the same images.
    """
    parts = weights**2 / counts
    parts /= parts.sum()
    sizes = counts + 4 * parts
    shares = (hits + 2 * parts) / sizes
    variances = shares * (1 - shares) / (sizes - 1 + parts)
    for sign in (weights > 0, weights < 0):
        if (single := sign & (counts == 1)).any():  # One image shows no spread, so such shares pool theirs.
            pooled = np.average(shares[single], weights=sizes[single])
            variances[single] = pooled * (1 - pooled) / sizes[single]
    mean, centre = float((weights * hits / counts).sum()), float((weights * shares).sum())
    reach = Z * float(design_effect * (weights**2 * variances).sum()) ** 0.5
    low, high = max(centre - reach, float(weights.clip(max=0).sum())), min(centre + reach, float(weights.clip(0).sum()))
    return Estimate(mean, min(low, mean), max(high, mean), int(counts.sum()))


def paired_p_value(differences: np.ndarray) -> float:
    """The chance of so large a sum of per-image `differences`, either way, if each sign were a coin's toss.

    Where they are all of one size this is McNemar's exact test.
    """
    sizes, total = np.abs(differences[differences != 0]), abs(float(differences.sum()))
    if not len(sizes) or np.allclose(sizes, sizes[0]):
        from scipy.special import bdtr

        return min(2 * float(bdtr(min((differences > 0).sum(), (differences < 0).sum()), len(sizes), 0.5)), 1.0)
    tosses = np.random.default_rng(0)
    sums = np.concatenate([tosses.choice([-1.0, 1.0], (100, len(sizes))) @ sizes for _ in range(SIGN_FLIPS // 100)])
    return float((1 + (np.abs(sums) >= total - 1e-12).sum()) / (1 + len(sums)))
