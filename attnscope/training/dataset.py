"""The images that `train` learns from: listed, checked, read once, and split without leaks."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from attnscope import auditing
from attnscope.auditing import clean_split, findings, thumbnails
from attnscope.auditing.duplicates import Families
from attnscope.auditing.thumbnails import Survey, Thumbnail
from attnscope.data import decode, folders, ids, listing, pictures, splitting, targets
from attnscope.engine.inputs.source import Source
from attnscope.errors import InputError, no_usable_image, some
from attnscope.progress import counting
from attnscope.schema.audit import Audit
from attnscope.schema.manifest import Manifest, Sample
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.train_config import TrainConfig
from attnscope.tasks import Task
from attnscope.tasks.classification import MultiClass
from attnscope.workflows.probes import check_classes

CACHE_BYTES = 4 << 30
KEPT_SIZES = 3
MAX_IMAGES = 100_000


def _empty_class_folders(samples: list[Sample]) -> list[str]:
    """Those that stand beside the training classes' folders."""
    homes = {next((p.parent for p in Path(x.path).parents if p.name == x.target), None) for x in samples}
    beside = (path for home in homes if home for path in home.iterdir() if path.is_dir())
    return sorted({path.name for path in beside if not folders.is_hidden(path.name) and not any(path.iterdir())})


def _check_classes(task: Task, train: list[Sample], val: list[Sample]) -> None:
    counts = [Counter(map(task.in_words, task.labels([sample.target for sample in part]))) for part in (train, val)]
    check_classes(counts[0], counts[1], _empty_class_folders(train))
    if val and (missing := sorted(counts[0].keys() - counts[1].keys())):
        raise InputError(f"The classes differ between the splits: only the training images have {some(missing)}.")


def _in_order(task: Task, classes: tuple[str, ...] | None) -> Task:
    if classes is None:
        return task
    if not isinstance(task, MultiClass) or sorted(classes) != sorted(task.classes):
        raise InputError(f"--classes must name each class of a one-label task once: {some(list(task.classes), 12)}.")
    return replace(task, classes=list(classes), class_order={name: number for number, name in enumerate(classes)})


def _listed(config: TrainConfig) -> Manifest:
    """All the images, in every split."""
    return listing.list_images(
        config.data,
        config.masks,
        splits=config.splits,
        file_column=config.file_column,
        label_column=config.label_column,
        split_column=config.split_column,
        group_column=config.group_column,
    )


def _find(config: TrainConfig, found: Manifest) -> tuple[Manifest, Task]:
    """The training images and then any held-out ones, checked before anything is decoded. `test` is left out."""
    path = config.data
    splits = {split: list(found.take(rows)) for split, rows in found.rows_by_split().items()}
    train, val = splits.pop("train", None) or splits.pop("all", []), splits.pop("val", [])
    if not train:
        raise InputError(f"{path} has no training images. Use class folders, or train/ and val/ of class folders.")
    if len(train) + len(val) > MAX_IMAGES:
        raise InputError(f"{path} is past the limit of {MAX_IMAGES:,} images. Use a Recorder in your own loop.")
    causes = {"test": "it is of the test split, which training never reads", "other": "it is in no split"}
    unused = {sample.path: causes[split] for split, samples in splits.items() for sample in samples}
    samples = [replace(sample, split="train") for sample in train] + val
    manifest = replace(found, samples=samples, skipped=dict(found.skipped) | unused)
    task = _in_order(targets.task_of(manifest, config.task), config.classes)
    if unlabelled := [
        Path(x.path).name
        for x, ok in zip(samples, task.is_labelled(task.labels(manifest.targets)), strict=True)
        if not ok
    ]:
        raise InputError(
            f"{path}: {some(unlabelled, 3)} have no label for a {task.name} task. "
            "Put each image in its class's folder, fill in the list, or name its --label-column."
        )
    if isinstance(task, MultiClass):
        _check_classes(task, train, val)
    return ids.identified(replace(manifest, classes=task.classes)), task


