"""Several runs on the same images, and the trials of `improve` as they train."""

import numpy as np
import streamlit as st
from markupsafe import Markup

from attnscope.comparison import Comparison, compare
from attnscope.data import matching
from attnscope.drawing.names import shortened
from attnscope.drawing.split_images import SplitImages
from attnscope.errors import AttnscopeError
from attnscope.metrics.table import title
from attnscope.reporting.markup import Cell, Tile, parts, tiles
from attnscope.schema.run_info import RunInfo
from attnscope.store.reader import Run
from attnscope.viewer import charts, runs, trials
from attnscope.viewer.controls import LONGEST_NAME, bind, go
from attnscope.viewer.view import View

SHEET, TILE, BY_DEFAULT = 8, 126, 2
COLOURS = ("#3b82c4", "#e07b00", "#2e9e5b", "#e9467b", "#9467bd", "#17becf", "#bcbd22", "#a9746e", "#888888")


def _have_one_data_set(first: RunInfo, second: RunInfo) -> bool:
    if first.identity and second.identity and first.identity.images == second.identity.images:
        return True
    return bool(first.data) and (first.data, first.splits, first.classes) == (
        second.data,
        second.splits,
        second.classes,
    )


def _alike(view: View) -> list[str]:
    """The newest runs on the same data."""
    found: list[str] = []
    for name, path in view.paths.items():
        try:
            if name != view.selection.run and _have_one_data_set(view.run.info, runs.opened(path).info):
                found.append(name)
        except AttnscopeError:  # Choosing it names the cause.
            continue
        if len(found) == BY_DEFAULT:
            break
    return found


def _others(view: View) -> list[str]:
    options = sorted(name for name in view.paths if name != view.selection.run)
    wanted = _alike(view) if view.selection.others is None else view.selection.others
    for name in wanted:
        if name not in view.paths:
            view.controls.notices.html(parts.note(f"There is no run '{name}' to compare with.", "damage"))
    names = dict(zip(options, shortened(options, LONGEST_NAME), strict=True))
    chosen = [name for name in wanted if name in names]
    settings = {"label": "Compare with", "options": options, "format_func": names.get, "width": 440}
    bind(st.multiselect, f"with {hash(tuple(options))}", chosen, lambda new: go(others=tuple(new)), **settings)
    return chosen


def _at_the_chosen_step(view: View, run: Run) -> SplitImages:
    """Or at the run's last one before it."""
    earlier = [step for step in run.steps if view.selection.step is not None and step <= view.step]
    step = earlier[-1] if earlier else run.load().step
    return runs.images_at(run, step)[view.split if view.split in run.splits else run.splits[0]]


@st.cache_resource(max_entries=32, show_spinner=False, hash_funcs={SplitImages: id})
def _shared(first: SplitImages, other: SplitImages) -> tuple[np.ndarray, object]:
    """By row of `first`, the row of the same image in `other` where both have maps, or else -1.

    The two are returned too, so that their ids are not reused while this is kept.
    """
    ours, theirs = first.capture, other.capture
    here, there = matching.shared_rows(ours, theirs, matching.are_one_data_set(ours, theirs)).T
    rows = np.full(len(first), -1)
    here, there = first.mapped[here], other.mapped[there]
    rows[here] = there
    return rows, (first, other)


def _maps(view: View, others: dict[str, Run]) -> None:
    first, controls = view.images, view.controls
    splits = {view.selection.run: first} | {name: _at_the_chosen_step(view, run) for name, run in others.items()}
    places = {name: np.arange(len(first)) if x is first else _shared(first, x)[0] for name, x in splits.items()}
    for name in [name for name in others if (places[name] < 0).all()]:
        st.html(parts.note(f"{name} has maps of none of these images."))
        del splits[name], places[name]
    with st.container(horizontal=True):
        methods = list(dict.fromkeys(method for x in splits.values() for method in x.capture.maps))
        wanted = controls.box("Map", "map", ["", *methods], words=lambda name: name or "each run's own")
        kept = first.matching(controls.of_class(first.true_classes), search=controls.search())
    kept &= (first.capture_rows >= 0) & (np.array(list(places.values())) >= 0).all(0)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(kept))
    rows = rows[controls.sheet(len(rows), SHEET, f"{first.noun()} with maps in every run")]
    bare = tiles(first, rows, None, view.selection.link)
    strips = [parts.row([tile._replace(caption="") for tile in bare], TILE)]
    for name, images in splits.items():
        method = wanted if wanted in images.capture.maps else images.capture.primary_method
        drawn = tiles(
            images, places[name][rows], method, view.selection.changed(run=name, step=images.capture.step).link
        )
        label = f"{name}: {method or 'no map'}, step {images.capture.step}"
        strips.append(parts.row([Tile(x.image, x.caption, href=x.href) for x in drawn], TILE, label))
    if len(rows):
        st.html(Markup().join(strips))


def _scores(view: View, every: dict[str, Run]) -> None:
    """The runs' scores as they train."""
    task = view.capture.info.task
    key, alike = task.score_key, {name: x for name, x in every.items() if x.info.task.score_name == task.score_name}
    curves = {name: run.curves() for name, run in alike.items() if len(run.steps) > 1}
    lines = {name: (x["step"], x[f"{view.split}/{key}"]) for name, x in curves.items() if f"{view.split}/{key}" in x}
    lines = {name: line for name, line in lines.items() if np.isfinite(line[1]).any()}
    if not lines:
        return
    colours = {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(lines)}
    is_of_this_run = view.run in every.values()
    marks = {"chosen step": charts.Mark(view.step)} if is_of_this_run else {}
    explanation = f"On each run's own {view.images.noun()}, or a sample of them, by step."
    st.html(parts.heading(title(key), explanation) + charts.legend(colours, marks))
    charts.curve(
        f"scores of {list(lines)}", lines, colours, marks.values(), view.steps if is_of_this_run else [], height=240
    )


@st.cache_resource(max_entries=16, show_spinner=False)
def _compared(_every: list[Run], stamps: list[str]) -> Comparison:
    return compare(*_every)


def _table(view: View, every: dict[str, Run]) -> None:
    result = _compared(list(every.values()), [f"{runs.stamp(run.path)} {len(run.damaged)}" for run in every.values()])
    names = [Cell(name, view.selection.link(run=name, page="")) for name in every]
    table = parts.table(["", *names], [[name, *row] for name, row in result.readable().iterrows()])
    st.html(parts.title("Each run at its best step") + table + Markup().join(map(parts.text, result.remarks)))


def show(view: View) -> None:
    if tried := trials.of_run(view):
        trials.show(view, tried)
        _scores(view, {trial: runs.opened(view.paths[name]) for trial, name in sorted(tried.names.items())})
        st.html(parts.title("Side by side"))
    if len(view.paths) < 2:
        st.info("There is only one run here. Make another beside it to compare them.")
        return
    others = {name: runs.opened(view.paths[name]) for name in _others(view)}
    for name in [name for name, run in others.items() if not run.steps]:
        st.html(parts.note(f"{name} has no finished step yet."))
        del others[name]
    if not others:
        st.info("Choose the runs to compare with.")
        return
    every = {view.selection.run: view.run} | others
    _maps(view, others)
    _scores(view, every)
    _table(view, every)
