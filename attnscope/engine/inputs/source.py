"""A manifest together with the means to read its images."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from attnscope.data import decode, ids, pictures, sampling, similarity
from attnscope.engine.several_inputs import Beside, CallForm, Several
from attnscope.errors import InputError, no_usable_image
from attnscope.schema.manifest import Manifest, Sample
from attnscope.schema.preprocess import Levels, Preprocess
from attnscope.tasks import Target

NOT_FINITE = "it holds NaN or infinite values"
NO_SIGNATURE = np.zeros(0, np.uint8)


class RawImage(NamedTuple):
    """An image as a data set gives it."""

    image: Any
    target: Target = None
    id: str = ""
    """Of what the data set's transform started from, where that was seen."""


class LoadedImage(NamedTuple):
    values: Tensor
    """[channel, y, x], as the model takes them."""
    sample: Sample
    position: int
    """Its place in the split that it came from."""
    picture: bytes | np.ndarray = b""
    """A JPEG, or its pixels. A tensor has none, and no signature, until `feed` makes them for a whole chunk."""
    signature: np.ndarray = NO_SIGNATURE
    mask: bytes = b""
    beside: Beside = ()
    form: CallForm | None = None
    """Where the model takes several inputs. `values` then has the item's images side by side."""

    @property
    def is_complete(self) -> bool:
        return self.signature.size > 0


def _as_values(image: Any, checked: bool) -> Tensor:
    if not isinstance(image, Tensor | np.ndarray) or image.ndim != 3 or image.shape[0] > image.shape[2]:
        kind = f"an array of shape {list(image.shape)}" if hasattr(image, "shape") else f"a {type(image).__name__}"
        raise InputError(f"it is {kind}, not a file, a PIL image or a [channel, y, x] tensor")
    values = torch.as_tensor(image).detach().as_subclass(Tensor)
    if not values.is_floating_point():
        raise InputError("it holds whole numbers; pass normalised floats, or PIL images")
    values = values.float()
    if checked and not np.isfinite((values := values.cpu()).numpy()).all():
        raise InputError(NOT_FINITE)
    return values


