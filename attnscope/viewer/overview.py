"""The diagnosis, and the run's curves."""

from pathlib import Path

import streamlit as st

from attnscope.diagnosis import assess_run, whole_evidence
from attnscope.drawing import overlays, series
from attnscope.errors import RunError
from attnscope.reporting import summaries
from attnscope.reporting.markup import parts
from attnscope.schema.findings import Diagnosis
from attnscope.store.reader import Run
from attnscope.viewer import charts
from attnscope.viewer.selection import View, choose

MOST_REMARKS = 20


@st.cache_resource(max_entries=64, show_spinner=False)
def _assessed(_run: Run, step: int | None, stamp: object) -> tuple[Diagnosis, list[summaries.Rows], list[str]]:
    evidence = whole_evidence(_run, step)
    tables = summaries.tables(evidence.captures, evidence.predictions)
    return assess_run(_run, evidence, step), tables, summaries.remarks(evidence.captures)


def _written(run: Run, summary: Path) -> list[int]:
    return [path.stat().st_mtime_ns for path in (summary, run.folder.log) if path.exists()]


def _curves(view: View, marks: dict[str, int]) -> None:
    curves = view.run.curves()
    panels = series.panels(curves, view.capture)
    grid = st.container()
    names = dict.fromkeys(
        name.partition("/")[2] if name.partition("/")[0] in (*view.run.splits, "all_val") else name for name in curves
    )
    if extra := choose(st.selectbox, "One more curve", "curve", ["", *list(names)[1:]], "", width=320):
        panels.append(series.panel(curves, extra))
    for start in range(0, len(panels), 3):
        for column, panel in zip(grid.columns(3), panels[start : start + 3], strict=False):
            with column:
                st.html(parts.heading(panel.title, panel.explanation))
                charts.curve(panel, curves["step"], marks)


def show(view: View) -> None:
    summary = view.run.folder.summary(view.step)
    wanted = view.step if "step" in st.query_params else None
    tables: list[summaries.Rows] = []
    marks, remarks = {}, list[str]()
    try:
        found, tables, remarks = _assessed(
            view.run, wanted, (summary, _written(view.run, summary), sorted(view.run.damaged))
        )
        marks = series.milestones(found)
        st.html(parts.diagnosis(found))
        rows = series.examples(view.capture, 8)
        drawn = overlays.draw(view.capture, rows, view.capture.primary_method)
        tiles = [(image, series.caption(view.capture, row)) for image, row in zip(drawn, rows, strict=True)]
        st.html(parts.row(tiles, 126, view.capture.primary_method or ""))
    except RunError as error:
        st.html(parts.note(str(error), "damage"))
    if len(view.steps) > 1:
        _curves(view, marks)
    for table in [*tables, ([], summaries.settings(view.capture.info))]:
        st.html(parts.table(*table))
    for line in remarks[:MOST_REMARKS]:
        st.html(parts.note(line))
