"""Drawing a region's boxes, polygons and run-length masks. A pixel is marked if its centre lies in a shape."""

import numpy as np
from PIL import Image

from attnscope.schema.manifest import Region


def _pixel_after(edges: np.ndarray, count: int | np.ndarray) -> np.ndarray:
    """The first of `count` pixels whose centre is at or past each edge."""
    return np.ceil(edges - 0.5).clip(0, count).astype(int)


def _fill(marked: np.ndarray, corners: np.ndarray) -> None:
    """By the even-odd rule. Pillow and OpenCV also mark the outline, which would double the area of a thin crack."""
    size = np.array(marked.shape[::-1])
    (left, top), (right, bottom) = _pixel_after(corners.min(0), size), _pixel_after(corners.max(0), size)
    crossings = np.zeros((bottom - top, right - left + 1), bool)
    local = corners - (left, top)
    first_rows = _pixel_after(local[:, 1], bottom - top)
    for n in np.flatnonzero(first_rows != np.roll(first_rows, 1)):
        (x0, y0), (x1, y1), rows = local[n - 1], local[n], np.arange(*sorted(first_rows[[n - 1, n]]))
        crossings[rows, _pixel_after(x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0), right - left)] ^= True
    inside = np.logical_xor.accumulate(crossings, 1)[:, :-1]
    marked[top:bottom, left:right] |= inside
    if not inside.any():  # It is thinner than a pixel, or lies outside the image.
        along = np.linspace(corners, np.roll(corners, 1, 0), 64).reshape(-1, 2)
        columns, rows = along[((along >= 0) & (along < size)).all(1)].astype(int).T
        marked[rows, columns] = True


def draw(region: Region, size: tuple[int, int]) -> Image.Image:
    """White on black, scaled from the size that the region states to the width and height `size`."""
    marked, (width, height) = np.zeros(size[::-1], bool), region.size or size
    outlines = [(left, top, right, top, right, bottom, left, bottom) for left, top, right, bottom in region.boxes]
    for outline in (*outlines, *region.polygons):
        _fill(marked, np.reshape(outline, (-1, 2)) * np.array(size) / (width, height))
    for runs in region.run_lengths:
        mask = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T
        marked |= np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
    return Image.fromarray(marked).convert("L")
