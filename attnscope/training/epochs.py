"""What the first process of `train` does after each epoch: score, save and record."""

from collections.abc import Mapping
from dataclasses import dataclass

from attnscope.schema.predictions import Predictions, merit
from attnscope.training.dataset import DecodedImages
from attnscope.training.learner import Learner
from attnscope.training.saving import RunCheckpoints, TrainingState
from attnscope.workflows.job import Job
from attnscope.workflows.tracker import Tracker


@dataclass
class EpochRecorder:
    learner: Learner
    tracker: Tracker
    checkpoints: RunCheckpoints
    images: DecodedImages

    def finish(self, state: TrainingState) -> dict[str, float]:
        """Returns the step's scalars. Done again after an interruption, it writes the same."""
        tracker = self.tracker
        limits = tracker.final_limits if state.epoch == self.learner.config.epochs else {"val": None}
        with tracker.job(sum(len(tracker.splits[split].whole) for split in limits)) as job:
            predictions = self._predict(job, limits)
            if state.epoch:
                self._save(state, predictions["val"])
            return tracker.record(job, state.epoch, state.scalars, predictions).scalars

    def _predict(self, job: Job, limits: Mapping[str, int | None]) -> dict[str, Predictions]:
        if not self.images.cached:  # Files are decoded in parallel, and one may be gone.
            return self.tracker.predict(job, limits, even_if_probed=True)
        found = {}
        for name, most in limits.items():
            split = self.tracker.splits[name]
            source = self.images.normalised(split.whole.manifest, self.learner.device)
            found[name], _ = job.predict(source, name, split.scored_rows(most))
        return found

    def _save(self, state: TrainingState, predictions: Predictions) -> None:
        now = list(merit(predictions.score().mean, predictions.loss()))
        if is_best := now > state.best:
            state.best = now
        self.checkpoints.keep(self.learner, state, predictions if is_best else None)
