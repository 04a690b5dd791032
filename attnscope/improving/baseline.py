"""The run that is to be improved: its images, its answers on those held out, and how to train its like."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from attnscope.auditing import duplicates
from attnscope.data import ids, splitting, targets
from attnscope.data.csv_columns import whole_number
from attnscope.diagnosis import assess, evaluation, shortcuts, whole_evidence
from attnscope.diagnosis.evidence import Evidence
from attnscope.errors import InputError, RunError, some
from attnscope.schema.findings import Diagnosis
from attnscope.schema.manifest import Manifest, Sample, short_name
from attnscope.schema.predictions import Predictions
from attnscope.schema.reliance import Cue, CueKind
from attnscope.store.reader import Run
from attnscope.tasks import Target, Task
from attnscope.tasks.classification import MultiClass

FEWEST_HELD_OUT = 20
LARGEST_BLANK = 0.3
"""As a share of the image."""


@dataclass(frozen=True)
class Baseline:
    run: Run
    evidence: Evidence
    diagnosis: Diagnosis
    images: Manifest
    """With absolute paths. The held-out images are halved into `val`, which chooses, and `test`, which reports."""
    choosing: Predictions
    reporting: Predictions
    """The run's answers at its best step, on `val` and on `test`, in the order of `images`."""
    home: Path
    """What the run's relative paths start from."""
    left_out: int
    """Images of the two splits that have no label, or could not be read."""
    shortcut: Cue | None
    """A mark that the model cheats by, and that the trials must do without."""

    @property
    def classes(self) -> tuple[str, ...] | None:
        """Where each image has one: those that the images have, in the order of the run's outputs."""
        if not isinstance(task := self.choosing.task, MultiClass):
            return None
        return tuple(str(_as_target(task, label)) for label in np.unique(self.choosing.labels))


def _as_target(task: Task, label: Any) -> Target:
    if isinstance(task, MultiClass):
        names = (name for name, number in task.class_order.items() if number == label)
        return whole_number(next(names, task.class_name(label)))
    return tuple(float(x) if x >= 0 or task.name == "regression" else np.nan for x in np.atleast_1d(label))


def _labelled(manifest: Manifest, split: str, known: Predictions) -> dict[int, Sample]:
    """By position in the split, with targets that a CSV list can hold. What the run read overrules the manifest."""
    task, part = known.task, manifest.take(manifest.rows_by_split()[split])
    labels = dict(enumerate(task.labels(part.targets))) if known.is_sample else {}
    positions = np.asarray(known.arrays["positions"]).tolist()
    labels |= dict(zip(positions, known.labels, strict=True))
    id_at = {row: sample.id for row, sample in enumerate(part)} | dict(zip(positions, known.ids, strict=True))
    return {
        row: replace(part.samples[row], target=_as_target(task, label), region=None, id=id_at[row])
        for row, label in sorted(labels.items())
        if task.is_labelled(label[None])[0]
    }


def _reports(run: Run, samples: list[Sample], known: Predictions) -> np.ndarray:
    """[image]: half of each class, with copies, shots and groups on one side."""
    audit = run.audit()
    families = [*audit.duplicates, *audit.shots] if audit else []
    family_of = {path: number for number, paths in enumerate(families, 1) for path in paths}
    links = duplicates.sharing(family_of.get(x.path) for x in samples), duplicates.sharing(x.group for x in samples)
    return splitting.held_out(targets.strata(known.task, known.labels), duplicates.connected(len(samples), links), 0.5)


def _found_again(samples: list[Sample], home: Path, run: Run) -> list[Sample]:
    """Where the run read them, or else from the working folder."""
    places = ([str((start / x.path).absolute()) for x in samples] for start in (home, Path.cwd()))
    for paths in places:
        now = ids.identified(Manifest([replace(x, path=path, id="") for x, path in zip(samples, paths, strict=True)]))
        if any(sample.id for sample in now):
            break
    if changed := [short_name(x.path) for x, old in zip(now, samples, strict=True) if x.id != (old.id or x.id or "?")]:
        raise InputError(f"The images of {run.path} have changed or are gone: {some(changed)}. Put them back.")
    return list(now)


