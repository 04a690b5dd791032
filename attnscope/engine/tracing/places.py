"""Places in a forward pass at which a tensor can be read or replaced."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

type Change = Callable[[Tensor], Tensor]
IN_PLACE = {Tensor.add_, Tensor.__iadd__, Tensor.mul_, Tensor.__imul__}
MERGES = IN_PLACE | {
    torch.add, Tensor.add, Tensor.__add__, torch.mul, Tensor.mul, Tensor.__mul__, torch.addcmul, Tensor.addcmul,
    torch.lerp, Tensor.lerp, torch.cat, torch.concat,
}  # fmt: skip


class Merges(TorchFunctionMode):
    """Passes each sum, product and concatenation, with its operands, through `seen`."""

    def __init__(self, seen: Callable[[Tensor, Any], Tensor]) -> None:
        super().__init__()
        self._seen = seen

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in MERGES or not isinstance(result, Tensor) or result.ndim < 3:
            return result
        changed = self._seen(result, args)
        return result.copy_(changed) if func in IN_PLACE and changed is not result else changed


def first_tensor(output: Any) -> Any:
    return output[0] if type(output) in (tuple, list) and output else output


@dataclass(frozen=True)
class Place:
    """A module's output the `call`-th time that it runs, or else the `merge`-th of the `Merges` during that call."""

    module: str
    call: int = 0
    merge: int | None = None

    def __str__(self) -> str:
        return self.module if self.merge is None else f"{self.module or 'model'}, where its branches join"

    @contextmanager
    def changing(self, model: nn.Module, change: Change) -> Iterator[None]:
        """For one forward pass."""
        module, calls, merges = model.get_submodule(self.module), count(), count()

        def replace_output(module: nn.Module, inputs: Any, output: Any) -> Any:
            if next(calls) != self.call:
                return None
            return change(output) if isinstance(output, Tensor) else type(output)([change(output[0]), *output[1:]])

        def replace_merge(result: Tensor, operands: Any) -> Tensor:
            return change(result.clone()) if next(merges) == self.merge else result

        def enter(*_: Any) -> None:
            if next(calls) == self.call:
                watching.enter_context(Merges(replace_merge))

        with ExitStack() as undo, ExitStack() as watching:
            if self.merge is None:
                undo.enter_context(module.register_forward_hook(replace_output))
            else:
                undo.enter_context(module.register_forward_pre_hook(enter))
                undo.enter_context(module.register_forward_hook(lambda *_: watching.close(), always_call=True))
            yield
