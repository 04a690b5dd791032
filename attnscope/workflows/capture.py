"""`capture`, which returns arrays, and `capture_run`, which streams them into a run folder."""

import copy
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from attnscope import progress as bars
from attnscope import random_state
from attnscope.data import ids
from attnscope.diagnosis.checks import AGAINST_MIXING, IMAGES_MIX
from attnscope.engine import guard
from attnscope.engine import methods as map_methods
from attnscope.engine.devices import ranks as processes
from attnscope.engine.inputs.opening import open_source
from attnscope.engine.inputs.source import Source
from attnscope.engine.runner import Engine
from attnscope.errors import InputError, ModelError, RunError
from attnscope.models.loaded import Loaded, Request, describe
from attnscope.schema.capture import Capture
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.run_info import RunIdentity, RunInfo
from attnscope.store import writer
from attnscope.store.folder import Folder, default_place
from attnscope.store.log import Ending
from attnscope.store.reader import Run
from attnscope.workflows import identity, labelling
from attnscope.workflows.job import SUBSAMPLE, ClassChoice, Job
from attnscope.workflows.step import Destination, record_step

Model = nn.Module | Loaded | str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    """What a capture is to give, and how the model is run."""

    full_attention: bool
    methods: Sequence[str] | None
    target: ClassChoice
    stability: bool
    faithfulness: bool
    device: str | torch.device | None
    precision: str
    batch_size: int | None

    def __post_init__(self) -> None:
        map_methods.normalised(self.methods)
        if self.batch_size is not None and self.batch_size < 1:
            raise InputError("The batch size must be at least 1.")

    @property
    def views(self) -> int:
        return SUBSAMPLE if self.stability else 0


def _loaded(model: Model, request: Request) -> Loaded:
    if isinstance(model, nn.Module | Loaded):
        return describe(model, request)
    from attnscope.models.loading import load  # timm and torchvision take seconds to import

    return load(model, request)


@contextmanager
def _prepared(
    model: Model, images: Any, masks: Any, request: Request, options: Options
) -> Iterator[tuple[Job, Source, RunInfo]]:
    with guard.own_randomness(), torch.inference_mode(False):
        source = open_source(images, masks)
        loaded = _loaded(model, replace(request, images=source, levels=source.levels()))
        module, source = loaded.model, source.using(loaded.preprocess)
        current = guard.placement(module)[0]
        if (device := processes.choose_device(options.device, current)) != current:
            module = (copy.deepcopy(module) if isinstance(model, nn.Module | Loaded) else module).to(device)
        with guard.borrowed(module):
            first = source.first().values.to(device)
            engine = Engine(
                module,
                tuple(first.shape),
                options.methods,
                options.full_attention,
                options.precision,
                options.batch_size,
            )
            if engine.plan.images_mix:
                raise ModelError(f"{IMAGES_MIX} {AGAINST_MIXING}")
            engine.task = labelling.find_task(engine, source.manifest, loaded.classes, source)
            job = Job(engine, options.target, options.faithfulness)
            passes = len(source) + job.extra_passes(len(source), options.views)
            engine.speed_up(torch.stack([first, first.flip(1)]), passes)
            yield job, source, replace(loaded.info(), skipped=dict(source.manifest.skipped))


