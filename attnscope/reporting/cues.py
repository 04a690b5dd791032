"""What a model relies on, as a table and as a section of a page."""

import numpy as np
from markupsafe import Markup

from attnscope.diagnosis import shortcuts
from attnscope.diagnosis.evidence import Evidence
from attnscope.drawing import overlays
from attnscope.reporting.markup import parts
from attnscope.reporting.summaries import Rows
from attnscope.schema.reliance import ClassSummary, Cue, CueKind, Effect

STANDINGS = {"shortcut": "shortcut", "unclear": "relied on", "subject": "the subject", "unused": "little effect"}
NOT_SOUGHT = "Shortcuts were not sought at this step. That is done as a run ends."
METHOD = (
    "Each cue is erased from held-out images of its class, and pasted onto those of other classes. The figures are the "
    "points by which that moves the share of them that are put in the class, beyond a control edit, with 95% intervals."
)


def _points(effect: Effect | None) -> str:
    if effect is None:
        return ""
    mean, low, high, images = effect.change
    span = f" ({100 * low:.0f} to {100 * high:.0f})" if np.isfinite(low) else ""
    return f"{100 * mean:.0f}{span} on {images}"


def table(evidence: Evidence, only_relied_on: bool = False) -> Rows | None:
    cues = evidence.reliance.cues if evidence.reliance else []
    rows = [
        [
            cue.name,
            evidence.info.task.class_name(cue.label),
            f"{cue.share:.0%}",
            _points(cue.erased),
            _points(cue.pasted),
            f"{cue.score_without:.0%}" if cue.score_without else "",
            STANDINGS[shortcuts.standing(cue, evidence)],
        ]
        for cue in cues
        if shortcuts.is_relied_on(cue) or not only_relied_on
    ]
    return (["Cue", "Class", "In", "Erasing takes", "Pasting adds", "Score without", ""], rows) if rows else None


def extent(evidence: Evidence) -> str:
    """How much was tested, and what was not."""
    if (reliance := evidence.reliance) is None:
        return NOT_SOUGHT
    if reliance.score is None:
        return reliance.omission
    used = sum(map(shortcuts.is_relied_on, reliance.cues))
    return (
        f"Of {len(reliance.cues)} cues that were tested on {reliance.score.images} held-out images, where it scores "
        f"{reliance.score.mean:.0%}, the model relies on {used or 'none'}. {reliance.omission}"
    ).strip()


def _class_row(summary: ClassSummary, cues: list[Cue], name: str) -> Markup:
    mean = overlays.picture(summary.mean_picture)
    tiles = [(overlays.overlay(mean, np.array(summary.mean_map)), "mean map")] if summary.mean_map else []
    tiles += [(overlays.picture(crop), cue.name.partition(":")[0]) for cue in cues for crop in cue.crops[:3]]
    return parts.row(tiles, 100, name) if tiles else Markup()


def section(evidence: Evidence) -> Markup:
    """Each class's mean map and example crops, and then every cue's figures."""
    opening = Markup("<p>{}</p>").format(extent(evidence))
    if not (reliance := evidence.reliance) or not (rows := table(evidence)):
        return opening
    local = [cue for cue in reliance.cues if cue.kind != CueKind.PROPERTY]
    name = evidence.info.task.class_name
    strips = (_class_row(x, [cue for cue in local if cue.label == x.label], name(x.label)) for x in reliance.classes)
    return Markup().join([opening, *strips, Markup('<p class="as-soft">{}</p>').format(METHOD), parts.table(*rows)])
