"""YOLO: a text file for each image, with a line for each object, in fractions of the image's sides."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from attnscope.data.annotations.files import Annotation, OtherFormat, numbers, read_text
from attnscope.schema.manifest import Region

MAX_MEGABYTES = 16
CLASS_LIST = "classes.txt"
OVERHANG = 0.5
"""How far a shape may reach out of the image, as the corners of oriented boxes do."""
OBJECT_LINE = re.compile(r"^[ \t]*\d+(\.0*)?([ \t]+[-+.\deE]+){4}", re.MULTILINE)
POSE = re.compile(r"^kpt_shape\s*:", re.MULTILINE)


@lru_cache(maxsize=64)
def _is_declared_a_pose(folder: Path) -> bool:
    """Whether the data set's YAML file gives a shape of keypoints. Without visibility they look just like corners."""
    for home in (folder, *folder.parents[:2]):
        for file in (*home.glob("*.yaml"), *home.glob("*.yml")):
            with suppress(ValueError, OSError):
                if POSE.search(read_text(file, MAX_MEGABYTES)):
                    return True
    return False


def _has_keypoints(values: tuple[float, ...], is_pose: bool) -> bool:
    """Whether a box is followed by keypoints, as is plain where each has a visibility of 0, 1 or 2."""
    visibilities = values[6::3]
    is_flagged = len(values) % 3 == 1 and set(visibilities) <= {0, 1, 2}
    return len(values) > 5 and (is_pose or is_flagged)


def _coordinates(line: str, what: str, is_pose: bool) -> tuple[float, ...]:
    label, *values = line.split()
    if not re.fullmatch(r"\d+(\.0*)?", label):
        raise ValueError(f"{what} does not begin with a class number")
    found = numbers(values, what)
    if _has_keypoints(found, is_pose):
        found = found[:4]
    if len(found) not in (4, 5) and (len(found) < 6 or len(found) % 2):
        raise ValueError(f"{what} has {len(values)} values after its class; a box has 4, and a polygon 2 a corner")
    if min(found) < -OVERHANG or max(found) > 1 + OVERHANG:
        raise ValueError(f"{what} has {max(found, key=abs):g}, which is no fraction of the image's side")
    return found


def read(path: Path) -> list[Annotation]:
    text, boxes, polygons = read_text(path, MAX_MEGABYTES), [], []
    is_pose = _is_declared_a_pose(path.absolute().parent)
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            values = _coordinates(line, f"line {number}", is_pose)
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
