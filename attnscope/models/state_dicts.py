"""Where the weights lie in a checkpoint, and what it says of itself. A new layout is added here."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

from torch import Tensor

from attnscope.errors import ModelError
from attnscope.models.checkpoints import Inert, repeats

Weights = dict[str, Tensor]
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


def statements(content: Any) -> dict[str, Any]:
    """The architecture, classes, size, mean and std that training scripts commonly save, where they did."""
    said: dict[str, Any] = dict(content) if isinstance(content, Mapping) else {}
    for key in SETTINGS:
        inner = said.get(key)
        inner = inner.state if isinstance(inner, Inert) else inner
        said = dict(inner) | said if isinstance(inner, Mapping) else said
        if isinstance(inner, Mapping) and isinstance(inner.get("model"), str):
            said.setdefault("model_name", inner["model"])

    def first(kind: Any, *keys: str, of: Any = None) -> Any:
        values = (said.get(key) for key in keys)
        fitting = (v for v in values if v and isinstance(v, kind)) if of is None else (
            v for v in values if isinstance(v, kind) and v and all(isinstance(x, of) for x in v)
        )  # fmt: skip
        return next(fitting, None)

    said = {key: value for key, value in said.items() if not isinstance(value, Tensor)}
    sizes = ("img_size", "image_size", "input_size", "val_crop_size")
    numbered: Any = first(dict, "class_to_idx", of=str) or {}
    return {
        "arch": first(str, "arch", "architecture", "model_name", "backbone"),
        "classes": list(
            first(list | tuple, "classes", "class_names", of=str) or sorted(numbered, key=numbered.__getitem__)
        ),
        "size": first(int, *sizes) or first(list | tuple, *sizes, of=int),
        "mean": first(list | tuple, "mean", of=int | float),
        "std": first(list | tuple, "std", of=int | float),
    }
