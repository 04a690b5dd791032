"""Filters and local edits on [image, channel, y, x] pixels, with [image, y, x] masks."""

import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

SHIFTS = [(down / 4, right / 4) for down, right in ((2, 2), (2, 0), (0, 2), (1, 1), (3, 3), (1, 3), (3, 1))]


def smoothed(pixels: Tensor, sigma: float = 1.0) -> Tensor:
    """By a Gaussian, which at an edge weighs only what is inside."""

    def weights(count: int) -> Tensor:
        places = torch.arange(count)
        nearness = torch.exp(-0.5 * ((places[:, None] - places) / sigma).square().clamp(max=60))
        return nearness / nearness.sum(1, keepdim=True)

    return weights(pixels.shape[-2]) @ pixels @ weights(pixels.shape[-1]).T


def detail(pixels: Tensor, sigma: float = 1.0) -> Tensor:
    return pixels - smoothed(pixels, sigma)


def dilated(masks: Tensor, reach: int) -> Tensor:
    return torch.from_numpy(scipy.ndimage.maximum_filter(masks.numpy(), 2 * reach + 1, axes=(-2, -1)))


def _filled(pixels: Tensor, known: Tensor) -> Tensor:
    """What is not `known` is taken from ever coarser means of what is."""
    if max(pixels.shape[2:]) == 1 or known.all():
        return pixels
    size = (pixels.shape[2] + 1) // 2, (pixels.shape[3] + 1) // 2
    weight = F.adaptive_avg_pool2d(known.float(), size)
    coarse = _filled(F.adaptive_avg_pool2d(pixels * known, size) / weight.clamp(min=1e-6), weight > 0)
    return pixels.where(known, F.interpolate(coarse, pixels.shape[2:], mode="bilinear"))


def erased(pixels: Tensor, masks: Tensor) -> Tensor:
    """With the masks filled in from around them."""
    return _filled(pixels, ~masks[:, None])


def _ways_off(masks: Tensor) -> list[tuple[int, int]]:
    """The shift that takes each mask furthest off itself."""
    shifts = [(round(down * masks.shape[1]), round(right * masks.shape[2])) for down, right in SHIFTS]
    overlaps = torch.stack([(masks & masks.roll(shift, (1, 2))).sum((1, 2)) for shift in shifts])
    return [shifts[best] for best in overlaps.argmin(0).tolist()]


def moved_off(masks: Tensor) -> Tensor:
    """The same shapes in other places."""
    return torch.stack([mask.roll(way, (0, 1)) for mask, way in zip(masks, _ways_off(masks), strict=True)]) & ~masks


def from_elsewhere(pixels: Tensor, masks: Tensor) -> Tensor:
    """Each image shifted so that its mask shows another part of it, and nothing of what was there."""
    return torch.stack([x.roll(way, (1, 2)) for x, way in zip(erased(pixels, masks), _ways_off(masks), strict=True)])
