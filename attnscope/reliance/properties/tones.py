"""Measuring and changing the brightness, contrast and colour of images."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance.examples import Examples

FLOOR = 0.004
"""One level of 255, below which no ratio is taken."""
RANKS = torch.tensor([0.005, 0.2, 0.5, 0.8, 0.995])
"""The quantiles that stand for a tone curve. The ends show a raised black or a lowered white in any scene."""
BULK = RANKS.clamp(0.2, 0.8)
"""Without the ends, which a small defect fills too."""
TEXTURE = 0.3
"""Less than this share of a texture's variance is between its sixteenths."""
EQUALISED = 0.06
"""How far an equalised image's quantile may be from its rank. In photos that is usually 0.2."""


def each(values: Tensor) -> Tensor:
    return values[..., None, None]


def quantiles(pixels: Tensor, ranks: Tensor) -> Tensor:
    """[image, channel, rank], of enough of the pixels."""
    step = max(min(pixels.shape[2:]) // 32, 1)
    ranked = torch.from_numpy(np.sort(pixels[..., ::step, ::step].flatten(2).numpy()))
    return ranked[..., (ranks * (ranked.shape[2] - 1)).round().long()]


def medians(pixels: Tensor) -> Tensor:
    """[image, channel]"""
    return quantiles(pixels, torch.tensor([0.5]))[..., 0]


def grey(pixels: Tensor) -> Tensor:
    return pixels.mean(1, keepdim=True)


def corner_colour(pixels: Tensor) -> Tensor:
    """[channel]: the usual one, which is a plain background's if there is one."""
    return pixels[:, :, [0, 0, -1, -1], [0, -1, 0, -1]].transpose(0, 1).flatten(1).median(1).values


def coarse_deviation(pixels: Tensor) -> Tensor:
    """[image]: between its sixteenths."""
    return F.adaptive_avg_pool2d(pixels.mean(1), 4).std((1, 2))


def is_a_texture(pixels: Tensor) -> Tensor:
    return coarse_deviation(pixels).square() < TEXTURE * pixels.mean(1).var((1, 2))


def _curved(pixels: Tensor, levels: Tensor, change: Tensor) -> Tensor:
    """With each of the [image, channel, rank] `levels` moved by its `change`, and the values between them likewise."""
    curved = pixels + each(change[..., 0])
    for low, span, more in zip(*(x.movedim(2, 0) for x in (levels, levels.diff(), change.diff())), strict=False):
        curved += each(more.clamp(-span, 4 * span)) * ((pixels - each(low)) / each(span.clamp(min=FLOOR))).clamp(0, 1)
    return curved


def brightness(examples: Examples, ranks: Tensor = RANKS) -> Tensor:
    return quantiles(grey(examples.pixels), ranks)[:, 0]


def with_brightness(pixels: Tensor, change: Tensor) -> Tensor:
    return _curved(pixels, quantiles(grey(pixels), RANKS), change[:, None])


def spread(pixels: Tensor) -> Tensor:
    return quantiles(grey(pixels), torch.tensor([0.2, 0.8]))[:, 0].diff().clamp(min=FLOOR).log()


def contrast(examples: Examples) -> Tensor:
    return spread(examples.pixels) - examples.pixels.mean((1, 2, 3)).clamp(min=FLOOR).log()[:, None]


def with_contrast(pixels: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, each(change.exp()))


def cast(examples: Examples, ranks: Tensor = RANKS) -> Tensor:
    """How each channel's tone curve differs from their mean."""
    levels = quantiles(examples.pixels, ranks)
    return (levels - grey(levels)).flatten(1)


def with_cast(pixels: Tensor, change: Tensor) -> Tensor:
    return _curved(pixels, quantiles(pixels, RANKS), change.unflatten(1, (pixels.shape[1], -1)))


def colourfulness(pixels: Tensor, rank: float = 0.5) -> Tensor:
    """[image, 1]"""
    return quantiles((pixels.amax(1) - pixels.amin(1))[:, None], torch.tensor([rank]))[:, 0]


def is_grey(pixels: Tensor) -> Tensor:
    """[image, 2]: whether most of it, and all of it, has no colour at all, not even a camera's noise."""
    return torch.cat([colourfulness(pixels, rank) for rank in (0.5, 0.99)], 1) < FLOOR / 2


def is_equalised(pixels: Tensor) -> Tensor:
    """[image, 1]: whether all grey levels are equally common in a scene. In a harsh texture they may be by nature."""
    ranks = torch.linspace(0.2, 0.8, 5)
    is_flat = (quantiles(grey(pixels), ranks) - ranks).abs().amax(2) < EQUALISED
    return is_flat & ~is_a_texture(pixels)[:, None]


def saturation(examples: Examples) -> Tensor:
    pixels = examples.pixels
    return (colourfulness(pixels) / pixels.mean((1, 2, 3)).clamp(min=FLOOR)[:, None]).clamp(min=0.02).log()


def with_saturation(pixels: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(grey(pixels), pixels, each(change.exp()))
