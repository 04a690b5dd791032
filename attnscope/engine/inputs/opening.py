"""From anything that the user may pass as images to a `Source`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset, Subset, default_collate

from attnscope.data import listing
from attnscope.engine.inputs import datasets, loaders
from attnscope.engine.inputs.items import TARGET_KEYS, image_and_label, single_items, unbatched
from attnscope.engine.inputs.readers import DatasetReader, StreamReader
from attnscope.engine.inputs.source import Source
from attnscope.engine.several_inputs import ONE_IMAGE, Parameters
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Sample

MAX_STREAMED = 20_000
"""A data set that cannot be indexed may never end."""


@dataclass(frozen=True)
class WithBatchHook:
    """Loaders whose batches pass through `hook` before the model gets them."""

    loaders: Any
    hook: Callable[[Any], Any]


def _is_indexable(dataset: Any) -> bool:
    return hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and not _is_stream(dataset)


def _is_stream(dataset: Any) -> bool:
    return isinstance(dataset, IterableDataset)


def _too_long() -> InputError:
    return InputError(f"An iterable may yield at most {MAX_STREAMED:,} images. Pass an indexable Dataset.")


def _of_stream(stream: Any, collate: loaders.Collate | None, may_cut: bool, takes: Parameters) -> Source:
    if not hasattr(stream, "__iter__"):
        raise InputError(f"A {type(stream).__name__} is not a tensor, a list of images, a Dataset or a path.")
    if hasattr(stream, "__next__") and not _is_stream(stream):  # It can be gone through only once.
        items = (x for item in stream for x in (single_items(item, takes) if collate is None else [item]))
        if len(held := list(islice(items, MAX_STREAMED + 1))) > MAX_STREAMED:
            raise _too_long()
        return _of_dataset(held, collate, takes)
    reader = StreamReader(datasets.private_copy(stream), collate, takes=takes)
    manifest = reader.scan(MAX_STREAMED + 1)
    if len(manifest) > MAX_STREAMED:
        if not may_cut:
            raise _too_long()
        skipped = {f"image {MAX_STREAMED:,} and all after it": "only so many are read from an iterable"}
        manifest = replace(manifest.take(range(MAX_STREAMED)), skipped=skipped)
    return Source(manifest, reader, is_thread_safe=False, is_sequential=True)


def _of_dataset(dataset: Any, collate: loaders.Collate | None, takes: Parameters) -> Source:
    if isinstance(dataset, list | tuple) and dataset and isinstance(dataset[0], str | os.PathLike) and not collate:
        return Source.of_files(Manifest([Sample(os.fspath(path)) for path in dataset]))
    if isinstance(dataset, Tensor):
        tensor = dataset.detach().as_subclass(Tensor)
        return Source(Manifest([Sample()] * len(tensor)), tensor.__getitem__, tensor=tensor)
    manifest = datasets.describe(dataset, takes)
    if type(dataset) in (list, tuple, np.ndarray) and not collate:
        return Source(manifest, lambda row: image_and_label(dataset[row], takes)[0])
    has_files = all(sample.path for sample in manifest)
    reader = DatasetReader(datasets.private_copy(dataset), collate, has_files, takes=takes)
    return Source(manifest, reader, is_thread_safe=False)


def _of_loader(given: Any, hook: Callable[[Any], Any] | None, may_cut: bool, takes: Parameters) -> Source:
    loader, own = loaders.unwrap(given)
    collate = (lambda items: hook((own or default_collate)(items))) if hook else own
    if _is_stream(loader.dataset):
        return _of_stream(loader.dataset, collate, may_cut, takes)
    rows = loaders.sampled_rows(loader)
    is_whole = rows == list(range(len(loader.dataset)))  # type: ignore[arg-type]
    source = _of_dataset(loader.dataset if is_whole else Subset(loader.dataset, rows), collate, takes)
    return replace(source, suits_workers=loader.num_workers > 0 and hook is None and given is loader)


def _is_batch(images: Any) -> bool:
    """Whether it is a tuple or dict of whole inputs, such as (images, ages)."""
    parts = list(images.values()) if isinstance(images, Mapping) else images if type(images) in (tuple, list) else []
    are_arrays = len(parts) > 0 and all(isinstance(x, Tensor | np.ndarray) for x in parts)
    return are_arrays and any(x.ndim == 4 for x in parts)


def _input_count(batch: Sequence[Any], takes: Parameters) -> int:
    """Floats after the images are inputs, unless `forward` calls them targets or has no place for a column of them."""
    if len(takes.names) > 1 and not takes.spare:
        return 1
    names = takes.names if len(takes.names) > 1 else ["" for x in batch if x.ndim > 1]
    are_inputs = ("float" in str(x.dtype) and name not in TARGET_KEYS for x, name in zip(batch, names, strict=False))
    return 1 + len(list(takewhile(bool, islice(are_inputs, 1, None))))


def _items_of_batch(batch: Any, takes: Parameters) -> list[tuple[Any, Any]]:
    if not isinstance(batch, Mapping) and takes.required < 2 and (count := _input_count(batch, takes)) > 1:
        batch = [batch[:count], *batch[count:]]
    return list(unbatched(batch, takes))


def open_sources(
    images: Any, masks: str | os.PathLike[str] | None = None, may_cut: bool = False, takes: Parameters = ONE_IMAGE
) -> list[Source]:
    """One for each of several loaders, and otherwise just one. With `may_cut`, a long iterable is cut, not refused."""
    if isinstance(images, str | os.PathLike):
        images = listing.list_images(images, masks)
    elif masks is not None:
        raise InputError("Masks are matched by file name, so the images must be given as a path.")
    images, hook = (images.loaders, images.hook) if isinstance(images, WithBatchHook) else (images, None)
    if isinstance(images, Image.Image) or (isinstance(images, Tensor | np.ndarray) and images.ndim == 3):
        images = [images]
    if _is_batch(images):
        images = _items_of_batch(images, takes)
    if isinstance(images, Source | Manifest):
        sources = [images if isinstance(images, Source) else Source.of_files(images)]
    elif found := loaders.loaders_in(images):
        sources = [_of_loader(loader, hook, may_cut, takes) for loader in found]
    else:
        sources = [
            _of_dataset(images, None, takes) if _is_indexable(images) else _of_stream(images, None, may_cut, takes)
        ]
    if not all(map(len, sources)):
        raise InputError("There are no images.")
    return sources


def open_source(images: Any, masks: str | os.PathLike[str] | None = None, takes: Parameters = ONE_IMAGE) -> Source:
    return Source.joined(open_sources(images, masks, takes=takes))
