"""Similar images side by side, the least stable first."""

import numpy as np
import streamlit as st

from attnscope.drawing import overlays
from attnscope.intervals import mean_interval
from attnscope.metrics.table import explain, title
from attnscope.reporting.markup import parts
from attnscope.viewer import controls
from attnscope.viewer.selection import View

SHEET, TILE = 6, 122


def show(view: View) -> None:
    capture = view.capture
    with st.container(horizontal=True):
        method, kept = controls.method(capture), controls.of_class(capture)
    if method is None:
        st.info("This run has no map to compare.")
        return
    steps = {"This step": capture}
    if view.step != view.steps[0]:
        with view.run.noting_damage():
            steps["First step"] = view.run.load(view.steps[0], view.split)
    names = [name for kind in ("view", "neighbour") if (name := f"{method}.{kind}_stability") in capture.metrics]
    cells = [
        [title(n), *(f"{mean_interval(c.metrics.get(n, np.zeros(0))):.2f}" for c in steps.values()), explain(n)]
        for n in names
    ]
    st.html(parts.table(["", *steps, ""], cells))
    scores, neighbours = capture.metrics[names[-1]], capture.arrays["neighbours"]
    rows = np.arange(len(capture))
    is_repeat = (neighbours[neighbours] == rows) & (neighbours < rows) & kept[neighbours]
    rows = rows[kept & ~is_repeat]
    rows = controls.sheet(rows[np.argsort(scores[rows], kind="stable")], SHEET)
    with st.container(horizontal=True, gap="medium"):
        for row in rows.tolist():
            pair = [row, neighbours[row]]
            bare, maps = (overlays.draw(capture, pair, shown) for shown in (None, method))
            tiles = [(image, "") for image in (bare[0], *maps, bare[1])]
            score = f"{scores[row]:.2f}".replace("nan", "undefined")
            label = f"Stability {score}: {' and '.join(map(capture.image_name, pair))}"
            st.html(parts.row(tiles, TILE, label), width=4 * TILE + 20)
