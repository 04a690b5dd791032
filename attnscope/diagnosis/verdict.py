"""The verdict. Overfitting rests on like-for-like scores alone, and a shortcut on interventions."""

from dataclasses import replace

import numpy as np

from attnscope.diagnosis import remedies, shortcuts
from attnscope.diagnosis.doubts import DOUBTS, of_targets
from attnscope.diagnosis.evidence import Evidence
from attnscope.diagnosis.overfitting import GAP, SIGNS, Scores
from attnscope.schema.findings import Diagnosis, Finding

MIN_IMAGES = 30
EXPLODED = 5.0
"""Times the loss of a blind guess, on the training images."""
NO_BETTER = 0.02
"""A held-out score that rose by less than this has not improved."""
NAMING_SPLITS = "Give train/ and val/, train.csv and val.csv, or a list with a split column; or use --splits."


def _diverged(evidence: Evidence) -> Finding | None:
    advice = "Go back to the last good checkpoint, divide the learning rate by 10, and add a warm-up."
    remedy, main = remedies.lower_rate(evidence), evidence.predictions.get(evidence.split)
    if evidence.divergence:
        return Finding("diverged", evidence.divergence, 1, 0, advice, remedy=remedy)
    is_finite = main.task.is_finite(main.predicted) if main else np.isfinite(evidence.main.metrics.get("scatter", 0))
    if (share := float(np.mean(~is_finite))) > 0:
        message = f"The output is NaN or infinite on {share:.0%} of the images."
        return Finding("diverged", message, share, 0, advice, remedy=remedy)
    loss = evidence.curve("loss", "train")
    if len(loss) > 1 and (train := evidence.train) and train.counted.any():
        limit = max(EXPLODED * train.task.blind_loss(train.answers.labels), 2 * loss[0])
        if loss[-1] > limit and not of_targets(evidence):
            message = f"The training loss has exploded to {loss[-1]:.3g}."
            return Finding("diverged", message, loss[-1], limit, advice, remedy=remedy)
    return None


def _lacking(evidence: Evidence) -> Finding | None:
    train, held_out = evidence.train, evidence.held_out
    counts = [int(x.counted.sum()) if x else 0 for x in (train, held_out)]
    has_targets = [any(evidence.captures[x.split].target_names) for x in (train, held_out) if x]
    if evidence.main.logits is None:
        what, step = "The model has no classification head.", "Capture the model with its head."
    elif evidence.info.task_name == "segmentation":
        what, step = "A segmentation model is mapped, and not scored.", "Look at its maps."
    elif not train or not held_out:
        what = "It takes both training and held-out images to see a gap."
        step = NAMING_SPLITS
    elif evidence.info.reads_files and not min(counts) and not all(has_targets):
        what = "It takes labels on both the training and the held-out images to see a gap."
        step = "Put the images in class folders, or give a CSV list of their names, labels and splits."
    elif not min(counts):
        what = (
            f"The images have no targets that fit the model's {evidence.info.outputs} outputs: one class each, several "
            "labels, or values."
        )
        step = "Name the model's classes with --classes, or the task with --task. Other targets get maps only."
    elif min(counts) < MIN_IMAGES:
        what = f"The scores are of {counts[0]} labelled training and {counts[1]} held-out images."
        step = f"Add images until each split has at least {MIN_IMAGES}."
        if any(x.is_sample and count < MIN_IMAGES for x, count in zip((train, held_out), counts, strict=True)):
            what, step = f"Only a sample was scored at this step. {what}", "Let the run finish, or follow more probes."
    elif not all(x.task.chance(x.answers.labels) < 1 and np.isfinite(x.score().mean) for x in (train, held_out)):
        what = "The images that both splits can be scored on all have one target. A label of -1 counts as unknown."
        step = "Hold out some of each class, and number the classes from 0."
    else:
        return None
    return Finding("not_enough_data", what, min(counts), MIN_IMAGES, step)


