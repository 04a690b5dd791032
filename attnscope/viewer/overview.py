"""Can I trust this model, why not, and what do I do next. Then the run's curves and figures."""

import streamlit as st
from markupsafe import Markup

from attnscope.diagnosis import assess_run
from attnscope.drawing import series
from attnscope.errors import RunError
from attnscope.reporting import cues, figure_tables, questions, summaries
from attnscope.reporting.markup import Cell, parts, tiles
from attnscope.schema.findings import Diagnosis
from attnscope.viewer import charts, runs
from attnscope.viewer.chart_specs import PINK
from attnscope.viewer.view import View

MOST_REMARKS, OPEN_FINDINGS = 20, 2
MILESTONE_STYLES = {"overfit begins": ("#d63c3c", "dashed"), "best step": ("#2e9e5b", "dotted")}


@st.cache_resource(max_entries=64, show_spinner=False)
def _assessed(_view: View, wanted: int | None, stamp: str) -> Diagnosis:
    return assess_run(_view.run, _view.evidence, wanted)


@st.cache_resource(max_entries=32, show_spinner=False)
def _answers(_view: View, _found: Diagnosis, address: str, stamp: str) -> Markup:
    """The three questions and their answers, cached by the `address` that their links start from."""
    link, step = _view.selection.unfiltered().link, runs.images_at(_view.run, _found.step)
    untested = parts.aside(cues.extent(_view.evidence)) if _found.verdict == "healthy" else ""
    return Markup().join(
        [
            parts.title(questions.TRUST),
            questions.card(_found, len(_view.steps) > 1),
            parts.links([Cell("See memorisation by layer", link(page="Heads"))] if _found.memorisation else []),
            parts.title(questions.why(_found)),
            questions.findings(_found, step, link, OPEN_FINDINGS),
            untested,
            parts.title(questions.NEXT),
            questions.next_steps(_found, str(_view.run.path)),
        ]
    )


@st.cache_resource(max_entries=32, show_spinner=False)
def _figures(_view: View, split: str, stamp: str) -> Markup:
    """The tables by class are of the `split`."""
    evidence = _view.evidence
    captures = {split: evidence.captures[split]} | evidence.captures
    notes = map(parts.note, summaries.remarks(captures)[:MOST_REMARKS])
    return Markup().join([figure_tables.of(captures, evidence.predictions), *notes])


def _one_finding(view: View, found: Diagnosis) -> None:
    finding = questions.by_key(found)[view.selection.finding]
    step, link = runs.images_at(view.run, found.step), view.selection.unfiltered().link
    st.html(
        parts.links([Cell("Back to all findings", view.selection.link(finding=""))])
        + parts.title(finding.title)
        + parts.text(f"{finding.message} {finding.next_step}")
        + questions.finding_body(finding, step, link, is_whole=True)
    )


def _curves(view: View, milestones: dict[str, int]) -> None:
    curves = view.run.curves()
    panels, others = series.panels(curves, view.capture), series.every_panel(curves)
    marks = {name: charts.Mark(step, *MILESTONE_STYLES[name]) for name, step in milestones.items()}
    marks = {"chosen step": charts.Mark(view.step)} | marks
    heading, grid = st.empty(), st.container(key="curves")
    if extra := view.controls.box("One more curve", "curve", ["", *others], words=lambda name: name or "none"):
        panels.append(others[extra])
    colours = {name: series.SPLIT_COLOURS.get(name, PINK) for panel in panels for name in panel.lines}
    heading.html(
        parts.title("Over the steps") + charts.legend(colours, marks) + parts.aside("Click a step to go to it.")
    )
    for number, panel in enumerate(panels):
        with grid.container(gap=None):
            st.html(Markup('<div class="as-panel">{}</div>').format(parts.heading(panel.title, panel.explanation)))
            lines = {name: (curves["step"], values) for name, values in panel.lines.items()}
            charts.curve(f"curve {number}", lines, colours, marks.values(), view.steps)


def _examples(view: View) -> None:
    images = view.images
    method = view.method
    label = f"{method or 'No map'}, on examples from {images.mapped_extent()}{view.at_step}"
    drawn = tiles(images, images.examples(8), method, view.selection.unfiltered().link)
    st.html(parts.title("Where it looks") + parts.row(drawn, 126, label))


def show(view: View) -> None:
    milestones: dict[str, int] = {}
    figures = Markup()
    try:
        stamp = runs.step_stamp(view.run, view.step)
        found = _assessed(view, view.step if view.selection.step == view.step else None, stamp)
        if view.controls.value("finding", ["", *questions.by_key(found)]):
            _one_finding(view, found)
            return
        st.html(_answers(view, found, view.selection.unfiltered().link(), stamp))
        milestones, figures = series.milestones(found), _figures(view, view.split, stamp)
        _examples(view)
    except RunError as error:
        st.html(parts.note(str(error), "damage"))
    if len(view.steps) > 1:
        _curves(view, milestones)
    st.html(parts.title("Figures") + figures + parts.table([], summaries.settings(view.capture.info)))
