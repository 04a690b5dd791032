"""A model together with what is known about it, and where each fact came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from attnscope.engine.inputs.source import Source
from attnscope.engine.tracing.model_output import Output
from attnscope.errors import InputError
from attnscope.schema.preprocess import SETTINGS, Levels, Preprocess
from attnscope.schema.run_info import AS_GIVEN, Choice, RunInfo, SettingSource

BY_RANGE = Choice(SettingSource.DEFAULT, "by the range of the files' values")
BY_WINDOW = Choice(SettingSource.DEFAULT, "as a DICOM viewer shows them")
GUESSED_HEAD = (
    "The head was rebuilt with ReLU between its layers, which weights cannot confirm. If yours has another activation, "
    "give your class with --arch package.module:factory."
)


@dataclass(frozen=True)
class Stated:
    """Parts of the preprocessing as a user or a checkpoint states them. None leaves a part open."""

    size: int | Sequence[int] | None = None
    resize: str | None = None
    crop: float | None = None
    interpolation: str | None = None
    gray: bool | None = None
    bgr: bool | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    levels: Sequence[float] | str | None = None
    upright: bool | None = None
    on_white: bool | None = None
    bands: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.resize not in (None, "squash", "crop"):
            raise InputError(f"--resize is squash or crop, not '{self.resize}'.")

    def as_fields(self, channels: int) -> dict[str, Any]:
        """Of a `Preprocess`. One value stands for both sides, or for every channel."""
        found = {x.name: value for x in fields(self) if (value := getattr(self, x.name)) is not None}
        if "size" in found:
            found["size"] = (self.size,) * 2 if isinstance(self.size, int) else (tuple(found["size"]) * 2)[-2:]
        if "resize" in found:
            found["squash"] = found.pop("resize") == "squash"
        if "bands" in found:
            found["bands"] = tuple(map(int, found["bands"]))
        if "levels" in found and not isinstance(self.levels, str):
            found["levels"] = tuple(map(float, np.atleast_1d(found["levels"])))
        for name in found.keys() & {"mean", "std"}:
            values = tuple(map(float, np.atleast_1d(found[name])))
            found[name] = values[:1] * channels if len(set(values)) == 1 and len(values) in (1, 3) else values
            if channels not in (1, 3) and len(found[name]) != channels:
                raise InputError(f"The model takes {channels} bands, so --{name} needs one value or {channels}.")
        return found


@dataclass(frozen=True)
class Request:
    """What the user said, which always wins, and the images that can serve as evidence."""

    arch: str | None = None
    weights: str | None = None
    stated: Stated = Stated()
    preprocess: Preprocess | None = None
    images: Source | None = None
    levels: Levels | None = None
    """What the range of the images' values suggests."""


@dataclass(frozen=True)
class Loaded:
    """A model with its classes and preprocessing. `capture` takes it in place of a module."""

    model: nn.Module
    name: str
    preprocess: Preprocess
    classes: list[str] = field(default_factory=list)
    choices: dict[str, Choice] = field(default_factory=dict)
    """The source of "architecture", "weights" and each part of the preprocessing."""
    processor: Callable[[Image.Image], np.ndarray] | None = None
    """The model's own way from an image to its input, which `preprocess` then describes."""
    task: str | None = None
    """Where the checkpoint states it."""
    is_published: bool = False
    """Whether these are the very weights that the published preprocessing belongs to."""
    output: Output = None
    """Which of its outputs the search for the preprocessing scores."""

    @property
    def has_guessed_head(self) -> bool:
        return getattr(self.model, "has_guessed_head", False)

    def info(self) -> RunInfo:
        info = RunInfo(model=self.name, preprocess=self.preprocess, choices=self.choices, classes=self.classes)
        return replace(info, notes=[GUESSED_HEAD]) if self.has_guessed_head else info

    def trying(self, **settings: Any) -> "Loaded":
        """With other preprocessing, and no source for it."""
        preprocess = replace(self.preprocess, **settings)
        keeps_processor = set(preprocess.differences(self.preprocess)) <= {"levels", "orientation"}
        return replace(self, preprocess=preprocess, processor=self.processor if keeps_processor else None)

    def changed(self, source: Choice, **settings: Any) -> "Loaded":
        """With other preprocessing, for the reason `source`."""
        said = {name: source for name, setting in SETTINGS.items() if settings.keys() & set(setting.fields)}
        return replace(self.trying(**settings), choices=self.choices | said)

    def stating(self, source: Choice, stated: Stated) -> "Loaded":
        settings = stated.as_fields(len(self.preprocess.mean))
        # Whoever squashes an image seldom crops it too, whatever the architecture's authors did.
        is_uncropped = settings.get("squash") and not self.choices["crop"].is_certain
        return (self.trying(crop=1.0) if is_uncropped else self).changed(source, **settings)

    def obeying(self, request: Request) -> "Loaded":
        loaded = self
        if request.preprocess:
            loaded = self.changed(AS_GIVEN, **{k: v for k, v in vars(request.preprocess).items() if v is not None})
        loaded = loaded.stating(AS_GIVEN, request.stated)
        if not request.levels or loaded.preprocess.levels:
            return loaded
        return loaded.changed(BY_WINDOW if request.levels == "window" else BY_RANGE, levels=request.levels)
