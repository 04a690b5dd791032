"""`train`: a recipe on a folder, recorded, checkpointed and resumable."""

import atexit
import os
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from attnscope import random_state
from attnscope.data import ids
from attnscope.engine import guard
from attnscope.engine.devices import ranks
from attnscope.engine.inputs.source import Source
from attnscope.errors import InputError, ModelError
from attnscope.models import checkpoints
from attnscope.models.loaded import Loaded, published
from attnscope.models.loading import load_model
from attnscope.progress import console, counting
from attnscope.schema.manifest import Manifest
from attnscope.schema.preprocess import IMAGENET, Preprocess
from attnscope.schema.run_info import AS_GIVEN, RunIdentity, RunInfo, RunKind
from attnscope.schema.train_config import PROBES, TrainConfig
from attnscope.store.folder import Folder
from attnscope.store.log import Ending
from attnscope.store.reader import Run
from attnscope.store.writer import Writer, stored_info
from attnscope.tasks import task_for
from attnscope.training import dataset, latency, recipes, resuming
from attnscope.training.batches import AugmentedBatches
from attnscope.training.epochs import EpochRecorder
from attnscope.training.learner import Learner
from attnscope.training.saving import RunCheckpoints, TrainingState
from attnscope.workflows import tracker
from attnscope.workflows.probes import follow

MOST_LEAKS = 200


@random_state.preserved()
def train(
    data: str | os.PathLike[str],
    model: str,
    out: str | os.PathLike[str] | None = None,
    epochs: int = 30,
    *,
    pretrained: bool = False,
    augment: str = "basic",
    teacher: str | os.PathLike[str] | None = None,
    masks: str | os.PathLike[str] | None = None,
    seed: int = 0,
    probes: int = PROBES,
    size: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    warmup: float | None = None,
    clip: float | None = None,
    smoothing: float | None = None,
    dropout: float | None = None,
    drop_path: float | None = None,
    attention_dropout: float | None = None,
    arguments: dict[str, Any] | None = None,
    progress: bool = False,
) -> Run:
    """Train a model and record it. Called again after an interruption, it resumes.

    The settings from `size` to `attention_dropout` are the recipe's unless they are given.

    Args:
        data: Class folders, train/ and val/ of class folders, or a CSV list.
        model: A recipe, such as "vit-s" or "resnet50", or any timm name.
        out: The run folder. By default a new one under runs/.
        epochs: How many times to go through the training images.
        pretrained: Start from the published weights.
        augment: "none", "basic" or "heavy".
        teacher: A checkpoint to distil from, as DeiT does.
        masks: A folder of masks, named like the images.
        seed: For the initial weights, the order of the images and their augmentation. The split does not depend on it.
        probes: How many images of each split get maps.
        size: The side of the square input.
        batch_size: Over all processes.
        lr: The peak learning rate.
        weight_decay: The optimiser's weight decay.
        warmup: The share of all steps over which the learning rate rises.
        clip: The largest gradient norm, or 0 for none.
        smoothing: Label smoothing.
        dropout: The dropout rate before the head.
        drop_path: The rate of stochastic depth.
        attention_dropout: The dropout rate on attention weights.
        arguments: For timm's `create_model`, such as `{"patch_size": 8}`.
        progress: Show a progress bar, each epoch's result and each new finding.
    """
    listed = dataset.find(os.fspath(data), os.fspath(masks) if masks else None)
    given = {
        "size": size, "batch_size": batch_size, "lr": lr, "weight_decay": weight_decay, "warmup": warmup, "clip": clip,
        "smoothing": smoothing, "dropout": dropout, "drop_path": drop_path, "attention_dropout": attention_dropout,
    }  # fmt: skip
    recipe = recipes.recipe_for(model, pretrained)
    settings: dict[str, Any] = {name: getattr(recipe, name) if x is None else x for name, x in given.items()}
    config = TrainConfig(
        data=os.fspath(data),
        model=model,
        epochs=epochs,
        pretrained=pretrained,
        augment=augment,
        teacher=os.fspath(teacher) if teacher else None,
        masks=os.fspath(masks) if masks else None,
        seed=seed,
        probes=probes,
        arguments=dict(arguments or {}),
        **settings,
    )
    if unstorable := config.arguments.keys() - checkpoints.ARGUMENTS:
        raise InputError(f"A checkpoint cannot hold the arguments {sorted(unstorable)}.")
    device = _join_processes()
    with guard.own_randomness(device):
        return _train(config, recipe, listed, Path(out).expanduser() if out else None, device, progress)


def _join_processes() -> torch.device:
    """Join those that torchrun started, if it did. Returns this one's device."""
    device = ranks.choose_device()
    if "LOCAL_RANK" in os.environ and not ranks.are_joined():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        ranks.join()
        atexit.register(ranks.leave)
    return device


def _teacher(path: str, classes: list[str]) -> Loaded:
    teacher = load_model(path)
    count = len(teacher.classes) or getattr(teacher.model, "num_classes", len(classes))
    if teacher.classes not in ([], classes) or count != len(classes):
        raise ModelError(f"The teacher {path} was trained on other classes than {classes}.")
    return teacher


def _peak_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(ImportError):  # Windows has no such count.
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return None


