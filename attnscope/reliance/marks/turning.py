"""A template for a mark that is laid down at any angle, as an arrow or a surgical clip is.

Parts, insects and cells lie at any angle too, so it must be white, as annotations and metal on a scan are.
To seek every seed at every angle in whole images is too dear, so only each image's likeliest place is looked at.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance.marks import matching, shapes
from attnscope.reliance.marks.matching import TURNS
from attnscope.reliance.marks.views import NOISE, Views, median, pixel_size

SEEDS, STRAY = 8, 3
"""The mark's centre may be so many pixels from an image's likeliest place."""
WHITE = 0.85
"""A stroke that is thinner than a pixel falls short of 1."""
LINE = 4.5
"""A scratch is so many times longer than it is wide."""
ALIKE, GAIN = 0.7, 0.15
"""The likeness of the better half of the images to the template, and how much of that takes turning it."""


def _likeness(crops: Tensor, templates: Tensor) -> Tensor:
    """[image, template, turn, place]"""
    turns = torch.cat([matching.all_turns(template, TURNS) for template in templates]).flatten(1)
    windows = F.unfold(crops, templates.shape[2:])
    energy = windows.square().sum(1, keepdim=True) + turns.square().sum(1, keepdim=True) + NOISE**2 * turns.shape[1]
    return (2 * turns @ windows / energy).unflatten(1, (-1, TURNS))


def _better_half(scores: Tensor) -> Tensor:
    """The mean over the first axis, without the best, which may be the seed itself."""
    return scores.topk(len(scores) // 2, 0).values[1:].mean(0)


def template(images: Views, places: Tensor, reach: int) -> Tensor | None:
    """What the images have around their `places`, if that is one white shape at many angles, and no mere line."""
    details, lightest = images.details, matching.around(images.pixels, places, reach).amin(1).amax((1, 2))
    if _better_half(lightest) < WHITE:
        return None
    stray = STRAY * pixel_size(details)
    crops, seeds = matching.around(details, places, reach + stray), matching.around(details, places, reach)[:SEEDS]
    found = seeds[_better_half(_likeness(crops, seeds).amax((2, 3))).argmax()]
    for _ in range(2):
        scores = _likeness(crops, found[None])[:, 0].amax(1)
        rows = scores.amax(1).topk(len(scores) // 2).indices
        centres = places[rows] + matching.peaks(scores[rows].unflatten(1, (2 * stray + 1, -1))) - stray
        aligned = matching.aligned(images[rows], matching.poses_at(details[rows], centres, found, TURNS), reach)
        found = aligned.details.mean(0)
    by_turn = _likeness(crops, found[None])[:, 0].amax(2)
    turning, at_one_angle = _better_half(by_turn.amax(1)), _better_half(by_turn).max()
    is_one_shape = turning >= max(ALIKE, float(at_one_angle) + GAIN)
    ink = shapes.ink_of(found)
    is_white = median(aligned.pixels).amin(0)[ink].max() >= WHITE
    is_spot_or_line = shapes.is_simple(ink) or shapes.elongation(ink) > LINE
    return found if is_one_shape and is_white and not is_spot_or_line else None
