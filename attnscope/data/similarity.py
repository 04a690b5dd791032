"""Which images look alike, in a space that no model has a say in."""

from typing import Any

import numpy as np
from PIL import Image

SIDE = 32
BLOCK = 20_000
"""Neighbours are sought among this many consecutive images, which keeps the time linear past it."""
NEAR_DUPLICATE = 0.7
"""The correlation of fine detail from which two images count as shots of one thing."""
BEYOND_THE_CROWD, IDENTICAL = 0.6, 0.99
SHOTS, CROWD = 16, 32


def signatures(images: np.ndarray) -> np.ndarray:
    """[image, SIDE, SIDE] in grey, from 8-bit [image, y, x, channel]."""
    count, height, width, channels = images.shape
    # With a fourth channel Pillow takes the pixels as they lie. It would copy three under the interpreter's lock.
    tall = np.empty((count * height, width, 4 if channels == 3 else 1), np.uint8)
    for channel in range(channels):
        tall[..., channel] = images[..., channel].reshape(-1, width)
    strip = Image.fromarray(tall if channels == 3 else tall[..., 0]).convert("L")
    if height != width:  # Pillow orders its two passes by the shape, and rounds between them.
        alone = (strip.crop((0, top, width, top + height)) for top in range(0, len(tall), height))
        return np.stack([np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX)) for image in alone])
    for rows in (len(tall), SIDE * count):  # All at once, so that threads seldom need the interpreter's lock.
        strip = strip.resize((SIDE, rows), Image.Resampling.BOX)
    return np.asarray(strip).reshape(count, SIDE, SIDE)


def _unit(values: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    flat -= flat.mean(1, keepdims=True)
    flat /= np.sqrt(np.einsum("ic,ic->i", flat, flat))[:, None].clip(1e-6)
    return flat


def _detail(signatures: np.ndarray) -> np.ndarray:
    """The soft sign of a high-pass. Lighting and a part's outline, which unrelated photos share, drop out."""
    blur = np.exp(-0.5 * (np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / 1.5) ** 2).astype(np.float32)
    blur /= blur.sum(1, keepdims=True)
    values = np.asarray(signatures, np.float32)
    fine = values - blur @ values @ blur.T
    return _unit(np.tanh(fine / np.median(np.abs(fine), (1, 2), keepdims=True).clip(0.1)))


def _coarse(signatures: np.ndarray) -> np.ndarray:
    """[image, value], at half the size, such that dot products are correlations."""
    halved = np.add(signatures[:, ::2], signatures[:, 1::2], dtype=np.uint16)
    return _unit(np.add(halved[..., ::2], halved[..., 1::2], dtype=np.float32))


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[first, second], between two sets of signatures."""
    return _coarse(first) @ _coarse(second).T


def neighbours(signatures: Any) -> np.ndarray:
    """[image]: the index of the most similar other image."""
    count = len(signatures)
    found = np.zeros(count, np.int64)
    for block in np.array_split(np.arange(count), -(-count // BLOCK)):
        vectors = _coarse(signatures[block[0] : block[-1] + 1])
        for start in range(0, len(block), 256):
            scores = vectors[start : start + 256] @ vectors.T
            np.fill_diagonal(scores[:, start:], -2)
            found[block[start : start + 256]] = block[scores.argmax(1)]
    return found


def near_duplicates(first: np.ndarray, second: np.ndarray, most: int = SHOTS, shots: int = SHOTS) -> np.ndarray:
    """[pair, 2]: indices into `first` and `second`, at most `most` pairs for each of `first`.

    `second` may hold up to `shots` images of one thing. Any more that look alike are taken to share a design.
    """
    left, right = _detail(first), _detail(second)
    pairs = []
    for start in range(0, len(left), 256):
        scores = left[start : start + 256] @ right.T
        for row in np.flatnonzero(scores.max(1) >= NEAR_DUPLICATE):
            ranked = np.argpartition(-scores[row], np.arange(min(shots + CROWD, len(right))))
            close, crowd = ranked[:shots], right[ranked[shots : shots + CROWD]]
            # Parts of one design share fine detail too, so what the next most similar images have is taken out.
            basis, details = np.linalg.qr(crowd.T)[0], np.vstack([left[start + row], right[close]])
            own = _unit(details - details @ basis @ basis.T)
            raw = scores[row, close]
            is_same = (raw >= IDENTICAL) | ((raw >= NEAR_DUPLICATE) & (own[1:] @ own[0] >= BEYOND_THE_CROWD))
            pairs += [(start + row, other) for other in close[is_same][:most]]
    return np.array(pairs, np.int64).reshape(-1, 2)
