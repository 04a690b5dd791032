"""A closer look at the pairs that thumbnails match: whether the middles of the two images share their finest grain."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from attnscope.auditing import alignment, comparing
from attnscope.auditing.thumbnails import MIDDLE_SHARE, SMALLEST_MIDDLE, Thumbnail

PATCH = 8
ROUNDING, PER_JPEG_STEP = 0.03, 0.012
"""The grain that saving an image adds, in grey levels. A patch with little more than that tells nothing."""
PAIRS_AT_ONCE = 16


class Grain(NamedTuple):
    """[pair] each. The correlation is NaN where the images are too small or too flat to tell."""

    correlation: np.ndarray
    """That of the median patch, so that the few edges which parts of one design share do not count."""
    exposure: np.ndarray
    """How far apart the two are in the mean grey level of the median patch."""


def _patch_means(images: np.ndarray) -> np.ndarray:
    """[image, patch], of [image, y, x]."""
    pooling = np.eye(images.shape[1] // PATCH, dtype=np.float32).repeat(PATCH, 1) / PATCH
    return (pooling @ images @ pooling.T).reshape(len(images), -1)


def _medians(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[row]: the median of its values that `counts` marks, or NaN. NumPy's nanmedian is slow on short rows."""
    return np.sort(np.where(counts, values, np.nan))[np.arange(len(values)), counts.sum(1) // 2]


def _of_middles(ours: np.ndarray, theirs: np.ndarray, transforms: np.ndarray, noise: np.ndarray) -> Grain:
    """Of middles that have one size.

    Args:
        ours: [pair, y, x].
        theirs: The same of the middles that are laid over them.
        transforms: [pair, 3, 3], from a point of ours to about the same point of theirs.
        noise: [pair, 1]: the variance of the grain that saving a copy would have added.
    """
    transforms = alignment.refined(comparing.edges(ours, 1.2), comparing.edges(theirs, 1.2), transforms, rounds=2)
    shown, inside = alignment.warped(theirs, transforms, bicubic=True)
    is_inside = _patch_means(inside.astype(np.float32)) == 1
    first, second = (comparing.speckle(x, 1) for x in (ours, shown))
    aa, bb, ab = (_patch_means(x) for x in (first * first, second * second, first * second))
    has_grain = is_inside & (np.minimum(aa, bb) >= 2 * noise)
    correlations = ab / (np.sqrt(aa * bb) - noise).clip(noise)
    return Grain(_medians(correlations, has_grain), _medians(np.abs(_patch_means(ours - shown)), is_inside))


def _middles(images: Iterable[Thumbnail], side: int) -> np.ndarray:
    import cv2

    return np.array([cv2.resize(x.middle, (side, side), interpolation=cv2.INTER_AREA) for x in images], np.float32)


def _saving_noise(pair: Sequence[Thumbnail], side: int) -> float:
    """The variance of the grain that the coarser compression of the two adds to a middle of `side` pixels.

    Only the difference counts, since one camera compresses all its shots alike.
    """
    steps_and_sizes = ((x.jpeg_step if x.jpeg_step > 0 else 0, min(x.width, x.height)) for x in pair)
    (least, _), (most, pixels) = sorted(steps_and_sizes)
    return ROUNDING**2 + (PER_JPEG_STEP * (most - least) * side / (MIDDLE_SHARE * pixels)) ** 2


def compare(images: Sequence[Thumbnail], pairs: np.ndarray, transforms: np.ndarray) -> Grain:
    """How the grain of each pair agrees, at the resolution of its smaller image.

    Args:
        images: The whole set.
        pairs: [pair, 2]: rows of `images`.
        transforms: [pair, 3, 3], from a point of the whole first image to the same point of the whole second.
    """
    transforms = transforms.copy()
    transforms[:, :2, 2] /= MIDDLE_SHARE
    # A crop is laid over its original, since enlarging the original would bring no grain that the crop's could match.
    is_crop = np.abs(np.linalg.det(transforms)) < 1
    transforms[is_crop] = np.linalg.inv(transforms[is_crop])
    ordered = [(images[a], images[b]) for a, b in np.where(is_crop[:, None], pairs[:, ::-1], pairs).tolist()]
    sides = np.array([min(*a.middle.shape, *b.middle.shape) for a, b in ordered], int) // PATCH * PATCH
    found = np.full((2, len(pairs)), np.nan)
    for side in np.unique(sides[sides >= SMALLEST_MIDDLE]).tolist():
        alike = np.flatnonzero(sides == side)
        for part in np.array_split(alike, len(alike) // PAIRS_AT_ONCE + 1):
            some = [ordered[row] for row in part]
            ours, theirs = (_middles(each, side) for each in zip(*some, strict=True))
            noise = np.array([[_saving_noise(pair, side)] for pair in some])
            found[:, part] = _of_middles(ours, theirs, transforms[part], noise)
    return Grain(*found)
