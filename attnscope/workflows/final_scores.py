"""Scoring a Recorder's last and best steps on all the images, once training is over."""

from dataclasses import dataclass, replace

from attnscope.schema.manifest import HELD_OUT
from attnscope.schema.predictions import like_for_like, merit
from attnscope.workflows import snapshots
from attnscope.workflows.step import RecordedStep
from attnscope.workflows.tracker import Tracker


@dataclass(frozen=True)
class _Kept:
    step: int
    merit: tuple[float, float]
    weights: snapshots.Snapshot | None


class FinalScores:
    """Keeps the weights of those two steps, since the model may have changed by then."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._best: _Kept | None = None
        self._last: _Kept | None = None
        self._recorded: RecordedStep | None = None

    def note(self, recorded: RecordedStep) -> None:
        """Call it with the model as it was recorded."""
        if not recorded.predictions:
            self._recorded = self._last = None
            return
        split, step = next((split, capture.step) for split, capture in recorded.captures.items())
        first = like_for_like(recorded.predictions)[split]
        spare = self._last.weights if self._last and self._last is not self._best else None
        self._last = _Kept(step, merit(first.score().mean, first.loss()), snapshots.take(self._tracker.model, spare))
        self._recorded = recorded
        is_candidate = split in HELD_OUT and first.is_sample and step > 0
        if self._best and self._best.step >= step:
            self._best = None
        if is_candidate and (self._best is None or self._last.merit > self._best.merit):
            self._best = self._last

    def score_best(self) -> None:
        """The step that did best on the probes, on all held-out images. The last step is left to `finish`."""
        tracker, best, self._best = self._tracker, self._best, None
        if best and best is not self._last and best.weights and best.step in tracker.writer.entries:
            split = next(iter(tracker.splits))
            with tracker.job(len(tracker.splits[split].whole), best.weights) as job:
                tracker.writer.add_predictions(best.step, tracker.predict(job, {split: None}))

    def finish(self) -> None:
        tracker, last, recorded = self._tracker, self._last, self._recorded
        self.score_best()
        if last and last.weights and recorded and any(found.is_sample for found in recorded.predictions.values()):
            done = {
                split for split, found in recorded.predictions.items() if len(found) > len(recorded.captures[split])
            }
            limits = {split: most for split, most in tracker.final_limits.items() if split not in done}
            with tracker.job(sum(len(tracker.splits[split].whole) for split in limits), last.weights) as job:
                predictions = tracker.predict(job, limits)
            tracker.writer.add_predictions(last.step, predictions)
            tracker.live.update(
                tracker.writer.entries, replace(recorded, predictions=recorded.predictions | predictions)
            )
        self._recorded = None

    def run_checks(self) -> None:
        last, self._last = self._last, None
        if last and last.weights:
            self._tracker.run_checks(last.weights)
        elif self._tracker.writer.entries:
            self._tracker.run_audit()
