"""What the user has chosen. It lives in the URL alone, so a new step, a reload, Back and a shared link all agree."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any
from urllib.parse import urlencode

import msgspec

type Query = dict[str, list[str]]
PARAMETERS = {"label": "class", "others": "with", "listing": "list"}
"""The fields that go by another name in the URL."""
DEPENDENTS = {
    "run": (
        "step", "split", "label", "said", "outcome", "finding", "image", "map", "layer", "head", "sort", "order",
        "patch_layer", "patch_head", "curve", "listing", "others",
    ),
    "page": ("finding", "image"),
    "split": ("image",),
    "layer": ("head",),
    "patch_layer": ("patch_head",),
    "sort": ("order",),
}  # fmt: skip
"""The choices that a change of each field takes back."""
KEEP_THE_SHEET = {"step", "map", "image", "patch_layer", "patch_head", "patch_x", "patch_y"}


@dataclass(frozen=True)
class Selection:
    """Everything is named as the run names it, and never by its place in a list. An empty field means the default."""

    run: str = ""
    page: str = ""
    step: int | None = None
    """None follows the last."""
    split: str = ""
    label: str = ""
    said: str = ""
    """The class that the model gave."""
    outcome: str = ""
    search: str = ""
    finding: str = ""
    image: str = ""
    """As `SplitImages.key` gives it."""
    map: str = ""
    layer: str = ""
    head: int | None = None
    sort: str = ""
    order: str = ""
    sheet: int | None = None
    patch_layer: str = ""
    patch_head: int | None = None
    patch_x: float | None = None
    """As a share of the image's width, which is the same place in layers with different grids."""
    patch_y: float | None = None
    metric: str = ""
    curve: str = ""
    listing: str = ""
    others: tuple[str, ...] | None = None
    """The runs to compare with. None leaves that to the page."""

    @classmethod
    def from_query(cls, query: Query) -> "Selection":
        """A value of the wrong type is left out."""
        found: dict[str, Any] = {}
        for field in fields(cls):
            if values := query.get(PARAMETERS.get(field.name, field.name)):
                given = list(dict.fromkeys(filter(None, values))) if field.name == "others" else values[-1]
                with suppress(msgspec.ValidationError):
                    found[field.name] = msgspec.convert(given, field.type, strict=False)
        return cls(**found)

    def query(self) -> Query:
        chosen = {PARAMETERS.get(name, name): x for name, x in vars(self).items() if x not in ("", None)}
        return {name: (list(x) or [""]) if isinstance(x, tuple) else [str(x)] for name, x in chosen.items()}

    def changed(self, **changes: Any) -> "Selection":
        """With `changes`, and without the choices that rested on what they replace."""
        different = {name for name, value in changes.items() if getattr(self, name) != value}
        dropped = [dependent for name in different for dependent in DEPENDENTS.get(name, ())]
        dropped += ["sheet"] if different - KEEP_THE_SHEET else []
        return replace(self, **{name: getattr(Selection, name) for name in dropped} | changes)

    def link(self, **changes: Any) -> str:
        """The relative address of this selection with `changes`."""
        return "?" + urlencode(self.changed(**changes).query(), doseq=True, errors="replace")

    def unfiltered(self) -> "Selection":
        """Without what narrows or orders a page: where a link starts that must show just what it counts."""
        return Selection(
            run=self.run, step=self.step, split=self.split, map=self.map, metric=self.metric, curve=self.curve,
            others=self.others,
        )  # fmt: skip
