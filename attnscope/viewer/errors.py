"""What the model gets wrong, over all the images that were scored."""

import numpy as np
import streamlit as st

from attnscope.diagnosis.evaluation import Evaluation
from attnscope.drawing.evaluation_panels import MOST_OUTPUTS
from attnscope.reporting import mistakes, performance
from attnscope.reporting.markup import Cell, parts, tiles
from attnscope.viewer import charts
from attnscope.viewer.view import View

WORST, TILE, MOST_POINTS = 8, 126, 2000


def _scope(view: View, found: Evaluation) -> None:
    images, scored = view.images, found.predictions
    opening = f"On {images.scored_extent()}{view.at_step}."
    if unlabelled := int((~scored.counted).sum()):
        opening += f" {unlabelled:,} of them have no label that the model knows, and are left out."
    judged = view.evidence.predictions.get(view.split)
    if judged and view.evidence.main.step == view.step and abs(judged.score().mean - found.score.mean) > 1e-6:
        opening += f" The verdict rests on the classes that both splits have, and so on {judged.score().mean:.0%}."
    if scored.is_sample:
        opening += " A sample holds the classes more evenly than the split does. A run's last step is scored in full."
    st.html(parts.points(opening, performance.sentences(found), "Ranges in brackets are 95% intervals."))
    if (best := view.evidence.best_step()) != view.step and best in view.steps:
        words = f"See step {best}, which has the highest held-out score"
        st.html(parts.links([Cell(words, view.selection.link(step=best))]))


def _values(view: View, found: Evaluation) -> None:
    images, scored = view.images, found.predictions
    true, said = (x.reshape(len(x), -1) for x in (scored.labels, scored.predicted))
    rows = np.flatnonzero(scored.counted & np.isfinite(said).all(1))
    shown = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_POINTS]).tolist()
    extent = f"A sample of {len(shown):,} images. " if len(shown) < len(rows) else ""
    for output, name in enumerate(list(found.errors)[:MOST_OUTPUTS] if shown else ()):
        title = f"Output {name} (of {len(found.errors)})" if len(found.errors) > 1 else "True against predicted"
        points = [
            {"row": row, "name": scored.image_name(row), "x": float(true[row, output]), "y": float(said[row, output])}
            for row in shown
        ]
        with st.container(width=340):
            st.html(parts.heading(title, f"{extent}Right answers lie on the line. Click a dot for its image."))
            charts.true_against_predicted(
                f"values {output}", points, lambda point: {"page": "Images", "image": images.key(int(point["row"]))}
            )


def _worst(view: View, label: str) -> None:
    images, link = view.images, view.selection.unfiltered().link
    has_classes = "correct" in images.table.metrics
    title = ("The worst mistakes" if has_classes else "The largest errors") + (f" on '{label}'" if label else "")
    rows = images.worst(WORST, label)
    method = view.method
    everything = link(page="Images", label=label, outcome="wrong" if has_classes else "", sort="loss")
    body = parts.row(tiles(images, rows, method, link), TILE, method or "") + parts.links([Cell("See all", everything)])
    st.html(parts.title(title) + (body if len(rows) else parts.text("There are none.")))


def show(view: View) -> None:
    if (found := view.step_images.evaluation(view.split)) is None:
        st.info("There are no errors to count: that takes a model with a head, and images with labels that it knows.")
        return
    link = view.selection.unfiltered().link
    _scope(view, found)
    figures = st.container(horizontal=True, gap="large")
    label = view.controls.of_class(list(dict.fromkeys(x.name for x in found.classes)))
    with figures:
        if matrix := mistakes.confusion(found, link, label):
            st.html(matrix, width="content")
        if found.calibration:
            with st.container(width=300):
                st.html(parts.heading("Calibration", "Dots below the line are too sure, those above too unsure."))
                charts.calibration(found.calibration)
        if found.errors:
            _values(view, found)
    if table := mistakes.by_class(found, link, label):
        st.html(table)
    _worst(view, label)
