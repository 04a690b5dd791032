"""Seeing attention as it is computed, fused or written by hand, without changing the model."""

import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

SOFTMAXES = {F.softmax, torch.softmax, Tensor.softmax}
SQUASHES = SOFTMAXES | {F.log_softmax, torch.log_softmax, Tensor.log_softmax, torch.sigmoid, Tensor.sigmoid}
# What leaves a probability the same probability, or its logarithm.
RESHAPES = {
    Tensor.view, Tensor.reshape, Tensor.squeeze, Tensor.unsqueeze, Tensor.flatten, Tensor.contiguous, Tensor.clone,
    Tensor.to, Tensor.float, Tensor.log, Tensor.exp, torch.squeeze, torch.flatten, torch.log, torch.exp,
}  # fmt: skip
IN_PLACE_ARITHMETIC = {Tensor.add_, Tensor.sub_, Tensor.mul_, Tensor.div_}
MATMULS = {torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.bmm, Tensor.bmm}

# nn.MultiheadAttention's function, made to run its body in the open, where it would hand itself to us again.
_open_multi_head = types.FunctionType(
    F.multi_head_attention_forward.__code__,
    vars(F) | {"has_torch_function": lambda tensors: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)


@dataclass(frozen=True)
class Fused:
    """The arguments of scaled_dot_product_attention."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @cached_property
    def shape(self) -> torch.Size:
        """Of the attention matrix."""
        leading = self.query.shape[:-2]
        leading = leading if self.enable_gqa else torch.broadcast_shapes(leading, self.key.shape[:-2])
        return torch.Size((*leading, self.query.shape[-2], self.key.shape[-2]))

    @property
    def score_scale(self) -> float:
        """What the product of queries and keys is multiplied by."""
        return self.query.shape[-1] ** -0.5 if self.scale is None else self.scale

    def spread(self, tensor: Tensor) -> Tensor:
        """Queries, keys or values, with one entry for each matrix."""
        if self.enable_gqa:
            tensor = tensor.repeat_interleave(self.query.shape[-3] // tensor.shape[-3], -3)
        return tensor.expand(*self.shape[:-2], *tensor.shape[-2:])

    def bias(self) -> Tensor | None:
        """What is added to the scores."""
        mask = self.attn_mask
        if self.is_causal:
            mask = torch.ones(self.shape[-2:], dtype=torch.bool, device=self.query.device).tril()
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, 0.0, -torch.inf)
        return None if mask is None else mask.expand(self.shape)


@dataclass(frozen=True)
class Written:
    """A matrix that came out of a softmax and is about to multiply the values."""

    weights: Tensor
    values: Tensor
    scores: Tensor
    arrange: Callable[[Tensor], Tensor]
    """Brings `weights`, or a tensor like it, to [..., query, key]."""
    arrange_values: Callable[[Tensor], Tensor]
    """Brings `values` to [..., key, channel]."""


class Listener(Protocol):
    def fused(self, call: Fused, run: Callable[[], Tensor]) -> Tensor: ...
    def written(self, call: Written, run: Callable[[], Tensor]) -> Tensor: ...


def _einsum_axes(equation: str, weights: int) -> tuple[Callable[[Tensor], Tensor], ...] | None:
    operands, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    ours, theirs = operands.split(",")[:: 1 if weights == 0 else -1]
    keys = [axis for axis in ours if axis not in result]
    queries = [axis for axis in ours if axis not in theirs and axis != "."]
    channels = [axis for axis in theirs if axis not in ours]
    if not arrow or len(keys) != 1 or keys[0] not in theirs or not queries or len(channels) != 1:
        return None
    leading = [axis for axis in ours if axis not in (keys[0], queries[-1])]

    def permuted(tensor: Tensor, before: str, after: list[str]) -> Tensor:
        return torch.einsum(f"{before}->{''.join(after)}".replace(".", "..."), tensor)

    def values(tensor: Tensor) -> Tensor:
        tensor = permuted(tensor, theirs, [axis for axis in leading if axis in theirs] + keys + channels)
        for position, axis in enumerate(reversed(leading)):
            tensor = tensor if axis in theirs else tensor.unsqueeze(-3 - position)
        return tensor

    return (lambda tensor: permuted(tensor, ours, [*leading, queries[-1], *keys])), values


class Tap(TorchFunctionMode):
    def __init__(self, listener: Listener, keep_graph: bool = False) -> None:
        super().__init__()
        self._listener, self._keep_graph = listener, keep_graph
        self._softmaxed = WeakIdKeyDictionary()
        self._squashed = WeakIdKeyDictionary()

    def unsquashed(self, output: Tensor) -> Tensor:
        """The logits of a model that ends in a softmax or sigmoid."""
        return self._squashed.get(output, output)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            return self._listener.fused(Fused(*args, **kwargs), lambda: func(*args, **kwargs))
        if func is F.multi_head_attention_forward:
            with self:
                return _open_multi_head(*args, **kwargs)
        if func is torch._C._set_grad_enabled and self._keep_graph:  # a backbone that is frozen by no_grad
            return None
        if func is Tensor.sigmoid_ and args[0].ndim <= 2:
            before = args[0].clone()
            self._squashed[args[0]] = before
            return func(*args)
        pending = self._softmaxed
        if pending and (func in MATMULS or func is torch.einsum) and (call := self._product(func, args)):
            return self._listener.written(call, lambda: func(*args, **kwargs))
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor):
            return result
        if func in SQUASHES:
            before = args[0] if args else kwargs["input"]
            self._squashed[result] = before
            if result.ndim > 2 and func in SOFTMAXES:
                pending[result] = before
            return result
        if self._squashed and func in RESHAPES and args and args[0] in self._squashed:
            self._squashed[result] = self._squashed[args[0]]
        elif self._squashed and func in IN_PLACE_ARITHMETIC:
            self._squashed.pop(args[0], None)
        for operand in args[:2] if pending else ():
            if isinstance(operand, Tensor) and operand in pending and operand.numel() == result.numel():
                pending[result] = pending[operand]
        return result

    def _product(self, func: Any, args: Any) -> Written | None:
        operands = args[1:] if func is torch.einsum else args
        operands = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
        found = [n for n, x in enumerate(operands) if isinstance(x, Tensor) and x in self._softmaxed]
        if len(operands) != 2 or not found or min(x.ndim for x in operands) < 3:
            return None
        side = found[0]
        axes: Any = ((lambda x: x.mT) if side else (lambda x: x),) * 2
        if func is torch.einsum and not (axes := _einsum_axes(args[0], side)):
            return None
        return Written(operands[side], operands[1 - side], self._softmaxed[operands[side]], *axes)
