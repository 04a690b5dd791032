"""A split without leaks, as a CSV list that `train` reads."""

import csv
import io
import math
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from attnscope.auditing import duplicates, findings
from attnscope.auditing.duplicates import Families
from attnscope.auditing.thumbnails import Survey
from attnscope.data import csv_lists, splitting, targets
from attnscope.errors import InputError, some
from attnscope.schema.manifest import Manifest, Sample
from attnscope.store.exports import ExportFolder
from attnscope.tasks import Task
from attnscope.tasks.classification import MultiClass

TOO_FEW = "No image can be held out: there are too few, or all are near-duplicates or of one group (--group-column)."


def units(manifest: Manifest, families: Families) -> np.ndarray:
    """[image]: a number shared by all that must stay on one side: the `families` and the groups of `manifest`."""
    links = duplicates.sharing(families.shots + 1), duplicates.sharing(sample.group for sample in manifest)
    return duplicates.connected(len(manifest), links)


def _why_not_listed(sample: Sample) -> str:
    if sample.split == "other":
        return "it is in no split"
    if any("\ud800" <= letter <= "\udfff" for letter in sample.path) or (os.sep == "/" and "\\" in sample.path):
        return "its path has a backslash or is not valid Unicode, which a CSV list cannot hold"
    return ""


def _require_both_sides(manifest: Manifest, task: Task) -> None:
    """`train` refuses a split that has a class on one side only."""
    ours, theirs = ({x.target for x in manifest if x.split == split} for split in ("train", "val"))
    if not theirs:
        raise InputError(TOO_FEW)
    if isinstance(task, MultiClass) and (lone := sorted(map(manifest.target_name, ours ^ theirs))):
        raise InputError(
            f"No split has {some(lone)} on both sides: there are too few images of that class, or all are "
            "near-duplicates or of one group. Add some, or remove the class."
        )


def make(survey: Survey, families: Families, task_name: str | None) -> tuple[Manifest, dict[str, str]]:
    """The images with their new splits, and why each other one is left out. A test split stays, with its relatives.

    Args:
        survey: The images.
        families: Their copies and shots.
        task_name: As for `train`. The task says what is stratified.
    """
    manifest = survey.manifest
    task = targets.task_of(manifest, task_name)
    labels = task.labels(manifest.targets)
    causes = list(map(_why_not_listed, manifest))
    if (is_labelled := task.is_labelled(labels)).any():
        for row in np.flatnonzero(~is_labelled).tolist():
            causes[row] = causes[row] or ("" if manifest.samples[row].split == "test" else "it has no label")
    for rows in findings.mixed(findings.sets_of(families.copies.tolist()), findings.labels_of(manifest)):
        for row in rows:
            causes[row] = "a copy of it has another label"
    unit, is_kept = units(manifest, families), np.array([not cause for cause in causes])
    is_test = np.isin(unit, unit[is_kept & [sample.split == "test" for sample in manifest]])
    splits = np.where(is_test, "test", "train")
    if not len(rest := np.flatnonzero(is_kept & ~is_test)):
        raise InputError("No image is left to split: all are test images, or are related to one, or are left out.")
    strata = targets.strata(task, labels[rest]) if is_labelled.any() else np.zeros(len(rest), int)
    held_out = splitting.held_out(strata, unit[rest])
    splits[rest[held_out]] = "val"
    samples = [replace(manifest.samples[row], split=str(splits[row])) for row in np.flatnonzero(is_kept).tolist()]
    _require_both_sides(clean := replace(manifest, samples=samples), task)
    return clean, survey.unreadable | {name: x for name, x in zip(survey.names, causes, strict=True) if x}


def _label_cells(manifest: Manifest, sample: Sample) -> list[str]:
    if isinstance(sample.target, tuple) and manifest.classes:
        return ["" if math.isnan(value := float(x)) else repr(value).removesuffix(".0") for x in sample.target]
    return [manifest.target_name(sample.target)]


def write(manifest: Manifest, out: Path) -> None:
    """List the images of `manifest` in the file `out`, by paths that start from its folder."""
    spellings = Counter(map(csv_lists.folded, names := {x for x in manifest.targets if isinstance(x, str)}))
    if alike := sorted(name for name in names if spellings[csv_lists.folded(name)] > 1):
        raise InputError(f"In a CSV list, {some(alike)} would be read as one class. Rename or merge their folders.")
    home = out.parent.resolve()
    folders = {folder: os.path.relpath(folder.resolve(), home) for folder in {Path(x.path).parent for x in manifest}}
    groups = ["group"] if any(sample.group for sample in manifest) else []
    has_columns = manifest.classes and isinstance(manifest.targets[0], tuple)
    rows = [["file", *(manifest.classes if has_columns else ["label"]), "split", *groups]]
    for sample in manifest:
        path = Path(folders[Path(sample.path).parent], Path(sample.path).name).as_posix()
        file = path if path[0].isalnum() or path[0] == "." else f"./{path}"
        rows.append([file, *_label_cells(manifest, sample), sample.split, *(sample.group for _ in groups)])
    csv.writer(text := io.StringIO()).writerows(map(csv_lists.as_text, row) for row in rows)
    ExportFolder(out.parent).write(out.name, text.getvalue().encode("utf-8-sig", "replace"))
