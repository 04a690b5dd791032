"""What the Recorder's callbacks share: starting one without ever stopping a trainer."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnscope import random_state
from attnscope.diagnosis.doubts import is_accuracy
from attnscope.engine.tracing.model_output import Output
from attnscope.errors import RunError, first_line
from attnscope.progress import console
from attnscope.schema.preprocess import Preprocess
from attnscope.store.folder import first_free
from attnscope.workflows.recorder import Recorder


@dataclass(frozen=True)
class FromTrainer:
    """What a trainer offers in place of the options that the user did not give."""

    model: Any
    train: Callable[[], Any]
    val: Callable[[], Any]
    log: Callable[[dict[str, float], int], object]
    planned: int | None


@dataclass(frozen=True)
class RecorderOptions:
    out: str | os.PathLike[str] | None
    train: Any
    val: Any
    probes: int
    methods: Sequence[str] | None
    output: Output
    layer: str | None
    preprocess: Preprocess | None
    masks: str | os.PathLike[str] | None
    task: str | None
    classes: Sequence[str] | None
    log: Any
    planned: int | None
    quiet: bool

    def _recorder(self, offered: FromTrainer, out: str | os.PathLike[str] | None) -> Recorder:
        return Recorder(
            offered.model,
            out,
            offered.train() if self.train is None else self.train,
            offered.val() if self.val is None else self.val,
            probes=self.probes,
            methods=self.methods,
            output=self.output,
            layer=self.layer,
            preprocess=self.preprocess,
            masks=self.masks,
            task=self.task,
            classes=self.classes,
            log=self.log or offered.log,
            planned=self.planned or offered.planned,
            quiet=self.quiet,
        )

    @random_state.preserved()
    def start(self, from_trainer: Callable[[], FromTrainer]) -> Recorder | None:
        """None, with the cause printed, where nothing can be recorded."""
        try:
            offered = from_trainer()
            try:
                return self._recorder(offered, self.out)
            except RunError as error:
                if self.out is None:
                    raise
                beside = first_free(Path(self.out).expanduser())
                console.print(f"attnscope: {error} This run goes to {beside}.", style="yellow")
                return self._recorder(offered, beside)
        except Exception as error:
            console.print(
                f"attnscope: NOTHING IS RECORDED, and training goes on: {first_line(error)}", style="bold red"
            )
            return None


def logged_accuracies(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The trainer's own accuracies, against which the verdict is checked."""
    single = {name: x for name, x in metrics.items() if getattr(x, "ndim", 0) == 0}
    return {
        name: x for name, x in single.items() if is_accuracy(f"logged/{name}") and not name.startswith("attnscope/")
    }
