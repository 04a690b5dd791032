"""The images that `train` learns from: listed, checked, read once, and split without leaks."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from attnscope.data import decode, folders, ids, listing, pictures, similarity, splitting
from attnscope.engine.inputs.source import Source
from attnscope.errors import InputError, some
from attnscope.progress import counting
from attnscope.schema.manifest import Manifest, Sample, short_name
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.run_info import NamedImage
from attnscope.schema.train_config import TrainConfig
from attnscope.tasks import Task, task_for
from attnscope.tasks.classification import Binary, MultiClass
from attnscope.tasks.multilabel import MultiLabel
from attnscope.tasks.regression import MOST_NUMBERED_CLASSES
from attnscope.tasks.task import as_number
from attnscope.workflows.probes import check_classes

CACHE_BYTES = 4 << 30
MAX_IMAGES = 100_000
"""Near-duplicates are sought among all pairs."""
SIGNATURE_SIZE = (64, 64)
"""One size for every model, so that all of them get the same split."""


def _empty_class_folders(samples: list[Sample]) -> list[str]:
    """Those that stand beside the training classes' folders."""
    homes = {next((p.parent for p in Path(x.path).parents if p.name == x.target), None) for x in samples}
    beside = (path for home in homes if home for path in home.iterdir() if path.is_dir())
    return sorted({path.name for path in beside if not folders.is_hidden(path.name) and not any(path.iterdir())})


def _is_a_numbering(numbers: list[float], manifest: Manifest) -> bool:
    """Class numbers count up from 0 or 1 without a gap, and each has several images."""
    is_unbroken = min(numbers) in (0, 1) and max(numbers) - min(numbers) + 1 == len(numbers)
    return is_unbroken and min(Counter(manifest.targets).values()) >= 5


def _task(manifest: Manifest, name: str | None) -> Task:
    """That of a model which is still to be built for these targets."""
    targets = list(dict.fromkeys(manifest.targets))
    kind = task_for(None, targets, name)
    names = list(manifest.classes) or kind.names_in(targets)
    numbers = [as_number(x) for x in targets if isinstance(x, str)]
    are_many_numbers = len(numbers) > MOST_NUMBERED_CLASSES and np.isfinite(numbers).all()
    are_folders = all(Path(sample.path).parent.name == sample.target for sample in manifest)
    if (
        name is None
        and kind is MultiClass
        and are_many_numbers
        and not are_folders
        and not _is_a_numbering(numbers, manifest)
    ):
        raise InputError(
            f"The labels are {len(numbers)} different numbers, which may be classes or values. "
            "Say which with --task multiclass or --task regression."
        )
    if kind is Binary and len(names) != 2:
        raise InputError(f"A binary task has two classes, and the images have {len(names)}: {some(names)}.")
    outputs = 1 if kind is Binary else len(names) or 1
    return kind(outputs, names, {} if manifest.classes else {name: number for number, name in enumerate(names)})


def _check_classes(task: Task, train: list[Sample], val: list[Sample]) -> None:
    counts = [Counter(map(task.in_words, task.labels([sample.target for sample in part]))) for part in (train, val)]
    check_classes(counts[0], counts[1], _empty_class_folders(train))
    if val and (missing := sorted(counts[0].keys() - counts[1].keys())):
        raise InputError(f"The classes differ between the splits: only the training images have {some(missing)}.")


def find(config: TrainConfig) -> tuple[Manifest, Task]:
    """The training images and then any held-out ones, checked before anything is decoded. `test` is left out."""
    path = config.data
    listed = listing.list_images(
        path,
        config.masks,
        splits=config.splits,
        file_column=config.file_column,
        label_column=config.label_column,
        split_column=config.split_column,
        group_column=config.group_column,
    )
    splits = {split: list(listed.take(rows)) for split, rows in listed.rows_by_split().items()}
    train, val = splits.pop("train", None) or splits.pop("all", []), splits.pop("val", [])
    if not train:
        raise InputError(f"{path} has no training images. Use class folders, or train/ and val/ of class folders.")
    if len(train) + len(val) > MAX_IMAGES:
        raise InputError(f"{path} is past the limit of {MAX_IMAGES:,} images. Use a Recorder in your own loop.")
    causes = {"test": "it is of the test split, which training never reads", "other": "it is in no split"}
    unused = {sample.path: causes[split] for split, samples in splits.items() for sample in samples}
    samples = [replace(sample, split="train") for sample in train] + val
    manifest = replace(listed, samples=samples, skipped=dict(listed.skipped) | unused)
    task = _task(manifest, config.task)
    if unlabelled := [
        Path(x.path).name
        for x, ok in zip(samples, task.is_labelled(task.labels(manifest.targets)), strict=True)
        if not ok
    ]:
        raise InputError(
            f"{path}: {some(unlabelled, 3)} have no label for a {task.name} task. "
            "Put each image in its class's folder, or fill in the list."
        )
    if isinstance(task, MultiClass):
        _check_classes(task, train, val)
    return ids.identified(replace(manifest, classes=task.classes)), task


