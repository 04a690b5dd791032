"""One map from those of a model's branches, and of an item's images."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.engine.tracing.plan import Plan
from attnscope.engine.tracing.spans import Interval, Span
from attnscope.engine.tracing.target_layers import TargetLayer

MOST_SPLITS = 4
"""Into how many a cell's side may be split, so that the edge of a crop falls between two cells of the map."""
NEAR_ENOUGH = 0.05


def _cell_count(grids: Sequence[tuple[int, Interval]]) -> int:
    """Across the image, for grids of so many cells over those intervals: the finest's, or more to meet their edges."""

    def misfit(count: int) -> float:
        """In the grids' own cells."""
        gaps = (
            abs(x - round(x * count) / count) * cells / (high - low)
            for cells, (low, high) in grids
            for x in (low, high)
        )
        return max(NEAR_ENOUGH, *gaps)

    fewest = max(math.ceil(cells / (high - low) - 0.25) for cells, (low, high) in grids)
    counts = range(max(fewest, 1), MOST_SPLITS * max(fewest, 1) + 1)
    return counts[0] if misfit(counts[0]) == NEAR_ENOUGH else min(counts, key=misfit)


def _placed(heat: Tensor, span: Span, size: Sequence[int]) -> Tensor:
    """Over its `span` of a map of `size`. Enlarging keeps its sum, which is the branch's part of the score."""
    (top, bottom), (left, right) = ([round(x * n) for x in edges] for edges, n in zip(span, size, strict=True))
    height, width = bottom - top, right - left
    if heat.shape[1:] != (height, width):
        heat = F.interpolate(heat[:, None], (height, width), mode="bilinear")[:, 0] * (
            heat[0].numel() / (height * width)
        )
    margins = (left, size[1] - right, top, size[0] - bottom)
    return F.pad(heat, margins) if any(margins) else heat


def combined(plan: Plan, signed_map: Callable[[TargetLayer], Tensor]) -> Tensor:
    """[image, y, x]: the positive part of the branches' sum, on the finest grid. An item's images lie side by side."""
    maps = [[(signed_map(layer), layer.layout.span) for layer in layers] for layers in plan.target_layers]
    every = [branch for of_image in maps for branch in of_image]
    size = [_cell_count([(heat.shape[1 + axis], span[axis]) for heat, span in every]) for axis in (0, 1)]
    blank = every[0][0].new_zeros(len(every[0][0]), *size)
    return torch.cat([sum((_placed(*branch, size) for branch in of_image), blank) for of_image in maps], 2).relu()
