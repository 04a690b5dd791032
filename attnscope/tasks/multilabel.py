"""Any number of classes for each image."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, override

import numpy as np

from attnscope.intervals import Estimate, sum_of_shares
from attnscope.tasks.task import Answers, Target, Task

CLEAR_SEPARATORS = re.compile(r"\s*[|;]\s*")
SEPARATORS = (CLEAR_SEPARATORS, re.compile(r"\s*,\s*"), re.compile(r"\s+"))
"""Between the names in one cell. The first that a list uses is taken."""


def _split(text: str, separator: re.Pattern[str]) -> list[str]:
    """Also of a Python list as pandas writes it."""
    return [name for part in separator.split(text.strip("[]")) if (name := part.strip("'\""))]


def _separator(texts: Iterable[str]) -> re.Pattern[str]:
    return next((x for x in SEPARATORS if any(map(x.search, texts))), CLEAR_SEPARATORS)


def _names(text: str, known: Any = ()) -> list[str]:
    return [text] if text in known else _split(text, _separator([text]))


def _are_lists(texts: set[str]) -> bool:
    """Names with spaces or commas are no lists, unless few parts make up many, and one extends another."""
    if any(CLEAR_SEPARATORS.search(text) or text.startswith("[") for text in texts):
        return True
    separator = _separator(texts)
    parts = {frozenset(_split(text, separator)) for text in texts}
    return len(frozenset().union(*parts)) < len(parts) and any(x - {name} in parts for x in parts for name in x)


def _cell_weights(labels: np.ndarray) -> np.ndarray:
    """[image, class]: what a right answer adds to the score. A class counts once it is both present and absent."""
    sides = np.stack([labels == 0, labels == 1])
    counts = sides.sum(1, keepdims=True)
    is_scored = (counts > 0).all(0)
    return (sides / counts.clip(1)).sum(0) * is_scored / (2 * max(int(is_scored.sum()), 1))


def _shares(answers: Answers, sign: int) -> tuple[np.ndarray, float, float]:
    """[3, share] as `sum_of_shares` takes it, the score's variance over images, and that if classes were unrelated."""
    weights, right = _cell_weights(answers.labels), answers.predicted == answers.labels
    sides = np.stack([answers.labels == 0, answers.labels == 1]) & (weights > 0)
    hits, counts = (sides & right).sum(1), sides.sum(1)
    deviations = weights * (right - (sides * (hits / counts.clip(1))[:, None]).sum(0))
    used = counts > 0
    shares = np.stack([hits[used], counts[used], np.full(used.sum(), sign / max(used.sum(), 1))])
    return shares, float((deviations.sum(1) ** 2).sum()), float((deviations**2).sum())


def _estimate(*sides: tuple[Answers, int]) -> Estimate:
    shares, joint, unrelated = zip(*(_shares(*side) for side in sides), strict=True)
    images = min(len(answers.labels) for answers, _ in sides)
    if not all(share.size for share in shares):
        return Estimate(np.nan, np.nan, np.nan, images)
    effect = sum(joint) / sum(unrelated) if sum(unrelated) else 1.0
    hits, counts, weights = np.hstack(shares)
    return sum_of_shares(hits, counts, weights, effect)._replace(images=images)


class MultiLabel(Task):
    """A sigmoid for each class. The score is the mean over classes of sensitivity and specificity at one half."""

    name, score_key, score_name = "multilabel", "accuracy", "balanced accuracy per label"
    score_meaning = "That is how often it is right about a label, with present and absent ones counting alike."

    @classmethod
    @override
    def fits(cls, outputs: int | None, targets: Sequence[Target]) -> bool:
        rows = [x for x in targets if isinstance(x, tuple) and outputs in (None, len(x))]
        if rows and len(set(map(len, rows))) == 1:
            values = np.array(rows, float)
            marks = values[(values >= 0) & np.isfinite(values)]
            is_one_hot = (np.abs(values.sum(1) - 1) < 1e-3).all()
            return not is_one_hot and len(np.unique(marks)) <= 2 and marks.max(initial=0) <= 1
        texts = {x for x in targets if isinstance(x, str)}
        if outputs is None:
            return _are_lists(texts)
        names = cls.names_in(targets)
        return len(texts) != outputs == len(names) and len(texts & set(names)) < len(texts) and outputs > 1

    @classmethod
    @override
    def names_in(cls, targets: Sequence[Target]) -> list[str]:
        texts = {x for x in targets if isinstance(x, str)}
        separator = _separator(texts)
        return sorted({name for text in texts for name in _split(text, separator)})

    @override
    def labels(self, targets: Sequence[Target]) -> np.ndarray:
        """[image, class]: 1, 0, or NaN where it is not known."""
        labels = np.full((len(targets), self.outputs), np.nan, np.float32)
        for row, target in zip(labels, targets, strict=True):
            if isinstance(target, tuple) and len(target) == self.outputs:
                values = np.array(target, float)
                row[:] = np.where(values >= 0, values > 0.5, np.nan)
            elif isinstance(target, str) and set(names := _names(target, self.class_order)) <= self.class_order.keys():
                row[:] = np.isin(np.arange(self.outputs), [self.class_order[name] for name in names])
            elif target is None and self.class_order:  # an empty cell among lists of names
                row[:] = 0
        return labels

    @override
    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(np.isfinite(labels).any(1))

    @override
    def is_finite(self, predicted: np.ndarray) -> np.ndarray:
        return np.asarray((predicted >= 0).all(1))

    @override
    def strength(self, logits: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.exp(-np.logaddexp(0, -np.asarray(logits, np.float64)))

    @override
    def per_image(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        values, known = np.asarray(logits, np.float64), np.isfinite(labels)
        predicted = np.where(np.isfinite(values), values > 0, -1).astype(np.int8)
        with np.errstate(invalid="ignore"):
            losses = np.where(known, np.logaddexp(0, values) - labels * values, 0).sum(1) / known.sum(1)
        correct = np.where(known.any(1), ((predicted == labels) | ~known).all(1), np.nan)
        return {
            "predicted": predicted,
            "metrics/correct": correct.astype(np.float32),
            "metrics/loss": losses.astype(np.float32),
            "metrics/confidence": self.strength(np.abs(values)).min(1).astype(np.float32),
        }

    @override
    def score(self, answers: Answers) -> Estimate:
        return _estimate((answers, 1))

    @override
    def gap(self, train: Answers, held_out: Answers) -> Estimate:
        return _estimate((train, 1), (held_out, -1))

    @override
    def contributions(self, answers: Answers) -> np.ndarray:
        return (_cell_weights(answers.labels) * (answers.predicted == answers.labels)).sum(1)

    @override
    def recalls(self, answers: Answers) -> dict[int, tuple[int, int]]:
        present = answers.labels == 1
        hits = (present & (answers.predicted == 1)).sum(0)
        return {n: (int(hits[n]), int(count)) for n, count in enumerate(present.sum(0)) if count}

    @override
    def membership(self, answers: np.ndarray) -> np.ndarray:
        return answers

    @override
    def chance(self, labels: np.ndarray) -> float:
        return 0.5

    @override
    def blind_loss(self, labels: np.ndarray) -> float:
        return float(np.log(2))

    @override
    def comparable(self, labels: np.ndarray, others: np.ndarray, are_all: bool) -> np.ndarray:
        return np.where((others == 0).any(0) & (others == 1).any(0), labels, np.nan)

    @override
    def in_words(self, answer: Any) -> str:
        return ", ".join(map(self.class_name, np.flatnonzero(answer == 1).tolist())) or (
            "none" if (answer == 0).any() else ""
        )
