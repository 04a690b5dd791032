"""A model together with what is known about it, and where each fact came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from attnscope.engine.guard import unwrap
from attnscope.engine.inputs.source import Source
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.run_info import AS_GIVEN, Choice, RunInfo, SettingSource

PUBLISHED = Choice(SettingSource.PUBLISHED, "published for the architecture")
IMAGENET_DEFAULT = Choice(SettingSource.DEFAULT, "ImageNet's, for want of anything better")


@dataclass(frozen=True)
class Request:
    """What the user said, which always wins, and the images that can serve as evidence."""

    arch: str | None = None
    weights: str | None = None
    size: int | tuple[int, int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    preprocess: Preprocess | None = None
    images: Source | None = None
    levels: tuple[float, float] | None = None


@dataclass(frozen=True)
class Loaded:
    """A model with its classes and preprocessing. `capture` takes it in place of a module."""

    model: nn.Module
    name: str
    preprocess: Preprocess
    classes: list[str] = field(default_factory=list)
    choices: dict[str, Choice] = field(default_factory=dict)
    """The source of "architecture", "weights", "size" and "normalisation"."""

    def info(self) -> RunInfo:
        return RunInfo(model=self.name, preprocess=self.preprocess, choices=self.choices, classes=self.classes)

    def trying(self, **settings: Any) -> "Loaded":
        """With other preprocessing, and no source for it."""
        return replace(self, preprocess=replace(self.preprocess, **settings))

    def changed(self, source: Choice, **settings: Any) -> "Loaded":
        """With other preprocessing, for the reason `source`."""
        said = {"size": source} if "size" in settings else {}
        said |= {"normalisation": source} if settings.keys() & {"mean", "std"} else {}
        return replace(self.trying(**settings), choices=self.choices | said)

    def given(self, source: Choice, size: Any = None, mean: Any = None, std: Any = None) -> "Loaded":
        """With those of the settings that are stated. One value stands for both sides, or every channel."""
        settings: dict[str, Any] = {}
        if size is not None:
            settings["size"] = (size, size) if isinstance(size, int) else tuple(size)[-2:]
        for name, values in (("mean", mean), ("std", std)):
            if values is not None:
                values = [values] if isinstance(values, int | float) else values
                settings[name] = tuple(map(float, values)) * (len(self.preprocess.mean) if len(values) == 1 else 1)
        return self.changed(source, **settings)

    def obeying(self, request: Request) -> "Loaded":
        loaded = self.changed(AS_GIVEN, **vars(request.preprocess)) if request.preprocess else self
        loaded = loaded.given(AS_GIVEN, request.size, request.mean, request.std)
        return loaded.trying(levels=loaded.preprocess.levels or request.levels)


def built_for(model: nn.Module) -> Any:
    return getattr(getattr(model, "patch_embed", None), "img_size", None)


def published(model: nn.Module) -> Preprocess | None:
    """The preprocessing that a timm or transformers model carries, at the size that it was built for."""
    if config := getattr(model, "pretrained_cfg", None):
        size = built_for(model) or config["input_size"][1:]
        crop, squash = config.get("crop_pct") or 0.875, config.get("crop_mode") == "squash"
        mean, std = tuple(config["mean"]), tuple(config["std"])
        return Preprocess((size[0], size[1]), mean, std, crop, config["interpolation"], squash)
    if hasattr(model, "config_class"):
        from attnscope.models import hub

        return hub.preprocessing(model)
    return None


def with_defaults(model: nn.Module, name: str, known: Preprocess | None) -> Loaded:
    source = PUBLISHED if known else IMAGENET_DEFAULT
    size, side = built_for(model), getattr(model, "image_size", 224)
    preprocess = known or Preprocess(
        size if isinstance(size, tuple) else (side, side) if isinstance(side, int) else (224, 224)
    )
    stem = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    if stem and stem.in_channels == 1 and len(preprocess.mean) == 3:
        preprocess = replace(preprocess, mean=(sum(preprocess.mean) / 3,), std=(sum(preprocess.std) / 3,))
    names = getattr(getattr(model, "config", None), "id2label", None) or {}
    classes = [] if names.get(0) == "LABEL_0" else [str(names[key]) for key in sorted(names)]
    return Loaded(model, name, preprocess, classes, {"size": source, "normalisation": source})


def describe(model: nn.Module | Loaded, request: Request) -> Loaded:
    """For a model that is already in memory."""
    if isinstance(model, Loaded):
        return model.obeying(request)
    module = unwrap(model)
    name = (getattr(module, "pretrained_cfg", None) or {}).get("architecture", type(module).__name__)
    return with_defaults(module, name, published(module)).obeying(request)