def _underfitting(evidence: Evidence, scores: Scores) -> Finding:
    step = "Train for longer, with less augmentation, or at another learning rate."
    message = f"The {scores.train.task.score_name} on the training images is {scores.on_train:.0%}."
    remedy = remedies.longer_training(evidence)
    return Finding("underfitting", message, scores.on_train, scores.learned, step, remedy=remedy, is_urgent=False)


def _possible_gap(scores: Scores) -> Finding | None:
    if scores.gap.mean < GAP:
        return None
    is_sample = scores.held_out.is_sample
    step = (
        "The run's last step is scored on all images, which will settle it." if is_sample else "Hold out more images."
    )
    return Finding("possible_gap", "The gap is large, but within noise.", scores.gap.mean, GAP, step, is_urgent=False)


def _closed_from_above(evidence: Evidence, scores: Scores) -> Finding | None:
    """A gap that was open for three steps, and closed only because the training score fell."""
    ours, theirs = evidence.scores("train"), evidence.scores()
    was_open = np.flatnonzero(np.convolve(ours - theirs >= GAP, np.ones(3))[1:-1] == 3)
    if not len(was_open):
        return None
    then = slice(was_open[-1] - 1, was_open[-1] + 2)
    fall = float(ours[then].mean()) - scores.on_train
    if fall < GAP or scores.on_held_out > theirs[then].mean() + NO_BETTER:
        return None
    message = (
        f"The gap has closed since step {evidence.steps[was_open[-1]]} only because the training score fell by "
        f"{100 * fall:.0f} points. The held-out score is no higher."
    )
    return Finding("no_gain", message, fall, GAP, "Judge a change by the held-out score, and not by the gap.")


def by_scores(evidence: Evidence) -> Diagnosis:
    """The verdict that leaves shortcuts aside."""
    best = evidence.best_step()
    if finding := _diverged(evidence):
        return Diagnosis("diverged", f"The run has diverged. {finding.message}", best_step=best, findings=[finding])
    if finding := _lacking(evidence):
        return Diagnosis("not_enough_data", f"No verdict. {finding.message}", best_step=best, findings=[finding])
    assert evidence.train and evidence.held_out
    scores = Scores.of(evidence.train, evidence.held_out)
    signs = [sign for find in SIGNS if (sign := find(evidence, scores))]
    verdict = "overfitting" if signs else scores.verdict
    if doubt := next(filter(None, (find(evidence, verdict, scores) for find in DOUBTS)), None):
        summary = f"No verdict. {doubt.message} As attnscope reads them: {scores.sentence()}"
        return Diagnosis("not_enough_data", summary, best_step=best, findings=[doubt])
    onset = next((sign.onset for sign in signs if sign.onset is not None), None)
    if signs:
        opening = "The model is overfitting" + ("." if onset is None else f", since step {onset}.")
        opening += "" if scores.has_wide_gap else f" {signs[0].finding.message}"
        findings = [sign.finding for sign in signs]
    elif verdict == "underfitting":
        opening, findings = "The model has not yet learned its training images.", [_underfitting(evidence, scores)]
    else:
        opening = "No clear overfitting."
        findings = list(filter(None, (_possible_gap(scores), _closed_from_above(evidence, scores))))
    interval = (scores.gap.low, scores.gap.high)
    return Diagnosis(
        verdict, f"{opening} {scores.sentence()}", None, scores.gap.mean, interval, onset, best, findings=findings
    )


def judge(evidence: Evidence) -> Diagnosis:
    """The verdict, with the findings that belong to it.

    A shortcut outranks what the scores say, and needs only one split. It does not outrank a doubt or divergence.
    """
    judged, found = by_scores(evidence), shortcuts.findings(evidence)
    is_withheld = judged.gap is None and judged.findings[0].name != "not_enough_data"
    if is_withheld or not any(finding.name == "shortcut" for finding in found):
        return replace(judged, findings=[*judged.findings, *found])
    scores = "" if judged.gap is None else f" {judged.summary}"
    summary = found[0].message + scores
    return replace(judged, verdict="shortcut", summary=summary, findings=[*found, *judged.findings])
