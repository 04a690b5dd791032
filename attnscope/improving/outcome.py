"""Testing the best trial on the images that had no say in choosing it."""

import numpy as np
import torch

from attnscope import reliance
from attnscope.data import sampling
from attnscope.diagnosis import shortcuts
from attnscope.engine import guard
from attnscope.engine.inputs.source import Source
from attnscope.errors import InputError, RunError, some
from attnscope.improving.baseline import Baseline
from attnscope.intervals import Estimate, difference, paired_gain, paired_p_value
from attnscope.models.loading import load_model
from attnscope.reliance import choosing
from attnscope.schema.improvement import Improvement, Trial, TrialState
from attnscope.schema.predictions import Predictions
from attnscope.schema.reliance import Cue, CueKind
from attnscope.store import exports
from attnscope.store.folder import Folder
from attnscope.store.improvements import ImprovementFolder
from attnscope.training.dataset import TrainingImages
from attnscope.workflows.job import JobOptions


def _tested(
    trial: Trial, baseline: Baseline, folder: ImprovementFolder, images: TrainingImages, device: torch.device
) -> tuple[Predictions, list[Cue]]:
    """Its best checkpoint's answers on the images that report, in the order of the list, and any mark it cheats by.

    Marks are sought where the trial may have seen more of each file than the run did, or had one to do without.
    """
    loaded = load_model(Folder(folder.trials / trial.name).best_checkpoint)
    sources = Source.of_files(images.every_split).using(loaded.preprocess).by_split()
    with guard.borrowed(loaded.model.to(device)):
        engine = JobOptions(class_map=False).engine(loaded.model, sources["test"].first(), sources["test"].manifest)
        engine.task = images.task
        job = JobOptions().job(engine)
        answers, skipped = job.predict(sources["test"], "test", range(len(sources["test"])))
        if skipped:
            raise InputError(f"Held-out images can no longer be read: {some(list(skipped))}.")
        if baseline.run.info.train_config and not baseline.shortcut:
            return answers, []
        searched = {split: sources[split] for split in ("val", "train")}
        # Of the training images, the search takes only some of each class.
        enough = max(2 * choosing.IMAGES, choosing.PER_CLASS[0] * images.task.class_count)
        rows = {
            "val": range(len(sources["val"])),
            "train": sampling.balanced(sources["train"].manifest.target_names, enough),
        }
        known = {split: job.predict(x, split, rows[split])[0] for split, x in searched.items()}
        marks = [cue for cue in reliance.measure(engine, searched, known).cues if cue.kind == CueKind.STAMP]
    return answers, [cue for cue in marks if shortcuts.standing(cue, baseline.evidence) == "shortcut"]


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
        f"On the {record.reporting_images:,} held-out images that chose no trial, {record.score_name} goes from "
        f"{record.before.mean:.0%} to {record.after.mean:.0%}, a gain of {100 * gain.mean:z.1f} points "
        f"(95% interval {100 * gain.low:z.0f} to {100 * gain.high:z.0f})."
    )


def _why_no_winner(best: Trial, record: Improvement, marks: list[Cue]) -> str:
    if best.merit[0] <= record.to_beat + 1e-6:
        return f"No trial beat the run's {record.to_beat:.0%} on the images that choose."
    if marks:
        return f"The best trial, {best.name}, cheats by {marks[0].description}. Remove that from the files."
    if record.gain and record.gain.mean <= 0:
        return f"The best trial, {best.name}, did not hold up. {_figures(record)}"
    return ""


def conclude(
    baseline: Baseline, record: Improvement, folder: ImprovementFolder, images: TrainingImages, device: torch.device
) -> None:
    """Fill in the rest of `record`, and write best.pt."""
    if (best := record.ranked()[0]).score is None:
        causes = [f"{trial.name}: {trial.note}" for trial in record.trials if trial.note]
        raise RunError(f"No trial could be trained. {' '.join(causes[:3])}")
    (answers, marks), source = _tested(best, baseline, folder, images, device), Folder(folder.trials / best.name)
    record.after, (record.gain, is_clear) = answers.score(), _gain(baseline, record, answers)
    if not (reason := _why_no_winner(best, record, marks)):
        opening = f"{best.name} helped." if is_clear else f"{best.name} did best, but its gain is within noise."
        record.winner, record.summary = best.name, f"The trial {opening} {_figures(record)}"
        if best.state != TrialState.FINISHED:
            record.notes.append(f"It was stopped after epoch {best.epoch}. Its command trains on to the end.")
    elif baseline.run.info.train_config and baseline.run.folder.best_checkpoint.exists():
        record.summary, source = f"Nothing helped. {reason} best.pt is the run's own.", baseline.run.folder
    else:
        record.summary = f"Nothing helped. {reason} Keep your own model: best.pt is only that of the best trial."
    exports.ExportFolder(folder.path).write(folder.best_checkpoint.name, source.best_checkpoint.read_bytes())
