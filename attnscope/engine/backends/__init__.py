"""Faster ways to run a model. The engine keeps one only if it gives the model's own result."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import nn

from attnscope.engine.backends import fused


class Backend(NamedTuple):
    suits: Callable[[nn.Module, torch.device, int], bool]
    """Whether it pays for this model, device and number of images."""
    make: Callable[[], AbstractContextManager[object]]
    """A context, entered for each pass, inside which the model runs on the backend."""


BACKENDS = (Backend(fused.suits, fused.FusedKernels),)
