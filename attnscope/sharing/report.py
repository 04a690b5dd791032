"""A run as one self-contained HTML file, and the displays for notebooks."""

import base64
from collections.abc import Callable
from pathlib import Path

import numpy as np
from markupsafe import Markup

from attnscope import plots
from attnscope.diagnosis import diagnose
from attnscope.errors import RunError
from attnscope.records import Capture, Diagnosis
from attnscope.sharing import overlays, series, summaries
from attnscope.sharing.markup import parts, templates
from attnscope.store.files import replace
from attnscope.store.reader import Run


def _figure(figure: plots.Figure, about: str) -> Markup:
    return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(
        about, base64.b64encode(figure._repr_png_()).decode()
    )


def _tables(captures: dict[str, Capture]) -> Markup:
    tables = [parts.table(*table) for table in summaries.tables(captures)]
    return Markup().join(tables + [parts.note(line) for line in summaries.remarks(captures)])


def _gallery(capture: Capture, rows: list[int]) -> Markup:
    captions = [series.caption(capture, row) for row in rows]
    strips = [parts.row(zip(overlays.draw(capture, rows, None), captions, strict=True), 130)]
    strips += [parts.row([(x, "") for x in overlays.draw(capture, rows, m)], 130, m) for m in capture.maps]
    return Markup().join([*strips, parts.scale()])


def _filmstrips(run: Run, last: Capture, method: str) -> Markup:
    rows, steps = series.examples(last, 4), series.spaced(run.steps, 8)
    frames = [overlays.draw(run.load(step), rows, method) for step in steps]
    captions = [f"step {step}" for step in steps]
    strips = zip(rows, zip(*frames, strict=True), strict=True)
    return Markup().join(parts.row(zip(x, captions, strict=True), 130, series.caption(last, row)) for row, x in strips)


def capture_html(capture: Capture) -> str:
    return parts.style() + _tables({"all": capture}) + _gallery(capture, series.examples(capture, 6))


def diagnosis_html(found: Diagnosis) -> str:
    return parts.style() + parts.diagnosis(found)


def run_html(run: Run) -> str:
    heading = Markup("<p>{}: {}</p>").format(run.path.name, summaries.description(run))
    if not run.steps:
        return heading
    shown = _figure(plots.curves(run), "Curves") if len(run.steps) > 1 else capture_html(run.load())
    return heading + diagnosis_html(diagnose(run)) + shown


def write_report(run: Run, out: Path | None = None) -> Path:
    last, is_training = run.load(), len(run.steps) > 1
    losses = np.where(last.metrics.get("correct", np.ones(len(last))) == 0, last.metrics.get("loss", 0), 0)
    mistakes = [int(row) for row in np.argsort(-losses)[:8] if losses[row] > 0]
    method = next(iter(last.maps), "")
    makers: list[tuple[str, object, Callable[[], Markup]]] = [
        ("", True, lambda: parts.diagnosis(diagnose(run), open=True)),
        ("Training", is_training, lambda: _figure(plots.curves(run), "Curves over training")),
        ("Where the model looks", True, lambda: _gallery(last, series.examples(last, 8))),
        ("The worst mistakes", mistakes, lambda: _gallery(last, mistakes)),
        (f"The {method} map over training", is_training and method, lambda: _filmstrips(run, last, method)),
        ("Heads", last.layers, lambda: _figure(plots.heads(last), "Heads") + _figure(plots.triangle(run), "Paths")),
        ("Figures", True, lambda: _tables({split: run.load(last.info["step"], split) for split in run.splits})),
        ("How it was made", True, lambda: parts.table([], summaries.settings(last.info))),
    ]
    sections = []
    for heading, is_wanted, make in makers:
        try:
            sections += [{"heading": heading, "body": make()}] if is_wanted else []
        except RunError as error:
            run.damaged[str(error)] = str(error)
    name = run.path.resolve().name
    page = templates.get_template("report.html").render(
        name=name,
        description=summaries.description(run),
        sections=sections,
        # The page is for other people, who need not learn where the run lies.
        damaged=[message.replace(str(run.path), name) for message in run.damaged.values()],
        parts=parts,
    )
    replace(out := out or run.path / "report.html", lambda file: file.write(page.encode()))
    return out
