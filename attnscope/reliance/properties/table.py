"""The properties of a whole image. A new one is a row in PROPERTIES."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from torch import Tensor

from attnscope.reliance.examples import Examples
from attnscope.reliance.properties import details, framing, tones


class Processing(NamedTuple):
    """A way to have a property that only software gives."""

    word: str
    traces: Callable[[Tensor], Tensor]
    """[image, trace]: whether pixels bear each."""


GREY, EQUALISED = Processing("grey", tones.is_grey), Processing("equalised", tones.is_equalised)


@dataclass(frozen=True)
class Property:
    measure: Callable[[Examples], Tensor]
    """[image, value]"""
    change: Callable[[Tensor, Tensor], Tensor]
    """Pixels whose measure has moved by about [image, value]."""
    noun: str
    words: tuple[str, ...] = ()
    """For images that have less of it, and more."""
    where: Literal["scene", "colours", "frame", "file"] = "scene"
    """What has it. An object's outline on a plain background changes what the frame seems to have."""
    bulk: Callable[[Examples], Tensor] | None = None
    """A duller measure that no small defect can sway, where one can sway `measure`."""
    processing: Processing | None = None

    @property
    def is_of_the_scene(self) -> bool:
        return self.where in ("scene", "colours")


PROPERTIES = {
    "sharpness": Property(details.sharpness, details.with_sharpness, "sharpness", ("more blurred", "sharper")),
    "noise": Property(details.noise, details.with_noise, "noise", ("smoother", "noisier")),
    "saturation": Property(
        tones.saturation,
        tones.with_saturation,
        "saturation",
        ("greyer", "more colourful"),
        "colours",
        processing=GREY,
    ),
    "contrast": Property(tones.contrast, tones.with_contrast, "contrast", ("flatter", "harder"), processing=EQUALISED),
    "colour": Property(
        tones.cast,
        tones.with_cast,
        "colour cast",
        where="colours",
        bulk=partial(tones.cast, ranks=tones.BULK),
        processing=GREY,
    ),
    "brightness": Property(
        tones.brightness,
        tones.with_brightness,
        "brightness",
        ("darker", "brighter"),
        bulk=partial(tones.brightness, ranks=tones.BULK),
        processing=EQUALISED,
    ),
    "vignette": Property(framing.vignette, framing.with_vignette, "light towards the edges", where="frame"),
    "border": Property(framing.border, framing.with_border, "border", ("darker there", "brighter there"), "frame"),
    "padding": Property(framing.padding, framing.with_padding, "padding", where="file"),
    "size": Property(framing.source_size, framing.with_source_size, "size as files", ("smaller", "larger"), "file"),
    "shape": Property(framing.source_shape, framing.with_source_shape, "shape as files", ("taller", "wider"), "file"),
}
