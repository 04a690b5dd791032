"""The fixed images that a Recorder follows."""

import copy
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from attnscope.engine import feed
from attnscope.engine.sources import Item, Source, as_dataset, innermost, known_labels, open_source
from attnscope.errors import InputError, some
from attnscope.images import pictures, sampling, similarity
from attnscope.images.preprocess import Preprocess

UNLABELLED_SCAN = 4
"""Where a data set does not list its labels, this many times the probes are read to balance them."""
AUGMENTS = ("Rand", "ColorJitter", "Augment", "AugMix", "GaussianBlur", "GaussianNoise", "Elastic")


@dataclass(frozen=True)
class Probes:
    source: Source
    items: list[Item]
    total: int
    counts: dict[str, int]
    """Of the whole split by class, where that is known."""
    skipped: dict[str, str]
    is_augmented: bool
    neighbours: np.ndarray


def _is_random(source: Source) -> bool:
    indices = range(0, source.count, max(source.count // 8, 1))
    pairs = [] if source.is_thread_safe else [(source.attempt(n), source.attempt(n)) for n in indices]
    return any(isinstance(a, Item) and isinstance(b, Item) and not torch.equal(a.values, b.values) for a, b in pairs)


def _steady(transform: Any) -> Any:
    """A torchvision or timm pipeline without its random steps."""
    from torchvision.transforms import v2

    steps = []
    for step in getattr(transform, "transforms", [transform]):
        name = type(step).__name__
        if "RandomResizedCrop" in name:
            steps += [v2.Resize(min(step.size)), v2.CenterCrop(step.size)]
        elif name == "RandomCrop":
            steps.append(v2.CenterCrop(step.size))
        elif name == "Compose":
            steps.append(_steady(step))
        elif not any(word in name for word in AUGMENTS):
            steps.append(step)
    return v2.Compose([*steps, lambda image: image])


def _transform(images: Any) -> Any:
    is_dataset = isinstance(images, torch.utils.data.Dataset | torch.utils.data.DataLoader)
    return getattr(innermost(as_dataset(images))[0], "transform", None) if is_dataset else None


def _unaugmented(images: Any, held_out: Any) -> Any:
    """A shallow copy of the data set with the held-out set's transform, or its own, less the random steps."""
    own = _transform(images)
    if own is None:
        return images
    base, indices = innermost(as_dataset(images))
    base = copy.copy(base)
    base.transform = _steady(_transform(held_out) or own)
    return Subset(base, indices)


def choose(images: Any, held_out: Any, count: int, preprocess: Preprocess, masks: Any) -> Probes:
    source = open_source(images, masks)
    source = source.using(replace(preprocess, levels=preprocess.levels or source.levels()))
    is_augmented = _is_random(source)
    if is_augmented:
        source = open_source(_unaugmented(images, held_out)).using(source.preprocess)
        is_augmented = _is_random(source)
    groups = source.groups()
    if not groups and not isinstance(images, Source) and hasattr(images, "__len__"):
        names = source.classes
        groups = [names[n] if 0 <= n < len(names) else str(n) for n in known_labels(as_dataset(images))]
    indices = sampling.balanced(groups or [""] * source.count, count if groups else UNLABELLED_SCAN * count)
    chunks = feed.chunks(source, [indices], tuple(source.first().values.shape), torch.device("cpu"))
    attempts = {position: attempt for chunk in chunks for position, attempt in chunk.finish().items()}
    skipped = {source.name(n): str(item) for n, item in attempts.items() if isinstance(item, InputError)}
    items = [item for item in attempts.values() if isinstance(item, Item)]
    if not items:
        raise InputError(f"No image can be used. {some([f'{name}: {why}' for name, why in skipped.items()], 1)}.")
    items = [items[n] for n in sampling.balanced([item.group for item in items], count)]
    items = [x._replace(values=x.values.to("cpu", copy=True).float(), picture=pictures.jpeg(x.picture)) for x in items]
    fixed = Source(
        len(items), items.__getitem__, has_masks=source.has_masks, classes=source.classes, is_thread_safe=False
    )
    neighbours = similarity.neighbours(np.stack([item.signature for item in items]))
    return Probes(fixed, items, source.count, dict(Counter(groups)), skipped, is_augmented, neighbours)


def check_classes(train: dict[str, int], held_out: dict[str, int], declared: list[str]) -> None:
    """Name what would make accuracy, or the gap between the splits, meaningless."""
    if len(train.keys() - {"", "-1"}) == 1:
        raise InputError(f"The training images are all of one class, '{next(iter(train))}'. It takes two to classify.")
    if train and (empty := [name for name in declared if name not in train]):
        raise InputError(f"The class {some(empty)} has no training images. Fill or remove it.")
    if train and (extra := sorted(held_out.keys() - train.keys() - {"", "-1"})):
        raise InputError(f"The classes differ between the splits: only the held-out images have {some(extra)}.")
