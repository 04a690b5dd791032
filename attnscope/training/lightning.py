"""The Recorder as a Lightning callback, for `lightning.pytorch` and `pytorch_lightning` alike."""

import os
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler, Subset

from attnscope import random_state
from attnscope.engine import guard
from attnscope.engine.inputs.loaders import loaders_in
from attnscope.engine.inputs.opening import WithBatchHook
from attnscope.engine.tracing.model_output import Output
from attnscope.errors import InputError
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.train_config import PROBES
from attnscope.training.callbacks import FromTrainer, RecorderOptions, logged_accuracies
from attnscope.workflows import snapshots
from attnscope.workflows.recorder import Recorder

with random_state.preserved():
    _BASES: Any = tuple(
        import_module(name).Callback
        for name in ("lightning.pytorch", "pytorch_lightning")
        if find_spec(name.partition(".")[0])
    )
if not _BASES:
    raise ImportError("The Lightning callback needs: pip install lightning")

BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


def _is_overridden(owner: Any, method: str) -> bool:
    return not getattr(type(owner), method).__module__.startswith(("lightning.", "pytorch_lightning."))


def _through_hooks(trainer: Any, batch: Any) -> Any:
    """A batch as `validation_step` would get it. The hooks ask the trainer for its stage before they augment."""
    module, stage = trainer.lightning_module, trainer.state.stage
    owners = [owner for owner in (trainer.datamodule, module) if owner is not None]
    before, transfer, after = (
        getattr(next((owner for owner in owners if _is_overridden(owner, name)), module), name) for name in BATCH_HOOKS
    )
    modes = [(part, part.training) for part in module.modules()]
    try:
        trainer.validating = True
        for part, _ in modes:
            part.training = False
        with torch.no_grad(), guard.own_device_randomness(module.device):
            return after(transfer(before(batch, 0), module.device, 0), 0)
    finally:
        trainer.state.stage = stage
        for part, mode in modes:
            part.training = mode


def _with_hooks(trainer: Any, given: Any) -> Any:
    owners = [owner for owner in (trainer.datamodule, trainer.lightning_module) if owner is not None]
    has_hooks = any(_is_overridden(owner, name) for owner in owners for name in BATCH_HOOKS)
    return WithBatchHook(given, partial(_through_hooks, trainer)) if has_hooks else given


def _first_batches(loader: Any, count: float) -> Any:
    """Under `limit_train_batches`, a loader that does not shuffle never reaches its later images."""
    is_in_order = isinstance(loader, DataLoader) and type(loader.sampler) is SequentialSampler and loader.batch_size
    if not is_in_order or count >= len(loader):
        return loader
    rows = range(int(count) * loader.batch_size)
    return DataLoader(Subset(loader.dataset, rows), loader.batch_size, collate_fn=loader.collate_fn)


def _training_images(trainer: Any) -> Any:
    given = trainer.train_dataloader
    if hasattr(given, "__next__") and not loaders_in(given):
        raise InputError("The training data can be gone through only once. Pass its data set as train=.")
    return _with_hooks(trainer, _first_batches(given, trainer.num_training_batches))


def _validates_all(trainer: Any) -> bool:
    """Whether the trainer's own held-out figures are of all the images, in spite of any `limit_val_batches`."""
    limit, loaders = trainer.limit_val_batches, loaders_in(trainer.val_dataloaders)
    if isinstance(limit, float) or not loaders or isinstance(getattr(loaders[0], "dataset", None), IterableDataset):
        return isinstance(limit, float) and limit == 1 and trainer.world_size == 1
    return bool(limit >= len(loaders[0]) and trainer.world_size == 1)


def _held_out_images(trainer: Any) -> Any:
    """Of several loaders the first, since the others are often a test set."""
    if not trainer.enable_validation:
        return None
    # Without a sanity check Lightning has not made them yet, and has no public way to ask for them.
    given = trainer.val_dataloaders or trainer.fit_loop.epoch_loop.val_loop._data_source.dataloader()
    given = getattr(given, "iterables", given)
    return _with_hooks(trainer, next(iter(loaders_in(given)), given))


class RecorderCallback(*_BASES):  # type: ignore[misc]
    """Records before training and after each epoch, on the images of the trainer's loaders. It never stops a fit.

    Args:
        out: The run folder. By default a new one under runs/.
        module: The attribute that holds the network, for a LightningModule that has no `forward`.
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
        out: str | os.PathLike[str] | None = None,
        module: str = "",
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
        self.module, self.stop, self.check_logged = module, stop, check_logged
        self._validated: tuple[int, snapshots.Snapshot | None] | None = None
        """The global step of the last validation, and the weights that it scored if they were swapped in."""

    def _network(self, owner: nn.Module) -> nn.Module:
        if self.module or _is_overridden(owner, "forward"):
            return owner.get_submodule(self.module)
        networks = [child for child in owner.children() if any(True for _ in child.parameters())]
        if len(networks) != 1:
            raise InputError("This LightningModule has no forward(). Name its network with module='ATTRIBUTE'.")
        return networks[0]

    def _from_trainer(self, trainer: Any) -> FromTrainer:
        def log(scalars: dict[str, float], epoch: int) -> None:
            for logger in trainer.loggers:
                logger.log_metrics({f"attnscope/{name}": x for name, x in scalars.items()}, trainer.global_step)

        planned = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        images = (partial(_training_images, trainer), partial(_held_out_images, trainer))
        return FromTrainer(self._network(trainer.lightning_module), *images, log, planned)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.recorder = self._options.start(partial(self._from_trainer, trainer)) if trainer.is_global_zero else None
        if self.recorder and trainer.global_step == 0:
            self.recorder.record(0)

    @staticmethod
    def _swaps_weights(trainer: Any) -> bool:
        """Whether a callback puts averaged weights in the model for each validation."""
        names = (kind.__name__ for callback in trainer.callbacks for kind in type(callback).__mro__)
        return any(name == "WeightAveraging" or "EMA" in name or "Ema" in name for name in names)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self.recorder and batch_idx == dataloader_idx == 0 and trainer.state.fn == "fit":
            is_swapped = self._swaps_weights(trainer)
            self._validated = (trainer.global_step, snapshots.take(self.recorder.model) if is_swapped else None)

    def on_train_epoch_end(self, trainer: Any, pl_module: nn.Module) -> None:
        at, weights = self._validated or (None, None)
        is_validated = at == trainer.global_step
        # Steps of the plain weights would not belong in a curve of the averaged ones.
        if self.recorder and (is_validated or not (trainer.enable_validation and self._swaps_weights(trainer))):
            scalars = {"lr": trainer.optimizers[0].param_groups[0]["lr"]} if trainer.optimizers else {}
            if self.check_logged and is_validated and self._options.val is None and _validates_all(trainer):
                scalars |= logged_accuracies(trainer.callback_metrics)
            self.recorder.record_weights(weights if is_validated else None, trainer.current_epoch + 1, scalars)
        if self.stop and trainer.strategy.broadcast(bool(self.recorder and self.recorder.should_stop)):
            trainer.should_stop = True

    def on_train_end(self, trainer: Any, pl_module: nn.Module) -> None:
        if self.recorder:
            self.recorder.close()

    def on_exception(self, trainer: Any, pl_module: nn.Module, exception: BaseException) -> None:
        if self.recorder:
            self.recorder.close(finished=False)
