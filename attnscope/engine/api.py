"""`capture`, which returns arrays, and `capture_run`, which streams them into a run folder."""

import copy
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from attnscope import progress as bars
from attnscope.diagnosis.faults import AGAINST_MIXING, IMAGES_MIX
from attnscope.engine import guard, labelling, methods
from attnscope.engine import ranks as processes
from attnscope.engine.job import SUBSAMPLE, Job, Target
from attnscope.engine.runner import Engine
from attnscope.engine.sources import Source, from_entries, open_source
from attnscope.errors import InputError, ModelError, RunError
from attnscope.images import listing
from attnscope.images.preprocess import Preprocess
from attnscope.loading.loaded import Loaded, Request, describe
from attnscope.records import Capture
from attnscope.store import writer
from attnscope.store.folder import Folder, default_place
from attnscope.store.reader import SPLIT_ORDER, Run

Model = nn.Module | Loaded | str | os.PathLike[str]
SHARD_IMAGES, SHARD_BYTES = 256, 1 << 26


@dataclass(frozen=True)
class Options:
    full_attention: bool = False
    methods: Sequence[str] | None = None
    target: Target = None
    masks: str | os.PathLike[str] | None = None
    stability: bool = False
    faithfulness: bool = False
    arch: str | None = None
    weights: str | None = None
    size: int | tuple[int, int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    preprocess: Preprocess | None = None
    device: str | torch.device | None = None
    precision: str = "float32"
    batch_size: int | None = None
    progress: bool = False


@contextmanager
def _prepared(model: Model, images: Any, options: Options) -> Iterator[tuple[Job, Source, dict[str, Any]]]:
    methods.normalised(options.methods)
    if options.batch_size is not None and options.batch_size < 1:
        raise InputError("The batch size must be at least 1.")
    with guard.own_randomness(), torch.inference_mode(False):
        source = open_source(images, options.masks)
        request = Request(options.arch, options.weights, options.size, options.mean, options.std, options.preprocess)
        request = replace(request, images=source, levels=source.levels())
        if isinstance(model, nn.Module | Loaded):
            loaded = describe(model, request)
        else:
            from attnscope.loading.models import load  # timm and torchvision take seconds to import

            loaded = load(model, request)
        module, source = loaded.model, source.using(loaded.preprocess)
        current = guard.placement(module)[0]
        if (device := processes.choose_device(options.device, current)) != current:
            module = (copy.deepcopy(module) if isinstance(model, nn.Module | Loaded) else module).to(device)
        with guard.borrowed(module):
            first = source.first().values.to(device)
            shape = tuple(first.shape)
            engine = Engine(
                module, shape, options.methods, options.full_attention, options.precision, options.batch_size
            )
            if engine.plan.images_mix:
                raise ModelError(f"{IMAGES_MIX} {AGAINST_MIXING}")
            groups = source.groups() or source.classes
            classes, labels = labelling.match(engine, source, groups, loaded.classes or source.classes)
            views = SUBSAMPLE if options.stability else 0
            job = Job(engine, classes, labels, options.target, views, options.faithfulness)
            engine.speed_up(torch.stack([first, first.flip(1)]), source.count + job.extra_passes(source.count))
            yield job, source, loaded.info() | job.info()


def capture(
    model: Model,
    images: Any,
    full_attention: bool = False,
    methods: Sequence[str] | None = None,
    target: Target = None,
    **options: Any,
) -> Capture:
    """Maps, attention and metrics for `images`, in memory. The model is left as it was found.

    `model` is a module, a checkpoint, a model folder, or a timm or hub name. `images` is a ready
    [image, channel, y, x] tensor, PIL images, a Dataset or loader, or a file, folder or CSV list.
    `target` is a class number or name, one number for each image, or "label"; by default the predicted class.
    Further options: masks, stability, faithfulness, arch, weights, size, mean, std, preprocess, device,
    precision, batch_size and progress.
    """
    chosen = Options(full_attention, methods, target, **options)
    with _prepared(model, images, chosen) as (job, source, info):
        with bars.counting("Capturing", source.count + job.extra_passes(source.count), chosen.progress) as job.tick:
            ((arrays, skipped),) = job.shards(source, [range(source.count)])
            arrays |= job.finish(source, arrays)
        return Capture(arrays, job.classes, info, skipped)


def _identity(job: Job, source: Source, info: dict[str, Any]) -> str:
    """Changes with the weights, the files or the settings. Images that are not files cannot be told again."""
    if not source.is_files:
        return uuid.uuid4().hex
    tensors = job.engine.model.state_dict().values()
    weights = [x.flatten()[:: x.numel() // 16 + 1].tolist() for x in tensors if isinstance(x, torch.Tensor)]
    paths = (path for entry in source.entries for path in (entry.path, entry.mask) if path and path.exists())
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]
    target = job.target if isinstance(job.target, int | str | None) else torch.as_tensor(job.target).tolist()
    settings = (job.engine.methods, job.engine.full_attention, info["precision"], info["preprocess"], target)
    return writer.identity(weights, source.entries, stamps, settings, info["model"], job.labels)


def _splits(source: Source) -> dict[str, Source]:
    found = listing.by_split(list(source.entries))
    if len(found) <= 1:
        return {next(iter(found), "all"): source}
    parts = {split: from_entries(found[split]).using(source.preprocess) for split in SPLIT_ORDER if split in found}
    for part in parts.values():
        part.first()
    return parts


def capture_run(
    model: Model, images: Any, out: str | os.PathLike[str] | None = None, *, ranks: bool = False, **options: Any
) -> Run:
    """Like `capture`, in flat memory, into a run folder. Called again after an interruption, it resumes.

    With `ranks`, every process that torchrun started must call it, and each writes its share.
    """
    chosen = Options(**options)
    if out is not None and Folder(Path(out)).steps():
        raise RunError(f"{out} already holds a run. Choose another folder.")
    with ExitStack() as undo:
        if ranks and not processes.are_joined():
            processes.join()
            undo.callback(processes.leave)
        rank, world = processes.place() if ranks else (0, 1)
        job, source, info = undo.enter_context(_prepared(model, images, chosen))
        splits, identity = _splits(source), _identity(job, source, info)
        info |= {"kind": "capture", "identity": identity, "splits": {name: s.count for name, s in splits.items()}}
        place = Path()
        if rank == 0:
            name = f"{info['model']}-{Path(images).stem}" if isinstance(images, str | os.PathLike) else info["model"]
            place = Path(out or default_place(name, lambda path: writer.is_unfinished(path, identity)))
            run = writer.Writer(place, info)
            undo.callback(run.close, finished=False)
        if world > 1:
            place = processes.gathered(place)[0]
        shards = writer.Shards(place, info)
        size = min(max(SHARD_BYTES // max(job.engine.bytes_per_image(), 1), 1), SHARD_IMAGES)
        work = [
            (split, number, range(start, min(start + size, part.count)))
            for split, part in splits.items()
            for number, start in enumerate(range(0, part.count, size))
        ][rank::world]
        total = sum(len(indices) for *_, indices in work) + sum(job.extra_passes(s.count) for s in splits.values())
        job.tick = undo.enter_context(bars.counting("Capturing", total, chosen.progress and rank == 0))
        left: dict[str, dict[int, range]] = {split: {} for split in splits}
        for split, number, indices in work:
            if shards.has(0, split, number):
                job.tick(len(indices))
            else:
                left[split][number] = indices
        for split, ranges in left.items():
            for number, shard in zip(ranges, job.shards(splits[split], list(ranges.values())), strict=True):
                shards.write(0, split, number, *shard)
        if world > 1:
            processes.gathered()
        if rank == 0:
            finished = {}
            for split, part in splits.items():
                arrays, contents = shards.gather(0, split, -(-part.count // size))
                finished[split] = Capture(arrays | job.finish(part, arrays), job.classes, info), contents
            run.commit(0, finished, {})
            run.close(finished=True)
        return Run(place)
