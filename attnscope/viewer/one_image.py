"""One image: every map, layer and head, and its course through training."""

import numpy as np
import streamlit as st

from attnscope.drawing import overlays, series
from attnscope.metrics.table import explain, title
from attnscope.reporting.markup import parts
from attnscope.schema.capture import Capture
from attnscope.viewer import charts, controls
from attnscope.viewer.selection import View, choose, chosen, go

LARGE, SMALL = 336, 88


def _filmstrip(view: View, row: int, method: str) -> None:
    tiles = []
    for step in series.spaced(view.steps, 9):
        with view.run.noting_damage():
            if method in (capture := view.run.load(step, view.split)).maps:  # A resumed run may have gained a map.
                tiles.append((overlays.draw(capture, [row], method, 104)[0], f"step {step}"))
    st.html(parts.row(tiles, 104))


def _patch(capture: Capture, row: int) -> None:
    layouts = capture.info.layers
    stored = [
        k
        for k, v in capture.layers.items()
        if v.attention is not None and layouts[k].query_grid and layouts[k].key_grid
    ]
    if not stored:
        st.caption("To click a patch and see what it attends to, capture with `--full-attention`.")
        return
    st.subheader("What a patch attends to")
    with st.container(horizontal=True):
        name = choose(st.selectbox, "Layer", "layer", stored, width=190)
        head = choose(st.selectbox, "Head", "head", range(layouts[name].heads), width=90)
    layout, image = layouts[name], overlays.draw(capture, [row], None, LARGE)[0]
    grid = layout.query_grid
    assert grid is not None
    patch = chosen("patch", range(grid[0] * grid[1]), grid[0] // 2 * grid[1] + grid[1] // 2)
    looks = capture.arrays[f"layers/{name}/attention"][row, head, layout.query_prefix + patch]
    heat = looks[layout.key_prefix :].reshape(layout.key_grid)
    with st.container(horizontal=True):
        charts.patches(overlays.data_uri(image), image.size, grid, patch, lambda point: go(patch=point["patch"]))
        caption = f"From row {patch // grid[1]}, column {patch % grid[1]}. {1 - heat.sum():.0%} goes to prefix tokens."
        st.html(parts.row([(overlays.draw(capture, [row], heat[None], LARGE)[0], caption)], LARGE), width=LARGE)


def show(view: View, row: int) -> None:
    capture = view.capture
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("Back to the gallery", on_click=go, kwargs={"image": None, "patch": None})
        st.html(parts.heading(capture.image_name(row), series.caption(capture, row)))
    bare = "image, with its mask outlined" if "masks" in capture.arrays and capture.arrays["masks"][row] else "image"
    st.html(parts.row([(overlays.draw(capture, [row], m)[0], m or bare) for m in (None, *capture.maps)], 224))
    if len(view.steps) > 1 and capture.primary_method:
        st.subheader("Over training")
        _filmstrip(view, row, (len(capture.maps) > 1 and controls.method(capture)) or capture.primary_method)
    if capture.layers:
        _patch(capture, row)
        st.subheader("Every layer and head")
        image, strips = overlays.picture(capture.arrays["pictures"][row], SMALL), []
        for name, layer in capture.layers.items():
            if layer.maps is not None:
                tiles = [(overlays.overlay(image, heat), f"head {n}") for n, heat in enumerate(layer.maps[row])]
                strips.append(parts.row(tiles, SMALL, name))
        st.html("".join(strips) or parts.note(" ".join(capture.notes)))
    figures = [[title(k), f"{v[row]:.3g}", explain(k)] for k, v in capture.metrics.items() if np.isfinite(v[row])]
    st.html(parts.table([], figures))
