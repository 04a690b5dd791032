"""Auditing all the images of a run, whether they are files, tensors or a stream."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from attnscope import auditing
from attnscope.auditing import findings, thumbnails
from attnscope.auditing.thumbnails import Survey, Thumbnail
from attnscope.data import pictures
from attnscope.engine.inputs import feed
from attnscope.engine.inputs.source import LoadedImage, Source
from attnscope.errors import InputError
from attnscope.progress import counting
from attnscope.schema.audit import Audit
from attnscope.schema.findings import Finding
from attnscope.schema.manifest import Manifest, Sample
from attnscope.tasks import Task
from attnscope.tasks.classification import MultiClass

type Read = tuple[str, Sample, Thumbnail | InputError]
GAINS = 1.3
"""The deviations that a normalisation gives the channels differ by less than this factor."""


def _are_grey(images: Tensor) -> list[bool]:
    """Whether each image's channels differ only as a normalisation makes them: by an offset and a slight gain."""
    step = max(min(images.shape[2:]) // 16, 1)
    spread, mean = torch.std_mean(few := images[:, :3, ::step, ::step].flatten(2), 2, keepdim=True)
    standard = (few - mean) / spread
    are_alike = (standard - standard[:, :1]).abs().amax((1, 2)) < 1e-3
    return (are_alike & (spread.amax((1, 2)) < GAINS * spread.amin((1, 2)))).tolist()


def _thumbnail(image: LoadedImage, is_grey: bool) -> Thumbnail:
    if isinstance(picture := image.picture, bytes):
        thumbnail = thumbnails.of_planes([pictures.decode(picture).convert("RGB")])
    else:
        shown = Image.fromarray(picture if picture.shape[2] == 3 else picture[..., 0])
        thumbnail = thumbnails.of_planes([shown.convert("RGB")])
    thumbnail = thumbnail._replace(tint=0) if is_grey else thumbnail
    return thumbnails.with_header(thumbnail, Path(image.sample.path)) if image.sample.path else thumbnail


def _through_the_reader(
    source: Source, split: str, device: torch.device, tick: Callable[[int], None]
) -> Iterator[Read]:
    """One chunk of images is in memory at a time."""
    source = replace(source, keeps_pictures=True)
    for chunk in feed.chunks(source, [range(len(source))], tuple(source.first().values.shape), device):
        is_grey = dict(zip(chunk.items, _are_grey(chunk.images), strict=True)) if chunk.items else {}
        for row, image in sorted((attempts := chunk.finish()).items()):
            sample = source.manifest.samples[row]
            name = sample.path or f"{split} image {row}".removeprefix("all ")
            if isinstance(image, LoadedImage):
                yield name, image.sample, _thumbnail(image, is_grey[row])
            else:
                yield name, sample, image
        tick(len(attempts))


def _read(sources: Mapping[str, Source], device: torch.device, tick: Callable[[int], None]) -> Iterator[Read]:
    for split, source in sources.items():
        are_files = source.is_files and all(sample.path for sample in source.manifest)
        images = (
            thumbnails.read_files(source.manifest, tick)
            if are_files
            else _through_the_reader(source, split, device, tick)
        )
        yield from ((name, replace(sample, split=split), thumbnail) for name, sample, thumbnail in images)


def _numbered(manifest: Manifest, task: Task) -> Manifest:
    """With the model's class numbers as targets, since one split may name its classes where another numbers them."""
    if not isinstance(task, MultiClass) or not task.outputs:
        return manifest
    numbers = task.labels(manifest.targets)
    if np.any((numbers < 0) & [isinstance(target, str) for target in manifest.targets]):
        return manifest
    samples = [replace(sample, target=number) for sample, number in zip(manifest, numbers.tolist(), strict=True)]
    return replace(manifest, samples=samples, classes=task.classes or manifest.classes)


def of_sources(sources: Mapping[str, Source], task: Task, device: torch.device, progress: bool) -> Audit:
    """The audit of a run's images.

    Args:
        sources: Each whole split.
        task: The model's.
        device: Where tensors are turned into pictures.
        progress: Show progress bars.
    """
    if (total := sum(map(len, sources.values()))) > auditing.MAX_IMAGES:
        message = f"Duplicates and leaks were not sought: {total:,} images are past the limit of an audit."
        step = "Run attnscope audit on parts of the data."
        return Audit({}, findings=[Finding("not_audited", message, total, auditing.MAX_IMAGES, step)])
    with counting("Auditing images", total, progress) as tick:
        survey = Survey.of(next(iter(sources.values())).manifest, _read(sources, device, tick))
    survey = replace(survey, manifest=replace(_numbered(survey.manifest, task), skipped={}))
    return findings.summarise(survey, auditing.find_families(survey, progress))
