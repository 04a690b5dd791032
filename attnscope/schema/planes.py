"""A decoded image is a list of planes: one RGB or RGBA image, or else a float image for each band."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

WINDOW = "attnscope.window"
"""In a float plane's `info`: the `Window` that its file states."""
ALPHA = "attnscope.alpha"
"""In the last float plane's `info`: whether its file calls it transparency."""


def on_white(image: Image.Image) -> Image.Image:
    """An RGBA image laid on white. Any other is returned as it is."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image) if image.mode == "RGBA" else image


@dataclass(frozen=True, eq=False)
class Window:
    """The values that become black and white."""

    low: float
    high: float
    table: np.ndarray | None = None
    """The brightness at even steps from `low` to `high`, where it does not rise in a straight line."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """In 0..1."""
        shares = (values.clip(self.low, self.high) - self.low) / ((self.high - self.low) or 1)
        return shares if self.table is None else self.table[np.rint(shares * (len(self.table) - 1)).astype(int)]

    def mirrored(self, ends: float) -> "Window":
        """The window that shows `ends - values` as the negative of what this one shows of `values`."""
        return Window(ends - self.high, ends - self.low, None if self.table is None else 1 - self.table[::-1])


def float_planes(bands: np.ndarray) -> list[Image.Image]:
    """From [band, y, x]. What is not finite becomes its band's lowest value."""
    planes = []
    for band in bands:
        with np.errstate(over="ignore"):
            values = np.array(band, np.float32, order="C")
        finite = np.isfinite(values)
        values[~finite] = values[finite].min() if finite.any() else 0
        planes.append(Image.fromarray(values))
    return planes
