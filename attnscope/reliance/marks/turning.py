"""A template for a mark that is laid down at any angle, as a clip or an arrow is.

To seek every seed at every angle in whole images is too dear, so only each image's likeliest place is looked at.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance.marks import matching, shapes
from attnscope.reliance.marks.matching import TURNS
from attnscope.reliance.marks.views import NOISE, pixel_size

SEEDS, STRAY = 8, 3
"""The mark's centre may be so many pixels from an image's likeliest place."""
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


def template(details: Tensor, places: Tensor, reach: int) -> Tensor | None:
    """What the images have around their `places`, if that is one shape at many angles and no mere line or edge."""
    stray = STRAY * pixel_size(details)
    crops, seeds = matching.around(details, places, reach + stray), matching.around(details, places, reach)[:SEEDS]
    found = seeds[_better_half(_likeness(crops, seeds).amax((2, 3))).argmax()]
    for _ in range(2):
        scores = _likeness(crops, found[None])[:, 0].amax(1)
        rows = scores.amax(1).topk(len(scores) // 2).indices
        centres = places[rows] + matching.peaks(scores[rows].unflatten(1, (2 * stray + 1, -1))) - stray
        found = matching.upright(details[rows], matching.poses_at(details[rows], centres, found, TURNS), reach).mean(0)
    by_turn = _likeness(crops, found[None])[:, 0].amax(2)
    turning, at_one_angle = _better_half(by_turn.amax(1)), _better_half(by_turn).max()
    is_one_shape = turning >= max(ALIKE, float(at_one_angle) + GAIN)
    return found if is_one_shape and not shapes.is_simple(shapes.ink_of(found)) else None
