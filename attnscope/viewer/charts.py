"""The viewer's charts. They follow the theme, and a click on one changes the selection."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import streamlit as st
from markupsafe import Markup

from attnscope.drawing import series
from attnscope.drawing.overlays import Head
from attnscope.metrics.classification import Calibration
from attnscope.viewer.controls import current, go

Row = dict[str, Any]
GREY, BLUE, PINK = "#888", "#3b82c4", "#e9467b"
"""Each shows on both themes."""
DASHES = {"solid": [1, 0], "dashed": [6, 4], "dotted": [2, 3]}
MOST_DOTS = 60


class Mark(NamedTuple):
    step: int
    colour: str
    style: str
    """One of DASHES, which CSS knows by the same names."""


def _of(rows: list[Row]) -> alt.Chart:
    """As one text, which Altair and Streamlit pass on without walking through it."""
    return alt.Chart(alt.Data(values=json.dumps(rows), format={"type": "json"}))


def _click_on(*fields: str) -> Any:
    return alt.selection_point("pick", fields=list(fields), toggle=False, clear=False)


def _show(chart: Any, name: str = "", changes: Callable[[Row], Row] | None = None, width: Any = "stretch") -> None:
    """`changes` gives the selection's new fields, from those of the mark that was clicked."""
    spec = chart.to_dict(validate=False)
    del spec["config"]  # Altair's default size
    if changes is None:
        st.vega_lite_chart(spec, width=width)
        return
    key = f"{name} {hash(current())}"  # A chart that kept its last click would not report the same one again.

    def clicked() -> None:
        for point in st.session_state[key]["selection"].get("pick") or ():
            go(**changes(point))

    st.vega_lite_chart(spec, key=key, on_select=clicked, width=width)


def legend(lines: Mapping[str, str], marks: Mapping[str, Mark] | None = None) -> Markup:
    """For `lines` with their colours, and `marks`. Unlike a chart's own it wraps, and so is never cut off."""
    styles = {name: f"solid {colour}" for name, colour in lines.items()}
    styles |= {f"{name}: {mark.step}": f"{mark.style} {mark.colour}" for name, mark in (marks or {}).items()}
    entry = Markup('<span><i style="border-top: 2px {}"></i>{}</span>')
    return Markup('<div class="as-key">{}</div>').format(
        Markup().join(entry.format(x, name) for name, x in styles.items())
    )


def load_early() -> None:
    """An empty chart, so that the browser has the charts' code before a click needs it."""
    _show(alt.layer(_of([]).mark_point(), _diagonal(0, 1)))


