"""The HTML templates, and the tiles and cells that they take. Whatever is passed to one is escaped."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup
from PIL import Image

from attnscope.drawing import overlays
from attnscope.drawing.split_images import Rows, SplitImages
from attnscope.schema.findings import Picture

type Link = Callable[..., str]
"""From some fields of the viewer's selection to the address that shows them."""


def no_link(**fields: object) -> str:
    """For a page that stands alone."""
    return ""


class Tile(NamedTuple):
    image: Image.Image | bytes | None
    """Bytes are a JPEG."""
    caption: str = ""
    name: str = ""
    href: str = ""


class Cell(NamedTuple):
    """Of a table, where plain text will not do."""

    text: str
    href: str = ""
    hint: str = ""
    """Shown on hovering."""
    style: str = ""
    is_chosen: bool = False


def tiles(images: SplitImages, rows: Rows, shown: overlays.Shown, link: Link = no_link) -> list[Tile]:
    """Each image with its name and the model's answer. A map that is lacking, or of another class, is named."""
    return [
        Tile(
            picture,
            images.caption(row) + (f" ({remark})" if (remark := images.map_remark(row, shown)) else ""),
            images.table.image_name(row),
            link(page="Images", split=images.capture.split, image=images.key(row)),
        )
        for row, picture in zip(rows, images.draw(rows, shown), strict=True)
    ]


def map_tiles(images: SplitImages, rows: Rows, method: str) -> list[Tile]:
    """The maps alone, to go with the `tiles` of the bare images."""
    drawn = zip(rows, images.draw(rows, method), strict=True)
    return [Tile(picture, images.map_remark(row, method)) for row, picture in drawn]


def picture_rows(rows: Mapping[str, Sequence[Picture]], width: int) -> Markup:
    """Each under its sentence."""
    return Markup().join(
        parts.together(parts.text(words) + parts.row([Tile(*x) for x in row], width)) for words, row in rows.items()
    )


def _gradient() -> str:
    return ", ".join(f"#{bytes(colour).hex()}" for colour in overlays.palette()[::17])


def _printable(value: Any) -> Any:
    """File names need not be valid Unicode."""
    return value.encode(errors="replace").decode() if type(value) is str else value


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("attnscope.reporting"), autoescape=True, trim_blocks=True, finalize=_printable
)
templates.filters["data_uri"] = overlays.data_uri
templates.globals |= {"gradient": _gradient, "ticks": overlays.TICKS, "scale_label": overlays.SCALE_LABEL}
parts: Any = templates.get_template("parts.html").module
