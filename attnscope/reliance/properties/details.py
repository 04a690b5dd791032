"""Measuring and changing the sharpness and the noise of images."""

import scipy
import torch
from torch import Tensor

from attnscope.reliance import editing
from attnscope.reliance.examples import Examples
from attnscope.reliance.properties.tones import FLOOR, each, grey, quantiles, spread

OCTAVES, MEASURED_SIDE = 3, 64


def _bands(size: torch.Size) -> Tensor:
    """[band, y, x]: weights on the cosine transform, for each of the finest octaves, down and across."""
    down, across = torch.meshgrid(*(torch.arange(side) / side for side in size), indexing="ij")
    squared = (down.square() + across.square()).clamp(min=1e-9)
    octave = (-squared.log2() / 2 - 0.3).clamp(min=0)
    nearness = (1 - (octave - each(torch.arange(OCTAVES))).abs()).clamp(min=0)
    return torch.cat([nearness * down.square() / squared, nearness * across.square() / squared])


def _filtered(pixels: Tensor, gains: Tensor) -> Tensor:
    spectra = scipy.fft.dctn(pixels.numpy(), axes=(2, 3)) * gains.numpy()
    return torch.from_numpy(scipy.fft.idctn(spectra, axes=(2, 3)))


def sharpness(examples: Examples) -> Tensor:
    """Of most of the middle of the image, so that a small defect does not sway it."""
    top, left = (max(side - MEASURED_SIDE, 0) // 2 for side in examples.pixels.shape[2:])
    middle = grey(examples.pixels[..., top : top + MEASURED_SIDE, left : left + MEASURED_SIDE])
    fine = quantiles(_filtered(middle, _bands(middle.shape[2:])).abs(), torch.tensor([0.7]))[..., 0]
    return fine.clamp(min=FLOOR / 16).log() - spread(examples.pixels)


def with_sharpness(pixels: Tensor, change: Tensor) -> Tensor:
    return _filtered(pixels, torch.einsum("ib,byx->iyx", 1.3 * change, _bands(pixels.shape[2:])).exp()[:, None])


def _grey_and_colour(pixels: Tensor) -> tuple[Tensor, Tensor]:
    return grey(pixels), pixels - grey(pixels)


def _noise_level(pixels: Tensor) -> Tensor:
    """[image, 1]: the deviation of white noise that would give the finest detail of the flatter parts."""
    blocks = pixels.unfold(2, 2, 2).unfold(3, 2, 2)
    diagonal = (blocks[..., 0, 0] + blocks[..., 1, 1] - blocks[..., 0, 1] - blocks[..., 1, 0]) / 2
    return 3.14 * quantiles(diagonal.abs(), torch.tensor([0.25])).mean(1)


def noise(examples: Examples) -> Tensor:
    """In the grey levels, and in the colours."""
    return torch.cat([_noise_level(part) for part in _grey_and_colour(examples.pixels)], 1)


def with_noise(pixels: Tensor, change: Tensor) -> Tensor:
    """Added as grain that is a little soft, as after resizing, or taken off by smoothing."""
    grains = editing.smoothed(torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0)), 0.45)
    changed = torch.zeros_like(pixels)
    for part, grain, more in zip(_grey_and_colour(pixels), _grey_and_colour(grains), change.split(1, 1), strict=True):
        now = _noise_level(part).clamp(min=FLOOR / 4)
        wanted = (now + more).clamp(min=0)
        changed += torch.lerp(editing.smoothed(part), part, each((wanted / now).clamp(max=1).square()))
        changed += grain * each((wanted.square() - now.square()).clamp(min=0).sqrt() / (_noise_level(grain) + 1e-9))
    return changed
