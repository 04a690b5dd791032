"""From a decoded image to the pixels that a model sees."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from attnscope.errors import InputError
from attnscope.schema.planes import ALPHA, WINDOW, Window, on_white

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
MAX_SIDE = 4096
BLANK = 128 / 255
OPENCV_FILTERS = {"opencv": "INTER_LINEAR", "opencv-cubic": "INTER_CUBIC", "opencv-area": "INTER_AREA"}
"""Unlike Pillow's, the first two do not smooth an image that they shrink."""
INTERPOLATIONS = (*(name.lower() for name in Image.Resampling.__members__), *OPENCV_FILTERS)
Levels = tuple[float, float] | str
"""Black and white, or one of NAMED_LEVELS."""
NAMED_LEVELS = {"window": "each file's window, or else its range", "minmax": "each image's range"}


class Setting(NamedTuple):
    """A part of the preprocessing that is stated, guessed and reported as one."""

    fields: tuple[str, ...]
    flags: str


SETTINGS = {
    "size": Setting(("size",), "--size"),
    "resize": Setting(("squash",), "--resize"),
    "crop": Setting(("crop",), "--crop"),
    "interpolation": Setting(("interpolation",), "--interpolation"),
    "channels": Setting(("gray", "bgr", "bands"), "--gray or --bgr"),
    "normalisation": Setting(("mean", "std"), "--mean and --std"),
    "levels": Setting(("levels",), "--levels"),
    "orientation": Setting(("upright",), "--upright"),
    "transparency": Setting(("on_white",), "--on-white"),
}


def _listed(values: Any) -> str:
    return ",".join(f"{value:.4g}" if value % 1 else f"{value:.0f}" for value in values)


