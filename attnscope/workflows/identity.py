"""Telling one model from another, and a model that has trained on from one that only looks like it."""

import hashlib
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from attnscope.errors import DamagedFile
from attnscope.store import codec
from attnscope.store.folder import Folder

VALUES_PER_TENSOR = 32


def _spread(tensor: Tensor, count: int) -> Tensor:
    """Up to `count` values from all over a tensor, as floats."""
    return tensor.detach().flatten()[:: (tensor.numel() // count) | 1][:count].float()


def _digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def of_weights(model: nn.Module) -> str:
    """A digest that changes when a model is trained."""
    tensors = (x for x in model.state_dict().values() if isinstance(x, Tensor) and not x.is_quantized)
    return _digest([_spread(tensor, VALUES_PER_TENSOR).tolist() for tensor in tensors])


def of_architecture(model: nn.Module) -> str:
    """A digest that training leaves as it is."""
    return _digest([tuple(parameter.shape) for parameter in model.parameters()])


def weight_sample(model: nn.Module) -> np.ndarray:
    """The same few values of every parameter, less their mean, which for a norm's weights all models share."""
    parts = [_spread(parameter, VALUES_PER_TENSOR) for parameter in model.parameters() if parameter.numel()]
    if not parts:
        return np.zeros(1, np.float32)
    values = torch.cat([part.to(parts[0].device) for part in parts]).cpu().numpy()
    sizes = np.array([len(part) for part in parts])
    return values - np.repeat(np.add.reduceat(values, sizes.cumsum() - sizes) / sizes, sizes).astype(np.float32)


def _stored_samples(folder: Folder, steps: Iterable[int], like: np.ndarray) -> dict[int, np.ndarray]:
    found = {}
    for step in steps:
        try:
            sample = codec.read_weight_sample(folder.summary(step))
        except DamagedFile:  # Whoever reads the run is told of it.
            continue
        if sample is not None and sample.shape == like.shape:
            found[step] = sample
    return found


def _has_trained_on(now: np.ndarray, step: int, stored: dict[int, np.ndarray]) -> bool:
    """Whether weights at `step` lie where the last of the `stored` ones could have moved to by then."""
    distances = {earlier: float(np.linalg.norm(now - sample)) for earlier, sample in stored.items()}
    first, last = min(stored), max(stored)
    if first == last:  # Unrelated weights are about 1.4 times their length apart.
        return distances[last] <= 0.5 * float(np.linalg.norm(now))
    pace = max(float(np.linalg.norm(stored[b] - stored[a])) / (b - a) for a, b in pairwise(stored))
    is_nearest = distances[last] <= min(1.2 * min(distances.values()), 0.85 * distances[first])
    return is_nearest and distances[last] <= 2 * pace * (step - last)


def last_ancestor(folder: Folder, step: int, at_start: np.ndarray, now: np.ndarray) -> int | None:
    """The last stored step before `step` that the model has been through, or None if it is another model.

    `at_start` and `now` are its weight samples from when the Recorder was made, and at `step`.
    """
    stored = _stored_samples(folder, folder.steps(), now)
    before = {earlier: sample for earlier, sample in stored.items() if earlier < step}
    if not before:
        return None
    same = [
        k for k, sample in stored.items() if any(np.array_equal(sample, x, equal_nan=True) for x in (at_start, now))
    ]
    if (same and max(same) >= max(before)) or _has_trained_on(now, step, before):
        return max(before)
    # Any model that is built from the same seed has been through the first step.
    return max(same) if same and max(same) > min(stored) else None
