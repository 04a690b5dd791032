"""A regular pattern that lies over the whole image, as scan lines, flicker, a screen or moiré do."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance import editing
from attnscope.reliance.examples import Examples
from attnscope.reliance.properties.tones import each, grey
from attnscope.reliance.trials import Edit

FEWEST_WAVES = 2.5
"""Across the image."""
PEAK = 15
"""A frequency belongs to a pattern if it has so many times the power that is usual for its wavelength."""
EVEN = 0.35
"""A pattern has this share of its usual strength nearly everywhere. An object's stripes end with the object."""
FAINTEST = 0.006
"""The strength of a pattern. Photos without one have less."""
BLACK = 0.05
"""Added before a logarithm is taken."""


def _levels(pixels: Tensor) -> Tensor:
    """[image, y, x]: the detail of logarithms, in which a pattern of light is as strong in shade as in sun."""
    return editing.detail((grey(pixels)[:, 0].clamp(min=0) + BLACK).log(), min(pixels.shape[2:]) / 10)


class _Spectra:
    """Of [image, y, x] levels, padded to twice their size."""

    def __init__(self, levels: Tensor) -> None:
        height, width = levels.shape[1:]
        self.grid = 2 * height, 2 * width
        self.down, self.right = torch.meshgrid(
            torch.fft.fftfreq(2 * height), torch.fft.rfftfreq(2 * width), indexing="ij"
        )
        window = torch.outer(*(torch.linspace(0, torch.pi, side + 2)[1:-1].sin() for side in (height, width)))
        power = torch.view_as_real(torch.fft.rfft2(levels * window, self.grid)).square()
        power = (power[..., 0] + power[..., 1] + 1e-4).log()
        waves = torch.hypot(self.down, self.right) * min(height, width)
        rings = waves.round().long()
        sums = power.new_zeros(len(power), int(rings.max()) + 1).index_add_(1, rings.flatten(), power.flatten(1))
        self.excess = (power - (sums / rings.flatten().bincount())[:, rings]) * (waves >= FEWEST_WAVES)
        """[image, y, x]: the logarithm of each frequency's power, over its mean in all directions."""


def _amplitudes(levels: Tensor, down: Tensor, right: Tensor) -> Tensor:
    """[image, sixteenth of it]: of the wave with each image's frequency."""
    rows, columns = torch.arange(levels.shape[1])[:, None], torch.arange(levels.shape[2])
    phases = 2 * torch.pi * (each(down) * rows + each(right) * columns)
    return torch.hypot(*(F.adaptive_avg_pool2d(levels * x, 4).flatten(1) for x in (phases.cos(), phases.sin())))


def _strength(pixels: Tensor) -> Tensor:
    """[image, 1]: of its most regular wave where that is weakest, beyond a like wave in another direction."""
    spectra = _Spectra(levels := _levels(pixels))
    peaks = spectra.excess.flatten(1).argmax(1)
    down, right = (x.flatten()[peaks] for x in (spectra.down, spectra.right))
    weak, usual = _amplitudes(levels, down, right).quantile(torch.tensor([0.15, 0.5]), 1)
    turned = _amplitudes(levels, (down + right) / 2**0.5, (right - down) / 2**0.5).quantile(0.3, 1)
    return ((weak - turned) * (weak > EVEN * usual)).clamp(min=FAINTEST)[:, None]


def strength(examples: Examples) -> Tensor:
    """A few images at a time, since their spectra are large."""
    return torch.cat([_strength(few) for few in examples.pixels.split(16)])


def _layers(pixels: Tensor) -> Tensor:
    """[image, 1, y, x]: the pattern, as a logarithm. A further pass takes what the last one left at the edges."""
    spectra = _Spectra(levels := _levels(pixels))
    is_peak, layers = editing.dilated(spectra.excess > np.log(PEAK), 1), torch.zeros_like(levels)
    for _ in range(4):
        more = torch.fft.irfft2(torch.fft.rfft2(levels - layers, spectra.grid) * is_peak, spectra.grid)
        layers += more[:, : levels.shape[1], : levels.shape[2]]
    return layers[:, None]


def swapping(donors: Tensor, held_out: Examples, has_it: Tensor, gets_it: Tensor) -> Edit:
    """The images that have it lose it, and those that get it take the `donors`' in turn.

    The control changes the pixels by the same amounts, in a random order.
    """
    order = torch.randperm(donors[0, 0].numel(), generator=torch.Generator().manual_seed(0))

    def edit(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        pixels, is_given = held_out.pixels[rows], each(gets_it[rows, None])
        layers = _layers(donors[rows % len(donors)].where(is_given, pixels))
        change = layers.where(is_given, -layers * each(has_it[rows, None]))
        shuffled = change.flatten(2)[..., order].view_as(change)
        return (pixels + BLACK) * change.exp() - BLACK, (pixels + BLACK) * shuffled.exp() - BLACK

    return edit
