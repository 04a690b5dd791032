"""The list of a job's images, with all that is known of each before a model sees it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from attnscope.tasks import Target
from attnscope.tasks.classification import class_number

SPLITS = ("val", "test", "all", "train", "other")
"""Held-out images first."""
HELD_OUT = SPLITS[:2]
type Box = tuple[float, float, float, float]
MOST_NAME_PARTS = 8


def short_name(file: str, parts: int = 2) -> str:
    """A file's folder and name, which tell a person the image and not where the data lies."""
    return "/".join(re.split("/" if "/" in file else r"\\", file)[-parts:])


def distinct_names(files: Sequence[str]) -> list[str]:
    """Short names, with as many more folders as it takes to tell the files apart."""
    for parts in range(2, MOST_NAME_PARTS + 1):
        if len(set(names := [short_name(file, parts) for file in files])) == len(set(files)):
            break
    return names


@dataclass(frozen=True, slots=True)
class Region:
    """Where the subject of an image is: on a mask, or in any of some shapes."""

    mask: str = ""
    """The path of a mask file."""
    boxes: tuple[Box, ...] = ()
    """Left, top, right and bottom, in pixels from the upright image's top left corner."""
    polygons: tuple[tuple[float, ...], ...] = ()
    """The x and y of each corner in turn, in the same pixels."""
    run_lengths: tuple[tuple[int, ...], ...] = ()
    """Masks as COCO has them: how many pixels are off and on in turn, column by column."""
    size: tuple[int, int] | None = None
    """The width and height that the shapes were drawn at, by default the image's. (1, 1) makes them fractions."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One image."""

    path: str = ""
    """Empty for an image that is not a file."""
    target: Target = None
    split: str = "all"
    group: str = ""
    """The patient, part or batch. All images of one group belong in one split."""
    region: Region | None = None
    id: str = ""
    """A digest of the image's content. Empty until the image has been read."""


@dataclass(frozen=True)
class Manifest:
    """Images in a fixed order."""

    samples: Sequence[Sample]
    classes: Sequence[str] = ()
    """The names that class numbers among the targets stand for, where the data says."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Files that are not used, with the cause."""
    name: str = field(default="", compare=False)
    """Of the folder or list, for naming a run."""

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @property
    def targets(self) -> list[Target]:
        return [sample.target for sample in self.samples]

    def target_name(self, target: Target) -> str:
        """A target as the user would write it."""
        if (number := class_number(target)) >= 0:
            return self.classes[number] if number < len(self.classes) else str(number)
        values = () if target is None else target if isinstance(target, tuple) else (target,)
        return ", ".join(x if isinstance(x, str) else f"{x:g}" for x in values)

    @property
    def target_names(self) -> list[str]:
        return [self.target_name(sample.target) for sample in self.samples]

    def take(self, rows: Iterable[int]) -> "Manifest":
        return replace(self, samples=[self.samples[row] for row in rows])

    def rows_by_split(self) -> dict[str, list[int]]:
        """Held-out images first."""
        rows = defaultdict(list)
        for row, sample in enumerate(self.samples):
            rows[sample.split].append(row)
        return {split: rows[split] for split in SPLITS if split in rows}

    def digest(self) -> str:
        """Changes with any image's content, target, split or place in the order, and not with its name."""
        facts = [(sample.id, self.target_name(sample.target), sample.split) for sample in self.samples]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]
