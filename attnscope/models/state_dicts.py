"""Where the weights lie in a checkpoint, and what it says of itself. A new layout is added here."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from torch import Tensor

from attnscope.errors import ModelError
from attnscope.models.checkpoints import Inert, repeats
from attnscope.models.loaded import Stated
from attnscope.schema.preprocess import INTERPOLATIONS

type Weights = dict[str, Tensor]
WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_forward_module)\.")
TRAINING_ONLY = re.compile(r"decoder_\w+|mask_token$|n_averaged$")
SETTINGS = ("args", "hyper_parameters", "hparams", "config", "cfg")
MAX_MODULES = 100_000


def _module_weights(module: Any, visits: Iterator[int], depth: int = 0) -> Weights:
    """The state dict of a module that was pickled whole. A shared layer is listed under each of its names."""
    if next(visits) > MAX_MODULES:
        raise ModelError(f"It is past the limit of {MAX_MODULES:,} modules.")
    state = module.state if isinstance(module, Inert) and isinstance(module.state, dict) and depth < 20 else {}
    own = {**state.get("_parameters", {}), **state.get("_buffers", {})}
    passing = state.get("_non_persistent_buffers_set", ())
    found = {name: value for name, value in own.items() if value is not None and name not in passing}
    for name, child in state.get("_modules", {}).items():
        found |= {f"{name}.{key}": value for key, value in _module_weights(child, visits, depth + 1).items()}
    return found


def _sets(
    content: Any, is_repeat: Callable[[Any], bool], visits: Iterator[int], path: str = ""
) -> Iterator[tuple[str, Weights]]:
    is_new = not is_repeat(content)
    content = _module_weights(content, visits) if isinstance(content, Inert) else content
    if not isinstance(content, Mapping) or path.count(".") > 3:
        return
    tensors = {WRAPPERS.sub("", k): v for k, v in content.items() if isinstance(k, str) and isinstance(v, Tensor)}
    if any(tensor.ndim >= 2 for tensor in tensors.values()):
        yield path, tensors
    for key, value in content.items() if is_new else ():
        if isinstance(key, str) and not key.startswith(("optim", "training")) and not isinstance(value, Tensor):
            yield from _sets(value, is_repeat, visits, f"{path}{key}.")


def weight_sets(content: Any) -> dict[str, Weights]:
    """Every part that might be a model, by its path. Plain weights come before averaged ones, a teacher before
    its student, and a whole before its parts."""
    found = {}
    for path, weights in _sets(content, repeats(), count(1)):
        prefixes = {"".join(f"{part}." for part in key.split(".")[:-1][:n]) for key in weights for n in range(4)}
        for prefix in sorted(prefixes, key=lambda prefix: (prefix.count("."), prefix)):
            part = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
            found[(path + prefix).rstrip(".")] = {k: v for k, v in part.items() if not TRAINING_ONLY.match(k)}
    return dict(
        sorted(found.items(), key=lambda item: (bool(re.search(r"(?<![a-z])ema", item[0])), "student" in item[0]))
    )


@dataclass(frozen=True)
class Statements:
    """What training scripts commonly save beside their weights, where they did."""

    arch: str | None
    classes: list[str]
    pooling: str | None
    preprocessing: Stated
    is_of_timm: bool
    """Whether it has the arguments of timm's training script, where None stands for the published setting."""
    epoch: int | None
    global_step: int | None


def _settings(content: Any) -> dict[str, Any]:
    said: dict[str, Any] = dict(content) if isinstance(content, Mapping) else {}
    for key in SETTINGS:
        inner = said.get(key)
        inner = inner.state if isinstance(inner, Inert) else inner
        said = dict(inner) | said if isinstance(inner, Mapping) else said
        if isinstance(inner, Mapping) and isinstance(inner.get("model"), str):
            said.setdefault("model_name", inner["model"])
    return said


def statements(content: Any) -> Statements:
    said = _settings(content)

    def one(kind: Any, *keys: str) -> Any:
        return next((said[key] for key in keys if isinstance(said.get(key), kind) and said[key] != ""), None)

    def several(kind: Any, *keys: str) -> Any:
        lists = (said[key] for key in keys if isinstance(said.get(key), list | tuple) and said[key])
        return next((values for values in lists if all(isinstance(value, kind) for value in values)), None)

    sizes = ("img_size", "image_size", "input_size", "val_crop_size")
    numbers = one(dict, "class_to_idx", "label2id", "class_to_index") or {}
    is_numbering = all(isinstance(k, str) and isinstance(v, int) for k, v in numbers.items())
    crop, resized = one(int, "val_crop_size"), one(int, "val_resize_size")
    share, interpolation = crop / resized if crop and resized else one(float, "crop_pct"), one(str, "interpolation")
    preprocessing = Stated(
        size=one(int, *sizes) or several(int, *sizes),
        resize="squash" if one(str, "crop_mode") == "squash" else "crop" if share else None,
        crop=share,
        interpolation=interpolation if interpolation in INTERPOLATIONS else None,
        mean=several(int | float, "mean"),
        std=several(int | float, "std"),
    )
    return Statements(
        arch=one(str, "arch", "architecture", "model_name", "backbone"),
        classes=list(
            several(str, "classes", "class_names") or (sorted(numbers, key=numbers.__getitem__) if is_numbering else [])
        ),
        pooling=one(str, "gp", "global_pool"),
        preprocessing=preprocessing,
        is_of_timm={"crop_pct", "interpolation", "mean"} <= said.keys(),
        epoch=one(int, "epoch"),
        global_step=one(int, "global_step", "step", "iteration"),
    )
