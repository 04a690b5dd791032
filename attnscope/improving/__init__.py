"""`improve`: from a run's findings to trials, and from the trials to a better checkpoint."""

import hashlib
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from attnscope import random_state
from attnscope.auditing import clean_split
from attnscope.engine import guard
from attnscope.engine.devices import ranks
from attnscope.errors import InputError, RunError, some
from attnscope.improving import baseline, candidates, outcome, planning
from attnscope.improving.baseline import Baseline
from attnscope.improving.candidates import Limits
from attnscope.improving.race import Race
from attnscope.progress import console, counting
from attnscope.schema.improvement import Improvement, TrialState
from attnscope.schema.train_config import TrainConfig
from attnscope.store import locks
from attnscope.store.folder import first_free
from attnscope.store.improvements import ImprovementFolder
from attnscope.store.reader import Run, open_run
from attnscope.training import command
from attnscope.training.dataset import TrainingImages

PLANNED = 0.9
"""Of the time. The rest is for timing the candidates, reading the images and starting each trial."""
MOST_MINUTES = 7 * 24 * 60


def _place(run: Run, out: Path | None, identity: str) -> ImprovementFolder:
    """By default beside the run: where this very call was stopped, or else a new folder."""

    def can_resume(path: Path) -> bool:
        stored = ImprovementFolder(path).read()
        return bool(stored and stored.identity == identity and not stored.summary)

    home = run.path.absolute()
    folder = ImprovementFolder(out or first_free(Path(os.path.relpath(f"{home}-improved")), can_resume))
    if stored := folder.read():
        if stored.identity != identity:
            raise RunError(f"{folder.path} holds trials for another run, or with other options. Choose another folder.")
    elif folder.path.is_file() or any(x.exists() for x in (folder.split, folder.best_checkpoint, folder.trials)):
        raise RunError(f"{folder.path} already holds files that the trials would replace. Choose another folder.")
    return folder


def _notes(start: Baseline, base: TrainConfig) -> list[str]:
    notes = [f"{start.left_out:,} images have no label or were not read, and are left out."] if start.left_out else []
    if any(finding.name in ("near_duplicates", "split_groups") for finding in start.diagnosis.findings):
        notes.append("The run's split leaks, which flatters every score here. attnscope audit --out makes a clean one.")
    if start.shortcut:
        notes.append(f"Every trial has {start.shortcut.name} painted over, and the run's score is that without it.")
    if start.diagnosis.best_step is not None:
        notes.append("The run's own best step was chosen on all held-out images, which favours the run.")
    if not (info := start.evidence.info).train_config:
        notes.append("Trials read each file whole and in colour, squashed to a square, as their checkpoints state.")
        if not candidates.is_rebuilt_by(base.model, info):
            notes.append(f"{info.model} cannot be built from its name, so the trials are of models like it.")
    if start.classes and len(start.classes) < info.task.class_count:
        notes.append(f"Trials have outputs only for the classes that have images: {some(list(start.classes), 12)}.")
    return notes


def _begin(
    start: Baseline, folder: ImprovementFolder, limits: Limits, identity: str, device: torch.device, seconds: float
) -> Improvement:
    base = candidates.base_config(start, folder.split, limits)
    costs = planning.Costs(device, len(start.images.rows_by_split()["train"]), len(start.choosing))
    before = start.shortcut.score_without if start.shortcut else None
    return Improvement(
        str(start.run.path),
        identity,
        start.choosing.task.score_name,
        len(start.choosing),
        len(start.reporting),
        (before or start.choosing.score()).mean,
        before or start.reporting.score(),
        planning.plan(candidates.candidates(start, base, limits), costs, seconds),
        notes=_notes(start, base),
    )


def _announce(record: Improvement, folder: ImprovementFolder, minutes: float) -> None:
    names = [trial.name for trial in record.trials if trial.state == TrialState.RUNNING]
    console.print(f"Trying for {max(minutes - record.seconds / 60, 0):.2g} minutes: {', '.join(names)}.")
    console.print(f"To beat: {record.to_beat:.0%} on the {record.choosing_images:,} held-out images that choose.")
    console.print(f"Watch them with: attnscope view {folder.path}")


@random_state.preserved()
def improve(
    run: Run | str | os.PathLike[str],
    minutes: float = 5,
    out: str | os.PathLike[str] | None = None,
    *,
    keep_architecture: bool = False,
    pretrained: bool = True,
    progress: bool = False,
) -> Improvement:
    """Try remedies on a run's own split, and keep the best checkpoint. Called again after an interruption, it resumes.

    Args:
        run: A run, or its folder. Its images must be files, and labelled.
        minutes: How long all the trials may take together.
        out: The folder for the trials and for best.pt. By default RUN-improved.
        keep_architecture: Try only remedies that leave the model's layers as they are.
        pretrained: Try published weights, which are downloaded.
        progress: Show progress bars and each trial's scores.
    """
    if not 0 < minutes <= MOST_MINUTES:
        raise InputError(f"--minutes must be above 0 and at most a week's, not {minutes:g}.")
    started, limits, device = time.monotonic(), Limits(keep_architecture, pretrained), ranks.choose_device()
    start = baseline.of(opened := open_run(run))
    facts = (opened.read_history().entries[start.evidence.main.step].id, start.images.digest(), float(minutes), limits)
    identity = hashlib.sha256(repr((facts, opened.subject())).encode()).hexdigest()[:24]
    folder = _place(opened, Path(out).expanduser() if out else None, identity)
    with guard.own_randomness(device), ExitStack() as undo:
        if not (record := folder.read()):
            with counting("Timing the candidates", None, progress):
                record = _begin(start, folder, limits, identity, device, PLANNED * 60 * minutes)
        if not record.summary:
            undo.callback(locks.acquire(folder.path).release)
            record.seconds += min(time.monotonic() - started, (1 - PLANNED) * 60 * minutes)  # but not a download
            folder.write(record)
            clean_split.write(start.images, folder.split)
            for trial in record.trials:  # The folder may have moved since the last call.
                trial.config = replace(trial.config, data=str(folder.split))
                trial.command = command.of(trial.config)
            if progress:
                _announce(record, folder, minutes)
            images = TrainingImages(record.trials[0].config)
            Race(folder, record, images, device, time.monotonic() + 60 * minutes - record.seconds, progress).run()
            outcome.conclude(start, record, folder, images, device)
            folder.write(record)
    return replace(record, checkpoint=str(folder.best_checkpoint))
