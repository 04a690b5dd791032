"""A run as one self-contained HTML file."""

import base64
from collections.abc import Callable
from pathlib import Path

from markupsafe import Markup

from attnscope import plots
from attnscope.diagnosis import assess_run, evaluation, whole_evidence
from attnscope.diagnosis.evidence import Evidence
from attnscope.drawing import captions, overlays, series
from attnscope.drawing.split_images import Rows, SplitImages, StepImages, named_evaluation
from attnscope.reporting import cues, data_lists, figure_tables, head_grids, performance, questions, summaries
from attnscope.reporting.markup import Tile, map_tiles, parts, templates, tiles
from attnscope.schema.capture import Capture
from attnscope.schema.predictions import Predictions
from attnscope.store import exports
from attnscope.store.reader import Run

TILE, MOST_SETS = 130, 4
TERMS = (
    "Held-out images are those that the model did not learn from. Balanced accuracy is the share of images that it "
    "gets right, with every class counting alike. A range in brackets is how far a figure could move by chance."
)
PERFORMANCE = "How well the model does"
BY_CHEATING = "The model takes a shortcut, so these figures hold only for images on which that shortcut works."


def figure(drawn: plots.Figure, about: str) -> Markup:
    return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(
        about, base64.b64encode(drawn._repr_png_()).decode()
    )


def tables(captures: dict[str, Capture], predictions: dict[str, Predictions]) -> Markup:
    lines = summaries.remarks(captures, with_folders=False, most=None)
    notes = [parts.note(line) for line in lines if not line.startswith("Skipped")]
    skipped = parts.listing("Files that were not used", lines[len(notes) :])
    return Markup().join([figure_tables.of(captures, predictions), *notes, skipped])


def gallery(images: SplitImages, rows: Rows) -> Markup:
    """The images, and under them each of their maps."""
    strips = [parts.row(tiles(images, rows, None), TILE)]
    strips += [parts.row(map_tiles(images, rows, x), TILE, x) for x in images.capture.maps]
    return parts.together(Markup().join([*strips, parts.scale()]))


def _where_it_looks(images: SplitImages) -> Markup:
    return parts.aside(f"Examples from {images.mapped_extent()}.") + gallery(images, images.examples(8))


def _worst_mistakes(images: SplitImages) -> Markup:
    if not len(rows := images.worst(8)):
        return Markup()
    method = images.capture.primary_method
    strips = [parts.row(tiles(images, rows, None), TILE, f"By their loss, among {images.scored_extent()}.")]
    if method and (images.capture_rows[rows] >= 0).any():
        strips.append(parts.row(map_tiles(images, rows, method), TILE, method))
    return parts.together(Markup().join(strips))


def _filmstrips(run: Run, last: Capture) -> Markup:
    method = series.method_over_steps(run.curves(), last)
    captures = series.with_map(run, run.whole_steps() or [last.step], last.split, method, 8)
    strips = [
        parts.row(
            [Tile(overlays.draw(x, [row], method)[0], captions.at_step(x, row, method)) for x in captures],
            TILE,
            f"{method} on {last.image_name(row)}. At the end, {series.caption(last, row)}",
        )
        for row in series.examples(last, 4)
    ]
    return Markup().join(strips)


def _heads(run: Run, evidence: Evidence) -> Markup:
    last, memorisation = evidence.main, head_grids.of_memorisation(evidence.memorisation)
    if not last.layers:
        return memorisation
    return Markup().join(
        [
            parts.aside(f"Means over {SplitImages(last).mapped_extent()}."),
            head_grids.side_by_side(last, tuple(series.CORNERS)),
            figure(plots.triangle(run), "Each head's path"),
            memorisation,
            head_grids.of_locality(run, last),
        ]
    )


def _data(evidence: Evidence, step: StepImages) -> Markup:
    lists = [
        *(data_lists.of_audit(evidence.audit).values() if evidence.audit else ()),
        data_lists.wrong_labels(evidence),
    ]
    blocks = [
        parts.heading(f"{x.title}: {x.extent()}", x.explanation + " These are the first." * (len(x.sets) > MOST_SETS))
        + data_lists.side_by_side(x.sets[:MOST_SETS], step.folder, step)
        for x in lists
        if x.sets
    ]
    nothing = parts.text("No duplicates, conflicting labels or leaks were found.") if evidence.audit else Markup()
    return Markup().join(map(parts.together, blocks)) or nothing


def _performance(found: evaluation.Evaluation, has_steps: bool) -> Markup:
    best = named_evaluation(found.step, found.predictions)
    notes = ["Ranges in brackets are 95% intervals: how far a figure could move on other images of the same kind."]
    if has_steps:
        notes.append("The step was chosen on these images, so its figures lean a little to the hopeful side.")
    classes = performance.class_table(best, most=None)
    return (
        parts.points(performance.scope(best, has_steps), performance.sentences(best), " ".join(notes))
        + figure(plots.evaluation(best), "The model's answers against the true ones")
        + (parts.long_table(*classes, performance.MOST_CLASSES) if classes else "")
    )


def write_report(run: Run, out: Path | None = None) -> Path:
    """To the file `out`, or into the folder `out`, by default the run's own. A damaged part is named and left out."""
    evidence, is_training = whole_evidence(run), len(run.steps) > 1
    last, best = evidence.main, evaluation.of_run(run, evidence)
    step, at = StepImages(run, last.step), f", at step {last.step}" if is_training else ""
    makers: list[tuple[str, object, Callable[[], Markup]]] = [
        (PERFORMANCE, best, lambda: _performance(best, is_training) if best else Markup()),
        (f"The worst mistakes{at}", True, lambda: _worst_mistakes(step[last.split])),
        ("What the model relies on", best or evidence.reliance, lambda: cues.section(evidence)),
        ("The data", True, lambda: _data(evidence, step)),
        ("Training", is_training, lambda: figure(plots.curves(run), "Curves over training")),
        (f"Where the model looks{at}", True, lambda: _where_it_looks(step[last.split])),
        ("Maps over the steps", is_training and last.maps, lambda: _filmstrips(run, last)),
        (f"Heads{at}" if last.layers else "Stages", True, lambda: _heads(run, evidence)),
        (f"Figures{at}", True, lambda: tables(evidence.captures, evidence.predictions)),
        ("How it was made", True, lambda: parts.table([], summaries.settings(last.info))),
    ]
    details = {}
    for heading, is_wanted, make in makers:
        with run.noting_damage():
            details[heading] = make() if is_wanted else Markup()
    found = assess_run(run, evidence)  # Last, so that it names the damage that the other sections met.
    if found.verdict == "shortcut" and details[PERFORMANCE]:
        details[PERFORMANCE] = parts.note(BY_CHEATING, "shortcut") + details[PERFORMANCE]
    sections = {
        questions.TRUST: questions.card(found, is_training) + (parts.aside(TERMS) if best else ""),
        questions.why(found): questions.findings(found, step),
        questions.NEXT: questions.next_steps(found),
    } | details
    page = templates.get_template("report.html").render(
        name=run.path.resolve().name, description=summaries.description(run), sections=sections, parts=parts
    )
    return exports.write(page.encode(), out or run.path, "report.html")
