"""Is the run overfitting? This rests on like-for-like scores, and on nothing about attention."""

import numpy as np

from attnscope.diagnosis import remedies
from attnscope.diagnosis.evidence import Evidence, showing
from attnscope.intervals import Estimate
from attnscope.schema.findings import Diagnosis, Finding
from attnscope.schema.predictions import Predictions
from attnscope.schema.run_info import RunKind

GAP = 0.10
"""The training score's lead from which a run counts as overfitting."""
MIN_IMAGES = 30
EXPLODED = 5.0
"""Times the loss of a blind guess, on the training images."""


def _onset(evidence: Evidence) -> int | None:
    """The first step from which the gap stayed open. None if the step before that is lost."""
    gaps = evidence.scores("train") - evidence.scores()
    not_open = np.flatnonzero(~(gaps >= GAP - 1e-6))
    if len(gaps) < 2 or (len(not_open) and np.isnan(gaps[not_open[-1]])):
        return None
    return int(evidence.steps[min(not_open[-1] + 1 if len(not_open) else 0, len(gaps) - 1)])


def _diverged(evidence: Evidence) -> Finding | None:
    advice = "Go back to the last good checkpoint, divide the learning rate by 10, and add a warm-up."
    remedy = remedies.lower_rate(evidence)
    outputs = evidence.main.metrics.get("scatter" if evidence.main.logits is None else "confidence", np.zeros(1))
    if (share := float(np.mean(~np.isfinite(outputs)))) > 0:
        message = f"The output is NaN or infinite on {share:.0%} of the images."
        return Finding("diverged", message, share, 0, advice, remedy=remedy)
    loss = evidence.curve("loss", "train")
    if len(loss) > 1 and (train := evidence.train) and train.counted.any():
        limit = max(EXPLODED * train.task.blind_loss(train.answers.labels), 2 * loss[0])
        if loss[-1] > limit:
            message = f"The training loss has exploded to {loss[-1]:.3g}."
            return Finding("diverged", message, loss[-1], limit, advice, remedy=remedy)
    return None


def _lacking(evidence: Evidence) -> Finding | None:
    train, held_out = (int(x.counted.sum()) if x else 0 for x in (evidence.train, evidence.held_out))
    count, step = min(train, held_out), "Give both train/ and val/ folders of class folders."
    if evidence.main.logits is None:
        what, step = "The model has no classification head.", "Capture the model with its head."
    elif not evidence.train or not evidence.held_out:
        what = "It takes both training and held-out images to see a gap."
    elif not count:
        what, step = "The images have no labels that match the model's classes.", "Name the folders as its classes."
    elif count < MIN_IMAGES:
        what = f"There are {train} labelled training and {held_out} held-out images."
        step = f"Add images until each split has at least {MIN_IMAGES}."
    else:
        return None
    return Finding("not_enough_data", what, count, MIN_IMAGES, step)


def _extent(predictions: Predictions, kind: str) -> str:
    return f"{'a sample of ' if predictions.is_sample else ''}{int(predictions.counted.sum()):,} {kind}"


def _figures(train: Predictions, held_out: Predictions, gap: Estimate) -> str:
    return (
        f"{train.task.score_name.capitalize()} is {train.score().mean:.0%} on {_extent(train, 'training images')} and "
        f"{held_out.score().mean:.0%} on {_extent(held_out, 'held-out ones')}, a gap of "
        f"{100 * gap.mean:z.1f} points (95% interval {100 * gap.low:z.0f} to {100 * gap.high:z.0f})."
    )


def _overfitting(evidence: Evidence, held_out: Predictions, figures: str, gap: float) -> Finding:
    config, best = evidence.info.train_config, evidence.best_step()
    weights = "" if config and config.pretrained else ", start from pretrained weights,"
    step = f"Add training images{weights} or augment more heavily."
    step += f" The held-out score was highest at step {best}." if best is not None else ""
    worst = showing(held_out, np.argsort(-np.nan_to_num(held_out.metrics["loss"]))[:5])
    return Finding("overfitting", figures, gap, GAP, step, **worst, remedy=remedies.more_augmentation(evidence))


def _underfitting(evidence: Evidence, train: Predictions, learned: float) -> Finding:
    step, info = "Train for longer, with less augmentation, or at another learning rate.", evidence.info
    if info.kind == RunKind.CAPTURE and not all(info.choices[name].is_certain for name in ("size", "normalisation")):
        step = f"If it did better in training, capture again with its --size, --mean and --std. If not: {step}"
    score = train.score().mean
    message = f"{train.task.score_name.capitalize()} on the training images is {score:.0%}."
    remedy = remedies.longer_training(evidence)
    return Finding("underfitting", message, score, learned, step, remedy=remedy, is_urgent=False)


def judge(evidence: Evidence) -> Diagnosis:
    """The verdict, with the findings that belong to it."""
    best = evidence.best_step()
    if finding := _diverged(evidence):
        return Diagnosis("diverged", f"The run has diverged. {finding.message}", best_step=best, findings=[finding])
    if finding := _lacking(evidence):
        return Diagnosis("not_enough_data", f"No verdict. {finding.message}", best_step=best, findings=[finding])
    train, held_out = evidence.train, evidence.held_out
    assert train and held_out
    gap = train.task.gap(train.answers, held_out.answers)
    figures, learned = _figures(train, held_out, gap), (1 + train.task.chance(train.answers.labels)) / 2
    onset, findings = None, []
    if gap.mean >= GAP and gap.low > 0:
        verdict, onset = "overfitting", _onset(evidence)
        opening = "The model is overfitting" + ("." if onset is None else f", since step {onset}.")
        findings = [_overfitting(evidence, held_out, figures, gap.mean)]
    elif train.score().mean < learned:
        verdict, opening = "underfitting", "The model has not yet learned its training images."
        findings = [_underfitting(evidence, train, learned)]
    else:
        verdict, opening = "healthy", "No clear overfitting."
        if gap.mean >= GAP:
            is_sample = train.is_sample or held_out.is_sample
            step = (
                f"{'Follow more images (probes=, or --probes)' if is_sample else 'Hold out more images'} to settle it."
            )
            message = "The gap is large, but within noise."
            findings = [Finding("possible_gap", message, gap.mean, GAP, step, is_urgent=False)]
    return Diagnosis(
        verdict, f"{opening} {figures}", None, gap.mean, (gap.low, gap.high), onset, best, findings=findings
    )
