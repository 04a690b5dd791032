"""Similar images side by side, the least stable first."""

import numpy as np
import streamlit as st

from attnscope.drawing import series
from attnscope.intervals import mean_interval
from attnscope.metrics.table import explain, title
from attnscope.reporting.markup import map_tiles, parts, tiles
from attnscope.viewer.view import View

SHEET, TILE = 6, 122


def _table(view: View, method: str, kept: np.ndarray) -> None:
    """`kept` is by the capture's rows, which are the same images at every step."""
    first = [x for x in series.with_map(view.run, view.steps, view.split, method, 1) if x.step < view.step]
    captures = {f"Step {x.step}" if len(view.steps) > 1 else "Mean": x for x in (view.capture, *first)}
    names = [name for kind in ("view", "neighbour") if (name := f"{method}.{kind}_stability") in view.capture.metrics]

    def mean(metrics: dict[str, np.ndarray], name: str) -> str:
        return f"{mean_interval(metrics[name][kept]):.2f}" if name in metrics else "–"

    rows = [[title(name), *(mean(x.metrics, name) for x in captures.values()), explain(name)] for name in names]
    st.html(parts.table(["", *captures, ""], rows))


def show(view: View) -> None:
    capture, images = view.capture, view.images
    with st.container(horizontal=True):
        method, label = view.choose_method(), view.controls.of_class(images.true_classes)
        kept = images.matching(label, search=view.controls.search())[images.mapped]
    if method is None or f"{method}.neighbour_stability" not in capture.metrics:
        st.info("This step has no map to compare.")
        return
    chosen = "" if kept.all() else f"the {kept.sum():,} that match, among "
    st.html(parts.aside(f"On {chosen}{images.mapped_extent()}."))
    _table(view, method, kept)
    scores, neighbours = capture.metrics[f"{method}.neighbour_stability"], capture.arrays["neighbours"]
    rows = np.arange(len(capture))
    is_repeat = (neighbours[neighbours] == rows) & (neighbours < rows) & kept[neighbours]
    rows = rows[kept & ~is_repeat & (neighbours != rows)]
    rows = rows[np.argsort(scores[rows], kind="stable")]
    boxes = []
    for row in rows[view.controls.sheet(len(rows), SHEET, "pairs")].tolist():
        pair = images.mapped[[row, neighbours[row]]]
        bare = tiles(images, pair, None, view.selection.link)
        maps = [
            tile._replace(caption=f"{method} {tile.caption}".strip(), href=x.href)
            for tile, x in zip(map_tiles(images, pair, method), bare, strict=True)
        ]
        heading = f"Stability {scores[row]:.2f}" if np.isfinite(scores[row]) else "Undefined: a map is flat or empty"
        boxes.append((4 * (TILE + 6), parts.row([bare[0], *maps, bare[1]], TILE, heading)))
    st.html(parts.boxes(boxes))
