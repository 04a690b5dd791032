"""A class for each pixel."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np

from attnscope.tasks.classification import UNKNOWN, MultiClass
from attnscope.tasks.task import Target


class Segmentation(MultiClass):
    """An image's outputs are the shares of its pixels that each class wins. It is mapped, and not scored."""

    name = "segmentation"

    @classmethod
    @override
    def fits(cls, outputs: int | None, targets: Sequence[Target]) -> bool:
        """The shape of the model's output tells, and no target does."""
        return False

    @override
    def default_class(self, class_scores: Any) -> Any:
        """The largest class but 0, which is mostly the background, unless there is no other."""
        others = class_scores[:, 1:]
        return (others.argmax(1) + 1) * (others.sum(1) > 0)

    @override
    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.asarray(logits, np.float64))

    @override
    def labels(self, targets: Sequence[Target]) -> np.ndarray:
        return np.full(len(targets), UNKNOWN, np.int32)

    @override
    def per_image(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        predicted = np.where(logits.sum(1) > 0, self.default_class(logits), UNKNOWN).astype(np.int32)
        unknown = np.full(len(labels), np.nan, np.float32)
        found = super().per_image(logits, labels) | {"predicted": predicted, "metrics/loss": unknown}
        return found | {"metrics/confidence": logits[np.arange(len(logits)), predicted].astype(np.float32)}
