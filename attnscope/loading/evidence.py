"""Asking the user's images which of several readings of a checkpoint is the true one."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from attnscope.engine import guard, outputs
from attnscope.engine.sources import Source
from attnscope.images.labels import label_orders
from attnscope.loading.loaded import Loaded
from attnscope.metrics.outputs import is_clearly_lower, log_probabilities

IMAGES, SECOND_LOOK = 16, 64


class Fit(NamedTuple):
    losses: np.ndarray | None
    """[image], over the loss of a blind guess, where the images have labels."""
    norms: np.ndarray
    """For each trained batch norm, how far its input is from the statistics that it stored."""


def _measure(loaded: Loaded, images: Source, count: int) -> Fit:
    items = images.using(loaded.preprocess).balanced(count)
    distances = []

    def compare(norm: Any, inputs: Any) -> None:
        variance, mean = torch.var_mean(inputs[0].float(), (0, 2, 3))
        stored = norm.running_var + norm.eps
        gaps = (mean - norm.running_mean).abs() / stored.sqrt() + ((variance + norm.eps) / stored).log().abs() / 2
        distances.append(float(gaps.mean()))

    with ExitStack() as undo, guard.borrowed(loaded.model):
        for module in loaded.model.modules():
            if isinstance(module, nn.BatchNorm2d) and module.running_mean is not None and module.running_mean.any():
                undo.enter_context(module.register_forward_pre_hook(compare))
        try:
            logits = outputs.tensors(outputs.call(loaded.model, torch.stack([item.values for item in items])))[0]
        except (RuntimeError, AssertionError, ValueError):  # The model does not take this size.
            return Fit(None, np.zeros(0))
    losses = None
    if logits.ndim == 2:
        chances = log_probabilities(logits.float().numpy())
        orders = label_orders(images.groups(), loaded.classes, chances.shape[1])
        labelled = [(row, item.group) for row, item in zip(chances, items, strict=True) if item.group in orders[0]]
        if len(labelled) >= 4:
            lowest = min(([-row[order[group]] for row, group in labelled] for order in orders), key=sum)
            losses = np.array(lowest) / np.log(chances.shape[1])
    return Fit(losses, np.array(distances))


def _clearly_best(fits: Sequence[Fit], norms: slice) -> tuple[int, str] | None:
    """The reading that clearly beats the first, or the first if it clearly beats all others, and the reason."""

    def winner(scores: list[float], beats: Any) -> int | None:
        best = int(np.argmin(scores))
        return best if all(beats(best, other) for other in ([0] if best else range(1, len(fits)))) else None

    distances = [float(fit.norms[norms].mean()) if len(fit.norms) else np.inf for fit in fits]
    losses = [np.inf if fit.losses is None else float(fit.losses.mean()) for fit in fits]

    def lower_loss(best: int, other: int) -> bool:
        ours, theirs = fits[best].losses, fits[other].losses
        if ours is None or theirs is None:
            return ours is not None
        return is_clearly_lower(ours, theirs)

    if min(losses) < 0.8 and (best := winner(losses, lower_loss)) is not None:
        return best, "lowest loss on the labelled images"
    if min(distances) < 0.5 and (best := winner(distances, lambda a, b: distances[a] < 0.6 * distances[b])) is not None:
        return best, "closest to the batch norms' stored statistics"
    best = int(np.argmin(losses))
    if losses[best] < min(0.8, 0.8 * losses[0]) and distances[best] == min(distances) < 0.8 * distances[0]:
        return best, "lowest loss, and closest to the batch norms' stored statistics"
    return None


def choose(readings: Sequence[Loaded], images: Source, norms: slice = slice(None)) -> tuple[int, str] | None:
    """Which reading the images speak for, and why. The first is the one to beat."""
    first = _measure(readings[0], images, IMAGES)
    if first.losses is None and not len(first.norms):
        return None
    fits = [first, *(_measure(reading, images, IMAGES) for reading in readings[1:])]
    if found := _clearly_best(fits, norms):
        return found
    losses = [np.inf if fit.losses is None else fit.losses.mean() for fit in fits]
    if min(losses) < 0.8 * losses[0] and images.count > IMAGES:  # A lead that more images may confirm.
        pair = (0, int(np.argmin(losses)))
        found = _clearly_best([_measure(readings[n], images, SECOND_LOOK) for n in pair], norms)
        return found and (pair[found[0]], found[1])
    return None
