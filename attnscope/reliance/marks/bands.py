"""A band or a line that runs right through the image, along any of its rows or columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance.marks.views import NOISE, Views, length, median
from attnscope.reliance.separation import threshold_between

PIECES, WIDEST = 8, 1 / 4
"""A band is measured in so many pieces along its length, of which two may be hidden. Its width is a share of a side."""
STRAIGHT = 0.1
"""In pixels."""
SAME_BAND = 0.15
"""By this share a band may differ from one of a fixed width and colour. The lines of a defect differ more."""


def _profiles(images: Views, is_upright: bool) -> Tensor:
    """[image, channel, across, piece]"""
    pixels = images.pixels.mT if is_upright else images.pixels
    return F.adaptive_avg_pool2d(pixels, (pixels.shape[2], PIECES))


def _steps(profiles: Tensor) -> Tensor:
    """From the row before each row to the one after it."""
    padded = F.pad(profiles, (0, 0, 1, 1), "replicate")
    return padded[:, :, 2:] - padded[:, :, :-2]


def _strengths(steps: Tensor, colour: Tensor) -> Tensor:
    """[image, first row, width - 2]: the lesser of the step towards a colour there and the step back further on."""
    ranked = (steps * colour[:, None, None]).sum(1).sort(2).values
    most = max(round(WIDEST * ranked.shape[1]), 2)
    return torch.minimum(ranked[..., 2, None], F.pad(-ranked[..., -3], (0, most)).unfold(1, most + 1, 1)[..., 2:])


@dataclass(frozen=True)
class Band:
    is_upright: bool
    colour: Tensor
    """[channel]: the direction in which it differs from what is beside it."""
    width: int
    threshold: float

    def _strengths(self, profiles: Tensor) -> Tensor:
        """[image, first row]. Between pixels, it seems one wider or narrower."""
        return _strengths(_steps(profiles), self.colour)[..., max(self.width - 3, 0) : self.width].amax(2)

    def masks(self, images: Views) -> Tensor:
        starts = self._strengths(_profiles(images, self.is_upright)) > self.threshold
        rows = F.max_pool1d(F.pad(starts[:, None].float(), (self.width, 0)), self.width + 1, 1)
        size = images.pixels.shape[2:]
        return F.interpolate(rows[:, :, None] if self.is_upright else rows[..., None], size)[:, 0] > 0

    def is_stamp(self, carriers: Views, masks: Tensor, others: Views) -> bool:
        """If it is dead straight, and what it adds to a piece depends only on what is beside it."""
        profiles = _profiles(carriers, self.is_upright)
        rows = self._strengths(profiles).argmax(1)[:, None] + torch.arange(-2, self.width + 3)
        levels = (profiles * self.colour[:, None, None]).sum(1)
        levels = levels[torch.arange(len(rows))[:, None], rows.clamp(0, levels.shape[1] - 1)]
        rises = levels.diff(dim=1)[:, :5].clamp(min=0).square()
        edges = (rises * torch.arange(5)[:, None]).sum(1) / rises.sum(1).clamp(min=1e-9)
        bend = (edges - edges.median(1, keepdim=True).values).abs().quantile(0.7, 1).median()
        beside = levels[:, [0, -1]].mean(1).flatten()
        added = levels.sum(1).flatten() - levels.shape[1] * beside
        known = torch.stack([beside, torch.ones_like(beside)], 1)
        unexplained = added - known @ torch.linalg.lstsq(known, added[:, None], driver="gelsd").solution[:, 0]
        return bool(bend <= STRAIGHT and unexplained.abs().median() <= SAME_BAND * added.median())


def marks(own: Views, others: Views) -> Iterator[Band]:
    """Bands are sought that are lighter, darker, or of the colour of the most coloured straight edges."""
    for is_upright in (False, True):
        ours, theirs = (_steps(_profiles(x, is_upright)) for x in (own, others))
        straight = median(ours.movedim(3, 0))
        coloured = length(straight - straight.mean(1, keepdim=True), 1).argmax(1)
        edges = straight[torch.arange(len(own)), :, coloured]
        grey, hue = F.normalize(torch.ones(edges.shape[1]), dim=0), torch.linalg.svd(edges, full_matrices=False).Vh[0]
        for direction in [grey, hue][: 1 + bool((grey @ hue).abs() < 0.95)]:
            for colour in (direction, -direction):
                by_width = [_strengths(x, colour).amax(1) for x in (ours, theirs)]
                best = [x.amax(1).clamp(min=4 * NOISE) for x in by_width]
                if (threshold := threshold_between(best[0], best[1], others.classes)) is not None:
                    width = int(by_width[0][best[0] > threshold].argmax(1).median()) + 2
                    yield Band(is_upright, colour, width, threshold)
