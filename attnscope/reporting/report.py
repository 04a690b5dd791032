"""A run as one self-contained HTML file."""

import base64
from collections.abc import Callable
from pathlib import Path

import numpy as np
from markupsafe import Markup

from attnscope import plots
from attnscope.diagnosis import assess_run, evaluation, whole_evidence
from attnscope.drawing import overlays, series
from attnscope.reporting import cues, performance, summaries
from attnscope.reporting.markup import parts, templates
from attnscope.schema.capture import Capture
from attnscope.schema.predictions import Predictions
from attnscope.store import exports
from attnscope.store.reader import Run


def figure(drawn: plots.Figure, about: str) -> Markup:
    return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(
        about, base64.b64encode(drawn._repr_png_()).decode()
    )


def tables(captures: dict[str, Capture], predictions: dict[str, Predictions]) -> Markup:
    lines = summaries.remarks(captures, with_folders=False, most=None)
    notes = [parts.note(line) for line in lines if not line.startswith("Skipped")]
    skipped = parts.listing("Files that were not used", lines[len(notes) :])
    return Markup().join([*(parts.table(*table) for table in summaries.tables(captures, predictions)), *notes, skipped])


def gallery(capture: Capture, rows: list[int]) -> Markup:
    captions = [series.caption(capture, row) for row in rows]
    strips = [parts.row(zip(overlays.draw(capture, rows, None), captions, strict=True), 130)]
    strips += [parts.row([(x, "") for x in overlays.draw(capture, rows, m)], 130, m) for m in capture.maps]
    return Markup().join([*strips, parts.scale()])


def _filmstrips(run: Run, last: Capture, method: str) -> Markup:
    rows, steps = series.examples(last, 4), series.spaced(run.whole_steps() or [last.step], 8)
    frames = [overlays.draw(run.load(step), rows, method) for step in steps]
    captions = [f"step {step}" for step in steps]
    strips = zip(rows, zip(*frames, strict=True), strict=True)
    return Markup().join(parts.row(zip(x, captions, strict=True), 130, series.caption(last, row)) for row, x in strips)


def _performance(best: evaluation.Evaluation, has_steps: bool) -> Markup:
    notes = ["Ranges in brackets are 95% intervals: how far a figure could move on other images of the same kind."]
    if has_steps:
        notes.append("The step was chosen on these images, so its figures lean a little to the hopeful side.")
    classes = performance.class_table(best, most=None)
    return (
        parts.points(performance.scope(best, has_steps), performance.sentences(best), " ".join(notes))
        + figure(plots.evaluation(best), "The model's answers against the true ones")
        + (parts.long_table(*classes, performance.MOST_CLASSES) if classes else "")
    )


def _worst_mistakes(capture: Capture, count: int = 8) -> list[int]:
    losses = np.nan_to_num(capture.metrics.get("loss", np.zeros(len(capture))), posinf=0)
    losses[np.asarray(capture.metrics.get("correct", np.zeros(len(capture)))) == 1] = 0
    return [int(row) for row in np.argsort(-losses)[:count] if losses[row] > 0]


def write_report(run: Run, out: Path | None = None) -> Path:
    """To the file `out`, or into the folder `out`, by default the run's own. A damaged part is named and left out."""
    evidence, is_training = whole_evidence(run), len(run.steps) > 1
    last, best = evidence.main, evaluation.of_run(run, evidence)
    mistakes, method = _worst_mistakes(last), last.primary_method or ""
    at = f", at step {last.step}" if is_training else ""
    among = f" among the {len(last)} images with maps" if last.is_sample else ""
    makers: list[tuple[str, object, Callable[[], Markup]]] = [
        ("How well the model does", best, lambda: _performance(best, is_training) if best else Markup()),
        ("What the model relies on", best or evidence.reliance, lambda: cues.section(evidence)),
        ("Training", is_training, lambda: figure(plots.curves(run), "Curves over training")),
        (f"Where the model looks{at}", True, lambda: gallery(last, series.examples(last, 8))),
        (f"The worst mistakes{among}{at}", mistakes, lambda: gallery(last, mistakes)),
        (f"The {method} map over training", is_training and method, lambda: _filmstrips(run, last, method)),
        ("Heads", last.layers, lambda: figure(plots.heads(last), "Heads") + figure(plots.triangle(run), "Paths")),
        (f"Figures{at}", True, lambda: tables(evidence.captures, evidence.predictions)),
        ("How it was made", True, lambda: parts.table([], summaries.settings(last.info))),
    ]
    sections = []
    for heading, is_wanted, make in makers:
        with run.noting_damage():
            sections += [{"heading": heading, "body": make()}] if is_wanted else []
    found = assess_run(run, evidence)  # Last, so that it names the damage that the other sections met.
    if found.findings or found.advice:
        sections.insert(1 if best else 0, {"heading": "What to do next", "body": parts.findings(found, open=True)})
    sections.insert(0, {"heading": "", "body": parts.card(found, performance.MEANINGS[found.verdict])})
    page = templates.get_template("report.html").render(
        name=run.path.resolve().name, description=summaries.description(run), sections=sections, parts=parts
    )
    return exports.write(page.encode(), out or run.path, "report.html")
