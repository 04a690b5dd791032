"""Maps drawn on their images, all on one fixed scale, so that a flat map looks flat and any two compare."""

import base64
import io
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from attnscope.data import pictures
from attnscope.metrics.maps import shares
from attnscope.schema.capture import Capture

COLOURS = "inferno"
TICKS = (0.5, 1, 2, 4, 8)
"""Multiples of what a flat map gives each place. The scale is logarithmic, from the first to the last."""
SCALE_LABEL = "Multiple of a flat map"
OPACITY = 0.6
OUTLINE = (0, 255, 200)
OUTLINE_SHARE = 0.01
"""The outline's width, as a share of the picture's side."""


class Head(NamedTuple):
    layer: str
    number: int

    def __str__(self) -> str:
        return f"{self.layer} head {self.number}"


Shown = str | Head | None
"""A method's map, a head's map, or the bare image."""


@cache
def palette(colours: str = COLOURS) -> np.ndarray:
    from matplotlib import colormaps

    return colormaps[colours](np.arange(256), bytes=True)[:, :3]


def levels(heat: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """[y, x] from 0 to 255, at `size` pixels. An empty map is 0 all over."""
    multiples = np.nan_to_num(shares(np.asarray(heat)) * np.size(heat), posinf=0).astype(np.float32)
    enlarged = np.asarray(Image.fromarray(multiples).resize(size, Image.Resampling.BILINEAR))
    position = np.log(enlarged.clip(TICKS[0], TICKS[-1]) / TICKS[0]) / np.log(TICKS[-1] / TICKS[0])
    return (255 * position + 0.5).astype(np.uint8)


def picture(data: bytes, side: int = pictures.SIDE) -> Image.Image:
    """A stored picture, with its longer side at `side` pixels."""
    image = pictures.decode(data)
    size = [max(round(length * side / max(image.size)), 1) for length in image.size]
    return image.resize((size[0], size[1]), Image.Resampling.BICUBIC).convert("RGB")


def _grown(marked: np.ndarray, pixels: int) -> np.ndarray:
    for _ in range(pixels):
        padded = np.pad(marked, 1)
        marked = marked | padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    return marked


def outlined(image: Image.Image, mask: bytes) -> Image.Image:
    """The line runs around every pixel that the mask touches, so that a crack thinner than a pixel keeps it."""
    if not mask:
        return image
    touched = Image.fromarray((np.asarray(pictures.decode(mask).convert("L")) > 0).astype(np.float32))
    is_shrunk = image.width < touched.width
    inside = np.asarray(touched.resize(image.size, Image.Resampling.BILINEAR)) > (0 if is_shrunk else 0.45)
    width = max(round(OUTLINE_SHARE * max(image.size)), 1)
    at_edge = inside.copy()
    at_edge[width:-width, width:-width] = False
    image = image.copy()
    image.paste(OUTLINE, mask=Image.fromarray((_grown(inside, width) & ~inside) | at_edge))
    return image


def mask_remark(capture: Capture, row: int) -> str:
    """What `draw` shows of an image's mask. Nothing where it has none."""
    if "masks" not in capture.arrays or not (mask := capture.arrays["masks"][row]):
        return ""
    if pictures.decode(mask).getbbox():
        return "its mask is outlined"
    return "no outline: its mask is empty, or lies outside the crop"


def overlay(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """The image in grey, so that every colour belongs to the map."""
    coloured = Image.fromarray(levels(heat, image.size))
    coloured.putpalette(palette().tobytes())
    return Image.blend(image.convert("L").convert("RGB"), coloured.convert("RGB"), OPACITY)


def draw(
    capture: Capture, rows: np.ndarray | list[int], shown: Shown | np.ndarray, side: int = pictures.SIDE
) -> list[Image.Image]:
    """Some of a capture's images, under the map that is `shown` or under one given map each. Masks are outlined."""
    chosen = np.asarray(rows, int)
    images = [picture(data, side) for data in capture.arrays["pictures"][chosen]]
    if isinstance(shown, Head):
        images = list(map(overlay, images, capture.arrays[f"layers/{shown.layer}/maps"][chosen][:, shown.number]))
    elif shown is not None:
        images = list(map(overlay, images, capture.maps[shown][chosen] if isinstance(shown, str) else shown))
    return list(map(outlined, images, capture.arrays["masks"][chosen])) if "masks" in capture.arrays else images


def data_uri(image: Image.Image | bytes) -> str:
    """Of an image, or of a stored JPEG as it is."""
    if isinstance(image, bytes):
        pictures.decode(image)  # which names one that is damaged
        return f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"
    image.save(buffer := io.BytesIO(), "JPEG", quality=85, subsampling=0)  # Halved colour would smear an outline.
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
