"""For each class, what the model relies on: the mean map, the recurring patches, and before and after each edit."""

import streamlit as st

from attnscope.reporting import cues
from attnscope.reporting.markup import parts
from attnscope.viewer.view import View

SHEET = 4


def show(view: View) -> None:
    evidence = view.evidence
    if (reliance := evidence.reliance) is None:
        last = [view.to_last_step()] if view.run.reliance() else []
        st.html(parts.note(cues.NOT_SOUGHT, cells=last))
        return
    st.html(parts.text(cues.scope(evidence)))
    if not reliance.classes:
        return
    by_name = {view.images.task.class_name(summary.label): summary for summary in reliance.classes}
    label = view.controls.of_class(list(by_name))
    shown = [by_name[label]] if label else cues.most_reliant_first(reliance)
    if len(shown) > SHEET:
        shown = shown[view.controls.sheet(len(shown), SHEET, "classes")]
    for summary in shown:
        st.html(cues.of_class(summary, reliance, evidence))
    if rows := cues.table(evidence, label=by_name[label].label if label else None):
        st.html(parts.title("The figures") + parts.aside(cues.METHOD) + parts.table(*rows))
