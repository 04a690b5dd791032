"""Several runs on the same images."""

from pathlib import Path

import numpy as np
import streamlit as st

from attnscope.comparison import Comparison, compare
from attnscope.records import Capture
from attnscope.sharing import overlays, series
from attnscope.sharing.markup import parts
from attnscope.viewer import controls
from attnscope.viewer.selection import View, opened, preset

SHEET, TILE = 8, 126


@st.cache_resource(max_entries=16, show_spinner=False)
def _compared(paths: list[Path], stamps: object) -> Comparison:
    return compare(*map(opened, paths))


def _others(view: View) -> list[str]:
    options = [name for name in view.runs if name != view.name]
    preset("with", [name for name in st.query_params.get_all("with") if name in options] or options[:1])

    def changed() -> None:
        st.query_params["with"] = st.session_state["with"]

    return st.multiselect("Compare with", sorted(options), key="with", on_change=changed, width=520)


def _images(captures: dict[str, Capture], kept: np.ndarray) -> None:
    first = next(iter(captures.values()))
    keys = first.image_keys()
    places = {name: {key: row for row, key in enumerate(c.image_keys())} for name, c in captures.items()}
    shared = np.flatnonzero(kept & [all(key in place for place in places.values()) for key in keys])
    if not len(shared):
        st.info("These runs have no such image in common.")
        return
    rows = controls.sheet(np.random.default_rng(0).permutation(shared), SHEET)
    st.html(parts.row(zip(overlays.draw(first, rows, None), map(first.image_name, rows), strict=True), TILE))
    for name, capture in captures.items():
        own = [places[name][keys[row]] for row in rows]
        for method in capture.maps:
            tiles = zip(overlays.draw(capture, own, method), (series.caption(capture, row) for row in own), strict=True)
            st.html(parts.row(tiles, TILE, f"{name}: {method}, step {capture.info['step']}"))


def show(view: View) -> None:
    if len(view.runs) < 2:
        st.info("There is only one run here. Make another beside it to compare them.")
        return
    with st.container(horizontal=True):
        runs = {name: opened(view.runs[name]) for name in _others(view)}
        kept = controls.of_class(view.capture)
    others = {name: run.load(split=view.split if view.split in run.splits else None) for name, run in runs.items()}
    _images({view.name: view.capture} | others, kept)
    every = [view.run, *runs.values()]
    result = _compared(
        [run.path for run in every], [(run.steps[-1], run.folder.log.stat().st_mtime_ns) for run in every]
    )
    cells = result.readable()
    st.html(parts.table(["", *cells.columns], [[name, *row] for name, row in cells.iterrows()]))
    for remark in result.remarks:
        st.html(parts.note(remark))
