"""A run as one self-contained HTML file."""

import base64
from collections.abc import Callable
from pathlib import Path

import numpy as np
from markupsafe import Markup

from attnscope import plots
from attnscope.diagnosis import assess_run, whole_evidence
from attnscope.drawing import overlays, series
from attnscope.reporting import summaries
from attnscope.reporting.markup import parts, templates
from attnscope.schema.capture import Capture
from attnscope.store import exports
from attnscope.store.reader import Run


def figure(drawn: plots.Figure, about: str) -> Markup:
    return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(
        about, base64.b64encode(drawn._repr_png_()).decode()
    )


def tables(captures: dict[str, Capture]) -> Markup:
    lines = summaries.remarks(captures, with_folders=False, most=None)
    notes = [parts.note(line) for line in lines if not line.startswith("Skipped")]
    skipped = parts.listing("Files that were not used", lines[len(notes) :])
    return Markup().join([*(parts.table(*table) for table in summaries.tables(captures)), *notes, skipped])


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


def write_report(run: Run, out: Path | None = None) -> Path:
    """To the file `out`, or into the folder `out`, by default the run's own. A damaged part is named and left out."""
    evidence, is_training = whole_evidence(run), len(run.steps) > 1
    last = evidence.main
    losses = np.where(last.metrics.get("correct", np.ones(len(last))) == 0, last.metrics.get("loss", 0), 0)
    mistakes = [int(row) for row in np.argsort(-losses)[:8] if losses[row] > 0]
    method = last.primary_method or ""
    makers: list[tuple[str, object, Callable[[], Markup]]] = [
        ("Training", is_training, lambda: figure(plots.curves(run), "Curves over training")),
        ("Where the model looks", True, lambda: gallery(last, series.examples(last, 8))),
        ("The worst mistakes", mistakes, lambda: gallery(last, mistakes)),
        (f"The {method} map over training", is_training and method, lambda: _filmstrips(run, last, method)),
        ("Heads", last.layers, lambda: figure(plots.heads(last), "Heads") + figure(plots.triangle(run), "Paths")),
        ("Figures", True, lambda: tables(evidence.captures)),
        ("How it was made", True, lambda: parts.table([], summaries.settings(last.info))),
    ]
    sections = []
    for heading, is_wanted, make in makers:
        with run.noting_damage():
            sections += [{"heading": heading, "body": make()}] if is_wanted else []
    # Last, so that it names the damage that the other sections met.
    sections.insert(0, {"heading": "", "body": parts.diagnosis(assess_run(run, evidence), open=True)})
    page = templates.get_template("report.html").render(
        name=run.path.resolve().name, description=summaries.description(run), sections=sections, parts=parts
    )
    return exports.write(page.encode(), out or run.path, "report.html")