@random_state.preserved()
def capture(
    model: Model,
    images: Any,
    full_attention: bool = False,
    methods: Sequence[str] | None = None,
    target: ClassChoice = None,
    *,
    masks: str | os.PathLike[str] | None = None,
    stability: bool = False,
    faithfulness: bool = False,
    arch: str | None = None,
    weights: str | None = None,
    size: int | tuple[int, int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    preprocess: Preprocess | None = None,
    device: str | torch.device | None = None,
    precision: str = "float32",
    batch_size: int | None = None,
    progress: bool = False,
) -> Capture:
    """Maps, attention and metrics for some images, in memory. The model is left as it was found.

    Args:
        model: A module, a checkpoint, a model folder, a timm or hub name, or what `load_model` returned.
        images: A normalised [image, channel, y, x] tensor, PIL images, paths, a Dataset, a loader or a `Manifest`; or
            the path of a file, a folder or a CSV list.
        full_attention: Keep every attention matrix.
        methods: More maps than the model's default one, such as "gradcam" or "chefer".
        target: The class that maps explain: a number or name, one number for each image, or "label". By default the
            predicted class.
        masks: A folder of masks, named like the images.
        stability: Measure stability across views, which takes extra passes.
        faithfulness: Score the maps by deletion and insertion, which takes many extra passes.
        arch: The architecture of a checkpoint: a timm name, torchvision/NAME or package.module:factory.
        weights: Which of a checkpoint's sets of weights to take, such as "model_ema".
        size: The input size, as one side or as (height, width).
        mean: The normalisation's mean, for all channels or for each.
        std: The normalisation's deviation.
        preprocess: The whole way from a file to the input, in place of what would be worked out.
        device: By default the model's GPU, or else any GPU, or else the CPU.
        precision: "float32", "bfloat16" or "float16".
        batch_size: By default it suits the device.
        progress: Show a progress bar.
    """
    request = Request(arch, weights, size, mean, std, preprocess)
    options = Options(full_attention, methods, target, stability, faithfulness, device, precision, batch_size)
    with _prepared(model, images, masks, request, options) as (job, source, info):
        with bars.counting(
            "Capturing", len(source) + job.extra_passes(len(source), options.views), progress
        ) as job.tick:
            ((arrays, skipped),) = job.shards(source, [range(len(source))])
            arrays |= job.across_split(source, arrays, options.views)
        return Capture(arrays, "all", job.described(info), info.skipped | skipped)


def _identity(job: Job, source: Source, info: RunInfo) -> RunIdentity:
    """Images that are not files cannot be told again without reading them all, so such a capture never resumes."""
    engine = job.engine
    settings = {
        "methods": engine.methods,
        "full_attention": engine.full_attention,
        "precision": engine.precision,
        "preprocessing": asdict(info.preprocess),
        "target": job.target if isinstance(job.target, int | str | None) else torch.as_tensor(job.target).tolist(),
        "class_order": dict(engine.task.class_order),
        "architecture": info.model,
        "masks": ids.of_regions(source.manifest),
    }
    images = source.manifest.digest() if source.is_files else uuid.uuid4().hex
    return RunIdentity(identity.of_weights(engine.model), images, settings)


def _default_place(images: Any, info: RunInfo) -> Path:
    def can_resume(path: Path) -> bool:
        stored = writer.unfinished(path)
        return bool(stored and stored.identity and info.identity and not info.identity.differences(stored.identity))

    name = f"{info.model}-{Path(images).stem}" if isinstance(images, str | os.PathLike) else info.model
    return default_place(name, can_resume)


@random_state.preserved()
def capture_run(
    model: Model,
    images: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    full_attention: bool = False,
    methods: Sequence[str] | None = None,
    target: ClassChoice = None,
    masks: str | os.PathLike[str] | None = None,
    stability: bool = False,
    faithfulness: bool = False,
    arch: str | None = None,
    weights: str | None = None,
    size: int | tuple[int, int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    preprocess: Preprocess | None = None,
    device: str | torch.device | None = None,
    precision: str = "float32",
    batch_size: int | None = None,
    progress: bool = False,
    ranks: bool = False,
) -> Run:
    """Like `capture`, in flat memory, into a run folder. Called again after an interruption, it resumes.

    Args:
        model: As for `capture`.
        images: As for `capture`. With training and held-out images, the run gets a verdict.
        out: The run folder. By default a new one under runs/.
        full_attention: Keep every attention matrix.
        methods: More maps than the model's default one.
        target: The class that maps explain. By default the predicted class.
        masks: A folder of masks, named like the images.
        stability: Measure stability across views.
        faithfulness: Score the maps by deletion and insertion.
        arch: The architecture of a checkpoint.
        weights: Which of a checkpoint's sets of weights to take.
        size: The input size.
        mean: The normalisation's mean.
        std: The normalisation's deviation.
        preprocess: The whole way from a file to the input.
        device: By default the model's GPU, or else any GPU, or else the CPU.
        precision: "float32", "bfloat16" or "float16".
        batch_size: By default it suits the device.
        progress: Show a progress bar.
        ranks: Share the work among the processes that torchrun started, all of which must make this call.
    """
    request = Request(arch, weights, size, mean, std, preprocess)
    options = Options(full_attention, methods, target, stability, faithfulness, device, precision, batch_size)
    place = None if out is None else Path(out).expanduser()
    if place and Folder(place).steps():
        raise RunError(f"{place} already holds a run. Choose another folder.")
    with ExitStack() as undo:
        if ranks and not processes.are_joined():
            processes.join()
            undo.callback(processes.leave)
        rank, world = processes.place() if ranks else (0, 1)
        job, source, info = undo.enter_context(_prepared(model, images, masks, request, options))
        source = replace(source, manifest=ids.identified(source.manifest))
        splits = source.by_split()
        for part in splits.values():
            part.first()
        info = replace(info, identity=_identity(job, source, info), splits={k: len(x) for k, x in splits.items()})
        run = None
        if rank == 0:
            run = writer.Writer(place := place or _default_place(images, info), job.described(info), source.manifest)
            undo.callback(run.close)
        path = processes.gathered(place)[0] if world > 1 else place
        assert path is not None
        total = sum(len(part) // world + job.extra_passes(len(part), options.views) for part in splits.values())
        job.tick = undo.enter_context(bars.counting("Capturing", total, progress and rank == 0))
        to = Destination(path, run, rank, world, resumes=True)
        record_step(to, 0, job, info, splits, dict.fromkeys(splits, options.views))
        if run:
            run.close(Ending())
        return Run(path)
