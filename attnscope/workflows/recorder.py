"""Recording attention and generalisation from inside any training loop."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import nn

from attnscope import random_state
from attnscope.data import ids
from attnscope.engine import guard
from attnscope.engine.devices import ranks
from attnscope.engine.inputs import generators
from attnscope.engine.tracing.model_output import Output
from attnscope.engine.tracing.trace import Focus
from attnscope.errors import InputError, first_line
from attnscope.models.loaded import Loaded, Request
from attnscope.models.published import describe
from attnscope.progress import console
from attnscope.schema.findings import Diagnosis
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.run_info import RunIdentity
from attnscope.schema.train_config import PROBES
from attnscope.store.folder import default_place
from attnscope.store.log import Ending
from attnscope.store.writer import Writer
from attnscope.workflows import identity, recorder_inputs, rescaling, snapshots, tracker
from attnscope.workflows.final_scores import FinalScores
from attnscope.workflows.job import Job, JobOptions
from attnscope.workflows.labelling import TaskHints
from attnscope.workflows.probes import FollowedSplit

VERSION_1_STEPS = 3
"""A run of version 1 is carried on by the model of one of its last steps."""
_open_recorders: "WeakValueDictionary[Path, Recorder]" = WeakValueDictionary()


def _identity(model: nn.Module, splits: dict[str, FollowedSplit]) -> RunIdentity:
    """Only the probes have been read, so they stand for the images."""
    probes = tracker.joined({name: split.probes.manifest for name, split in splits.items()})
    settings = {
        "image counts": {name: len(split.whole) for name, split in splits.items()},
        "pixels": ids.of_pixels(
            np.stack([x.probes.load(n).signature for x in splits.values() for n in range(len(x.probes))])
        ),
        "masks": ids.of_regions(probes),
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
        methods: More maps than the model's default one. By default its best class map; ["rollout"] is attention alone.
        output: A key or index into what the model returns, or a function from that to the scores.
        layer: The name of the module for Grad-CAM.
        preprocess: How folders are read. By default with the model's published settings.
        masks: Masks, or Pascal VOC, COCO or YOLO annotations, for images that are given as folders.
        task: "multiclass", "binary", "multilabel" or "regression". By default the targets tell.
        classes: The names of the model's outputs, in order.
        log: A TensorBoard `SummaryWriter`, or a function of the scalars and the step.
        planned: The step that training will end at, which tells the forecast how early it is. That step is scored on
            all the images.
        quiet: Print no findings.
    """

    @random_state.preserved()
    def __init__(
        self,
        model: nn.Module | Loaded,
        out: str | os.PathLike[str] | None = None,
        train: Any = None,
        val: Any = None,
        *,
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
        options, hints = JobOptions(methods, focus=Focus(output, layer)), TaskHints.given(task, classes)
        self._log: Callable[[dict[str, float], int], object] | None = log
        if hasattr(log, "add_scalar"):
            self._log = lambda scalars, step: [log.add_scalar(name, x, step) for name, x in scalars.items()]
        loaded = describe(model, Request(preprocess=preprocess))
        self.model = loaded.model
        self._preserving = partial(generators.preserved, train, val)
        with guard.own_randomness(), self._preserving():
            splits = recorder_inputs.followed({"val": val, "train": train}, masks, loaded, probes)
            has_other_targets = recorder_inputs.has_other_targets(next(iter(splits.values())))
            reads_files = any(split.whole.needs_preprocessing for split in splits.values())
        outputs = recorder_inputs.outputs_of(loaded.model, splits, options.focus)
        if "train" in splits:
            recorder_inputs.check(outputs, splits["train"], splits.get("val"), hints.name)
        is_guess = preprocess is None and reads_files and not loaded.processor
        info = replace(
            tracker.described(loaded.info(), splits),
            reads_files=reads_files,
            is_input_confirmed=not is_guess,
            has_other_targets=has_other_targets,
            planned=None if planned is None else int(planned),
            identity=_identity(loaded.model, splits),
        )
        manifest = tracker.joined({name: split.manifest() for name, split in splits.items()})
        info = info.of_images(replace(manifest, name=next(iter(splits.values())).whole.manifest.name))
        self.path = Path(out).expanduser() if out is not None else default_place(info.model)
        self._first_weights = identity.weight_sample(loaded.model)
        """From when the Recorder was made, and after that from its first step."""
        self._last_weights: np.ndarray | None = None
        if earlier := _open_recorders.get(self.path.resolve()):  # as when a notebook's cell is run again
            earlier.close(finished=False)
        writer = Writer(self.path, info, manifest, accepts_version_1=True)
        hints = replace(hints, classes=hints.classes or loaded.classes)
        self._tracker = tracker.Tracker(loaded.model, writer, splits, options, hints, quiet)
        self._final = FinalScores(self._tracker)
        stored = writer.folder.steps() if writer.is_version_1 else []
        self._continues_version_1 = any(map(self._tracker.is_model_of, stored[: -VERSION_1_STEPS - 1 : -1]))
        if self._continues_version_1:
            writer.adopt()
        _open_recorders[self.path.resolve()] = self
        self._is_open, self._started = True, time.monotonic()
        if is_guess and not quiet:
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

    def record(self, step: int, **scalars: Any) -> dict[str, float]:
        """Record the model as it is now, and return every scalar of the step. The step is on disk by then.

        Args:
            step: A whole number, such as the epoch.
            scalars: Any numbers of your own to keep with it, such as `lr=0.001`.
        """
        return self.record_weights(None, step, scalars)

    @random_state.preserved()
    def record_weights(
        self, weights: snapshots.Snapshot | None, step: int, scalars: dict[str, Any]
    ) -> dict[str, float]:
        """`record`, for a callback that took a snapshot of the `weights` when its trainer evaluated them."""
        if not self._is_open or self._tracker is None:
            return {}
        try:
            logged = self._record(self._tracker, weights, step, scalars)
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

    def _first_outdated(self, tracking: tracker.Tracker, step: int) -> int | None:
        """The first stored step that is not in the past of this model at `step`. None if none of them is."""
        now = identity.weight_sample(tracking.model)
        first, last = self._first_weights, self._last_weights
        self._first_weights, self._last_weights = first if last is not None else now, now
        if last is not None:
            is_new = last is not first and identity.was_replaced(first, last, now)
            self._first_weights = now if is_new else first
            return None if is_new else step
        if self._continues_version_1:
            return step
        ancestor = identity.last_ancestor(tracking.writer.folder, step, first, now)
        return None if ancestor is None else ancestor + 1

    def _make_room(self, tracking: tracker.Tracker, step: int) -> None:
        if place := tracking.writer.set_aside(first := self._first_outdated(tracking, step)):
            what = "an earlier run, which this model does not continue" if first is None else "later steps than this"
            console.print(f"attnscope: at step {step}, {self.path} held {what}. You can open that as {place}.")

    def _test_input(self, tracking: tracker.Tracker, job: Job, is_last: bool) -> None:
        """At ever longer intervals, since it takes passes of its own."""
        is_due = is_last or (len(tracking.writer.entries) + 1).bit_count() == 1
        if is_due and "train" in tracking.splits:
            probes, seen = tracking.splits["train"].probes, tracking.info.inputs["train"]
            fits = rescaling.fits_if_normalised(job.engine, probes, seen)
            tracking.info = replace(tracking.info, fits_if_normalised=fits)

    def _record(
        self, tracking: tracker.Tracker, weights: snapshots.Snapshot | None, step: int, scalars: dict[str, Any]
    ) -> dict[str, float]:
        if step != int(step):
            raise InputError("a step must be a whole number")
        numbers = {}
        for name, value in scalars.items():
            try:
                numbers[name] = float(value.detach() if isinstance(value, torch.Tensor) else value)
            except (TypeError, ValueError, RuntimeError):
                self._report(f"'{name}' is not one number, and is left out of step {step}.")
        is_last = step == tracking.info.planned
        limits = tracking.final_limits if is_last else {}
        more = sum(len(tracking.splits[split].whole) for split in limits)
        with self._preserving() if is_last else nullcontext(), tracking.job(more, weights) as job:
            self._make_room(tracking, int(step))
            self._test_input(tracking, job, is_last)
            recorded = tracking.record(job, int(step), numbers, tracking.predict(job, limits))
            self._final.note(recorded)
        return recorded.scalars

    @random_state.preserved()
    def close(self, finished: bool = True) -> None:
        """Release the run. If it is `finished`, its last and best steps are first scored on all the images.

        The images are then audited, and the last step is checked for shortcuts. Leaving the `with` block does
        all this.
        """
        if not self._is_open or self._tracker is None:
            return
        self._is_open = False
        has_recorded = self._last_weights is not None
        try:
            if finished:
                with self._preserving():
                    self._final.finish()
        except Exception as error:
            self._report(f"scoring all the images FAILED, so the verdict rests on the probes: {first_line(error)}")
        try:
            if finished:
                with self._preserving():
                    self._final.run_checks()
        except Exception as error:
            self._report(f"the closing checks FAILED, so no leak or shortcut is ruled out: {first_line(error)}")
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
