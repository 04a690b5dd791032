"""The search for duplicates: which images are copies of one picture, and which are shots of one thing.

Parts of one design look alike without being either. So a pair must agree far better than the image does with its
crowd, which is its next most similar images, aligned in the same way. Thumbnails only propose a pair, and a
closer look at its grain has the last word.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from attnscope.auditing import candidates, comparing, grain
from attnscope.auditing.candidates import Candidates
from attnscope.auditing.thumbnails import NO_MIDDLE, SIDE, Thumbnail

IMAGES_AT_ONCE = 192
ALWAYS_TRIED, MOST_TRIED = 3, 8
"""Of an image's candidates. Those in between are tried as long as one of the last two matched."""
CROWD_RANKS, SMALLEST_CROWD = (8, 11, 14), 12
PAST_A_SERIES = range(15, candidates.BLOCKS)
"""Where the crowd shares the texture too and no candidate of these ranks does, the crowd is further shots."""
COPY_TEXTURE = 0.35
COPY_RESIDUAL = {0.85: 0.18, 1.0: 0.09}
"""By the correlation of texture, the share of the crowd's residual that a copy may have.

An edit that spares the texture leaves hardly any residual, where a second shot in other light does.
"""
SHOT_MISMATCH = 0.4
"""The texture of a second shot falls short of full correlation by at most this share of what the crowd's does."""
SAME_TEXTURE, SAME_PEAK, SAME_PLACE = 0.98, 2.0, 0.01
"""So close a pair is a copy whatever its crowd, which may be further copies."""
COPY_GRAIN, SAME_EXPOSURE = 0.99, 0.65
"""A copy shares its original's noise, unless compression has destroyed that, which leaves each patch's mean alone."""
SHOT_GRAIN, SHOT_RESIDUAL = 0.4, 0.2
"""A second shot shares some grain, or else, out of focus, has no more than this share of the crowd's residual."""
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


class Matches(NamedTuple):
    """What the thumbnails say of the pairs that they match."""

    pairs: np.ndarray
    """[match, 2]: an image and its candidate."""
    transforms: np.ndarray
    """[match, 3, 3]: from a point of the image to the same point of the candidate."""
    is_copy: np.ndarray
    stands_out: np.ndarray
    """[match] each. The second is whether it is so much closer than its crowd that it shows one thing at least."""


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
    """[image, 2]: its crowd's texture and residual. Among very few images, those of an unrelated picture.

    The texture is that of the best member, since a look-alike that is flipped or badly aligned shares none.
    """
    spread = thumbnails[images].std((1, 2))
    crowd = np.stack([np.zeros_like(spread), 0.5 * spread], 1)
    offered = (found.sources[images] >= 0).sum(1)

    def compared(rows: np.ndarray, rank: int) -> comparing.Agreement:
        return comparing.with_candidates(thumbnails, found, images[rows], np.minimum(rank, offered[rows] - 1), False)[1]

    if len(rows := np.flatnonzero(offered >= SMALLEST_CROWD)):
        members = [compared(rows, rank) for rank in CROWD_RANKS]
        crowd[rows, 0] = np.max([member.texture for member in members], 0)
        crowd[rows, 1] = np.median([member.residual for member in members], 0)
    in_a_series = np.flatnonzero(crowd[:, 0] >= 1 - SHOT_MISMATCH)
    for rank in PAST_A_SERIES:
        if len(in_a_series):
            in_a_series = in_a_series[compared(in_a_series, rank).texture < COPY_TEXTURE]
    crowd[in_a_series, 0] = 0
    return crowd


def _is_plain(thumbnails: np.ndarray) -> np.ndarray:
    """[image]: whether it is mostly one flat grey."""
    return (np.abs(thumbnails - np.median(thumbnails, (1, 2), keepdims=True)) <= 2).mean((1, 2)) >= PLAIN


def _matches(thumbnails: np.ndarray, found: Candidates, part: np.ndarray) -> Iterator[Matches]:
    """Those of some consecutive rows, one rank of candidates at a time."""
    crowds, last_match = np.full((len(part), 2), np.nan), np.full(len(part), -MOST_TRIED)
    is_plain = _is_plain(thumbnails[part])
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
        pairs = np.stack([images, found.sources[images, rank]], 1)
        stands_out = is_copy | (pair.residual <= SHOT_RESIDUAL * residual)
        yield Matches(*(x[is_match] for x in (pairs, pair.transform, is_copy, stands_out)))


def _confirmed(matches: Matches, details: Sequence[Thumbnail]) -> tuple[np.ndarray, np.ndarray]:
    """[pair, 2] twice: the copies and the shots that a closer look leaves. Where it sees nothing, it leaves all."""
    pairs, transforms, is_copy, stands_out = matches
    # Most pairs are matched from both ends, and are looked at once.
    _, first, pair_of = np.unique(np.sort(pairs, 1), return_index=True, return_inverse=True, axis=0)
    correlation, exposure = (x[pair_of] for x in grain.compare(details, pairs[first], transforms[first]))
    is_another_picture = (correlation < COPY_GRAIN) & (exposure > SAME_EXPOSURE)
    is_another_thing = (correlation < SHOT_GRAIN) & ~stands_out
    return pairs[is_copy & ~is_another_picture], pairs[~is_another_thing]


def _differ_in_hue(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[pair]: whether both are clearly tinted, and more than 60° apart, as one shape in two colours is."""
    return (np.minimum(np.abs(first), np.abs(second)) >= TINTED) & (np.abs(np.angle(first * second.conj())) > np.pi / 3)


def search(
    thumbnails: np.ndarray,
    ids: Iterable[str] = (),
    details: Sequence[Thumbnail] = (),
    tick: Callable[[int], None] = lambda count: None,
) -> Families:
    """The copies and the shots among a set of images.

    Args:
        thumbnails: 8-bit [image, 32, 32], in grey.
        ids: A digest of each image's content, where that is known.
        details: The colour, middle and compression of each, where those are known.
        tick: Is told how many more images are done.
    """
    count = len(thumbnails)
    details = details or [Thumbnail(pixels, NO_MIDDLE, SIDE, SIDE) for pixels in thumbnails]
    tints = np.array([x.tint for x in details], complex)
    is_blank = np.ptp(thumbnails, (1, 2)) <= BLANK
    looks = zip(thumbnails, tints.round(), is_blank, strict=True)
    equal = [sharing(ids), sharing(not blank and (x.tobytes(), tint) for x, tint, blank in looks)]
    distinct = np.unique(connected(count, equal), return_index=True)[1]
    distinct = distinct[~is_blank[distinct]]
    tick(count - len(distinct))
    matches: list[Matches] = []
    if len(distinct) > 1:
        thumbnails = thumbnails[distinct]
        found = candidates.find(comparing.coarse(thumbnails))
        for part in np.array_split(np.arange(len(distinct)), -(-len(distinct) // IMAGES_AT_ONCE)):
            matches += _matches(thumbnails, found, part)
            tick(len(part))
    if not matches:
        return Families(same := connected(count, equal), same)
    joined = Matches(*map(np.concatenate, zip(*matches, strict=True)))
    links = (distinct[pairs] for pairs in _confirmed(joined, [details[row] for row in distinct.tolist()]))
    return Families(*(connected(count, [*equal, pairs[~_differ_in_hue(*tints[pairs.T])]]) for pairs in links))
