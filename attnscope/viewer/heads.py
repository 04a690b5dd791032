"""Every head's metrics, memorisation and locality, and its path through the triangle."""

import numpy as np
import streamlit as st

from attnscope.drawing import series
from attnscope.drawing.overlays import Head
from attnscope.intervals import finite_mean
from attnscope.metrics.table import explain, title
from attnscope.reporting import head_grids
from attnscope.reporting.markup import Cell, parts, tiles
from attnscope.schema.capture import HEAD_METRICS
from attnscope.viewer import charts, runs
from attnscope.viewer.view import View

SHARE_COLOURS = {"scatter": "#17a2b8", "collapse": "#d63c3c", "selectivity": "#2e9e5b"}


@st.cache_resource(max_entries=16, show_spinner=False)
def _paths(_view: View, split: str, stamp: str) -> list[charts.Row]:
    return series.head_paths(_view.run, _view.capture)


def _figure(value: float) -> str:
    return f"{value:z.2f}" if np.isfinite(value) else "–"


def _course(view: View, points: list[charts.Row], head: Head) -> None:
    """The head's path again, as three curves. In the triangle it may lie under the others."""
    own = [point for point in points if (point["layer"], point["head"]) == head]
    if len(own) > 1:
        steps = np.array([point["step"] for point in own])
        lines = {name: (steps, np.array([point[name] for point in own])) for name in SHARE_COLOURS}
        st.html(charts.legend(SHARE_COLOURS))
        charts.curve("course", lines, SHARE_COLOURS, (), clickable=[])


def _one_head(view: View, head: Head, metric: str) -> None:
    images, link = view.images, view.selection.unfiltered().changed(layer=head.layer, head=head.number).link
    figures = (
        f"{title(x).lower()} {_figure(view.capture.head_means(x)[head.layer][head.number])}" for x in HEAD_METRICS
    )
    has_map = view.capture.layers[head.layer].maps is not None
    drawn = parts.row(tiles(images, images.examples(6), head, link), 126) if has_map else parts.text("It has no map.")
    everything = parts.links([Cell("All its images", link(page="Images", sort=metric))])
    st.html(parts.title(str(head)) + parts.aside(", ".join(figures).capitalize()) + drawn + everything)


def _memorisation(view: View, chosen: Head | None) -> None:
    section = head_grids.of_memorisation(view.run.memorisation(view.step), view.selection.link, chosen)
    if not section:
        last = view.step != view.steps[-1] and view.run.memorisation()
        section = parts.title("Memorisation") + parts.text("It is measured at the last step of a run that overfits.")
        section += parts.links([view.to_last_step()] if last else [])
    st.html(section)


def show(view: View) -> None:
    capture, controls = view.capture, view.controls
    if not (layers := capture.info.layers):
        st.info("This model has no attention heads. Its maps are under Images.")
        _memorisation(view, None)
        return
    with st.container(horizontal=True):
        metric = controls.box("Metric", "metric", HEAD_METRICS, "scatter", title)
        layer = controls.box("Follow a head of", "layer", ["", *layers], words=lambda name: name or "no layer")
        chosen = Head(layer, controls.box("Head", "head", range(layers[layer].heads))) if layer else None
    st.html(parts.aside(f"Means over {view.images.mapped_extent()}{view.at_step}, of all classes."))
    link = view.selection.unfiltered().link
    grid = head_grids.of_metric(capture, metric, link, chosen)
    with st.container(horizontal=True, gap="medium"):
        explanation = f"{explain(metric)} Click a head for its images."
        st.html(parts.heading(f"{title(metric)} by layer and head", explanation) + grid, width="content")
        if points := _paths(view, view.split, runs.step_stamp(view.run, view.step)):
            with st.container(width=410):
                explanation = "A dot is a head at this step, and its line is its past. Click one to follow it."
                st.html(parts.heading("Each head's path", explanation))
                charts.triangle(points, chosen)
    if chosen:
        _one_head(view, chosen, metric)
        _course(view, points, chosen)
    _memorisation(view, chosen)
    if locality := head_grids.of_locality(view.run, capture, link, chosen):
        st.html(locality)
    by_metric = {name: capture.head_means(name) for name in HEAD_METRICS}
    rows = [[name, *(_figure(float(finite_mean(x[name]))) for x in by_metric.values())] for name in layers]
    st.html(parts.title("By layer") + parts.table(["Layer", *map(title, by_metric)], rows))
