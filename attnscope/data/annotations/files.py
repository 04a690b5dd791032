"""What the readers of all formats share."""

import codecs
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from attnscope.schema.manifest import Region

MAX_COORDINATE = 1e7


@dataclass(frozen=True, slots=True)
class Annotation:
    """The region that a file gives one image."""

    file: Path
    names: tuple[str, ...]
    """What the image may be called, the likeliest first. Each may have folders and a suffix."""
    region: Region


class OtherFormat(ValueError):
    """A file is not of the format that its suffix suggests. A plain ValueError says that it is, and is malformed."""


def read_text(path: Path, max_megabytes: int) -> str:
    if not path.is_file():
        raise ValueError("it is not a file that can be read")
    if path.stat().st_size > max_megabytes * 1e6:
        raise ValueError(f"it is past the limit of {max_megabytes:,} MB")
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def numbers(values: Iterable[str | float | None], what: str) -> tuple[float, ...]:
    found = []
    for value in values:
        try:
            number = math.nan if value is None else float(value)
        except ValueError:
            number = math.nan
        if not abs(number) <= MAX_COORDINATE:
            shown = "nothing" if value is None else f"'{str(value)[:20]}'"
            raise ValueError(f"{what} has {shown} where a coordinate should be")
        found.append(number)
    return tuple(found)


def stated_size(width: str | float | None, height: str | float | None) -> tuple[int, int] | None:
    """None where it is missing or 0, as some tools write it."""
    wide, tall = map(round, numbers((width or 0, height or 0), "an image's size"))
    return (wide, tall) if wide > 0 and tall > 0 else None
