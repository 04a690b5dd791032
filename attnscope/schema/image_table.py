"""Arrays with one row for each image. Captures and predictions are such tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from attnscope.schema.manifest import short_name

type Array = Any
"""A NumPy array, or a stand-in that reads from a run's files and that `np.asarray` accepts."""
Arrays = dict[str, Array]
"""Arrays whose first axis is the image, by path: "logits", "maps/rollout", "layers/blocks.0.attn/scatter"."""


def under(arrays: Mapping[str, Array], folder: str) -> Arrays:
    """The arrays whose path begins with `folder`, by the rest of their path."""
    return {path[len(folder) + 1 :]: array for path, array in arrays.items() if path.startswith(folder + "/")}


@dataclass(frozen=True, eq=False, repr=False)
class ImageTable:
    arrays: Arrays
    split: str

    def __len__(self) -> int:
        return len(self.arrays["labels"])

    def texts(self, path: str, errors: str = "surrogateescape") -> list[str]:
        return [text.decode(errors=errors) for text in np.asarray(self.arrays[path]).tolist()]

    @property
    def ids(self) -> list[str]:
        """A digest of each image's content, the same in any folder and at any input size."""
        return self.texts("ids")

    @property
    def files(self) -> list[str]:
        """One path per image, where there were files."""
        names = self.texts("files")
        return names if any(names) else []

    @property
    def labels(self) -> np.ndarray:
        """[image]: the true class, or -1. For several labels or values it is [image, class], with NaN where unknown."""
        return np.asarray(self.arrays["labels"])

    @property
    def logits(self) -> Array | None:
        """[image, class]. None for a model with no classification head."""
        return self.arrays.get("logits")

    @property
    def metrics(self) -> Arrays:
        """[image], by name. NaN where a metric is undefined or was not measured for an image."""
        return under(self.arrays, "metrics")

    def image_name(self, row: int) -> str:
        if file := bytes(self.arrays["files"][row]):
            return short_name(file.decode(errors="replace"))
        return f"{self.split} image {self.arrays['positions'][row]}".removeprefix("all ")
