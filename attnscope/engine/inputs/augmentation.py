"""Reading a training set without its augmentation, as the held-out images are read."""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from attnscope.engine.inputs.readers import DatasetReader
from attnscope.engine.inputs.source import LoadedImage, Source
from attnscope.engine.inputs.transforms import Watch, without_augmentation
from attnscope.engine.several_inputs import Several
from attnscope.errors import InputError

CHECKS = 12
"""So many images are read twice to see whether they come out alike."""
OTHER_SCALE = 1.8
SWITCH_NAME = re.compile(r"aug|train|transform|tfm|flip|rand|jitter", re.IGNORECASE)


def _read_some(source: Source) -> list[LoadedImage | Exception]:
    stride = 1 if source.is_sequential else max(len(source) // CHECKS, 1)
    return [source.attempt(row) for row in range(0, len(source), stride)[:CHECKS]]


def _pairs(first: Source, second: Source) -> list[tuple[LoadedImage, LoadedImage]]:
    pairs = zip(_read_some(first), _read_some(second), strict=True)
    return [(a, b) for a, b in pairs if isinstance(a, LoadedImage) and isinstance(b, LoadedImage)]


def is_random(source: Source) -> bool:
    if source.is_thread_safe:
        return False
    pairs = _pairs(source, source)
    is_shuffled = source.is_sequential and any(a.sample.target != b.sample.target for a, b in pairs)
    return not is_shuffled and any(not torch.equal(a.values, b.values) for a, b in pairs)


def _innermost(dataset: Any) -> Any:
    while type(dataset) in (Subset, ConcatDataset):
        dataset = dataset.dataset if type(dataset) is Subset else dataset.datasets[0]
    return dataset


def _switched(dataset: Any, held_out: Any) -> Any:
    """A shallow copy with the held-out set's value for each transform and switch, such as `augment`."""
    if hasattr(dataset, "with_transform") and hasattr(held_out, "format"):  # of the datasets library
        return dataset.with_transform(held_out.format["format_kwargs"].get("transform"))
    own = copy.copy(dataset)
    if type(dataset) is Subset:
        own.dataset = _switched(dataset.dataset, held_out)
    elif type(dataset) is ConcatDataset:
        own.datasets = [_switched(part, held_out) for part in dataset.datasets]
    else:
        for name, value in getattr(held_out, "__dict__", {}).items():
            if SWITCH_NAME.search(name) and name in vars(own) and (callable(value) or value in (None, True, False)):
                vars(own)[name] = value
    return own


def _first_watch(reader: DatasetReader) -> Watch:
    for row in range(CHECKS):
        with suppress(InputError, IndexError):
            return reader.watch(row)[1]
    return Watch()


def _candidates(reader: DatasetReader, held_out: DatasetReader | None) -> Iterator[DatasetReader]:
    """Ways to read the training images without random steps, the closest to the held-out images' own first."""
    if held_out is None:
        yield reader
        return
    ours, theirs = _first_watch(reader), _first_watch(held_out)
    libraries = [[type(pipeline).__module__.split(".")[0] for pipeline in x.pipelines] for x in (ours, theirs)]
    if ours.was_augmenting and libraries[0] == libraries[1] and len(libraries[0]) == 1:
        own = theirs.pipelines[0]
        yield replace(reader, stand_in=without_augmentation(own) if held_out.unaugmented else own)
    yield reader
    yield replace(reader, collate=held_out.collate)
    with suppress(Exception):  # The held-out set's switches need not suit this set.
        other = _switched(reader.dataset, _innermost(held_out.dataset))
        switched = replace(reader, dataset=other, collate=held_out.collate, unaugmented=held_out.unaugmented)
        first, second = (
            x.laid_out()[0] if isinstance(x, Several) else x for x in (switched(0).image, held_out(0).image)
        )
        if not np.array_equal(first, second):  # A switch such as `train` may choose the rows too.
            yield switched


def _contrast(images: Iterable[LoadedImage]) -> float:
    """The median of the images' interquartile ranges, which augmentation hardly moves and normalisation does."""
    quartiles = np.array([np.quantile(image.values.cpu().float().numpy(), [0.25, 0.75]) for image in images])
    return float(np.median(quartiles[:, 1] - quartiles[:, 0])) + 1e-6


def _is_faithful(candidate: Source, original: Source) -> bool:
    """Whether it gives the same images every time, they are the original's, and on the original's scale."""
    try:
        pairs, names = _pairs(candidate, original), original.manifest.target_name
        is_same = original.is_sequential or all(names(a.sample.target) == names(b.sample.target) for a, b in pairs)
        ours, theirs = map(_contrast, zip(*pairs, strict=True))
        is_rescaled = not 1 / OTHER_SCALE < ours / theirs < OTHER_SCALE
        return is_same and not is_rescaled and not is_random(candidate)
    except Exception:  # The held-out set's code need not suit these images.
        return False


def unaugmented(source: Source, held_out: Source | None) -> tuple[Source, bool]:
    """`source` with its augmentation turned off, or else as it is, and whether it is still random.

    `held_out` is what this gave for the held-out images. A step is known to be random only by its name, so nothing
    is taken from a source that gives the same images every time.
    """
    if not isinstance(source.read, DatasetReader):
        return source, False
    # A stream is read from fixed seeds, so its random steps repeat themselves.
    has_random_steps = source.is_sequential and _first_watch(replace(source.read, unaugmented=True)).was_augmenting
    if not has_random_steps and not is_random(source):
        return source, False
    other = held_out.read if held_out and isinstance(held_out.read, DatasetReader) else None
    for candidate in _candidates(replace(source.read, unaugmented=True), other):
        if _is_faithful(found := replace(source, read=candidate), source):
            return found, False
    return source, True
