"""Numbers from a model's outputs."""

import numpy as np


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """[image, class]. One logit stands for two classes."""
    values = np.array(logits, np.float64)
    if values.shape[1] == 1:
        values = np.concatenate([np.zeros_like(values), values], 1)
    with np.errstate(invalid="ignore"):
        values -= values.max(1, keepdims=True)
        values -= np.log(np.exp(values).sum(1, keepdims=True))
    return values


def is_clearly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    """On the same images, by twice the standard error."""
    gain = others - losses
    return bool(gain.mean() > max(2 * gain.std(ddof=1) / len(gain) ** 0.5, 0.02))


def balanced_accuracy(correct: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean([correct[labels == label].mean() for label in np.unique(labels[labels >= 0])]))


def macro_average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """Over the classes present, the mean precision at each of a class's own scores. Equal scores enter together."""

    def of_class(ranking: np.ndarray, is_member: np.ndarray) -> float:
        own = np.sort(ranking[is_member])
        hits, taken = (len(x) - np.searchsorted(x, own) for x in (own, np.sort(ranking)))
        return float(np.mean(hits / taken))

    return float(np.mean([of_class(scores[:, n], labels == n) for n in np.unique(labels)]))
