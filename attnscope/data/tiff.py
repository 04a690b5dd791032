"""Which pages of a TIFF make an image, and reading those that hold more than a picture, through tifffile."""

import math
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from attnscope.data import formats
from attnscope.data.file_cache import per_file
from attnscope.data.frames import Frame
from attnscope.schema.planes import ALPHA, float_planes

BAND_AXES, UNNAMED_AXES = "CSE", "QI"
"""In tifffile's letters: channel, sample and wavelength; other and sequence."""
PILLOWS_TYPES = ("bool", "uint8", "uint16", "int16", "int32", "float32")


class Pages(NamedTuple):
    frames: list[list[int]]
    """The page numbers of each frame's bands."""
    pictures: frozenset[int]
    """The pages that Pillow reads in full. It knows palettes and orientations, and needs no extra for LZW."""
    may_be_bands: bool = False
    """Whether the file does not say what its pages are. Grey ones of one size are then taken for bands."""
    has_rows_as_pages: bool = False
    """As tifffile writes an array of [y, x, band] when it is told nothing about it."""

    def of(self, frame: Frame) -> list[int]:
        if self.may_be_bands and frame.number is None:
            return [page for pages in self.frames for page in pages]
        return self.frames[frame.among(len(self.frames))]


def _has_alpha(page: Any) -> bool:
    return tuple(page.extrasamples) in ((1,), (2,))


def _has_gaps(page: Any) -> bool:
    """Whether a GeoTIFF names a value, such as -9999, that stands for no data and would set the levels."""
    return "GDAL_NODATA" in page.tags and page.dtype.itemsize > 1 and page.nodata != 0


def _is_picture(page: Any) -> bool:
    if page.samplesperpixel == 1:
        return str(page.dtype) in PILLOWS_TYPES and not _has_gaps(page)
    is_grey = page.photometric in (0, 1)
    if page.dtype == np.uint8:
        colours = page.samplesperpixel - _has_alpha(page)
        return colours == 1 if is_grey else _has_alpha(page) or not page.extrasamples
    return page.dtype == np.uint16 and not is_grey and page.shape[2:] == (3,) and page.index == 0


def _is_preview(page: Any, first: Any) -> bool:
    is_small = 2 * page.imagewidth <= first.imagewidth + 1 and 2 * page.imagelength <= first.imagelength + 1
    return page is not first and (page.is_reduced or page.is_mask or is_small)


def _by_axes(numbers: list[int], axes: str, shape: tuple[int, ...]) -> list[list[int]]:
    of_bands = [n for n, axis in enumerate(axes) if axis in BAND_AXES]
    grid = np.moveaxis(np.reshape(numbers, shape), of_bands, range(-len(of_bands), 0))
    return grid.reshape(-1, math.prod(shape[n] for n in of_bands)).tolist()


def _open(path: Path) -> Any:
    import tifffile

    try:
        return tifffile.TiffFile(path)
    except tifffile.TiffFileError as error:
        raise ValueError("not an image that can be read") from error


@per_file
def pages_of(path: Path) -> Pages:
    with _open(path) as file:
        found = list(islice(file.pages, formats.MAX_FRAMES + 1))
        formats.check_frames(len(found))
        if not found:
            raise ValueError("not an image that can be read")
        first, pages = found[0], [page for page in found if not _is_preview(page, found[0])]
        numbers, pictures = [x.index for x in pages], frozenset(x.index for x in pages if _is_picture(x))
        # An OME-TIFF of one page may describe a whole series of files, each of which is listed in its own right.
        if len(pages) == 1 and not (file.is_imagej or file.is_shaped):
            return Pages([numbers], pictures)
        series = file.series[0]
        outer = series.ndim - first.ndim
        # A slice that was saved by itself may still carry the description of its stack.
        if series.size > first.size * len(pages) and (len(pages) > 1 or series.nbytes < file.filehandle.size):
            raise ValueError("it describes more pages than it holds")
        is_whole = series.size == first.size * len(pages) > first.size
        if is_whole and set(series.axes[:outer]) - set(UNNAMED_AXES):
            return Pages(_by_axes([x.index for x in series], series.axes[:outer], series.shape[:outer]), pictures)
        are_alike = all(page.shape == first.shape and page.ndim == 2 and page.photometric != 3 for page in pages)
        are_rows = is_whole and series.axes == "QYX" and 2 * series.shape[2] < min(series.shape[:2])
        return Pages([[number] for number in numbers], pictures, are_alike and len(pages) > 1, are_rows)


def _values(page: Any) -> np.ndarray:
    """[band, y, x]"""
    import tifffile

    if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor not in tifffile.TIFF.UNPREDICTORS:
        formats.from_extra("imagecodecs", "tiff", "its compression")
    values = page.asarray(squeeze=False, maxworkers=1)  # [band, depth, y, x, band], with the bands on one of the two
    values = np.where(values == page.nodata, np.nan, values) if _has_gaps(page) else values
    return np.moveaxis(values, 4, 0).reshape(-1, page.imagelength, page.imagewidth)


def read(frame: Frame) -> list[Image.Image]:
    """A float plane for each band."""
    layout = pages_of(frame.file)
    with _open(frame.file) as file:
        pages = [file.pages[number] for number in layout.of(frame)]
        shape = [sum(x.samplesperpixel * x.imagedepth for x in pages), pages[0].imagelength, pages[0].imagewidth]
        order = (2, 0, 1) if layout.has_rows_as_pages else (0, 1, 2)
        formats.check_size(*(shape[axis] for axis in reversed(order)))
        planes = float_planes(np.concatenate([_values(page) for page in pages]).transpose(order))
        planes[-1].info[ALPHA] = len(pages) == 1 and _has_alpha(pages[0])
        return planes
