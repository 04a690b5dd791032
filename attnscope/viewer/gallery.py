"""Overlays, filtered and sorted."""

import numpy as np
import streamlit as st

from attnscope.drawing import overlays, series
from attnscope.metrics.table import explain, title
from attnscope.reporting.markup import parts
from attnscope.schema.capture import HEAD_METRICS
from attnscope.viewer import controls, one_image
from attnscope.viewer.selection import View, choose, go

SHEET, TILE = 18, 162
OUTCOMES = {"all": None, "right": 1, "wrong": 0}


def show(view: View) -> None:
    capture = view.capture
    if (row := st.query_params.get("image", "")).isdecimal() and int(row) < len(capture):
        one_image.show(view, int(row))
        return
    layers = {name: layer for name, layer in capture.layers.items() if layer.maps is not None}
    with st.container(horizontal=True):
        layer = layers.get(choose(st.selectbox, "Layer", "layer", ["all", *layers], width=190) if layers else "")
        if layer:
            head = choose(st.selectbox, "Head", "head", range(layer.scatter.shape[1]), width=90)
        method = None if layer else controls.method(capture)
        kept = controls.of_class(capture)
        outcome = OUTCOMES[choose(st.selectbox, "Prediction", "outcome", list(OUTCOMES), width=110)]
        names = ["", *(HEAD_METRICS if layer else capture.metrics)]
        metric = choose(
            st.selectbox, "Sort by", "sort", names, format_func=lambda name: title(name) or "File", width=250
        )
        order = choose(st.selectbox, "First", "order", ["highest", "lowest"], width=120)
    if outcome is not None:
        kept &= capture.metrics.get("correct") == outcome
    rows = np.flatnonzero(kept)
    if metric:
        values = np.asarray(getattr(layer, metric)[:, head] if layer else capture.metrics[metric])
        rows = rows[np.argsort(values[rows] * (-1 if order == "highest" else 1), kind="stable")]
        st.caption(explain(metric))
    rows = controls.sheet(rows, SHEET)
    images = overlays.draw(capture, rows, layer.maps[rows, head] if layer and layer.maps is not None else method)
    with st.container(horizontal=True):
        for shown, image in zip(rows.tolist(), images, strict=True):
            with st.container(width=TILE, gap=None):
                figure = f"; {values[shown]:.3g}" if metric else ""
                st.html(parts.row([(image, series.caption(capture, shown) + figure)], TILE))
                st.button("Open", f"open{shown}", on_click=go, kwargs={"image": shown}, width="stretch")
