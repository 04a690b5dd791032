"""A mark in a vivid colour of its own, wherever it is and however it is turned, as a pen's or an annotator's is."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance import editing
from attnscope.reliance.marks import scenes, shapes
from attnscope.reliance.marks.views import Views, length, median, peaks, pixel_size, variation
from attnscope.reliance.properties import tones
from attnscope.reliance.separation import is_clear_cut, threshold_between

ANGLES = 2 * torch.pi * (torch.arange(12)[:, None] / 12 - torch.arange(3) / 3)
HUES = F.normalize(ANGLES.cos(), dim=1)
"""[hue, channel]"""
VIVID = 0.3
"""A colour's distance from grey. Pure red has 0.82, and less where a stroke is thinner than a pixel."""
SAME_COLOUR = 0.05
"""A real thing's colour, as a road sign's, changes more than this with the light."""
LARGEST = 0.08
SPOT_ON_A_SURFACE, SPOT_AREA, SHAPE_AREA = 0.07, 0.15, 0.2
"""How far an area may vary. Spots and straight lines of many sizes are what true defects look like.
A loop, as a pen draws around a finding, may have any size."""


def _beyond(pixels: Tensor) -> Tensor:
    """What the pixels have more of than their surroundings, if they are of a small mark."""
    return 1.3 * editing.detail(pixels, 5 * pixel_size(pixels))


def _standing_out(pixels: Tensor, beyond: Tensor, hues: Tensor) -> Tensor:
    """[image, hue, y, x]: how much of the hue a pixel has, as far as its surroundings have less."""
    return torch.minimum(*(torch.einsum("hc,icyx->ihyx", hues, x) for x in (pixels, beyond)))


@dataclass(frozen=True)
class Ink:
    hue: Tensor
    threshold: float

    def _amounts(self, images: Views) -> Tensor:
        return _standing_out(images.pixels, _beyond(images.pixels), self.hue[None])[:, 0]

    def masks(self, images: Views) -> Tensor:
        """With the other colours right beside it."""
        beyond = _beyond(images.pixels)
        cores = _standing_out(images.pixels, beyond, self.hue[None])[:, 0] > self.threshold
        is_coloured = length(beyond - beyond.mean(1, keepdim=True)) > self.threshold / 2
        return editing.dilated(cores, 5 * pixel_size(cores)) & is_coloured

    def is_stamp(self, carriers: Views, masks: Tensor, others: Views) -> bool:
        amounts = self._amounts(carriers)
        strengths, places = amounts.amax((1, 2)), peaks(amounts)
        if not is_clear_cut(strengths, self._amounts(others).amax((1, 2))):
            return False
        if shapes.is_in_margin(places, amounts) and scenes.keeps_to_a_corner(shapes.drift(places, amounts), others):
            return True
        colours = carriers.pixels[torch.arange(len(carriers)), :, places[:, 0], places[:, 1]]
        if strengths.median() < VIVID or length(colours - median(colours), 1).median() > SAME_COLOUR:
            return False
        if scenes.keeps_to_the_middle(masks) or scenes.is_all_there_is(carriers, masks, others):
            return False
        inked = amounts > 0.4 * strengths[:, None, None]
        strokes = torch.stack([shapes.joined_to(x == x.max(), ink) for x, ink in zip(amounts, inked, strict=True)])
        is_simple = 2 * sum(map(shapes.is_simple, strokes)) > len(strokes)
        varies = min(variation((amounts * x).sum((1, 2)) / strengths) for x in (strokes, inked))
        is_on_a_surface = not (scenes.are_unaligned(others) or tones.is_grey(others.pixels).all())
        area_limit = (SPOT_ON_A_SURFACE if is_on_a_surface else SPOT_AREA) if is_simple else SHAPE_AREA
        is_loop = 2 * sum(map(shapes.is_a_loop, strokes)) > len(strokes)
        return (is_loop or varies <= area_limit) and bool(strokes.float().mean() <= LARGEST)


def marks(own: Views, others: Views) -> Iterator[Ink]:
    """The hue that tells the most images of the class."""
    if own.pixels.shape[1] != HUES.shape[1]:
        return
    ours, theirs = (
        torch.cat([_standing_out(few, _beyond(few), HUES).amax((2, 3)) for few in x.pixels.split(8)])
        for x in (own, others)
    )
    lead = (ours - theirs.quantile(0.9, 0)).clamp(min=0).mean(0)
    best = lead.argmax()
    threshold = threshold_between(ours[:, best], theirs[:, best], others.classes)
    if threshold is not None and threshold >= VIVID / 3:
        yield Ink(HUES[best], threshold)
