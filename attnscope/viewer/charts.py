"""The viewer's charts, as Vega-Lite, which follows the theme and reports clicks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import streamlit as st

from attnscope.drawing import series
from attnscope.metrics.table import title

Spec = dict[str, Any]


def _data(rows: list[dict[str, Any]]) -> Spec:
    return {"values": [{k: None if v != v else v for k, v in row.items()} for row in rows]}


def _number(field: str, **settings: Any) -> Spec:
    return {"field": field, "type": "quantitative", **settings}


def clickable(layers: list[Spec], fields: list[str], key: str, picked: Callable[[Spec], None], **spec: Any) -> None:
    """The last layer takes the clicks, and `picked` gets the `fields` of the mark that was clicked."""

    def changed() -> None:
        for point in st.session_state[key]["selection"]["pick"][:1]:
            picked(point)

    pick = {"params": [{"name": "pick", "select": {"type": "point", "fields": fields, "toggle": False}}]}
    chart = {"layer": [*layers[:-1], layers[-1] | pick], **spec}
    st.vega_lite_chart(chart, key=key, on_select=changed, width="content" if "width" in spec else "stretch")


def curve(panel: series.Panel, steps: np.ndarray, marks: dict[str, int]) -> None:
    # One row for each line, which the browser unfolds.
    rows = [
        {"step": steps.tolist(), "value": [x if x == x else None for x in values.tolist()], "images": name}
        for name, values in panel.lines.items()
    ]
    x = _number("step", scale={"nice": False}, axis={"tickMinStep": 1, "format": "d"}, title=None)
    colours = {"domain": list(panel.lines), "range": [series.SPLIT_COLOURS.get(n, "#3b82c4") for n in panel.lines]}
    lines = {
        "data": {"values": rows},
        "transform": [{"flatten": ["step", "value"]}],
        "mark": {"type": "line", "point": {"size": 14} if len(steps) <= 60 else False, "tooltip": True, "aria": False},
        "encoding": {
            "x": x,
            "y": _number("value", title=None),
            "color": {"field": "images", "scale": colours, "legend": {"orient": "bottom", "title": None, "offset": 4}},
        },
    }
    places = [
        {"step": step, "name": name, "y": -7 - 12 * number, "is_early": bool(step < steps.mean())}
        for number, (name, step) in enumerate(marks.items())
    ]
    label = {"type": "text", "color": "#888", "y": {"expr": "datum.y"}, "dx": {"expr": "datum.is_early ? 4 : -4"}}
    label["align"] = {"expr": "datum.is_early ? 'left' : 'right'"}
    milestones = [
        {"data": _data(places), "mark": {"type": "rule", "strokeDash": [4, 3], "color": "#888"}, "encoding": {"x": x}},
        {"data": _data(places), "mark": label, "encoding": {"x": x, "text": {"field": "name"}}},
    ]
    st.vega_lite_chart({"layer": [lines, *(milestones if marks else [])], "height": 230})


def load_early() -> None:
    """A hidden chart, so that the browser has the charts' code before a click needs it."""
    with st.container(key="hidden"):
        st.vega_lite_chart({"layer": [{"data": _data([{}]), "mark": "point"}]})


def head_grid(means: dict[str, np.ndarray], metric: str, picked: Callable[[Spec], None]) -> None:
    rows = [{"layer": k, "head": n, "value": v} for k, values in means.items() for n, v in enumerate(values.tolist())]
    scale = {"scheme": "viridis"} | ({"zero": True} if metric in ("entropy", "max_logit") else {"domain": [0, 1]})
    encoding = {
        "x": {"field": "head", "type": "ordinal", "axis": {"labelAngle": 0}},
        "y": {"field": "layer", "type": "ordinal", "sort": list(means), "title": None},
        "color": _number("value", scale=scale, title=title(metric)),
        "tooltip": [{"field": "layer"}, {"field": "head"}, _number("value", format=".3f")],
    }
    cells = {"data": _data(rows), "mark": {"type": "rect", "cursor": "pointer"}, "encoding": encoding}
    clickable([cells], ["layer", "head"], "head_grid", picked, height=max(18 * len(means) + 60, 400))


def triangle(points: list[Spec], picked: Callable[[Spec], None]) -> None:
    place = {
        "x": _number("x", axis=None, scale={"domain": [-0.1, 1.1], "nice": False}),
        "y": _number("y", axis=None, scale={"domain": [-0.08, 0.94], "nice": False}),
    }
    corners = [{"name": name, "x": x, "y": y} for name, (x, y) in series.CORNERS.items()]
    labels = [corner | {"y": corner["y"] + (0.04 if corner["y"] else -0.045)} for corner in corners]
    visible = {"scheme": {"name": "viridis", "extent": [0.2, 0.9]}}  # on both themes
    colour = {"color": _number("depth", scale=visible, title="Layer", legend={"format": "d", "tickMinStep": 1})}
    last = [point for point in points if point["step"] == points[-1]["step"]]
    details = [
        {"field": "layer"},
        {"field": "head"},
        *(_number(name, format=".3f") for name in ("scatter", "collapse")),
    ]
    layers = [
        {
            "data": _data(corners),
            "mark": {"type": "line", "interpolate": "linear-closed", "color": "#888", "strokeWidth": 1},
            "encoding": place,
        },
        {
            "data": _data(labels),
            "mark": {"type": "text", "color": "#888", "fontSize": 13},
            "encoding": place | {"text": {"field": "name"}},
        },
        {
            "data": _data(points),
            "mark": {"type": "line", "strokeWidth": 1, "opacity": 0.7},
            "encoding": place | colour | {"detail": {"field": "head"}, "order": _number("step")},
        },
        {
            "data": _data(last),
            "mark": {
                "type": "circle",
                "size": 70,
                "opacity": 1,
                "stroke": "#888",
                "strokeWidth": 0.7,
                "cursor": "pointer",
            },
            "encoding": place | colour | {"tooltip": details},
        },
    ]
    clickable(layers, ["layer", "head"], "triangle", picked, width=440, height=360)


def patches(
    image: str, size: tuple[int, int], grid: tuple[int, int], current: int, picked: Callable[[Spec], None]
) -> None:
    """An image, given as a data URI, under a grid of patches that can be clicked."""
    rows = [{"patch": n, "y": n // grid[1], "x": n % grid[1]} for n in range(grid[0] * grid[1])]
    behind = {"type": "image", "url": image, "x": 0, "y": 0, "align": "left", "baseline": "top", "aria": False}
    axis = {"type": "ordinal", "axis": None, "scale": {"padding": 0}}
    is_current = {"test": f"datum.patch == {current}"}
    cells = {
        "data": _data(rows),
        "mark": {"type": "rect", "fill": "transparent", "stroke": "#00ffc8", "cursor": "pointer"},
        "encoding": {
            "x": {"field": "x"} | axis,
            "y": {"field": "y"} | axis,
            "strokeWidth": {"condition": is_current | {"value": 3}, "value": 0.15},
        },
    }
    layers = [{"data": _data([{}]), "mark": behind | {"width": size[0], "height": size[1]}}, cells]
    clickable(layers, ["patch"], "patches", picked, width=size[0], height=size[1], autosize="pad", padding=0)
