"""Asking the user's images which of several readings of a checkpoint is the true one."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from attnscope.data.class_order import label_orders
from attnscope.engine import guard
from attnscope.engine.inputs.source import Source
from attnscope.engine.tracing import model_output
from attnscope.intervals import is_clearly_lower
from attnscope.models.loaded import Loaded
from attnscope.tasks import task_for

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
            logits = model_output.tensors(
                model_output.call(loaded.model, torch.stack([item.values for item in items]))
            )[0]
        except (RuntimeError, AssertionError, ValueError):  # The model does not take this size.
            return Fit(None, np.zeros(0))
    if logits.ndim != 2:
        return Fit(None, np.array(distances))
    task = task_for(logits.shape[1])(logits.shape[1])
    options = []
    for order in label_orders(images.manifest.target_names, loaded.classes, task.class_count):
        labels = replace(task, class_order=order).labels([item.sample.target for item in items])
        losses = task.per_image(logits.float().numpy(), labels)["metrics/loss"][task.is_labelled(labels)]
        options += [losses.astype(float) / task.blind_loss(labels)] if len(losses) >= 4 else []
    return Fit(min(options, key=sum, default=None), np.array(distances))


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
    if min(losses) < 0.8 * losses[0] and len(images) > IMAGES:  # A lead that more images may confirm.
        pair = (0, int(np.argmin(losses)))
        found = _clearly_best([_measure(readings[n], images, SECOND_LOOK) for n in pair], norms)
        return found and (pair[found[0]], found[1])
    return None
