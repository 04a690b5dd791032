"""Several runs on the same images."""

from pathlib import Path

import numpy as np
import streamlit as st

from attnscope.comparison import Comparison, compare
from attnscope.data import matching
from attnscope.drawing import overlays, series
from attnscope.reporting.markup import parts
from attnscope.schema.capture import Capture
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


def _rows_in(other: Capture, first: Capture) -> dict[int, int]:
    """By row of `first`, the row of the same image in `other`."""
    if other is first:
        return {row: row for row in range(len(first))}
    return dict(matching.shared_rows(first, other, matching.are_one_data_set(first, other)).tolist())


def _images(captures: dict[str, Capture], kept: np.ndarray) -> None:
    first = next(iter(captures.values()))
    places = {name: _rows_in(capture, first) for name, capture in captures.items()}
    shared = np.flatnonzero(kept & [all(row in place for place in places.values()) for row in range(len(first))])
    if not len(shared):
        st.info("These runs have no such image in common.")
        return
    rows = controls.sheet(np.random.default_rng(0).permutation(shared), SHEET)
    st.html(parts.row(zip(overlays.draw(first, rows, None), map(first.image_name, rows), strict=True), TILE))
    for name, capture in captures.items():
        own = [places[name][row] for row in rows]
        for method in capture.maps:
            tiles = zip(overlays.draw(capture, own, method), (series.caption(capture, row) for row in own), strict=True)
            st.html(parts.row(tiles, TILE, f"{name}: {method}, step {capture.step}"))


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
    stamps = repr([(list(run.read_history().entries.values())[-1:], run.ending, len(run.damaged)) for run in every])
    result = _compared([run.path for run in every], stamps)
    cells = result.readable()
    st.html(parts.table(["", *cells.columns], [[name, *row] for name, row in cells.iterrows()]))
    for remark in result.remarks:
        st.html(parts.note(remark))
