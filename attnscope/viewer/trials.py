"""The trials of `improve` that a run is one of, or that were made to improve it."""

from dataclasses import dataclass
from pathlib import Path

import streamlit as st
from markupsafe import Markup

from attnscope.reporting import improvement_table
from attnscope.reporting.markup import Cell, parts
from attnscope.schema.improvement import Improvement
from attnscope.store.improvements import ImprovementFolder
from attnscope.viewer import runs
from attnscope.viewer.view import View


@dataclass(frozen=True)
class Trials:
    record: Improvement
    names: dict[str, str]
    """By trial, the best first, the name of its run. A trial that has not begun has none."""


def _improves(folder: ImprovementFolder, record: Improvement, run: Path) -> bool:
    """The record's path starts from wherever `improve` was called, so a run beside the folder is known by its name."""
    return run.resolve() in (Path(record.run).resolve(), (folder.path.parent / Path(record.run).name).resolve())


def of_run(view: View) -> Trials | None:
    """Of several calls of `improve` on the run, the last."""
    own, names = view.run.path, {path: name for name, path in view.paths.items()}
    folders = {ImprovementFolder(path.parent.parent) for path in names}
    folders = {folder for folder in folders if folder.record.is_file()}
    for folder in sorted(folders, key=lambda x: (x.trials == own.parent, x.record.stat().st_mtime), reverse=True):
        runs.watch(folder.path)
        if (record := folder.read()) and (folder.trials == own.parent or _improves(folder, record, own)):
            places = {trial.name: folder.trials / trial.name for trial in record.ranked()}
            return Trials(record, {trial: names[path] for trial, path in places.items() if path in names})
    return None


def show(view: View, trials: Trials) -> None:
    record = trials.record
    columns, rows = improvement_table.rows(record)
    links = {trial: view.selection.link(run=name, page="") for trial, name in trials.names.items()}
    table = parts.table(columns, [[Cell(trial, links.get(trial, "")), *rest] for trial, *rest in rows])
    method = (
        f"Each figure is the {record.score_name} on the half of the held-out images that chooses the winner, which "
        f"flatters the best. The gain is measured on the other {record.reporting_images:,}."
    )
    outcome = parts.note(record.summary or "The trials have not ended. This page follows them.")
    notes = Markup().join(map(parts.aside, (method, *record.notes)))
    st.html(parts.title(f"Trials to improve {Path(record.run).name}") + outcome + table + notes)
    if record.command:
        st.code(record.command, "bash", wrap_lines=True)
