"""`capture`, which returns arrays, and `capture_run`, which streams them into a run folder."""

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

import torch

from attnscope import progress as bars
from attnscope import random_state
from attnscope.data import ids
from attnscope.diagnosis.checks import AGAINST_MIXING, IMAGES_MIX
from attnscope.engine import guard
from attnscope.engine.devices import ranks as processes
from attnscope.engine.inputs import generators
from attnscope.engine.inputs.source import Source
from attnscope.engine.tracing.model_output import Output
from attnscope.engine.tracing.trace import Focus
from attnscope.errors import InputError, ModelError
from attnscope.models import checkpoint_folders
from attnscope.models.loaded import Request, Stated
from attnscope.schema.capture import Capture
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.run_info import RunIdentity, RunInfo
from attnscope.store import writer
from attnscope.store.folder import Folder, default_place
from attnscope.store.log import Ending
from attnscope.store.reader import Run
from attnscope.workflows import closing, identity, labelling
from attnscope.workflows.job import ClassChoice, Job, JobOptions, Views
from attnscope.workflows.labelling import TaskHints
from attnscope.workflows.preparing import Model, Prepared, prepare
from attnscope.workflows.step import Destination, record_step


@contextmanager
def _job(prepared: Prepared, options: JobOptions, views: Views) -> Iterator[tuple[Job, RunInfo]]:
    model, source = prepared.loaded.model, prepared.source
    with guard.borrowed(model):
        example = source.first()
        first = example.values.to(guard.placement(model)[0])
        engine = options.engine(model, example, source.manifest, prepared.info.has_regions)
        if engine.plan.images_mix:
            raise ModelError(f"{IMAGES_MIX} {AGAINST_MIXING}")
        evidence = source.by_split().get("train", source)
        engine.task, choice = labelling.find_task(engine, source.manifest, prepared.hints, evidence)
        job = options.job(engine)
        engine.speed_up(torch.stack([first, first.flip(1)]), len(source) + job.extra_passes(len(source), views))
        yield job, prepared.info.choosing("classes", choice)


@contextmanager
def _own_state(images: Any) -> Iterator[None]:
    with guard.own_randomness(), torch.inference_mode(False), generators.preserved(images):
        yield


@random_state.preserved()
def capture(
    model: Model,
    images: Any,
    full_attention: bool = False,
    methods: Sequence[str] | None = None,
    target: ClassChoice = None,
    *,
    output: Output = None,
    layer: str | None = None,
    masks: str | os.PathLike[str] | None = None,
    stability: bool = False,
    faithfulness: bool = False,
    arch: str | None = None,
    weights: str | None = None,
    size: int | tuple[int, int] | None = None,
    resize: str | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    gray: bool | None = None,
    bgr: bool | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    levels: tuple[float, float] | str | None = None,
    bands: Sequence[int] | None = None,
    upright: bool | None = None,
    on_white: bool | None = None,
    classes: Sequence[str] | None = None,
    task: str | None = None,
    preprocess: Preprocess | None = None,
    device: str | torch.device | None = None,
    precision: str = "float32",
    batch_size: int | None = None,
    progress: bool = False,
) -> Capture:
    """Maps, attention and metrics for some images, in memory. The model is left as it was found.

    What is not given of `size` to `classes` is taken from the checkpoint, or else worked out from labelled files.

    Args:
        model: A module, a checkpoint, a model folder, a timm or hub name, or what `load_model` returned.
        images: A normalised [image, channel, y, x] tensor, PIL images, paths, a Dataset, a loader or a `Manifest`; or
            the path of a file, a folder or a CSV list. For a model with several inputs, tuples or dicts of tensors.
        full_attention: Keep every attention matrix.
        methods: More maps than the model's default one, such as "gradcam" or "chefer".
        target: The class that maps explain: a number or name, one number for each image, or "label". By default the
            predicted class.
        output: Which scores are explained: a key or index into what `forward` returns, or a function from that to
            [image], [image, class] or [image, class, y, x] scores. By default the model's one head.
        layer: The name of the module whose output Grad-CAM and its kin use. By default each branch's last feature grid.
        masks: A folder of masks named like the images, or Pascal VOC, COCO or YOLO annotations.
        stability: Measure stability across views, which takes extra passes.
        faithfulness: Score the maps by deletion and insertion, which takes many extra passes.
        arch: The architecture of a checkpoint: a timm name, torchvision/NAME or package.module:factory.
        weights: Which of a checkpoint's sets of weights to take, such as "model_ema".
        size: The input size, as one side or as (height, width).
        resize: "squash" resizes both sides to `size`, and "crop" the shorter one and then cuts out the middle.
        crop: The share of the resized image's side that is kept: 0.875 for Resize(256) and CenterCrop(224).
        interpolation: "bilinear", "bicubic", "nearest" or "lanczos" as in Pillow, or "opencv" for `cv2.resize`.
        gray: Make the images grey.
        bgr: Give the channels in OpenCV's order.
        mean: The normalisation's mean, for all channels or for each.
        std: The normalisation's deviation.
        levels: The values of 16-bit and float files that become black and white, or "window" or "minmax".
        bands: Which bands of a file the model gets, counted from 1.
        upright: Turn images as their EXIF orientation says.
        on_white: Lay transparent images on white, and do not just drop their alpha channel.
        classes: The names of the model's outputs, in order. For one logit, the negative class and then the positive.
        task: "multiclass", "binary", "multilabel" or "regression". By default the targets tell.
        preprocess: The whole way from a file to the input, in place of what would be worked out.
        device: By default the model's GPU, or else any GPU, or else the CPU.
        precision: "float32", "bfloat16" or "float16".
        batch_size: By default it suits the device.
        progress: Show a progress bar.
    """
    stated = Stated(size, resize, crop, interpolation, gray, bgr, mean, std, levels, upright, on_white, bands)
    request, hints = Request(arch, weights, stated, preprocess), TaskHints.given(task, classes)
    focus, views = Focus(output, layer), Views.asked(stability)
    options = JobOptions(methods, full_attention, target, faithfulness, precision, batch_size, focus, class_map=False)
    with ExitStack() as undo:
        undo.enter_context(_own_state(images))
        prepared = prepare(model, images, masks, request, hints, focus, device, progress)
        source, (job, info) = prepared.source, undo.enter_context(_job(prepared, options, views))
        job.tick = undo.enter_context(
            bars.counting("Capturing", len(source) + job.extra_passes(len(source), views), progress)
        )
        ((arrays, skipped),) = job.shards(source, [range(len(source))])
        arrays |= job.across_split(source, arrays, views)
        return Capture(arrays, "all", job.described(info), info.skipped | skipped)


