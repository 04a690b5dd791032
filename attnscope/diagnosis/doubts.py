"""Reasons to think that our scores are not the user's own. Any one of them withholds the verdict."""

import re
from collections.abc import Callable

import numpy as np

from attnscope.diagnosis.evidence import Evidence
from attnscope.diagnosis.overfitting import SMALL_GAP, Scores
from attnscope.errors import some
from attnscope.schema.findings import Finding
from attnscope.schema.predictions import Predictions
from attnscope.schema.preprocess import SETTINGS
from attnscope.schema.run_info import RunKind
from attnscope.tasks.classification import MultiClass

UNREAD_SHARE = 0.05
FITTED = 0.98
"""A training score that a wrong reading of the images does not reach."""
LOGGED_TOLERANCE = 0.03
OUR_NAMES = ("val/accuracy", "all_val/accuracy")
NOT_THIS_STEP = re.compile(r"top_?-?[2-9]|acc@?_?[2-9]|best|max|ema|prev|class_?\d|test", re.IGNORECASE)


def is_held_out_accuracy(name: str) -> bool:
    """Whether a scalar that someone logged under `name` is the model's present accuracy on held-out images."""
    words = re.findall(r"[a-z]+", name.lower())
    is_held_out = any(word.startswith("val") or word == "eval" for word in words)
    is_accuracy = any(word == "acc" or word.endswith("accuracy") for word in words)
    return is_held_out and is_accuracy and not NOT_THIS_STEP.search(name) and name not in OUR_NAMES


def _plain_accuracy_range(predictions: Predictions) -> tuple[float, float]:
    """What plain or balanced accuracy on the whole split can be, given these predictions."""
    score, correct = predictions.score(), predictions.metrics["correct"][predictions.counted]
    if not predictions.is_sample:
        return min(score.mean, correct.mean()), max(score.mean, correct.mean())
    recalls = [hits / count for hits, count in predictions.task.recalls(predictions.answers).values()]
    return min(*recalls, 2 * score.low - score.mean), max(*recalls, 2 * score.high - score.mean)


def logged_agreement(evidence: Evidence, held_out: Predictions) -> tuple[bool, float] | None:
    """Whether the loop's own held-out accuracy is ours, and its value. None where it logged none."""
    values = [x[-1] for name, x in evidence.curves.items() if is_held_out_accuracy(name) and np.isfinite(x[-1])]
    if not values or not isinstance(held_out.task, MultiClass):
        return None
    low, high = _plain_accuracy_range(held_out)
    slack = LOGGED_TOLERANCE + 2 / len(held_out)
    shares = [value / 100 if value > 1 else float(value) for value in values]
    return any(low - slack <= share <= high + slack for share in shares), shares[0]


def _could_hide_a_gap(verdict: str, scores: Scores) -> bool:
    """Images that are read otherwise than in training lower the training score, and so narrow the gap."""
    return verdict != "overfitting" and scores.on_train < FITTED and scores.on_held_out < 1 - SMALL_GAP


def contradicted(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    agrees, logged = logged_agreement(evidence, scores.held_out) or (True, np.nan)
    if agrees:
        return None
    ours = float(np.mean(scores.held_out.metrics["correct"][scores.held_out.counted]))
    message = f"Training logged a held-out accuracy of {logged:.0%}, and attnscope measures {ours:.0%}."
    step = (
        "Give the Recorder the model and the images exactly as validation uses them (module=, train=, val=). If the "
        "logged figure measures something else, log it under another name or pass check_logged=False."
    )
    return Finding("score_mismatch", message, ours, logged, step)


def unread_targets(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    for capture in evidence.captures.values():
        names = np.array(capture.target_names)
        is_unread = ~capture.info.task.is_labelled(capture.labels) & ~np.isin(names, ("", "-1", "-100"))
        if capture.split in (scores.train.split, scores.held_out.split) and (share := is_unread.mean()) > UNREAD_SHARE:
            message = (
                f"{share:.0%} of the {capture.split} images have a target that the model has no output for, as a "
                f"{capture.info.task_name} task: {some(sorted(set(names[is_unread].tolist())), 3)}."
            )
            step = "Name the task with --task, or the model's classes with --classes (task= and classes= in Python)."
            return Finding("unread_targets", message, float(share), UNREAD_SHARE, step)
    return None


def below_chance(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    for split, predictions in (("training", scores.train), ("held-out", scores.held_out)):
        if predictions.task.is_misread(predictions.answers) and not evidence.is_untrained:
            score, chance = predictions.score().mean, predictions.task.chance(predictions.answers.labels)
            message = (
                f"The score on {split} images is {score:.0%}, far below chance ({chance:.0%}): their labels do not "
                "mean what the model's outputs do."
            )
            return Finding("below_chance", message, score, chance, predictions.task.against_misreading)
    return None


def rival_reading(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    others = [
        x for x in evidence.info.rivals if scores.shifted(x.train_shift, x.held_out_shift).verdict != scores.verdict
    ]
    if not others:
        return None
    message = f"The model fits the images about as well with {others[0].flags}, which would change the verdict."
    return Finding("uncertain_input", message, 1, 0, "Capture again with the flags for what training used.")


def unconfirmed_input(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    info = evidence.info
    is_borne_out = not scores.held_out.is_sample and logged_agreement(evidence, scores.held_out)
    if info.is_input_confirmed or is_borne_out or not _could_hide_a_gap(verdict, scores):
        return None
    message = "Nothing confirms that the images are read as they were in training, and a wrong reading hides a gap."
    guessed = [SETTINGS[name].flags for name in ("size", "resize", "normalisation") if not info.is_certain(name)]
    step = f"Capture again with the {', '.join(guessed)} of training." if guessed else "Name the model with --arch."
    if info.kind == RunKind.TRAINING and not info.checkpoints:
        step = "Give the Recorder the Datasets or loaders of training, or its preprocessing as preprocess=."
    return Finding("uncertain_input", message, scores.on_train, FITTED, step, is_urgent=False)


def augmented(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    if not evidence.info.augmented or not _could_hide_a_gap(verdict, scores):
        return None
    message = "Augmentation that could not be turned off lowers the score, and may hide a gap."
    step = "Give the Recorder the same images without augmentation, as train= and val=."
    return Finding("uncertain_input", message, scores.on_train, FITTED, step, is_urgent=False)


DOUBTS: tuple[Callable[[Evidence, str, Scores], Finding | None], ...] = (
    contradicted, unread_targets, below_chance, rival_reading, unconfirmed_input, augmented,
)  # fmt: skip
