"""Copies of a model's weights in the host's memory, so that an earlier step can still be scored."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

MAX_BYTES = 4 << 30
"""A larger model is not copied."""
type Snapshot = list[Tensor]


def _slots(model: nn.Module) -> Iterator[tuple[dict[str, Any], str]]:
    for module in model.modules():
        for home in (module._parameters, module._buffers):
            yield from ((home, name) for name, tensor in home.items() if tensor is not None)


def take(model: nn.Module, spare: Snapshot | None = None) -> Snapshot | None:
    """`spare` is a snapshot that is no longer needed, whose memory is used again."""
    tensors = [home[name].detach() for home, name in _slots(model)]
    if sum(tensor.numel() * tensor.element_size() for tensor in tensors) > MAX_BYTES:
        return None
    with torch.inference_mode(False), torch.no_grad():
        if spare is None or [(x.shape, x.dtype) for x in spare] != [(x.shape, x.dtype) for x in tensors]:
            return [tensor.to("cpu", copy=True) for tensor in tensors]
        return [copy.copy_(tensor) for copy, tensor in zip(spare, tensors, strict=True)]


def put_in_place(model: nn.Module, snapshot: Snapshot) -> None:
    """Only inside `guard.borrowed`, which puts the model's own tensors back. Those are never written to."""
    for (home, name), saved in zip(list(_slots(model)), snapshot, strict=True):
        values = saved.to(home[name].device, home[name].dtype)
        home[name] = nn.Parameter(values, requires_grad=False) if isinstance(home[name], nn.Parameter) else values
