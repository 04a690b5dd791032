"""Every head's metrics, and its path through the triangle."""

from typing import Any

import streamlit as st

from attnscope.drawing import series
from attnscope.metrics.table import explain, title
from attnscope.reporting.markup import parts
from attnscope.schema.capture import HEAD_METRICS
from attnscope.viewer import charts
from attnscope.viewer.selection import View, choose, go


def show(view: View) -> None:
    capture = view.capture
    if not capture.layers:
        st.info("This model has no attention heads. Its Grad-CAM is under Images.")
        return
    metric = choose(st.selectbox, "Metric", "metric", HEAD_METRICS, "scatter", format_func=title, width=220)

    def picked(point: dict[str, Any]) -> None:
        go(page="Images", layer=point["layer"], head=point["head"], sort=metric, image=None, sheet=None)

    left, right = st.columns(2)
    with left:
        st.html(parts.heading(f"{title(metric)} by layer and head", f"{explain(metric)} Click a head for its images."))
        charts.head_grid(capture.head_means(metric), metric, picked)
    with right:
        st.html(
            parts.heading(
                "Each head's path",
                "The three shares sum to 1. A dot is a head at this step, and its line is where it came from.",
            )
        )
        charts.triangle(series.head_paths(view.run, capture), picked)
    means = {name: capture.head_means(name) for name in HEAD_METRICS}
    rows = [[layer, *(f"{means[name][layer].mean():.2f}" for name in means)] for layer in capture.layers]
    st.html(parts.table(["Layer", *map(title, means)], rows))
