"""Calling a model, and taking a part of whatever it returns."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from attnscope.engine.several_inputs import forward_parameters
from attnscope.errors import InputError, first_line, some

Output = str | int | Callable[[Any], Tensor] | None
"""A key or index into what `forward` returns, or a function from that to scores."""
LOGITS_KEYS = ("logits", "logits_per_image")
MAIN_KEYS = (*LOGITS_KEYS, "out")
"""What transformers and torchvision call a model's answer."""


def call(model: nn.Module, images: Tensor) -> Any:
    return model(images, **size_options(model, images))


def size_options(model: nn.Module, images: Tensor) -> dict[str, bool]:
    """What a transformers model must be told to take another size than it was built for."""
    config = getattr(model, "config", None)
    built_for = getattr(getattr(config, "vision_config", config), "image_size", None)
    is_resized = isinstance(built_for, int) and images.shape[2:] != (built_for, built_for)
    if is_resized and "interpolate_pos_encoding" in forward_parameters(model):
        return {"interpolate_pos_encoding": True}
    return {}


def _parts(output: Any) -> dict[str, Any]:
    if isinstance(output, Mapping):
        return {str(key): value for key, value in output.items()}
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", map(str, range(len(output)))), output, strict=True))
    fields = getattr(output, "__dict__", {})
    return {name: value for name, value in fields.items() if isinstance(value, Tensor) and not name.startswith("_")}


def named(output: Any) -> dict[str, Tensor]:
    """The tensors of an output by key, with dots between the levels. A lone tensor is "0"."""
    found: dict[str, Tensor] = {}
    for key, part in _parts([output] if isinstance(output, Tensor) else output).items():
        found |= {key: part} if isinstance(part, Tensor) else {f"{key}.{k}": x for k, x in named(part).items()}
    return found


def tensors(output: Any) -> list[Tensor]:
    """The tensors of an output, in a fixed order. Where one is called "logits", that one alone."""
    found = named(output)
    return next(([found[key]] for key in MAIN_KEYS if key in found), list(found.values()))


def choices(found: Mapping[str, Tensor]) -> str:
    """Keys with their shapes, for a message."""
    return some([f"{key} [{', '.join(['image', *map(str, x.shape[1:])])}]" for key, x in found.items()], 12)


def pick(output: Any, choice: Output) -> Tensor:
    """The tensor that `choice` stands for. With no choice, the first of `tensors`."""
    if choice is None:
        return tensors(output)[0]
    if callable(choice):
        try:
            scores = choice(output)
        except Exception as error:
            raise InputError(
                f"The output function fails ({type(error).__name__}: {first_line(error)}). "
                f"It is given what the model returns: {choices(named(output))}."
            ) from error
        if not isinstance(scores, Tensor):
            raise InputError(f"The output function must return a tensor, not a {type(scores).__name__}.")
        return scores
    found, key = named(output), str(choice)
    keys = ["0"] if isinstance(output, Tensor) else list(_parts(output))
    if key not in found and key.removeprefix("-").isdecimal() and -len(keys) <= int(key) < len(keys):
        key = keys[int(key)]
    if key not in found:
        raise InputError(f"The model has no output '{choice}'. Choose from {choices(found)}.")
    return found[key]
