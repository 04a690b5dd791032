"""One frame of a file that holds several is named as in scan.dcm#3, which counts from 1."""

import re
from pathlib import Path
from typing import NamedTuple

NUMBERED = re.compile(r"(.+)#([1-9][0-9]{0,8})", re.DOTALL)


class Frame(NamedTuple):
    file: Path
    number: int | None
    """None for the whole file."""

    @classmethod
    def named(cls, path: str | Path) -> "Frame":
        match = NUMBERED.fullmatch(str(path))
        return cls(Path(match[1]), int(match[2])) if match else cls(Path(path), None)

    def __str__(self) -> str:
        return str(self.file) if self.number is None else f"{self.file}#{self.number}"

    def among(self, count: int) -> int:
        """Its place, from 0, in a file of `count` frames."""
        if self.number is None and count > 1:
            raise ValueError(f"it has {count} frames; name one, as in {self.file.name}#1")
        if (self.number or 1) > count:
            raise ValueError(f"it has no frame {self.number}, only {count}")
        return (self.number or 1) - 1


def in_order(path: str) -> tuple[str, int]:
    """A key for sorting paths, by which frame 2 comes before frame 10."""
    match = NUMBERED.fullmatch(path)
    return (match[1], int(match[2])) if match else (path, 0)
