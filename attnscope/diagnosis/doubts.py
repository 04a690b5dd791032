"""Reasons to think that our scores are not the user's own. Any one of them withholds the verdict."""

import re
from collections.abc import Callable

import numpy as np

from attnscope.diagnosis.evidence import Evidence
from attnscope.diagnosis.overfitting import SMALL_GAP, Scores
from attnscope.errors import some
from attnscope.schema.findings import Finding
from attnscope.schema.manifest import SPLITS
from attnscope.schema.predictions import Predictions
from attnscope.schema.preprocess import SETTINGS
from attnscope.schema.run_info import RunKind, SettingSource
from attnscope.tasks.classification import UNKNOWN_NAMES, MultiClass

UNREAD_SHARE = 0.05
UNLIKE_SPREADS = 1.5
FITTED = 0.98
"""A training score that a wrong reading of the images does not reach."""
LOGGED_TOLERANCE = 0.03
FAR_ABOVE = 0.2
"""How much better than ours on any split an accuracy of unknown images must be to contradict us."""
TOO_SURE_OF_A_GUESS, TOO_SURE_OF_A_LOOP = 0.05, 0.25
"""Mean confidence minus accuracy on training images, where attnscope worked out the input, and where a loop gave it."""
OUR_NAMES = [f"{split}/accuracy" for split in (*SPLITS, "all_val")]
NOT_THIS_STEP = re.compile(r"top_?-?[2-9]|acc@?_?[2-9]|best|max|ema|prev|class_?\d", re.IGNORECASE)


def is_accuracy(name: str) -> bool:
    """Whether a scalar that someone logged under `name` is the model's present accuracy, on any images."""
    words = re.findall(r"[a-z]+", name.lower())
    is_named_so = any(word in ("acc", "top") or word.endswith("accuracy") for word in words)
    return is_named_so and not NOT_THIS_STEP.search(name) and name not in OUR_NAMES


def _is_of_held_out(name: str) -> bool:
    return any(word.startswith("val") or word == "eval" for word in re.findall(r"[a-z]+", name.lower()))


def _logged_accuracies(evidence: Evidence) -> dict[str, float]:
    """At the step that is judged, as shares."""
    values = {name: float(x[-1]) for name, x in evidence.curves.items() if is_accuracy(name) and np.isfinite(x[-1])}
    return {name: value / 100 if value > 1 else value for name, value in values.items()}


def _plain_accuracy_range(predictions: Predictions) -> tuple[float, float]:
    """What plain or balanced accuracy on the whole split can be, given these predictions."""
    score, correct = predictions.score(), predictions.metrics["correct"][predictions.counted]
    if not predictions.is_sample:
        return min(score.mean, correct.mean()), max(score.mean, correct.mean())
    recalls = [hits / count for hits, count in predictions.task.recalls(predictions.answers).values()]
    return min(*recalls, 2 * score.low - score.mean), max(*recalls, 2 * score.high - score.mean)


def logged_agreement(evidence: Evidence, held_out: Predictions) -> tuple[bool, float] | None:
    """Whether the loop's own held-out accuracy is ours, and its value. None where it logged none."""
    shares = [share for name, share in _logged_accuracies(evidence).items() if _is_of_held_out(name)]
    if not shares or not isinstance(held_out.task, MultiClass):
        return None
    low, high = _plain_accuracy_range(held_out)
    slack = LOGGED_TOLERANCE + 2 / len(held_out)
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


def _too_sure_by(train: Predictions) -> float:
    """Training leaves a model no surer of its own images than it is right, with classes weighed alike or not."""
    if "confidence" not in train.metrics:
        return 0.0
    excess = (train.metrics["confidence"] - train.metrics["correct"])[train.counted]
    return float(min(excess.mean(), np.average(excess, weights=train.task.weights(train.answers.labels))))


