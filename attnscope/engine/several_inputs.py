"""Items with more inputs than one image. Images of one shape are laid side by side, and other values go beside them."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from attnscope.engine import guard
from attnscope.errors import InputError

type Beside = tuple[Tensor, ...]
"""The inputs that are no images, such as tabular values."""


INPUT_TYPES = Tensor | np.ndarray | np.number | int | float
MAY_BE_A_DICT = re.compile("batch|data|sample|inputs|item|dict")
LIBRARIES = ("timm", "torchvision", "transformers")
"""Their optional parameters, such as attn_mask, are nothing that a data set of images holds."""


class _Lookups(dict[str, Any]):
    """An empty dict that knows whether it was read as one."""

    was_read = False

    def _read(self, key: Any = "", *default: Any) -> Any:
        self.was_read = isinstance(key, str)
        raise LookupError(key)

    __getitem__ = __contains__ = get = pop = keys = values = items = _read

    def __iter__(self) -> Iterator[str]:
        """With this, ** goes through `keys`."""
        return iter(())


def _reads_a_dict(model: nn.Module) -> bool:
    """A parameter's name does not tell: `batch` is as often a tensor."""
    lookups = _Lookups()
    with guard.borrowed(model), suppress(Exception):
        model.forward(lookups)
    return lookups.was_read


def forward_parameters(model: nn.Module) -> Mapping[str, inspect.Parameter]:
    """By name. An annotation may name what is imported only for a type checker."""
    if sys.version_info < (3, 14):
        return inspect.signature(model.forward).parameters
    from annotationlib import Format

    return inspect.signature(model.forward, annotation_format=Format.FORWARDREF).parameters


class Parameters(NamedTuple):
    """Of a model's `forward`."""

    names: tuple[str, ...] = ()
    required: int = 1
    spare: str = ""
    """The first optional one, if it may be an input: its default is None."""
    takes_dict: bool = False
    """Whether the one that is required is a dict of the inputs."""

    @classmethod
    def of(cls, model: nn.Module) -> "Parameters":
        own = forward_parameters(model).values()
        named = [x for x in own if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        required = sum(x.default is x.empty for x in named)
        is_own = str(getattr(model.forward, "__module__", "")).partition(".")[0] not in LIBRARIES
        spare = next((x.name for x in named[max(required, 1) :][:1] if x.default is None and is_own), "")
        takes_dict = required == 1 and bool(MAY_BE_A_DICT.search(named[0].name)) and _reads_a_dict(model)
        return cls(tuple(x.name for x in named), required, spare, takes_dict)


ONE_IMAGE = Parameters()


@dataclass(frozen=True)
class CallForm:
    """How a model is handed several inputs."""

    names: tuple[str, ...]
    images: tuple[str, ...]
    """The names of those that lie side by side."""
    by_name: bool
    is_packed: bool
    """Whether they go in as one tuple or dict."""

    def arguments(self, images: Sequence[Tensor], beside: Beside) -> tuple[tuple[Any, ...], dict[str, Any]]:
        pictures, others = iter(images), iter(beside)
        inputs = {name: next(pictures if name in self.images else others) for name in self.names}
        if self.is_packed:
            return (inputs if self.by_name else tuple(inputs.values()),), {}
        return ((), inputs) if self.by_name else (tuple(inputs.values()), {})


class Example(Protocol):
    """One item, as `Several.laid_out` gives it. It has no form where the model takes one image."""

    @property
    def values(self) -> Tensor: ...
    @property
    def beside(self) -> Beside: ...
    @property
    def form(self) -> CallForm | None: ...


@dataclass(frozen=True)
class Several:
    """The inputs of one item, or of a batch, by name."""

    inputs: dict[str, Any]
    by_name: bool = False
    is_packed: bool = False

    @property
    def ndim(self) -> int:
        return max(getattr(x, "ndim", 0) for x in self.inputs.values())

    def __len__(self) -> int:
        if len(lengths := {len(x) for x in self.inputs.values()}) > 1:
            raise InputError(f"The inputs {', '.join(self.inputs)} differ in length: {sorted(lengths)}.")
        return lengths.pop()

    def __getitem__(self, row: int) -> "Several":
        return Several({name: x[row] for name, x in self.inputs.items()}, self.by_name, self.is_packed)

    def __iter__(self) -> Iterator["Several"]:
        return map(self.__getitem__, range(len(self)))

    def laid_out(self) -> tuple[Tensor, Beside, CallForm]:
        """Of one item: its images as one [channel, y, x], its other inputs, and the way back to a call."""
        for name, value in self.inputs.items():
            if not isinstance(value, INPUT_TYPES):
                raise InputError(f"its input '{name}' is a {type(value).__name__}, and several inputs must be tensors")
        tensors = {name: torch.as_tensor(x).detach().as_subclass(Tensor) for name, x in self.inputs.items()}
        shape = next((x.shape for x in tensors.values() if x.ndim == 3 and x.is_floating_point()), None)
        images = {name: x for name, x in tensors.items() if x.shape == shape and x.is_floating_point()}
        if not images:
            raise InputError("none of its inputs is a [channel, y, x] tensor of floats")
        beside = tuple(x.to("cpu", copy=True) for name, x in tensors.items() if name not in images)
        form = CallForm(tuple(tensors), tuple(images), self.by_name, self.is_packed)
        return torch.cat(list(images.values()), 2), beside, form


def stacked(rows: Sequence[Beside]) -> Beside:
    """Of several items, as a batch."""
    try:
        return tuple(map(torch.stack, zip(*rows, strict=True)))
    except (RuntimeError, ValueError) as error:
        raise InputError("The inputs beside the images differ in shape from item to item. Pad them alike.") from error
