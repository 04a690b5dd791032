"""Watching the transform pipelines of torchvision, timm and albumentations while a data set is read.

A pipeline may live in an attribute, a closure or a collate function, so it is met where it is called.
"""

import copy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from attnscope.data import ids

PIPELINES = (
    ("torchvision.transforms.transforms", "Compose", "__call__"),
    ("torchvision.transforms.v2", "Compose", "forward"),
    ("albumentations.core.composition", "Compose", "__call__"),
)
AUGMENTING = (
    "Rand", "Jitter", "Augment", "AugMix", "Blur", "Noise", "Elastic", "MixUp", "CutMix", "Dropout", "Distortion",
    "OneOf", "SomeOf", "Affine", "ShiftScale", "Rotate", "Perspective", "HueSat", "D4", "Symmetry",
)  # fmt: skip
"""Parts of the names of random transforms."""
_patching = threading.RLock()


def _is_albumentations(step: Any) -> bool:
    return any(kind.__module__.startswith("albumentations.") for kind in type(step).__mro__)


def _central(step: Any) -> list[Any]:
    """What stands in for a random crop: the middle of the image, at the same size."""
    if _is_albumentations(step):
        import albumentations

        size = getattr(step, "size", None) or (step.height, step.width)
        if "Resized" in type(step).__name__:
            return [albumentations.SmallestMaxSize(min(size)), albumentations.CenterCrop(*size)]
        return [albumentations.CenterCrop(*size)]
    from torchvision.transforms import v2

    return [*([v2.Resize(min(step.size))] if "Resized" in type(step).__name__ else []), v2.CenterCrop(step.size)]


def _plain_steps(pipeline: Any) -> list[Any]:
    steps = []
    for step in pipeline.transforms:
        name = type(step).__name__
        if name.startswith(("RandomResizedCrop", "RandomCrop")) and (hasattr(step, "size") or hasattr(step, "height")):
            steps += _central(step)
        elif name == "Compose":
            steps += _plain_steps(step)
        elif not any(part in name for part in AUGMENTING) and not (_is_albumentations(step) and step.p < 1):
            steps.append(step)
    return steps


def _all_steps(pipeline: Any) -> list[Any]:
    return [
        x for step in pipeline.transforms for x in (_all_steps(step) if type(step).__name__ == "Compose" else [step])
    ]


def without_augmentation(pipeline: Any) -> Any:
    """The pipeline itself if it has no random step, or else a copy that lacks those."""
    steps = _plain_steps(pipeline)
    if list(map(id, steps)) == list(map(id, _all_steps(pipeline))):
        return pipeline
    plain = copy.copy(pipeline)
    vars(plain)["transforms"] = steps or [lambda *images, **named: named or (images if len(images) > 1 else images[0])]
    return plain


def _sides(image: Any) -> list[int]:
    """Its height and width, in whichever order and form."""
    return sorted(image.size if isinstance(image, Image.Image) else getattr(image, "shape", ()))[-2:]


@dataclass
class Watch:
    """What the pipelines did while one image was read."""

    pipelines: list[Any] = field(default_factory=list)
    """The outermost ones, in the order of their calls."""
    was_augmenting: bool = False
    first_input: Any = None
    last_output: Any = None

    def image_id(self, final: Any) -> str:
        """Of the image before any resizing. Nothing if no pipeline ran, or if `final` is only a part of its result."""
        result = self.last_output.get("image") if isinstance(self.last_output, dict) else self.last_output
        result = result[0] if isinstance(result, tuple) else result
        if not isinstance(self.first_input, Image.Image | np.ndarray | Tensor) or _sides(result) != _sides(final):
            return ""
        image = self.first_input
        return ids.of_pixels(image.detach().cpu().float().numpy() if isinstance(image, Tensor) else image)


@contextmanager
def watching(unaugmented: bool = False, stand_in: Any = None) -> Iterator[Watch]:
    """With `unaugmented`, this thread's pipelines leave out their random steps, or give way to `stand_in`."""
    watch, thread, depth = Watch(), threading.get_ident(), 0

    def watched(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(pipeline: Any, *inputs: Any, **named: Any) -> Any:
            nonlocal depth
            if depth or threading.get_ident() != thread:
                return original(pipeline, *inputs, **named)
            if not watch.pipelines:
                watch.first_input = inputs[0] if inputs else named.get("image")
            watch.pipelines.append(pipeline)
            plain = without_augmentation(pipeline) if unaugmented else pipeline
            watch.was_augmenting |= plain is not pipeline
            depth += 1
            try:
                if plain is not pipeline and stand_in is not None:
                    watch.last_output = stand_in(*inputs, **named)
                else:
                    watch.last_output = original(plain, *inputs, **named)
                return watch.last_output
            finally:
                depth -= 1

        return call

    with _patching, ExitStack() as undo:
        for module, name, method in PIPELINES:
            if kind := getattr(sys.modules.get(module), name, None):
                undo.callback(setattr, kind, method, original := getattr(kind, method))
                setattr(kind, method, watched(original))
        yield watch
