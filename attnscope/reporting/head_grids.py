"""Figures for every head, as shaded tables of layers by heads."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from markupsafe import Markup

from attnscope.diagnosis import locality, memorised
from attnscope.drawing import overlays
from attnscope.drawing.names import shortened
from attnscope.drawing.overlays import Head
from attnscope.metrics.table import explain, title
from attnscope.reporting import layer_tables
from attnscope.reporting.markup import Cell, Link, no_link, parts
from attnscope.schema.capture import Capture
from attnscope.schema.memorisation import Memorisation
from attnscope.store.reader import Run

LONGEST_NAME = 26
UNBOUNDED = ("entropy", "max_logit")
"""Other metrics are shaded from 0 to 1."""


def _shaded(level: float) -> str:
    """A cell's style for a `level` from 0 to 1, with text that stays legible."""
    if not np.isfinite(level):
        return ""
    colour = overlays.palette("viridis")[round(255 * min(max(level, 0), 1))]
    return f"background: #{bytes(colour).hex()}; color: {'#000' if level > 0.6 else '#fff'}"


def _grid(
    values: Mapping[str, np.ndarray],
    highest: float,
    link: Callable[[Head], str],
    chosen: Head | None = None,
    form: str = "z.2f",
    unit: str = "head",
) -> Markup:
    """`values` are [head] by layer. They are shaded from 0 to `highest`, and written in the `form`."""

    def cell(head: Head, value: float) -> Cell:
        text = format(value, form) if np.isfinite(value) else "–"
        return Cell(text, link(head), f"{head.layer} {unit} {head.number}", _shaded(value / highest), head == chosen)

    rows = [
        [Cell(short, hint=layer), *(cell(Head(layer, n), value) for n, value in enumerate(heads.tolist()))]
        for (layer, heads), short in zip(values.items(), shortened(list(values), LONGEST_NAME), strict=True)
    ]
    return parts.grid(f"{unit} →", [Cell(str(n)) for n in range(max(map(len, values.values())))], rows)


def of_metric(capture: Capture, metric: str, link: Link = no_link, chosen: Head | None = None) -> Markup:
    """Each head leads to its images, sorted by the `metric`."""
    means = capture.head_means(metric)
    highest = float(np.fmax.reduce(np.concatenate([[1e-6], *means.values()]))) if metric in UNBOUNDED else 1.0
    return _grid(means, highest, lambda x: link(page="Images", layer=x.layer, head=x.number, sort=metric), chosen)


def side_by_side(capture: Capture, metrics: tuple[str, ...]) -> Markup:
    return parts.abreast(parts.heading(title(name), explain(name)) + of_metric(capture, name) for name in metrics)


def of_locality(run: Run, capture: Capture, link: Link = no_link, chosen: Head | None = None) -> Markup:
    """Beside its value at step 0 and a pretrained ViT's. Nothing where it was not measured."""
    means = capture.head_means("locality")
    if not any(np.isfinite(heads).any() for heads in means.values()):
        return Markup()
    captures = [capture]
    with run.noting_damage():
        captures += [run.load(0, capture.split)] if capture.step > 0 and 0 in run.steps else []
    blocks = [
        parts.aside(f"At step {x.step}" if len(run.steps) > 1 else "This model")
        + of_metric(x, "locality", link if x is capture else partial(link, step=x.step), chosen)
        for x in captures
    ]
    rows = [
        [Cell(name), Cell(f"{value:z.2f}", style=_shaded(value))]
        for name, value in zip(shortened(list(means), LONGEST_NAME), locality.of_pretrained(len(means)), strict=True)
    ]
    blocks.append(parts.aside("A pretrained ViT, at the same depth") + parts.grid("", [Cell("mean")], rows))
    return parts.title("Locality") + parts.aside(explain("locality")) + parts.abreast(blocks)


def of_memorisation(found: Memorisation | None, link: Link = no_link, chosen: Head | None = None) -> Markup:
    """By layer and head, or by stage and block. Nothing where it was not measured."""
    if not (sentences := list(filter(None, memorised.sentences(found)))) or found is None:
        return Markup()
    blocks = []
    if table := layer_tables.of_memorisation(found):
        columns, rows = table
        blocks.append(parts.table(columns[:-1], [row[:-1] for row in rows]))  # The grid has its last column.
    if points := {name: 100 * np.array([x.memorisation.mean for x in heads]) for name, heads in found.heads.items()}:
        unit, link = ("head", link) if found.is_of_attention else ("block", no_link)
        highest = max(1, *(100 * x.memorisation.mean for x in found.layers.values()), *map(max, points.values()))
        grid = _grid(points, highest, lambda x: link(page="Heads", layer=x.layer, head=x.number), chosen, "z.0f", unit)
        blocks.append(parts.aside(f"Points of the gap that go when one {unit} is frozen") + grid)
    return parts.title("Memorisation") + parts.text(" ".join(sentences)) + parts.abreast(blocks)
