"""From anything that the user may pass as images to a `Source`."""

import os
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from attnscope.data import listing
from attnscope.engine.inputs import datasets, transforms
from attnscope.engine.inputs.items import as_target, image_and_label
from attnscope.engine.inputs.source import RawImage, Source
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Sample

MAX_STREAMED = 20_000
"""A data set that cannot be indexed has to be held in memory."""


@dataclass(frozen=True)
class DatasetReader:
    """Reads a data set's images, with or without its augmentation."""

    dataset: Any
    manifest: Manifest
    unaugmented: bool = False
    stand_in: Any = None
    """The pipeline to use in place of one that augments."""

    def watch(self, row: int) -> tuple[Any, transforms.Watch]:
        with transforms.watching(self.unaugmented, self.stand_in) as watch:
            return self.dataset[row], watch

    def __call__(self, row: int) -> RawImage:
        item, watch = self.watch(row)
        image, label = image_and_label(item)
        return RawImage(image, as_target(label), "" if self.manifest.samples[row].path else watch.image_id())


def _indexable(images: Any) -> Any:
    """Something that can be indexed, from a loader, an iterable or a data set."""
    if isinstance(images, DataLoader) and not isinstance(images.dataset, IterableDataset):
        chosen = getattr(images.sampler, "indices", None)  # a split that is made by SubsetRandomSampler
        return images.dataset if chosen is None else Subset(images.dataset, chosen)
    images = images.dataset if isinstance(images, DataLoader) else images
    if hasattr(images, "__getitem__") and hasattr(images, "__len__") and not isinstance(images, IterableDataset):
        return images
    if not hasattr(images, "__iter__"):
        raise InputError(f"A {type(images).__name__} is not a tensor, a list of images, a Dataset or a path.")
    held = list(islice(images, MAX_STREAMED + 1))
    if len(held) > MAX_STREAMED:
        raise InputError(f"An iterable may yield at most {MAX_STREAMED:,} images. Pass an indexable Dataset.")
    return held


def open_source(images: Any, masks: str | os.PathLike[str] | None = None) -> Source:
    if isinstance(images, Source):
        return images
    if isinstance(images, str | os.PathLike):
        return Source.of_files(listing.find(images, masks))
    if masks is not None:
        raise InputError("Masks are matched by file name, so the images must be given as a path.")
    if isinstance(images, Image.Image) or (isinstance(images, Tensor | np.ndarray) and images.ndim == 3):
        images = [images]
    dataset = images if isinstance(images, Manifest) else _indexable(images)
    if not len(dataset):
        raise InputError("There are no images.")
    if isinstance(dataset, Manifest):
        return Source.of_files(dataset)
    if isinstance(dataset, list | tuple) and isinstance(dataset[0], str | os.PathLike):
        return Source.of_files(Manifest([Sample(os.fspath(path)) for path in dataset]))
    if isinstance(dataset, Tensor):
        tensor = dataset.detach().as_subclass(Tensor)
        return Source(Manifest([Sample()] * len(tensor)), tensor.__getitem__, tensor=tensor)
    manifest = datasets.describe(dataset)
    if type(dataset) in (list, tuple, np.ndarray):
        return Source(manifest, lambda row: image_and_label(dataset[row])[0])
    return Source(manifest, DatasetReader(dataset, manifest), is_thread_safe=False)
