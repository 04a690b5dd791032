"""Noticing a loop that normalises its batches after the loader, where a Recorder cannot see it."""

import numpy as np
import torch

from attnscope.engine.inputs.source import Source
from attnscope.engine.runner import Engine
from attnscope.engine.several_inputs import stacked
from attnscope.intervals import is_clearly_lower
from attnscope.schema.preprocess import IMAGENET
from attnscope.schema.run_info import InputStatistics

IMAGES, FEWEST = 32, 8
CLEARLY = 0.7
"""The loss after a rescaling, over both the plain one and a blind guess's, below which the model was trained so."""


def _usual_rescalings(images: torch.Tensor, high: float) -> list[torch.Tensor]:
    unit = images / 255 if high > 20 else images
    mean, std = (torch.tensor(values[: images.shape[1]])[:, None, None] for values in IMAGENET)
    own = (unit - unit.mean((0, 2, 3), keepdim=True)) / unit.std((0, 2, 3), keepdim=True).clamp(min=1e-6)
    return [*([unit] if high > 20 else []), 2 * unit - 1, own, *([(unit - mean) / std] if images.shape[1] <= 3 else [])]


def fits_if_normalised(engine: Engine, probes: Source, seen: InputStatistics) -> bool:
    """Whether the model fits the training probes clearly better once they are normalised in a usual way."""
    if seen.low < 0 or engine.plan.logits is None:
        return False
    images, task = probes.balanced(IMAGES), engine.task
    labels = task.labels([image.sample.target for image in images])
    if (known := task.is_labelled(labels)).sum() < FEWEST:
        return False
    values, blind = torch.stack([image.values for image in images]), task.blind_loss(labels[known])
    beside = stacked([image.beside for image in images])

    def losses(inputs: torch.Tensor) -> np.ndarray:
        return np.nan_to_num(task.per_image(engine.logits(inputs, beside), labels)["metrics/loss"][known], nan=np.inf)

    if (plain := losses(values)).mean() < 0.1 * blind:
        return False
    best = min(map(losses, _usual_rescalings(values, seen.high)), key=np.mean)
    return bool(best.mean() < CLEARLY * min(plain.mean(), blind)) and is_clearly_lower(best, plain)
