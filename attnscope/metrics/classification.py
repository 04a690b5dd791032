"""Figures for a classifier, beyond its score."""

import numpy as np


def macro_average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """Over the classes present, the mean precision at each of a class's own scores. Equal scores enter together."""

    def of_class(ranking: np.ndarray, is_member: np.ndarray) -> float:
        own = np.sort(ranking[is_member])
        hits, taken = (len(x) - np.searchsorted(x, own) for x in (own, np.sort(ranking)))
        return float(np.mean(hits / taken))

    return float(np.mean([of_class(scores[:, n], labels == n) for n in np.unique(labels)]))
