"""Calling a model, and finding the logits in whatever it returns."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves


def call(model: nn.Module, images: Tensor) -> Any:
    config = getattr(model, "config", None)
    built_for = getattr(getattr(config, "vision_config", config), "image_size", None)
    is_resized = isinstance(built_for, int) and images.shape[2:] != (built_for, built_for)
    if is_resized and "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
        return model(images, interpolate_pos_encoding=True)
    return model(images)


def tensors(output: Any) -> list[Tensor]:
    """The tensors of an output, in a fixed order. Where one is called "logits", that one alone."""
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else list(output.values())
    output = getattr(output, "logits", output)
    return [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]


def find_logits(model: nn.Module, output: Any, called: list[nn.Module], batch: int) -> int | None:
    """Which of `tensors(output)` holds class scores: the one as wide as the last layer that has weights."""
    found = tensors(output)
    widths = [x.numel() // batch if x.shape[:1] == (batch,) and x.shape[2:].numel() == 1 else None for x in found]
    if isinstance(output, Mapping) and "logits" in output:
        return 0 if widths and widths[0] else None
    if getattr(model, "num_classes", None) == 0 or hasattr(output, "last_hidden_state"):
        return None
    weighted = [
        module
        for module in called
        if not isinstance(module, nn.BatchNorm1d)
        and (isinstance(module, nn.Linear) or not any(True for _ in module.children()))
        and any(p.numel() > 1 for p in module.parameters())
    ]
    own = [p for p in model.parameters(recurse=False) if p.ndim == 2]
    last = [p for p in weighted[-1].parameters() if p.ndim >= 2] if weighted else []
    sizes = {p.shape[0] for p in last} or {min(p.shape) for p in own}
    return next((index for index, width in enumerate(widths) if width in sizes), None)
