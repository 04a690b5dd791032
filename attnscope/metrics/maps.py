"""Numbers for maps of shape [image, y, x]. An empty map gives NaN."""

import numpy as np
from PIL import Image

from attnscope.metrics.entropy import entropy


def shares(maps: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return maps / maps.sum((-2, -1), keepdims=True, dtype=np.float64)


def spread(maps: np.ndarray) -> np.ndarray:
    """Entropy over its largest possible value."""
    return entropy(shares(maps).reshape(len(maps), -1)) / np.log(maps[0].size)


def concentration(maps: np.ndarray) -> np.ndarray:
    """The share that lies in the strongest tenth of the area."""
    ranked = -np.sort(-shares(maps).reshape(len(maps), -1))
    # Not @, after which BLAS threads would spin beside the model's.
    return np.einsum("ic,c->i", ranked, np.clip(maps[0].size / 10 - np.arange(maps[0].size), 0, 1))


def border(maps: np.ndarray) -> np.ndarray:
    """The outermost cells' share, over their share of the area."""
    ring = np.ones(maps.shape[1:], bool)
    ring[1:-1, 1:-1] = False
    return shares(maps)[:, ring].sum(1) / ring.mean()


def against_mask(heat: np.ndarray, mask: Image.Image) -> tuple[float, float, float]:
    """For one map: its share inside the mask, whether its peak is inside, and the mask's share of the area."""
    marked = np.asarray(mask, np.float32) / 255
    if not marked.any() or not heat.sum() > 0:
        return np.nan, np.nan, np.nan
    cover = np.asarray(Image.fromarray(marked).resize(heat.shape[::-1], Image.Resampling.BOX))
    # The centre of the strongest cell, so that a peak placed at random hits as often as the mask's area says.
    peak = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * marked.shape / heat.shape
    return (float((shares(heat) * cover).sum()), float(marked[tuple(peak.astype(int))] >= 0.5), float(cover.mean()))
