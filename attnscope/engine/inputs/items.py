"""Telling the image from the target in whatever a data set yields."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from attnscope.engine.several_inputs import INPUT_TYPES, ONE_IMAGE, Parameters, Several
from attnscope.errors import InputError, some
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


def _of_dict(item: Mapping[str, Any], takes: Parameters) -> Several | None:
    required = takes.names[: takes.required]
    if takes.takes_dict:
        inputs = {key: x for key, x in item.items() if key not in TARGET_KEYS and isinstance(x, INPUT_TYPES)}
        return Several(inputs, by_name=True, is_packed=True) if inputs else None
    if takes.required > 1 and not set(required) <= item.keys():
        raise InputError(f"The model takes {some(list(required))}, and the items have the keys {some(list(item))}.")
    names = [name for name in takes.names if name in item and (name in required or name not in TARGET_KEYS)]
    is_whole = len(names) > 1 and set(required) <= set(names)
    return Several({name: item[name] for name in names}, by_name=True) if is_whole else None


def _in_order(inputs: Sequence[Any], takes: Parameters) -> Several:
    if len(takes.names) < len(inputs):
        return Several({str(n): x for n, x in enumerate(inputs)}, is_packed=len(takes.names) == 1)
    return Several(dict(zip(takes.names, inputs, strict=False)))


def label_position(item: Sequence[Any], takes: Parameters) -> int:
    """In a flat tuple: after the model's inputs, or second in (image, class, rows of values)."""
    if takes.required < 2 or len(item) <= takes.required:
        return max(takes.required, 1)
    second, last = (getattr(item[n], "ndim", 0) for n in (1, takes.required))
    is_class = isinstance(item[1], int) or "int" in str(getattr(item[1], "dtype", ""))
    is_single = second == getattr(item[0], "ndim", 3) - 3
    return 1 if is_class and is_single and last > second else takes.required


def spare_input(takes: Parameters) -> str:
    """The optional parameter that a data set might hold values for, or nothing."""
    return "" if takes.spare in TARGET_KEYS else takes.spare


def unclear_input(takes: Parameters) -> InputError:
    inputs = ", ".join(takes.names[: max(takes.required, 1)])
    return InputError(
        f"The items do not say whether they hold the model's optional {takes.spare}. "
        f"Make them (({inputs}, {takes.spare}), label) if they do, and ({inputs}, label) if they do not"
    )


def _may_hold_spare(item: Sequence[Any], takes: Parameters) -> bool:
    """Whether a flat tuple has more than a label after the required inputs, and not only an index or a weight."""
    rest = item[max(takes.required, 1) :]
    if not spare_input(takes) or len(rest) < 2:
        return False
    batch_axes = int(getattr(item[0], "ndim", 3) == 4)
    is_float = isinstance(rest[0], float) or "float" in str(getattr(rest[0], "dtype", ""))
    return is_float or any(math.prod(getattr(x, "shape", ())[batch_axes:]) > 1 for x in rest)


def _several_and_label(item: Any, takes: Parameters) -> tuple[Several | None, Any]:
    if isinstance(item, Mapping):
        return _of_dict(item, takes), image_and_label(item)[1]
    if not isinstance(item, tuple | list) or isinstance(item[0], Several):
        return None, None
    if isinstance(item[0], Mapping | tuple | list) and len(item[0]) > 1:
        several = _of_dict(item[0], takes) if isinstance(item[0], Mapping) else _in_order(item[0], takes)
        return several, image_and_label(item)[1]
    if _may_hold_spare(item, takes):
        raise unclear_input(takes)
    if not 2 <= takes.required <= len(item):
        return None, None
    rest, at = list(item), label_position(item, takes)
    label = rest.pop(at) if at < len(rest) else None
    return _in_order(rest[: takes.required], takes), label


def image_and_label(item: Any, takes: Parameters = ONE_IMAGE) -> tuple[Any, Any]:
    """Of a tuple or a dict, for one image or a batch. Anything else is an image with no label.

    The image is a `Several` where the item holds more inputs that the model `takes`.
    """
    if takes != ONE_IMAGE and (found := _several_and_label(item, takes))[0] is not None:
        return found
    if isinstance(item, Mapping):
        image, label = (next((item[key] for key in keys if key in item), None) for keys in (IMAGE_KEYS, TARGET_KEYS))
        return image, label
    if isinstance(item, tuple | list):
        image, label = image_and_label(item[0]) if isinstance(item[0], Mapping) else (item[0], None)
        return image, item[1] if len(item) > 1 else label
    if hasattr(item, "__dict__") and any(key in vars(item) for key in IMAGE_KEYS) and not hasattr(item, "shape"):
        return image_and_label(vars(item))
    return item, None


def further_targets(item: Any, takes: Parameters) -> list[Target]:
    """The numbers of an item such as (image, label, weight) that come after its label."""
    rest = item[max(takes.required, 1) + 1 :] if isinstance(item, tuple | list) else ()
    return [target for value in rest if not isinstance(target := as_target(value), str | None)]


def unbatched(batch: Any, takes: Parameters = ONE_IMAGE) -> Iterator[tuple[Any, Any]]:
    """Each image of a batch, with its label."""
    images, labels = image_and_label(batch, takes)
    if not hasattr(images, "__len__") or getattr(images, "ndim", 4) != 4:
        raise InputError("its loader makes no batch of [image, channel, y, x] from it")
    has_rows = hasattr(labels, "__len__") and not isinstance(labels, Mapping | str) and len(labels) == len(images)
    return zip(images, labels if has_rows else [None] * len(images), strict=True)


def single_items(item: Any, takes: Parameters) -> Iterable[Any]:
    """Those of a batch, or else the item itself."""
    return unbatched(item, takes) if getattr(image_and_label(item, takes)[0], "ndim", 0) == 4 else [item]
