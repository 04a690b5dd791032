"""Duplicates, conflicting labels, leaks and likely wrong labels: of a run's images, or of an audit by itself."""

import json
from pathlib import Path

import msgspec
import streamlit as st
from markupsafe import Markup

from attnscope.drawing.series import SPLIT_NAMES
from attnscope.drawing.split_images import StepImages
from attnscope.errors import InputError, first_line
from attnscope.reporting import data_lists, summaries
from attnscope.reporting.data_lists import DataList
from attnscope.reporting.markup import Cell, parts
from attnscope.schema.audit import Audit
from attnscope.viewer import runs
from attnscope.viewer.controls import Controls
from attnscope.viewer.view import View

SHEET = 9
NOT_AUDITED = "Duplicates and leaks have not been sought yet. That is done as a run ends, or by attnscope audit."


def _findings(audit: Audit) -> Markup:
    """Those that have no list of their own show their evidence."""
    blocks = (
        parts.folded(
            x.title,
            x.message,
            parts.bullets(() if x.name in data_lists.OF_FINDINGS else x.evidence) + parts.text(x.next_step),
            x.name not in data_lists.OF_FINDINGS,
        )
        for x in audit.findings
    )
    splits = ", ".join(f"{n:,} {SPLIT_NAMES.get(split, split)}" for split, n in audit.splits.items() if split != "all")
    opening = f"The audit read all {sum(audit.splits.values()):,} images" + (f": {splits}." if splits else ".")
    return Markup().join([parts.text(opening), *blocks]) if audit.splits else Markup().join(blocks)


def _lists(lists: dict[str, DataList], controls: Controls, folder: Path, step: StepImages | None) -> None:
    kind = controls.value("listing", list(lists), next((name for name, x in lists.items() if x.sets), None))
    tabs = [
        Cell(
            f"{x.title}: {x.extent()}",
            controls.selection.link(listing=name),
            is_chosen=name == kind,
        )
        for name, x in lists.items()
    ]
    st.html(parts.tabs(tabs) + parts.aside(lists[kind].explanation))
    if not lists[kind].sets:
        return
    labels = sorted({image.about.label for x in lists.values() for images in x.sets for image in images} - {""})
    with st.container(horizontal=True, vertical_alignment="bottom"):
        shown = lists[kind].narrowed(controls.of_class(labels), controls.search())
        st.download_button("Download as CSV", shown.as_csv, f"{kind}.csv", "text/csv", on_click="ignore")
    sets = shown.sets[controls.sheet(len(shown.sets), SHEET, "images" if kind == "wrong_labels" else "sets")]
    st.html(data_lists.side_by_side(sets, folder, step, controls.selection.unfiltered().link))


@st.cache_resource(max_entries=8, show_spinner=False)
def _of_run(_view: View, stamp: str) -> dict[str, DataList]:
    evidence = _view.evidence
    audited = data_lists.of_audit(evidence.audit) if evidence.audit else {}
    return audited | {"wrong_labels": data_lists.wrong_labels(evidence)}


def show(view: View) -> None:
    audit = view.evidence.audit
    st.html(_findings(audit) if audit else parts.note(NOT_AUDITED))
    _lists(
        _of_run(view, runs.step_stamp(view.run, view.step)), view.controls, view.step_images.folder, view.step_images
    )


@st.cache_resource(max_entries=2, show_spinner=False)
def _read(path: str, written: int) -> tuple[Audit, dict[str, DataList]]:
    try:
        audit = msgspec.convert(json.loads(Path(path).read_bytes()), Audit)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not what attnscope audit --json prints: {first_line(error)}") from error
    return audit, data_lists.of_audit(audit)


def show_saved_audit(path: Path, controls: Controls) -> None:
    """The file at `path` holds what `attnscope audit --json` printed."""
    audit, lists = _read(str(path), path.stat().st_mtime_ns)
    st.html(parts.title("Audit") + _findings(audit))
    _lists(lists, controls, path.parent, None)
    if unused := summaries.skipped_lines(audit.skipped | audit.unreadable):
        st.html(parts.listing("Files that were not used", unused))
