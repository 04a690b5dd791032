"""What a model relies on, as interventions on held-out images measured it."""

from dataclasses import dataclass, field
from enum import StrEnum

from attnscope.intervals import Estimate


class CueKind(StrEnum):
    STAMP = "stamp"
    """A mark that was laid over many images of a class, such as a tag or a text."""
    PATCH = "patch"
    """One kind of place that a class's maps peak on, or a shape that recurs in its images."""
    PROPERTY = "property"
    """Of the whole image, such as its brightness."""


@dataclass(frozen=True)
class Effect:
    """The share of some images that the model puts in the cue's class: as they are, edited, and edited in vain."""

    before: float
    after: float
    control: float
    """After an edit of the same size that leaves the cue alone."""
    change: Estimate
    """How much further than the control the edit moves that share: down for erasing, and up for pasting."""
    pictures: list[bytes] = field(default_factory=list, repr=False)
    """JPEGs of a few of the images, each before and then after."""


@dataclass(frozen=True, kw_only=True)
class Cue:
    """Something that the model may tell a class by."""

    name: str
    """Such as "brightness" or "mark:dog". By this a user declares it to be the subject."""
    kind: CueKind
    label: int
    description: str
    share: float = 1.0
    """Of the class's held-out images that have it."""
    known_share: float = 1.0
    """Of those of its images that it was sought in."""
    erased: Effect | None = None
    """On those images."""
    pasted: Effect | None = None
    """On held-out images of other classes."""
    score_without: Estimate | None = None
    """The score once it is erased. None where the first few images showed no effect."""
    on_regions: float | None = None
    """The share of images in which a stamp or patch touches the user's mask or boxes."""
    box: tuple[float, ...] | None = None
    """The left, top, right and bottom of all the places of a stamp or patch, as shares of the model's input."""
    alone: float | None = None
    """The balanced accuracy with which a threshold on a property tells the class from the others."""
    may_be_subject: bool = False
    """Whether a property was found only where the subject is: in a part of the image, or in a texture that fills it."""
    is_processing: bool = False
    """Whether a property tells images that software made grey, or equalised, from those that it did not."""
    is_clear_cut: bool = False
    """Whether images have a property or lack it, with few in between."""
    parts: list[str] = field(default_factory=list)
    """The names of the properties that it changes together."""
    crops: list[bytes] = field(default_factory=list, repr=False)
    """JPEGs of a few examples."""
    images: list[str] = field(default_factory=list)
    """The ids of those examples."""
    sharers: list[int] = field(default_factory=list)
    """The other classes that have it, which count as its class in the effects."""


@dataclass(frozen=True)
class ClassSummary:
    label: int
    mean_map: list[list[float]] = field(repr=False)
    mean_picture: bytes = field(repr=False)


@dataclass(frozen=True)
class Reliance:
    """Of one step."""

    method: str = ""
    """The map that led to the patches."""
    score: Estimate | None = None
    """On the held-out images that were used, as they are."""
    classes: list[ClassSummary] = field(default_factory=list)
    cues: list[Cue] = field(default_factory=list)
    omission: str = ""
    """What was not tested, and why."""
