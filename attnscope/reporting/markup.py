"""The HTML templates. Whatever is passed to one is escaped."""

from typing import Any

import jinja2

from attnscope.drawing import overlays


def _gradient() -> str:
    return ", ".join(f"#{bytes(colour).hex()}" for colour in overlays.palette()[::17])


def _printable(value: Any) -> Any:
    """File names need not be valid Unicode."""
    return value.encode(errors="replace").decode() if type(value) is str else value


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("attnscope.reporting"), autoescape=True, trim_blocks=True, finalize=_printable
)
templates.filters |= {"data_uri": overlays.data_uri, "picture": overlays.picture}
templates.globals |= {"zip": zip, "gradient": _gradient, "ticks": overlays.TICKS, "scale_label": overlays.SCALE_LABEL}
parts: Any = templates.get_template("parts.html").module
