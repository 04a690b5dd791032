"""What a model answered on the images of one split, at one step."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from attnscope.intervals import Estimate
from attnscope.schema.image_table import ImageTable
from attnscope.schema.manifest import HELD_OUT
from attnscope.tasks.task import Answers, Task

METRICS = ("correct", "loss", "confidence", "error")
"""The metrics that come from the model's output alone."""
ARRAYS = ("ids", "files", "positions", "labels", "logits", "predicted", *(f"metrics/{name}" for name in METRICS))


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(ImageTable):
    """The id, label and output of every image that was scored."""

    task: Task
    is_sample: bool = False
    """Whether only some of the split's images were scored."""
    scored_labels: np.ndarray | None = None
    """The labels as they count in the score, where some are left out of it."""

    @property
    def predicted(self) -> np.ndarray:
        return np.asarray(self.arrays["predicted"])

    @cached_property
    def counted(self) -> np.ndarray:
        """[image]: whether it counts in the score."""
        return self.task.is_labelled(self._labels)

    @property
    def _labels(self) -> np.ndarray:
        return self.labels if self.scored_labels is None else self.scored_labels

    @property
    def answers(self) -> Answers:
        """Of the images that count."""
        return Answers(self._labels[self.counted], self.predicted[self.counted])

    def extent(self) -> str:
        """How many images count, as in "all 800", "a sample of 96" or "125 of 225"."""
        count = int(self.counted.sum())
        if self.is_sample:
            return f"a sample of {count:,}"
        return f"all {count:,}" if count == len(self) else f"{count:,} of {len(self):,}"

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
        if not other.counted.any():
            return self
        return replace(self, scored_labels=self.task.comparable(self.labels, other.answers.labels, not other.is_sample))

    def take(self, rows: np.ndarray) -> "Predictions":
        """Of some of the images."""
        arrays = {name: values[rows] for name, values in self.arrays.items()}
        return replace(self, arrays=arrays, is_sample=self.is_sample or len(rows) < len(self), scored_labels=None)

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
