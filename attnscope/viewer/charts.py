"""Drawing the viewer's charts. They follow the theme, and a click on one changes the selection."""

import json
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, Literal, NamedTuple

import numpy as np
import streamlit as st
from markupsafe import Markup

from attnscope.drawing import series
from attnscope.drawing.overlays import Head
from attnscope.metrics.classification import Calibration
from attnscope.viewer import chart_specs
from attnscope.viewer.chart_specs import DASHES, GREY, PICK, Spec
from attnscope.viewer.controls import current, go

type Row = dict[str, Any]
MOST_DOTS, HEIGHT = 60, 190


class Mark(NamedTuple):
    """An upright line."""

    step: int
    colour: str = GREY
    style: str = "solid"
    """One of DASHES, which CSS knows by the same names."""


def _show(
    spec: Spec, rows: Mapping[str, list[Row]], name: str = "", changes: Callable[[Row], Row] | None = None
) -> None:
    """`changes` gives the selection's new fields, from those of the mark that was clicked."""
    spec = deepcopy(spec)
    for layer in spec["layer"]:  # As text, which Streamlit passes on without making a table of it.
        layer["data"] = {"values": json.dumps(rows.get(layer["data"]["name"], [])), "format": {"type": "json"}}
    width: Literal["content", "stretch"] = "content" if "width" in spec else "stretch"
    if changes is None:
        st.vega_lite_chart(spec, width=width)
        return
    key = f"{name} {hash(current())}"  # A chart that kept its last click would not report the same one again.

    def clicked() -> None:
        for point in st.session_state[key]["selection"].get(PICK) or ():
            go(**changes(point))

    st.vega_lite_chart(spec, key=key, on_select=clicked, width=width)


def load_early() -> None:
    """An empty chart, so that the browser has the charts' code before a click needs it."""
    _show(chart_specs.curve(True, HEIGHT), {})


def legend(lines: Mapping[str, str], marks: Mapping[str, Mark] | None = None) -> Markup:
    """For `lines` with their colours, and `marks`. Unlike a chart's own it wraps, and so is never cut off."""
    styles = {name: f"solid {colour}" for name, colour in lines.items()}
    styles |= {f"{name}: {mark.step}": f"{mark.style} {mark.colour}" for name, mark in (marks or {}).items()}
    entry = Markup('<span><i style="border-top: 2px {}"></i>{}</span>')
    entries = Markup().join(entry.format(style, name) for name, style in styles.items())
    return Markup('<div class="as-key">{}</div>').format(entries)


def curve(
    name: str,
    lines: Mapping[str, tuple[np.ndarray, np.ndarray]],
    colours: Mapping[str, str],
    marks: Iterable[Mark],
    clickable: list[int],
    height: int = HEIGHT,
) -> None:
    """Values over the steps.

    Args:
        name: Unlike any other chart's on the page.
        lines: By name, the steps and their values.
        colours: By the same names.
        marks: Upright lines.
        clickable: The steps that a click can choose. The last of them follows the run.
        height: In pixels.
    """
    known = {
        line: dict(zip(steps[np.isfinite(values)].tolist(), values[np.isfinite(values)].tolist(), strict=True))
        for line, (steps, values) in lines.items()
    }
    targets = series.spaced(clickable, MOST_DOTS)

    def target(step: int) -> Row:
        values = ", ".join(f"{line} {values[step]:.3g}" for line, values in known.items() if step in values)
        return {"step": step, "values": values, "width": min(240 / len(targets), 24)}

    def changes(point: Row) -> Row:
        return {"step": None if point["step"] == clickable[-1] else int(point["step"])}

    rows: dict[str, list[Row]] = {
        "lines": [
            {"line": k, "colour": colours[k], "step": list(x), "value": list(x.values())} for k, x in known.items()
        ],
        "marks": [{"step": mark.step, "colour": mark.colour, "dash": DASHES[mark.style]} for mark in marks],
        "targets": list(map(target, targets)),
    }
    has_dots = min(map(len, known.values())) <= MOST_DOTS
    _show(chart_specs.curve(has_dots, height), rows, name, changes if clickable else None)


def triangle(points: list[Row], chosen: Head | None) -> None:
    """The points of `series.head_paths`. A click on a head's dot picks its path out."""
    last, own = points[-1]["step"], [point for point in points if (point["layer"], point["head"]) == chosen]
    rows: dict[str, list[Row]] = {
        "corners": [{"x": x, "y": y} for x, y in series.CORNERS.values()],
        "labels": [{"name": name, "x": x, "y": y + (0.04 if y else -0.045)} for name, (x, y) in series.CORNERS.items()],
        "paths": points,
        "dots": [point for point in points if point["step"] == last],
        "chosen": [point | {"size": 110 if point["step"] == last else 25} for point in own],
    }
    _show(chart_specs.triangle(bool(own)), rows, "triangle", lambda x: {"layer": x["layer"], "head": int(x["head"])})


def _diagonal(low: float, high: float) -> list[Row]:
    return [{"x": low, "y": low}, {"x": high, "y": high}]


def calibration(bins: Calibration) -> None:
    dots = [{"x": x, "y": y, "answers": n} for x, y, n in zip(*(part.tolist() for part in bins), strict=True)]
    _show(chart_specs.calibration(), {"dots": dots, "diagonal": _diagonal(0, 1)})


def true_against_predicted(name: str, dots: list[Row], changes: Callable[[Row], Row]) -> None:
    """Each of `dots` has the true value as "x", the model's as "y", and the image's "row" and "name"."""
    values = [dot[axis] for dot in dots for axis in "xy"]
    rows = {"dots": dots, "diagonal": _diagonal(min(values), max(values))}
    _show(chart_specs.true_against_predicted(), rows, name, changes)
