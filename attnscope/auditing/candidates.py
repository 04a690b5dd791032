"""For each image, the parts of other images that look most like it at a glance.

Every image is described whole, and also in about a hundred views: crops and small rotations. The views are matched
with the whole images through an inverted file (k-means cells), so that the time grows far more slowly than all pairs.
"""

from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

COARSE = 16
"""The side of the thumbnails that are described."""
FREQUENCIES = [(down, right) for down, right in product(range(7), repeat=2) if 0 < down + right <= 7]
BLOCKS = 24
"""The images are dealt into this many blocks, and each block offers its best view."""
IMAGES_PER_CELL, CELLS_PER_IMAGE = 36, 8
SCORES_AT_ONCE = 1 << 22

ORIENTATIONS = np.array(
    [
        np.diag([across, down, 1.0])[[1, 0, 2] if is_transposed else [0, 1, 2]]
        for is_transposed, down, across in product((False, True), (1, -1), (1, -1))
    ],
    np.float32,
)
"""[8, 3, 3]: the flips and quarter turns, as maps of (x, y, 1) with x and y from -1 to 1."""
COMBINED = np.einsum("aik,bjk,cij->abc", ORIENTATIONS, ORIENTATIONS, ORIENTATIONS).argmax(2)
"""[a, b]: the orientation that takes an image to a view, where the view turned by a matches the image turned by b."""
NONE = -2
"""Lower than any score."""


