"""Holding images out, without leaks."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from attnscope.data import similarity

HELD_OUT_SHARE = 0.2


def _families(signatures: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """[image]: a number that near-duplicates share, and the images of one group."""
    first_of: dict[str, int] = {}
    grouped = [(row, first_of.setdefault(group, row)) for row, group in enumerate(groups) if group]
    pairs = np.vstack([similarity.near_duplicates(signatures, signatures), np.array(grouped, int).reshape(-1, 2)])
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(signatures),) * 2)
    return connected_components(graph, directed=False)[1]


def held_out(strata: np.ndarray, signatures: np.ndarray, groups: Sequence[str] = ()) -> np.ndarray:
    """[image]: about a fifth of each stratum, with near-duplicates and each group all on one side."""
    family = _families(signatures, groups)
    sizes = np.zeros((family.max() + 1, strata.max() + 1))
    np.add.at(sizes, (family, strata), 1)
    totals = sizes.sum(0)
    wanted, taken, chosen = np.maximum(totals * HELD_OUT_SHARE, 1), np.zeros_like(totals), np.zeros(len(sizes), bool)
    for index in np.random.default_rng(0).permutation(len(sizes)):
        after = taken + sizes[index]
        is_closer = (np.abs(after - wanted) / wanted).sum() < (np.abs(taken - wanted) / wanted).sum()
        fills_a_gap = (sizes[index] > 0)[taken == 0].any() and (after <= totals / 2).all()
        if (is_closer or fills_a_gap) and (after < totals).all():
            chosen[index], taken = True, after
    return chosen[family]
