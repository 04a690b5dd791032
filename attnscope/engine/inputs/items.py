"""Telling the image from the target in whatever a data set yields."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from attnscope.errors import InputError
from attnscope.tasks import Target

IMAGE_KEYS = ("pixel_values", "image", "img", "x", "images", "input", "inputs")
TARGET_KEYS = ("labels", "label", "target", "y", "targets", "class", "label_ids")
MAX_TARGET_VALUES = 100_000


def as_target(label: Any) -> Target:
    """None for what no task could read, such as a mask or a list of boxes."""
    if label is None or isinstance(label, str):
        return label
    if isinstance(label, Tensor):
        label = (label.double() if label.is_floating_point() else label).detach().cpu()
    try:
        values = np.asarray(label).squeeze()
    except (ValueError, RuntimeError, TypeError):
        return None
    if values.dtype.kind not in "iufb" or values.ndim > 1 or values.size > MAX_TARGET_VALUES:
        return None
    if values.ndim:
        return tuple(values.astype(float).tolist())
    return float(values) if values.dtype.kind == "f" else int(values)


def image_and_label(item: Any) -> tuple[Any, Any]:
    """Of a pair or a dict, for one image or a batch. Anything else is an image with no label."""
    if isinstance(item, Mapping):
        image, label = (next((item[key] for key in keys if key in item), None) for keys in (IMAGE_KEYS, TARGET_KEYS))
        return image, label
    if isinstance(item, tuple | list):
        image, label = image_and_label(item[0]) if isinstance(item[0], Mapping) else (item[0], None)
        return image, item[1] if len(item) > 1 else label
    if hasattr(item, "__dict__") and any(key in vars(item) for key in IMAGE_KEYS) and not hasattr(item, "shape"):
        return image_and_label(vars(item))
    return item, None


def further_targets(item: Any) -> list[Target]:
    """The numbers of an item such as (image, label, weight) that come after its label."""
    rest = item[2:] if isinstance(item, tuple | list) else ()
    return [target for value in rest if not isinstance(target := as_target(value), str | None)]


def unbatched(batch: Any) -> Iterator[tuple[Any, Any]]:
    """Each image of a batch, with its label."""
    images, labels = image_and_label(batch)
    if not hasattr(images, "__len__") or getattr(images, "ndim", 4) != 4:
        raise InputError("its loader makes no batch of [image, channel, y, x] from it")
    has_rows = hasattr(labels, "__len__") and not isinstance(labels, Mapping | str) and len(labels) == len(images)
    return zip(images, labels if has_rows else [None] * len(images), strict=True)
