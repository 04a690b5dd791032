"""Moving tensors to a device and back. On CUDA, neither direction waits for the work that is queued."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor

from attnscope.schema.image_table import Arrays


def is_out_of_memory(error: BaseException) -> bool:
    """Apple's MPS has no exception of its own for this."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "MPS backend out of memory" in str(error)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(values: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda" or not values.is_cpu:
        return values.to(device)
    with torch.cuda.stream(_side_stream(device)):
        moved = values.contiguous().pin_memory().to(device, non_blocking=True)
    (main := torch.cuda.current_stream(device)).wait_stream(_side_stream(device))
    moved.record_stream(main)
    return moved


def download(tensors: Mapping[Any, Tensor], device: torch.device) -> Callable[[], Arrays]:
    """Start the copies. What is returned waits for them. A tensor under several names holds one array for each."""
    copies = {name: x.to("cpu", non_blocking=x.is_cuda) for name, x in tensors.items()}
    is_cuda = device.type == "cuda"
    copied = torch.cuda.current_stream(device).record_event(torch.cuda.Event(blocking=True)) if is_cuda else None

    def finish() -> Arrays:
        if copied:
            copied.synchronize()
        arrays = Arrays()
        for names, x in copies.items():
            arrays.update(zip(names, x.numpy(), strict=True) if isinstance(names, tuple) else {names: x.numpy()})
        return arrays

    return finish


def one_ahead[T](work: Iterable[T], device: torch.device) -> Iterator[T]:
    """Start each piece of work before the one before it is handed on, so that a GPU never idles.

    Not on a processor, where work beside the model would stall its threads at every layer.
    """
    if device.type == "cpu":
        return iter(work)
    return (first for first, _ in pairwise(chain(work, [None])) if first is not None)
