"""Random generators that a data set, a transform or a sampler keeps for itself. Reading an image would advance them."""

import random
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

MOST_OBJECTS, MOST_ITEMS = 20_000, 64
"""How much is searched in all, and of each list. Long lists hold data, not generators."""


def _parts(value: Any) -> list[Any]:
    if isinstance(value, type | types.ModuleType | str | bytes | torch.Tensor | np.ndarray):
        return []
    if isinstance(value, dict | list | tuple):
        return list(islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        return [*(value.__closure__ or ()), value.__defaults__, *named]
    if isinstance(value, types.CellType):
        return [value.cell_contents] if value != types.CellType() else []
    code = [getattr(type(value), name, None) for name in ("__getitem__", "__iter__", "__call__")]
    is_library = type(value).__module__.startswith(("torch", "albumentations", "datasets", "pandas", "PIL"))
    return [*getattr(value, "__dict__", {}).values(), *([] if is_library else code)]


@contextmanager
def preserved(*roots: Any) -> Iterator[None]:
    """Undo all draws from the generators that can be reached from `roots`."""
    with ExitStack() as undo:
        queue, seen = list(roots), set[int]()
        for value in islice(queue, MOST_OBJECTS):
            if id(value) in seen:
                continue
            seen.add(id(value))
            if type(value) is random.Random:
                undo.callback(value.setstate, value.getstate())
            elif isinstance(value, np.random.Generator):
                undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
            elif isinstance(value, np.random.RandomState | torch.Generator):
                undo.callback(value.set_state, value.get_state())  # type: ignore[arg-type]
            else:
                queue += [part for part in _parts(value) if not isinstance(part, int | float | None)]
        yield
