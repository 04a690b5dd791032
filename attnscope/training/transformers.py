"""The Recorder as a callback for the transformers Trainer."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from attnscope import random_state
from attnscope.engine.devices import ranks
from attnscope.engine.tracing.model_output import Output
from attnscope.models.loaded import Request
from attnscope.models.processors import with_processor
from attnscope.models.published import describe
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.train_config import PROBES
from attnscope.training.callbacks import FromTrainer, RecorderOptions, logged_accuracies
from attnscope.workflows.recorder import Recorder

with random_state.preserved():
    from transformers import TrainerCallback


def _loader(trainer: Any, dataset: Any) -> DataLoader[Any] | None:
    """The Trainer's own columns and collator. Asking it for a loader would change its accelerator's state."""
    if dataset is None:
        return None
    collate = trainer.data_collator
    if hasattr(dataset, "remove_columns") and hasattr(dataset, "__len__"):
        dataset = trainer._remove_unused_columns(dataset)
    else:
        collate = trainer._get_collator_with_removed_columns(collate)
    return DataLoader(dataset, collate_fn=collate, num_workers=trainer.args.dataloader_num_workers)


class RecorderCallback(TrainerCallback):
    """Records before training and after each epoch: `trainer.add_callback(RecorderCallback(trainer, "runs/vit"))`.

    It never stops a training that would have run.

    Args:
        trainer: The `Trainer`, whose model, data sets, collator and loggers are used.
        out: The run folder. By default a new one under runs/.
        stop: End training when the Recorder's `should_stop` turns true.
        train: The training images, in place of the trainer's.
        val: The held-out images, in place of the trainer's.
        probes: How many images of each split get maps.
        methods: More maps than the model's default one.
        output: A key or index into what the model returns, or a function from that to the scores.
        layer: The name of the module for Grad-CAM.
        preprocess: How images that are given as folders are read.
        masks: Masks, or Pascal VOC, COCO or YOLO annotations, for images that are given as folders.
        task: "multiclass", "binary", "multilabel" or "regression". By default the targets tell.
        classes: The names of the model's outputs, in order.
        log: Where scalars go, in place of the trainer's loggers.
        planned: The epoch that training will end at, in place of the trainer's.
        check_logged: Give no verdict where the trainer logs a held-out accuracy that ours does not match.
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
        output: Output = None,
        layer: str | None = None,
        preprocess: Preprocess | None = None,
        masks: str | os.PathLike[str] | None = None,
        task: str | None = None,
        classes: Sequence[str] | None = None,
        log: Any = None,
        planned: int | None = None,
        check_logged: bool = True,
        quiet: bool = False,
    ) -> None:
        self._options = RecorderOptions(
            out, train, val, probes, methods, output, layer, preprocess, masks, task, classes, log, planned, quiet
        )
        self.recorder: Recorder | None = None
        self.trainer, self.stop, self.check_logged = trainer, stop, check_logged
        self._evaluated: tuple[int, dict[str, float]] = (-1, {})
        """The global step of the last evaluation, and its accuracies."""
        self._waits_for_evaluation = False

    def _log(self, scalars: dict[str, float], epoch: int) -> None:
        # Not trainer.log, which would also cancel the trainer's own logging of this step.
        trainer, named = self.trainer, {f"attnscope/{name}": value for name, value in scalars.items()}
        trainer.state.log_history.append(named | {"step": trainer.state.global_step})
        for callback in trainer.callback_handler.callbacks:
            if type(callback).__module__.startswith("transformers.integrations"):
                callback.on_log(trainer.args, trainer.state, trainer.control, model=trainer.model, logs=named)

    def _from_trainer(self, state: Any) -> FromTrainer:
        trainer, held_out = self.trainer, self.trainer.eval_dataset
        held_out = next(iter(held_out.values())) if isinstance(held_out, dict) else held_out
        model = with_processor(describe(trainer.model, Request()), trainer.processing_class)
        images = (partial(_loader, trainer, dataset) for dataset in (trainer.train_dataset, held_out))
        return FromTrainer(model, next(images), next(images), self._log, math.ceil(state.num_train_epochs))

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self.recorder:  # The Trainer tells no callback of an exception, so an earlier try may still hold the run.
            self.recorder.close(finished=False)
        self.recorder = self._options.start(partial(self._from_trainer, state))
        if self.recorder and state.global_step == 0:
            self.recorder.record(0)

    def _record(self, state: Any, control: Any) -> None:
        self._waits_for_evaluation = False
        at, accuracies = self._evaluated
        if self.recorder:
            scalars = {"lr": self.trainer.optimizer.param_groups[0]["lr"]}
            scalars |= accuracies if self.check_logged and at == state.global_step and self._options.val is None else {}
            self.recorder.record(math.ceil(state.epoch - 1e-6), **scalars)
        if self.stop and ranks.gathered(bool(self.recorder and self.recorder.should_stop))[0]:
            control.should_training_stop = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._waits_for_evaluation = control.should_evaluate
        if not self._waits_for_evaluation:
            self._record(state, control)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **given: Any) -> None:
        if self._evaluated[0] != state.global_step:  # Of several held-out sets, the first is ours.
            self._evaluated = (state.global_step, logged_accuracies(metrics or {}))
        if self._waits_for_evaluation:
            self._record(state, control)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self.recorder:
            self.recorder.close()
