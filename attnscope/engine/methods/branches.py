"""One map from those of a model's branches, and of an item's images."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.engine.tracing.plan import Plan
from attnscope.engine.tracing.target_layers import TargetLayer


def _enlarged(heat: Tensor, size: Sequence[int]) -> Tensor:
    """With the same sum, which is the branch's part of the score."""
    if list(heat.shape[1:]) == list(size):
        return heat
    return F.interpolate(heat[:, None], size, mode="bilinear")[:, 0] * (heat[0].numel() / (size[0] * size[1]))


def combined(plan: Plan, signed_map: Callable[[TargetLayer], Tensor]) -> Tensor:
    """[image, y, x]: the positive part of the branches' sum, on the finest grid. An item's images lie side by side."""
    maps = [list(map(signed_map, layers)) for layers in plan.target_layers]
    every = [heat for of_image in maps for heat in of_image]
    size = [max(heat.shape[axis] for heat in every) for axis in (1, 2)]
    blank = every[0].new_zeros(len(every[0]), *size)
    return torch.cat([sum((_enlarged(heat, size) for heat in of_image), blank) for of_image in maps], 2).relu()
