"""What the first process of `train` does after each epoch: score, save and record."""

from dataclasses import dataclass

from attnscope.engine.inputs.source import Source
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
    held_out: Source

    def finish(self, state: TrainingState) -> dict[str, float]:
        """Returns the step's scalars. Done again after an interruption, it writes the same."""
        with self.tracker.job(len(self.held_out)) as job:
            predictions, _ = job.predict(self.held_out, "val")
            if state.epoch:
                self._save(state, predictions)
            return self.tracker.record(job, state.epoch, state.scalars, {"val": predictions})

    def _save(self, state: TrainingState, predictions: Predictions) -> None:
        writer = self.tracker.writer
        if (now := list(merit(predictions.score().mean, predictions.loss()))) > state.best:
            state.best = now
            self.checkpoints.save_best(self.learner.model, state.epoch)
            codec.write_predictions(writer.folder.held_out, predictions, state.epoch)
        self.checkpoints.save_last(self.learner.model, self.learner.optimiser, state)
