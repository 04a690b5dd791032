"""Finding a template in the fine detail of images, upright or turned, and cutting out what matches it."""

from functools import reduce
from typing import NamedTuple

import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance.marks.views import NOISE, Views

TURNS = 16
"""The angles at which a mark that turns is sought."""


class Poses(NamedTuple):
    """Of one mark in each image."""

    places: Tensor
    """[image, 2]"""
    angles: Tensor
    """[image]"""


def angles_of(turns: int) -> Tensor:
    return 2 * torch.pi * torch.arange(turns) / turns


def turned(patches: Tensor, angles: Tensor) -> Tensor:
    """Each square [image, channel, y, x] patch, about its centre."""
    if not angles.any():
        return patches
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    grid = F.affine_grid(torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3), list(patches.shape), False)
    return F.grid_sample(patches, grid, "bicubic", "border", False)


def all_turns(template: Tensor, turns: int) -> Tensor:
    """[turn, channel, y, x]"""
    return turned(template.expand(turns, -1, -1, -1), angles_of(turns))


def around(pixels: Tensor, places: Tensor, reach: int) -> Tensor:
    """[image, channel, y, x]: what lies around each image's place. Past an edge, the edge goes on."""
    offsets = torch.arange(-reach, reach + 1)
    down, right = ((places[:, axis, None] + offsets).clamp(0, pixels.shape[2 + axis] - 1) for axis in (0, 1))
    return pixels[torch.arange(len(pixels))[:, None, None], :, down[:, :, None], right[:, None]].permute(0, 3, 1, 2)


def upright(pixels: Tensor, poses: Poses, reach: int) -> Tensor:
    """What lies around each image's mark, turned back."""
    return turned(around(pixels, poses.places, reach), -poses.angles)


def aligned(images: Views, poses: Poses, reach: int) -> Views:
    return Views(upright(images.pixels, poses, reach), upright(images.details, poses, reach), images.classes)


def peaks(scores: Tensor) -> Tensor:
    """[image, 2], of [image, y, x]."""
    return torch.stack(torch.unravel_index(scores.flatten(1).argmax(1), scores.shape[1:]), 1)


def poses_at(details: Tensor, places: Tensor, template: Tensor, turns: int) -> Poses:
    """With the angle at which the template fits each place best, to a third of a turn."""
    steps = 3 * turns if turns > 1 else 1
    templates = F.normalize(all_turns(template, steps).flatten(1))
    fits = around(details, places, template.shape[1] // 2).flatten(1) @ templates.T
    return Poses(places, angles_of(steps)[fits.argmax(1)])


class Windows:
    """All the windows of some images' fine detail that reach so far from their centres."""

    def __init__(self, details: Tensor, reach: int) -> None:
        self._size, padded = details.shape[2:], F.pad(details, (reach,) * 4, "replicate")
        self._grid = [scipy.fft.next_fast_len(side, real=True) for side in padded.shape[2:]]
        self._spectra, side = torch.fft.rfft2(padded, self._grid), 2 * reach + 1
        self._energy = padded.square().sum(1).unfold(1, side, 1).sum(-1).unfold(2, side, 1).sum(-1)

    def _likeness(self, template: Tensor) -> Tensor:
        spectrum = (self._spectra * torch.fft.rfft2(2 * template, self._grid).conj_physical()).sum(1)
        products = torch.fft.irfft2(spectrum, self._grid)[:, : self._size[0], : self._size[1]]
        return products / (self._energy + template.square().sum() + NOISE**2 * template.numel())

    def likeness(self, template: Tensor, turns: int = 1) -> Tensor:
        """[image, y, x]: 1 where the detail is the template's at one of its turns, in pattern and in strength."""
        return reduce(torch.maximum, map(self._likeness, all_turns(template, turns)))

    def best_likeness(self, templates: Tensor) -> Tensor:
        """[image, template]"""
        return torch.stack([self._likeness(template).amax((1, 2)) for template in templates], 1)
