"""What is wrong with a set of images, found with no model and no torch."""

import os
from dataclasses import replace
from pathlib import Path

from attnscope import random_state, tasks
from attnscope.auditing import clean_split, duplicates, findings, thumbnails
from attnscope.auditing.duplicates import Families
from attnscope.auditing.thumbnails import Survey
from attnscope.data import listing
from attnscope.errors import InputError
from attnscope.progress import counting
from attnscope.schema.audit import Audit
from attnscope.schema.manifest import Manifest
from attnscope.store.exports import ExportFolder

MAX_IMAGES = 500_000


def survey_files(manifest: Manifest, progress: bool = False) -> Survey:
    """Read each file of `manifest` once, with a bar if `progress`."""
    with counting("Reading images", len(manifest), progress) as tick:
        return Survey.of(manifest, thumbnails.read_files(manifest, tick))


def find_families(survey: Survey, progress: bool = False) -> Families:
    """The copies and shots among the images of `survey`, with a bar if `progress`."""
    with counting("Seeking duplicates", len(survey.names), progress) as tick:
        return duplicates.search(survey.pixels, (sample.id for sample in survey.manifest), survey.thumbnails, tick)


def _require_place(out: Path) -> None:
    if out.suffix.lower() != ".csv":
        raise InputError(f"The split is a CSV list, so --out must end in .csv, which {out} does not.")
    ExportFolder(out.parent).require_free(out.name)


@random_state.preserved()
def audit(
    images: str | os.PathLike[str] | Manifest,
    out: str | os.PathLike[str] | None = None,
    *,
    masks: str | os.PathLike[str] | None = None,
    task: str | None = None,
    splits: str | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    progress: bool = False,
) -> Audit:
    """Find duplicates, conflicting labels, leaks, unreadable files, and properties that give a class away.

    The images are only read.

    Args:
        images: A folder, class folders, splits of class folders, a CSV list, or what `list_images` returns.
        out: A CSV file to write a clean, stratified split to. A file that attnscope did not write is never replaced.
        masks: As for `train`. A folder of masks among the images is then not taken for images.
        task: "multiclass", "binary", "multilabel" or "regression", for `out`. By default the labels tell.
        splits: Which folders, or values of the split column, are which split: "train=A,val=B". Or "none".
        file_column: The list's column of paths, by name or by number from 1.
        label_column: Its column of labels, or several with commas between them.
        split_column: Its column of splits, or "none".
        group_column: Its column of patients, parts or batches, or "none".
        progress: Show progress bars.
    """
    if task:
        tasks.named(task)
    if place := None if out is None else Path(out).expanduser():
        _require_place(place)
    if isinstance(images, str | os.PathLike):
        images = listing.list_images(
            images, masks, splits=splits, file_column=file_column, label_column=label_column,
            split_column=split_column, group_column=group_column,
        )  # fmt: skip
    if not isinstance(images, Manifest) or not len(images) or not all(sample.path for sample in images):
        raise InputError("audit takes image files: a folder, a CSV list or a Manifest. A Recorder audits data sets.")
    if len(images) > MAX_IMAGES:
        raise InputError(f"{len(images):,} images are past the limit of {MAX_IMAGES:,} for one audit.")
    survey = survey_files(images, progress)
    families = find_families(survey, progress)
    found = findings.summarise(survey, families)
    if place is None:
        return found
    if not survey.names:
        name, cause = min(survey.unreadable.items())
        raise InputError(f"No image can be read, so there is nothing to split. {name}: {cause}.")
    clean, left_out = clean_split.make(survey, families, task)
    clean_split.write(clean, place)
    return replace(found, split_file=str(place), left_out=left_out)
