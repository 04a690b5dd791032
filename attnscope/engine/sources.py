"""Every form in which images arrive, as one kind of list."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from attnscope.errors import InputError
from attnscope.images import decode, listing, pictures, sampling, similarity
from attnscope.images.listing import Entry
from attnscope.images.preprocess import Preprocess

MAX_STREAMED = 20_000
"""A data set that cannot be indexed has to be held in memory."""
NOT_FINITE = "it holds NaN or infinite values"
NO_SIGNATURE = np.zeros(0, np.uint8)


class Item(NamedTuple):
    values: Tensor
    """[channel, y, x], as the model takes them."""
    label: int = -1
    group: str = ""
    file: str = ""
    picture: bytes | np.ndarray = b""
    """A JPEG, or its pixels. A tensor has none, and no signature, until `feed` makes them for a whole chunk."""
    signature: np.ndarray = NO_SIGNATURE
    mask: bytes = b""
    index_in_source: int = 0


def image_and_label(sample: Any) -> tuple[Any, Any]:
    if isinstance(sample, Mapping):
        image = next((sample[k] for k in ("pixel_values", "image", "img", "x") if k in sample), None)
        return image, next((sample[k] for k in ("labels", "label", "target", "y") if k in sample), None)
    if isinstance(sample, tuple | list):
        return sample[0], sample[1] if len(sample) > 1 else None
    return sample, None


def _class_index(label: Any) -> int:
    values = np.asarray(label.cpu() if isinstance(label, Tensor) else label)
    if values.dtype.kind not in "iufb":
        return -1
    if values.size == 1:
        return round(float(values.item()))
    return int(values.argmax()) if values.ndim == 1 and abs(values.sum() - 1) < 1e-3 else -1


@dataclass(frozen=True)
class Source:
    count: int
    sample: Callable[[int], Any]
    """An image in any form, with or without its label; or a finished Item."""
    preprocess: Preprocess = field(default_factory=Preprocess)
    entries: Sequence[Entry] = ()
    """The files and classes, where they are known beforehand."""
    classes: Sequence[str] = ()
    has_masks: bool = False
    is_thread_safe: bool = True
    tensor: Tensor | None = None
    """All the images, where they came as one tensor, which is quicker to slice than to stack again."""

    @property
    def is_files(self) -> bool:
        return bool(self.entries) and self.is_thread_safe

    def name(self, index: int) -> str:
        return str(self.entries[index].path) if self.entries else f"image {index}"

    def using(self, preprocess: Preprocess) -> "Source":
        return replace(self, preprocess=preprocess)

    def item(self, index: int, checked: bool = True) -> Item:
        """Unless `checked`, a tensor is not searched for values that are not finite."""
        sample = self.sample(index)
        if isinstance(sample, Item):
            return sample
        (image, label), picture, signature, mask = image_and_label(sample), b"", NO_SIGNATURE, b""
        entry = self.entries[index] if self.entries else None
        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
            image = Image.fromarray(image)
        if isinstance(image, Path | Image.Image):
            planes = decode.read(image) if isinstance(image, Path) else decode.planes(image)
            pixels = self.preprocess.pixels(planes)
            values = torch.from_numpy(self.preprocess.normalise(pixels))
            levels = pictures.small(pictures.levels(pixels))
            picture, (signature,) = pictures.jpeg(levels), similarity.signatures(levels[None])
            if entry and entry.mask:
                marked = decode.read_mask(entry.mask, planes[0].size, self.preprocess)
                mask = pictures.png(marked.resize(levels.shape[1::-1], Image.Resampling.BOX))
        elif isinstance(image, Tensor | np.ndarray) and image.ndim == 3 and image.shape[0] <= image.shape[2]:
            values = torch.as_tensor(image).detach().as_subclass(Tensor)
            if not values.is_floating_point():
                raise InputError("it holds whole numbers; pass normalised floats, or PIL images")
            values = values.float()
            if checked and not np.isfinite((values := values.cpu()).numpy()).all():
                raise InputError(NOT_FINITE)
        else:
            kind = f"an array of shape {list(image.shape)}" if hasattr(image, "shape") else f"a {type(image).__name__}"
            raise InputError(f"it is {kind}, not a file, a PIL image or a [channel, y, x] tensor")
        number = -1 if label is None else _class_index(label)
        group = self.classes[number] if 0 <= number < len(self.classes) else str(number) if number >= 0 else ""
        group = entry.group if entry else label if isinstance(label, str) else group
        return Item(values, number, group, str(entry.path) if entry else "", picture, signature, mask, index)

    def attempt(self, index: int, checked: bool = True) -> Item | InputError:
        try:
            return self.item(index, checked)
        except InputError as error:
            return error

    def first(self) -> Item:
        for index in range(self.count):
            if isinstance(item := self.attempt(index), Item):
                return item
        raise InputError(f"No image can be used. {self.name(0)}: {self.attempt(0)}.")

    def balanced(self, count: int) -> list[Item]:
        """Those that can be used among `count` images, taken from each class in turn."""
        rows = sampling.balanced(self.groups() or [""] * self.count, count)
        return [item for item in map(self.attempt, rows) if isinstance(item, Item)]

    def levels(self) -> tuple[float, float] | None:
        samples = map(self.sample, range(self.count)) if self.is_thread_safe and self.tensor is None else ()
        return decode.levels(sample for sample in samples if isinstance(sample, Path | Image.Image))

    def groups(self) -> list[str]:
        """Each image's class, as far as it is known without decoding anything."""
        return [entry.group for entry in self.entries]


def from_entries(entries: list[Entry]) -> Source:
    return Source(len(entries), lambda n: entries[n].path, entries=entries, has_masks=any(e.mask for e in entries))


def innermost(dataset: Any) -> tuple[Any, list[int]]:
    """The data set inside any Subsets, and the indices that they take from it."""
    indices = list(range(len(dataset)))
    while isinstance(dataset, Subset):
        dataset, indices = dataset.dataset, [int(dataset.indices[index]) for index in indices]
    return dataset, indices


def known_labels(dataset: Any) -> list[int]:
    base, indices = innermost(dataset)
    labels = base.tensors[1] if isinstance(base, TensorDataset) and len(base.tensors) > 1 else None
    labels = getattr(base, "targets", labels)
    return [] if labels is None or len(labels) != len(base) else [_class_index(labels[n]) for n in indices]


def as_dataset(images: Any) -> Any:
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
        return from_entries(listing.find(images, masks))
    if masks is not None:
        raise InputError("Masks are matched by file name, so the images must be given as a path.")
    if isinstance(images, Image.Image) or (isinstance(images, Tensor | np.ndarray) and images.ndim == 3):
        images = [images]
    dataset = as_dataset(images)
    if not len(dataset):
        raise InputError("There are no images.")
    if isinstance(dataset, list | tuple) and isinstance(dataset[0], str | os.PathLike):
        return from_entries([Entry(Path(path)) for path in dataset])
    if isinstance(dataset, Tensor):
        return Source(len(dataset), dataset.__getitem__, tensor=dataset.detach().as_subclass(Tensor))
    base, indices = innermost(dataset)
    classes, entries = [str(name) for name in getattr(base, "classes", ())], []
    if classes and isinstance(getattr(base, "samples", None), list) and hasattr(base, "loader"):  # ImageFolder
        entries = [Entry(Path(base.samples[n][0]), classes[base.samples[n][1]]) for n in indices]
    is_plain = isinstance(dataset, list | tuple | np.ndarray)
    return Source(len(dataset), dataset.__getitem__, entries=entries, classes=classes, is_thread_safe=is_plain)
