"""What the first process of `train` does after each epoch: score, save and record."""

from dataclasses import dataclass

from attnscope.schema.predictions import Predictions, merit
from attnscope.store import codec
from attnscope.training.learner import Learner
from attnscope.training.saving import RunCheckpoints, TrainingState
from attnscope.workflows.tracker import Tracker


@dataclass
class EpochRecorder:
    learner: Learner
    tracker: Tracker
    checkpoints: RunCheckpoints

    def finish(self, state: TrainingState) -> dict[str, float]:
        """Returns the step's scalars. Done again after an interruption, it writes the same."""
        tracker = self.tracker
        limits = tracker.final_limits if state.epoch == self.learner.config.epochs else {"val": None}
        with tracker.job(sum(len(tracker.splits[split].whole) for split in limits)) as job:
            predictions = tracker.predict(job, limits, even_if_probed=True)
            if state.epoch:
                self._save(state, predictions["val"])
            return tracker.record(job, state.epoch, state.scalars, predictions).scalars

    def _save(self, state: TrainingState, predictions: Predictions) -> None:
        writer = self.tracker.writer
        if (now := list(merit(predictions.score().mean, predictions.loss()))) > state.best:
            state.best = now
            self.checkpoints.save_best(self.learner, state.epoch)
            codec.write_predictions(writer.folder.held_out, predictions, state.epoch)
        self.checkpoints.save_last(self.learner, state)
