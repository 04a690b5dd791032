"""The Recorder as a callback for the transformers Trainer."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from transformers import TrainerCallback

from attnscope.engine.devices import ranks
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.train_config import PROBES
from attnscope.workflows.recorder import Recorder


class RecorderCallback(TrainerCallback):
    """Records before training and after each epoch: `trainer.add_callback(RecorderCallback(trainer, "runs/vit"))`.

    Args:
        trainer: The `Trainer`, whose model, data sets and loggers are used.
        out: The run folder. By default a new one under runs/.
        stop: End training when the Recorder's `should_stop` turns true.
        train: The training images, in place of the trainer's.
        val: The held-out images, in place of the trainer's.
        probes: How many images of each split get maps.
        methods: More maps than the model's default one.
        preprocess: How images that are given as folders are read.
        masks: A folder of masks, for images that are given as folders.
        log: Where scalars go, in place of the trainer's loggers.
        planned: The epoch that training will end at, in place of the trainer's.
        quiet: Print no findings.
    """

    def __init__(
        self,
        trainer: Any,
        out: str | os.PathLike[str] | None = None,
        stop: bool = False,
        *,
        train: Any = None,
        val: Any = None,
        probes: int = PROBES,
        methods: Sequence[str] | None = None,
        preprocess: Preprocess | None = None,
        masks: str | os.PathLike[str] | None = None,
        log: Any = None,
        planned: int | None = None,
        quiet: bool = False,
    ) -> None:
        self.trainer, self.stop = trainer, stop
        self._train, self._val, self._log, self._planned = train, val, log, planned
        self._make = partial(
            Recorder, out=out, probes=probes, methods=methods, preprocess=preprocess, masks=masks, quiet=quiet
        )
        self.recorder: Recorder | None = None

    def _log_to_trainer(self, scalars: dict[str, float], epoch: int) -> None:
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
        held_out = next(iter(held_out.values())) if isinstance(held_out, dict) else held_out
        self.recorder = self._make(
            self.trainer.model,
            train=self.trainer.train_dataset if self._train is None else self._train,
            val=held_out if self._val is None else self._val,
            log=self._log or self._log_to_trainer,
            planned=self._planned or math.ceil(state.num_train_epochs),
        )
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
