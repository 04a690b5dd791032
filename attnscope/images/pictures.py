"""The small copies of images and masks that a run keeps, as encoded bytes."""

import io

import numpy as np
from PIL import Image

from attnscope.errors import RunError

SIDE = 224
MAX_BYTES = 20_000


def from_pixels(pixels: np.ndarray) -> Image.Image:
    """[channel, y, x] in 0..1 as an image of at most SIDE pixels."""
    values = (np.clip(pixels[:3] if len(pixels) >= 3 else pixels[:1], 0, 1) * 255 + 0.5).astype(np.uint8)
    image = Image.merge("RGB" if len(values) == 3 else "L", [Image.fromarray(plane) for plane in values])
    image.thumbnail((SIDE, SIDE))
    return image


def jpeg(image: Image.Image) -> bytes:
    for quality in (90, 70, 40, 15):
        image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        if buffer.tell() <= MAX_BYTES:
            break
    return buffer.getvalue()


def png(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def decode(data: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=["JPEG", "PNG"])
        if max(image.size) > SIDE:
            raise ValueError("it is too large")
        image.load()
    except Exception as error:
        raise RunError(f"A picture in the run is damaged: {error}") from error
    return image
