"""Which of a model's outputs each of the user's class names stands for."""

from collections.abc import Sequence

import numpy as np
import torch

from attnscope.engine.runner import Engine
from attnscope.engine.sources import Source
from attnscope.images.labels import label_orders
from attnscope.metrics.outputs import is_clearly_lower, log_probabilities

IMAGES = 64


def _learned(engine: Engine, source: Source, usual: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    items = [item for item in source.balanced(IMAGES) if item.group in usual]
    if len(items) < 2:
        return usual
    logits = engine.start(torch.stack([item.values for item in items]), names=(), layers=False)()["logits"]
    chances = log_probabilities(logits)
    losses = (-chances[np.arange(len(items)), [order[item.group] for item in items]] for order in (other, usual))
    return other if is_clearly_lower(*losses) else usual


def match(
    engine: Engine, source: Source, groups: Sequence[str], declared: Sequence[str]
) -> tuple[list[str], dict[str, int]]:
    """The outputs' names, where all are known, and the output of each of `groups` that can be placed."""
    outputs = engine.plan.outputs
    classes = list(declared) if len(declared) == outputs else []
    if engine.plan.logits is None:
        return classes, {}
    labels, *others = label_orders(groups, classes, outputs)
    labels = _learned(engine, source, labels, *others) if others else labels
    return classes or (sorted(labels, key=labels.__getitem__) if len(labels) == outputs else []), labels
