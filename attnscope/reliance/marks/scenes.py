"""Where the subject itself recurs, as an object on a plain background or a part in a fixed rig does."""

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance import editing
from attnscope.reliance.marks import shapes
from attnscope.reliance.marks.views import NOISE, Views, length, median, pixel_size
from attnscope.reliance.properties import tones

PLAIN, RARE, APART = 0.15, 0.002, 0.75
"""Shares of pixels: that have a plain background's colour, that have a mark's, and around a mark that are plain."""
RIG, SHIFT = 0.5, 0.08
"""The share of their fine detail that two photos of a rig have in common, shifted by up to this share of a side."""
FEW, EDGE = 24, 0.02
STILL, SAME_PLACE = 0.1, 1.5
"""In pixels."""
IN_THE_MIDDLE, LEFT_OVER = 0.7, 0.35
"""Shares of a class's images, and of the fine detail that the other classes' images have."""
FOLLOWS_A_RIG, FOLLOWS = 0.4, 0.6
"""A part follows at least this share of the object's shifts, and correlates with them by as much.
Where the objects differ, what lies around an overlay makes it seem to follow a little."""
VARIED, ALIGNED = 0.08, 0.35
"""The deviation of a place's level from scene to scene, and the share of its square that a mean scene may have."""
EMPTY, UNJOINED = 0.35, 0.08
"""A background has at most this share of the subject's fine detail, and what surrounds a lone thing this of its own."""
ONE_CORNER = 0.15
"""The share of a side by which a thing drifts that is put in its place by hand."""
TEXT = 1.7
"""A line of text is so much longer than it is tall."""


def _has_colour(pixels: Tensor, colour: Tensor, within: float = 3 * NOISE) -> Tensor:
    return (pixels - colour[:, None, None]).abs().amax(1) < within


def is_part_of_a_silhouette(aligned: Views, others: Views, colour: Tensor, extent: Tensor, is_in_margin: bool) -> bool:
    """On a plain background, things of one kind share their outline. A stamp lies apart, or has its own colour."""
    background = tones.corner_colour(others.pixels)
    is_plain, gap = _has_colour(aligned.pixels, background).float(), pixel_size(others.pixels)
    near, around = editing.dilated(extent, 3 * gap), ~editing.dilated(extent, gap)
    if _has_colour(others.pixels, background).float().mean() < PLAIN or is_plain[:, near].mean() < PLAIN:
        return False
    is_small = extent.sum() < 0.1 * others.pixels[0, 0].numel()
    stands_apart = is_small and is_in_margin and is_plain[:, near & around].mean(1).median() >= APART
    is_rare = _has_colour(others.pixels, colour, within=0.1).float().mean() < RARE
    return not (stands_apart or is_rare)


def keeps_to_the_middle(masks: Tensor) -> bool:
    """Whether a mark that moves is mostly on or around the middle, where subjects are."""
    return bool(shapes.covers_the_middle(editing.dilated(masks, 3 * pixel_size(masks))).float().mean() >= IN_THE_MIDDLE)


def are_unaligned(images: Views) -> bool:
    """Whether they are scenes that differ throughout, as snapshots do. No subject keeps to one corner of those."""
    coarse = F.adaptive_avg_pool2d(images.pixels.mean(1), 8)
    coarse = coarse - coarse.mean((1, 2), keepdim=True)
    variance = coarse.var(0).median()
    return bool(variance >= VARIED**2 and coarse.mean(0).var() <= ALIGNED * variance)


def keeps_to_a_corner(drift: float, others: Views) -> bool:
    """Whether something near an edge keeps about one place, by its `drift`, in unaligned scenes."""
    return drift <= ONE_CORNER and are_unaligned(others)