def _identity(job: Job, source: Source, info: RunInfo, options: JobOptions, views: Views) -> RunIdentity:
    """Images that are not files cannot be told again without reading them all, so such a capture never resumes."""
    engine = job.engine
    settings = {
        "methods": engine.methods,
        "full_attention": engine.full_attention,
        "precision": engine.precision,
        "preprocessing": asdict(info.preprocess),
        "target": job.target if isinstance(job.target, int | str | None) else torch.as_tensor(job.target).tolist(),
        "class_order": dict(engine.task.class_order),
        "task": engine.task.name,
        "stability": list(views),
        "faithfulness": job.faithfulness,
        "architecture": info.model,
        "masks": ids.of_regions(source.manifest),
    } | options.focus_settings()
    images = source.manifest.digest() if source.is_files else uuid.uuid4().hex
    return RunIdentity(identity.of_weights(engine.model), images, settings)


def _write(
    prepared: Prepared,
    options: JobOptions,
    views: Views,
    out: Path | None,
    is_shared: bool,
    progress: bool,
    before_checks: Callable[[Run], object],
) -> Run:
    """The one step of a capture, by all processes if it `is_shared`."""
    rank, world = processes.place() if is_shared else (0, 1)
    source = replace(prepared.source, manifest=ids.identified(prepared.source.manifest))
    splits = source.by_split()
    for part in splits.values():
        part.first()
    with ExitStack() as undo:
        job, info = undo.enter_context(_job(prepared, options, views))
        info = replace(
            info, identity=_identity(job, source, info, options, views), splits={k: len(x) for k, x in splits.items()}
        )
        run = None
        if rank == 0:
            name = "-".join(filter(None, (info.model, info.data)))
            out = out or default_place(name, lambda path: writer.can_resume(path, info))
            run = writer.Writer(out, job.described(info), source.manifest)
            undo.callback(run.close)
        path = processes.gathered(out)[0] if world > 1 else out
        assert path is not None
        if not Folder(path).steps():  # Or else only the checks were interrupted.
            total = sum(len(part) // world + job.extra_passes(len(part), views) for part in splits.values())
            with bars.counting("Capturing", total, progress) as job.tick:
                to = Destination(path, run, rank, world, resumes=True)
                record_step(to, 0, job, info, splits, dict.fromkeys(splits, views))
        if run:
            before_checks(Run(path))
            closing.run_checks(job, run, splits, progress)
            run.close(Ending())
    return Run(path)


@random_state.preserved()
def capture_run(
    model: Model,
    images: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    full_attention: bool = False,
    methods: Sequence[str] | None = None,
    target: ClassChoice = None,
    output: Output = None,
    layer: str | None = None,
    masks: str | os.PathLike[str] | None = None,
    stability: bool | Literal["quick"] = False,
    faithfulness: bool = False,
    arch: str | None = None,
    weights: str | None = None,
    size: int | tuple[int, int] | None = None,
    resize: str | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    gray: bool | None = None,
    bgr: bool | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    levels: tuple[float, float] | str | None = None,
    bands: Sequence[int] | None = None,
    upright: bool | None = None,
    on_white: bool | None = None,
    classes: Sequence[str] | None = None,
    task: str | None = None,
    preprocess: Preprocess | None = None,
    device: str | torch.device | None = None,
    precision: str = "float32",
    batch_size: int | None = None,
    progress: bool = False,
    ranks: bool = False,
    before_checks: Callable[[Run], object] = lambda run: None,
) -> Run:
    """Like `capture`, in flat memory, into a run folder. Called again after an interruption, it resumes.

    Args:
        model: As for `capture`, or a folder of one training's checkpoints, each of which becomes a step.
        images: As for `capture`. With training and held-out images, the run gets a verdict.
        out: The run folder. By default a new one under runs/.
        full_attention: Keep every attention matrix.
        methods: More maps than the model's default one. By default its best class map; ["rollout"] is attention alone.
        target: The class that maps explain. By default the predicted class.
        output: A key, index or function that gives the scores. By default the model's one head.
        layer: The name of the module for Grad-CAM.
        masks: A folder of masks named like the images, or Pascal VOC, COCO or YOLO annotations.
        stability: Measure stability across views: on 64 images, or if "quick", until its mean is known well enough.
        faithfulness: Score the maps by deletion and insertion.
        arch: The architecture of a checkpoint.
        weights: Which of a checkpoint's sets of weights to take.
        size: The input size.
        resize: "squash" or "crop".
        crop: The share of the resized image's side that is kept.
        interpolation: The filter that resizes.
        gray: Make the images grey.
        bgr: Give the channels in OpenCV's order.
        mean: The normalisation's mean.
        std: The normalisation's deviation.
        levels: The values of 16-bit and float files that become black and white, or "window" or "minmax".
        bands: Which bands of a file the model gets, counted from 1.
        upright: Turn images as their EXIF orientation says.
        on_white: Lay transparent images on white.
        classes: The names of the model's outputs, in order.
        task: By default the targets tell.
        preprocess: The whole way from a file to the input.
        device: By default the model's GPU, or else any GPU, or else the CPU.
        precision: "float32", "bfloat16" or "float16".
        batch_size: By default it suits the device.
        progress: Show a progress bar.
        ranks: Share the work among the processes that torchrun started, all of which must make this call.
        before_checks: Gets the run once its maps are written, before the audit and the search for shortcuts.
    """
    stated = Stated(size, resize, crop, interpolation, gray, bgr, mean, std, levels, upright, on_white, bands)
    request, hints = Request(arch, weights, stated, preprocess), TaskHints.given(task, classes)
    focus, views = Focus(output, layer), Views.asked(stability)
    options = JobOptions(methods, full_attention, target, faithfulness, precision, batch_size, focus)
    place = None if out is None else Path(out).expanduser()
    found = None
    if isinstance(model, str | os.PathLike) and checkpoint_folders.holds_checkpoints(
        folder := Path(model).expanduser()
    ):
        found = checkpoint_folders.find(folder)
        model = found.by_step[max(found.by_step)]
    is_replay = found is not None and len(found.by_step) > 1
    if is_replay and ranks:
        raise InputError("A folder of checkpoints is captured by one process. Start it without torchrun.")
    if place and not is_replay:
        writer.refuse_a_whole_capture(place)
    with ExitStack() as undo:
        if ranks and not processes.are_joined():
            processes.join()
            undo.callback(processes.leave)
        undo.enter_context(_own_state(images))
        progress = progress and not (ranks and processes.place()[0])
        prepared = prepare(model, images, masks, request, hints, focus, device, progress)
        if found and is_replay:
            from attnscope.workflows.replay import replay  # timm and torchvision take seconds to import

            return replay(found, prepared, request, options, place, progress, before_checks)
        info = replace(prepared.info, skipped=prepared.info.skipped | (found.skipped if found else {}))
        return _write(replace(prepared, info=info), options, views, place, ranks, progress, before_checks)
