"""How well two thumbnails agree, once one is laid over the other."""

from typing import NamedTuple

import numpy as np

from attnscope.auditing import alignment
from attnscope.auditing.alignment import blurred, gaussian
from attnscope.auditing.candidates import COARSE, Candidates

COARSE_AGREEMENT = 0.7
"""Pairs whose outlines correlate less than this are not looked at closely."""
LEAST_OVERLAP = 0.45
NOISE = 0.1
"""Texture that is fainter than this, in grey levels, is rounding."""


class Agreement(NamedTuple):
    """[pair] each."""

    texture: np.ndarray
    """The correlation of fine texture, in which a faint patch counts as much as a strong edge."""
    residual: np.ndarray
    """The mean difference in grey levels that a change of brightness, contrast and gamma does not explain."""
    peak: np.ndarray
    """The largest such difference."""
    displacement: np.ndarray
    """How far the pair is from a plain flip or quarter turn, in halves of the image's side."""
    transform: np.ndarray
    """[pair, 3, 3]: from a point of the image to the same point of its candidate."""


def coarse(thumbnails: np.ndarray) -> np.ndarray:
    """[image, COARSE, COARSE] as floats, from 8-bit [image, y, x] of twice that side."""
    rows = np.add(thumbnails[:, ::2], thumbnails[:, 1::2], dtype=np.uint16)
    return np.add(rows[..., ::2], rows[..., 1::2], dtype=np.float32).reshape(-1, COARSE, COARSE) / 4


def edges(images: np.ndarray, finest: float) -> np.ndarray:
    """The soft sign of a band-pass, which is the same at any exposure."""
    band = blurred(images, finest) - blurred(images, 2)
    return np.tanh(band / np.abs(band).mean((1, 2), keepdims=True).clip(0.3))


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    ab, aa, bb = (np.einsum("iyx,iyx->i", *pair) for pair in ((first, second), (first, first), (second, second)))
    return ab / np.sqrt(aa * bb).clip(1e-6)


def speckle(images: np.ndarray, finest: float) -> np.ndarray:
    """What varies both across and down. Straight edges and stripes, which parts of one design share, drop out."""
    band = gaussian(images.shape[-1], finest) - gaussian(images.shape[-1], 2.6 * finest)
    return band @ images @ band.T


def _texture(images: np.ndarray) -> np.ndarray:
    """Fine speckle, as strong where it is faint as anywhere."""
    fine = speckle(images, 0.5)
    return fine / np.sqrt(blurred(fine * fine, 1.5) + NOISE**2)


def _residuals(images: np.ndarray, sources: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """[pair, pixel], after a blur that hides resampling and a quadratic tone curve that is fitted to each pair."""
    weights = inside / blurred(inside, 1.2).clip(1e-3)
    wanted, given = ((blurred(x * inside, 1.2) * weights).reshape(len(x), -1) for x in (images, sources))
    ones = inside.reshape(len(inside), -1)
    pixels = ones.sum(1, keepdims=True).clip(1)
    given = (given - given.sum(1, keepdims=True) / pixels) * ones
    given /= np.sqrt((given * given).sum(1, keepdims=True) / pixels).clip(1e-3)
    terms = np.stack([ones, given, given * given], 1)
    normal = (terms @ terms.transpose(0, 2, 1)).astype(float) + 1e-3 * np.eye(3)
    curve = np.linalg.solve(normal, terms @ wanted[..., None]).astype(np.float32)
    return np.abs((curve.transpose(0, 2, 1) @ terms)[:, 0] - wanted)


def with_candidates(
    thumbnails: np.ndarray, candidates: Candidates, images: np.ndarray, rank: np.ndarray, screens: bool = True
) -> tuple[np.ndarray, Agreement]:
    """Those of `images` that were compared with a candidate, and how each agrees with it.

    Args:
        thumbnails: 8-bit [image, y, x] of the whole set.
        candidates: Those of the whole set.
        images: The rows to compare, a few hundred at most.
        rank: [len(images)]: which of its candidates each is compared with.
        screens: Whether to stop early at pairs whose outlines differ, or that hardly overlap.
    """
    ours, theirs = thumbnails[images], thumbnails[candidates.sources[images, rank]]
    outlines, their_outlines = edges(coarse(ours), 0.6), edges(coarse(theirs), 0.6)
    transforms = alignment.refined(outlines, their_outlines, candidates.transforms(images, rank), rounds=4)
    if screens:
        shown, inside = alignment.warped(their_outlines, transforms)
        kept = _correlation(outlines * inside, shown * inside) >= COARSE_AGREEMENT
        kept &= inside.mean((1, 2)) >= LEAST_OVERLAP
        images, ours, theirs, transforms = images[kept], ours[kept], theirs[kept], transforms[kept]
    if not len(images):
        return images, Agreement._make([*np.zeros((4, 0)), transforms])
    ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    transforms = alignment.refined(edges(ours, 0.8), edges(theirs, 0.8), transforms, rounds=3)
    shown, inside = alignment.warped(theirs, transforms)
    inside = (blurred(inside.astype(np.float32), 1) > 0.9).astype(np.float32)
    inside[:, [0, -1]] = inside[:, :, [0, -1]] = 0
    residuals = _residuals(ours, shown, inside)
    return images, Agreement(
        _correlation(_texture(ours) * inside, _texture(shown) * inside),
        residuals.sum(1) / inside.sum((1, 2)).clip(1),
        residuals.max(1),
        np.abs(transforms - transforms.round()).max((1, 2)),
        transforms,
    )