def unlike_the_loop(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    """What a loop does to a batch after the loader cannot be seen, but it leaves signs."""
    info = evidence.info
    is_recorded = info.kind == RunKind.TRAINING and not info.checkpoints and not info.train_config
    if not is_recorded or evidence.is_untrained or logged_agreement(evidence, scores.held_out):
        return None
    step = (
        "Give the Recorder (image, target) pairs exactly as the model gets them, with any normalisation of the loop. "
        "If they are, confirm it with the loop's own figure: record(step, val_acc=...)."
    )
    if info.fits_if_normalised:
        message = "The model fits the images far better once they are normalised, as if the loop did that itself."
        return Finding("uncertain_input", message, 1, 0, step)
    name, logged = max(_logged_accuracies(evidence).items(), key=lambda item: item[1], default=("", 0))
    if isinstance(scores.train.task, MultiClass):
        ours = max(_plain_accuracy_range(split)[1] for split in (scores.train, scores.held_out))
        if logged > ours + FAR_ABOVE:
            message = f"Training logged {name} as {logged:.0%}, and attnscope measures at most {ours:.0%}."
            return Finding("score_mismatch", message, ours, logged, step, is_urgent=False)
        if _could_hide_a_gap(verdict, scores) and (excess := _too_sure_by(scores.train)) > TOO_SURE_OF_A_LOOP:
            message = "The model is sure and wrong on its own training images, as it is on input that it never saw."
            return Finding("uncertain_input", message, excess, TOO_SURE_OF_A_LOOP, step, is_urgent=False)
    if verdict == "underfitting" and info.has_other_targets:
        message = (
            "The data set gives several numbers with each image. The first was taken for the target, and fits badly."
        )
        return Finding("uncertain_input", message, scores.on_train, scores.learned, step, is_urgent=False)
    return None


def unread_targets(evidence: Evidence) -> Finding | None:
    for capture in (x for x in evidence.captures.values() if x.split in ("train", evidence.split) and x.info.outputs):
        names = np.array(capture.target_names)
        is_unread = ~capture.info.task.is_labelled(capture.labels) & ~np.isin(names, UNKNOWN_NAMES)
        if (share := is_unread.mean()) > UNREAD_SHARE:
            message = (
                f"{share:.0%} of the {capture.split} images have a target that the model has no output for, as a "
                f"{capture.info.task_name} task: {some(sorted(set(names[is_unread].tolist())), 3)}."
            )
            step = "Name the task with --task, or the model's classes with --classes (task= and classes= in Python)."
            return Finding("unread_targets", message, float(share), UNREAD_SHARE, step)
    return None


def misread_targets(evidence: Evidence) -> Finding | None:
    """`train` made its own targets, and an untrained model means nothing by its outputs."""
    if evidence.is_untrained or evidence.info.train_config:
        return None
    for split, found in (("training", evidence.train), ("held-out", evidence.held_out)):
        if not found or not found.counted.any():
            continue
        if misreading := found.task.misreading(found.answers, np.asarray(found.logits)[found.counted]):
            score, chance = found.score().mean, found.task.chance(found.answers.labels)
            message = f"The score on {split} images is {score:.0%}, {misreading.sign}."
            return Finding("misread_targets", message, score, chance, misreading.next_step)
    return None


def of_targets(evidence: Evidence, *_: object) -> Finding | None:
    """The doubts that need no verdict to weigh. Wrongly read targets also pass for an exploded loss."""
    return unread_targets(evidence) or misread_targets(evidence)


def unlike_spreads(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    """R² measures each split's errors against that split's own spread."""
    ours, theirs = (x.task.blind_loss(x.answers.labels) for x in (scores.train, scores.held_out))
    if 1 / UNLIKE_SPREADS < (ratio := theirs / ours) < UNLIKE_SPREADS:
        return None
    alike = scores.shifted(0, (1 - scores.on_held_out) * (1 - ratio))
    if alike.verdict == scores.verdict:
        return None
    message = (
        f"The held-out values have {ratio:.2g} times the variance of the training ones. Measured against one variance, "
        f"the gap is {100 * alike.gap.mean:z.0f} points."
    )
    return Finding("unlike_splits", message, ratio, UNLIKE_SPREADS, "Hold out images that span the range of training.")


def rival_reading(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    others = [
        x for x in evidence.info.rivals if scores.shifted(x.train_shift, x.held_out_shift).verdict != scores.verdict
    ]
    if not others:
        return None
    message = f"The model fits the images about as well with {others[0].flags}, which would change the verdict."
    flags = dict.fromkeys(re.findall(r"--[a-z-]+", " ".join(rival.flags for rival in others)))
    return Finding("uncertain_input", message, 1, 0, f"Capture again with what training used for {', '.join(flags)}.")


def unconfirmed_input(evidence: Evidence, verdict: str, scores: Scores) -> Finding | None:
    info = evidence.info
    is_borne_out = not scores.held_out.is_sample and logged_agreement(evidence, scores.held_out)
    guessed = [SETTINGS[name].flags for name in ("size", "resize", "normalisation") if not info.is_certain(name)]
    is_searched = any(
        choice.source == SettingSource.EVIDENCE for name, choice in info.choices.items() if name in SETTINGS
    )
    is_suspect = bool(guessed) and is_searched and _too_sure_by(scores.train) > TOO_SURE_OF_A_GUESS
    if (info.is_input_confirmed and not is_suspect) or is_borne_out or not _could_hide_a_gap(verdict, scores):
        return None
    message = "Nothing confirms that the images are read as they were in training, and a wrong reading hides a gap."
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
    contradicted, of_targets, unlike_spreads, rival_reading, unconfirmed_input, augmented, unlike_the_loop,
)  # fmt: skip
