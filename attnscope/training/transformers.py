"""The Recorder as a callback for the transformers Trainer."""

import math
import os
from typing import Any

from transformers import TrainerCallback

from attnscope.engine import ranks
from attnscope.training.recorder import Recorder


class RecorderCallback(TrainerCallback):
    """Records before training and after each epoch: `trainer.add_callback(RecorderCallback(trainer, "runs/vit"))`.

    Images default to the trainer's data sets, and scalars go to its loggers. `stop` ends training when the
    Recorder says so. Other options go to the Recorder.
    """

    def __init__(
        self, trainer: Any, out: str | os.PathLike[str] | None = None, stop: bool = False, **options: Any
    ) -> None:
        self.trainer, self.out, self.stop, self.options = trainer, out, stop, options
        self.recorder: Recorder | None = None

    def _log(self, scalars: dict[str, float], epoch: int) -> None:
        # Not trainer.log, which would also cancel the trainer's own logging of this step.
        trainer, named = self.trainer, {f"attnscope/{name}": value for name, value in scalars.items()}
        trainer.state.log_history.append(named | {"step": trainer.state.global_step})
        for callback in trainer.callback_handler.callbacks:
            if type(callback).__module__.startswith("transformers.integrations"):
                callback.on_log(trainer.args, trainer.state, trainer.control, model=trainer.model, logs=named)

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self.recorder:  # The Trainer tells no callback of an exception, so an earlier try may still hold the run.
            self.recorder.close(finished=False)
        held_out = self.trainer.eval_dataset
        options = {"train": self.trainer.train_dataset, "log": self._log, "planned": math.ceil(state.num_train_epochs)}
        options["val"] = next(iter(held_out.values())) if isinstance(held_out, dict) else held_out
        self.recorder = Recorder(self.trainer.model, self.out, **options | self.options)
        if state.global_step == 0:
            self.recorder.record(0)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self.recorder:
            self.recorder.record(math.ceil(state.epoch - 1e-6), lr=self.trainer.optimizer.param_groups[0]["lr"])
            if self.stop and ranks.gathered(self.recorder.should_stop)[0]:
                control.should_training_stop = True

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self.recorder:
            self.recorder.close()
