"""Telling the images that have a cue from the others, by a score."""

import torch
from torch import Tensor

FEWEST, LEAST_SHARE = 6, 0.15
"""A cue is in at least this many of the class's images, and in this share more of them than of the others."""
GAP = 0.45
"""The share of the way from the others to a cue's carriers on which few images lie."""


def is_clear_cut(carriers: Tensor, others: Tensor) -> bool:
    """Of the scores of two sets of images. An image has an overlay or lacks it, but has more or less of a look."""
    return bool(carriers.quantile(0.25) - others.quantile(0.9) >= GAP * (carriers.median() - others.median()))


def _lacking(own: Tensor, others: Tensor, classes: Tensor) -> Tensor:
    """The scores of the `others`, without the classes that score as high as this one and so share its mark."""
    medians = torch.stack([others[classes == label].median() for label in classes.unique()])
    is_low = (medians < (own.quantile(0.25) + medians.min()) / 2) | (medians == medians.min())
    return others[torch.isin(classes, classes.unique()[is_low])] if own.quantile(0.25) > medians.min() else others


def threshold_between(own: Tensor, others: Tensor, classes: Tensor) -> float | None:
    """The score from which an image has the mark, if enough of the class's `own` stand out. Wide gaps are preferred."""
    others = _lacking(own, others, classes)
    ranked = torch.cat([own, others]).sort().values
    thresholds = (ranked[1:] + ranked[:-1]) / 2
    share, chance = ((x[:, None] > thresholds).float().mean(0) for x in (own, others))
    best = (share - 3 * chance + 0.3 * ranked.diff() / (ranked[-1] - ranked[0] + 1e-9)).argmax()
    is_found = (own > thresholds[best]).sum() >= FEWEST and share[best] - chance[best] >= LEAST_SHARE
    return float(thresholds[best]) if is_found else None