def curve(
    name: str,
    lines: Mapping[str, tuple[np.ndarray, np.ndarray]],
    colours: Mapping[str, str],
    marks: Iterable[Mark],
    clickable: list[int],
    height: int = 190,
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
    rows = [  # One for each line, which the browser unfolds.
        {"line": line, "step": steps[np.isfinite(values)].tolist(), "value": values[np.isfinite(values)].tolist()}
        for line, (steps, values) in lines.items()
    ]
    x = alt.X("step:Q", scale=alt.Scale(nice=False), axis=alt.Axis(tickMinStep=1, format="d"), title=None)
    colour = alt.Color("line:N", scale=alt.Scale(domain=list(colours), range=list(colours.values())), legend=None)
    dots = {"size": 14} if max(len(row["step"]) for row in rows) <= MOST_DOTS else False
    layers = [
        _of([{"step": mark.step, "colour": mark.colour, "dash": DASHES[mark.style]} for mark in marks])
        .mark_rule(color=alt.ExprRef("datum.colour"), strokeDash=alt.ExprRef("datum.dash"), strokeWidth=1.5)
        .encode(x),
        _of(rows)
        .transform_flatten(["step", "value"])
        .mark_line(point=dots, aria=False)
        .encode(x, alt.Y("value:Q", title=None), colour),
    ]
    known = {line: dict(zip(steps.tolist(), values.tolist(), strict=True)) for line, (steps, values) in lines.items()}

    def hint(step: int) -> str:
        return ", ".join(f"{line} {x[step]:.3g}" for line, x in known.items() if np.isfinite(x.get(step, np.nan)))

    if hints := [{"step": step, "values": hint(step)} for step in series.spaced(clickable, MOST_DOTS)]:
        targets = _of(hints).mark_rule(strokeWidth=min(240 / len(hints), 24), opacity=0, cursor="pointer", aria=False)
        layers.append(targets.encode(x, tooltip=["step:Q", "values:N"]).add_params(_click_on("step")))

    def changes(point: Row) -> Row:
        return {"step": None if point["step"] == clickable[-1] else int(point["step"])}

    _show(alt.layer(*layers, height=height), name, changes if clickable else None)


def triangle(points: list[Row], chosen: Head | None) -> None:
    """The points of `series.head_paths`. A click on a head's dot picks its path out."""
    place = (
        alt.X("x:Q", axis=None, scale=alt.Scale(domain=[-0.1, 1.1], nice=False)),
        alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[-0.08, 0.94], nice=False)),
    )
    corners = [{"name": name, "x": x, "y": y} for name, (x, y) in series.CORNERS.items()]
    labels = [{"name": name, "x": x, "y": y + (0.04 if y else -0.045)} for name, (x, y) in series.CORNERS.items()]
    scheme = alt.Scale(scheme=alt.SchemeParams("viridis", extent=[0.2, 0.9]))  # which shows on both themes
    ramp = alt.Legend(
        type="gradient",
        direction="vertical",
        format="d",
        tickMinStep=1,
        orient="top-right",
        gradientLength=70,
        offset=0,
    )
    colour = alt.Color("depth:Q", scale=scheme, title="Layer", legend=ramp)
    own = [point for point in points if (point["layer"], point["head"]) == chosen]
    details = ["layer:N", "head:Q", "step:Q", *(alt.Tooltip(f"{name}:Q", format=".3f") for name in series.CORNERS)]
    chart = alt.layer(
        _of(corners).mark_line(interpolate="linear-closed", color=GREY, strokeWidth=1).encode(*place),
        _of(labels).mark_text(color=GREY, fontSize=13).encode(*place, text="name:N"),
        _of(points)
        .mark_line(strokeWidth=1, opacity=0.2 if own else 0.7, aria=False)
        .encode(*place, colour, detail="head:N", order="step:Q"),
        _of([point for point in points if point["step"] == points[-1]["step"]])
        .mark_circle(size=70, opacity=0.35 if own else 1, stroke=GREY, strokeWidth=0.7, cursor="pointer")
        .encode(*place, colour, tooltip=details)
        .add_params(_click_on("layer", "head")),
        _of(own).mark_line(color=PINK, strokeWidth=2.5).encode(*place, order="step:Q"),
        _of(own).mark_circle(color=PINK, opacity=1, size=alt.ExprRef(f"datum.step == {points[-1]['step']} ? 110 : 25"))
        .encode(*place, tooltip=details),
        width=400,
        height=340,
    )  # fmt: skip
    _show(chart, "triangle", lambda point: {"layer": point["layer"], "head": int(point["head"])}, "content")


def _diagonal(low: float, high: float) -> alt.Chart:
    ends = [{"x": low, "y": low}, {"x": high, "y": high}]
    return _of(ends).mark_line(color=GREY, strokeDash=DASHES["dotted"], strokeWidth=1).encode(x="x:Q", y="y:Q")


def calibration(bins: Calibration) -> None:
    rows = [{"x": x, "y": y, "answers": n} for x, y, n in zip(*(part.tolist() for part in bins), strict=True)]
    titles = {"x": "how sure it claims to be", "y": "how often it is right"}
    shares: Row = {"scale": alt.Scale(domain=[0, 1]), "axis": alt.Axis(format="%", tickCount=5)}
    dots = _of(rows).mark_circle(color=BLUE, opacity=0.85).encode(
        alt.X("x:Q", title=titles["x"], **shares),
        alt.Y("y:Q", title=titles["y"], **shares),
        alt.Size("answers:Q", legend=None, scale=alt.Scale(range=[20, 300])),
        tooltip=[*(alt.Tooltip(f"{name}:Q", title=x, format=".0%") for name, x in titles.items()), "answers:Q"],
    )  # fmt: skip
    _show(alt.layer(dots, _diagonal(0, 1), width=290, height=270), width="content")


def true_against_predicted(name: str, rows: list[Row], changes: Callable[[Row], Row]) -> None:
    """Each of `rows` has the true value as "x", the model's as "y", and the image's "row" and "name"."""
    values = [row[axis] for row in rows for axis in "xy"]
    titles = {"x": "the true value", "y": "the model's answer"}
    scale = alt.Scale(zero=False)
    dots = _of(rows).mark_circle(color=BLUE, opacity=0.6, size=40, cursor="pointer", aria=False).encode(
        alt.X("x:Q", title=titles["x"], scale=scale),
        alt.Y("y:Q", title=titles["y"], scale=scale),
        tooltip=["name:N", *(alt.Tooltip(f"{axis}:Q", title=x, format=".4~g") for axis, x in titles.items())],
    )  # fmt: skip
    chart = alt.layer(dots.add_params(_click_on("row")), _diagonal(min(values), max(values)), width=330, height=310)
    _show(chart, name, changes, "content")
