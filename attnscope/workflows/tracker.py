"""Following a model through training, for the Recorder and for `train`. Every failure is raised."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from attnscope.engine import guard
from attnscope.engine.runner import Engine
from attnscope.schema.manifest import Manifest
from attnscope.schema.predictions import Predictions
from attnscope.schema.run_info import RunInfo, RunKind
from attnscope.store.writer import Writer
from attnscope.workflows import labelling
from attnscope.workflows.job import Job
from attnscope.workflows.live_diagnosis import LiveDiagnosis
from attnscope.workflows.probes import FollowedSplit
from attnscope.workflows.step import Destination, record_step

VIEW_PROBES = 12


def described(info: RunInfo, splits: Mapping[str, FollowedSplit]) -> RunInfo:
    """`info` with what is known of the images."""
    return replace(
        info,
        kind=RunKind.TRAINING,
        splits={name: len(split.whole) for name, split in splits.items()},
        class_counts={name: split.class_counts for name, split in splits.items()},
        augmented=[name for name, split in splits.items() if split.is_augmented],
        inputs={name: split.input_statistics() for name, split in splits.items()},
        skipped=info.skipped | {file: cause for split in splits.values() for file, cause in split.skipped.items()},
    )


def joined(manifests: Mapping[str, Manifest]) -> Manifest:
    """One manifest, from one for each split."""
    samples = [replace(sample, split=split) for split, manifest in manifests.items() for sample in manifest]
    return Manifest(samples, next(iter(manifests.values())).classes)


class Tracker:
    """`splits` has the held-out images first."""

    def __init__(
        self, model: nn.Module, writer: Writer, splits: Mapping[str, FollowedSplit], methods: Sequence[str], quiet: bool
    ) -> None:
        self.model, self.writer, self.splits, self._methods = model, writer, splits, methods
        self.live = LiveDiagnosis(quiet)
        distinct = {
            sample.target: sample for x in splits.values() for sample in (*x.whole.manifest, *x.probes.manifest)
        }
        self._targets = replace(next(iter(splits.values())).whole.manifest, samples=list(distinct.values()))

    @property
    def path(self) -> Path:
        return self.writer.folder.path

    @contextmanager
    def job(self, more_images: int = 0) -> Iterator[Job]:
        """The model as it is now, ready for the probes and for `more_images`."""
        probes = [split.probes for split in self.splits.values()]
        first, last = probes[0], probes[-1]
        ends = torch.stack([first.load(0).values, first.load(len(first) - 1).values])
        with guard.borrowed(self.model):
            engine = Engine(self.model, tuple(ends.shape[1:]), self._methods)
            engine.speed_up(ends, more_images + sum(map(len, probes)))
            engine.task = labelling.find_task(engine, self._targets, self.writer.info.classes, last)
            yield Job(engine)

    def record(
        self, job: Job, step: int, scalars: Mapping[str, float], predictions: Mapping[str, Predictions] | None = None
    ) -> dict[str, float]:
        """Write a step after all that the run has, diagnose it, and return its scalars."""
        probes = {name: split.probes for name, split in self.splits.items()}
        views = {next(iter(probes)): VIEW_PROBES}
        to = Destination(self.path, self.writer)
        recorded = record_step(to, step, job, self.writer.info, probes, views, predictions, scalars)
        assert recorded is not None
        self.live.update(self.writer.entries, recorded)
        return recorded.scalars
