"""The ways in which a run overfits. Any one of them makes the verdict."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from attnscope.diagnosis import remedies
from attnscope.diagnosis.evidence import Evidence, showing
from attnscope.intervals import Estimate, Z, sum_of_shares
from attnscope.schema.findings import Finding
from attnscope.schema.predictions import Predictions

GAP = 0.10
"""The training score's lead from which a run counts as overfitting."""
SMALL_GAP, ERROR_RATIO = 0.05, 5.0
"""A smaller lead counts where the held-out error is this many times the training error."""
CLASS_GAP, CLASS_LEARNED, CLASS_ALPHA = 0.40, 0.9, 0.01
"""The lead in one class's recall that counts, the training recall from which it does, and the chance of a false one."""
LOSS_RATIO, LOSS_RISE = 1.5, 0.25
"""A held-out loss climbs once it is this many times its lowest, and above that by this share of a blind guess's."""


@dataclass(frozen=True)
class Scores:
    """The two splits at the step that is judged."""

    train: Predictions
    held_out: Predictions
    on_train: float
    on_held_out: float
    gap: Estimate

    @classmethod
    def of(cls, train: Predictions, held_out: Predictions) -> "Scores":
        gap = train.task.gap(train.answers, held_out.answers)
        return cls(train, held_out, train.score().mean, held_out.score().mean, gap)

    def sentence(self) -> str:
        def extent(predictions: Predictions, kind: str) -> str:
            return f"{predictions.extent()} {kind}"

        name, gap = self.train.task.score_name, self.gap
        return (
            f"{name[0].upper()}{name[1:]} is {self.on_train:.0%} on {extent(self.train, 'training images')} and "
            f"{self.on_held_out:.0%} on {extent(self.held_out, 'held-out ones')}, a gap of "
            f"{100 * gap.mean:z.1f} points (95% interval {100 * gap.low:z.0f} to {100 * gap.high:z.0f})."
        )

    @property
    def has_wide_gap(self) -> bool:
        return self.gap.mean >= GAP and self.gap.low > 0

    @property
    def has_many_times_the_errors(self) -> bool:
        is_many_times = 1 - self.on_held_out >= ERROR_RATIO * (1 - self.on_train)
        return self.gap.mean >= SMALL_GAP and self.gap.low > 0 and is_many_times

    @property
    def learned(self) -> float:
        """The training score below which a model has not learned: halfway from chance to perfect."""
        return (1 + self.train.task.chance(self.train.answers.labels)) / 2

    @property
    def verdict(self) -> str:
        """By the two scores alone."""
        if self.has_wide_gap or self.has_many_times_the_errors:
            return "overfitting"
        return "underfitting" if self.on_train < self.learned else "healthy"

    def shifted(self, train: float, held_out: float) -> "Scores":
        wider = train - held_out
        gap = Estimate(self.gap.mean + wider, self.gap.low + wider, self.gap.high + wider, self.gap.images)
        return replace(self, on_train=min(self.on_train + train, 1), on_held_out=self.on_held_out + held_out, gap=gap)


class Sign(NamedTuple):
    finding: Finding
    onset: int | None


def _since(evidence: Evidence, holds: np.ndarray, is_known: np.ndarray) -> int | None:
    """The first step from which something held to the end. None if the step before that is lost."""
    not_yet = np.flatnonzero(~holds)
    if len(holds) < 2 or (len(not_yet) and not is_known[not_yet[-1]]):
        return None
    return int(evidence.steps[min(not_yet[-1] + 1 if len(not_yet) else 0, len(holds) - 1)])


def _gap_since(evidence: Evidence, least: float) -> int | None:
    gaps = evidence.scores("train") - evidence.scores()
    return _since(evidence, gaps >= least - 1e-6, np.isfinite(gaps))


def _finding(evidence: Evidence, scores: Scores, name: str, message: str, value: float, threshold: float) -> Finding:
    best = evidence.best_step()
    step = remedies.by_measured_gain(evidence)
    step += f" The held-out score was highest at step {best}." if best not in (None, evidence.main.step) else ""
    worst = showing(scores.held_out, np.argsort(-np.nan_to_num(scores.held_out.metrics["loss"]))[:5])
    return Finding(name, message, value, threshold, step, **worst, remedy=remedies.more_augmentation(evidence))


