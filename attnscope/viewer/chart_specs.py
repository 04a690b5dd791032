"""What each kind of chart looks like. Altair is too slow for every click, so each is built once, without rows."""

from functools import cache
from typing import Any

import altair as alt
import pandas  # noqa: F401 (Altair would use it even while the preloading thread is half-way through importing it)

from attnscope.drawing.series import CORNERS

type Spec = dict[str, Any]
"""Vega-Lite, in layers that name their rows."""
GREY, BLUE, PINK = "#888", "#3b82c4", "#e9467b"
"""Each shows on both themes."""
DASHES = {"solid": [1, 0], "dashed": [6, 4], "dotted": [2, 3]}
PICK = "pick"


def _of(rows: str) -> alt.Chart:
    return alt.Chart(alt.NamedData(rows))


def _click_on(*fields: str) -> Any:
    return alt.selection_point(PICK, fields=list(fields), toggle=False, clear=False)


def _layered(*layers: Any, **size: Any) -> Spec:
    spec = alt.layer(*layers, **size).to_dict(validate=False)
    del spec["config"]  # Altair's default size
    return spec


@cache
def curve(has_dots: bool, height: int) -> Spec:
    """A row of "lines" holds a whole line, which the browser unfolds. "targets" are the steps that take clicks."""
    x = alt.X("step:Q", scale=alt.Scale(nice=False), axis=alt.Axis(tickMinStep=1, format="d"), title=None)
    colour = alt.Color("colour:N", scale=None)
    return _layered(
        _of("marks").mark_rule(strokeDash=alt.ExprRef("datum.dash"), strokeWidth=1.5).encode(x, colour),
        _of("lines")
        .transform_flatten(["step", "value"])
        .mark_line(point={"size": 14} if has_dots else False, aria=False)
        .encode(x, alt.Y("value:Q", title=None), colour, detail="line:N"),
        _of("targets")
        .mark_rule(strokeWidth=alt.ExprRef("datum.width"), opacity=0, cursor="pointer", aria=False)
        .encode(x, tooltip=["step:Q", "values:N"])
        .add_params(_click_on("step")),
        height=height,
    )


@cache
def triangle(is_dimmed: bool) -> Spec:
    """Every head's "paths" and last "dots", and over them the "chosen" head's path."""
    place = (
        alt.X("x:Q", axis=None, scale=alt.Scale(domain=[-0.1, 1.1], nice=False)),
        alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[-0.08, 0.94], nice=False)),
    )
    scheme = alt.Scale(scheme=alt.SchemeParams("viridis", extent=[0.2, 0.9]))  # which shows on both themes
    legend = alt.Legend(format="d", tickMinStep=1, tickCount=4, orient="top-right", direction="vertical")
    colour = alt.Color("depth:Q", scale=scheme, title="Layer", legend=legend)
    details = ["layer:N", "head:Q", "step:Q", *(alt.Tooltip(f"{name}:Q", format=".3f") for name in CORNERS)]
    return _layered(
        _of("corners").mark_line(interpolate="linear-closed", color=GREY, strokeWidth=1).encode(*place),
        _of("labels").mark_text(color=GREY, fontSize=13).encode(*place, text="name:N"),
        _of("paths")
        .mark_line(strokeWidth=1, opacity=0.2 if is_dimmed else 0.7, aria=False)
        .encode(*place, colour, detail="head:N", order="step:Q"),
        _of("dots")
        .mark_circle(size=70, opacity=0.35 if is_dimmed else 1, stroke=GREY, strokeWidth=0.7, cursor="pointer")
        .encode(*place, colour, tooltip=details)
        .add_params(_click_on("layer", "head")),
        _of("chosen").mark_line(color=PINK, strokeWidth=2.5).encode(*place, order="step:Q"),
        _of("chosen")
        .mark_circle(color=PINK, opacity=1, size=alt.ExprRef("datum.size"))
        .encode(*place, tooltip=details),
        width=400,
        height=340,
    )


def _diagonal() -> alt.Chart:
    return _of("diagonal").mark_line(color=GREY, strokeDash=DASHES["dotted"], strokeWidth=1).encode(x="x:Q", y="y:Q")


@cache
def calibration() -> Spec:
    titles = {"x": "how sure it claims to be", "y": "how often it is right"}
    shares: Spec = {"scale": alt.Scale(domain=[0, 1]), "axis": alt.Axis(format="%", tickCount=5)}
    encoding = (
        alt.X("x:Q", title=titles["x"], **shares),
        alt.Y("y:Q", title=titles["y"], **shares),
        alt.Size("answers:Q", legend=None, scale=alt.Scale(range=[20, 300])),
    )
    details = [*(alt.Tooltip(f"{axis}:Q", title=words, format=".0%") for axis, words in titles.items()), "answers:Q"]
    dots = _of("dots").mark_circle(color=BLUE, opacity=0.85).encode(*encoding, tooltip=details)
    return _layered(dots, _diagonal(), width=290, height=270)


@cache
def true_against_predicted() -> Spec:
    titles, scale = {"x": "the true value", "y": "the model's answer"}, alt.Scale(zero=False)
    encoding = (alt.X("x:Q", title=titles["x"], scale=scale), alt.Y("y:Q", title=titles["y"], scale=scale))
    details = ["name:N", *(alt.Tooltip(f"{axis}:Q", title=words, format=".4~g") for axis, words in titles.items())]
    dots = _of("dots").mark_circle(color=BLUE, opacity=0.6, size=40, cursor="pointer", aria=False)
    return _layered(
        dots.encode(*encoding, tooltip=details).add_params(_click_on("row")), _diagonal(), width=330, height=310
    )