def is_no_place_for_the_subject(carriers: Views, place: Tensor, others: Views) -> bool:
    """Of a [y, x] place in the margin: scenes are unaligned, or it lies apart from a subject in the middle.

    In a rig, what lies beside the subject may be what is inspected, as a leak under a pump is.
    """
    if are_unaligned(others):
        return True
    ours, theirs = (median(x.details.square().sum(1)) for x in (carriers, others))
    gap, (down, right) = pixel_size(place), (side // 3 for side in place.shape)
    around = editing.dilated(place, 5 * gap) & ~editing.dilated(place, 3 * gap)
    is_empty = theirs[place].mean() < EMPTY * theirs[down:-down, right:-right].mean()
    return bool(is_empty and ours[around].mean() < UNJOINED * ours[place].mean()) and not _is_a_rig(
        others.details[:FEW]
    )


def is_all_there_is(carriers: Views, masks: Tensor, others: Views) -> bool:
    """An overlay comes on top of the subject. What stands in the subject's place is the subject."""
    near, energy = editing.dilated(masks, 3 * pixel_size(masks)), carriers.details.square().sum(1)
    inside, outside = ((energy * x).sum((1, 2)).median() for x in (near, ~near))
    return bool(outside < inside and outside < LEFT_OVER * others.details.square().sum((1, 2, 3)).median())


def _is_a_rig(details: Tensor) -> bool:
    """Whether one image's fine detail is mostly the next one's, after a small shift."""
    spectra = torch.fft.rfft2(F.normalize(details.flatten(1)).view_as(details))
    likeness = torch.fft.irfft2((spectra * spectra.roll(1, 0).conj_physical()).sum(1), details.shape[2:])
    reach = round(SHIFT * min(details.shape[2:]))
    return bool(likeness.roll((reach, reach), (1, 2))[:, : 2 * reach + 1, : 2 * reach + 1].amax((1, 2)).median() >= RIG)


def _keeps_to_sites(masks: Tensor) -> bool:
    centres = torch.stack([mask.nonzero().float().mean(0) for mask in masks])
    neighbours = (torch.cdist(centres, centres, torch.inf) <= SAME_PLACE * pixel_size(masks)).sum(1) - 1
    return bool((neighbours >= max(len(masks) / 25, 1)).float().mean() >= 0.75)


def _shifts(details: Tensor, regions: Tensor) -> Tensor:
    """[region, image, 2]: how far each [y, x] region lies from where it usually does, by a step of Lucas-Kanade."""
    soft = editing.smoothed(details, pixel_size(details))
    slopes = (torch.stack(torch.gradient(soft.mean(0), dim=(1, 2))) * regions[:, None, None]).flatten(2)
    moments = slopes @ slopes.mT + 1e-4 * torch.eye(2)
    return torch.linalg.solve(moments, slopes @ (soft - soft.mean(0)).flatten(1).T).mT / pixel_size(details)


def _is_a_line_of_text(details: Tensor, mark: Tensor) -> bool:
    shortest, longest = torch.linalg.eigvalsh(mark.nonzero().float().T.cov(correction=0))
    return bool(longest > TEXT**2 * shortest) and shapes.form(details.mean(0), mark, pixel_size(mark)) == "writing"


def _shifts_with_the_scene(carriers: Views, mark: Tensor, least: float) -> tuple[bool | None, Tensor]:
    """Whether a [y, x] mark does, or None if the scene keeps still. Also its own [image, 2] shifts."""
    gap, (down, right) = pixel_size(mark), (torch.arange(n) < n / 2 for n in mark.shape)
    # Two halves of the scene agree only on a true shift, and not on what noise makes of one.
    scene, half = ~editing.dilated(mark, 3 * gap), down[:, None] ^ right
    regions = torch.stack([editing.dilated(mark, gap), scene & half, scene & ~half])
    own, first, second = _shifts(carriers.details, regions)
    if (shifting := (first * second).sum(1).mean()) <= STILL**2:
        return None, own
    together, alone = (own * (first + second) / 2).sum(1).mean(), own.square().sum(1).mean()
    return bool(together > least * max(shifting, (shifting * alone).sqrt())), own


def is_part_of_an_object(carriers: Views, masks: Tensor, others: Views) -> bool:
    """In aligned scenes a part that one class lacks, or the hole that it leaves, recurs as a tag does.

    It keeps to a few sites, and shifts as the object does. In a rig where nothing shifts, what is on the object may be
    a part.
    """
    is_a_rig = _is_a_rig(others.details[:FEW])
    if (are_unaligned(others) and not is_a_rig) or not _keeps_to_sites(masks):
        return False
    gap, mark = pixel_size(masks), masks.float().mean(0) > 0.5
    if shapes.runs_through(mark) and shapes.touches_an_edge(mark):
        return False
    on_object = editing.dilated(shapes.between(length(others.details.mean(0)) > EDGE), gap)
    if (masks & on_object).flatten(1).any(1).float().mean() < 0.9:
        return False
    if not mark.any():
        return is_a_rig
    follows, shifts = _shifts_with_the_scene(carriers, mark, FOLLOWS_A_RIG if is_a_rig else FOLLOWS)
    if follows is not None:
        return follows
    return is_a_rig and bool(length(shifts, 1).median() < 3 * STILL) and not _is_a_line_of_text(carriers.details, mark)
