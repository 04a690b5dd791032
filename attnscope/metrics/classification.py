"""Figures for a classifier, beyond its score."""

from typing import NamedTuple

import numpy as np

from attnscope.intervals import Estimate, Z

CALIBRATION_BINS = 10


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """[true, predicted] counts over the sorted `classes`. An answer that is none of them is in no column."""
    is_listed = np.isin(predicted, classes)
    cells = np.searchsorted(classes, labels[is_listed]) * len(classes) + np.searchsorted(classes, predicted[is_listed])
    return np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)


def macro_average_precision(scores: np.ndarray, members: np.ndarray) -> float:
    """Over the classes present, the mean precision at each of a class's own scores. Both are [image, class].

    Equal scores enter together.
    """

    def of_class(ranking: np.ndarray, is_member: np.ndarray) -> float:
        own = np.sort(ranking[is_member])
        hits, taken = (len(x) - np.searchsorted(x, own) for x in (own, np.sort(ranking)))
        return float(np.mean(hits / taken))

    return float(np.mean([of_class(scores[:, n], members[:, n]) for n in np.flatnonzero(members.any(0))]))


class Roc(NamedTuple):
    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray
    area: Estimate


def roc(scores: np.ndarray, is_positive: np.ndarray) -> Roc:
    """The area's interval is DeLong's, on the logit scale so that it stays within 0 and 1."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])

    def below(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        return (np.searchsorted(among, values) + np.searchsorted(among, values, "right")) / (2 * len(among))

    wins, losses = below(positives, negatives), below(negatives, positives)
    area, low, high = float(wins.mean()), np.nan, np.nan
    if 0 < area < 1 and min(len(wins), len(losses)) > 1:
        error = (wins.var(ddof=1) / len(wins) + losses.var(ddof=1) / len(losses)) ** 0.5 / (area * (1 - area))
        low, high = 1 / (1 + (1 - area) / area * np.exp([Z * error, -Z * error]))
    thresholds = np.r_[np.inf, np.unique(scores)[::-1]]
    false, true = (np.asarray(1 - np.searchsorted(x, thresholds) / len(x)) for x in (negatives, positives))
    return Roc(false, true, Estimate(area, float(low), float(high), len(scores)))


class Calibration(NamedTuple):
    """For each bin of confidence that has images."""

    confidence: np.ndarray
    accuracy: np.ndarray
    counts: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error: how far confidence and accuracy are apart, on average."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.counts))


def calibration(confidence: np.ndarray, correct: np.ndarray) -> Calibration:
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    counts, sure, right = (np.bincount(bins, weights) for weights in (None, confidence, correct))
    return Calibration(
        sure[counts > 0] / counts[counts > 0], right[counts > 0] / counts[counts > 0], counts[counts > 0]
    )