def _identity(config: TrainConfig, arch: str, images: str) -> RunIdentity:
    """Files count by their content, so the data may move between a run's start and its end."""
    settings = {name: value for name, value in config.options().items() if name not in ("data", "model", "masks")}
    return RunIdentity(
        arch, images, settings | {"teacher": config.teacher and (ids.of_file(config.teacher) or config.teacher)}
    )


def _train(
    config: TrainConfig,
    recipe: recipes.Recipe,
    listed: Manifest,
    out: Path | None,
    device: torch.device,
    progress: bool,
) -> Run:
    is_first, classes = ranks.place()[0] == 0, list(listed.classes)
    talks = progress and is_first
    info = RunInfo(
        model=config.model,
        choices={"size": AS_GIVEN, "normalisation": AS_GIVEN},
        classes=classes,
        kind=RunKind.TRAINING,
        identity=_identity(config, recipe.arch, ""),
        planned=config.epochs,
        train_config=config,
    )
    path = ranks.gathered(resuming.find_place(out, info, listed))[0]

    teacher = _teacher(config.teacher, classes) if config.teacher else None
    torch.default_generator.manual_seed(config.seed)
    network, arguments = recipes.build(recipe.arch, config, len(classes))
    known = published(network) if config.pretrained else None
    mean, std = (known.mean, known.std) if known else IMAGENET
    readable, images = dataset.decode_all(listed, Preprocess((config.size,) * 2, mean, std, squash=True), talks)
    manifest = resuming.stored_split(path, readable) or dataset.with_held_out(readable, images)
    splits = {split: manifest.take(rows) for split, rows in manifest.rows_by_split().items()}
    identity = _identity(config, recipe.arch, manifest.digest())

    task = task_for(len(classes))(len(classes), classes, {name: number for number, name in enumerate(classes)})
    batches = AugmentedBatches(splits["train"], task.labels(splits["train"].targets), images, config.augment)
    learner = Learner(device, network, recipe.optimiser, config, batches, teacher)
    description = checkpoints.description(recipe.arch, arguments, classes, images.preprocess, identity.digest())
    stored = stored_info(path)
    saved = RunCheckpoints(Folder(path), description, is_version_1=bool(stored and not stored.identity))
    state = saved.restore(network, learner.optimiser)
    ranks.gathered()  # All have read the folder before the first writes to it.

    with ExitStack() as undo:
        recorder = None
        if is_first:
            is_given = any(sample.split == "val" for sample in readable)
            leaks = dataset.leaks(splits["train"], splits["val"], images) if is_given else []
            info = replace(info, preprocess=images.preprocess, identity=identity)
            info = replace(info, leaks=leaks[:MOST_LEAKS], leak_count=len(leaks))
            followed = {
                name: follow(Source.of_files(x).using(info.preprocess), config.probes) for name, x in splits.items()
            }
            writer = Writer(path, tracker.described(info, followed), manifest, accepts_version_1=True)
            undo.callback(writer.close)
            tracking = tracker.Tracker(network, writer, followed, (), quiet=not talks)
            _continue_from(state, tracking, saved)
            recorder = EpochRecorder(learner, tracking, saved, images.source(splits["val"]))
            if talks:
                _announce(path, manifest, state.epoch)
            if state.epoch not in writer.entries:
                recorder.finish(state)
        _run_epochs(learner, recorder, state, talks)
        if recorder:
            peak, delay = _peak_bytes(device), latency.native(network, (3, config.size, config.size))
            recorder.tracker.writer.close(Ending(state.seconds, peak, delay, device.type))
    ranks.gathered()
    return Run(path)


def _continue_from(state: TrainingState, tracking: tracker.Tracker, saved: RunCheckpoints) -> None:
    """Make the run's folder agree with the checkpoint that training goes on from."""
    writer = tracking.writer
    if writer.is_version_1 and state.epoch:
        resuming.require_same_probes(tracking.path, tracking.splits)
        saved.claim_version_1()
        writer.adopt()
    is_ahead = writer.is_version_1 or max(writer.entries, default=0) > state.epoch
    if is_ahead and (place := writer.set_aside(state.epoch + 1 if state.epoch else None)):
        console.print(f"{saved.last} holds nothing after epoch {state.epoch}. The later steps are now in {place}.")


def _announce(path: Path, manifest: Manifest, epoch: int) -> None:
    counts = {split: len(rows) for split, rows in manifest.rows_by_split().items()}
    console.print(f"{counts['train']} training and {counts['val']} held-out images in {len(manifest.classes)} classes.")
    for name, cause in manifest.skipped.items():
        console.print(f"Skipped {name}: {cause}")
    console.print(f"Watch it with: attnscope view {path}" + (f"  (resuming after epoch {epoch})" if epoch else ""))


def _run_epochs(learner: Learner, recorder: EpochRecorder | None, state: TrainingState, talks: bool) -> None:
    epochs = learner.config.epochs
    with counting("Training", (epochs - state.epoch) * learner.steps, talks) as tick:
        for epoch in range(state.epoch + 1, epochs + 1):
            started = time.monotonic()
            state.scalars = learner.epoch(epoch, tick)
            state.epoch, state.seconds = epoch, state.seconds + time.monotonic() - started
            now = recorder.finish(state) if recorder else {}
            if talks:
                console.print(
                    f"epoch {epoch}/{epochs}: balanced accuracy {now['train/accuracy']:.0%} on {now['train/images']:,} "
                    f"training images, {now['val/accuracy']:.0%} held out; held-out loss {now['val/loss']:.3f}"
                )
            ranks.gathered()
