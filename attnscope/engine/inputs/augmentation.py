"""Reading a training set without its augmentation, as the held-out images are read."""

import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset

from attnscope.engine.inputs.readers import DatasetReader
from attnscope.engine.inputs.source import LoadedImage, Source

CHECKS = 12
"""So many images are read twice to see whether they come out alike."""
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


def _candidates(reader: DatasetReader, held_out: DatasetReader | None) -> Iterator[DatasetReader]:
    """Ways to read the training images, the closest to the held-out images' own first."""
    if held_out is None:
        return
    ours, theirs = reader.watch(0)[1], held_out.watch(0)[1]
    libraries = [[type(pipeline).__module__.split(".")[0] for pipeline in x.pipelines] for x in (ours, theirs)]
    if ours.was_augmenting and libraries[0] == libraries[1] and len(libraries[0]) == 1:
        yield replace(reader, stand_in=theirs.pipelines[0])
    yield reader
    yield replace(reader, collate=held_out.collate)
    with suppress(ValueError, TypeError):  # an attribute that cannot be compared
        yield replace(reader, dataset=_switched(reader.dataset, _innermost(held_out.dataset)), collate=held_out.collate)


def _is_faithful(candidate: Source, original: Source) -> bool:
    """Whether it gives the same images every time, and they are the original's."""
    try:
        pairs = _pairs(candidate, original)
        names = original.manifest.target_name
        is_same = all(names(a.sample.target) == names(b.sample.target) for a, b in pairs)
        return bool(pairs) and (is_same or original.is_sequential) and not is_random(candidate)
    except Exception:  # The held-out set's code need not suit these images.
        return False


def unaugmented(source: Source, held_out: Source | None) -> tuple[Source, bool]:
    """`source` with its augmentation turned off as far as can be, and whether some is left."""
    if not isinstance(source.read, DatasetReader):
        return source, False
    plain = replace(source, read=(reader := replace(source.read, unaugmented=True)))
    other = held_out.read if held_out and held_out is not source else None
    for candidate in _candidates(
        reader, replace(other, unaugmented=True) if isinstance(other, DatasetReader) else None
    ):
        if _is_faithful(found := replace(source, read=candidate), plain):
            return found, False
    return plain, is_random(plain)
