"""The Recorder as a Lightning callback, for `lightning.pytorch` and `pytorch_lightning` alike."""

import os
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from torch import nn

from attnscope.errors import InputError
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.train_config import PROBES
from attnscope.workflows.recorder import Recorder

_BASES: Any = tuple(
    import_module(name).Callback
    for name in ("lightning.pytorch", "pytorch_lightning")
    if find_spec(name.partition(".")[0])
)
if not _BASES:
    raise ImportError("The Lightning callback needs: pip install lightning")


class RecorderCallback(*_BASES):  # type: ignore[misc]
    """Records before training and after each epoch, on the images of the trainer's loaders.

    Args:
        out: The run folder. By default a new one under runs/.
        module: The attribute that holds the network, for a LightningModule that has no `forward`.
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
        out: str | os.PathLike[str] | None = None,
        module: str = "",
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
        self.module, self.stop = module, stop
        self._train, self._val, self._log, self._planned = train, val, log, planned
        self._make = partial(
            Recorder, out=out, probes=probes, methods=methods, preprocess=preprocess, masks=masks, quiet=quiet
        )
        self.recorder: Recorder | None = None

    def _network(self, owner: nn.Module) -> nn.Module:
        if self.module or not type(owner).forward.__module__.startswith(("lightning.", "pytorch_lightning.")):
            return owner.get_submodule(self.module)
        networks = [child for child in owner.children() if any(True for _ in child.parameters())]
        if len(networks) != 1:
            raise InputError("This LightningModule has no forward(). Name its network with module='ATTRIBUTE'.")
        return networks[0]

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        held_out = trainer.val_dataloaders
        if held_out is None and trainer.enable_validation:  # Without a sanity check they are not made yet.
            held_out = (trainer.datamodule or pl_module).val_dataloader()

        def log(scalars: dict[str, float], epoch: int) -> None:
            for logger in trainer.loggers:
                logger.log_metrics({f"attnscope/{name}": x for name, x in scalars.items()}, trainer.global_step)

        self.recorder = self._make(
            self._network(pl_module),
            train=trainer.train_dataloader if self._train is None else self._train,
            val=(held_out[0] if isinstance(held_out, list) else held_out) if self._val is None else self._val,
            log=self._log or log,
            planned=self._planned or (trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None),
        )
        if trainer.global_step == 0:
            self.recorder.record(0)

    def on_train_epoch_end(self, trainer: Any, pl_module: nn.Module) -> None:
        if self.recorder:
            self.recorder.record(trainer.current_epoch + 1, lr=trainer.optimizers[0].param_groups[0]["lr"])
            if self.stop and trainer.strategy.broadcast(self.recorder.should_stop):
                trainer.should_stop = True

    def on_train_end(self, trainer: Any, pl_module: nn.Module) -> None:
        if self.recorder:
            self.recorder.close()

    def on_exception(self, trainer: Any, pl_module: nn.Module, exception: BaseException) -> None:
        if self.recorder:
            self.recorder.close(finished=False)
