"""The preprocessing and classes that a model in memory carries with it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from attnscope.engine import guard
from attnscope.models import processors
from attnscope.models.loaded import Loaded, Request
from attnscope.schema.preprocess import Preprocess, per_channel
from attnscope.schema.run_info import Choice, SettingSource

PUBLISHED = Choice(SettingSource.PUBLISHED, "published for the architecture")
AS_BUILT = Choice(SettingSource.PUBLISHED, "the size that the model is built for")
USUAL = Choice(SettingSource.DEFAULT, "the usual, for want of anything better")
DESCRIBED = ("size", "resize", "crop", "interpolation", "normalisation")
"""The settings that published preprocessing has."""


def built_for(model: nn.Module) -> Any:
    return getattr(getattr(model, "patch_embed", None), "img_size", None)


def _backbone(model: nn.Module) -> nn.Module:
    """The timm or transformers model inside a wrapper of the user's, or else `model`."""
    is_library = (x for x in model.modules() if getattr(x, "pretrained_cfg", None) or hasattr(x, "config_class"))
    return next(is_library, model)


def of_timm(model: nn.Module) -> Preprocess | None:
    """The preprocessing that a timm model carries, at the size that it was built for."""
    if not (config := getattr(model, "pretrained_cfg", None)):
        return None
    size = built_for(model) or config["input_size"][1:]
    crop, squash = config.get("crop_pct") or 0.875, config.get("crop_mode") == "squash"
    mean, std = tuple(config["mean"]), tuple(config["std"])
    return Preprocess((size[0], size[1]), mean, std, crop, config["interpolation"], squash)


def _usual(model: nn.Module) -> Preprocess:
    config = getattr(model, "config", model)
    sizes = (built_for(model), getattr(getattr(config, "vision_config", config), "image_size", None), 224)
    size = next(size for size in sizes if isinstance(size, int | tuple))
    return Preprocess((size, size) if isinstance(size, int) else size)


def _gets_the_image(model: nn.Module, stem: nn.Conv2d, size: tuple[int, int]) -> bool:
    """Whether the stem's channels are the image's. Some models first fold patches into channels, or embed them."""
    seen = []

    def stop(module: nn.Module, inputs: Any) -> None:
        seen.append(inputs[0].shape[1])
        raise InterruptedError

    with suppress(Exception), guard.borrowed(model), stem.register_forward_pre_hook(stop), torch.no_grad():
        model(torch.zeros(1, stem.in_channels, *size).to(*guard.placement(model)))
    return seen == [stem.in_channels]


def with_defaults(model: nn.Module, name: str, known: Preprocess | None) -> Loaded:
    preprocess = known or _usual(_backbone(model))
    stem = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    if stem and stem.in_channels == 1 and len(preprocess.mean) == 3:
        preprocess = replace(preprocess, mean=(sum(preprocess.mean) / 3,), std=(sum(preprocess.std) / 3,))
    elif stem and stem.in_channels not in (1, 3) and _gets_the_image(model, stem, preprocess.size):
        mean, std = (per_channel(values, stem.in_channels) for values in (preprocess.mean, preprocess.std))
        preprocess = replace(preprocess, mean=mean, std=std)
    names = getattr(getattr(_backbone(model), "config", None), "id2label", None) or {}
    classes = [] if names.get(0) == "LABEL_0" else [str(names[key]) for key in sorted(names)]
    choices = dict.fromkeys(DESCRIBED, PUBLISHED if known else USUAL)
    return Loaded(model, name, preprocess, classes, choices | ({"size": AS_BUILT} if built_for(model) else {}))


def describe(model: nn.Module | Loaded, request: Request) -> Loaded:
    """For a model that is already in memory."""
    if isinstance(model, Loaded):
        return model.obeying(request)
    inner = _backbone(module := guard.unwrap(model))
    name = (getattr(inner, "pretrained_cfg", None) or {}).get("architecture", type(module).__name__)
    loaded = with_defaults(module, name, of_timm(inner))
    if hasattr(inner, "config_class") and not request.preprocess:
        loaded = processors.with_processor(loaded, processors.saved_with(inner.config.name_or_path))  # type: ignore[union-attr, arg-type]
    return loaded.obeying(request)