class Candidates(NamedTuple):
    """For each image, the best view of each block, the most similar first."""

    sources: np.ndarray
    """[image, rank]: the image that the view is of, or -1 where the block has none."""
    views: np.ndarray
    orientations: np.ndarray
    """[image, rank] each: rows of the table of views, and of ORIENTATIONS."""

    def transforms(self, images: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """[pair, 3, 3]: from a point of each of `images` to the same point of its candidate at `ranks`."""
        return _views()[self.views[images, ranks]] @ ORIENTATIONS[self.orientations[images, ranks]]


@cache
def _views() -> np.ndarray:
    """[view, 3, 3]: from a point of the view to the point of the image that it shows."""

    def shifts(share: float) -> np.ndarray:
        return np.linspace(share - 1, 1 - share, round((1 - share) / 0.09) + 1)

    shapes = [(x, x) for x in (1, 0.91, 0.82, 0.73, 0.64)]
    shapes += [x for wide, tall in ((1, 0.82), (0.91, 0.73), (1, 0.73)) for x in ((wide, tall), (tall, wide))]
    views: list[Any] = [[[w, 0, x], [0, h, y], [0, 0, 1]] for w, h in shapes for x, y in product(shifts(w), shifts(h))]
    views += [np.diag([x, x, 1]) for x in (0.91, 0.73)]
    for angle, share in product(np.radians([-18, -12, -6, 6, 12, 18]), (1, 0.82)):
        cos, sin = share * np.cos(angle), share * np.sin(angle)
        views.append([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return np.array(views, np.float32)


@cache
def _filters(transforms: bytes) -> np.ndarray:
    """[pixel, view, frequency]: the low cosine frequencies of each view, faded towards its edges and whitened."""
    centres = (np.arange(COARSE) + 0.5) * 2 / COARSE - 1
    points = np.stack([*np.meshgrid(centres, centres), np.ones((COARSE, COARSE))]).reshape(3, -1)
    x, y, _ = (np.linalg.inv(np.frombuffer(transforms, np.float32).reshape(-1, 3, 3)) @ points).transpose(1, 2, 0)
    window = ((1 - x**2).clip(0) * (1 - y**2).clip(0))[..., None] ** 0.75
    down, right = np.array(FREQUENCIES).T
    along_x, along_y = (np.cos(np.pi / 2 * (z[..., None] + 1) * np.arange(down.max() + 1)) for z in (x, y))
    waves = window * along_x[..., right] * along_y[..., down] * np.hypot(down, right)
    return np.ascontiguousarray(waves - window * waves.sum(0) / window.sum(0), np.float32)


@cache
def _turns() -> np.ndarray:
    """[orientation, frequency, frequency]: what each orientation does to a description."""
    filters = _filters(ORIENTATIONS.tobytes())
    return np.stack([np.linalg.lstsq(filters[:, 0], filters[:, n])[0] for n in range(8)]).round()


def _described(coarse: np.ndarray, views: np.ndarray) -> np.ndarray:
    """[image × view, frequency], of length 1."""
    filters = _filters(views.tobytes())
    found = (coarse.reshape(len(coarse), -1) @ filters.reshape(COARSE**2, -1)).reshape(-1, len(FREQUENCIES))
    found /= np.sqrt(np.einsum("if,if->i", found, found))[:, None].clip(1e-2)
    return found


def _uprightness(descriptions: np.ndarray) -> np.ndarray:
    """[description, orientation]: how much brighter it is at the top, and then at the left, once it is turned so."""
    slope = np.zeros(len(FREQUENCIES), np.float32)
    slope[[FREQUENCIES.index((1, 0)), FREQUENCIES.index((0, 1))]] = 2, 1
    return descriptions @ (_turns() @ slope).T


def _upright(descriptions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each in its most upright orientation, and which that is. So one comparison stands for eight."""
    orientations = _uprightness(descriptions).argmax(1)
    for orientation, turn in enumerate(_turns()):
        rows = np.flatnonzero(orientations == orientation)
        descriptions[rows] = descriptions.take(rows, 0) @ turn
    return descriptions, orientations


def _centres(coarse: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """[cell, frequency], by a few rounds of spherical k-means on a sample of views."""
    images = random.permutation(len(coarse))[: 4 * count]
    sample = _upright(_described(coarse[images], _views()[::12]))[0]
    centres = sample[random.permutation(len(sample))[:count]]
    for _ in range(4):
        np.add.at(centres, (sample @ centres.T).argmax(1), sample)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-6)
    return centres


def _by_cell(cells: np.ndarray, count: int) -> tuple[np.ndarray, list[int]]:
    """The order that sorts by cell, and where each cell starts in it."""
    order = np.argsort(cells.astype(np.int16), kind="stable")
    return order, np.searchsorted(cells[order], np.arange(count + 1)).tolist()


def _nearest_cells(oriented: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[image, CELLS_PER_IMAGE] twice: the orientations and the cells of the closest matches between the two."""
    found = []
    for start in range(0, len(oriented), 256):
        part = oriented[start : start + 256]
        rows, uprightness = np.arange(len(part)), _uprightness(part[:, 0])
        scores = (part.reshape(-1, part.shape[2]) @ centres.T).reshape(len(part), 8, -1)
        # The first is where an unchanged copy goes. A changed one may turn out upright in a close second orientation.
        best = [uprightness.argmax(1) * len(centres) + scores[rows, uprightness.argmax(1)].argmax(1)]
        scores = (scores + uprightness[..., None]).reshape(len(part), -1)
        while len(best) < CELLS_PER_IMAGE:
            scores[rows, best[-1]] = -np.inf
            best.append(scores.argmax(1))
        found.append(np.stack(best, 1))
    return np.divmod(np.concatenate(found), len(centres))


class _Index:
    """The whole images, each entered in CELLS_PER_IMAGE cells. The entries are sorted by cell."""

    def __init__(self, coarse: np.ndarray, random: np.random.Generator) -> None:
        count = len(coarse)
        self.centres = _centres(coarse, min(count // IMAGES_PER_CELL, round(3 * count**0.5)) + 1, random)
        oriented = np.ascontiguousarray((_described(coarse, _views()[:1]) @ _turns()).transpose(1, 0, 2))
        self.turns, cells = _nearest_cells(oriented, self.centres)
        order, self.starts = _by_cell(cells.ravel(), len(self.centres))
        self.images = order // CELLS_PER_IMAGE
        self.entries = oriented[self.images, self.turns.ravel()[order]]
        self.entries_of = np.argsort(order).reshape(count, CELLS_PER_IMAGE)

    def best_views(self, views: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[image, CELLS_PER_IMAGE] twice: each cell's best of `views` with other `owners`, and its score."""
        cells = [(part @ self.centres.T).argmax(1) for part in np.array_split(views, len(views) // 1024 + 1)]
        order, starts = _by_cell(np.concatenate(cells), len(self.centres))
        views, owners = views[order], owners[order]
        best, is_owner = np.full(len(self.entries), -1), np.isin(self.images, owners)
        for cell in np.flatnonzero(np.diff(starts)):
            theirs = slice(starts[cell], starts[cell + 1])
            step = max(SCORES_AT_ONCE // (theirs.stop - theirs.start), 1)
            for start in range(self.starts[cell], self.starts[cell + 1], step):
                ours = slice(start, min(start + step, self.starts[cell + 1]))
                scores = self.entries[ours] @ views[theirs].T
                if len(own := is_owner[ours].nonzero()[0]):
                    scores[own] = np.where(self.images[ours][own, None] == owners[theirs], NONE, scores[own])
                best[ours] = scores.argmax(1) + theirs.start
        scores = np.einsum("ef,ef->e", self.entries, views.take(best, 0))
        scores[(best < 0) | (owners[best] == self.images)] = NONE
        return order[best][self.entries_of], scores[self.entries_of]


def find(coarse: np.ndarray) -> Candidates:
    """The candidates of every image.

    Args:
        coarse: [image, COARSE, COARSE] grey values, as 32-bit floats.
    """
    count, view_count, random = len(coarse), len(_views()), np.random.default_rng(0)
    index, shape = _Index(coarse, random), (count, BLOCKS)
    found = Candidates(np.full(shape, -1, np.int32), np.zeros(shape, np.uint8), np.zeros(shape, np.uint8))
    best_scores = np.full(shape, NONE, np.float32)
    for block, images in enumerate(np.array_split(random.permutation(count), min(BLOCKS, count))):
        views, turns = _upright(_described(coarse[images], _views()))
        rows, scores = index.best_views(views, images.repeat(view_count))
        chosen = np.arange(count), scores.argmax(1)
        best_scores[:, block] = scores[chosen]
        best = rows[chosen]
        found.sources[:, block] = np.where(scores[chosen] > NONE, images[best // view_count], -1)
        found.views[:, block] = best % view_count
        both_turns = turns[best], index.turns[chosen]
        found.orientations[:, block] = COMBINED[both_turns]
    ranks = np.argsort(-best_scores, 1, kind="stable")
    return Candidates(*(np.take_along_axis(x, ranks, 1) for x in found))
