"""Deletion and insertion (Petsiuk et al., 2018): does the prediction rest on what a map points at?"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.engine.runner import Engine
from attnscope.engine.several_inputs import Beside
from attnscope.schema.image_table import Arrays

STEPS = 10
PASSES = 2 * (STEPS - 1)
"""For each image and map."""


def faithfulness(
    engine: Engine, images: Tensor, maps: Arrays, targets: Tensor, tick: Callable[[int], None], beside: Beside = ()
) -> Arrays:
    """[image] by metric name, for each map and for a random order on the first map's grid."""
    generator = torch.Generator().manual_seed(0)
    blank = images.mean((2, 3), keepdim=True).expand_as(images)

    def probability(batch: Tensor) -> np.ndarray:
        return engine.task.strength(engine.logits(batch, beside))[np.arange(len(batch)), targets.numpy()]

    whole, nothing, found = probability(images), probability(blank), {}
    for method, heat in (maps | {"random": np.ones_like(next(iter(maps.values())))}).items():
        cells = torch.as_tensor(heat).flatten(1)
        shuffled = torch.rand(cells.shape, generator=generator).argsort(1)  # so that ties favour no corner
        order = shuffled.gather(1, cells.gather(1, shuffled).argsort(dim=1, descending=True, stable=True))
        ranks = (order.argsort(1) + 0.5) / cells.shape[1]
        ranks = F.interpolate(ranks.view(len(heat), 1, *heat.shape[1:]), images.shape[2:], mode="nearest-exact")
        for name, top, rest in (("deletion", blank, images), ("insertion", images, blank)):
            curve = [probability(torch.where(ranks < step / STEPS, top, rest)) for step in range(1, STEPS)]
            area = (np.sum(curve, 0) + (whole + nothing) / 2) / STEPS
            found[f"{method}.{name}"] = np.where(heat.sum((1, 2)) > 0, area, np.nan)
            tick(len(images) * (STEPS - 1))
    return found
