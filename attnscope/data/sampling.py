"""Fixed subsamples that treat the classes alike."""

from collections.abc import Sequence

import numpy as np


def balanced(targets: Sequence[object] | np.ndarray, count: int) -> list[int]:
    """Up to `count` sorted indices, taken from each class in turn. The same targets give the same indices."""
    order = np.random.default_rng(0).permutation(len(targets))
    classes = np.unique(np.asarray(targets), return_inverse=True)[1][order]
    by_class = np.argsort(classes, kind="stable")
    turn = np.empty(len(order), np.int64)
    turn[by_class] = np.arange(len(order)) - np.searchsorted(classes[by_class], classes[by_class])
    return sorted(order[np.argsort(turn, kind="stable")[:count]].tolist())
