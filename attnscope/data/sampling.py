"""Fixed subsamples that treat the classes alike."""

from collections.abc import Sequence

import numpy as np


def in_turn(targets: Sequence[object] | np.ndarray) -> list[int]:
    """All indices, shuffled and taken from each class in turn. The same targets give the same order."""
    order = np.random.default_rng(0).permutation(len(targets))
    classes = np.unique(np.asarray(targets), return_inverse=True)[1][order]
    by_class = np.argsort(classes, kind="stable")
    turn = np.empty(len(order), np.int64)
    turn[by_class] = np.arange(len(order)) - np.searchsorted(classes[by_class], classes[by_class])
    return order[np.argsort(turn, kind="stable")].tolist()


def balanced(targets: Sequence[object] | np.ndarray, count: int) -> list[int]:
    """The first `count` of `in_turn`, sorted."""
    return sorted(in_turn(targets)[:count])
