"""A mark that has the same pixels wherever it is, found by matching fine detail between the images of a class."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance import editing
from attnscope.reliance.marks import scenes, shapes
from attnscope.reliance.marks.views import (
    NOISE,
    Views,
    busy,
    difference,
    length,
    median,
    peaks,
    pixel_size,
    some_pixels,
    variation,
)
from attnscope.reliance.separation import FEWEST, threshold_between

SEEDED_IMAGES, REFINED_SEEDS = 12, 2
TRIED_ON = 32, 12
"""Seeds are chosen on so many images of the class, and of the others."""
STEADY = 0.5
"""A pixel is steady if it varies among the carriers by less than this share of how far it stands out."""
STRONG = 0.5
"""A steady pixel also differs from the other classes by this share of what the strongest does."""
LEAST_LIKENESS, SAME_DETAIL, NEARLY_IDENTICAL = 0.5, 0.75, 0.88
"""Of a mark's fine detail from image to image. Changing digits and busy backgrounds lower it."""
OPAQUE, IDENTICAL_COLOUR = 0.15, 0.05
ONE_PLACE, ANYWHERE = 0.06, 0.25
"""Shares of the side by which a mark drifts if it keeps its place, and if it has none."""
OTHER_INK = 0.5
"""Two opaque colours so far apart are printed."""
LIMITS = {"scratch": (0.06, 0.08), "shape": (0.2, 0.25), "writing": (torch.inf, 0.35)}
"""How far the colour and the area of a mark that moves may vary. A spot is held to a scratch's: both may be defects."""
LIMITS_IN_SCENES = LIMITS | {"scratch": (0.5, 0.12), "writing": (torch.inf, torch.inf)}
"""Unaligned scenes show through thin strokes, and few things in them keep one size from image to image."""


def _reach(pixels: Tensor) -> int:
    """Of a window, from its centre."""
    return min(max(round(min(pixels.shape[2:]) / 14), 3), 7)


def _around(pixels: Tensor, places: Tensor, reach: int) -> Tensor:
    """[image, channel, y, x]: what lies around each image's place. Past an edge, the edge goes on."""
    offsets = torch.arange(-reach, reach + 1)
    down, right = ((places[:, axis, None] + offsets).clamp(0, pixels.shape[2 + axis] - 1) for axis in (0, 1))
    return pixels[torch.arange(len(pixels))[:, None, None], :, down[:, :, None], right[:, None]].permute(0, 3, 1, 2)


def _aligned(images: Views, places: Tensor, reach: int) -> Views:
    return Views(_around(images.pixels, places, reach), _around(images.details, places, reach), images.classes)


class _Windows:
    """All the windows of some images' fine detail that are as large as a template."""

    def __init__(self, details: Tensor) -> None:
        self._reach, self._size = _reach(details), details.shape[2:]
        padded = F.pad(details, (self._reach,) * 4, "replicate")
        self._grid = [scipy.fft.next_fast_len(side, real=True) for side in padded.shape[2:]]
        self._spectra, side = torch.fft.rfft2(padded, self._grid), 2 * self._reach + 1
        self._energy = padded.square().sum(1).unfold(1, side, 1).sum(-1).unfold(2, side, 1).sum(-1)

    def likeness(self, template: Tensor) -> Tensor:
        """[image, y, x]: 1 where the detail is the template's, in pattern and in strength."""
        spectrum = (self._spectra * torch.fft.rfft2(2 * template, self._grid).conj_physical()).sum(1)
        products = torch.fft.irfft2(spectrum, self._grid)[:, : self._size[0], : self._size[1]]
        return products / (self._energy + template.square().sum() + NOISE**2 * template.numel())

    def best_likeness(self, templates: Tensor) -> Tensor:
        """[image, template]"""
        return torch.stack([self.likeness(template).amax((1, 2)) for template in templates], 1)


def _unsteadiness(aligned: Tensor, others: Tensor) -> Tensor:
    """[y, x]: how much a pixel varies among aligned images, over how far it is from most pixels of the `others`."""
    template = median(aligned)
    spread = length(aligned - template).kthvalue(max(round(0.6 * len(aligned)), 1), 0).values
    contrast = torch.cdist(template.flatten(1).T, some_pixels(others)).kthvalue(25, 1).values
    return (spread + NOISE / 2) / contrast.view_as(spread).clamp(min=1e-6)