def per_channel(values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    """Red's, green's and blue's `values` for any number of `channels`. Further ones get their mean."""
    return (*values, *[round(sum(values) / len(values), 6)] * channels)[:channels]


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
    levels: Levels | None = None
    """The values of 16-bit and float files that become black and white."""
    gray: bool = False
    """Make the image grey, also where the model has three channels."""
    bgr: bool = False
    """Give the channels in OpenCV's order. `mean` and `std` are then in that order too."""
    upright: bool = True
    """Turn the image as its EXIF orientation says."""
    on_white: bool = False
    """Lay a transparent image on white, where the default drops its alpha channel."""
    bands: tuple[int, ...] | None = None
    """Which of a file's bands the model gets, counted from 1. By default all."""
    blank: tuple[float, ...] | None = None
    """A box that is then painted grey: its left, top, right and bottom, as shares of the sides."""

    def __post_init__(self) -> None:
        if len(self.size) != 2 or not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in self.size):
            raise InputError(f"The input size must be two whole numbers from 1 to {MAX_SIDE}, not {self.size}.")
        if len(self.mean) != len(self.std) or not self.mean or min(self.std) <= 0:
            raise InputError(f"Mean {self.mean} and std {self.std} need one value for each channel, std above 0.")
        if not 0.25 <= self.crop <= 2:
            raise InputError(f"The crop is the share of the image that is kept, from 0.25 to 2, not {self.crop}.")
        if self.interpolation.lower() not in INTERPOLATIONS:
            raise InputError(
                f"There is no interpolation '{self.interpolation}'. Choose from {', '.join(INTERPOLATIONS)}."
            )
        if self.levels and not (
            self.levels in NAMED_LEVELS
            if isinstance(self.levels, str)
            else len(self.levels) == 2 and self.levels[0] < self.levels[1]
        ):
            raise InputError(
                f"The levels are two numbers, black and then white, or {' or '.join(NAMED_LEVELS)}, not {self.levels}."
            )
        if self.bands and (min(self.bands) < 1 or len(self.bands) not in (1, len(self.mean))):
            raise InputError(
                f"--bands counts from 1, and names one for each of the model's {len(self.mean)} channels, "
                f"not {_listed(self.bands)}."
            )
        if (box := self.blank) and not (len(box) == 4 and 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1):
            raise InputError(f"--blank takes a left, top, right and bottom, as shares from 0 to 1, not {_listed(box)}.")

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Preprocess":
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**fields)

    def to_dict(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    @property
    def channels_in_words(self) -> str:
        if self.bands:
            return f"bands {_listed(self.bands)}"
        if len(self.mean) not in (1, 3):
            return f"{len(self.mean)} bands"
        return "grey" if self.gray or len(self.mean) == 1 else "BGR" if self.bgr else "RGB"

    @property
    def levels_in_words(self) -> str:
        if isinstance(self.levels, str):
            return NAMED_LEVELS[self.levels]
        return f"{self.levels[0]:g} to {self.levels[1]:g}" if self.levels else ""

    def as_flags(self, setting: str) -> str:
        """The flags of the command line that state one of SETTINGS as it is here."""
        colours = "--gray" if self.gray else "--bgr" if self.bgr else "--no-gray --no-bgr"
        return {
            "size": f"--size {'x'.join(map(str, dict.fromkeys(self.size)))}",
            "resize": f"--resize {'squash' if self.squash else 'crop'}",
            "crop": f"--crop {self.crop:.5g}",
            "interpolation": f"--interpolation {self.interpolation}",
            "channels": f"--bands {_listed(self.bands)}" if self.bands else colours,
            "normalisation": f"--mean={_listed(self.mean)} --std {_listed(self.std)}",
            "levels": f"--levels={self.levels if isinstance(self.levels, str) else _listed(self.levels or ())}",
            "orientation": "--upright" if self.upright else "--no-upright",
            "transparency": "--on-white" if self.on_white else "--no-on-white",
        }[setting]

    def differences(self, other: "Preprocess") -> list[str]:
        """The names in SETTINGS of those that differ."""
        return [name for name, x in SETTINGS.items() if any(getattr(self, f) != getattr(other, f) for f in x.fields)]

    def _resized(self, image: Image.Image, size: tuple[int, int], resample: Image.Resampling | None) -> Image.Image:
        if resample is not None or self.interpolation not in OPENCV_FILTERS:
            return image.resize(size, Image.Resampling[self.interpolation.upper()] if resample is None else resample)
        import cv2

        flag = getattr(cv2, OPENCV_FILTERS[self.interpolation])
        return Image.fromarray(cv2.resize(np.asarray(image), size, interpolation=flag))

    def fit(self, image: Image.Image, resample: Image.Resampling | None = None) -> Image.Image:
        """Resize and crop, rounding as torchvision does so that the pixels equal those of its transforms."""
        height, width = self.size
        # Rounded down as timm does, but a crop that is given to four digits still means its whole number of pixels.
        tall, wide = int(height / self.crop + 0.02), int(width / self.crop + 0.02)
        if not self.squash:
            if image.width * tall > image.height * wide:
                wide = int(tall * image.width / image.height)
            else:
                tall = int(wide * image.height / image.width)
        top, left = round((tall - height) / 2), round((wide - width) / 2)
        box = (left, top, left + width, top + height)
        if tall * wide <= 64 * height * width:
            return self._resized(image, (wide, tall), resample).crop(box)
        # A long strip would grow to gigabytes before it was cropped.
        scale = np.tile([image.width / wide, image.height / tall], 2)
        part = tuple(np.clip(box * scale, 0, image.size * 2))
        return image.resize((width, height), Image.Resampling.BILINEAR if resample is None else resample, part)

    def chosen(self, planes: list[Image.Image]) -> list[Image.Image]:
        """The planes that the model gets. Raises InputError where a band would be dropped or made up."""
        channels = len(self.mean)
        if planes[0].mode != "F":
            if channels in (1, 3) and not self.bands:
                return planes
            planes = list(planes[0].split())
        has = f"it has {len(planes)} bands or pages" if len(planes) > 1 else "it has one band"
        if self.bands:
            if max(self.bands) > len(planes):
                raise InputError(f"{has}, and --bands names band {max(self.bands)}")
            return [planes[band - 1] for band in self.bands]
        if len(planes) != channels and planes[-1].info.get(ALPHA):
            planes = planes[:-1]
        if len(planes) != channels and not {len(planes), channels} <= {1, 3}:
            way_out = "; choose with capture's --bands, or name slices in a list as FILE#1, FILE#2"
            raise InputError(f"{has}, and the model takes {channels}{way_out if len(planes) > channels else ''}")
        return planes

    def _window(self, planes: list[Image.Image]) -> Window:
        if not isinstance(self.levels, str):
            return Window(*(self.levels or (0, 65535)))
        if self.levels == "window" and (own := planes[0].info.get(WINDOW)):
            return own
        extremes = np.array([plane.getextrema() for plane in planes])
        return Window(float(extremes.min()), float(extremes.max()))

    def pixels(self, planes: list[Image.Image]) -> np.ndarray:
        """[channel, y, x] in 0..1 and in RGB order, from one 8-bit image or from the float planes of a deeper one."""
        is_gray, planes = self.gray or len(self.mean) == 1, self.chosen(planes)
        if planes[0].mode == "F":
            window = self._window(planes)
            shown = (Image.fromarray(window(np.asarray(plane))) for plane in planes)
            values = np.stack([np.asarray(self.fit(plane)) for plane in shown]).clip(0, 1)
        elif len(planes) > 1:
            values = np.stack([np.asarray(self.fit(plane), np.float32) for plane in planes]) / 255
        else:
            image = on_white(planes[0]) if self.on_white else planes[0]
            mode = "L" if is_gray else "RGB"
            fitted = self.fit(image if image.mode == mode else image.convert(mode))
            values = np.atleast_3d(np.asarray(fitted)).transpose(2, 0, 1).astype(np.float32, order="C") / 255
        values = values.mean(0, keepdims=True) if is_gray and len(values) > 1 else values
        if self.blank:
            left, top, right, bottom = np.multiply(self.blank, self.size[::-1] * 2)
            values[:, int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = BLANK
        return np.broadcast_to(values, (len(self.mean), *self.size))

    def normalise(self, pixels: np.ndarray) -> np.ndarray:
        mean, std = np.array([self.mean, self.std], np.float32)[:, :, None, None]
        return (((pixels[::-1] if self.bgr else pixels) - mean) / std).astype(np.float32, copy=False)
