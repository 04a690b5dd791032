"""The small copies of images and masks that a run keeps, as encoded bytes."""

import io
from typing import Any

import numpy as np
from PIL import Image

from attnscope.errors import RunError

SIDE = 224
MAX_BYTES = 20_000


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """[channel, y, x] in 0..1 as 8-bit [y, x, channel]. Of bands, the first three or the first, stretched."""
    if len(pixels) not in (1, 3):
        pixels = pixels[: 3 if len(pixels) > 3 else 1]
        low, high = np.quantile(pixels, [0.005, 0.995])
        pixels = ((pixels - low) / max(high - low, 1e-6)).clip(0, 1)
    return np.stack(list((pixels * 255 + 0.5).astype(np.uint8)), 2)


def _image(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values if values.shape[2] == 3 else values[..., 0])


def small(values: np.ndarray) -> np.ndarray:
    """8-bit [y, x, channel] at no more than SIDE pixels."""
    if max(values.shape[:2]) <= SIDE:
        return values
    (image := _image(values)).thumbnail((SIDE, SIDE))
    return np.atleast_3d(np.asarray(image))


def jpeg(picture: bytes | np.ndarray) -> bytes:
    """From 8-bit [y, x, channel], unless it is encoded already."""
    if isinstance(picture, bytes):
        return picture
    image = _image(picture)
    for quality in (90, 70, 40, 15):
        image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        if buffer.tell() <= MAX_BYTES:
            break
    return buffer.getvalue()


class Unencoded:
    """Stands in for an array of JPEGs, and encodes those that are read. Encoding all would outlast a GPU's work."""

    def __init__(self, pictures: list[bytes | np.ndarray]) -> None:
        self._pictures, self.shape = pictures, (len(pictures),)

    def __len__(self) -> int:
        return len(self._pictures)

    def __getitem__(self, index: Any) -> Any:
        rows = np.arange(len(self))[index]
        return np.array([jpeg(self._pictures[row]) for row in rows], "S") if rows.ndim else jpeg(self._pictures[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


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
