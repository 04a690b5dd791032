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


def find(path: str, masks: str | None) -> Manifest:
    """The training images and then any held-out ones, checked before anything is decoded. `test` is left out."""
    listed = listing.find(path, masks)
    splits = {split: list(listed.take(rows)) for split, rows in listed.rows_by_split().items()}
    train, val = splits.get("train") or splits.get("all", []), splits.get("val", [])
    if not train:
        raise InputError(f"{path} has no training images. Use class folders, or train/ and val/ of class folders.")
    if len(train) + len(val) > MAX_IMAGES:
        raise InputError(f"{path} is past the limit of {MAX_IMAGES:,} images. Use a Recorder in your own loop.")
    if unlabelled := [Path(sample.path).name for sample in train + val if sample.target is None]:
        raise InputError(f"{path}: {some(unlabelled, 3)} belong to no class. Put each image in its class's folder.")
    counts = [Counter(str(sample.target) for sample in part) for part in (train, val)]
    check_classes(counts[0], counts[1], _empty_class_folders(train))
    if val and (missing := sorted(counts[0].keys() - counts[1].keys())):
        raise InputError(f"The classes differ between the splits: only the training images have {some(missing)}.")
    samples = [replace(sample, split="train") for sample in train] + val
    return ids.identified(Manifest(samples, sorted(counts[0]), listed.skipped))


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


def with_held_out(manifest: Manifest, images: DecodedImages) -> Manifest:
    """As it is if it has held-out images, or else with some of the training images held out."""
    trained = Counter(str(sample.target) for sample in manifest if sample.split == "train")
    check_classes(trained or {"": 0}, {}, list(manifest.classes))
    if any(sample.split == "val" for sample in manifest):
        return manifest
    strata = np.unique(manifest.target_names, return_inverse=True)[1]
    is_val = splitting.held_out(strata, images.signatures_of(manifest), [sample.group for sample in manifest])
    if not is_val.any():
        raise InputError("No image can be held out: there are too few, or all are near-duplicates. Add a val/ folder.")
    samples = [replace(x, split="val") if held else x for x, held in zip(manifest, is_val, strict=True)]
    return replace(manifest, samples=samples)


def leaks(train: Manifest, val: Manifest, images: DecodedImages) -> list[tuple[NamedImage, NamedImage]]:
    """Each held-out image that looks like a shot of the same thing as a training image, with that image."""

    def named(sample: Sample) -> NamedImage:
        return NamedImage(short_name(sample.path), sample.id)

    pairs = similarity.near_duplicates(images.signatures_of(val), images.signatures_of(train), most=1)
    return [(named(val.samples[a]), named(train.samples[b])) for a, b in pairs]
