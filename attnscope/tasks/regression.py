"""One or more numbers for each image."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np

from attnscope.intervals import Estimate, Z, difference
from attnscope.tasks.task import Answers, Misreading, Target, Task, as_number

MOST_NUMBERED_CLASSES = 12
"""With no model to ask, fractions of more kinds than this are values and not the names of classes."""
OTHER_UNIT = 0.2
"""How much of R² the best scale and offset may add."""


def _values(target: Target) -> tuple[float, ...]:
    parts = target if isinstance(target, tuple) else () if target is None else (target,)
    return tuple(as_number(part) if isinstance(part, str) else float(part) for part in parts)


def _by_output(values: np.ndarray) -> np.ndarray:
    """[image, output], also where there is one output."""
    return np.asarray(values, np.float64).reshape(len(values), -1)


def _scaled_squares(answers: Answers) -> tuple[np.ndarray, np.ndarray]:
    """[image, output] each: the squared error and the squared distance from the mean, over the labels' variance."""
    labels, predicted = map(_by_output, answers)
    varies = labels.std(0) > 0
    labels, predicted = labels[:, varies], predicted[:, varies]
    return (predicted - labels) ** 2 / labels.var(0), (labels - labels.mean(0)) ** 2 / labels.var(0)


class Regression(Task):
    """The score is R², the share of the labels' variance that the model explains, averaged over its outputs."""

    name, score_key, score_name = "regression", "r2", "explained variance (R²)"
    score_meaning = "That is how much of the variation among the true values its answers account for."
    takes_logits = False

    @classmethod
    @override
    def fits(cls, outputs: int | None, targets: Sequence[Target]) -> bool:
        rows = {row for target in targets if (row := _values(target))}
        numbers = [row for row in rows if np.isfinite(row).all()]
        if len(numbers) <= max(2, len(rows) / 2) or len(widths := set(map(len, numbers))) > 1:
            return False
        values, width = np.array(numbers), widths.pop()
        if width > 1:
            return outputs in (None, width) and not (np.abs(values.sum(1) - 1) < 1e-3).all()
        return outputs == 1 or (outputs is None and len(values) > MOST_NUMBERED_CLASSES and bool((values % 1).any()))

    @classmethod
    @override
    def names_in(cls, targets: Sequence[Target]) -> list[str]:
        return []

    @override
    def default_class(self, class_scores: Any) -> Any:
        return class_scores[:, :1].argmax(1)

    @override
    def labels(self, targets: Sequence[Target]) -> np.ndarray:
        """[image], or [image, output] for several. NaN where it is not known."""
        unknown = (np.nan,) * self.outputs
        labels = np.array([row if len(row) == self.outputs else unknown for row in map(_values, targets)], np.float64)
        return labels.reshape(-1) if self.outputs == 1 else labels.reshape(-1, self.outputs)

    @override
    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        return np.isfinite(labels).reshape(len(labels), self.outputs).all(1)

    @override
    def is_finite(self, predicted: np.ndarray) -> np.ndarray:
        return self.is_labelled(predicted)

    @override
    def strength(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(logits)

    @override
    def per_image(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        errors = np.abs(np.asarray(logits, np.float64) - labels.reshape(logits.shape))
        with np.errstate(over="ignore"):
            return {
                "predicted": logits.reshape(labels.shape).astype(np.float32),
                "metrics/loss": (errors**2).mean(1).astype(np.float32),
                "metrics/error": errors.mean(1).astype(np.float32),
            }

    @override
    def score(self, answers: Answers) -> Estimate:
        """The interval is the delta method's on the logarithm of the unexplained share, which is far less skewed."""
        errors, spreads = _scaled_squares(answers)
        count, unexplained = len(errors), float(errors.mean()) if errors.size else np.nan
        if not 0 < unexplained < np.inf or count < 5:
            return Estimate(1 - unexplained, 1 - unexplained, 1 - unexplained, count)
        influence = (errors - errors.mean(0) * spreads).mean(1) / unexplained
        # A few large errors decide the variance, so it has few degrees of freedom, and the quantile is Student's.
        freedom = 2 * (influence**2).sum() ** 2 / max((influence**4).sum() - (influence**2).sum() ** 2 / count, 1e-300)
        reach = (Z + (Z**3 + Z) / (4 * max(freedom, 2))) * float(influence.std(ddof=1)) / count**0.5
        return Estimate(1 - unexplained, 1 - unexplained * np.exp(reach), 1 - unexplained * np.exp(-reach), count)

    @override
    def gap(self, train: Answers, held_out: Answers) -> Estimate:
        return difference(self.score(train), self.score(held_out))

    @override
    def contributions(self, answers: Answers) -> np.ndarray:
        return (1 - _scaled_squares(answers)[0].mean(1)) / len(answers.labels)

    @override
    def chance(self, labels: np.ndarray) -> float:
        return 0.0

    @override
    def misreading(self, answers: Answers, outputs: np.ndarray) -> Misreading | None:
        """Training finds the best scale and offset first, so a model that is far from those answers in another unit."""
        labels, predicted = map(_by_output, answers)
        labels, predicted = labels - labels.mean(0), predicted - predicted.mean(0)
        with np.errstate(invalid="ignore", divide="ignore"):
            explainable = np.mean((labels * predicted).sum(0) ** 2 / ((labels**2).sum(0) * (predicted**2).sum(0)))
        if not explainable > max(0.5, self.score(answers).mean + OTHER_UNIT):
            return None
        return Misreading(
            f"and would be {explainable:.0%} with another scale and offset: the model seems to answer in another unit",
            "Give the targets in the unit that the model predicts. If it is a classifier, say so with --task.",
        )

    @override
    def blind_loss(self, labels: np.ndarray) -> float:
        return float(labels.var(0).mean())

    @override
    def in_words(self, answer: Any) -> str:
        return ", ".join(f"{value:.4g}" for value in np.atleast_1d(answer)) if np.isfinite(answer).all() else ""
