"""From a decoded image to the pixels that a model sees."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image

from attnscope.errors import InputError

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
MAX_SIDE = 4096


@dataclass(frozen=True)
class Preprocess:
    """Resize, keep the central `crop` share, scale to 0..1 and normalise. One `mean` per input channel."""

    size: tuple[int, int] = (224, 224)
    mean: tuple[float, ...] = IMAGENET[0]
    std: tuple[float, ...] = IMAGENET[1]
    crop: float = 1.0
    interpolation: str = "bilinear"
    squash: bool = False
    """Resize both sides to `size`, where the default keeps the aspect ratio."""
    levels: tuple[float, float] | None = None
    """The values of 16-bit and float files that become black and white."""

    def __post_init__(self) -> None:
        if len(self.size) != 2 or not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in self.size):
            raise InputError(f"The input size must be two whole numbers from 1 to {MAX_SIDE}, not {self.size}.")
        if len(self.mean) != len(self.std) or len(self.mean) not in (1, 3) or min(self.std) <= 0:
            raise InputError(f"Mean {self.mean} and std {self.std} need one or three values each, std above 0.")
        if not 0.25 <= self.crop <= 2 or self.interpolation.upper() not in Image.Resampling.__members__:
            raise InputError(f"Crop {self.crop} or interpolation '{self.interpolation}' is not usable.")

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Preprocess":
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**fields)

    def to_dict(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    def fit(self, image: Image.Image, resample: Image.Resampling | None = None) -> Image.Image:
        """Resize and crop, rounding as torchvision does so that the pixels equal those of its transforms."""
        resample = Image.Resampling[self.interpolation.upper()] if resample is None else resample
        height, width = self.size
        tall, wide = int(height / self.crop), int(width / self.crop)
        if not self.squash:
            if image.width * tall > image.height * wide:
                wide = int(tall * image.width / image.height)
            else:
                tall = int(wide * image.height / image.width)
        top, left = round((tall - height) / 2), round((wide - width) / 2)
        box = (left, top, left + width, top + height)
        if tall * wide <= 64 * height * width:
            return image.resize((wide, tall), resample).crop(box)
        # A long strip would grow to gigabytes before it was cropped.
        scale = np.tile([image.width / wide, image.height / tall], 2)
        return image.resize((width, height), resample, tuple(np.clip(box * scale, 0, image.size * 2)))

    def pixels(self, planes: list[Image.Image]) -> np.ndarray:
        """[channel, y, x] in 0..1, from one 8-bit image or from the float planes of a deeper one."""
        if planes[0].mode != "F":
            fitted = self.fit(planes[0].convert("L") if len(self.mean) == 1 else planes[0])
            values = np.atleast_3d(np.asarray(fitted)).transpose(2, 0, 1).astype(np.float32, order="C") / 255
        else:
            low, high = self.levels or (0, 65535)
            values = np.clip((np.stack([np.asarray(self.fit(plane)) for plane in planes]) - low) / (high - low), 0, 1)
            values = values.mean(0, keepdims=True) if len(self.mean) == 1 else values
        return np.broadcast_to(values, (len(self.mean), *self.size))

    def normalise(self, pixels: np.ndarray) -> np.ndarray:
        mean, std = np.array([self.mean, self.std], np.float32)[:, :, None, None]
        return ((pixels - mean) / std).astype(np.float32, copy=False)
