"""Recording attention and generalisation from inside any training loop."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from attnscope import random_state
from attnscope.engine import guard
from attnscope.engine import methods as map_methods
from attnscope.engine.devices import ranks
from attnscope.engine.inputs.opening import open_source
from attnscope.errors import InputError, first_line, some
from attnscope.models.loaded import Request, describe
from attnscope.progress import console
from attnscope.schema.findings import Diagnosis
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.run_info import RunIdentity
from attnscope.schema.train_config import PROBES
from attnscope.store.folder import default_place
from attnscope.store.log import Ending
from attnscope.store.writer import Writer
from attnscope.workflows import identity, tracker
from attnscope.workflows.probes import FollowedSplit, check_classes, follow, unaugmented


def _followed(given: dict[str, Any], masks: Any, preprocess: Preprocess, probes: int) -> dict[str, FollowedSplit]:
    sources = {split: open_source(images, masks) for split, images in given.items() if images is not None}
    splits = {}
    for split, source in sources.items():
        read = replace(preprocess, levels=preprocess.levels or source.levels())
        splits[split] = follow(unaugmented(source, sources.get("val")).using(read), probes)
    return splits


def _check_splits(train: FollowedSplit, val: FollowedSplit | None) -> None:
    check_classes(train.class_counts, val.class_counts if val else {}, [])
    if val is None:
        return
    ours, theirs = train.whole.manifest.classes, val.whole.manifest.classes
    if ours and theirs and ours != theirs:
        odd = sorted(set(ours) ^ set(theirs))
        raise InputError(f"The classes differ between the splits ({some(odd)}), so their numbers do too.")
    if len(shapes := {split.probes.load(0).values.shape for split in (train, val)}) > 1:
        raise InputError(f"Training and held-out images differ in shape: {[list(shape) for shape in shapes]}.")


def _identity(model: nn.Module, splits: dict[str, FollowedSplit]) -> RunIdentity:
    """Only the probes have been read, so they stand for the images."""
    probes = tracker.joined({name: split.probes.manifest for name, split in splits.items()})
    settings = {
        "image counts": {name: len(split.whole) for name, split in splits.items()},
        "input shape": list(next(iter(splits.values())).probes.load(0).values.shape),
    }
    return RunIdentity(identity.of_architecture(model), probes.digest(), settings)


class Recorder:
    """Records a model's maps, metrics and scores each time that `record` is called.

    Training is never affected: a mistake in the arguments raises here, and any later failure is reported, kept in
    `failures` and passed over.

    Args:
        model: The model that is being trained, also inside DataParallel, DDP or `torch.compile`.
        out: The run folder. By default a new one under runs/.
        train: The training images, as a Dataset, a loader or a folder.
        val: The held-out images, in the same forms.
        probes: How many images of each split get maps. They are fixed, and taken from each class in turn.
        methods: More maps than the model's default one, such as "gradcam".
        preprocess: How folders are read. By default with the model's published settings.
        masks: A folder of masks, for images that are given as folders.
        log: A TensorBoard `SummaryWriter`, or a function of the scalars and the step.
        planned: The step that training will end at, which tells the forecast how early it is.
        quiet: Print no findings.
    """

    @random_state.preserved()
    def __init__(
        self,
        model: nn.Module,
        out: str | os.PathLike[str] | None = None,
        train: Any = None,
        val: Any = None,
        *,
        probes: int = PROBES,
        methods: Sequence[str] | None = None,
        preprocess: Preprocess | None = None,
        masks: str | os.PathLike[str] | None = None,
        log: Any = None,
        planned: int | None = None,
        quiet: bool = False,
    ) -> None:
        self.failures: list[str] = []
        self._tracker: tracker.Tracker | None = None
        self._is_open = False
        if ranks.place()[0]:
            return  # The first process records for all.
        if train is None and val is None:
            raise InputError("A Recorder needs images: pass train= and val=.")
        if probes < 1:
            raise InputError("A Recorder needs at least one probe.")
        names = map_methods.normalised(methods)
        self._log: Callable[[dict[str, float], int], object] | None = log
        if hasattr(log, "add_scalar"):
            self._log = lambda scalars, step: [log.add_scalar(name, x, step) for name, x in scalars.items()]
        loaded = describe(model, Request(preprocess=preprocess))
        with guard.own_randomness():
            splits = _followed({"val": val, "train": train}, masks, loaded.preprocess, probes)
        if "train" in splits:
            _check_splits(splits["train"], splits.get("val"))
        info = tracker.described(loaded.info(), splits)
        info = replace(
            info, planned=None if planned is None else int(planned), identity=_identity(loaded.model, splits)
        )
        manifest = tracker.joined({name: split.manifest() for name, split in splits.items()})
        self.path = Path(out).expanduser() if out is not None else default_place(info.model)
        self._weights_at_start: np.ndarray | None = identity.weight_sample(loaded.model)
        writer = Writer(self.path, info, manifest, accepts_version_1=True)
        self._tracker = tracker.Tracker(loaded.model, writer, splits, names, quiet)
        self._is_open, self._started = True, time.monotonic()
        if not quiet and preprocess is None and any(isinstance(x, str | os.PathLike) for x in (train, val)):
            read = loaded.preprocess
            console.print(
                f"attnscope: reading the folders at {read.size} with mean {read.mean} and std {read.std} "
                f"({loaded.choices['normalisation'].reason}). If training differs, pass its Datasets or preprocess=."
            )

    @property
    def diagnosis(self) -> Diagnosis | None:
        """Of the last step that was recorded. On the first process only."""
        return self._tracker.live.diagnosis if self._tracker else None

    @property
    def should_stop(self) -> bool:
        """True once the run has diverged, or overfits and has stopped improving. On the first process only."""
        return self._tracker is not None and self._tracker.live.should_stop

    @random_state.preserved()
    def record(self, step: int, **scalars: Any) -> dict[str, float]:
        """Record the model as it is now, and return every scalar of the step. The step is on disk by then.

        Args:
            step: A whole number, such as the epoch.
            scalars: Any numbers of your own to keep with it, such as `lr=0.001`.
        """
        if not self._is_open or self._tracker is None:
            return {}
        try:
            logged = self._record(self._tracker, step, scalars)
            if self._log:
                self._log({name: value for name, value in logged.items() if np.isfinite(value)}, step)
        except Exception as error:
            self._report(f"recording step {step} FAILED, and training goes on: {first_line(error)}")
            return {}
        return logged

    def _report(self, failure: str) -> None:
        self.failures.append(failure)
        with suppress(OSError):  # The log may be on the very disk that is full. The failure is still in `failures`.
            console.print(f"attnscope: {failure}", style="bold red")

    def _make_room(self, tracking: tracker.Tracker, step: int) -> None:
        """Set aside the stored steps that are not the past of this model at `step`."""
        writer = tracking.writer
        first: int | None = step
        if self._weights_at_start is not None:
            now = identity.weight_sample(tracking.model)
            ancestor = identity.last_ancestor(writer.folder, step, self._weights_at_start, now)
            first = None if ancestor is None else ancestor + 1
        if place := writer.set_aside(first):
            what = "an earlier run, which this model does not continue" if first is None else "later steps than this"
            console.print(f"attnscope: at step {step}, {self.path} held {what}. You can open that as {place}.")
        self._weights_at_start = None

    def _record(self, tracking: tracker.Tracker, step: int, scalars: dict[str, Any]) -> dict[str, float]:
        if step != int(step):
            raise InputError("a step must be a whole number")
        numbers = {}
        for name, value in scalars.items():
            try:
                numbers[name] = float(value.detach() if isinstance(value, torch.Tensor) else value)
            except (TypeError, ValueError, RuntimeError):
                self._report(f"'{name}' is not one number, and is left out of step {step}.")
        with tracking.job() as job:
            self._make_room(tracking, int(step))
            return tracking.record(job, int(step), numbers)

    @random_state.preserved()
    def close(self, finished: bool = True) -> None:
        """Release the run, and mark it as `finished` or as stopped. Leaving the `with` block does this."""
        if not self._is_open or self._tracker is None:
            return
        self._is_open = False
        has_recorded = self._weights_at_start is None
        try:
            self._tracker.writer.close(Ending(time.monotonic() - self._started) if finished and has_recorded else None)
        except Exception as error:
            self._report(f"the run could not be marked as finished: {first_line(error)}")
        if self.failures:
            self._report(f"{len(self.failures)} problems while recording. The first: {self.failures[0]}")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close(finished=kind is None)
