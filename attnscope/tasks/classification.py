"""One class for each image."""

from collections.abc import Iterable, Sequence
from typing import Any, override

import numpy as np

from attnscope.intervals import Estimate, sum_of_shares
from attnscope.tasks.task import Answers, Misreading, Target, Task

UNKNOWN = -1
"""The label of an image with no class, and the prediction of an output that is not finite."""
UNKNOWN_NAMES = ("", "-1", "-100")
"""How data sets mark an image with no class, in words."""
SIGNS = {"-1": 0, "1": 1}
"""The class order of labels that are signs, as a hinge or soft-margin loss takes them."""


def are_signs(targets: Iterable[Target]) -> bool:
    """Whether -1 is one of two classes, where it otherwise stands for none."""
    return set(targets) - {None} == {-1, 1}


def class_number(target: Target) -> int:
    """The class that a number, or a one-hot or smoothed row, stands for."""
    if isinstance(target, int | float):
        return int(target) if target >= 0 and float(target).is_integer() else UNKNOWN
    if isinstance(target, tuple) and (values := np.array(target)).dtype.kind == "f" and abs(values.sum() - 1) < 1e-3:
        return int(values.argmax())
    return UNKNOWN


def _recalls(answers: Answers, sign: int = 1) -> np.ndarray:
    """[3, class]: the hits, the images and the weight of each class that is present."""
    _, classes, counts = np.unique(answers.labels, return_inverse=True, return_counts=True)
    hits = np.bincount(classes, answers.predicted == answers.labels)
    return np.stack([hits, counts, np.full(len(counts), sign / len(counts))])


class MultiClass(Task):
    """A softmax over two or more logits. In every score and mean, each class weighs alike."""

    name, score_key, score_name = "multiclass", "accuracy", "balanced accuracy"
    score_meaning = "That is the share of images that it gets right, with rare classes counting as much as common ones."

    @classmethod
    @override
    def fits(cls, outputs: int | None, targets: Sequence[Target]) -> bool:
        return True

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """[image, class]"""
        values = np.array(logits, np.float64)
        with np.errstate(invalid="ignore"):
            values -= values.max(1, keepdims=True)
            values -= np.log(np.exp(values).sum(1, keepdims=True))
        return values

    @override
    def strength(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(logits))

    @override
    def labels(self, targets: Sequence[Target]) -> np.ndarray:
        numbers = np.array(
            [self.class_order.get(x, UNKNOWN) if isinstance(x, str) else class_number(x) for x in targets], np.int64
        )
        return np.where(numbers < self.class_count, numbers, UNKNOWN).astype(np.int32)

    @override
    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0

    @override
    def is_finite(self, predicted: np.ndarray) -> np.ndarray:
        return predicted != UNKNOWN

    @override
    def per_image(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        chances, rows = self.log_probabilities(logits), np.arange(len(labels))
        highest = chances.max(1)
        predicted = np.where(np.isfinite(highest), chances.argmax(1), UNKNOWN).astype(np.int32)
        return {
            "predicted": predicted,
            "metrics/correct": np.where(labels >= 0, predicted == labels, np.nan).astype(np.float32),
            "metrics/loss": np.where(labels >= 0, -chances[rows, labels], np.nan).astype(np.float32),
            "metrics/confidence": np.exp(highest).astype(np.float32),
        }

    @override
    def score(self, answers: Answers) -> Estimate:
        return sum_of_shares(*_recalls(answers))

    @override
    def gap(self, train: Answers, held_out: Answers) -> Estimate:
        return sum_of_shares(*np.hstack([_recalls(train), _recalls(held_out, -1)]))

    @override
    def contributions(self, answers: Answers) -> np.ndarray:
        weights = self.weights(answers.labels)
        return (answers.predicted == answers.labels) * weights / weights.sum()

    @override
    def recalls(self, answers: Answers) -> dict[int, tuple[int, int]]:
        hits, counts, _ = _recalls(answers).astype(int).tolist()
        return dict(zip(np.unique(answers.labels).tolist(), zip(hits, counts, strict=True), strict=True))

    @override
    def membership(self, answers: np.ndarray) -> np.ndarray:
        return (answers[:, None] == np.arange(self.class_count)).astype(np.int8)

    @override
    def chance(self, labels: np.ndarray) -> float:
        return 1 / len(np.unique(labels))

    @override
    def blind_loss(self, labels: np.ndarray) -> float:
        return float(np.log(self.class_count))

    @override
    def weights(self, labels: np.ndarray) -> np.ndarray:
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return 1 / counts[classes]

    @override
    def comparable(self, labels: np.ndarray, others: np.ndarray, are_all: bool) -> np.ndarray:
        # A sample is taken from each class in turn, so it has met them all once it comes back to one.
        knows_every_class = are_all or len(np.unique(others)) < len(others)
        return np.where(np.isin(labels, others), labels, UNKNOWN) if knows_every_class else labels

    @override
    def in_words(self, answer: Any) -> str:
        return self.class_name(answer) if answer >= 0 else ""


class Binary(MultiClass):
    """One logit, which speaks for the second of two classes."""

    name = "binary"

    @classmethod
    @override
    def fits(cls, outputs: int | None, targets: Sequence[Target]) -> bool:
        return outputs == 1

    @property
    @override
    def class_count(self) -> int:
        return 2

    @override
    def labels(self, targets: Sequence[Target]) -> np.ndarray:
        """A smoothed label counts for the side that it is on."""
        if self.class_order == SIGNS:
            targets = [f"{x:g}" if isinstance(x, int | float) else x for x in targets]
        return super().labels([int(x > 0.5) if isinstance(x, float) and 0 <= x <= 1 else x for x in targets])

    @override
    def misreading(self, answers: Answers, outputs: np.ndarray) -> Misreading | None:
        """Squared error on labels of 0 and 1 gives outputs around those two, which are no logits."""
        means = [float(np.mean(outputs[answers.labels == n])) for n in np.unique(answers.labels)]
        at_half = self.score(Answers(answers.labels, (outputs[:, 0] > 0.5).astype(int))).mean
        if np.allclose(means, [0, 1], atol=0.3) and at_half > self.score(answers).mean + 0.1:
            sign = f"and would be {at_half:.0%} with a threshold of one half: the output seems to be no logit"
            return Misreading(sign, "If the model was trained by squared error, give --task regression.")
        return super().misreading(answers, outputs)

    @override
    def class_scores(self, logits: Any, xp: Any = np) -> Any:
        return xp.concatenate([-logits, logits], -1)

    @override
    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return super().log_probabilities(np.concatenate([np.zeros(logits.shape), logits], 1))
