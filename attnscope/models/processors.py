"""The image processors of the transformers library. They are called, and their settings are measured, not read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from attnscope.errors import ModelError
from attnscope.models.loaded import Loaded
from attnscope.schema.preprocess import SETTINGS, Preprocess
from attnscope.schema.run_info import Choice, SettingSource

BY_PROCESSOR = Choice(SettingSource.STATED, "by the model's own processor")
RAMP = 1024
"""The short side of the images that a processor is measured on."""
TILT = 16


@dataclass(frozen=True, eq=False)
class Processor:
    processor: Any

    def __call__(self, image: Image.Image) -> np.ndarray:
        """[channel, y, x]"""
        values = np.asarray(self.processor(images=image, return_tensors="pt")["pixel_values"][0].float())
        if values.ndim != 3:
            raise ModelError("This model's processor makes a list of patches of an image, which cannot be mapped.")
        return values


def saved_with(name: str) -> Any:
    """The processor in a model's folder or on the hub, or None."""
    import transformers

    try:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False) if name else None
    except (OSError, ValueError):
        return None


def _kept_share(process: Processor, black: float, white: float, is_wide: bool) -> tuple[float, tuple[int, ...]]:
    """How much of an oblong image's width is left, and the shape of the result."""
    size = (2 * RAMP, RAMP) if is_wide else (RAMP, 2 * RAMP)
    # The slope from top to bottom evens out the rounding to whole levels.
    levels = np.linspace(0, 255 - TILT, size[0], endpoint=False) + np.linspace(0, TILT, size[1])[:, None]
    values = process(Image.fromarray(levels.round().astype(np.uint8)).convert("RGB"))
    row = values[0].mean(0) / (white - black) * 255 / (255 - TILT)
    middle = slice(len(row) // 8, -(len(row) // 8) or None)
    return float(np.polyfit(np.arange(len(row))[middle], row[middle], 1)[0] * len(row)), values.shape


def _measured(process: Processor) -> tuple[Preprocess, bool]:
    """What a processor does, and whether it gives every image one size."""
    black, white, red = (process(Image.new("RGB", (RAMP, RAMP), colour)) for colour in ("black", "white", "red"))
    low, high = black.mean((1, 2), np.float64), white.mean((1, 2), np.float64)
    std = 1 / (high - low)
    (of_wide, wide), (of_tall, tall) = (_kept_share(process, low[0], high[0], is_wide) for is_wide in (True, False))
    resample = getattr(process.processor, "resample", None)
    described = Preprocess(
        size=black.shape[1:],
        mean=tuple(np.round(-low * std, 6).tolist()),
        std=tuple(np.round(std, 6).tolist()),
        crop=black.shape[2] / round(black.shape[2] / of_tall),
        interpolation="bicubic" if resample in (Image.Resampling.BICUBIC, None) else "bilinear",
        squash=wide == tall and abs(of_wide - of_tall) < 0.1,
        bgr=bool(len(red) == 3 and red[2].mean() - low[2] > red[0].mean() - low[0]),
    )
    return described, wide == tall


def with_processor(loaded: Loaded, processor: Any) -> Loaded:
    """As it is where `processor` is none for images."""
    processor = getattr(processor, "image_processor", processor)
    if not hasattr(processor, "preprocess"):
        return loaded
    preprocess, has_one_size = _measured(process := Processor(processor))
    choices = loaded.choices | {name: BY_PROCESSOR for name in SETTINGS if name not in ("levels", "orientation")}
    return replace(loaded, preprocess=preprocess, choices=choices, processor=process if has_one_size else None)
