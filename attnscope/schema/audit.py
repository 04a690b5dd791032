"""What an audit of a set of images hands back."""

from dataclasses import dataclass, field

from attnscope.schema.findings import Finding


@dataclass(frozen=True)
class GiveAway:
    """A simple property that tells one class from all the others."""

    property: str
    label: str
    accuracy: float
    """The balanced accuracy of a rule on that property alone, on images that the rule has not seen."""
    inside: str
    """The class's usual values, in words."""
    outside: str
    """Those of the other images."""


@dataclass(frozen=True)
class AuditedImage:
    id: str = ""
    label: str = ""
    split: str = ""
    group: str = ""


@dataclass(frozen=True)
class Audit:
    """Each group is a list of paths. An image that is no file is named by its split and its place there."""

    splits: dict[str, int]
    """How many images of each were read."""
    duplicates: list[list[str]] = field(default_factory=list)
    """Copies of one picture: as it is, re-encoded, resized, brightened, flipped, rotated or cropped."""
    shots: list[list[str]] = field(default_factory=list)
    """Different pictures that seem to show one and the same thing, with their copies."""
    conflicts: list[list[str]] = field(default_factory=list)
    """Copies whose labels disagree."""
    leaks: list[list[str]] = field(default_factory=list)
    """Copies or shots in several splits or in several of the user's groups, and groups that are in several splits."""
    give_aways: list[GiveAway] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """Images that cannot be read, with the cause."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Other files and rows that were not looked at, with the cause."""
    findings: list[Finding] = field(default_factory=list)
    split_file: str | None = None
    """The clean split that was written, if one was asked for."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The images that are not in that file, with the cause."""
    images: dict[str, AuditedImage] = field(default_factory=dict)
    """By path, each image that is in one of the groups above."""

    def __repr__(self) -> str:
        found = ", ".join(finding.name for finding in self.findings) or "no findings"
        return f"<Audit of {sum(self.splits.values()):,} images: {found}>"
