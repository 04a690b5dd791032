"""One call of `train`, from its images to its finished run."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from attnscope.data import ids
from attnscope.engine.devices import ranks
from attnscope.engine.inputs.source import Source
from attnscope.errors import InputError, ModelError, RunError, some
from attnscope.models import checkpoints
from attnscope.models.loaded import Loaded
from attnscope.models.loading import load_model
from attnscope.models.published import of_timm
from attnscope.progress import console, counting
from attnscope.reporting import summaries
from attnscope.schema.audit import Audit
from attnscope.schema.manifest import Manifest
from attnscope.schema.preprocess import IMAGENET, SETTINGS, Preprocess
from attnscope.schema.run_info import AS_GIVEN, RunIdentity, RunInfo, RunKind
from attnscope.schema.train_config import TrainConfig
from attnscope.store.folder import Folder
from attnscope.store.log import Ending
from attnscope.store.reader import Run
from attnscope.store.writer import Writer, stored_info
from attnscope.tasks import Task
from attnscope.training import dataset, latency, recipes, resuming
from attnscope.training.batches import PixelBatches
from attnscope.training.epochs import EpochRecorder
from attnscope.training.learner import Diverged, Learner
from attnscope.training.objectives import OBJECTIVES
from attnscope.training.saving import RunCheckpoints, TrainingState
from attnscope.workflows import tracker
from attnscope.workflows.job import JobOptions
from attnscope.workflows.probes import follow


def _teacher(path: str, task: Task) -> Loaded:
    if task.name != "multiclass":
        raise InputError(f"A teacher gives one class for each image, which a {task.name} task cannot learn from.")
    teacher, classes = load_model(path), list(task.classes)
    count = len(teacher.classes) or getattr(
        teacher.model, "num_classes", getattr(teacher.model, "num_labels", len(classes))
    )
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


def _identity(config: TrainConfig, arch: str, listed: Manifest, images: str) -> RunIdentity:
    """Files count by their content, so the data may move between a run's start and its end."""
    settings = {name: value for name, value in config.options().items() if name not in ("data", "model")}
    teacher = config.teacher and (ids.of_file(config.teacher) or config.teacher)
    masks = ids.of_regions(listed.take(sorted(range(len(listed)), key=lambda row: listed.samples[row].id)))
    return RunIdentity(arch, images, settings | {"teacher": teacher, "masks": masks})


def _start_recording(
    path: Path,
    info: RunInfo,
    task: Task,
    learner: Learner,
    manifest: Manifest,
    images: dataset.DecodedImages,
    talks: bool,
) -> tracker.Tracker:
    splits = {split: manifest.take(rows) for split, rows in manifest.rows_by_split().items()}
    followed = {
        # Probes come from their files, for their masks. The rest is scored from the pixels that training holds.
        name: replace(
            follow(Source.of_files(part).using(images.preprocess), learner.config.probes), whole=images.source(part)
        )
        for name, part in splits.items()
    }
    writer = Writer(path, tracker.described(info.of_images(manifest), followed), manifest, accepts_version_1=True)
    return tracker.Tracker(learner.model, writer, followed, JobOptions(learner.config.methods), task, quiet=not talks)


def _continue_from(state: TrainingState, recorder: EpochRecorder) -> None:
    """Make the run's folder agree with the checkpoint that training goes on from."""
    tracking, saved = recorder.tracker, recorder.checkpoints
    writer = tracking.writer
    if writer.is_version_1 and state.epoch:
        resuming.require_same_probes(tracking.path, tracking.splits)
        is_recorded = state.epoch in writer.entries
        if not (tracking.is_model_of(state.epoch) if is_recorded else state.epoch - 1 in writer.entries):
            raise RunError(f"{saved.last} is not a checkpoint of this run. Move it away, or choose another folder.")
        if recorder.learner.objective.is_balancing:
            raise RunError(f"{tracking.path} was begun without balancing its classes. Resume it with --no-balance.")
        saved.claim_version_1()
        writer.adopt()
    is_ahead = writer.is_version_1 or max(writer.entries, default=0) > state.epoch
    if is_ahead and (place := writer.set_aside(state.epoch + 1 if state.epoch else None)):
        console.print(f"{saved.last} holds nothing after epoch {state.epoch}. The later steps are now in {place}.")
    if state.epoch not in writer.entries:
        recorder.finish(state)


def _audit_lines(audit: Audit) -> list[str]:
    """Files that cannot be read are named with the other skipped ones."""
    lines = []
    for finding in (x for x in audit.findings if x.name != "unreadable_files"):
        lines += [f"{finding.title}: {finding.message}", *(f"  - {example}" for example in finding.evidence[:3])]
    if audit.shots:
        lines.append(f"{sum(map(len, audit.shots)):,} images seem to be repeated shots of {len(audit.shots):,} things.")
    if (audit.duplicates or audit.shots) and all(x.name != "near_duplicates" for x in audit.findings):
        lines.append("All copies and shots of one thing are on one side of the split.")
    return lines


def _announce(recorder: EpochRecorder, task: Task, manifest: Manifest, audit: Audit, epoch: int) -> None:
    counts = {split: len(rows) for split, rows in manifest.rows_by_split().items()}
    kinds = f" in {task.class_count} classes: {some(list(task.classes), 8)}" if task.classes else ""
    console.print(f"{counts['train']} training and {counts['val']} held-out images{kinds}. The task is {task.name}.")
    if recorder.learner.objective.is_balancing:
        console.print("Rare classes weigh as much as common ones in training (--no-balance turns that off).")
    if (groups := {sample.group for sample in manifest} - {""}) and all(
        x.name != "split_groups" for x in audit.findings
    ):
        console.print(f"Of {len(groups)} groups, each is on one side.")
    for line in _audit_lines(audit):
        console.print(line, style="yellow")
    for line in summaries.skipped_lines(manifest.skipped):
        console.print(line)
    resumes = f"  (resuming after epoch {epoch})" if epoch else ""
    console.print(f"Watch it with: attnscope view {recorder.tracker.path}{resumes}")


