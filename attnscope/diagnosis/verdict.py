"""Is the run overfitting? This rests on like-for-like accuracy and loss, and on nothing about attention."""

import numpy as np

from attnscope.diagnosis.evidence import Evidence, image_names
from attnscope.metrics.intervals import Estimate, difference, mean_interval
from attnscope.records import AS_GIVEN, AS_STATED, Capture, Diagnosis, Finding

GAP = 0.10
"""Training minus held-out accuracy from which a run counts as overfitting."""
MIN_IMAGES = 30
EXPLODED = 5.0
"""Times the loss of a blind guess, on the training images."""


def _accuracy(capture: Capture | None) -> Estimate:
    return mean_interval(np.asarray(capture.metrics.get("correct", []) if capture else []))


def _class_weighted(capture: Capture, like: Capture) -> np.ndarray:
    """Weights for `capture`'s images that give it the class mix of `like`."""
    size = max(capture.labels.max(), like.labels.max()) + 1
    own, wanted = (np.bincount(c.labels[c.labels >= 0], minlength=size) for c in (capture, like))
    return np.where(capture.labels >= 0, (wanted / np.maximum(own, 1))[capture.labels], 0)


def _like_for_like(train: Capture, held_out: Capture) -> Estimate:
    """Training accuracy at the held-out images' class mix, so that easy and hard classes weigh alike in both."""
    plain, weights = _accuracy(train), _class_weighted(train, held_out)
    if not weights.any():
        return plain
    shift = float(np.average(np.nan_to_num(train.metrics["correct"]), weights=weights)) - plain.mean
    return Estimate(plain.mean + shift, max(plain.low + shift, 0), min(plain.high + shift, 1), plain.images)


def best_step(evidence: Evidence) -> int | None:
    """The lowest held-out loss."""
    losses = evidence.curves.get("all_val/loss", evidence.curve("loss"))
    is_known = evidence.held_out and len(losses) > 1 and np.isfinite(losses).any()
    return int(evidence.steps[np.nanargmin(losses)]) if is_known else None


def _onset(evidence: Evidence) -> int | None:
    """The first step from which the gap stayed open."""
    closed = np.flatnonzero(evidence.curve("accuracy", "train") - evidence.curve("accuracy") < GAP)
    first = min(closed[-1] + 1 if len(closed) else 0, len(evidence.steps) - 1)
    return int(evidence.steps[first]) if len(evidence.steps) > 1 else None


def _diverged(evidence: Evidence) -> Finding | None:
    advice = "Go back to the last good checkpoint, divide the learning rate by 10, and add a warm-up."
    outputs = evidence.main.metrics.get("scatter" if evidence.main.logits is None else "confidence", np.zeros(1))
    if (share := float(np.mean(~np.isfinite(outputs)))) > 0:
        return Finding("diverged", f"The output is NaN or infinite on {share:.0%} of the images.", share, 0, advice)
    loss = evidence.curve("loss", "train")
    if len(loss) > 1 and evidence.main.logits is not None:
        limit = max(EXPLODED * np.log(max(evidence.main.logits.shape[1], 2)), 2 * loss[0])
        if loss[-1] > limit:
            return Finding("diverged", f"The training loss has exploded to {loss[-1]:.3g}.", loss[-1], limit, advice)
    return None


def _lacking(evidence: Evidence, train: Estimate, held_out: Estimate) -> Finding | None:
    count, step = min(train.images, held_out.images), "Give both train/ and val/ folders of class folders."
    if evidence.main.logits is None:
        what, step = "The model has no classification head.", "Capture the model with its head."
    elif not evidence.train or not evidence.held_out:
        what = "It takes both training and held-out images to see a gap."
    elif not count:
        what, step = ("The images have no labels that match the model's classes.", "Name the folders as its classes.")
    elif count < MIN_IMAGES:
        what = f"There are {train.images} labelled training and {held_out.images} held-out images."
        step = f"Add images until each split has at least {MIN_IMAGES}."
    else:
        return None
    return Finding("not_enough_data", what, count, MIN_IMAGES, step)


def judge(evidence: Evidence) -> Diagnosis:
    best = best_step(evidence)
    if finding := _diverged(evidence):
        return Diagnosis("diverged", f"The run has diverged. {finding.message}", best_step=best, findings=[finding])
    held_out = _accuracy(evidence.held_out)
    if finding := _lacking(evidence, _accuracy(evidence.train), held_out):
        return Diagnosis("not_enough_data", f"No verdict. {finding.message}", best_step=best, findings=[finding])
    assert evidence.train and evidence.held_out
    train = _like_for_like(evidence.train, evidence.held_out)
    gap = difference(train, held_out)
    images = "class-balanced training probes" if evidence.info["kind"] == "training" else "training images"
    figures = (
        f"Accuracy is {train.mean:.0%} on {train.images:,} {images} and {held_out.mean:.0%} on "
        f"{held_out.images:,} held-out ones, a gap of "
        f"{100 * gap.mean:z.1f} points (95% interval {100 * gap.low:z.0f} to {100 * gap.high:z.0f})."
    )
    learned = (1 + 1 / len(np.unique(evidence.train.labels[evidence.train.labels >= 0]))) / 2
    onset, findings = None, []
    if gap.mean >= GAP and gap.low > 0:
        verdict, onset = "overfitting", _onset(evidence)
        opening = "The model is overfitting" + ("." if onset is None else f", since step {onset}.")
        worst = np.argsort(-np.nan_to_num(evidence.held_out.metrics["loss"]))
        weights = "" if evidence.info.get("pretrained") else ", start from pretrained weights,"
        step = f"Add training images{weights} or augment more heavily."
        step += f" Held-out loss was lowest at step {best}." if best is not None else ""
        findings = [Finding(verdict, figures, gap.mean, GAP, step, image_names(evidence.held_out, worst, 5))]
    elif train.mean < learned:
        verdict, opening = "underfitting", "The model has not yet learned its training images."
        step = "Train for longer, with less augmentation, or at another learning rate."
        if evidence.info["kind"] == "capture" and not {AS_GIVEN, AS_STATED} >= {
            evidence.info["choices"][name] for name in ("size", "normalisation")
        }:
            step = f"If it did better in training, capture again with its --size, --mean and --std. If not: {step}"
        findings = [Finding(verdict, f"Training accuracy is {train.mean:.0%}.", train.mean, learned, step)]
    else:
        verdict, opening = "healthy", "No clear overfitting."
        if gap.mean >= GAP:
            step = "Follow more images (probes=, or --probes) to settle it."
            findings = [Finding("possible_gap", "The gap is large, but within noise.", gap.mean, GAP, step)]
    return Diagnosis(
        verdict, f"{opening} {figures}", None, gap.mean, (gap.low, gap.high), onset, best, findings=findings
    )
