"""Whether a mark was laid over the images, as a tag or a text is, or is part of what they show."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
import torch
from torch import Tensor

from attnscope.reliance import editing
from attnscope.reliance.examples import Examples

NOISE = 0.01
"""Of pixels in 0..1."""
LEAST_LIKENESS, SAME_DETAIL, NEARLY_IDENTICAL = 0.5, 0.75, 0.88
"""Of a mark's fine detail from image to image. Changing digits and busy backgrounds lower it."""
OPAQUE, IDENTICAL_COLOUR, EXACT = 0.15, 0.05, 0.02
OVERLAID_NEAR_AN_EDGE, OVERLAID = 0.3, 0.1
PLAIN, RARE, APART = 0.15, 0.002, 0.75
"""Shares of pixels: that have a plain background's colour, that have a mark's, and around a mark that are plain."""
MARGIN = 0.25
"""Of each side. What recurs further in is more often the subject."""
ONE_PLACE, ANYWHERE = 0.06, 0.25
"""Shares of the side by which a mark drifts if it keeps its place, and if it has none."""
THIN_LINE, THIN_STROKES = 0.4, 0.48
"""The share of a mark's detail that is in its strokes. An edge or a spot has less."""
ONE_WAY, MANY_WAYS = 0.15, 0.35
"""A mark's slopes in its weakest direction over those in its strongest. A scratch or a seam runs one way."""
OTHER_INK = 0.5
"""Two opaque colours so far apart are printed."""
SIMPLE_SHAPE = 0.8
LIMITS = {"scratch": (0.06, 0.08), "shape": (0.2, 0.25), "writing": (np.inf, 0.35)}
"""How far the colour and the area of a mark that moves may vary. A spot is held to a scratch's: both may be defects."""
Form = Literal["writing", "line", "scratch", "shape"]


@dataclass(frozen=True)
class Views:
    """Images as [image, channel, y, x] pixels, and as their fine detail."""

    pixels: Tensor
    details: Tensor
    classes: Tensor
    """[image]: its class, or the first of them."""

    @classmethod
    def of(cls, examples: Examples, rows: np.ndarray) -> "Views":
        pixels = examples.pixels[rows]
        return cls(
            pixels,
            editing.detail(pixels, 1.5 * pixel_size(pixels)),
            torch.from_numpy(examples.membership[rows].argmax(1)),
        )

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Tensor | slice) -> "Views":
        return Views(self.pixels[rows], self.details[rows], self.classes[rows])


def pixel_size(pixels: Tensor) -> int:
    """How many pixels of these images stand for one of a small image."""
    return max(round(min(pixels.shape[-2:]) / 64), 1)


def strokes(details: Tensor, images: Tensor) -> Tensor:
    """The finest part of some detail of these `images`."""
    return editing.detail(details, 0.8 * pixel_size(images))


def some_pixels(pixels: Tensor) -> Tensor:
    """[100, channel]"""
    random = torch.Generator().manual_seed(0)
    image, down, right = (torch.randint(pixels.shape[axis], (100,), generator=random) for axis in (0, 2, 3))
    return pixels[image, :, down, right]


def unsteadiness(aligned: Tensor, others: Tensor) -> Tensor:
    """[y, x]: how much a pixel varies among aligned images, over how far it is from most pixels of the `others`."""
    template = aligned.median(0).values
    spread = (aligned - template).square().sum(1).kthvalue(max(round(0.6 * len(aligned)), 1), 0).values.sqrt()
    contrast = torch.cdist(template.flatten(1).T, some_pixels(others)).kthvalue(25, 1).values
    return (spread + NOISE / 2) / contrast.view_as(spread).clamp(min=1e-6)


def joined_to(core: Tensor, mask: Tensor, gap: int = 0) -> Tensor:
    """The parts of a [y, x] mask that reach `core`, also over small gaps."""
    parts = torch.from_numpy(scipy.ndimage.label(editing.dilated(mask, gap).numpy(), np.ones((3, 3)))[0])
    return mask & torch.isin(parts, parts[core & mask])


def _same_detail(aligned: Views, steady: Tensor) -> float:
    details = aligned.details[:, :, editing.dilated(steady, 1)].flatten(1)
    template = details.median(0).values
    return float((2 * details @ template / (details.square().sum(1) + template.square().sum() + 1e-12)).median())


def _overlay_error(aligned: Views, steady: Tensor, extent: Tensor) -> float:
    """What is left, as a share of the mark's contrast, if each pixel is one colour through which the image shows."""
    behind = editing.erased(aligned.pixels, editing.dilated(extent, 1).expand(len(aligned), -1, -1))[:, :, steady]
    seen = aligned.pixels[:, :, steady]
    contrast = (seen - behind).norm(dim=1).median(0).values
    behind, seen = behind - behind.mean(0), seen - seen.mean(0)
    transparency = ((behind * seen).sum((0, 1)) / (behind.square().sum((0, 1)) + 1e-6)).clamp(0, 1)
    errors = (seen - transparency * behind).norm(dim=1).median(0).values
    return float((errors * contrast).sum() / contrast.square().sum().clamp(min=1e-9))


def _ink(aligned: Views, colour: Tensor, steady: Tensor, extent: Tensor) -> Tensor:
    """[image, y, x]: how much of each pixel has the colour, on and next to the shape that has it around the mark."""
    distance = (aligned.pixels - colour[:, None, None]).norm(dim=1)
    around = editing.dilated(extent, 3) & ~editing.dilated(extent, 1)
    behind = distance[:, around if around.any() else ~around].median(1).values.clamp(min=0.05)
    ink = (1 - distance / behind[:, None, None]).clamp(min=0)
    return ink * editing.dilated(torch.stack([joined_to(steady, x > 0.5) for x in ink]), 1)


