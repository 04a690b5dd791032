"""What a model relies on, as a table and as a section of a page."""

import numpy as np
from markupsafe import Markup

from attnscope.diagnosis import shortcuts
from attnscope.diagnosis.evidence import Evidence
from attnscope.drawing import overlays
from attnscope.reporting.markup import Tile, parts, picture_rows
from attnscope.reporting.summaries import Rows
from attnscope.schema.reliance import ClassSummary, Cue, CueKind, Effect, Reliance

STANDINGS = {"shortcut": "shortcut", "unclear": "relied on", "subject": "the subject", "unused": "little effect"}
NOT_SOUGHT = "Shortcuts were not sought at this step. That is done as a run ends."
METHOD = (
    "Each cue is erased from held-out images of its class, and pasted onto those of other classes. The figures are the "
    "points by which that moves the share of them that are put in a class that has it, beyond a control edit, with "
    "95% intervals."
)


def _class_name(evidence: Evidence, label: int) -> str:
    return evidence.info.task.with_known_names().class_name(label)


def _points(effect: Effect | None) -> str:
    if effect is None:
        return ""
    mean, low, high, images = effect.change
    span = f" ({100 * low:.0f} to {100 * high:.0f})" if np.isfinite(low) else ""
    return f"{100 * mean:.0f}{span} on {images}"


def table(evidence: Evidence, only_relied_on: bool = False, label: int | None = None) -> Rows | None:
    cues = sorted(evidence.reliance.cues if evidence.reliance else [], key=shortcuts.is_relied_on, reverse=True)
    rows = [
        [
            cue.name,
            _class_name(evidence, cue.label),
            f"{cue.share:.0%}",
            _points(cue.erased),
            _points(cue.pasted),
            f"{cue.score_without:.0%}" if cue.score_without else "",
            STANDINGS[shortcuts.standing(cue, evidence)],
        ]
        for cue in cues
        if (shortcuts.is_relied_on(cue) or not only_relied_on) and label in (None, cue.label)
    ]
    effects = [f"{edit}: points beyond control" for edit in ("Erased", "Pasted")]
    return (["Cue", "Class", "Seen in", *effects, "Score without", ""], rows) if rows else None


def extent(evidence: Evidence) -> str:
    """How much was tested. The diagnosis's summary says what was not."""
    if (reliance := evidence.reliance) is None:
        return NOT_SOUGHT
    if reliance.score is None:
        return ""
    used = sum(map(shortcuts.is_relied_on, reliance.cues))
    return (
        f"Of {len(reliance.cues)} cues that were tested on {reliance.score.images} held-out images, where it scores "
        f"{reliance.score.mean:.0%}, the model relies on {used or 'none'}."
    )


def scope(evidence: Evidence) -> str:
    """What was tested and what was not, for a place that does not show the diagnosis."""
    return f"{extent(evidence)} {evidence.reliance.omission if evidence.reliance else ''}".strip()


def _class_row(summary: ClassSummary, reliance: Reliance, width: int, label: str = "") -> Markup:
    """The class's mean map, and the patches and marks that recur in it."""
    mean = overlays.picture(summary.mean_picture)
    heat = np.array(summary.mean_map)
    tiles = [Tile(overlays.overlay(mean, heat), f"mean {reliance.method} map")] if heat.size else []
    local = [cue for cue in reliance.cues if cue.label == summary.label and cue.kind != CueKind.PROPERTY]
    tiles += [Tile(crop, cue.name.partition(":")[0]) for cue in local for crop in cue.crops[:3]]
    return parts.row(tiles, width, label) if tiles else Markup()


def _cue(cue: Cue, evidence: Evidence) -> Markup:
    body = picture_rows(shortcuts.edits(cue, evidence.info.task.with_known_names()), 104)
    standing = STANDINGS[shortcuts.standing(cue, evidence)].capitalize()
    return parts.folded(f"{standing}: {cue.name}", f"That is {cue.description}.", body, shortcuts.is_relied_on(cue))


def most_reliant_first(reliance: Reliance) -> list[ClassSummary]:
    reliant = {cue.label for cue in reliance.cues if shortcuts.is_relied_on(cue)}
    return sorted(reliance.classes, key=lambda summary: summary.label not in reliant)


def of_class(summary: ClassSummary, reliance: Reliance, evidence: Evidence) -> Markup:
    """One class's mean map and recurring patches, and each of its cues before and after the edit."""
    own = sorted((cue for cue in reliance.cues if cue.label == summary.label), key=shortcuts.is_relied_on, reverse=True)
    heading = parts.title(_class_name(evidence, summary.label))
    return Markup().join([heading, _class_row(summary, reliance, 104), *(_cue(cue, evidence) for cue in own)])


def section(evidence: Evidence) -> Markup:
    """Each class's mean map and example crops, and then every cue's figures."""
    opening = parts.text(scope(evidence))
    if not (reliance := evidence.reliance) or not (rows := table(evidence)):
        return opening
    strips = (_class_row(x, reliance, 100, _class_name(evidence, x.label)) for x in reliance.classes)
    return Markup().join([opening, *strips, parts.aside(METHOD), parts.table(*rows)])