@dataclass(frozen=True)
class DecodedImages:
    """Each image's pixels at the model's size, by id, where they all fit in memory."""

    preprocess: Preprocess
    cached: dict[str, np.ndarray]

    @property
    def is_deep(self) -> bool:
        """Whether there are 16-bit or float files, whose detail may lie within one 8-bit step."""
        return self.preprocess.levels is not None

    @property
    def image_bytes(self) -> int:
        return 3 * math.prod(self.preprocess.size) * (4 if self.is_deep else 1)

    def pixels(self, sample: Sample) -> np.ndarray:
        """[y, x, channel] in 0..255: 8-bit, or floats where the set is deep."""
        if sample.id in self.cached:
            return self.cached[sample.id]
        pixels = self.preprocess.pixels(decode.read(Path(sample.path)))
        return np.stack(list(pixels * 255), 2, dtype=np.float32) if self.is_deep else pictures.to_uint8(pixels)

    def source(self, manifest: Manifest) -> Source:
        """For a pass that keeps no pictures, and so needs no file unless the set is deep."""
        if self.is_deep:
            return Source.of_files(manifest).using(self.preprocess)
        return Source(manifest, lambda row: self.pixels(manifest.samples[row]), self.preprocess)

    def normalised(self, manifest: Manifest, device: torch.device) -> Source:
        """As the model takes them. Preparing pixels again would take a GPU's host longer than scoring them takes it."""
        mean, std = self.mean_and_std(device)

        def read(row: int) -> Tensor:
            pixels = torch.from_numpy(self.pixels(manifest.samples[row])).permute(2, 0, 1)
            return pixels.to(device, non_blocking=device.type == "cuda").contiguous().div(255).sub_(mean).div_(std)

        return Source(manifest, read, self.preprocess, is_thread_safe=False)

    def mean_and_std(self, device: torch.device) -> Tensor:
        """[2, channel, 1, 1]"""
        return torch.tensor([self.preprocess.mean, self.preprocess.std], device=device).float()[..., None, None]


def decode_all(manifest: Manifest, preprocess: Preprocess, progress: bool) -> tuple[Survey, DecodedImages]:
    """The files that can be read, and their images. The survey's manifest lists the others as skipped."""
    preprocess = replace(preprocess, levels=decode.levels(Path(sample.path) for sample in manifest))
    images = DecodedImages(preprocess, {})
    fits_in_memory = len(manifest) * images.image_bytes <= CACHE_BYTES

    def attempt(sample: Sample) -> tuple[str, Sample, Thumbnail | InputError]:
        tick(1)
        try:
            if fits_in_memory:
                images.cached[sample.id] = images.pixels(sample)
            # Not from those pixels, so that every model gets the same split, which is also that of an audit.
            return sample.path, sample, thumbnails.of_file(Path(sample.path))
        except InputError as error:
            return sample.path, sample, InputError(str(error))

    with (
        counting("Reading images", len(manifest), progress) as tick,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
    ):
        survey = Survey.of(manifest, pool.map(attempt, manifest))
    if not survey.names:
        raise no_usable_image(survey.unreadable)
    readable = replace(survey.manifest, skipped=dict(manifest.skipped) | survey.unreadable)
    return replace(survey, manifest=readable), images


class TrainingImages:
    """What is listed and read for one training, and can serve others on the same images."""

    def __init__(self, config: TrainConfig) -> None:
        self.every_split = _listed(config)
        self.listed, self.task = _find(config, self.every_split)
        self.decoded = lru_cache(KEPT_SIZES)(partial(decode_all, self.listed))
        self._families: Families | None = None

    def families(self, survey: Survey, progress: bool) -> Families:
        """They do not depend on the model's size."""
        self._families = self._families or auditing.find_families(survey, progress)
        return self._families


def with_held_out(manifest: Manifest, task: Task, families: Families) -> Manifest:
    """As it is if it has held-out images, or else with some of the training images held out."""
    trained = task.labels([sample.target for sample in manifest if sample.split == "train"])
    if isinstance(task, MultiClass):
        check_classes(Counter(map(task.in_words, trained)) or {"": 0}, {}, list(task.classes))
    if any(sample.split == "val" for sample in manifest):
        return manifest
    is_val = splitting.held_out(targets.strata(task, trained), clean_split.units(manifest, families))
    if not is_val.any():
        raise InputError(f"{clean_split.TOO_FEW} Add a val/ folder.")
    samples = [replace(x, split="val") if held else x for x, held in zip(manifest, is_val, strict=True)]
    return replace(manifest, samples=samples)


def audited(manifest: Manifest, survey: Survey, families: Families) -> Audit:
    """Of the images as `manifest` splits them. A resumed run may have them in another order than `survey` has."""
    row_of = {sample.path: row for row, sample in enumerate(survey.manifest)}
    rows = [row_of[sample.path] for sample in manifest]
    ordered = Survey(manifest, [x.path for x in manifest], [survey.thumbnails[row] for row in rows], survey.unreadable)
    return findings.summarise(ordered, Families(families.copies[rows], families.shots[rows]))
