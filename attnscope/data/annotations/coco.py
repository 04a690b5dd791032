"""COCO: one JSON file for many images, with boxes, polygons and run-length masks in pixels."""

from collections import defaultdict
from pathlib import Path

import msgspec

from attnscope.data.annotations.files import Annotation, OtherFormat, numbers, read_text, stated_size
from attnscope.data.formats import MAX_PIXELS
from attnscope.schema.manifest import Box, Region

MAX_MEGABYTES = 1000


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | str | None = None
    height: float | str | None = None


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    """Height and width."""
    counts: list[int] | str


class _Object(msgspec.Struct):
    image_id: int | str
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | _RunLengths | None = None
    caption: str | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object]


def _parsed(path: Path) -> _File:
    text = read_text(path, MAX_MEGABYTES)
    try:
        return msgspec.json.decode(text, type=_File, strict=False)
    except msgspec.ValidationError as error:
        if '"images"' in text and '"annotations"' in text:
            raise ValueError(f"it does not fit the COCO format ({error})") from error
        raise OtherFormat("it is not a COCO file, which has 'images' and 'annotations'") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from error


def _decompressed(text: str) -> list[int]:
    """A character holds five bits of a signed number, and a sixth if more follow.

    From the fourth on, a number is the difference from the run before last.
    """
    runs, value, shift = list[int](), 0, 0
    for character in text:
        bits = ord(character) - ord("0")
        if not 0 <= bits < 64 or shift > 30:
            return []
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            value -= 1 << shift if bits & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value, shift = 0, 0
    return runs


def _runs(mask: _RunLengths, size: tuple[int, int], what: str) -> tuple[int, ...]:
    runs = _decompressed(mask.counts) if isinstance(mask.counts, str) else mask.counts
    height, width = mask.size
    if (width, height) != size or min(size) < 1:
        raise ValueError(f"{what} has a run-length mask of {width}×{height}, for an image of {size[0]}×{size[1]}")
    if width * height > MAX_PIXELS:
        raise ValueError(f"{what} has a run-length mask past the limit of {MAX_PIXELS:,} pixels")
    if sum(runs) != width * height or min(runs) < 0:
        raise ValueError(f"{what} has run lengths that do not fill {width}×{height} pixels")
    return tuple(runs)


def _polygons(segmentation: list[list[float] | float], what: str) -> list[tuple[float, ...]]:
    """Those with three corners or more. Some tools leave out the list around a single one."""
    parts = [part for part in segmentation if isinstance(part, list)]
    parts.append([value for value in segmentation if not isinstance(value, list)])
    if any(len(part) % 2 for part in parts):
        raise ValueError(f"{what} has a polygon with an odd number of coordinates")
    return [numbers(part, what) for part in parts if len(part) >= 6]


def _box(bbox: list[float] | None, what: str) -> Box:
    if not bbox or len(bbox) != 4 or min(bbox[2:]) < 0:
        raise ValueError(f"{what} has no polygon, and no bbox of left, top, width and height")
    left, top, width, height = numbers(bbox, what)
    return left, top, left + width, top + height


def _region(image: _Image, objects: list[_Object]) -> Region:
    """An object's box counts only where it has no outline."""
    size, what = stated_size(image.width, image.height), f"an annotation of {image.file_name}"
    boxes, polygons, masks = [], list[tuple[float, ...]](), []
    for one in objects:
        if isinstance(one.segmentation, _RunLengths):
            size = size or one.segmentation.size[::-1]
            masks.append(_runs(one.segmentation, size, what))
        elif outlines := _polygons(one.segmentation or [], what):
            polygons += outlines
        else:
            boxes.append(_box(one.bbox, what))
    return Region(boxes=tuple(boxes), polygons=tuple(polygons), run_lengths=tuple(masks), size=size)


def read(path: Path) -> list[Annotation]:
    """Objects of an image that the file does not list are kept, under a name that no image has."""
    parsed = _parsed(path)
    if parsed.annotations and all(one.caption is not None and not one.bbox for one in parsed.annotations):
        raise OtherFormat("it holds captions, and no regions")
    objects = defaultdict(list)
    for one in parsed.annotations:
        objects[str(one.image_id)].append(one)
    images: dict[str, _Image] = {}
    for image in parsed.images:
        if images.setdefault(str(image.id), image) != image:
            raise ValueError(f"two of its images have the id {image.id}")
    images |= {key: _Image(key, f"<image_id {key}>") for key in objects if key not in images}
    return [Annotation(path, (image.file_name,), _region(image, objects[key])) for key, image in images.items()]