def wide_gap(evidence: Evidence, scores: Scores) -> Sign | None:
    if not scores.has_wide_gap:
        return None
    finding = _finding(evidence, scores, "overfitting", scores.sentence(), scores.gap.mean, GAP)
    return Sign(finding, _gap_since(evidence, GAP))


def many_times_the_errors(evidence: Evidence, scores: Scores) -> Sign | None:
    if scores.has_wide_gap or not scores.has_many_times_the_errors:
        return None
    ours, theirs = 1 - scores.on_train, 1 - scores.on_held_out
    message = f"The error is {theirs:.1%} on held-out images, and only {ours:.1%} on training images."
    ratio = theirs / max(ours, 1 / int(scores.train.counted.sum()))
    finding = _finding(evidence, scores, "error_ratio", message, max(ratio, ERROR_RATIO), ERROR_RATIO)
    return Sign(finding, _gap_since(evidence, SMALL_GAP))


def memorised_class(evidence: Evidence, scores: Scores) -> Sign | None:
    task, held_out = scores.train.task, scores.held_out
    ours, theirs = task.recalls(scores.train.answers), task.recalls(held_out.answers)
    shared = sorted(ours.keys() & theirs.keys())
    needed = NormalDist().inv_cdf(1 - CLASS_ALPHA / max(len(shared), 1))
    gaps: dict[int, float] = {}
    for n in shared:
        if (
            ours[n][0] >= CLASS_LEARNED * ours[n][1]
            and ours[n][0] / ours[n][1] - theirs[n][0] / theirs[n][1] >= CLASS_GAP
        ):
            gap = sum_of_shares(*np.transpose([(*ours[n], 1), (*theirs[n], -1)]))
            centre, error = (gap.low + gap.high) / 2, (gap.high - gap.low) / (2 * Z)
            gaps |= {n: gap.mean} if centre > needed * error and gap.low >= SMALL_GAP else {}
    if not gaps:
        return None
    worst = sorted(gaps, key=gaps.__getitem__, reverse=True)
    lines = [
        f"{task.class_name(n)}: {ours[n][0]} of {ours[n][1]} in training, {theirs[n][0]} of {theirs[n][1]} held out"
        for n in worst
    ]
    labels = held_out.labels
    members = labels[:, worst[0]] == 1 if labels.ndim > 1 else labels == worst[0]
    missed = showing(held_out, np.flatnonzero(members & (held_out.metrics["correct"] == 0))[:10])
    message = f"The model finds the class '{task.class_name(worst[0])}' far less often in new images than in training."
    step = "Add training images of that class, or augment more heavily."
    remedy = remedies.more_augmentation(evidence)
    return Sign(
        Finding(
            "memorised_class", message, gaps[worst[0]], CLASS_GAP, step, tuple(lines[:10]), missed["images"], remedy
        ),
        None,
    )


def climbing_loss(evidence: Evidence, scores: Scores) -> Sign | None:
    """It must be high at the last two steps, while the training loss is lower than it was and than it."""
    losses, own = evidence.steady_losses(), evidence.steady_losses("train")
    if len(losses) < 3 or np.isnan(losses).any():
        return None
    lowest = int(losses.argmin())
    rise = LOSS_RISE * scores.held_out.task.blind_loss(scores.held_out.answers.labels)
    limit = max(LOSS_RATIO * losses[lowest], losses[lowest] + rise)
    is_high = (losses >= limit) & (np.arange(len(losses)) > lowest)
    is_training_fine = own[-1] <= max(own[lowest], losses[lowest]) and scores.held_out.loss() >= limit
    if not (is_high[-2:].all() and is_training_fine):
        return None
    message = (
        f"The held-out loss has climbed from {losses[lowest]:.2f} at step {evidence.steps[lowest]} to {losses[-1]:.2f} "
        "while the training loss has not: the model grows surer of its mistakes."
    )
    finding = _finding(evidence, scores, "climbing_loss", message, float(losses[-1]), float(limit))
    return Sign(finding, _since(evidence, is_high, np.isfinite(losses)))


SIGNS: tuple[Callable[[Evidence, Scores], Sign | None], ...] = (
    wide_gap, many_times_the_errors, memorised_class, climbing_loss,
)  # fmt: skip
