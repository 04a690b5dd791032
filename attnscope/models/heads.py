"""Heads that users put on a stock backbone, rebuilt from their weights alone."""

import re
from collections import defaultdict
from itertools import pairwise

from torch import nn

from attnscope.models.state_dicts import Weights

LAYER_WEIGHT = re.compile(r"(.*)\.(weight|bias|running_mean|running_var|num_batches_tracked)")


def _layers(weights: Weights) -> dict[str, Weights]:
    found: dict[str, Weights] = defaultdict(dict)
    for key, tensor in weights.items():
        match = LAYER_WEIGHT.fullmatch(key)
        found[match[1] if match else key][match[2] if match else ""] = tensor
    return found


def _layer(weights: Weights) -> nn.Module | None:
    weight = weights.get("weight")
    if weight is None or weight.ndim > 2:
        return None
    if weight.ndim == 2:
        layer: nn.Module = nn.Linear(weight.shape[1], len(weight), bias="bias" in weights)
    else:
        layer = nn.BatchNorm1d(len(weight)) if "running_mean" in weights else nn.LayerNorm(len(weight))
    try:
        layer.load_state_dict({key: x.float() if x.is_floating_point() else x for key, x in weights.items()})
    except RuntimeError:
        return None
    return layer


def rebuilt(weights: Weights) -> nn.Sequential | None:
    """The linear layers and norms of `weights` in their order, if each feeds the next.

    A state dict does not hold activations. Nearly all such heads have a ReLU between two linear layers, so this has.
    """
    layers = [_layer(part) for part in _layers(weights).values()]
    linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
    if None in layers or not linear or any(a.out_features != b.in_features for a, b in pairwise(linear)):
        return None
    steps: list[nn.Module] = []
    for layer in filter(None, layers):
        steps += [nn.ReLU(), layer] if layer in linear[1:] else [layer]
    return nn.Sequential(*steps).eval()


def is_guessed(head: nn.Module) -> bool:
    return any(isinstance(module, nn.ReLU) for module in head.modules())
