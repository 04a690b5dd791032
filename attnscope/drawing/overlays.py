"""Maps drawn on their images, all on one fixed scale, so that a flat map looks flat and any two compare."""

import base64
import io
from functools import cache

import numpy as np
from PIL import Image, ImageFilter

from attnscope.data import pictures
from attnscope.metrics.maps import shares
from attnscope.schema.capture import Capture

COLOURS = "inferno"
TICKS = (0.5, 1, 2, 4, 8)
"""Multiples of what a flat map gives each place. The scale is logarithmic, from the first to the last."""
SCALE_LABEL = "Multiple of a flat map"
OPACITY = 0.6
OUTLINE = (0, 255, 200)


@cache
def palette() -> np.ndarray:
    from matplotlib import colormaps

    return colormaps[COLOURS](np.arange(256), bytes=True)[:, :3]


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


def outlined(image: Image.Image, mask: bytes) -> Image.Image:
    if mask:
        inside = picture(mask, max(image.size)).convert("L").point(lambda value: 255 * (value >= 128))
        image = image.copy()
        image.paste(OUTLINE, mask=inside.filter(ImageFilter.FIND_EDGES))
    return image


def overlay(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """The image in grey, so that every colour belongs to the map."""
    coloured = Image.fromarray(levels(heat, image.size))
    coloured.putpalette(palette().tobytes())
    return Image.blend(image.convert("L").convert("RGB"), coloured.convert("RGB"), OPACITY)


def draw(
    capture: Capture, rows: np.ndarray | list[int], maps: str | np.ndarray | None, side: int = pictures.SIDE
) -> list[Image.Image]:
    """Some of a capture's images: bare, under a method's maps, or under one given map each. Masks are outlined."""
    chosen = np.asarray(rows, int)
    images = [picture(data, side) for data in capture.arrays["pictures"][chosen]]
    if maps is not None:
        images = list(map(overlay, images, capture.maps[maps][chosen] if isinstance(maps, str) else maps))
    return list(map(outlined, images, capture.arrays["masks"][chosen])) if "masks" in capture.arrays else images


def data_uri(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
