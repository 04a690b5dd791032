"""The processes that torchrun started, and the device that each of them uses."""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from attnscope.errors import InputError, first_line


def choose_device(asked: str | torch.device | None = None, current: torch.device | None = None) -> torch.device:
    """The one asked for, or the GPU that a model is on already, or this process's GPU, or the processor."""
    if asked is not None:
        try:
            return torch.zeros(1, device=asked).device
        except (RuntimeError, AssertionError, NotImplementedError) as error:
            raise InputError(f"The device '{asked}' cannot be used: {first_line(error)}") from error
    if current is not None and current.type != "cpu":
        return current
    if not (accelerator := torch.accelerator.current_accelerator(check_available=True)):
        return torch.device("cpu")
    own = int(os.environ.get("LOCAL_RANK", torch.accelerator.current_device_index()))
    return torch.device(accelerator.type, own % torch.accelerator.device_count())


def are_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def join() -> None:
    # NCCL refuses two processes on one GPU.
    has_own_gpu = dist.is_nccl_available() and torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    dist.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo", timeout=timedelta(days=1))


def leave() -> None:
    if are_joined():
        dist.destroy_process_group()


def place() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    return (dist.get_rank(), dist.get_world_size()) if are_joined() else (0, 1)


def gathered(value: Any = None) -> list[Any]:
    """Every process's `value`. It returns once all of them have got this far."""
    values = [value] * place()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
