"""The fixed images whose maps are followed through training, and those that are only scored."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from attnscope.data import pictures, sampling, similarity
from attnscope.engine.inputs import feed
from attnscope.engine.inputs.source import LoadedImage, Source
from attnscope.errors import InputError, no_usable_image, some
from attnscope.schema.manifest import Manifest, Sample
from attnscope.schema.run_info import InputStatistics
from attnscope.tasks.classification import SIGNS, UNKNOWN_NAMES, are_signs, class_number

UNLABELLED_SCAN = 4
"""Where a data set does not list its labels, this many times the probes are read to balance them."""
MOST_CLASSES = 5000
"""Targets of more kinds than this are values."""


def _class_names(manifest: Manifest) -> list[str]:
    """[image]: its class, where each image has one. Other targets are sampled at random."""
    distinct = set(manifest.targets) - {None}
    are_classes = len(distinct) <= MOST_CLASSES and all(
        isinstance(x, str | int) or class_number(x) >= 0 for x in distinct
    )
    return manifest.target_names if are_classes or are_signs(distinct) else [""] * len(manifest)


@dataclass(frozen=True)
class FollowedSplit:
    whole: Source
    probes: Source
    class_counts: dict[str, int]
    """Of the whole split, where that is known."""
    skipped: dict[str, str]
    is_augmented: bool
    read: list[Sample]
    """Those that the probes were chosen from. A rare kind of target may be among them and not among the probes."""

    def manifest(self) -> Manifest:
        """Of the whole split, with the ids of the probes."""
        read = {image.position: image.sample for image in map(self.probes.load, range(len(self.probes)))}
        return replace(self.whole.manifest, samples=[read.get(n, x) for n, x in enumerate(self.whole.manifest)])

    def input_statistics(self) -> InputStatistics:
        rows = range(0, len(self.probes), len(self.probes) // 32 + 1)
        values = torch.stack([self.probes.load(row).values for row in rows])
        return InputStatistics(*(float(measure(values)) for measure in (torch.min, torch.max, torch.mean, torch.std)))

    def scored_rows(self, most: int | None) -> list[int]:
        """All rows, or `most` of them from each class in turn."""
        if most is None or len(self.whole) <= most:
            return list(range(len(self.whole)))
        names = _class_names(self.whole.manifest) if self.class_counts else [""] * len(self.whole)
        return sampling.balanced(names, most)


def _load(source: Source, rows: list[int]) -> tuple[list[LoadedImage], dict[str, str]]:
    attempts = feed.load_all(source, rows)
    skipped = {source.name(row): str(error) for row, error in attempts.items() if isinstance(error, InputError)}
    images = [image for image in attempts.values() if isinstance(image, LoadedImage)]
    if not images:
        raise no_usable_image(skipped)
    return images, skipped


def follow(source: Source, count: int, is_augmented: bool = False) -> FollowedSplit:
    """Choose up to `count` probes, from each class in turn, and load them."""
    manifest, names = source.manifest, _class_names(source.manifest)
    has_targets = any(target is not None for target in manifest.targets)
    images, skipped = _load(source, sampling.balanced(names, count)) if has_targets else ([], {})
    listed = manifest.target_names
    is_listed = has_targets and all(manifest.target_name(x.sample.target) == listed[x.position] for x in images)
    if not is_listed:
        images, skipped = _load(source, sampling.balanced([""] * len(source), UNLABELLED_SCAN * count))
    read = [image.sample for image in images]
    if not is_listed:
        images = [images[n] for n in sampling.balanced(_class_names(replace(manifest, samples=read)), count)]
    if has_targets and not is_listed:  # The data set changes its targets as it reads them.
        source = replace(
            source, manifest=replace(manifest, samples=[replace(x, target=None) for x in manifest], classes=())
        )
    images = [
        x._replace(values=x.values.to("cpu", copy=True).float(), picture=pictures.jpeg(x.picture)) for x in images
    ]
    neighbours = similarity.neighbours(np.stack([image.signature for image in images]))
    probes = replace(Source.in_memory(images, source.manifest), neighbours=neighbours)
    counts = dict(Counter(filter(None, names))) if is_listed else {}
    return FollowedSplit(source, probes, counts, dict(manifest.skipped) | skipped, is_augmented, read)


def check_classes(train: Mapping[str, int], held_out: Mapping[str, int], declared: list[str]) -> None:
    """Name what would make accuracy, or the gap between the splits, meaningless."""
    if len(known := train.keys() - set(UNKNOWN_NAMES)) == 1 and train.keys() != SIGNS.keys():
        raise InputError(f"The training images are all of one class, '{known.pop()}'. It takes two to classify.")
    if train and (empty := [name for name in declared if name not in train]):
        raise InputError(f"The class {some(empty)} has no training images. Fill or remove it.")
    if train and (extra := sorted(held_out.keys() - train.keys() - set(UNKNOWN_NAMES))):
        raise InputError(f"The classes differ between the splits: only the held-out images have {some(extra)}.")
