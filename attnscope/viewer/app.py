"""The frame around every page: which run, step and split, and following a run as it grows."""

import sys
import threading
import warnings
from importlib import import_module
from pathlib import Path

import streamlit as st

from attnscope.drawing.series import SPLIT_NAMES
from attnscope.errors import AttnscopeError, DamageWarning, RunError
from attnscope.reporting import summaries
from attnscope.reporting.markup import parts
from attnscope.store.folder import Folder, find_runs
from attnscope.viewer import charts
from attnscope.viewer.selection import View, choose, go, opened

PAGES = {
    "Overview": "overview",
    "Images": "gallery",
    "Heads": "heads",
    "Stability": "stability",
    "Compare": "comparing",
}
POLL_SECONDS = 2
STATES = {"live": "green", "finished": "gray", "stopped": "orange"}
FIRST_RUN = """attnscope demo                       # trains two small models, offline
attnscope capture MODEL IMAGES       # a checkpoint that you have
attnscope train DATA --model vit-s   # your own class folders"""


def _runs(root: Path) -> dict[str, Path]:
    """The one to open comes first. A single run is listed with those beside it, for comparing."""
    if Folder.at(root).is_run():
        root, found = root.parent, [root, *find_runs(root.parent, deep=False)]
    else:
        found = find_runs(root)
    return {str(path.relative_to(root)).encode(errors="replace").decode(): path for path in found}


def _stamp(runs: dict[str, Path]) -> object:
    try:
        run = opened(runs[st.query_params["run"]])
        return sorted(runs), run.steps, run.state
    except (KeyError, RunError):
        return sorted(runs)


@st.fragment(run_every=POLL_SECONDS)
def _follow(root: Path) -> None:
    if (stamp := _stamp(_runs(root))) != st.session_state.get("stamp"):
        st.session_state["stamp"] = stamp
        st.rerun()


def _show(runs: dict[str, Path]) -> None:
    name = choose(st.sidebar.selectbox, "Run", "run", sorted(runs), resets=("step", "image", "sheet"))
    run = opened(runs[name])
    state, steps = run.state, run.steps
    st.sidebar.badge(state, color=STATES[state])  # type: ignore[arg-type]
    st.sidebar.text(summaries.extent(run))
    page = choose(
        st.segmented_control,
        "Page",
        "page",
        list(PAGES),
        resets=("image", "sheet"),
        required=True,
        label_visibility="collapsed",
    )
    if not steps:
        st.info("No step is finished yet. The first will appear here by itself.")
        return
    step = last = run.load().step
    if len(steps) > 1:
        step = choose(st.sidebar.select_slider, "Step", "step", steps, last, (), help="On the last step, it follows.")
    split = run.splits[0]
    if len(run.splits) > 1:
        split = choose(
            st.sidebar.radio, "Split", "split", run.splits, resets=("image", "sheet"), format_func=SPLIT_NAMES.get
        )
    if page != "Heads":
        st.sidebar.html(parts.scale())
    damage = st.container()
    try:
        import_module(f"attnscope.viewer.{PAGES[page]}").show(View(runs, name, run, steps, step, split))
    finally:
        for message in list(run.damaged.values()):
            damage.html(parts.note(message, "damage"))


@st.cache_resource(show_spinner=False)
def _import_the_rest() -> None:
    """After the first page is drawn, and before a click needs them."""
    names = ["scipy.special", *(f"attnscope.viewer.{page}" for page in PAGES.values())]
    threading.Timer(1, lambda: list(map(import_module, names))).start()


def main() -> None:
    warnings.simplefilter("ignore", DamageWarning)  # The page shows it.
    st.set_page_config("attnscope", layout="wide")
    st.html(parts.style())
    st.html("<style>.stMainBlockContainer { padding: 4rem 2rem 2rem } .st-key-hidden { display: none }</style>")
    st.sidebar.header("attnscope")
    root = Path(sys.argv[1] if len(sys.argv) > 1 else "runs").expanduser().resolve()
    runs = _runs(root)
    if runs and st.query_params.get("run") not in runs:
        go(run=next(iter(runs)))
    st.session_state["stamp"] = _stamp(runs)
    with st.sidebar:
        _follow(root)
        charts.load_early()
    if not runs:
        st.subheader("No runs yet")
        st.text(f"Any that is made in {root} will appear here. To make one:")
        st.code(FIRST_RUN, "bash")
        return
    try:
        _show(runs)
    except AttnscopeError as error:
        st.html(parts.note(str(error), "damage"))
    _import_the_rest()


if __name__ == "__main__":
    main()
