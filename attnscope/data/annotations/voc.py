"""Pascal VOC: an XML file for each image, in pixels that count from 1 and include both ends."""

from pathlib import Path
from xml.etree import ElementTree

from attnscope.data.annotations.files import Annotation, OtherFormat, numbers, read_text, stated_size
from attnscope.schema.manifest import Box, Region

MAX_MEGABYTES = 16


def _root(path: Path) -> ElementTree.Element:
    text = read_text(path, MAX_MEGABYTES)
    # Only a DOCTYPE can define entities. With a NUL, the parser might take the text for UTF-16 and find one after all.
    if "<!DOCTYPE" in text or "\0" in text:
        raise ValueError("it has a DOCTYPE or binary data, which are not read")
    try:
        return ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not well-formed XML ({error})") from error


def _box(element: ElementTree.Element, what: str) -> Box:
    x0, y0, x1, y1 = numbers((element.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")), what)
    return min(x0, x1) - 1, min(y0, y1) - 1, max(x0, x1), max(y0, y1)


def _polygon(element: ElementTree.Element, what: str) -> tuple[float, ...]:
    """Roboflow's <x1>, <y1>, <x2> and so on, as the centres of those pixels. Nothing for under three corners."""
    texts = {child.tag: child.text for child in element.iterfind("polygon/*")}
    if "x3" not in texts:
        return ()
    corners = range(1, (len(texts) + 1) // 2 + 1)
    return tuple(value - 0.5 for value in numbers((texts.get(f"{axis}{n}") for n in corners for axis in "xy"), what))


def read(path: Path) -> list[Annotation]:
    root = _root(path)
    if root.tag != "annotation":
        raise OtherFormat("it is not a Pascal VOC file, whose root is <annotation>")
    boxes, polygons = [], []
    for number, element in enumerate(root.iterfind("object"), 1):
        if polygon := _polygon(element, f"the <polygon> of object {number}"):
            polygons.append(polygon)
        else:
            boxes.append(_box(element, f"the <bndbox> of object {number}"))
    texts = (root.findtext(tag, "").strip() for tag in ("size/width", "size/height", "folder", "filename"))
    width, height, folder, name = texts
    region = Region(boxes=tuple(boxes), polygons=tuple(polygons), size=stated_size(width, height))
    # Files are often renamed after they were annotated, so what they say of themselves comes second.
    names = (path.stem, f"{folder}/{path.stem}", *([f"{folder}/{name}"] if name else []))
    return [Annotation(path, names, region)]
