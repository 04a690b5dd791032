"""Measuring and changing what no subject has: the light across the frame, its edges, and the file's size and shape."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.data import decode
from attnscope.errors import InputError
from attnscope.reliance.examples import Examples
from attnscope.reliance.properties.tones import FLOOR, each

BORDER = 1 / 16
NEARLY_PLAIN = 12 * FLOOR


def _falls(pixels: Tensor) -> Tensor:
    """[3, y, x]: the squared distance from the centre, which is 1 in a corner, and the way down and across."""
    down, right = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in pixels.shape[2:]), indexing="ij")
    return torch.stack([(down.square() + right.square()) / 2, down, right])


def vignette(examples: Examples) -> Tensor:
    """By what logarithm the brightness changes from the centre to a corner, and to the bottom and the right."""
    levels, falls = (examples.pixels.mean(1).clamp(min=0) + 0.02).log(), _falls(examples.pixels).flatten(1)
    falls = falls - falls.mean(1, keepdim=True)
    return levels.flatten(1) @ falls.T / falls.square().sum(1)


def with_vignette(pixels: Tensor, change: Tensor) -> Tensor:
    return pixels * torch.einsum("if,fyx->iyx", change, _falls(pixels)).exp()[:, None]


def _rim(pixels: Tensor, share: float) -> Tensor:
    """[y, x]: what is within a share of the side from the edge."""
    down, right = (max(round(side * share), 1) for side in pixels.shape[2:])
    rim = torch.ones(pixels.shape[2:], dtype=torch.bool)
    rim[down:-down, right:-right] = False
    return rim


def border(examples: Examples) -> Tensor:
    grey, outer = examples.pixels.mean(1), _rim(examples.pixels, BORDER)
    return (grey[:, outer].mean(1) - grey[:, _rim(examples.pixels, 3 * BORDER) & ~outer].mean(1))[:, None]


def with_border(pixels: Tensor, change: Tensor) -> Tensor:
    return pixels + each(change) * _rim(pixels, BORDER)


def _bars(image: Tensor) -> list[int]:
    """How many plain rows pad the top and the bottom, and columns the left and the right, of a rectangular picture.

    A colour that goes on in the middle is an object's plain background.
    """
    distance, found = (image - image[:, :1, :1]).abs().amax(0), []
    plain_lines = [x for x in (distance[0], distance[:, 0]) if x.quantile(0.9) < NEARLY_PLAIN]
    if not plain_lines:
        return [0] * 4
    # A dull picture comes near the bars' colour, so the tolerance follows its contrast.
    noise, contrast = torch.cat(plain_lines).quantile(0.75), distance.max()
    has_the_colour = distance < max(1.5 * FLOOR + 2 * noise, contrast / 30)
    matches = torch.stack([distance < NEARLY_PLAIN, has_the_colour]).float()
    for shares in (matches.mean(2), matches.mean(1)):
        for nearly, exactly in (shares, shares.flip(1)):
            depth = int((nearly > 0.9).cumprod(0).sum())
            found.append(depth if depth + 1 < len(nearly) / 2 and exactly[depth + 1] < 0.2 else 0)
    return [0] * 4 if has_the_colour[~_rim(image[None], 0.3)].float().mean() > 0.08 else found


def _padding_of(image: Tensor) -> Tensor:
    """The shares of the height and of the width that are bars, and then their colour times the sum of those."""
    shares = torch.tensor(_bars(image)).view(2, 2).sum(1) / torch.tensor(image.shape[1:])
    return torch.cat([shares, shares.sum() * image[:, 0, 0]])


def padding(examples: Examples) -> Tensor:
    return torch.stack([_padding_of(image) for image in examples.pixels])


def with_padding(pixels: Tensor, change: Tensor) -> Tensor:
    """The picture between the bars is stretched."""
    (height, width), padded = pixels.shape[2:], torch.empty_like(pixels)
    for image, more, canvas in zip(pixels, change, padded, strict=True):
        top, bottom, left, right = _bars(image)
        wanted = (_padding_of(image) + more).clamp(min=0)
        down, across = (wanted[:2].clamp(max=0.6) * torch.tensor([height, width]) / 2 + 0.3).long().tolist()
        picture = image[None, :, top : height - bottom, left : width - right]
        inner = F.interpolate(picture, (height - 2 * down, width - 2 * across), mode="bilinear")[0]
        canvas[:] = each(wanted[2:] / wanted[:2].sum().clamp(min=FLOOR))
        canvas[:, down : height - down, across : width - across] = inner
    return padded


def _source_sides(examples: Examples) -> Tensor:
    """[image, 2]: the logarithms of each file's height and width. NaN where there is no file."""
    sides = torch.full((len(examples.paths), 2), torch.nan)
    for row, path in enumerate(examples.paths):
        with suppress(InputError):
            sides[row] = torch.tensor(decode.size(Path(path))[::-1]).log()
    return sides


def source_size(examples: Examples) -> Tensor:
    """Past the model's own size it leaves no trace."""
    return (_source_sides(examples) - torch.tensor(examples.pixels.shape[2:]).log()).mean(1, keepdim=True).clamp(max=0)


def _resized(image: Tensor, factors: Tensor) -> Tensor:
    size = (torch.tensor(image.shape[1:]) * factors).round().clamp(min=1).long().tolist()
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def with_source_size(pixels: Tensor, change: Tensor) -> Tensor:
    """Detail that a small file lacks cannot be put back."""
    smaller = map(_resized, pixels, change.clamp(max=0).exp())
    return torch.cat([F.interpolate(x[None], pixels.shape[2:], mode="bilinear") for x in smaller])


def source_shape(examples: Examples) -> Tensor:
    return _source_sides(examples).diff()


def with_source_shape(pixels: Tensor, change: Tensor) -> Tensor:
    """Squeezed along one side and continued by its mirror image, so that nothing is cut off."""
    squeezed = map(_resized, pixels, torch.cat([change, -change], 1).clamp(max=0).exp())
    height, width = pixels.shape[2:]
    padded = (
        np.pad(x.numpy(), ((0, 0), (0, height - x.shape[1]), (0, width - x.shape[2])), "symmetric") for x in squeezed
    )
    return torch.from_numpy(np.stack(list(padded)))
