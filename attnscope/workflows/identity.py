"""Telling one model from another, and a model that has trained on from one that only looks like it."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from attnscope.data import ids
from attnscope.errors import DamagedFile
from attnscope.models.fingerprint import of_values, spread
from attnscope.store import codec
from attnscope.store.folder import Folder

RELATED, UNRELATED = 0.4, 0.2
"""Correlations between two samples of weights."""
KEPT = 0.8
"""The share of what a run had learned that a model which continues it still has."""
PACE = 2.0
"""How many times as fast as a run's weights ever moved those of a model that continues it may."""


def of_weights(model: nn.Module) -> str:
    """A digest that changes when a model is trained."""
    return of_values(model.state_dict().values())


def of_architecture(model: nn.Module) -> str:
    """A digest that training leaves as it is."""
    return ids.of_facts([tuple(parameter.shape) for parameter in model.parameters()])


def weight_sample(model: nn.Module) -> np.ndarray:
    """The same few values of every parameter, less their mean, which for a norm's weights all models share."""
    parts = [spread(parameter) for parameter in model.parameters() if parameter.numel()]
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


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.dot(first.astype(float), second) / np.linalg.norm(first.astype(float)) / np.linalg.norm(second))


def was_replaced(first: np.ndarray, last: np.ndarray, now: np.ndarray) -> bool:
    """Whether weights that had been changing slowly are now unrelated ones of a like size, as after a new start."""
    is_like_size = 0.5 * np.linalg.norm(last) < np.linalg.norm(now) < 2 * np.linalg.norm(last)
    return bool(_correlation(first, last) > RELATED and _correlation(last, now) < UNRELATED and is_like_size)


def _has_trained_on(now: np.ndarray, stored: dict[int, np.ndarray]) -> bool:
    """Whether weights still hold all that the `stored` ones had learned by their last step."""
    first, last = stored[min(stored)], stored[max(stored)]
    distances = [float(np.linalg.norm(now - sample)) for sample in stored.values()]
    learned = (last - first).astype(float)
    is_kept = np.dot(now - first, learned) >= KEPT * np.dot(learned, learned)
    return bool(_correlation(now, last) > RELATED and is_kept and distances[-1] <= 1.05 * min(distances))


def _keeps_pace(step: int, now: np.ndarray, stored: dict[int, np.ndarray]) -> bool:
    """Whether weights are within reach of the last `stored` ones. From one seed, a higher rate only goes further."""
    ahead = step - max(stored)
    reach = max(np.linalg.norm(stored[b] - stored[a]) * max(ahead / (b - a), 1) for a, b in pairwise(stored))
    return bool(np.linalg.norm(now - stored[max(stored)]) <= PACE * reach)


def last_ancestor(folder: Folder, step: int, at_start: np.ndarray, now: np.ndarray) -> int | None:
    """The last stored step before `step` that the model has been through, or None if it is another model.

    `at_start` and `now` are its weight samples from when the Recorder was made, and at `step`.
    """
    stored = _stored_samples(folder, folder.steps(), now)
    before = {earlier: sample for earlier, sample in stored.items() if earlier < step}
    if not before:
        return None
    known = [now] if was_replaced(stored[min(stored)], at_start, now) else [at_start, now]
    same = [k for k, sample in stored.items() if any(np.array_equal(sample, x, equal_nan=True) for x in known)]
    if same and max(same) >= max(before):
        return max(before)
    # One step shows no course, so it can vouch only for a run that had not begun to train.
    is_on_course = _keeps_pace(step, now, before) if len(before) > 1 else list(stored) == [0]
    if is_on_course and _has_trained_on(now, before):
        return max(before)
    # Any model that is built from the same seed has been through the first step.
    return max(same) if same and max(same) > min(stored) else None


def gives_stored_logits(folder: Folder, step: int, split: str, logits: np.ndarray) -> bool:
    """Whether a model that gives `logits` on the probes is the one of a stored step. Version 1 kept no weights."""
    stored = codec.read_capture(folder, step, split).logits
    if stored is None or stored.shape != logits.shape:
        return False
    return bool(np.abs(np.asarray(stored) - logits).max() <= 5e-3 * np.abs(logits).max())
