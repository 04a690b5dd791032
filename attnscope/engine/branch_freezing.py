"""A CNN's counterpart of frozen attention: a residual branch that gives its mean output, whatever the image."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from attnscope.engine.runner import Engine

IN_PLACE = {Tensor.add_, Tensor.__iadd__}
SUMS = IN_PLACE | {torch.add, Tensor.add, Tensor.__add__}
LAYERS = {torch.conv2d, F.linear}


class _Block(NamedTuple):
    number: int
    module: str
    shape: torch.Size


def _stages(blocks: list[_Block]) -> dict[str, list[int]]:
    """Blocks of one shape in a row, under the module that holds just those, or else under the first and the last."""
    stages: dict[str, list[int]] = {}
    for _, group in groupby(blocks, lambda block: block.shape):
        own = list(group)
        home = posixpath.commonpath([block.module.replace(".", "/") for block in own]).replace("/", ".")
        if not home or any(f"{block.module}.".startswith(f"{home}.") for block in blocks if block not in own):
            home = f"{own[0].module or 'model'} to {own[-1].module or 'model'}"
        stages[home if home not in stages else f"{home}#{len(stages) + 1}"] = [block.number for block in own]
    return stages


class BranchFreezer(TorchFunctionMode):
    """Used as a `Freezer` is. Of two like tensors that are added, the branch is the one behind more layers."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine.plain()  # A fast path would hide the sums in its kernels.
        self._frozen: set[int] | None = set()
        self._sums: dict[int, Tensor] = {}
        self._counts: Counter[int] = Counter()
        self._stack: list[str] = []
        self._blocks: list[_Block] = []
        with ExitStack() as undo:
            for name, module in engine.model.named_modules():
                undo.enter_context(module.register_forward_pre_hook(partial(self._enter, name)))
                undo.enter_context(module.register_forward_hook(self._leave))
            self._run(torch.zeros(1, *engine.shape), set())
        self.parts = _stages(self._blocks)
        """The blocks of each stage."""

    def _enter(self, name: str, *_: object) -> None:
        self._stack.append(name)

    def _leave(self, *_: object) -> None:
        self._stack.pop()

    def _start_pass(self, model: object, inputs: Any) -> None:
        self._depths, self._numbers = WeakIdKeyDictionary({inputs[0]: 0}), count()

    def _run(self, images: Tensor, frozen: set[int] | None) -> np.ndarray:
        self._frozen, self._depths = frozen, WeakIdKeyDictionary()
        with self._engine.model.register_forward_pre_hook(self._start_pass), self:
            return self._engine.logits(images)

    def observe(self, images: Tensor) -> np.ndarray:
        return self._run(images, None)

    def logits(self, images: Tensor, frozen: Iterable[str]) -> np.ndarray:
        """With all the branches of the `frozen` stages replaced by their means."""
        return self._run(images, {block for name in frozen for block in self.parts[name]})

    def _through(self, branch: Tensor) -> Tensor:
        number = next(self._numbers)
        if self._stack:
            self._blocks.append(_Block(number, self._stack[-1], branch.shape))
        if self._frozen is None:
            self._sums[number] = branch.sum(0, dtype=torch.float32) + self._sums.get(number, 0)
            self._counts[number] += len(branch)
        elif number in self._frozen:
            return (self._sums[number] / self._counts[number]).to(branch.dtype).expand_as(branch)
        return branch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor) and x in self._depths]
        depths = [self._depths[x] for x in operands]
        is_sum = func in SUMS and len(args) == len(set(depths)) == 2
        if is_sum and args[0].ndim >= 3 and args[0].shape == args[1].shape:
            if depths[0] < depths[1]:
                args = args[0], self._through(args[1])
            elif func in IN_PLACE:
                args[0].copy_(self._through(args[0]))
            else:
                args = self._through(args[0]), args[1]
        result = func(*args, **kwargs or {})
        for tensor in tree_leaves(result) if depths else ():
            if isinstance(tensor, Tensor):
                self._depths[tensor] = max(depths) + (func in LAYERS)
        return result
