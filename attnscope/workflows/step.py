"""Writing one step of a run. Captures, the Recorder and training all do it here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attnscope.engine.devices import ranks
from attnscope.engine.inputs.source import Source
from attnscope.schema.capture import Capture
from attnscope.schema.image_table import Arrays
from attnscope.schema.predictions import Predictions
from attnscope.schema.run_info import RunInfo, RunKind
from attnscope.store.folder import Folder
from attnscope.store.shards import Shards
from attnscope.store.writer import Writer
from attnscope.workflows import identity
from attnscope.workflows.job import NO_VIEWS, Job, Views

SHARD_IMAGES, SHARD_BYTES = 256, 1 << 26


@dataclass(frozen=True)
class Destination:
    """Where a step goes, and this process's part in writing it."""

    path: Path
    writer: Writer | None
    """Only the first process has one."""
    rank: int = 0
    world: int = 1
    resumes: bool = False
    """Whether shards that are there already are this very step's, and can stay."""


@dataclass(frozen=True)
class RecordedStep:
    captures: dict[str, Capture]
    predictions: dict[str, Predictions]
    scalars: dict[str, float]


def _compact(arrays: Arrays) -> Arrays:
    """With each head's map in half precision, since training keeps them for every step."""
    return {k: v.astype(np.float16) if k.startswith("layers/") and v.ndim == 4 else v for k, v in arrays.items()}


def _write_shards(job: Job, source: Source, shards: Shards, size: int, to: Destination) -> None:
    ranges = {n: range(n * size, min((n + 1) * size, len(source))) for n in range(to.rank, shards.count, to.world)}
    for done in [number for number in ranges if to.resumes and shards.has(number)]:
        job.tick(len(ranges.pop(done)))
    for number, (arrays, skipped) in zip(ranges, job.shards(source, list(ranges.values())), strict=True):
        shards.write(number, _compact(arrays) if shards.info.kind == RunKind.TRAINING else arrays, skipped)


def record_step(
    to: Destination,
    step: int,
    job: Job,
    info: RunInfo,
    sources: Mapping[str, Source],
    views: Mapping[str, Views],
    predictions: Mapping[str, Predictions] | None = None,
    scalars: Mapping[str, float] | None = None,
) -> RecordedStep | None:
    """Capture each split of `sources` into shards, then make the step exist. Only the first process gets it back.

    `views` says on how many images of a split view stability is measured. `predictions` are for the splits in which
    more images were scored than `sources` hold. Any failure is raised, and leaves the run's other steps as they were.
    """
    info = job.described(info)
    size = min(max(SHARD_BYTES // max(job.engine.bytes_per_image(), 1), 1), SHARD_IMAGES)
    shards = {split: Shards(Folder(to.path), step, split, -(-len(x) // size), info) for split, x in sources.items()}
    if to.writer and not to.resumes:
        to.writer.clear_unfinished(step)
    for number, (split, source) in enumerate(sources.items()):
        # A class map doubles a transformer's work, so at every step of a training only the held-out probes get it.
        is_full = number == 0 or info.kind != RunKind.TRAINING or info.has_regions
        _write_shards(replace(job, makes_added_maps=is_full), source, shards[split], size, to)
    if to.world > 1:
        ranks.gathered()
    if to.writer is None:
        return None
    finished = {}
    for split, source in sources.items():
        arrays, contents = shards[split].gather()
        arrays = arrays | job.across_split(source, arrays, views.get(split, NO_VIEWS))
        finished[split] = Capture(arrays, split, info, contents.skipped, step, contents.head_means), contents
    logged = to.writer.commit(finished, predictions or {}, scalars or {}, identity.weight_sample(job.engine.model))
    captures = {split: capture for split, (capture, _) in finished.items()}
    scored = {split: found for split, capture in captures.items() if (found := capture.predictions)}
    return RecordedStep(captures, scored | dict(predictions or {}), logged)
