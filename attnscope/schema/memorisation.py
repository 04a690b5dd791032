"""How much of the gap runs through attention, as freezing it measured."""

from dataclasses import dataclass, field

from attnscope.intervals import Estimate


@dataclass(frozen=True)
class Freezing:
    """The score that is lost once some attention is its mean over training images, whatever the image."""

    train_lost: float
    held_out_lost: float
    memorisation: Estimate
    """The first less the second: the part of the gap that goes."""


@dataclass(frozen=True)
class Memorisation:
    """Of one step. The parts do not add up to the whole."""

    whole: Freezing | None = None
    """With every layer frozen. None if nothing was measured."""
    layers: dict[str, Freezing] = field(default_factory=dict)
    heads: dict[str, list[Freezing]] = field(default_factory=dict)
    """For the layer that is named, and for more where there are many training images."""
    named: list[str] = field(default_factory=list)
    """The layer where the difference sits, and then any earlier ones that come as close to the largest figure."""
    train_images: int = 0
    held_out_images: int = 0
    is_of_attention: bool = True
    """False for a CNN. Its residual branches are frozen instead, its layers are stages, and none is named."""
    omission: str = ""
    """What was not measured, and why."""
