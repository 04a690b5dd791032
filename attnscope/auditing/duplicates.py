"""The search for duplicates: which images are copies of one picture, and which are shots of one thing.

Parts of one design look alike without being either. So a pair must agree far better than the image does with its
crowd, which is its next most similar images, aligned in the same way.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import scipy

from attnscope.auditing import candidates, comparing
from attnscope.auditing.candidates import Candidates

IMAGES_AT_ONCE = 192
ALWAYS_TRIED, MOST_TRIED = 3, 8
"""Of an image's candidates. Those in between are tried as long as one of the last two matched."""
CROWD_RANKS, SMALLEST_CROWD = (8, 11, 14), 12
PAST_A_SERIES = 15
"""Where the crowd shares the texture too and the candidate of this rank does not, the crowd is further shots."""
COPY_TEXTURE = 0.35
COPY_RESIDUAL = {0.85: 0.18, 1.0: 0.09}
"""By the correlation of texture, the share of the crowd's residual that a copy may have.

An edit that spares the texture leaves hardly any residual, where a second shot in other light does.
"""
SHOT_MISMATCH = 0.4
"""The texture of a second shot falls short of full correlation by at most this share of what the crowd's does."""
SAME_TEXTURE, SAME_PEAK, SAME_PLACE = 0.98, 2.0, 0.01
"""So close a pair is a copy whatever its crowd, which may be further copies."""
ROUNDING = 0.02
BLANK = 3
"""A thumbnail with no wider a range of grey levels shows nothing to compare."""
PLAIN = 0.75
"""With this share of flat background, a shape in another place or at another size is another picture."""
TINTED = 1.5


class Families(NamedTuple):
    """[image] each: a number that related images share."""

    copies: np.ndarray
    """One picture: as it is, re-encoded, resized, brightened, flipped, rotated or cropped."""
    shots: np.ndarray
    """One thing: copies, and other pictures with the same fine texture."""


