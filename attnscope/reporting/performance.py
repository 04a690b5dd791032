"""An `Evaluation` in words and tables that need no knowledge of machine learning."""

import numpy as np

from attnscope.diagnosis.evaluation import ClassFigures, Evaluation
from attnscope.intervals import Estimate
from attnscope.reporting.summaries import Rows
from attnscope.schema.manifest import HELD_OUT

WELL_CALIBRATED = 0.05
"""How far mean confidence may be from accuracy. The calibration error, which noise raises, may be twice that."""
MOST_CLASSES = 40


def scope(found: Evaluation, has_steps: bool) -> str:
    """Which images and which step the figures are of."""
    predictions = found.predictions
    kind = {"train": " that it was trained on", **dict.fromkeys(HELD_OUT, " that were held out of its training")}
    step = f" at step {found.step}" if has_steps else ""
    return f"The model{step}, on {predictions.extent()} images{kind.get(predictions.split, '')}."


def _count(share: Estimate) -> str:
    return f"{round(share.mean * share.images):,} of {share.images:,}"


def _of_two_classes(positive: ClassFigures) -> list[str]:
    name, recall, specificity, precision = positive.name, positive.recall, positive.specificity, positive.precision
    lines = [
        f"It finds {_count(recall)} '{name}' images: a sensitivity of {recall:.0%}.",
        f"It clears {_count(specificity)} other images: a specificity of {specificity:.0%}.",
    ]
    if not precision.images:
        return [*lines, f"It never answers '{name}'."]
    return [*lines, f"When it answers '{name}', it is right in {_count(precision)} cases: {precision:.0%}."]


def _of_many_classes(found: Evaluation) -> list[str]:
    weakest = min((x for x in found.classes if x.recall.images), key=lambda x: x.recall.mean, default=None)
    if weakest is None or weakest.recall.mean == 1:
        return []
    lines = [f"It does worst on '{weakest.name}', and finds {_count(weakest.recall)} of those images."]
    if found.confusion is not None and (mistakes := found.confusion - np.diag(found.confusion.diagonal())).any():
        true, said = (found.classes[n].name for n in np.unravel_index(mistakes.argmax(), mistakes.shape))
        lines.append(f"Its commonest mistake is to take '{true}' for '{said}': {mistakes.max():,} images.")
    return lines


def _of_confidence(found: Evaluation) -> list[str]:
    if (calibration := found.calibration) is None:
        return []
    sure, right = (np.average(x, weights=calibration.counts) for x in (calibration.confidence, calibration.accuracy))
    is_even = calibration.error <= 2 * WELL_CALIBRATED
    judgement = "about as sure as it should be" if is_even else "too sure of some answers, and too unsure of others"
    if abs(sure - right) > WELL_CALIBRATED:
        judgement = "surer than it should be" if sure > right else "less sure than it could be"
    return [
        f"On average it claims to be {sure:.0%} sure, and {right:.0%} of its answers are right: it is {judgement} "
        f"(calibration error {calibration.error:.2f})."
    ]


def sentences(found: Evaluation) -> list[str]:
    task, labels = found.predictions.task, found.predictions.answers.labels
    lines = []
    if (chance := task.chance(labels)) < 1:
        lines.append(f"Its {task.score_name} is {found.score:.0%}. {task.score_meaning} Guessing gets {chance:.0%}.")
    if found.accuracy and not found.predictions.is_sample:
        right = "right in every label" if labels.ndim > 1 else "right"
        lines.append(f"It gets {_count(found.accuracy)} images {right}: {found.accuracy:.0%}.")
    for name, error in found.errors.items():
        which = f"for '{name}' " if len(found.errors) > 1 else ""
        lines.append(f"Its answers {which}are off by {error:.3g} on average, in the labels' own unit.")
    lines += _of_two_classes(found.positive) if found.positive else _of_many_classes(found)
    if found.positive and found.roc:
        lines.append(
            f"Given one '{found.positive.name}' image and one other, it rates the first as the likelier "
            f"{found.roc.area:.0%} of the time: the area under the ROC curve."
        )
    return lines + _of_confidence(found)


def class_table(found: Evaluation, most: int | None = MOST_CLASSES) -> Rows | None:
    """Of more than `most` classes, those with the lowest recall."""
    shown, heading = found.classes, "Class"
    if most is not None and len(shown) > most:
        shown = sorted(shown, key=lambda x: np.nan_to_num(x.recall.mean, nan=2))[:most]
        heading = f"The weakest {most} of {len(found.classes):,} classes"
    rows = [
        [
            x.name,
            f"{x.recall.images:,}",
            *(f"{share:.0%}" if share.images else "–" for share in (x.recall, x.precision)),
        ]
        for x in shown
    ]
    return ([heading, "Images", "Found (recall)", "Right when it says so (precision)"], rows) if rows else None
