"""Training images, augmented, in batches on the device."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from attnscope.engine import guard
from attnscope.engine.devices import workers
from attnscope.schema.manifest import Manifest
from attnscope.training import augmentation
from attnscope.training.dataset import DecodedImages


class PixelBatches(Dataset[Any]):
    """[image, y, x, channel] in 0..255 and their labels, indexed by a seed and the rows of one batch."""

    def __init__(self, manifest: Manifest, labels: np.ndarray, images: DecodedImages, augment: str) -> None:
        self.manifest, self.labels, self.images, self.augment = manifest, labels, images, augment
        self._transform = augmentation.of_one_image(augment, images.preprocess)

    @property
    def are_only_copied(self) -> bool:
        return bool(self.images.cached) and self._transform is torch.from_numpy

    def __getitem__(self, request: tuple[int, list[int]]) -> Any:
        seed, rows = request
        if get_worker_info():  # Workers outlive an epoch, so each batch brings its seed.
            guard.set_seed(seed, None)
        pixels = default_collate([self._transform(self.images.pixels(self.manifest.samples[row])) for row in rows])
        return pixels, torch.from_numpy(self.labels[rows])


class Loader:
    """Its workers start once. Starting them for each epoch would take a GPU longer than a small epoch does."""

    def __init__(self, batches: PixelBatches, batch_size: int, device: torch.device) -> None:
        self._requests: list[tuple[int, list[int]]] = []
        self._augment, batch_bytes = batches.augment, batch_size * batches.images.image_bytes
        settings = {} if batches.are_only_copied else workers.loader_settings(device, batch_bytes)
        # With a generator of its own, starting the loader draws nothing from that of the augmentation.
        settings |= {"persistent_workers": bool(settings), "generator": torch.Generator()}
        self._loader = DataLoader(batches, None, sampler=self._requests, pin_memory=device.type == "cuda", **settings)
        self._mean, self._std = batches.images.mean_and_std(device)

    def __call__(self, batches: Iterable[list[int]], seed: int) -> Iterator[tuple[Tensor, Tensor]]:
        self._requests[:] = [((seed * 1009 + number) % 2**32, rows) for number, rows in enumerate(batches)]
        for batch in self._loader:
            pixels, labels = (x.to(self._mean.device, non_blocking=self._mean.is_cuda) for x in batch)
            yield augmentation.of_batch(self._augment, pixels, self._mean, self._std), labels
