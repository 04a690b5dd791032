"""What a reviewer asks of a model: how its best step does on the held-out images, class by class."""

import os
import re
from dataclasses import dataclass, field, replace

import numpy as np

from attnscope import random_state
from attnscope.diagnosis import whole_evidence
from attnscope.diagnosis.evidence import Evidence
from attnscope.errors import InputError
from attnscope.intervals import Estimate, mean_interval
from attnscope.metrics import classification
from attnscope.schema.predictions import Predictions, like_for_like
from attnscope.store.reader import Run, open_run
from attnscope.tasks.classification import MultiClass
from attnscope.tasks.multilabel import MultiLabel

NORMAL_NAMES = ("good", "ok", "normal", "healthy", "benign", "free", "negative", "other", "working", "pass", "0")
"""Of two classes, one with such a name is the negative one. Otherwise the model's first is."""
NEGATION = re.compile(r"no|not|non\w*|without|un(infected|damaged|affected|cracked|broken)")


@dataclass(frozen=True)
class ClassFigures:
    name: str
    recall: Estimate
    """The share of the class's images that were found. `images` is how many it has."""
    precision: Estimate
    """The share of the answers for this class that were right."""
    specificity: Estimate
    """The share of all other images that were not taken for it."""


@dataclass(frozen=True)
class Evaluation:
    """One step on one split. What does not apply to the task is None or empty."""

    step: int
    predictions: Predictions
    score: Estimate
    accuracy: Estimate | None = None
    """The share of images that are wholly right, each image weighing alike."""
    classes: list[ClassFigures] = field(default_factory=list)
    confusion: np.ndarray | None = None
    """[true, predicted] counts, in the order of `classes`."""
    positive: ClassFigures | None = None
    """Of two classes, the one that is looked for. Its recall is the sensitivity."""
    roc: classification.Roc | None = None
    average_precision: float | None = None
    calibration: classification.Calibration | None = None
    error: Estimate | None = None
    """The mean absolute error of predicted values, over all outputs."""
    errors: dict[str, Estimate] = field(default_factory=dict)
    """The same for each output."""


def _is_normal(name: str) -> bool:
    """As are "ok_front" and "no_defect", and not "abnormal" or "not ok"."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_negated = bool(words) and bool(NEGATION.fullmatch(words[0]))
    return is_negated != any(word in NORMAL_NAMES for word in words)


def _class_figures(name: str, is_member: np.ndarray, is_said: np.ndarray) -> ClassFigures:
    shares = (is_said[is_member], is_member[is_said], ~is_said[~is_member])
    return ClassFigures(name, *map(mean_interval, shares))


def _with_one_class_each(plain: Evaluation, chances: np.ndarray) -> Evaluation:
    task, (labels, predicted) = plain.predictions.task, plain.predictions.answers
    present = np.union1d(labels, predicted[predicted >= 0])
    classes = [_class_figures(task.class_name(n), labels == n, predicted == n) for n in present]
    found = replace(
        plain,
        classes=classes,
        confusion=classification.confusion_matrix(labels, predicted, present),
        average_precision=classification.macro_average_precision(
            chances, labels[:, None] == np.arange(task.class_count)
        ),
        calibration=classification.calibration(chances.max(1), predicted == labels),
    )
    if task.class_count != 2 or len(np.unique(labels)) != 2:
        return found
    is_normal = [_is_normal(figures.name) for figures in classes]
    positive = 0 if is_normal == [False, True] else 1
    return replace(found, positive=classes[positive], roc=classification.roc(chances[:, positive], labels == positive))


def _with_several_labels(plain: Evaluation, chances: np.ndarray) -> Evaluation:
    task, (labels, predicted) = plain.predictions.task, plain.predictions.answers
    known = np.isfinite(labels)
    classes = [
        _class_figures(task.class_name(n), labels[rows, n] == 1, predicted[rows, n] == 1)
        for n, rows in enumerate(known.T)
    ]
    return replace(
        plain,
        classes=classes,
        average_precision=classification.macro_average_precision(np.where(known, chances, -1), labels == 1),
        calibration=classification.calibration(np.maximum(chances, 1 - chances)[known], (predicted == labels)[known]),
    )


def of_predictions(step: int, predictions: Predictions) -> Evaluation:
    task, counted = predictions.task, predictions.counted
    means = {
        name: mean_interval(values[counted])
        for name, values in predictions.metrics.items()
        if name in ("correct", "error")
    }
    plain = Evaluation(step, predictions, predictions.score(), means.get("correct"), error=means.get("error"))
    if not isinstance(task, MultiClass | MultiLabel):
        true, predicted = (x.reshape(len(x), -1).T for x in predictions.answers)
        return replace(
            plain, errors={task.class_name(n): mean_interval(x) for n, x in enumerate(abs(true - predicted))}
        )
    chances = np.nan_to_num(task.strength(np.asarray(predictions.logits)[counted]))
    return (_with_one_class_each if isinstance(task, MultiClass) else _with_several_labels)(plain, chances)


def best_predictions(run: Run, evidence: Evidence) -> tuple[int, Predictions] | None:
    """The best step and its answers on the first split, or else those of the step that was judged."""
    if (checkpoint := run.checkpoint_predictions()) and checkpoint[0] == evidence.best_step():
        return checkpoint
    if (best := evidence.best_step()) in run.steps:
        with run.noting_damage():
            if found := run.predictions(best):
                return best, found  # type: ignore[return-value]
    last = run.predictions_for(evidence.main)
    return (evidence.main.step, last) if last else None


def of_run(run: Run, evidence: Evidence) -> Evaluation | None:
    """None where no image has a label."""
    with run.noting_damage():
        if (best := best_predictions(run, evidence)) and best[1].counted.any():
            step, found = best
            others = {"train": evidence.train} if evidence.train else {}
            return of_predictions(step, like_for_like(others | {found.split: found})[found.split])
    return None


@random_state.preserved()
def evaluate(run: Run | str | os.PathLike[str]) -> Evaluation:
    """The confusion matrix, recall, precision, ROC and calibration of a `run`'s best step, on its held-out images."""
    opened = open_run(run)
    if found := of_run(opened, whole_evidence(opened)):
        return found
    raise InputError(" ".join([f"{opened.path} has no predictions on labelled images.", *opened.damaged.values()]))