def _is_simple(shape: Tensor) -> bool:
    """Whether a [y, x] mask nearly fills the ellipse with its own second moments, as a spot or a straight line does."""
    if (area := int(shape.sum())) < 3:
        return True
    moments = shape.nonzero().float().T.cov(correction=0) + torch.eye(2) / 12
    return bool(area > SIMPLE_SHAPE * 4 * torch.pi * moments.det().sqrt())


def _form(aligned: Views, others: Views, steady: Tensor) -> Form:
    """Writing is thin strokes that run many ways. A line is one that runs right through, along a row or a column."""
    template, near = aligned.details.median(0).values, editing.dilated(steady, 1)
    fine = strokes(template, others.pixels) * near
    thinness = fine.norm() / template[:, near].norm()
    if thinness >= THIN_LINE and (steady.all(0).any() or steady.all(1).any()):
        return "line"
    slopes = torch.stack([x[:, near].flatten() for x in torch.gradient(template, dim=(1, 2))])
    weakest, strongest = torch.linalg.eigvalsh(slopes @ slopes.T)
    if weakest < MANY_WAYS * strongest:
        return "scratch" if weakest < ONE_WAY * strongest else "shape"
    ink = fine.permute(1, 2, 0) @ fine.flatten(1)[:, fine.norm(dim=0).argmax()]
    return "writing" if thinness >= THIN_STROKES and not _is_simple(ink > 0.3 * ink.max()) else "shape"


def _is_near_an_edge(places: Tensor) -> bool:
    """Whether most of a mark's [pixel, 2] places, as shares of the sides, are in the margin."""
    return bool(((places - 0.5).abs().amax(1) > 0.5 - MARGIN).float().mean() >= 0.7)


def _has_colour(pixels: Tensor, colour: Tensor, within: float = 3 * NOISE) -> Tensor:
    return (pixels - colour[:, None, None]).abs().amax(1) < within


def _is_part_of_a_silhouette(aligned: Views, others: Views, colour: Tensor, extent: Tensor, is_in_margin: bool) -> bool:
    """On a plain background, things of one kind share their outline. A stamp lies apart, or has its own colour."""
    some = some_pixels(others.pixels)
    background = some[(torch.cdist(some, some) < 3 * NOISE).sum(1).argmax()]
    is_plain, gap = _has_colour(aligned.pixels, background).float(), pixel_size(others.pixels)
    near, around = editing.dilated(extent, 3 * gap), ~editing.dilated(extent, gap)
    if _has_colour(others.pixels, background).float().mean() < PLAIN or is_plain[:, near].mean() < PLAIN:
        return False
    is_small = extent.sum() < 0.1 * others.pixels[0, 0].numel()
    stands_apart = is_small and is_in_margin and is_plain[:, near & around].mean(1).median() >= APART
    is_rare = _has_colour(others.pixels, colour, within=0.1).float().mean() < RARE
    return not (stands_apart or is_rare)


def is_stamp(aligned: Views, others: Views, steady: Tensor, extent: Tensor, offset: Tensor, drift: float) -> bool:
    """`aligned` are images that were shifted by about `drift` to bring the mark to one place.

    `steady` has its surest pixels, and `extent` all. Their corner usually lies at `offset` in an image.
    """
    if (likeness := _same_detail(aligned, steady)) < LEAST_LIKENESS:
        return False
    varies = unsteadiness(aligned.pixels, others.pixels).where(editing.dilated(steady, 1), torch.inf).flatten()
    steadiest = varies.topk(max(int(steady.sum()) // 4, 3), largest=False)
    colour_spread, colours = float(steadiest.values.mean()), aligned.pixels.flatten(2).median(0).values.T
    colour = colours[steadiest.indices[0]]
    places = (steady.nonzero() + offset) / torch.tensor(others.pixels.shape[2:])
    is_in_margin = drift <= ONE_PLACE and _is_near_an_edge(places)
    form, error = _form(aligned, others, steady), _overlay_error(aligned, steady, extent) if drift == 0 else np.inf
    is_exact = likeness >= NEARLY_IDENTICAL and min(colour_spread, error) <= EXACT
    if is_in_margin and (form == "writing" or is_exact):
        return True
    is_loose_writing = form == "writing" and drift >= ANYWHERE
    if not is_loose_writing and _is_part_of_a_silhouette(aligned, others, colour, extent, is_in_margin):
        return False
    if is_in_margin:
        return colour_spread <= OPAQUE or error <= OVERLAID_NEAR_AN_EDGE or (drift == 0 and likeness >= SAME_DETAIL)
    if not is_loose_writing and likeness < SAME_DETAIL:
        return False
    if drift <= ONE_PLACE:
        is_overlaid = likeness >= NEARLY_IDENTICAL and error <= OVERLAID
        is_opaque = colour_spread <= IDENTICAL_COLOUR and (form != "scratch" or likeness >= NEARLY_IDENTICAL)
        return (form == "writing" and drift == 0) or is_opaque or is_overlaid
    if form != "writing" and drift < ANYWHERE:
        return False  # A shape that strays a little moves with the subject's pose.
    if form == "line":
        return likeness >= NEARLY_IDENTICAL and colour_spread <= OPAQUE
    if ((colours[varies <= OPAQUE] - colour).abs().amax(1) > OTHER_INK).any():
        return True
    ink = _ink(aligned, colour, steady, extent)
    areas = ink.sum((1, 2))
    area_spread = float((areas - areas.median()).abs().median() / areas.median())
    colour_limit, area_limit = LIMITS["scratch" if _is_simple(ink.median(0).values > 0.5) else form]
    return colour_spread <= colour_limit and area_spread <= area_limit
