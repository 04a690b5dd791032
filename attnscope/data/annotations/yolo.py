"""YOLO: a text file for each image, with a line for each object, in fractions of the image's sides."""

import re
from pathlib import Path

from attnscope.data.annotations.files import Annotation, OtherFormat, numbers, read_text
from attnscope.schema.manifest import Region

MAX_MEGABYTES = 16
CLASS_LIST = "classes.txt"
OVERHANG = 0.5
"""How far a shape may reach out of the image, as the corners of oriented boxes do."""
OBJECT_LINE = re.compile(r"^[ \t]*\d+(\.0*)?([ \t]+[-+.\deE]+){4}", re.MULTILINE)


def _coordinates(line: str, what: str) -> tuple[float, ...]:
    label, *values = line.split()
    if not re.fullmatch(r"\d+(\.0*)?", label):
        raise ValueError(f"{what} does not begin with a class number")
    if len(values) not in (4, 5) and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"{what} has {len(values)} values after its class; a box has 4, and a polygon 2 a corner")
    found = numbers(values, what)
    if min(found) < -OVERHANG or max(found) > 1 + OVERHANG:
        raise ValueError(f"{what} has {max(found, key=abs):g}, which is no fraction of the image's side")
    return found


def read(path: Path) -> list[Annotation]:
    text, boxes, polygons = read_text(path, MAX_MEGABYTES), [], []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            values = _coordinates(line, f"line {number}")
        except ValueError as error:
            if OBJECT_LINE.search(text):
                raise
            raise OtherFormat(f"it is not a YOLO file: {error}") from error
        if len(values) >= 6:
            polygons.append(values)
            continue
        x, y, width, height = values[:4]  # A detector adds its confidence.
        if min(width, height) < 0:
            raise ValueError(f"line {number} has a box of negative size")
        boxes.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    return [Annotation(path, (path.stem,), Region(boxes=tuple(boxes), polygons=tuple(polygons), size=(1, 1)))]
