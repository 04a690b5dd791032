"""Taking images from a loader as the user's loop gets them: its own choice of images, and its own batching code."""

import copy
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch.utils.data import DataLoader

type Collate = Callable[[list[Any]], Any]
"""From a data set's items to the batch that the model gets."""
MOST_PASSES = 20
"""A sampler of an unknown kind is run until it names no new image, and at most this often."""


def _drawn(sampler: Iterable[Any], dataset: Any) -> list[int]:
    """From a copy, so that the sampler's own state stays as it is."""
    own = copy.deepcopy(sampler, {id(dataset): dataset}) if iter(copy.copy(sampler)) is not sampler else []
    seen: set[int] = set()
    for _ in range(MOST_PASSES):
        before = len(seen)
        for drawn in islice(own, 4 * len(dataset)):  # Some samplers never end.
            seen.update(np.ravel(drawn).tolist())
        if len(seen) in (before, len(dataset)):
            break
    return sorted(seen)


def _rows_of(sampler: Any, dataset: Any) -> list[int]:
    """Every row that `sampler` may give, on any process and in any epoch."""
    iterates = type(sampler).__iter__
    if inner := getattr(getattr(sampler, "dataset", None), "_sampler", None):  # Lightning's wrapper for DDP
        return _rows_of(inner, dataset)
    if iterates is data.BatchSampler.__iter__:
        return _rows_of(sampler.sampler, dataset)
    if hasattr(sampler, "batch_sampler") and hasattr(sampler, "num_processes"):  # accelerate's share of the batches
        return _rows_of(sampler.batch_sampler, dataset)
    if isinstance(sampler, data.WeightedRandomSampler):
        return torch.as_tensor(sampler.weights).nonzero().flatten().tolist()
    if isinstance(sampler, data.SubsetRandomSampler):
        return list(dict.fromkeys(map(int, sampler.indices)))
    if isinstance(sampler, data.RandomSampler | data.SequentialSampler):
        return list(range(len(sampler.data_source)))
    if hasattr(sampler, "num_replicas") and hasattr(sampler, "dataset"):  # each process's share of a whole data set
        return list(range(len(sampler.dataset)))
    return _drawn(sampler, dataset)


def sampled_rows(loader: DataLoader[Any]) -> list[int]:
    return _rows_of(loader.sampler if loader.batch_sampler is None else loader.batch_sampler, loader.dataset)


def _wrapped(loader: Any) -> str | None:
    """The attribute in which something that is no DataLoader keeps one."""
    names = [name for name, value in getattr(loader, "__dict__", {}).items() if isinstance(value, DataLoader)]
    return names[0] if len(names) == 1 and hasattr(loader, "__iter__") and not isinstance(loader, DataLoader) else None


def is_loader(value: Any) -> bool:
    return isinstance(value, DataLoader) or _wrapped(value) is not None


def loaders_in(value: Any) -> list[Any]:
    """Those of a list, tuple or dict of loaders, however nested, or the one that `value` is."""
    if is_loader(value):
        return [value]
    parts = list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else []
    return [x for part in parts for x in loaders_in(part)] if len(parts) and loaders_in(parts[0]) else []


def unwrap(loader: Any) -> tuple[DataLoader[Any], Collate | None]:
    """The DataLoader, and all that happens to its items on their way to the loop, if anything changes them."""
    if (name := _wrapped(loader)) is None:
        is_plain = loader.collate_fn in (data.default_collate, data.default_convert) or loader.batch_sampler is None
        return loader, None if is_plain else loader.collate_fn
    inner = getattr(loader, name)

    def collate(items: list[Any]) -> Any:
        one_batch = copy.copy(loader)
        setattr(one_batch, name, [inner.collate_fn(items)])
        if hasattr(one_batch, "random_erasing"):  # timm's prefetcher augments too
            one_batch.random_erasing = None
        return next(iter(one_batch))

    return inner, collate
