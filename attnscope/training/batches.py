"""Training images, augmented, in batches on the device."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info
from torchvision import transforms

from attnscope.engine import guard
from attnscope.engine.devices import workers
from attnscope.schema.manifest import Manifest
from attnscope.schema.preprocess import Preprocess
from attnscope.training.dataset import DecodedImages


def _transform(augment: str, preprocess: Preprocess) -> transforms.Compose:
    steps: list[Any] = []
    if augment != "none":
        grey = tuple(round(255 * value) for value in preprocess.mean)
        turn = {"interpolation": transforms.InterpolationMode.BILINEAR, "fill": grey}
        basic = [transforms.RandomRotation(15, **turn), transforms.ColorJitter(0.2, 0.2)]
        steps = [transforms.RandomHorizontalFlip()]
        steps += basic if augment == "basic" else [transforms.RandAugment(2, 9, **turn)]
    steps += [transforms.ToTensor(), transforms.Normalize(preprocess.mean, preprocess.std, inplace=True)]
    steps += [transforms.RandomErasing(0.5)] if augment == "heavy" else []
    return transforms.Compose(steps)


class AugmentedBatches(Dataset[Any]):
    """Indexed by a seed and the rows of one batch."""

    def __init__(self, manifest: Manifest, labels: np.ndarray, images: DecodedImages, augment: str) -> None:
        self.manifest, self.labels, self.images = manifest, labels, images
        self._transform = _transform(augment, images.preprocess)

    def __getitem__(self, request: tuple[int, list[int]]) -> Any:
        seed, rows = request
        if get_worker_info():  # Workers outlive an epoch, so each batch brings its seed.
            guard.set_seed(seed, None)
        pixels = default_collate([self._transform(self.images.image(self.manifest.samples[row])) for row in rows])
        return pixels, torch.from_numpy(self.labels[rows])


class Loader:
    """Its workers start once. Starting them for each epoch would take a GPU longer than a small epoch does."""

    def __init__(self, batches: AugmentedBatches, batch_size: int, device: torch.device) -> None:
        self._requests: list[tuple[int, list[int]]] = []
        settings = workers.loader_settings(device, 4 * 3 * batch_size * math.prod(batches.images.preprocess.size))
        settings |= {"persistent_workers": bool(settings), "pin_memory": device.type == "cuda"}
        self._loader, self._device = DataLoader(batches, None, sampler=self._requests, **settings), device

    def __call__(self, batches: Iterable[list[int]], seed: int) -> Iterator[list[Tensor]]:
        self._requests[:] = [((seed * 1009 + number) % 2**32, rows) for number, rows in enumerate(batches)]
        for batch in self._loader:
            yield [x.to(self._device, non_blocking=self._device.type == "cuda") for x in batch]
