"""A source's images in chunks, on the device, with the pictures that a run keeps of them."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from attnscope.data import ids, pictures, similarity
from attnscope.engine.devices import transfer, workers
from attnscope.engine.inputs.source import NOT_FINITE, LoadedImage, Source
from attnscope.errors import InputError
from attnscope.schema.preprocess import Preprocess

type Attempts = dict[int, LoadedImage | InputError]
type Read = tuple[Attempts, Tensor]
CHUNK, CHUNK_BYTES = 32, 1 << 26
"""Images are read this many at a time, so that decoding keeps every core busy, unless they are large."""
PICTURES_PER_TASK = 64
WORKERS_FROM_FILES, FILES_PER_WORKER = 512, 64


class Chunk(NamedTuple):
    items: dict[int, LoadedImage]
    """Those that could be read, by their position in the source."""
    images: Tensor
    finish: Callable[[], Attempts]
    """Waits for the pictures. An image that is not finite becomes an error only here."""


def _as_pixels(images: Tensor, preprocess: Preprocess) -> Tensor:
    """Pixels for tensors that someone else normalised: restored where `preprocess` fits, or else stretched."""
    lows, highs = images.amin((2, 3)), images.amax((2, 3))
    low, high = lows.amin(1, keepdim=True), highs.amax(1, keepdim=True)
    is_plain = (low >= 0) & (high <= 1)
    fits, mean, std = torch.zeros_like(is_plain), torch.zeros_like(low), torch.ones_like(low)
    if images.shape[1] == len(preprocess.mean):
        mean, std = transfer.upload(torch.tensor([preprocess.mean, preprocess.std]).float(), images.device)
        fits = ~is_plain & ((lows * std + mean > -0.02) & (highs * std + mean < 1.02)).all(1, keepdim=True)
    kept = is_plain | fits
    start, span = low.where(~kept, 0), (high - low).clamp(min=1e-12).where(~kept, 1)
    start, span, std, mean = (x[..., None, None] for x in (start, span, std.where(fits, 1), mean.where(fits, 0)))
    shown = 3 if images.shape[1] >= 3 else 1
    pixels = (images[:, :shown] - start).div_(span).mul_(std[:, :shown]).add_(mean[:, :shown])
    return pixels.clamp_(0, 1).mul_(255).add_(0.5).byte().permute(0, 2, 3, 1).contiguous()


def _row_hashes(images: Tensor) -> Tensor:
    """[image, channel, y], exact on any device. Far less to download and digest than the values themselves."""
    bits = images.contiguous().view(torch.int32)
    factors = torch.randint(1 << 30, images.shape[-1:], generator=torch.Generator().manual_seed(0), dtype=torch.int32)
    return (
        (bits >> 16).bitwise_xor_(bits).mul_(transfer.upload(2 * factors + 1, images.device)).sum(3, dtype=torch.int32)
    )


def _completed(items: dict[int, LoadedImage], images: Tensor, source: Source, pool: Executor) -> Callable[[], Attempts]:
    """Start making the ids and pictures of tensors, on their device. What is returned waits for them."""
    made = {"hashes": _row_hashes(images), "finite": images.sum((1, 2, 3)).isfinite()}
    made |= {"pixels": _as_pixels(images, source.preprocess)} if source.keeps_pictures else {}
    downloaded = transfer.download(made, images.device)

    def keep(start: int) -> list[dict[str, np.ndarray]]:
        pixels = downloaded()["pixels"][start : start + PICTURES_PER_TASK]
        is_large = max(pixels.shape[1:3]) > pictures.SIDE
        pixels = np.stack(list(map(pictures.small, pixels))) if is_large else pixels.copy()
        return [{"picture": x, "signature": y} for x, y in zip(pixels, similarity.signatures(pixels), strict=True)]

    tasks = pool.map(keep, range(0, len(items) if source.keeps_pictures else 0, PICTURES_PER_TASK))
    parts = list(tasks) if images.is_cpu else tasks

    def finish() -> Attempts:
        found: Attempts = {}
        kept: Iterator[dict[str, Any]] = chain.from_iterable(parts)
        arrays = downloaded()
        for (position, item), hashes, is_finite in zip(items.items(), arrays["hashes"], arrays["finite"], strict=True):
            sample = item.sample if item.sample.id else replace(item.sample, id=ids.of_pixels(hashes))
            item = item._replace(sample=sample, **next(kept, {}))
            found[position] = item if is_finite else InputError(NOT_FINITE)
        return found

    return finish


def _stacked(source: Source, attempts: Attempts, shape: tuple[int, ...], pinned: bool) -> Tensor:
    values = {position: item.values for position, item in attempts.items() if isinstance(item, LoadedImage)}
    for position, image in values.items():
        if image.shape != shape:
            sizes = f"{list(image.shape)} where the first is {list(shape)}"
            raise InputError(f"{source.name(position)} has shape {sizes}. Resize them alike.")
    if not values:
        return torch.empty(0, *shape)
    first = next(iter(values.values()))
    images = torch.empty(len(values), *shape, device=first.device, pin_memory=pinned and first.is_cpu)
    return torch.stack(list(values.values()), out=images)


def _chunk(source: Source, attempts: Attempts, images: Tensor, device: torch.device, pool: Executor) -> Chunk:
    items = {position: item for position, item in attempts.items() if isinstance(item, LoadedImage)}

    def on(place: torch.device) -> Chunk:
        moved = transfer.upload(images, place).float()
        if all(item.is_complete for item in items.values()):
            return Chunk(items, moved, lambda: attempts)
        completed = _completed(items, moved, source, pool)
        return Chunk(items, moved, lambda: attempts | completed())

    try:
        return on(device)
    except RuntimeError as error:
        if not transfer.is_out_of_memory(error):
            raise
    return on(torch.device("cpu"))  # The engine then takes them over in pieces.


def _in_threads(
    source: Source, parts: Iterable[Sequence[int]], shape: tuple[int, ...], device: torch.device, pool: Executor
) -> Iterator[Read]:
    read = pool.map if source.is_thread_safe and not isinstance(source.read(0), Tensor) else map

    def start(part: Sequence[int]) -> Callable[[], Read]:
        if source.tensor is not None and isinstance(part, range):
            images = source.tensor[part.start : part.stop : part.step]
            rows = zip(part, images, strict=True)
            return lambda: ({n: LoadedImage(x, source.manifest.samples[n], n) for n, x in rows}, images)
        reading = zip(part, read(partial(source.attempt, checked=False), part), strict=True)
        return lambda: (found := dict(reading), _stacked(source, found, shape, device.type == "cuda"))

    return (finish() for finish in transfer.one_ahead(map(start, parts), device))


@dataclass
class _Files(Dataset[Read]):
    source: Source
    shape: tuple[int, ...]

    def __getitem__(self, part: Sequence[int]) -> Read:
        attempts = {position: self.source.attempt(position) for position in part}
        images = _stacked(self.source, attempts, self.shape, pinned=False)
        # Each tensor that a worker returns would take a file descriptor.
        bare: Any = {"values": None}
        return {n: x._replace(**bare) if isinstance(x, LoadedImage) else x for n, x in attempts.items()}, images


def load_all(source: Source, rows: Sequence[int]) -> Attempts:
    """Some of a source's images, complete and in the host's memory."""
    parts = chunks(source, [rows], tuple(source.first().values.shape), torch.device("cpu"))
    return {row: attempt for chunk in parts for row, attempt in chunk.finish().items()}


def chunks(
    source: Source,
    groups: Sequence[Sequence[int]],
    shape: tuple[int, ...],
    device: torch.device,
    size: Callable[[], int] = lambda: 1,
) -> Iterator[Chunk]:
    """Each group of positions in turn, about `size()` at a time. Files are decoded in parallel."""
    is_many = (source.is_files or source.suits_workers) and sum(map(len, groups)) >= WORKERS_FROM_FILES
    image_bytes = 4 * math.prod(shape)
    least, per_worker = (min(count, max(CHUNK_BYTES // image_bytes, 1)) for count in (CHUNK, FILES_PER_WORKER))
    settings = workers.loader_settings(device, per_worker * image_bytes) if is_many else {}

    def parts() -> Iterator[Sequence[int]]:
        for rest in groups:
            while rest:
                count = per_worker if settings else max(size(), least)
                yield rest[:count]
                rest = rest[count:]

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        reads: Iterable[Read]
        if settings:
            reads = DataLoader(_Files(source, shape), None, sampler=parts(), collate_fn=tuple, **settings)
        else:
            reads = _in_threads(source, parts(), shape, device, pool)
        for attempts, images in reads:
            yield _chunk(source, attempts, images, device, pool)
