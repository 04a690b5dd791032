"""Holding images out, without leaks."""

from collections import Counter, defaultdict

import numpy as np

HELD_OUT_SHARE = 0.2


def held_out(strata: np.ndarray, units: np.ndarray, share: float = HELD_OUT_SHARE) -> np.ndarray:
    """[image]: about a `share` of each stratum, and never all of it.

    Args:
        strata: [image]: its class, or the like, as a number from 0.
        units: [image]: a number shared by images that must all be on one side.
        share: By default a fifth.
    """
    sizes = defaultdict[int, Counter[int]](Counter)
    for unit, stratum in zip(units.tolist(), strata.tolist(), strict=True):
        sizes[unit][stratum] += 1
    totals = np.bincount(strata).tolist()
    wanted, taken, chosen = [max(total * share, 1) for total in totals], [0] * len(totals), []
    for unit in np.random.default_rng(0).permutation(list(sizes)).tolist():
        after = {x: taken[x] + size for x, size in sizes[unit].items()}
        is_closer = sum((abs(after[x] - wanted[x]) - abs(taken[x] - wanted[x])) / wanted[x] for x in after) < 0
        fills_a_gap = not all(taken[x] for x in after) and all(after[x] <= totals[x] / 2 for x in after)
        if (is_closer or fills_a_gap) and all(after[x] < totals[x] for x in after):
            chosen.append(unit)
            for stratum, count in after.items():
                taken[stratum] = count
    return np.isin(units, chosen)
