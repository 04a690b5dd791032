"""What a capture hands back: frozen data with named axes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from attnscope import random_state
from attnscope.errors import InputError, some
from attnscope.intervals import finite_mean, metric_interval
from attnscope.schema import predictions
from attnscope.schema.display import ShownInNotebooks
from attnscope.schema.image_table import Array, Arrays, ImageTable, under
from attnscope.schema.predictions import Predictions
from attnscope.schema.run_info import RunInfo

if TYPE_CHECKING:
    import pandas as pd

HEAD_METRICS = (
    "entropy",
    "scatter",
    "collapse",
    "selectivity",
    "distance",
    "locality",
    "prefix_share",
    "sink",
    "max_logit",
)
CLASS_MAPS = ("chefer", "gradcam")
"""The maps that explain a class best, the more faithful first."""
type HeadMeans = dict[str, dict[str, list[float | None]]]
"""[head], by metric and layer."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One attention layer. Each metric is [image, head]."""

    entropy: Array
    scatter: Array
    collapse: Array
    selectivity: Array
    distance: Array
    locality: Array
    """NaN in a run of attnscope 0.1."""
    prefix_share: Array
    sink: Array
    max_logit: Array
    maps: Array | None = None
    """[image, head, y, x]: what the class token, or the mean query, attends to. None where keys have no place."""
    attention: Array | None = None
    """[image, head, query, key], on request. Prefix tokens come first, then the grid row by row."""


@dataclass(frozen=True, eq=False, repr=False)
class Capture(ImageTable, ShownInNotebooks):
    """One model on one set of images."""

    info: RunInfo
    skipped: dict[str, str] = field(default_factory=dict)
    """Files that could not be used, with the cause."""
    step: int = 0
    stored_head_means: HeadMeans | None = None

    @property
    def classes(self) -> list[str]:
        """The names of the model's classes, where all are known."""
        return self.info.classes

    @property
    def target_names(self) -> list[str]:
        """Each image's class as its folder or list names it."""
        return self.texts("groups")

    @property
    def class_names(self) -> list[str]:
        """Each image's class by its name, where the user's data may only number it."""
        if self.labels.dtype.kind != "i":
            return self.texts("groups", "replace")
        known = map(self.info.task.with_known_names().in_words, self.labels)
        return [name or own for name, own in zip(known, self.texts("groups", "replace"), strict=True)]

    @property
    def maps(self) -> Arrays:
        """[image, y, x] on the feature grid, by method, the `primary_method` first. An empty map is all zeros."""
        found = under(self.arrays, "maps")
        return {name: found[name] for name in dict.fromkeys([self.primary_method, *found]) if name}

    def maps_of(self, image_input: str) -> Arrays:
        """`maps` for one of the images of a model that takes several, by its name in `info.image_inputs`."""
        if image_input not in (names := self.info.image_inputs):
            raise InputError(f"The model has no image input '{image_input}'. It has {some(names) or 'just one'}.")
        place = names.index(image_input)
        return {name: np.split(np.asarray(heat), len(names), 2)[place] for name, heat in self.maps.items()}

    @cached_property
    def primary_method(self) -> str | None:
        """The name of the map to show: the most faithful that explains a class, or else rollout.

        That is by deletion and insertion where they were measured on these images, and otherwise by CLASS_MAPS.
        """
        stored, metrics = list(under(self.arrays, "maps")), self.metrics
        names = [name for name in dict.fromkeys([*CLASS_MAPS, *stored]) if name in stored and name != "rollout"]
        if len(names) < 2 or "random.deletion" not in metrics:
            return next(iter(names or stored), None)
        gain = {x: np.subtract(metrics[f"{x}.insertion"], metrics[f"{x}.deletion"]) for x in (*names, "random")}
        # An empty map has no score, and is worth as much as a random order.
        filled = {name: np.where(np.isnan(x), gain["random"], x) for name, x in gain.items()}
        totals = {name: float(np.nansum(filled[name])) for name in names}
        return max(totals, key=totals.__getitem__)

    @property
    def layers(self) -> dict[str, Layer]:
        """By module name, in forward order."""
        unknown = {name: {"locality": np.full((len(self), x.heads), np.nan)} for name, x in self.info.layers.items()}
        return {name: Layer(**unknown[name] | under(self.arrays, f"layers/{name}")) for name in self.info.layers}

    @property
    def notes(self) -> list[str]:
        """What could not be given, and why."""
        return self.info.notes

    @property
    def is_sample(self) -> bool:
        """Whether only some of the split's images have maps."""
        return len(self) + len(self.skipped) < self.info.splits.get(self.split, 0)

    @property
    def predictions(self) -> Predictions | None:
        """The model's answers on these images. None for a model with no head."""
        if self.logits is None:
            return None
        arrays = {name: self.arrays[name] for name in predictions.ARRAYS if name in self.arrays}
        return Predictions(arrays, self.split, self.info.task, self.is_sample)

    def head_means(self, metric: str) -> dict[str, np.ndarray]:
        """[head] by layer: the mean over the images of `metric`, which is one of a `Layer`'s."""
        if self.stored_head_means and metric in self.stored_head_means:
            return {name: np.array(values, float) for name, values in self.stored_head_means[metric].items()}
        return {name: finite_mean(np.asarray(getattr(layer, metric)), 0) for name, layer in self.layers.items()}

    @random_state.preserved()
    def table(self) -> "pd.DataFrame":
        """One row for each image."""
        import pandas as pd

        columns = {"file": self.texts("files", "replace"), "class": self.class_names}
        if "predicted" in self.arrays:
            columns["predicted"] = list(
                map(self.info.task.with_known_names().in_words, np.asarray(self.arrays["predicted"]))
            )
        return pd.DataFrame(columns | {name: np.asarray(values) for name, values in self.metrics.items()})

    @random_state.preserved()
    def summary(self, by_class: bool = False) -> "pd.DataFrame":
        """Each metric's mean with its 95% bootstrap interval, for the set or, with `by_class`, for each class."""
        import pandas as pd

        names = np.array(self.class_names)
        parts = {str(name): names == name for name in np.unique(names)} if by_class else {"all": slice(None)}
        rows = [
            (part, name, *metric_interval(name, np.asarray(values)[chosen]))
            for part, chosen in parts.items()
            for name, values in self.metrics.items()
        ]
        return pd.DataFrame(rows, columns=["class", "metric", "mean", "low", "high", "images"])

    def __repr__(self) -> str:
        return f"<Capture of {len(self)} images: maps {list(self.maps)}, {len(self.layers)} attention layers>"