@dataclass(frozen=True)
class DecodedImages:
    """Each image's signature and, where they all fit in memory, its pixels at the model's size. By id."""

    preprocess: Preprocess
    signatures: dict[str, np.ndarray]
    cached: dict[str, Image.Image]

    def image(self, sample: Sample) -> Image.Image:
        return self.cached.get(sample.id) or _fitted(decode.read(Path(sample.path)), self.preprocess)

    def signatures_of(self, manifest: Manifest) -> np.ndarray:
        return np.stack([self.signatures[sample.id] for sample in manifest])

    def source(self, manifest: Manifest) -> Source:
        """For a pass that keeps no pictures, and so needs no file."""
        return Source(manifest, lambda row: self.image(manifest.samples[row]), self.preprocess)


def _fitted(planes: list[Image.Image], preprocess: Preprocess) -> Image.Image:
    return Image.fromarray(pictures.to_uint8(preprocess.pixels(planes)))


def decode_all(manifest: Manifest, preprocess: Preprocess, progress: bool) -> tuple[Manifest, DecodedImages]:
    """The manifest without the files that cannot be read, and the images."""
    preprocess = replace(preprocess, levels=decode.levels(Path(sample.path) for sample in manifest))
    fits_in_memory = len(manifest) * 4 * preprocess.size[0] * preprocess.size[1] <= CACHE_BYTES
    images, small = DecodedImages(preprocess, {}, {}), replace(preprocess, size=SIGNATURE_SIZE)

    def problem(sample: Sample) -> str:
        tick(1)
        try:
            planes = decode.read(Path(sample.path))
        except InputError as error:
            return str(error)
        images.signatures[sample.id] = similarity.signatures(pictures.to_uint8(small.pixels(planes))[None])[0]
        if fits_in_memory:
            images.cached[sample.id] = _fitted(planes, preprocess)
        return ""

    with (
        counting("Reading images", len(manifest), progress) as tick,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
    ):
        problems = list(zip(manifest, pool.map(problem, manifest), strict=True))
    skipped = dict(manifest.skipped) | {sample.path: cause for sample, cause in problems if cause}
    return replace(manifest, samples=[sample for sample, cause in problems if not cause], skipped=skipped), images


def _strata(task: Task, labels: np.ndarray) -> np.ndarray:
    """[image]: its class, its rarest label, or the fifth of all values that it lies in."""
    if isinstance(task, MultiClass):
        return labels
    if isinstance(task, MultiLabel):
        present = labels == 1
        strata = np.where(present.any(1), np.where(present, present.sum(0), np.inf).argmin(1), -1)
    else:
        first = labels.reshape(len(labels), -1)[:, 0]
        strata = np.searchsorted(np.quantile(first, [0.2, 0.4, 0.6, 0.8]), first)
    return np.unique(strata, return_inverse=True)[1]


def with_held_out(manifest: Manifest, task: Task, images: DecodedImages) -> Manifest:
    """As it is if it has held-out images, or else with some of the training images held out."""
    trained = task.labels([sample.target for sample in manifest if sample.split == "train"])
    if isinstance(task, MultiClass):
        check_classes(Counter(map(task.in_words, trained)) or {"": 0}, {}, list(task.classes))
    if any(sample.split == "val" for sample in manifest):
        return manifest
    is_val = splitting.held_out(_strata(task, trained), images.signatures_of(manifest), [x.group for x in manifest])
    if not is_val.any():
        raise InputError(
            "No image can be held out: there are too few, or all are near-duplicates or of one group "
            "(--group-column). Add a val/ folder."
        )
    samples = [replace(x, split="val") if held else x for x, held in zip(manifest, is_val, strict=True)]
    return replace(manifest, samples=samples)


def leaks(train: Manifest, val: Manifest, images: DecodedImages) -> list[tuple[NamedImage, NamedImage]]:
    """Each held-out image that looks like a shot of the same thing as a training image, with that image."""

    def named(sample: Sample) -> NamedImage:
        return NamedImage(short_name(sample.path), sample.id)

    pairs = similarity.near_duplicates(images.signatures_of(val), images.signatures_of(train), most=1)
    return [(named(val.samples[a]), named(train.samples[b])) for a, b in pairs]
