"""How far maps agree on similar images, beyond how far they agree on any two."""

import numpy as np


def unit(maps: np.ndarray) -> np.ndarray:
    """[image, cell], such that dot products are correlations. NaN for a constant map."""
    flat = maps.reshape(len(maps), -1).astype(np.float32)
    scale = np.abs(flat).max(1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        flat /= scale
        flat -= flat.mean(1, keepdims=True)
        flat /= np.where(flat.std(1, keepdims=True) > 1e-5, np.linalg.norm(flat, axis=1, keepdims=True), np.nan)
    return flat


def _corrected(similar: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    own = np.einsum("ic,ic->i", first, second)
    usable = np.isfinite(own)
    n = int(usable.sum())
    if n < 2:
        return np.full(len(similar), np.nan)
    sums = [part.sum(0, np.float64, where=usable[:, None]) for part in (first, second)]
    unrelated = (sums[0] @ sums[1] - own[usable].sum(dtype=np.float64)) / (n * (n - 1))
    return (similar - unrelated) / (1 - unrelated if unrelated < 1 - 1e-4 else np.nan)


def across_views(maps: np.ndarray, moved_back: np.ndarray) -> np.ndarray:
    """[image]: each map against the map of a view of the same image."""
    first, second = unit(maps), unit(moved_back)
    return _corrected(np.einsum("ic,ic->i", first, second), first, second)


def across_neighbours(maps: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """[image]: each map against the map of the most similar other image."""
    units = unit(maps)
    if len(maps) < 3:  # the neighbour would be the only unrelated image too
        return np.full(len(maps), np.nan)
    return _corrected(np.einsum("ic,ic->i", units, units[neighbours]), units, units)