@dataclass(frozen=True)
class Session:
    """How one call of `train` goes about it. None of this changes the weights."""

    device: torch.device
    progress: bool = False
    images: dataset.TrainingImages | None = None
    """Where they are listed already."""
    goes_on: Callable[[TrainingState], bool] = lambda state: True
    """Asked before each epoch. A run that does not go on can be resumed."""
    ends_with_checks: bool = True


def _run_epochs(
    learner: Learner, recorder: EpochRecorder | None, state: TrainingState, session: Session, talks: bool
) -> None:
    epochs, task = learner.config.epochs, learner.objective.task
    with counting("Training", (epochs - state.epoch) * learner.steps, talks) as tick, ExitStack() as undo:
        if recorder:
            undo.callback(recorder.checkpoints.flush)
        while session.goes_on(state) and (epoch := state.epoch + 1) <= epochs:
            started = time.monotonic()
            state.scalars = learner.epoch(epoch, tick)
            state.epoch, state.seconds = epoch, state.seconds + time.monotonic() - started
            now = recorder.finish(state) if recorder else {}
            if talks:
                console.print(
                    f"epoch {epoch}/{epochs}: {task.score_name} {now[f'train/{task.score_key}']:.0%} on "
                    f"{now['train/images']:,} training images, {now[f'val/{task.score_key}']:.0%} held out; "
                    f"held-out loss {now['val/loss']:.3g}"
                )
            ranks.gathered()


def _train_to_the_end(
    learner: Learner, recorder: EpochRecorder | None, state: TrainingState, session: Session, talks: bool
) -> None:
    try:
        _run_epochs(learner, recorder, state, session, talks)
    except Diverged as error:
        if recorder:
            recorder.tracker.writer.close(Ending(state.seconds, divergence=error.args[0]))
        raise
    if recorder and state.epoch == learner.config.epochs:
        side, device = learner.config.size, learner.device
        peak, delay = _peak_bytes(device), latency.native(learner.model, (3, side, side))
        if session.ends_with_checks:
            recorder.tracker.run_checks(progress=talks)
        recorder.tracker.writer.close(Ending(state.seconds, peak, delay, device.type))


def run_training(config: TrainConfig, out: Path | None, session: Session) -> Run:
    """Every process calls it. The first one records."""
    is_first = ranks.place()[0] == 0
    talks, recipe = session.progress and is_first, recipes.recipe_for(config.model, config.pretrained)
    source = session.images or dataset.TrainingImages(config)
    listed, task = source.listed, source.task
    info = RunInfo(
        model=config.model,
        choices=dict.fromkeys(SETTINGS, AS_GIVEN),
        task_name=task.name,
        classes=list(task.classes),
        kind=RunKind.TRAINING,
        identity=_identity(config, recipe.arch, listed, ""),
        planned=config.epochs,
        train_config=config,
    )
    assert info.identity
    path = ranks.gathered(resuming.find_place(out, info, listed))[0]

    teacher = _teacher(config.teacher, task) if config.teacher else None
    torch.default_generator.manual_seed(config.seed)
    network, arguments = recipes.build(recipe.arch, config, task.outputs)
    known = of_timm(network) if config.pretrained else None
    mean, std = (known.mean, known.std) if known else IMAGENET
    preprocess = Preprocess((config.size, config.size), mean, std, squash=True, on_white=True, blank=config.blank)
    survey, images = source.decoded(preprocess, talks)
    families = source.families(survey, talks) if is_first else None
    families = ranks.gathered(families)[0]
    manifest = resuming.stored_split(path, survey.manifest) or dataset.with_held_out(survey.manifest, task, families)
    train = manifest.take(manifest.rows_by_split()["train"])
    identity = replace(info.identity, images=manifest.digest())

    labels = task.labels(train.targets)
    objective = OBJECTIVES[task.name](task, labels, config)
    batches = PixelBatches(train, labels, images, config.augment)
    learner = Learner(session.device, network, recipe.optimiser, config, batches, objective, teacher)
    description = checkpoints.description(recipe.arch, arguments, task, images.preprocess, identity.digest())
    stored = stored_info(path)
    saved = RunCheckpoints(Folder(path), description, is_version_1=bool(stored and not stored.identity))
    state = saved.restore(network, learner.optimiser)
    ranks.gathered()  # All have read the folder before the first writes to it.

    with objective.attached(network), ExitStack() as undo:
        recorder = None
        if is_first:
            audit = dataset.audited(manifest, survey, families)
            info = replace(info, preprocess=images.preprocess, identity=identity)
            recorder = EpochRecorder(
                learner, _start_recording(path, info, task, learner, manifest, images, talks), saved, images
            )
            undo.callback(recorder.tracker.writer.close)
            if talks:
                _announce(recorder, task, manifest, audit, state.epoch)
            recorder.tracker.live.note_audit(audit)
            _continue_from(state, recorder)
            recorder.tracker.writer.add_audit(audit)
        _train_to_the_end(learner, recorder, state, session, talks)
    ranks.gathered()
    return Run(path)
