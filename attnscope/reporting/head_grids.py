"""A figure for every head, as a shaded table of layers by heads."""

from collections.abc import Callable, Mapping

import numpy as np
from markupsafe import Markup

from attnscope.drawing.names import shortened
from attnscope.drawing.overlays import Head
from attnscope.reporting.markup import Cell, parts, shaded

LONGEST_NAME = 26


def grid(
    values: Mapping[str, np.ndarray],
    highest: float,
    link: Callable[[Head], str] = lambda head: "",
    chosen: Head | None = None,
    form: str = "z.2f",
) -> Markup:
    """`values` are [head] by layer. They are shaded from 0 to `highest`, and written in the `form`."""

    def cell(head: Head, value: float) -> Cell:
        text = format(value, form) if np.isfinite(value) else "–"
        return Cell(text, link(head), str(head), shaded("viridis", value / highest), head == chosen)

    rows = [
        [Cell(short, hint=layer), *(cell(Head(layer, n), value) for n, value in enumerate(heads.tolist()))]
        for (layer, heads), short in zip(values.items(), shortened(list(values), LONGEST_NAME), strict=True)
    ]
    return parts.grid("head →", [Cell(str(n)) for n in range(max(map(len, values.values())))], rows)
