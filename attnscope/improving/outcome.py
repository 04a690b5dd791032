"""Testing the best trial on the images that had no say in choosing it."""

from pathlib import Path

import numpy as np
import torch

from attnscope.data import listing
from attnscope.diagnosis import diagnose
from attnscope.engine import guard
from attnscope.engine.inputs.source import Source
from attnscope.errors import InputError, RunError, some
from attnscope.improving.baseline import Baseline
from attnscope.intervals import Estimate, difference, paired_gain, paired_p_value
from attnscope.models.loading import load_model
from attnscope.schema.improvement import Improvement, Trial, TrialState
from attnscope.schema.predictions import Predictions
from attnscope.store import exports
from attnscope.store.folder import Folder
from attnscope.store.improvements import ImprovementFolder
from attnscope.tasks import Task
from attnscope.workflows.job import JobOptions


def _answers(trial: Trial, folder: ImprovementFolder, task: Task, device: torch.device) -> Predictions:
    """Of its best checkpoint, on the images that report, in the order of the list."""
    listed = listing.list_images(folder.split, label_column=trial.config.label_column)
    loaded = load_model(Folder(folder.trials / trial.name).best_checkpoint)
    source = Source.of_files(listed.take(listed.rows_by_split()["test"])).using(loaded.preprocess)
    with guard.borrowed(loaded.model.to(device)):
        engine = JobOptions(class_map=False).engine(loaded.model, source.first(), source.manifest)
        engine.task = task
        found, skipped = JobOptions().job(engine).predict(source, "test", range(len(source)))
    if skipped:
        raise InputError(f"Held-out images can no longer be read: {some(list(skipped))}.")
    return found


def _gain(baseline: Baseline, record: Improvement, answers: Predictions) -> tuple[Estimate, bool]:
    """And whether it is beyond noise. A model that cheats is known without its cue only from other images."""
    if baseline.shortcut:
        gain = difference(answers.score(), record.before)
        return gain, not gain.low <= 0 <= gain.high
    ours, theirs = (np.nan_to_num(x.task.contributions(x.answers)) for x in (answers, baseline.reporting))
    gain = paired_gain(ours, theirs)
    return gain, paired_p_value(ours - theirs) < 0.05 and not gain.low <= 0 <= gain.high


def _figures(record: Improvement) -> str:
    assert record.after and record.gain
    gain = record.gain
    return (
        f"On the {record.reporting_images:,} held-out images that chose nothing, {record.score_name} goes from "
        f"{record.before.mean:.0%} to {record.after.mean:.0%}, a gain of {100 * gain.mean:z.1f} points "
        f"(95% interval {100 * gain.low:z.0f} to {100 * gain.high:z.0f})."
    )


def _why_no_winner(best: Trial, record: Improvement, is_worse: bool, run: Path) -> str:
    if best.merit[0] <= record.to_beat + 1e-6:
        return f"No trial beat the run's {record.to_beat:.0%} on the images that choose."
    if is_worse:
        return f"The best trial, {best.name}, did not hold up. {_figures(record)}"
    if best.config.blank and diagnose(run).verdict == "shortcut":
        return f"The best trial, {best.name}, still has a shortcut."
    return ""


def conclude(
    baseline: Baseline, record: Improvement, folder: ImprovementFolder, task: Task, device: torch.device
) -> None:
    """Fill in the rest of `record`, and write best.pt."""
    if (best := record.ranked()[0]).score is None:
        causes = [f"{trial.name}: {trial.note}" for trial in record.trials if trial.note]
        raise RunError(f"No trial could be trained. {' '.join(causes[:3])}")
    answers, source = _answers(best, folder, task, device), Folder(folder.trials / best.name)
    record.after, (record.gain, is_clear) = answers.score(), _gain(baseline, record, answers)
    if not (reason := _why_no_winner(best, record, record.gain.mean <= 0, source.path)):
        opening = f"{best.name} helped." if is_clear else f"{best.name} did best, but its gain is within noise."
        record.winner, record.summary = best.name, f"The trial {opening} {_figures(record)}"
        if best.state != TrialState.FINISHED:
            record.notes.append(f"It was stopped after epoch {best.epoch}. Its command trains on to the end.")
    elif baseline.run.info.train_config and baseline.run.folder.best_checkpoint.exists():
        record.summary, source = f"Nothing helped. {reason} best.pt is the run's own.", baseline.run.folder
    else:
        record.summary = f"Nothing helped. {reason} Keep your own model: best.pt is only that of the best trial."
    exports.ExportFolder(folder.path).write(folder.best_checkpoint.name, source.best_checkpoint.read_bytes())
