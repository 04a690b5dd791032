"""What a model answered on the images of one split, at one step."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from attnscope.intervals import Estimate
from attnscope.schema.image_table import ImageTable
from attnscope.schema.manifest import HELD_OUT
from attnscope.tasks.task import Answers, Task

METRICS = ("correct", "loss", "confidence")
"""The metrics that come from the model's output alone."""
ARRAYS = ("ids", "files", "positions", "labels", "logits", "predicted", *(f"metrics/{name}" for name in METRICS))


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(ImageTable):
    """The id, label and output of every image that was scored."""

    task: Task
    is_sample: bool = False
    """Whether only some of the split's images were scored."""
    excluded: np.ndarray | None = None
    """[image]: whether it is left out of the score, although it has a label."""

    @property
    def predicted(self) -> np.ndarray:
        return np.asarray(self.arrays["predicted"])

    @cached_property
    def counted(self) -> np.ndarray:
        """[image]: whether it counts in the score."""
        is_labelled = self.task.is_labelled(self.labels)
        return is_labelled if self.excluded is None else is_labelled & ~self.excluded

    @property
    def answers(self) -> Answers:
        """Of the images that count."""
        return Answers(self.labels[self.counted], self.predicted[self.counted])

    def score(self) -> Estimate:
        """The task's score with its 95% interval: for classes, balanced accuracy."""
        return self.task.score(self.answers) if self.counted.any() else Estimate(np.nan, np.nan, np.nan, 0)

    def loss(self) -> float:
        """The mean loss, weighed as the score is."""
        if not self.counted.any():
            return np.nan
        weights = self.task.weights(self.answers.labels)
        return float(np.average(np.asarray(self.metrics["loss"])[self.counted], weights=weights))

    def _comparable_with(self, other: "Predictions") -> "Predictions":
        labels = other.answers.labels
        # A sample is taken from each class in turn, so it has met them all once it comes back to one.
        if not len(labels) or (other.is_sample and len(np.unique(labels, axis=0)) == len(labels)):
            return self
        return replace(self, excluded=~self.task.is_comparable(self.labels, labels))

    def __repr__(self) -> str:
        return f"<Predictions on {len(self)} {self.split} images: {self.task.score_name} {self.score():.3f}>"


def like_for_like(by_split: dict[str, Predictions]) -> dict[str, Predictions]:
    """The same predictions, with the training and the held-out score resting on the classes that both splits have."""
    held_out = next((split for split in HELD_OUT if split in by_split), None)
    if held_out is None or "train" not in by_split:
        return by_split
    pairs = ((held_out, "train"), ("train", held_out))
    return by_split | {own: by_split[own]._comparable_with(by_split[other]) for own, other in pairs}


def merit(score: float, loss: float) -> tuple[float, float]:
    """What makes one step better than another: the higher held-out score and, among equals, the lower loss."""
    return (round(score, 6), -loss) if np.isfinite(score + loss) else (-np.inf, -np.inf)
