"""Stability across views of the same image."""

from itertools import batched

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.engine.runner import Engine
from attnscope.engine.several_inputs import Beside
from attnscope.intervals import finite_mean
from attnscope.metrics.stability import across_views
from attnscope.schema.image_table import Arrays, under

# In units of each image's own deviation, so that they mean the same under any normalisation.
BRIGHTER, NOISE = 0.25, 0.1
VIEWS = 4


def view_stability(engine: Engine, images: Tensor, maps: Arrays, targets: Tensor | None, beside: Beside = ()) -> Arrays:
    """[image] by metric name: the mean over a flip, a shift by one cell, brightening and noise."""
    # One cell of the coarsest map, which is a whole number of cells of the others wherever their grids nest.
    cells = min(heat.shape[2] for heat in maps.values())
    pixels = max(round(images.shape[3] / cells), 1)
    deviation = images.std((1, 2, 3), keepdim=True)
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    views = {
        "flip": lambda: images.flip(3),
        "shift": lambda: F.pad(images, (pixels, 0, 0, 0), "reflect")[..., :-pixels],
        "brightness": lambda: images + BRIGHTER * deviation,
        "noise": lambda: images + NOISE * deviation * noise,
    }
    names = [view for view in views if view != "shift" or cells > 1]
    scores: dict[str, list[np.ndarray]] = {method: [] for method in maps}
    together = max(engine.batch_size // len(images), 1)
    for group in batched(names, together):
        batch = torch.cat([views[view]() for view in group])
        classes = None if targets is None else targets.repeat(len(group))
        others = tuple(torch.cat([x] * len(group)) for x in beside)
        for method, found in under(
            engine.start(batch, classes, list(maps), layers=False, beside=others)(), "maps"
        ).items():
            for view, seen in zip(group, np.split(found, len(group)), strict=True):
                heat, shift = maps[method], max(round(seen.shape[2] / cells), 1)
                if view == "shift":
                    heat, seen = heat[..., :-shift], seen[..., shift:]
                scores[method].append(across_views(heat, seen[..., ::-1] if view == "flip" else seen))
    return {f"{method}.view_stability": finite_mean(np.stack(values), 0) for method, values in scores.items()}
