"""The fixed images whose maps are followed through training."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from attnscope.data import pictures, sampling, similarity
from attnscope.engine.inputs import feed
from attnscope.engine.inputs.opening import DatasetReader
from attnscope.engine.inputs.source import LoadedImage, Source
from attnscope.errors import InputError, some
from attnscope.schema.manifest import Manifest
from attnscope.schema.run_info import InputStatistics

UNLABELLED_SCAN = 4
"""Where a data set does not list its labels, this many times the probes are read to balance them."""
RANDOMNESS_CHECKS = 8


@dataclass(frozen=True)
class FollowedSplit:
    whole: Source
    probes: Source
    class_counts: dict[str, int]
    """Of the whole split, where that is known."""
    skipped: dict[str, str]
    is_augmented: bool

    def manifest(self) -> Manifest:
        """Of the whole split, with the ids of the probes."""
        read = {image.position: image.sample for image in map(self.probes.load, range(len(self.probes)))}
        return replace(self.whole.manifest, samples=[read.get(n, x) for n, x in enumerate(self.whole.manifest)])

    def input_statistics(self) -> InputStatistics:
        rows = range(0, len(self.probes), len(self.probes) // 32 + 1)
        values = torch.stack([self.probes.load(row).values for row in rows])
        return InputStatistics(*(float(measure(values)) for measure in (torch.min, torch.max, torch.mean, torch.std)))


def _is_random(source: Source) -> bool:
    rows = range(0, len(source), max(len(source) // RANDOMNESS_CHECKS, 1))
    pairs = [] if source.is_thread_safe else [(source.attempt(row), source.attempt(row)) for row in rows]
    return any(
        isinstance(a, LoadedImage) and isinstance(b, LoadedImage) and not torch.equal(a.values, b.values)
        for a, b in pairs
    )


def unaugmented(source: Source, held_out: Source | None) -> Source:
    """A data set read with the held-out images' transform where it has a random one, or else with its own, less the
    random steps."""
    if not isinstance(source.read, DatasetReader):
        return source
    reader = replace(source.read, unaugmented=True)
    if held_out and held_out is not source and isinstance(held_out.read, DatasetReader):
        (_, ours), (_, theirs) = reader.watch(0), replace(held_out.read, unaugmented=True).watch(0)
        kinds = [[type(pipeline).__module__.split(".")[0] for pipeline in x.pipelines] for x in (ours, theirs)]
        if ours.was_augmenting and kinds[0] == kinds[1] and len(kinds[0]) == 1:
            reader = replace(reader, stand_in=theirs.pipelines[0])
    return replace(source, read=reader)


def _load(source: Source, rows: list[int]) -> tuple[list[LoadedImage], dict[str, str]]:
    attempts = feed.load_all(source, rows)
    skipped = {source.name(row): str(error) for row, error in attempts.items() if isinstance(error, InputError)}
    images = [image for image in attempts.values() if isinstance(image, LoadedImage)]
    if not images:
        raise InputError(f"No image can be used. {some([f'{name}: {why}' for name, why in skipped.items()], 1)}.")
    return images, skipped


def follow(source: Source, count: int) -> FollowedSplit:
    """Choose up to `count` probes, from each class in turn, and load them."""
    manifest = source.manifest
    names = manifest.target_names
    images, skipped = _load(source, sampling.balanced(names, count)) if any(names) else ([], {})
    is_listed = bool(images) and all(manifest.target_name(x.sample.target) == names[x.position] for x in images)
    if not is_listed:
        images, skipped = _load(source, sampling.balanced([""] * len(source), UNLABELLED_SCAN * count))
    images = [images[n] for n in sampling.balanced([manifest.target_name(x.sample.target) for x in images], count)]
    images = [
        x._replace(values=x.values.to("cpu", copy=True).float(), picture=pictures.jpeg(x.picture)) for x in images
    ]
    neighbours = similarity.neighbours(np.stack([image.signature for image in images]))
    probes = replace(Source.in_memory(images, manifest), neighbours=neighbours)
    counts = dict(Counter(filter(None, names))) if is_listed else {}
    return FollowedSplit(source, probes, counts, dict(manifest.skipped) | skipped, _is_random(source))


def check_classes(train: Mapping[str, int], held_out: Mapping[str, int], declared: list[str]) -> None:
    """Name what would make accuracy, or the gap between the splits, meaningless."""
    if len(train.keys() - {"", "-1"}) == 1:
        raise InputError(f"The training images are all of one class, '{next(iter(train))}'. It takes two to classify.")
    if train and (empty := [name for name in declared if name not in train]):
        raise InputError(f"The class {some(empty)} has no training images. Fill or remove it.")
    if train and (extra := sorted(held_out.keys() - train.keys() - {"", "-1"})):
        raise InputError(f"The classes differ between the splits: only the held-out images have {some(extra)}.")
