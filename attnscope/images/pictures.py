"""The small copies of images and masks that a run keeps, as encoded bytes."""

import io

import numpy as np
from PIL import Image

from attnscope.errors import RunError
from attnscope.images import similarity

SIDE = 224
MAX_BYTES = 20_000


def levels(pixels: np.ndarray) -> np.ndarray:
    """[channel, y, x] in 0..1 as 8-bit [y, x, channel]."""
    return np.stack(list((pixels * 255 + 0.5).astype(np.uint8)), 2)


def small(values: np.ndarray) -> np.ndarray:
    """8-bit [y, x, channel] at no more than SIDE pixels."""
    if max(values.shape[:2]) <= SIDE:
        return values
    image = Image.fromarray(values if values.shape[2] == 3 else values[..., 0])
    image.thumbnail((SIDE, SIDE))
    return np.atleast_3d(np.asarray(image))


def _jpeg(values: np.ndarray) -> bytes:
    import cv2  # Pillow's encoder holds the interpreter's lock, so it cannot keep up with a GPU.

    colours = cv2.cvtColor(values, cv2.COLOR_RGB2BGR) if values.shape[2] == 3 else values
    for quality in (90, 70, 40, 15):
        if len(data := cv2.imencode(".jpg", colours, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]) <= MAX_BYTES:
            break
    return data.tobytes()


def kept(images: np.ndarray) -> list[tuple[bytes, np.ndarray]]:
    """The picture and the signature of each 8-bit [image, y, x, channel]."""
    images = np.stack([small(values) for values in images]) if max(images.shape[1:3]) > SIDE else images
    return list(zip(map(_jpeg, images), similarity.signatures(images), strict=True))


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
