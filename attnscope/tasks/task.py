"""All that differs from one kind of prediction to another."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from attnscope.intervals import Estimate

type Target = str | int | float | tuple[str | float, ...] | None
"""An image's answer as the user gave it: a class name or number, a value, or several names or values."""


def as_number(text: str) -> float:
    """With a decimal point or comma. NaN for a text that is no number."""
    try:
        return float(text.replace(",", ".").replace("−", "-")) if "_" not in text else np.nan
    except ValueError:
        return np.nan


class Answers(NamedTuple):
    """The true and the predicted answers for some images, in a task's own form."""

    labels: np.ndarray
    predicted: np.ndarray


class Misreading(NamedTuple):
    sign: str
    """What is odd about a score, as the end of a sentence that gives it."""
    next_step: str


@dataclass(frozen=True)
class Task(ABC):
    """How to read a target, predict, score an image and a set, and what chance is. It needs no torch."""

    outputs: int
    """How many values the model gives for one image."""
    classes: Sequence[str] = ()
    """The names of the classes, where all are known."""
    class_order: Mapping[str, int] = field(default_factory=dict)
    """The class number that each of the user's names stands for."""

    name: ClassVar[str]
    score_key: ClassVar[str]
    """The score's name in a run's history."""
    score_name: ClassVar[str]
    """The score's name in a sentence."""
    score_meaning: ClassVar[str]
    """A sentence that explains the score to someone outside machine learning."""
    takes_logits: ClassVar[bool] = True
    """Whether a softmax or sigmoid at the model's end is to be undone."""

    @classmethod
    @abstractmethod
    def fits(cls, outputs: int | None, targets: Sequence[Target]) -> bool:
        """Whether a model with that many outputs, on such targets, has this task."""

    @classmethod
    def names_in(cls, targets: Sequence[Target]) -> list[str]:
        """The class names that the targets use, sorted."""
        return sorted({target for target in targets if isinstance(target, str)})

    @property
    def class_count(self) -> int:
        """How many classes a map can explain."""
        return self.outputs

    def class_scores(self, logits: Any, xp: Any = np) -> Any:
        """[..., class]: what the map of each class explains. `xp` is the module that `logits` comes from."""
        return logits

    def default_class(self, class_scores: Any) -> Any:
        """[image]: the class that a map explains unless the user says."""
        return class_scores.argmax(1)

    def with_known_names(self) -> "Task":
        """The task with the user's name for every class that has one, also where some have none."""
        known = {number: name for name, number in self.class_order.items()}
        names = self.classes or [known.get(number, str(number)) for number in range(self.class_count)]
        return replace(self, classes=[name.encode(errors="replace").decode() for name in names])

    def class_name(self, index: float) -> str:
        return self.classes[int(index)] if 0 <= index < len(self.classes) else str(int(index))

    @abstractmethod
    def labels(self, targets: Sequence[Target]) -> np.ndarray:
        """[image] or [image, class]: the targets as numbers."""

    @abstractmethod
    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        """[image]: whether it has an answer that the model can give."""

    @abstractmethod
    def is_finite(self, predicted: np.ndarray) -> np.ndarray:
        """[image]: whether the model's output was."""

    @abstractmethod
    def per_image(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        """`predicted`, and the image's metrics under `metrics/`. Those include `loss`."""

    @abstractmethod
    def strength(self, logits: np.ndarray) -> np.ndarray:
        """[image, class]: how strongly each class is predicted, as a person would quote it."""

    @abstractmethod
    def score(self, answers: Answers) -> Estimate:
        """Of labelled images. 1 is perfect."""

    @abstractmethod
    def gap(self, train: Answers, held_out: Answers) -> Estimate:
        """The training score minus the held-out one."""

    @abstractmethod
    def contributions(self, answers: Answers) -> np.ndarray:
        """[image]: each one's part of the score, which is their sum."""

    def recalls(self, answers: Answers) -> dict[int, tuple[int, int]]:
        """By class: how many of its images were found, and how many there are. Empty where there are no classes."""
        return {}

    def membership(self, answers: np.ndarray) -> np.ndarray:
        """[image, class]: 1 where a label or prediction has the class, and 0 where it has not. No column for values."""
        return np.zeros((len(answers), 0))

    @abstractmethod
    def chance(self, labels: np.ndarray) -> float:
        """The score of a model that does not look at the image."""

    def misreading(self, answers: Answers, outputs: np.ndarray) -> Misreading | None:
        """Why the labels cannot mean what the model's [image, output] `outputs` do, if there is a sign of that."""
        score, chance = self.score(answers), self.chance(answers.labels)
        if score.high >= chance or not score.mean < 0.75 * chance:
            return None
        return Misreading(
            f"far below chance ({chance:.0%}): their labels do not mean what the model's outputs do",
            "Give the classes in the order of the outputs with --classes, and number them alike in both splits.",
        )

    @abstractmethod
    def blind_loss(self, labels: np.ndarray) -> float:
        """The loss of a model that does not look at the image."""

    def weights(self, labels: np.ndarray) -> np.ndarray:
        """[image]: how much each labelled image counts in a mean over its split."""
        return np.ones(len(labels))

    def comparable(self, labels: np.ndarray, others: np.ndarray, are_all: bool) -> np.ndarray:
        """`labels`, with those unknown that the other split has none of. `others` may be only a sample."""
        return labels

    @abstractmethod
    def in_words(self, answer: Any) -> str:
        """One image's label or prediction."""