@dataclass(frozen=True)
class Source:
    manifest: Manifest
    read: Callable[[int], Any]
    """A row's image: a path, pixels or a tensor; a `RawImage`; or a `LoadedImage`."""
    preprocess: Preprocess = field(default_factory=Preprocess)
    is_thread_safe: bool = True
    tensor: Tensor | None = None
    """All the images, where they came as one tensor, which is quicker to slice than to stack again."""
    neighbours: np.ndarray | None = None
    """[image]: its most similar other image, where that is known already."""
    keeps_pictures: bool = True
    is_sequential: bool = False
    """Whether going back to an earlier row costs a pass through all before it."""
    suits_workers: bool = False
    """Whether the user's own loader reads it in other processes."""
    processor: Callable[[Image.Image], np.ndarray] | None = None
    """The model's own way from an image to its input, which `preprocess` then only describes."""

    @classmethod
    def of_files(cls, manifest: Manifest) -> "Source":
        return cls(manifest, lambda row: Path(manifest.samples[row].path))

    @classmethod
    def in_memory(cls, images: Sequence[LoadedImage], like: Manifest) -> "Source":
        """Of images that are loaded already. They keep the classes of the manifest `like`."""
        return cls(Manifest([x.sample for x in images], like.classes), images.__getitem__, is_thread_safe=False)

    @classmethod
    def joined(cls, parts: Sequence["Source"]) -> "Source":
        """One after the other."""
        if len(parts) == 1:
            return parts[0]
        places = [(part, row) for part in parts for row in range(len(part))]
        skipped = {name: cause for part in parts for name, cause in part.manifest.skipped.items()}
        manifest = replace(parts[0].manifest, samples=[x for part in parts for x in part.manifest], skipped=skipped)
        is_sequential = any(part.is_sequential for part in parts)
        return cls(
            manifest, lambda n: places[n][0].read(places[n][1]), is_thread_safe=False, is_sequential=is_sequential
        )

    def __len__(self) -> int:
        return len(self.manifest)

    @property
    def is_files(self) -> bool:
        """Whether attnscope itself reads the images from files."""
        return bool(self.manifest.samples[0].path) and self.is_thread_safe

    @property
    def needs_preprocessing(self) -> bool:
        """Whether its images come as files or pixels, and not ready for the model."""
        with suppress(InputError):
            raw = self.read(0)
            image = raw.image if isinstance(raw, RawImage) else raw
            return isinstance(image, Path | Image.Image) or getattr(image, "dtype", None) == np.uint8
        return False

    def name(self, row: int) -> str:
        return self.manifest.samples[row].path or f"image {row}"

    def using(self, preprocess: Preprocess, processor: Callable[[Image.Image], np.ndarray] | None = None) -> "Source":
        return replace(self, preprocess=preprocess, processor=processor)

    def take(self, rows: Sequence[int]) -> "Source":
        return replace(self, manifest=self.manifest.take(rows), read=lambda row: self.read(rows[row]), tensor=None)

    def by_split(self) -> dict[str, "Source"]:
        rows = self.manifest.rows_by_split()
        return {split: self if len(rows) == 1 else self.take(chosen) for split, chosen in rows.items()}

    def load(self, row: int, checked: bool = True) -> LoadedImage:
        """Unless `checked`, a tensor is not searched for values that are not finite."""
        if isinstance(raw := self.read(row), LoadedImage):
            return raw
        image, target, own_id = raw if isinstance(raw, RawImage) else RawImage(raw)
        sample = self.manifest.samples[row]
        own_id = sample.id or (sample.path and ids.of_file(sample.path)) or own_id
        sample = replace(sample, id=own_id, target=sample.target if target is None else target)
        if isinstance(image, Several):
            values, beside, form = image.laid_out()
            return LoadedImage(_as_values(values, checked), sample, row, beside=beside, form=form)
        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
            image = Image.fromarray(image)
        if isinstance(image, Path | Image.Image):
            upright = self.preprocess.upright
            planes = decode.read(image, upright) if isinstance(image, Path) else decode.planes(image, upright)
            return self._prepared(planes, sample, row)
        return LoadedImage(_as_values(image, checked), sample, row)

    def _prepared(self, planes: list[Image.Image], sample: Sample, row: int) -> LoadedImage:
        sample = sample if sample.id else replace(sample, id=ids.of_pixels(planes[0]))
        pixels = self.preprocess.pixels(planes)
        is_own = self.processor is None or planes[0].mode == "F"
        values = self.preprocess.normalise(pixels) if is_own else self.processor(planes[0].convert("RGB"))  # type: ignore[misc]
        loaded = LoadedImage(torch.from_numpy(values), sample, row)
        if not self.keeps_pictures:
            return loaded
        small = pictures.small(pictures.to_uint8(pixels))
        loaded = loaded._replace(picture=pictures.jpeg(small), signature=similarity.signatures(small[None])[0])
        if sample.region is None:
            return loaded
        marked = decode.read_region(sample.region, planes[0].size, self.preprocess, sample.path)
        return loaded._replace(mask=pictures.png(marked.resize(small.shape[1::-1], Image.Resampling.BOX)))

    def attempt(self, row: int, checked: bool = True) -> LoadedImage | InputError:
        """`load`, with the error returned."""
        try:
            return self.load(row, checked)
        except InputError as error:
            return error

    def first(self) -> LoadedImage:
        """The first image that can be used."""
        for row in range(len(self)):
            if isinstance(loaded := self.attempt(row), LoadedImage):
                return loaded
        raise no_usable_image({self.name(0): self.attempt(0)})

    def balanced(self, count: int) -> list[LoadedImage]:
        """Those that can be used among `count` images, taken from each class in turn."""
        rows = sampling.balanced(self.manifest.target_names, count)
        return [loaded for loaded in map(self.attempt, rows) if isinstance(loaded, LoadedImage)]

    def levels(self) -> Levels | None:
        """Black and white for the 16-bit and float images."""
        raw = map(self.read, range(len(self))) if self.is_thread_safe and self.tensor is None else ()
        images = (x.image if isinstance(x, RawImage) else x for x in raw)
        return decode.levels(image for image in images if isinstance(image, Path | Image.Image))
