"""Following a model through steps, for the Recorder, `train` and a folder of checkpoints. Every failure is raised."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from attnscope.diagnosis.evidence import Evidence
from attnscope.engine import guard
from attnscope.engine.tracing.plan import Plan
from attnscope.schema.manifest import Manifest
from attnscope.schema.predictions import Predictions
from attnscope.schema.run_info import RunInfo, RunKind
from attnscope.store.reader import Run
from attnscope.store.writer import Writer
from attnscope.tasks import Task
from attnscope.workflows import closing, identity, image_audit, labelling, snapshots
from attnscope.workflows.job import Job, JobOptions, Views
from attnscope.workflows.live_diagnosis import LiveDiagnosis
from attnscope.workflows.probes import FollowedSplit
from attnscope.workflows.step import Destination, RecordedStep, record_step

VIEW_PROBES = Views(12, 12)
MOST_TRAINING_IMAGES = 10_000
"""Past this, the training score rests on a sample."""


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


def distinct_targets(splits: Mapping[str, FollowedSplit]) -> Manifest:
    """One sample for each target that is known."""
    distinct = {one.target: one for x in splits.values() for one in (*x.whole.manifest, *x.read)}
    return replace(next(iter(splits.values())).whole.manifest, samples=list(distinct.values()))


class Tracker:
    """`splits` has the held-out images first. The task is worked out at each step, unless `hints` is a task itself."""

    def __init__(
        self,
        model: nn.Module,
        writer: Writer,
        splits: Mapping[str, FollowedSplit],
        options: JobOptions,
        hints: labelling.TaskHints | Task,
        quiet: bool,
    ) -> None:
        self.model, self.writer, self.splits, self._options, self._hints = model, writer, splits, options, hints
        self.info, self.live = writer.info, LiveDiagnosis(quiet)
        self._targets = distinct_targets(splits)
        self._jobs = 0
        self._checked_plan: Plan | None = None

    @property
    def path(self) -> Path:
        return self.writer.folder.path

    @contextmanager
    def job(self, more_images: int = 0, weights: snapshots.Snapshot | None = None) -> Iterator[Job]:
        """The model as it is now, or with other `weights`, ready for the probes and for `more_images`."""
        probes = [split.probes for split in self.splits.values()]
        ends = torch.stack([probes[0].load(0).values, probes[0].load(len(probes[0]) - 1).values])
        with guard.borrowed(self.model):
            if weights is not None:
                snapshots.put_in_place(self.model, weights)
            engine = self._options.engine(self.model, probes[0].load(0), self._targets, self.info.has_regions)
            if isinstance(self._hints, Task):
                engine.task = self._hints
            else:
                engine.task, choice = labelling.find_task(engine, self._targets, self._hints, probes[-1])
                self.info = self.info.choosing("classes", choice)
            # The first weights may hide a difference, as a branch that starts at zero does. So the fast path is checked
            # again, at ever longer intervals.
            self._jobs += 1
            is_checked = engine.plan is self._checked_plan and self._jobs.bit_count() > 1
            engine.speed_up(ends, more_images + sum(map(len, probes)), is_checked)
            self._checked_plan = engine.plan if engine.is_fast else None
            yield self._options.job(engine)

    def is_model_of(self, step: int) -> bool:
        """Whether the model answers on the probes as that of a stored step did."""
        split, followed = next(iter(self.splits.items()))
        with self.job() as job:
            if job.engine.plan.logits is None:
                return False
            logits = labelling.logits_of(job.engine, list(map(followed.probes.load, range(len(followed.probes)))))
        return identity.gives_stored_logits(self.writer.folder, step, split, logits)

    def predict(
        self, job: Job, limits: Mapping[str, int | None], even_if_probed: bool = False
    ) -> dict[str, Predictions]:
        """On all the images of some splits, or as many as their limit. By default not where the probes are all."""
        found = {}
        for name, most in limits.items():
            split = self.splits[name]
            rows = split.scored_rows(most)
            if job.engine.plan.logits is not None and (even_if_probed or len(rows) > len(split.probes)):
                found[name], skipped = job.predict(split.whole, name, rows)
                self.info = replace(self.info, skipped=self.info.skipped | skipped)
        return found

    @property
    def final_limits(self) -> dict[str, int | None]:
        """What the verdict that a run ends with rests on."""
        return {name: MOST_TRAINING_IMAGES if name == "train" else None for name in self.splits}

    def record(
        self, job: Job, step: int, scalars: Mapping[str, float], predictions: Mapping[str, Predictions] | None = None
    ) -> RecordedStep:
        """Write a step after all that the run has, and diagnose it."""
        probes = {name: split.probes for name, split in self.splits.items()}
        views = {next(iter(probes)): VIEW_PROBES}
        recorded = record_step(
            Destination(self.path, self.writer), step, job, self.info, probes, views, predictions, scalars
        )
        assert recorded is not None
        self.live.update(self.writer.entries, recorded)
        return recorded

    def run_audit(self) -> None:
        """That part of `run_checks` which needs no weights."""
        sources = {name: split.whole for name, split in self.splits.items()}
        self.writer.add_audit(image_audit.of_sources(sources, self.info.task, torch.device("cpu"), progress=False))
        self.live.conclude(Evidence.of(Run(self.path), max(self.writer.entries)))

    def run_checks(self, weights: snapshots.Snapshot | None = None, progress: bool = False) -> None:
        """Those that a run ends with. The model, or else `weights`, must be that of the last step."""
        with self.job(closing.PASSES, weights) as job:
            sources = {name: split.whole for name, split in self.splits.items()}
            closing.run_checks(job, self.writer, sources, progress)
        self.live.conclude(Evidence.of(Run(self.path), max(self.writer.entries)))
