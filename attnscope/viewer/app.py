"""The frame around every page: which run, page, step and split."""

import shlex
import sys
import threading
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attnscope.drawing.names import shortened
from attnscope.drawing.series import SPLIT_NAMES
from attnscope.errors import AttnscopeError, DamageWarning
from attnscope.reporting import summaries
from attnscope.reporting.markup import Cell, parts
from attnscope.store.improvements import ImprovementFolder
from attnscope.viewer import charts, runs
from attnscope.viewer.controls import Controls, bind, current, go
from attnscope.viewer.selection import Selection
from attnscope.viewer.view import View


class Page(NamedTuple):
    module: str
    """It has `show(view)`."""
    has_split: bool = True
    """False for a page that is of no single split, which then has no control for one."""


PAGES = {
    "Overview": Page("overview"),
    "Errors": Page("errors"),
    "Images": Page("gallery"),
    "What it relies on": Page("reliance", has_split=False),
    "Data": Page("data", has_split=False),
    "Heads": Page("heads"),
    "Stability": Page("stability"),
    "Compare": Page("comparing"),
}
STATES = {"live": "green", "finished": "gray", "stopped": "orange"}
SIDEBAR_WIDTH, LONGEST_RUN_NAME = 270, 24


def _no_runs(root: Path) -> None:
    demo, capture, train = (shlex.quote(str(root / name)) for name in ("demo", "capture", "vit-s"))
    st.subheader("No runs yet")
    st.text(f"Any that is made in {root} will appear here. To make one:")
    commands = {
        "Train two small models, offline": f"attnscope demo --no-viewer --out {demo}",
        "Look at a checkpoint that you have": f"attnscope capture MODEL IMAGES --out {capture}",
        "Train on your own class folders": f"attnscope train DATA --model vit-s --out {train}",
    }
    st.code("\n\n".join(f"# {purpose}\n{command}" for purpose, command in commands.items()), "bash", wrap_lines=True)


def _change_run(name: str, path: Path) -> None:
    """The split and the class go along, where the other run has them by those names."""
    before, kept = current(), {}
    try:
        run = runs.opened(path)
        split = before.split if before.split in run.splits else ""
        classes = runs.images_at(run, run.load().step)[split or run.splits[0]].true_classes if before.label else []
        kept = {"split": split, "label": before.label if before.label in classes else ""}
    except AttnscopeError:  # Its page names the cause.
        pass
    go(run=name, **kept)


def _run_box(chosen: str, paths: dict[str, Path]) -> None:
    names = dict(zip(sorted(paths), shortened(sorted(paths), LONGEST_RUN_NAME), strict=True))
    bind(
        st.sidebar.selectbox,
        f"run {hash(tuple(names.values()))} {chosen in paths}",
        chosen if chosen in paths else None,
        lambda name: _change_run(name, paths[name]) if name else None,
        label="Run",
        options=list(names),
        format_func=names.get,
    )
    if names.get(chosen, chosen) != chosen:
        st.sidebar.html(parts.aside(chosen))


def _show(selection: Selection, paths: dict[str, Path], top: DeltaGenerator) -> None:
    controls = Controls(selection, st.container())
    run = runs.opened(paths[selection.run])
    state, steps = run.state, run.steps
    st.sidebar.badge(state, color=STATES[state])  # type: ignore[arg-type]
    st.sidebar.text(summaries.extent(run))
    name = controls.choose(
        top.segmented_control, "Page", "page", list(PAGES), required=True, label_visibility="collapsed"
    )
    if not steps:
        st.info("No step is finished yet. The first will appear here by itself.")
        return
    last, hint = run.load().step, "On the last step, it follows."
    step = (
        controls.choose(st.sidebar.select_slider, "Step", "step", steps, last, help=hint)
        if len(steps) > 1
        else controls.value("step", steps)
    )
    split = (
        controls.choose(st.sidebar.radio, "Split", "split", run.splits, format_func=SPLIT_NAMES.get)
        if len(run.splits) > 1 and PAGES[name].has_split
        else controls.value("split", run.splits)
    )
    st.sidebar.html(parts.scale())
    try:
        import_module(f"attnscope.viewer.{PAGES[name].module}").show(View(controls, paths, run, steps, step, split))
    finally:
        for message in list(run.damaged.values()):
            controls.notices.html(parts.note(message, "damage"))


def _of_runs(root: Path, hidden: DeltaGenerator) -> None:
    with hidden:
        paths = runs.follow(root)
        charts.load_early()
    if paths and not current().run:
        page = current().page or ("Compare" if ImprovementFolder(root).record.exists() else "")
        st.query_params.from_dict(replace(current(), run=next(iter(paths)), page=page).query())
    selection = current()
    if selection.run and selection.run not in paths:
        others = [Cell(name, Selection(run=name).link()) for name in list(paths)[:10]]
        st.html(parts.note(f"There is no run '{selection.run}' in {root}.", "damage", others))
    if not paths:
        _no_runs(root)
        return
    _run_box(selection.run, paths)
    if selection.run in paths:
        _show(selection, paths, st.container())


@st.cache_resource(show_spinner=False)
def _import_the_rest() -> None:
    """After the first page is drawn, and before a click needs them."""
    names = ["scipy.special", *(f"attnscope.viewer.{page.module}" for page in PAGES.values())]
    threading.Timer(1, lambda: list(map(import_module, names))).start()


def main() -> None:
    warnings.simplefilter("ignore", DamageWarning)  # The page shows it.
    st.set_page_config("attnscope", layout="wide", initial_sidebar_state=SIDEBAR_WIDTH)
    st.sidebar.header("attnscope")
    hidden = st.container(key="hidden")
    hidden.html(str(parts.style()) + Path(__file__).with_name("page.html").read_text(), unsafe_allow_javascript=True)
    root = Path(sys.argv[1] if len(sys.argv) > 1 else "runs").expanduser().resolve()
    try:
        if root.is_file():
            import_module("attnscope.viewer.data").show_saved_audit(root, Controls(current(), st.container()))
        else:
            _of_runs(root, hidden)
    except AttnscopeError as error:
        st.html(parts.note(str(error), "damage"))
    _import_the_rest()


if __name__ == "__main__":
    main()
