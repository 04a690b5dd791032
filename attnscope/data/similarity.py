"""Which images look alike, in a space that no model has a say in."""

from typing import Any

import numpy as np
from PIL import Image

SIDE = 32
BLOCK = 20_000
"""Neighbours are sought among this many consecutive images, which keeps the time linear past it."""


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
