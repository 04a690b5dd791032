"""What attnscope hands back: frozen data with named axes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from attnscope.metrics.intervals import finite_mean, mean_interval

if TYPE_CHECKING:
    import pandas as pd

Array = Any
"""A NumPy array, or a stand-in that reads from a run's files and that `np.asarray` accepts."""
Arrays = dict[str, Array]
"""Arrays whose first axis is the image, by path: "logits", "maps/rollout", "layers/blocks.0.attn/scatter"."""

HEAD_METRICS = ("entropy", "scatter", "collapse", "selectivity", "distance", "prefix_share", "sink", "max_logit")
AS_GIVEN, AS_STATED = "as given", "stated by the checkpoint"
"""The sources of a setting, in `info["choices"]`, that leave no doubt about it."""


def file_key(file: str) -> tuple[str, ...]:
    """A file's folder and name."""
    return tuple(file.rsplit("/" if "/" in file else "\\", 2)[-2:])


def under(arrays: Mapping[str, Array], folder: str) -> Arrays:
    return {path[len(folder) + 1 :]: array for path, array in arrays.items() if path.startswith(folder + "/")}


@dataclass(frozen=True, eq=False)
class Layer:
    """One attention layer. Each metric is [image, head]."""

    entropy: Array
    scatter: Array
    collapse: Array
    selectivity: Array
    distance: Array
    prefix_share: Array
    sink: Array
    max_logit: Array
    maps: Array | None = None
    """[image, head, y, x]: what the class token, or the mean query, attends to. None where keys have no place."""
    attention: Array | None = None
    """[image, head, query, key], on request. Prefix tokens come first, then the grid row by row."""


@dataclass(frozen=True, eq=False, repr=False)
class Capture:
    """One model on one set of images."""

    arrays: Arrays
    classes: list[str] = field(default_factory=list)
    info: dict[str, Any] = field(default_factory=dict)
    """What made it: model, preprocessing, precision, versions, and each layer's token layout."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Files that could not be used, with the cause."""

    def __len__(self) -> int:
        return len(self.arrays["labels"])

    @property
    def logits(self) -> Array | None:
        """[image, class]. None for a model with no classification head."""
        return self.arrays.get("logits")

    @property
    def labels(self) -> np.ndarray:
        """[image]: the true class, or -1."""
        return np.asarray(self.arrays["labels"])

    @property
    def files(self) -> list[str]:
        """One path per image, where there were files."""
        names = self.texts("files")
        return names if any(names) else []

    @property
    def groups(self) -> list[str]:
        """Each image's class as its folder or list names it."""
        return self.texts("groups")

    @property
    def maps(self) -> Arrays:
        """[image, y, x] on the feature grid, by method. An empty map is all zeros."""
        return under(self.arrays, "maps")

    @property
    def metrics(self) -> Arrays:
        """[image], by name. NaN where a metric is undefined or was not measured for an image."""
        return under(self.arrays, "metrics")

    @property
    def layers(self) -> dict[str, Layer]:
        """By module name, in forward order."""
        return {name: Layer(**under(self.arrays, f"layers/{name}")) for name in self.info.get("layers", {})}

    @property
    def notes(self) -> list[str]:
        """What could not be given, and why."""
        return self.info.get("notes", [])

    def head_means(self, metric: str) -> dict[str, np.ndarray]:
        """[head] by layer: a metric's mean over the images. A stored step has it ready."""
        if stored := self.info.get("head_means"):
            return {name: np.array(values, float) for name, values in stored[metric].items()}
        return {name: finite_mean(np.asarray(getattr(layer, metric)), 0) for name, layer in self.layers.items()}

    def image_keys(self) -> list[Any]:
        """What tells the same image in another run, wherever its folder lay then."""
        return list(self._keys)

    @cached_property
    def _keys(self) -> list[Any]:
        return [file_key(file) for file in self.files] or [x.tobytes() for x in self.arrays["signatures"]]

    def image_name(self, row: int) -> str:
        if file := bytes(self.arrays["files"][row]):
            return "/".join(file_key(file.decode(errors="replace")))
        return f"{self.info.get('split', '')} image {self.arrays['positions'][row]}".strip()

    def texts(self, path: str) -> list[str]:
        return [text.decode(errors="surrogateescape") for text in np.asarray(self.arrays[path]).tolist()]

    def class_name(self, index: float) -> str:
        return self.classes[int(index)] if 0 <= index < len(self.classes) else str(int(index))

    def table(self) -> "pd.DataFrame":
        """One row for each image."""
        import pandas as pd

        def printable(path: str) -> list[str]:
            return [text.decode(errors="replace") for text in np.asarray(self.arrays[path]).tolist()]

        columns = {"file": printable("files"), "class": printable("groups")}
        if "predicted" in self.arrays:
            columns["predicted"] = [self.class_name(index) for index in np.asarray(self.arrays["predicted"])]
        return pd.DataFrame(columns | {name: np.asarray(values) for name, values in self.metrics.items()})

    def summary(self, by_class: bool = False) -> "pd.DataFrame":
        """Each metric's mean with its 95% bootstrap interval, for the set or for each class."""
        import pandas as pd

        groups = np.array(self.groups)
        parts = {str(name): groups == name for name in np.unique(groups)} if by_class else {"all": slice(None)}
        rows = [
            (part, name, *mean_interval(np.asarray(values)[chosen]))
            for part, chosen in parts.items()
            for name, values in self.metrics.items()
        ]
        return pd.DataFrame(rows, columns=["class", "metric", "mean", "low", "high", "images"])

    def __repr__(self) -> str:
        return f"<Capture of {len(self)} images: maps {list(self.maps)}, {len(self.layers)} attention layers>"

    def _repr_html_(self) -> str:
        from attnscope.sharing.report import capture_html

        return capture_html(self)


@dataclass(frozen=True)
class Finding:
    name: str
    message: str
    value: float
    threshold: float
    next_step: str
    evidence: tuple[str, ...] = ()
    """The images or heads that show it."""

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()


@dataclass(frozen=True)
class Forecast:
    heading: str
    """Either "collapse", or "scatter" for attention that stays spread out."""
    probability: float
    """That the run ends collapsed."""
    step: int
    """The step that it was made from."""

    def sentence(self) -> str:
        course = "heading for collapse" if self.heading == "collapse" else "staying spread out"
        chance = min(max(self.probability, 0.01), 0.99)
        return f"Forecast from step {self.step}: attention is {course} (chance of collapse {chance:.0%})."


@dataclass(frozen=True)
class Diagnosis:
    verdict: str
    """One of "healthy", "overfitting", "underfitting", "diverged" or "not_enough_data"."""
    summary: str
    pattern: str | None = None
    """One of "scattered", "collapsed" or "selective". None for a model without attention."""
    gap: float | None = None
    """Training minus held-out accuracy at the last step."""
    gap_interval: tuple[float, float] | None = None
    onset_step: int | None = None
    best_step: int | None = None
    heads: dict[str, list[str]] = field(default_factory=dict)
    """Each head's pattern, by layer."""
    forecast: Forecast | None = None
    findings: list[Finding] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    def _repr_html_(self) -> str:
        from attnscope.sharing.report import diagnosis_html

        return diagnosis_html(self)
