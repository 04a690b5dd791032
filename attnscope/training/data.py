"""The images that `train` learns from: read once, split without leaks, and augmented."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import transforms

from attnscope.errors import InputError, some
from attnscope.images import decode, listing, pictures, similarity
from attnscope.images.listing import Entry
from attnscope.images.preprocess import Preprocess
from attnscope.progress import counting
from attnscope.training.probes import check_classes

AUGMENTATIONS = ("none", "basic", "heavy")
HELD_OUT_SHARE = 0.2
CACHE_BYTES = 4 << 30
MAX_IMAGES = 100_000
"""Near-duplicates are sought among all pairs."""


def _fitted(planes: list[Image.Image], preprocess: Preprocess) -> Image.Image:
    return Image.fromarray(pictures.levels(preprocess.pixels(planes)))


@dataclass
class Images(Dataset[tuple[Tensor, int]]):
    entries: list[Entry]
    cached: list[Image.Image | None]
    labels: list[int]
    preprocess: Preprocess
    augment: str = "none"

    def __post_init__(self) -> None:
        steps: list[Any] = []
        if self.augment != "none":
            grey = tuple(round(255 * value) for value in self.preprocess.mean)
            turn = {"interpolation": transforms.InterpolationMode.BILINEAR, "fill": grey}
            basic = [transforms.RandomRotation(15, **turn), transforms.ColorJitter(0.2, 0.2)]
            steps = [transforms.RandomHorizontalFlip()]
            steps += basic if self.augment == "basic" else [transforms.RandAugment(2, 9, **turn)]
        steps += [transforms.ToTensor(), transforms.Normalize(self.preprocess.mean, self.preprocess.std, inplace=True)]
        steps += [transforms.RandomErasing(0.5)] if self.augment == "heavy" else []
        self._transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = self.cached[index] or _fitted(decode.read(self.entries[index].path), self.preprocess)
        return self._transform(image), self.labels[index]


@dataclass(frozen=True)
class Data:
    train: Images
    val: Images
    classes: list[str]
    skipped: dict[str, str]
    leaks: list[tuple[str, str]]
    """A held-out file and a training file that look like shots of one thing."""


def held_out(labels: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """[image]: about a fifth of each class, with near-duplicates all on one side."""
    pairs = similarity.near_duplicates(signatures, signatures)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(labels), len(labels)))
    count, family = connected_components(graph, directed=False)
    sizes = np.zeros((count, labels.max() + 1))
    np.add.at(sizes, (family, labels), 1)
    totals = sizes.sum(0)
    wanted, taken, chosen = (np.maximum(totals * HELD_OUT_SHARE, 1), np.zeros_like(totals), np.zeros(count, bool))
    for index in np.random.default_rng(0).permutation(count):
        after = taken + sizes[index]
        is_closer = (np.abs(after - wanted) / wanted).sum() < (np.abs(taken - wanted) / wanted).sum()
        fills_a_gap = (sizes[index] > 0)[taken == 0].any() and (after <= totals / 2).all()
        if (is_closer or fills_a_gap) and (after < totals).all():
            chosen[index], taken = True, after
    return chosen[family]


def _class_folders(entries: list[Entry]) -> list[str]:
    """Every folder that stands beside the training classes' folders, so that an empty one is noticed."""
    homes = {next((p.parent for p in e.path.parents if p.name == e.group), None) for e in entries}
    beside = (path for home in homes if home for path in home.iterdir() if path.is_dir())
    return sorted({path.name for path in beside if not listing.is_hidden(path.name) and not any(path.iterdir())})


def find(path: Path, masks: Path | None) -> tuple[list[Entry], list[str]]:
    """The images to use and their classes, checked before anything is decoded."""
    splits = listing.by_split(listing.find(path, masks))
    train, val = splits.get("train") or splits.get("all", []), splits.get("val", [])
    if not train:
        raise InputError(f"{path} has no training images. Use class folders, or train/ and val/ of class folders.")
    if len(train) + len(val) > MAX_IMAGES:
        raise InputError(f"{path} is past the limit of {MAX_IMAGES:,} images. Use a Recorder in your own loop.")
    if unlabelled := [entry.path.name for entry in train + val if not entry.group]:
        raise InputError(f"{path}: {some(unlabelled, 3)} belong to no class. Put each image in its class's folder.")
    counts = [dict(Counter(entry.group for entry in part)) for part in (train, val)]
    check_classes(counts[0], counts[1], _class_folders(train))
    if val and (missing := sorted(counts[0].keys() - counts[1].keys())):
        raise InputError(f"The classes differ between the splits: only the training images have {some(missing)}.")
    return train + val, sorted(counts[0])


def load(entries: list[Entry], classes: list[str], preprocess: Preprocess, augment: str, progress: bool) -> Data:
    """A split called test is never touched."""
    preprocess = replace(preprocess, levels=decode.levels(entry.path for entry in entries))
    keep = len(entries) * 4 * preprocess.size[0] * preprocess.size[1] <= CACHE_BYTES
    skipped: dict[str, str] = {}

    def attempt(entry: Entry) -> tuple[Entry, Image.Image | None, np.ndarray] | None:
        tick(1)
        try:
            planes = decode.read(entry.path)
        except InputError as error:
            skipped[str(entry.path)] = str(error)
            return None
        # At one size for every model, so that all of them get the same split.
        (signature,) = similarity.signatures(pictures.levels(replace(preprocess, size=(64, 64)).pixels(planes))[None])
        return entry, _fitted(planes, preprocess) if keep else None, signature

    with (
        counting("Reading images", len(entries), progress) as tick,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
    ):
        read = list(filter(None, pool.map(attempt, entries)))
    check_classes(dict(Counter(e.group for e, *_ in read if e.split != "val")) or {"": 0}, {}, classes)
    signatures, labels = np.stack([r[2] for r in read]), np.searchsorted(classes, [r[0].group for r in read])
    is_val = np.array([entry.split == "val" for entry, *_ in read])
    if not (is_given := bool(is_val.any())):
        is_val = held_out(labels, signatures)
    if not is_val.any():
        raise InputError("No image can be held out: there are too few, or all are near-duplicates. Add a val/ folder.")
    train, val = (
        Images([read[n][0] for n in rows], [read[n][1] for n in rows], labels[rows].tolist(), preprocess, how)
        for rows, how in ((np.flatnonzero(~is_val), augment), (np.flatnonzero(is_val), "none"))
    )
    pairs: Any = similarity.near_duplicates(signatures[is_val], signatures[~is_val], most=1) if is_given else []
    return Data(
        train, val, classes, skipped, [(str(val.entries[a].path), str(train.entries[b].path)) for a, b in pairs]
    )