def _require_usable(run: Run, evidence: Evidence, diagnosis: Diagnosis) -> None:
    if run.state == "live":
        raise RunError(f"{run.path} is still being written. Let it end first.")
    if run.info.identity is None:
        raise RunError(f"{run.path} is of attnscope 0.1, and keeps no list of its images. Capture its checkpoint anew.")
    if not evidence.train or not evidence.held_out or not evidence.held_out.counted.any():
        raise RunError(f"{run.path} cannot be improved: that takes labelled training and held-out images.")
    if diagnosis.verdict == "not_enough_data" and (doubt := diagnosis.findings[0]).name != "not_enough_data":
        raise RunError(f"The score that trials would have to beat is in doubt. {doubt.message} {doubt.next_step}")


def _mark(evidence: Evidence, diagnosis: Diagnosis) -> Cue | None:
    """The shortcut, with a box around it and any others.

    One that cannot be painted over is refused, since held-out images would reward every trial that takes it.
    """
    if diagnosis.verdict != "shortcut" or not evidence.reliance:
        return None
    cues = [cue for cue in evidence.reliance.cues if shortcuts.standing(cue, evidence) == "shortcut"]
    boxes = np.array([cue.box if cue.box and cue.kind == CueKind.STAMP else (0, 0, 1, 1) for cue in cues])
    first, last = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    scores = {cue.score_without.mean: cue for cue in cues if cue.score_without}
    if np.prod(last - first) > LARGEST_BLANK or not scores:
        found = diagnosis.findings[0]
        raise RunError(f"Trials would be rewarded for this run's shortcut. {found.message} {found.next_step}")
    return replace(scores[min(scores)], box=(*first.tolist(), *last.tolist()))


def of(run: Run) -> Baseline:
    evidence = whole_evidence(run)
    _require_usable(run, evidence, diagnosis := assess(evidence))
    mark = _mark(evidence, diagnosis)
    best = evaluation.best_predictions(run, evidence)
    assert best and evidence.train and evidence.held_out
    answers = evidence.held_out if best[1].is_sample else best[1]
    if answers.is_sample:
        raise RunError(f"{run.path} was stopped before it scored all held-out images. Close its Recorder first.")
    manifest, task = run.manifest(), answers.task
    train, held_out = _labelled(manifest, "train", evidence.train), _labelled(manifest, evidence.split, answers)
    if not all(sample.path for sample in (*train.values(), *held_out.values())):
        raise RunError(
            f"{run.path} does not know its images as files, so no trial can read them. Record folders, an ImageFolder "
            "or attnscope.list_images(...), or apply a remedy in your own loop."
        )
    row_at = {position: row for row, position in enumerate(np.asarray(answers.arrays["positions"]).tolist())}
    answers = answers.take(np.array([row_at[position] for position in held_out]))
    reports = _reports(run, list(held_out.values()), answers)
    if len(held_out) < FEWEST_HELD_OUT or min(reports.sum(), (~reports).sum()) < FEWEST_HELD_OUT // 4:
        raise RunError(
            f"It takes {FEWEST_HELD_OUT} held-out images, of several groups, to choose a winner and then test it. "
            f"{run.path} has {len(held_out)}."
        )
    ours, theirs = ({sample.target for sample in part.values()} for part in (train, held_out))
    if isinstance(task, MultiClass) and (lone := sorted(map(str, ours ^ theirs))):
        raise RunError(f"Trials need every class in both splits, and only one has {some(lone)}. Add or remove images.")
    halves = [replace(x, split="test" if y else "val") for x, y in zip(held_out.values(), reports, strict=True)]
    home = run.working_folder()
    samples = _found_again([*train.values(), *halves], home, run)
    columns = () if isinstance(task, MultiClass) else task.classes or [f"output {n}" for n in range(task.outputs)]
    choosing, reporting = (answers.take(np.flatnonzero(rows)) for rows in (~reports, reports))
    left_out = run.info.splits["train"] + run.info.splits[evidence.split] - len(samples)
    return Baseline(run, evidence, diagnosis, Manifest(samples, columns), choosing, reporting, home, left_out, mark)
