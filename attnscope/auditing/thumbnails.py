"""All that an audit keeps of an image: a grey thumbnail, a sharper view of its middle and a few simple properties."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from attnscope.data import decode, ids
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Sample, distinct_names
from attnscope.schema.planes import on_white

SIDE = 32
MIDDLE_SHARE, MIDDLE_SIDE, SMALLEST_MIDDLE = 0.5, 64, 24
"""The share of each side that the middle covers, its most pixels, and the fewest that show more than a thumbnail."""
NO_MIDDLE = np.zeros((0, 0), np.uint8)
DECODED_SIDE = round(MIDDLE_SIDE / MIDDLE_SHARE)
"""A JPEG is decoded at a half, a quarter or an eighth of its size, down to this."""
FILES_PER_TASK = 64
SMALL_FILE = 4000
"""Bytes. Threads that read smaller files mostly wait for the interpreter's lock."""
HUES = np.exp(2j * np.pi * np.arange(3) / 3)
"""Red, green and blue as directions, such that grey sums to 0."""


class Thumbnail(NamedTuple):
    pixels: np.ndarray
    """8-bit [SIDE, SIDE], squashed."""
    middle: np.ndarray
    """8-bit [y, x], never enlarged, on the same scale of grey."""
    width: int
    height: int
    tint: complex = 0
    """The mean colour. Its angle is the hue."""
    black: float = 0
    white: float = 255
    """What 0 and 255 stand for in the image's own values."""
    file_format: str = ""
    jpeg_step: float = np.nan
    """The mean step of a JPEG's quantisation."""
    file_bytes: float = np.nan


def _middle(grey: Image.Image) -> np.ndarray:
    width, height = (min(int(side * MIDDLE_SHARE), MIDDLE_SIDE) for side in grey.size)
    if min(width, height) < SMALLEST_MIDDLE:
        return NO_MIDDLE
    left, top = (side * (1 - MIDDLE_SHARE) / 2 for side in grey.size)
    box = left, top, grey.width - left, grey.height - top
    return np.asarray(grey.resize((width, height), Image.Resampling.BICUBIC, box, reducing_gap=4))


def of_values(values: np.ndarray) -> Thumbnail:
    """Of [y, x] grey `values` on any scale, which are stretched from black to white."""
    grey = Image.fromarray(values.astype(np.float32))
    small = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    black, white = float(small.min()), float(small.max())
    gain = 255 / max(white - black, 1e-12)
    pixels, middle = (((x - black) * gain + 0.5).clip(0, 255).astype(np.uint8) for x in (small, _middle(grey)))
    return Thumbnail(pixels, middle, grey.width, grey.height, black=black, white=white)


def of_planes(planes: list[Image.Image]) -> Thumbnail:
    """Of the `planes` that `decode` gives. A transparent image is laid on white."""
    image = on_white(planes[0])
    if image.mode == "F":
        return of_values(np.array(planes).mean(0))
    grey = image.convert("L")
    pixels = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=4))
    red, green, blue = np.asarray(image.resize((16, 16), Image.Resampling.NEAREST)).mean((0, 1))[:3]
    return Thumbnail(pixels, _middle(grey), *image.size, complex(np.dot(HUES[1:], (green - red, blue - red))))


def _header(image: Image.Image, path: Path) -> dict[str, Any]:
    """The fields of a `Thumbnail` that a file tells before it is decoded."""
    steps = getattr(image, "quantization", {}).get(0)
    return {
        "width": image.width,
        "height": image.height,
        "file_format": image.format,
        "file_bytes": path.stat().st_size,
        "jpeg_step": sum(steps) / len(steps) if steps else np.nan,
    }


def with_header(thumbnail: Thumbnail, path: Path) -> Thumbnail:
    """With the size, format and compression of the file that someone else decoded, if that is an image file."""
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=decode.FORMATS) as image:
        return thumbnail._replace(**_header(image, path))
    return thumbnail


def of_file(path: Path) -> Thumbnail:
    """Raises InputError, with the cause, for a `path` that cannot be used."""
    header: dict[str, Any] = {}

    def note_header(image: Image.Image) -> None:
        header.update(_header(image, path))
        image.draft(None, (DECODED_SIDE, DECODED_SIDE))

    return of_planes(decode.read(path, on_open=note_header))._replace(**header)


@dataclass(frozen=True)
class Survey:
    """The images that could be read, each with its id and thumbnail, and why each other one could not."""

    manifest: Manifest
    names: list[str]
    """A path, or else the image's split and its place there."""
    thumbnails: list[Thumbnail]
    unreadable: dict[str, str]

    @classmethod
    def of(cls, like: Manifest, images: Iterable[tuple[str, Sample, Thumbnail | InputError]]) -> "Survey":
        """From the name, sample and thumbnail of each of `images`. The manifest is otherwise `like` that one."""
        samples, names, thumbnails, unreadable = [], [], [], {}
        for name, sample, thumbnail in images:
            if isinstance(thumbnail, InputError):
                unreadable[name] = str(thumbnail)
            else:
                samples.append(sample)
                names.append(name)
                thumbnails.append(thumbnail)
        return cls(replace(like, samples=samples), names, thumbnails, unreadable)

    @cached_property
    def short_names(self) -> list[str]:
        return distinct_names(self.names)

    @property
    def pixels(self) -> np.ndarray:
        """[image, SIDE, SIDE]."""
        return np.array([thumbnail.pixels for thumbnail in self.thumbnails], np.uint8).reshape(-1, SIDE, SIDE)


def read_files(
    manifest: Manifest, tick: Callable[[int], None] = lambda count: None
) -> Iterator[tuple[str, Sample, Thumbnail | InputError]]:
    """Each file of `manifest` as `Survey.of` takes it. `tick` is told how many more have been read."""

    def attempt(sample: Sample) -> tuple[str, Sample, Thumbnail | InputError]:
        try:
            thumbnail = of_file(Path(sample.path))
        except InputError as error:
            return sample.path, sample, InputError(str(error))  # A traceback would keep the decoder's memory.
        return sample.path, replace(sample, id=sample.id or ids.of_file(sample.path)), thumbnail

    def read(samples: tuple[Sample, ...]) -> list[tuple[str, Sample, Thumbnail | InputError]]:
        tick(len(found := list(map(attempt, samples))))
        return found

    sampled = [x.path for x in manifest.samples[:: len(manifest) // 16 + 1]]
    sizes = [Path(path).stat().st_size for path in sampled if os.path.isfile(path)]  # noqa: PTH113 (which never raises)
    are_small = sum(sizes) < SMALL_FILE * len(sizes)
    with ThreadPoolExecutor(1 if are_small else min(os.cpu_count() or 1, 8)) as pool:
        yield from chain.from_iterable(pool.map(read, batched(manifest.samples, FILES_PER_TASK)))
