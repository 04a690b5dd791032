"""What every search for a mark works on, and how it tells the images that have one."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance import editing
from attnscope.reliance.examples import Examples

LARGEST_SIDE = 128
"""Larger images are shrunk for the search."""
NOISE = 0.01
"""Of pixels in 0..1."""
LARGEST = 0.5
"""The share of an image that a mark may cover."""


@dataclass(frozen=True)
class Views:
    """Images as [image, channel, y, x] pixels, and as their fine detail."""

    pixels: Tensor
    details: Tensor
    classes: Tensor
    """[image]: its class, or the first of them."""

    @classmethod
    def of(cls, examples: Examples) -> "Views":
        shrink = math.ceil(min(size := examples.pixels.shape[2:]) / LARGEST_SIDE)
        pixels = F.adaptive_avg_pool2d(examples.pixels, (size[0] // shrink, size[1] // shrink))
        details = editing.detail(pixels, 1.5 * pixel_size(pixels))
        return cls(pixels, details, torch.from_numpy(examples.membership.argmax(1)))

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> "Views":
        return Views(self.pixels[rows], self.details[rows], self.classes[rows])


class Mark(Protocol):
    """Something that recurs in the images of a class."""

    def masks(self, images: Views) -> Tensor:
        """[image, y, x]: wherever it is."""

    def is_stamp(self, carriers: Views, masks: Tensor, others: Views) -> bool:
        """Whether it was laid over the images that have it in these `masks`, as a tag is. The `others` lack it."""


def pixel_size(pixels: Tensor) -> int:
    """How many pixels of these images stand for one of a small image."""
    return max(round(min(pixels.shape[-2:]) / 64), 1)


def length(vectors: Tensor, axis: int = -3) -> Tensor:
    """As `norm`, which is far slower along any axis but the last."""
    return vectors.square().sum(axis).sqrt()


def median(values: Tensor) -> Tensor:
    """Over the first axis. Torch's own takes five times as long."""
    return torch.from_numpy(np.sort(values.movedim(0, -1).contiguous().numpy())[..., (len(values) - 1) // 2].copy())


def peaks(scores: Tensor) -> Tensor:
    """[image, 2], of [image, y, x]."""
    return torch.stack(torch.unravel_index(scores.flatten(1).argmax(1), scores.shape[1:]), 1)


def scatter(images: Tensor) -> Tensor:
    """[y, x]: the variance among [image, channel, y, x] values, summed over the channels."""
    return (images - images.mean(0)).square().sum((0, 1)) / max(len(images) - 1, 1)


def difference(ours: Tensor, theirs: Tensor) -> Tensor:
    """[y, x]: between two sets of images, as a share of the largest. 0 where it may be noise."""
    squared = (ours.mean(0) - theirs.mean(0)).square().sum(0)
    variance = scatter(ours) / len(ours) + scatter(theirs) / len(theirs)
    return (squared / squared.max()).sqrt().where(squared > 9 * variance + (2 * NOISE) ** 2, 0)


def busy(carriers: Views, others: Views, gap: int) -> Tensor:
    """[y, x]: where most carriers have far more fine detail than the others, as changing digits do."""
    return median(length(carriers.details)) > 2.5 * editing.smoothed(length(others.details).mean(0), gap) + NOISE


def variation(values: Tensor) -> float:
    """The median deviation of [image] values from their median, as a share of that."""
    return float((values - values.median()).abs().median() / values.median())


def some_pixels(pixels: Tensor) -> Tensor:
    """[100, channel]"""
    random = torch.Generator().manual_seed(0)
    image, down, right = (torch.randint(pixels.shape[axis], (100,), generator=random) for axis in (0, 2, 3))
    return pixels[image, :, down, right]