def connected(count: int, pairs: Iterable[np.ndarray]) -> np.ndarray:
    """[image]: a number shared by those of `count` images that any chain of [pair, 2] `pairs` links."""
    links = np.vstack([np.zeros((0, 2), int), *pairs])
    graph = scipy.sparse.coo_array((np.ones(len(links)), tuple(links.T)), (count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def sharing(keys: Iterable[object]) -> np.ndarray:
    """[pair, 2]: each row and the first row with the same one of `keys`. An empty key is shared with none."""
    first: dict[object, int] = {}
    return np.array([(row, first.setdefault(key, row)) for row, key in enumerate(keys) if key], int).reshape(-1, 2)


def _crowd(thumbnails: np.ndarray, found: Candidates, images: np.ndarray) -> np.ndarray:
    """[image, 2]: its crowd's median texture and residual. Among very few images, those of an unrelated picture."""
    spread = thumbnails[images].std((1, 2))
    crowd = np.stack([np.zeros_like(spread), 0.5 * spread], 1)
    offered = (found.sources[images] >= 0).sum(1)
    if (has_crowd := offered >= SMALLEST_CROWD).any():
        ranks = (np.minimum(rank, offered[has_crowd] - 1) for rank in CROWD_RANKS)
        members = [comparing.with_candidates(thumbnails, found, images[has_crowd], x, False)[1][:2] for x in ranks]
        crowd[has_crowd] = np.median(members, 0).T
    if len(rows := np.flatnonzero((crowd[:, 0] >= 1 - SHOT_MISMATCH) & (offered > PAST_A_SERIES))):
        past = comparing.with_candidates(thumbnails, found, images[rows], np.full(len(rows), PAST_A_SERIES), False)[1]
        crowd[rows, 0] = np.where(past.texture < COPY_TEXTURE, past.texture, crowd[rows, 0])
    return crowd


def _is_plain(thumbnails: np.ndarray) -> np.ndarray:
    """[image]: whether it is mostly one flat grey."""
    return (np.abs(thumbnails - np.median(thumbnails, (1, 2), keepdims=True)) <= 2).mean((1, 2)) >= PLAIN


def _matches(thumbnails: np.ndarray, found: Candidates, part: np.ndarray) -> np.ndarray:
    """[match, 3] for some consecutive rows: the image, its candidate, and whether that is a copy."""
    crowds, last_match = np.full((len(part), 2), np.nan), np.full(len(part), -MOST_TRIED)
    matches, is_plain = [np.zeros((0, 3), int)], _is_plain(thumbnails[part])
    for rank in range(MOST_TRIED):
        images = part[(found.sources[part, rank] >= 0) & ((rank < ALWAYS_TRIED) | (rank - last_match <= 2))]
        if not len(images):
            break
        images, pair = comparing.with_candidates(thumbnails, found, images, np.full(len(images), rank))
        rows, may_match = images - part[0], pair.texture >= COPY_TEXTURE
        if (is_new := may_match & np.isnan(crowds[rows, 0])).any():
            crowds[rows[is_new]] = _crowd(thumbnails, found, images[is_new])
        texture, residual = crowds[rows].T
        share = np.interp(pair.texture, list(COPY_RESIDUAL), list(COPY_RESIDUAL.values()))
        is_copy = may_match & (pair.residual + ROUNDING <= share * residual)
        is_copy |= (pair.texture >= SAME_TEXTURE) & (pair.peak <= SAME_PEAK) & (pair.displacement <= SAME_PLACE)
        is_match = is_copy | (1 + ROUNDING - pair.texture <= SHOT_MISMATCH * (1 - texture.clip(0)))
        is_match &= ~is_plain[rows] | (pair.displacement <= SAME_PLACE)
        last_match[rows[is_match]] = rank
        matches.append(np.stack([images, found.sources[images, rank], is_copy], 1)[is_match])
    return np.vstack(matches)


def _differ_in_hue(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[pair]: whether both are clearly tinted, and more than 60° apart, as one shape in two colours is."""
    return (np.minimum(np.abs(first), np.abs(second)) >= TINTED) & (np.abs(np.angle(first * second.conj())) > np.pi / 3)


def search(
    thumbnails: np.ndarray,
    ids: Iterable[str] = (),
    tints: np.ndarray | None = None,
    tick: Callable[[int], None] = lambda count: None,
) -> Families:
    """The copies and the shots among a set of images.

    Args:
        thumbnails: 8-bit [image, 32, 32], in grey.
        ids: A digest of each image's content, where that is known.
        tints: [image]: its mean colour as a complex number, where that is known.
        tick: Is told how many more images are done.
    """
    count = len(thumbnails)
    tints = np.zeros(count, complex) if tints is None else tints
    is_blank = np.ptp(thumbnails, (1, 2)) <= BLANK
    looks = zip(thumbnails, tints.round(), is_blank, strict=True)
    equal = [sharing(ids), sharing(not blank and (x.tobytes(), tint) for x, tint, blank in looks)]
    distinct = np.unique(connected(count, equal), return_index=True)[1]
    distinct = distinct[~is_blank[distinct]]
    tick(count - len(distinct))
    matches = [np.zeros((0, 3), int)]
    if len(distinct) > 1:
        thumbnails = thumbnails[distinct]
        found = candidates.find(comparing.coarse(thumbnails))
        for part in np.array_split(np.arange(len(distinct)), -(-len(distinct) // IMAGES_AT_ONCE)):
            matches.append(_matches(thumbnails, found, part))
            tick(len(part))
    pairs, is_copy = distinct[np.vstack(matches)[:, :2]], np.vstack(matches)[:, 2] == 1
    is_kept = ~_differ_in_hue(*tints[pairs.T])
    return Families(connected(count, [*equal, pairs[is_kept & is_copy]]), connected(count, [*equal, pairs[is_kept]]))
