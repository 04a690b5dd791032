"""Recording attention and generalisation from inside any training loop."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from attnscope.engine import guard, labelling, ranks
from attnscope.engine import methods as known_methods
from attnscope.engine.job import Job
from attnscope.engine.runner import Engine
from attnscope.errors import InputError, first_line, some
from attnscope.images.preprocess import Preprocess
from attnscope.loading.loaded import Request, describe
from attnscope.progress import console
from attnscope.records import Capture, Diagnosis
from attnscope.store import writer
from attnscope.store.folder import default_place
from attnscope.training import probes as probing
from attnscope.training.watch import Watch

PROBES, VIEW_PROBES = 96, 12


class Recorder:
    """Follows fixed, class-balanced probes of `train` and `val` each time that `record` is called.

    `train` and `val` are Datasets, loaders or folders. Folders are read with `preprocess`, or else with the
    model's published settings. `log` is a TensorBoard writer, or a function of the scalars and the step.
    `planned` is the step that training will end at, which places the forecast. Training is never affected:
    a mistake in the arguments raises here, and any later failure is reported and passed over.
    """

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
        about: dict[str, Any] | None = None,
    ) -> None:
        self.failures: list[str] = []
        self.diagnosis: Diagnosis | None = None
        self._writer: writer.Writer | None = None
        self._watch: Watch | None = None
        if ranks.place()[0]:
            return  # The first process records for all.
        if train is None and val is None:
            raise InputError("A Recorder needs images: pass train= and val=.")
        if probes < 1:
            raise InputError("A Recorder needs at least one probe.")
        self._model, self._methods = guard.unwrap(model), known_methods.normalised(methods)
        self._log: Callable[[dict[str, float], int], object] | None = log
        if hasattr(log, "add_scalar"):
            self._log = lambda scalars, step: [log.add_scalar(name, x, step) for name, x in scalars.items()]
        loaded = describe(model, Request(preprocess=preprocess))
        with guard.own_randomness():
            self._probes = {
                split: probing.choose(images, val, probes, loaded.preprocess, masks)
                for split, images in (("val", val), ("train", train))
                if images is not None
            }
        self._check_splits()
        info: dict[str, Any] = loaded.info() | {
            "kind": "training",
            "planned": planned,
            "splits": {split: chosen.total for split, chosen in self._probes.items()},
            "class_counts": {split: chosen.counts for split, chosen in self._probes.items()},
            "augmented": [split for split, chosen in self._probes.items() if chosen.is_augmented],
            "inputs": self._input_statistics(),
        }
        images = [(item.signature.tobytes(), item.group) for chosen in self._probes.values() for item in chosen.items]
        shapes = [tuple(parameter.shape) for parameter in self._model.parameters()]
        self._info = info | {"identity": writer.identity(shapes, images)} | (about or {})
        self.path = Path(out).expanduser() if out is not None else default_place(self._info["model"])
        self._writer = writer.Writer(self.path, self._info)
        self._watch, self._started = Watch(self.path, quiet), time.monotonic()
        if not quiet and preprocess is None and any(isinstance(x, str | os.PathLike) for x in (train, val)):
            read = loaded.preprocess
            console.print(
                f"attnscope: reading the folders at {read.size} with mean {read.mean} and std {read.std} "
                f"({loaded.choices['normalisation']}). If training differs, pass its Datasets or preprocess=."
            )

    def _check_splits(self) -> None:
        train, val = self._probes.get("train"), self._probes.get("val")
        if not train:
            return
        probing.check_classes(train.counts, val.counts if val else {}, [])
        if val and train.source.classes and val.source.classes and train.source.classes != val.source.classes:
            odd = sorted(set(train.source.classes) ^ set(val.source.classes))
            raise InputError(f"The classes differ between the splits ({some(odd)}), so their numbers do too.")
        if val and (shapes := {chosen.items[0].values.shape for chosen in (train, val)}) and len(shapes) > 1:
            raise InputError(f"Training and held-out images differ in shape: {[list(shape) for shape in shapes]}.")

    def _input_statistics(self) -> dict[str, list[float]]:
        """The lowest and highest value, the mean and the deviation of what each split feeds the model."""
        samples = {
            split: torch.stack([x.values for x in p.items[:: len(p.items) // 32 + 1]])
            for split, p in self._probes.items()
        }
        return {
            split: [float(f(x)) for f in (torch.min, torch.max, torch.mean, torch.std)] for split, x in samples.items()
        }

    @property
    def should_stop(self) -> bool:
        """True once the run has diverged, or overfits and has stopped improving. On the first process only."""
        return self._watch is not None and self._watch.should_stop

    def record(self, step: int, **scalars: Any) -> dict[str, float]:
        """Record the model as it is now. Returns every scalar of the step; the step is on disk by then."""
        if self._writer is None or self._watch is None:
            return {}
        try:
            logged = self._record(self._writer, self._watch, step, scalars)
            self.diagnosis = self._watch.diagnosis
            if self._log:
                self._log({name: value for name, value in logged.items() if np.isfinite(value)}, step)
        except Exception as error:
            self._report(f"recording step {step} FAILED, and training goes on: {first_line(error)}")
            return {}
        return logged

    def _report(self, failure: str) -> None:
        self.failures.append(failure)
        try:
            console.print(f"attnscope: {failure}", style="bold red")
        except OSError:  # The log may be on the very disk that is full. The failure is still in `failures`.
            return

    def _record(self, run: writer.Writer, watch: Watch, step: int, scalars: dict[str, Any]) -> dict[str, float]:
        if step != int(step):
            raise InputError("a step must be a whole number")
        step, numbers = int(step), {}
        for name, value in scalars.items():
            try:
                numbers[name] = float(value.detach() if isinstance(value, torch.Tensor) else value)
            except (TypeError, ValueError, RuntimeError):
                self._report(f"'{name}' is not one number, and is left out of step {step}.")
        first = next(iter(self._probes.values()))
        with guard.borrowed(self._model):
            engine = Engine(self._model, tuple(first.items[0].values.shape), self._methods)
            sample = torch.stack([first.items[0].values, first.items[-1].values])
            engine.speed_up(sample, sum(len(chosen.items) for chosen in self._probes.values()))
            job, results = self._job(engine), {}
            for split, chosen in self._probes.items():
                job.views = VIEW_PROBES if chosen is first else 0
                ((arrays, _),) = job.shards(chosen.source, [range(chosen.source.count)])
                results[split] = arrays, job.finish(chosen.source, arrays | {"neighbours": chosen.neighbours})
                arrays["positions"] = np.array([item.index_in_source for item in chosen.items])
        if place := run.set_aside_from(step):
            console.print(f"attnscope: step {step} was recorded before. It and later steps are now in {place}.")
        shards, finished = writer.Shards(self.path, self._info | job.info()), {}
        for split, (arrays, whole) in results.items():
            small = {
                k: v.astype(np.float16) if k.startswith("layers/") and v.ndim == 4 else v for k, v in arrays.items()
            }
            shards.write(step, split, 0, small, skipped := self._probes[split].skipped)
            contents = shards.contents(small, skipped)
            finished[split] = Capture(arrays | whole, job.classes, shards.info | {"split": split}), contents
        logged = run.commit(step, finished, numbers)
        watch.update(step, logged, {split: capture for split, (capture, _) in finished.items()})
        return logged

    def _job(self, engine: Engine) -> Job:
        """Data sets bring their own class numbers. Those of folders are matched as in a capture."""
        probes = list(self._probes.values())
        is_numbered = any(item.label >= 0 for chosen in probes for item in chosen.items)
        names = [] if is_numbered else [name for chosen in probes for name in chosen.counts]
        declared = self._info.get("classes") or probes[0].source.classes
        return Job(engine, *labelling.match(engine, probes[-1].source, names, declared))

    def close(self, finished: bool = True, **facts: Any) -> None:
        run, self._writer = self._writer, None
        if run is None:
            return
        try:
            run.close(finished, **{"seconds": time.monotonic() - self._started} | facts)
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