def _same_detail(aligned: Views, steady: Tensor) -> float:
    details = aligned.details[:, :, editing.dilated(steady, 1)].flatten(1)
    template = median(details)
    return float((2 * details @ template / (details.square().sum(1) + template.square().sum() + 1e-12)).median())


def _ink(aligned: Views, colour: Tensor, steady: Tensor, extent: Tensor) -> Tensor:
    """[image, y, x]: how much of each pixel has the colour, on and next to the shape that has it around the mark."""
    distance = length(aligned.pixels - colour[:, None, None])
    around = editing.dilated(extent, 3) & ~editing.dilated(extent, 1)
    behind = distance[:, around if around.any() else ~around].median(1).values.clamp(min=0.05)
    ink = (1 - distance / behind[:, None, None]).clamp(min=0)
    return ink * editing.dilated(torch.stack([shapes.joined_to(steady, x > 0.5) for x in ink]), 1)


@dataclass(frozen=True)
class MovingMark:
    template: Tensor
    """[channel, y, x]: the fine detail around its centre."""
    threshold: float
    steady: Tensor
    """[y, x]: its surest pixels, around its centre."""
    extent: Tensor
    is_one_of_many: bool
    """Whether most of the class's other images have something like it, as with defects of many sizes."""

    def masks(self, images: Views) -> Tensor:
        scores, reach = _Windows(images.details).likeness(self.template), len(self.extent) // 2
        masks = F.pad(torch.zeros_like(scores, dtype=torch.bool), (reach,) * 4)
        highest = F.pad(scores, (1,) * 4).unfold(1, 3, 1).amax(-1).unfold(2, 3, 1).amax(-1)
        for row, top, left in ((scores > self.threshold) & (scores == highest)).nonzero().tolist():
            masks[row, top : top + 2 * reach + 1, left : left + 2 * reach + 1] |= self.extent
        return masks[:, reach:-reach, reach:-reach]

    def is_stamp(self, carriers: Views, masks: Tensor, others: Views) -> bool:
        places, reach = peaks(_Windows(carriers.details).likeness(self.template)), len(self.extent) // 2
        aligned, usual, near = _aligned(carriers, places, reach), median(places), editing.dilated(self.steady, 1)
        if self.is_one_of_many or (likeness := _same_detail(aligned, self.steady)) < LEAST_LIKENESS:
            return False
        if scenes.is_all_there_is(carriers, masks, others):
            return False
        drift = shapes.drift(places, others.pixels)
        varies = _unsteadiness(aligned.pixels, others.pixels).where(near, torch.inf).flatten()
        steadiest = varies.topk(max(int(self.steady.sum()) // 4, 3), largest=False)
        colour_spread, colours = float(steadiest.values.mean()), median(aligned.pixels).flatten(1).T
        colour = colours[steadiest.indices[0]]
        is_near_an_edge = shapes.is_in_margin(self.steady.nonzero() + usual - reach, others.pixels)
        is_in_margin = is_near_an_edge and drift <= ONE_PLACE
        if is_near_an_edge and scenes.keeps_to_a_corner(drift, others):
            return True
        form = shapes.form(median(aligned.details), near, pixel_size(others.pixels))
        if form != "writing" and scenes.keeps_to_the_middle(masks):
            return False
        if form == "writing" and (is_in_margin or (is_near_an_edge and drift < ANYWHERE and colour_spread <= OPAQUE)):
            return True
        if form != "writing" or drift < ANYWHERE:
            if scenes.is_part_of_a_silhouette(aligned, others, colour, self.extent, is_in_margin):
                return False
            if is_in_margin:
                return colour_spread <= OPAQUE
            if likeness < SAME_DETAIL:
                return False
        if drift <= ONE_PLACE:
            return colour_spread <= IDENTICAL_COLOUR and (form != "scratch" or likeness >= NEARLY_IDENTICAL)
        if form != "writing" and drift < ANYWHERE:
            return False  # A shape that strays a little moves with the subject's pose.
        if form == "scratch" and shapes.runs_through(masks).float().mean() > 0.5:
            return colour_spread <= OPAQUE / 2
        if ((colours[varies <= OPAQUE] - colour).abs().amax(1) > OTHER_INK).any():
            return True
        shape = median(ink := _ink(aligned, colour, self.steady, self.extent)) > 0.5
        if form != "writing" and shapes.touches_an_edge(shape):
            return False  # It goes on past the window, so it is a piece of something larger.
        if likeness < SAME_DETAIL:
            return False  # A bent wire, or a rim of any size, has thin strokes too.
        if shapes.is_simple(shape):
            form = "shape" if form == "writing" else "scratch"
        elif form == "writing" and shapes.is_a_loop(shape):
            form = "shape"  # As a cell's wall is.
        colour_limit, area_limit = (LIMITS_IN_SCENES if scenes.are_unaligned(others) else LIMITS)[form]
        return colour_spread <= colour_limit and variation(ink.sum((1, 2))) <= area_limit


def _extent(aligned: Views, beside: Views, others: Views, centre: Tensor) -> tuple[Tensor, Tensor]:
    """The steady pixels around the `centre` mask, and those with the busy ones next to them, such as changing digits.

    `beside` are the `others` in the places of the `aligned` images. An outline that all share is no part of a mark.
    """
    gap = pixel_size(others.pixels)
    varies = torch.stack([_unsteadiness(aligned.pixels, others.pixels), _unsteadiness(aligned.details, others.details)])
    differs = torch.stack([difference(aligned.pixels, beside.pixels), difference(aligned.details, beside.details)])
    steady = shapes.joined_to(centre, ((varies < STEADY) & (differs > STRONG)).any(0), gap)
    is_faint_part = ((varies < 1.5 * STEADY) & (differs > STRONG / 2)).any(0)
    return steady, shapes.joined_to(steady, is_faint_part | busy(aligned, beside, gap), 2 * gap)


class _Matches(NamedTuple):
    threshold: float
    """Of likeness to a template."""
    has_it: Tensor
    """[image]: which of the class's images pass it."""
    places: Tensor
    """[image that has it, 2]"""
    rest: Tensor
    """The best likeness in each of the class's images that lack it."""
    usual: Tensor
    """That in each image of the other classes."""


def _matches(template: Tensor, ours: _Windows, theirs: _Windows, classes: Tensor) -> _Matches | None:
    scores, usual = ours.likeness(template), theirs.likeness(template).amax((1, 2))
    best = scores.amax((1, 2))
    if (threshold := threshold_between(best, usual, classes)) is None:
        return None
    has_it = best > threshold
    return _Matches(threshold, has_it, peaks(scores)[has_it], best[~has_it], usual)


def _refined(seed: Tensor, own: Views, others: Views, ours: _Windows, theirs: _Windows) -> MovingMark | None:
    """The mean of a seed's matches has the mark without any one image's background."""
    reach = seed.shape[1] // 2
    if not (found := _matches(seed, ours, theirs, others.classes)):
        return None
    template = _around(own.details[found.has_it], found.places, reach).mean(0)
    if not (found := _matches(template, ours, theirs, others.classes)):
        return None
    carriers, places = own[found.has_it], found.places
    beside = _aligned(others, places[torch.arange(len(others)) % len(places)], 4 * reach)
    centre = F.pad(torch.ones(template.shape[1:], dtype=torch.bool), (3 * reach,) * 4)
    steady, extent = _extent(_aligned(carriers, places, 4 * reach), beside, others, centre)
    is_one_of_many = 2 * len(carriers) < len(own) and bool(found.rest.median() > found.usual.quantile(0.6))
    return MovingMark(template, found.threshold, steady, extent, is_one_of_many) if steady.any() else None


def marks(own: Views, others: Views, heat: Tensor | None) -> Iterator[MovingMark]:
    """Seeds are the windows with the strongest detail in some images, anywhere and where their maps are."""
    details, reach = own.details[:SEEDED_IMAGES], _reach(own.pixels)
    energy = editing.smoothed(details.square().sum(1), reach / 2)
    weighed = [energy]
    if heat is not None:
        weighed.append(energy * F.adaptive_avg_pool2d(heat[:SEEDED_IMAGES], (details.shape[2], details.shape[3])))
    seeds = torch.cat([_around(details, peaks(x), reach) for x in weighed])
    ours, theirs = (
        _Windows(x.details[:count]).best_likeness(seeds) for x, count in zip((own, others), TRIED_ON, strict=True)
    )
    core = ours.topk(FEWEST + 1, 0).values[1:].mean(0)  # The best is the seed.
    windows = _Windows(own.details), _Windows(others.details)
    merits = (1 - theirs.quantile(0.5, 0)) / (1.05 - core)
    for _ in range(REFINED_SEEDS):
        if mark := _refined(seeds[best := merits.argmax()], own, others, *windows):
            yield mark
        merits[merits == merits[best]] = 0
