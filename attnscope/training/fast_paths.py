"""The precision and the memory layout in which a device trains a model fastest."""

import torch
from torch import nn

from attnscope.engine import guard

LARGE = 1_000_000
"""With fewer parameters, casting costs a CPU what bfloat16 saves."""


def low_precision(model: nn.Module, device: torch.device) -> torch.dtype | None:
    """What autocast computes in. A CPU that has to emulate bfloat16 is faster without."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    is_large = sum(parameter.numel() for parameter in model.parameters()) >= LARGE
    return torch.bfloat16 if device.type == "cpu" and is_large and torch.cpu._is_avx512_bf16_supported() else None


def autocast(device: torch.device, low: torch.dtype | None) -> torch.autocast:
    return torch.autocast(device.type, low, enabled=low is not None)


def layout(model: nn.Module, size: int, device: torch.device) -> torch.memory_format:
    """Of the input, which convolutions pass on. Channels-last is faster, but a model that calls `view` may fail."""
    if device.type not in ("cpu", "cuda"):
        return torch.contiguous_format
    images = torch.zeros(2, 3, size, size, device=guard.placement(model)[0])
    with guard.borrowed(model):
        try:
            model(images.contiguous(memory_format=torch.channels_last))
        except RuntimeError:
            return torch.contiguous_format
    return torch.channels_last
