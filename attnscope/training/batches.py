"""Training images in batches, on the device."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from attnscope.engine import guard, workers
from attnscope.training.data import Images


@dataclass
class _Batches(Dataset[Any]):
    images: Images

    def __getitem__(self, task: tuple[int, list[int]]) -> Any:
        if get_worker_info():  # Workers outlive an epoch, so each batch brings its seed.
            guard.seed(task[0], None)
        return default_collate([self.images[row] for row in task[1]])


class Loader:
    """Its workers start once. Starting them for each epoch would take a GPU longer than a small epoch does."""

    def __init__(self, images: Images, batch: int, device: torch.device, is_worth_workers: bool) -> None:
        self._tasks: list[tuple[int, list[int]]] = []
        size = 4 * 3 * batch * math.prod(images.preprocess.size)
        settings = workers.loader_settings(device, size) if is_worth_workers else {}
        settings |= {"persistent_workers": bool(settings), "pin_memory": device.type == "cuda"}
        self._loader, self._device = DataLoader(_Batches(images), None, sampler=self._tasks, **settings), device

    def __call__(self, batches: Iterable[list[int]], seed: int = 0) -> Iterator[list[Tensor]]:
        self._tasks[:] = [((seed * 1009 + number) % 2**32, rows) for number, rows in enumerate(batches)]
        for batch in self._loader:
            yield [x.to(self._device, non_blocking=self._device.type == "cuda") for x in batch]
