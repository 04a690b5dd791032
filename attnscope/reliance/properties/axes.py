"""The direction in which a measure of whole images tells some classes from the others."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attnscope.reliance.examples import Examples


@dataclass(frozen=True)
class Axis:
    """The direction in which a class's measures differ from the others'."""

    label: int
    step: Tensor
    """[value]: from the others' mean to the class's."""
    weights: Tensor
    """[value]: what makes one number of a measure, such that `step` adds 1."""
    threshold: float
    accuracy: float
    sharers: tuple[int, ...]
    """The classes that are on its side of the threshold."""

    def sides(self, examples: Examples) -> np.ndarray:
        """[image]: 1 for those of its classes, and 0 for those that lack them."""
        return examples.merged(self.label, self.sharers).membership[:, self.label]


def accuracy(own: Tensor, others: Tensor, thresholds: Tensor) -> Tensor:
    return ((own[:, None] > thresholds).float().mean(0) + (others[:, None] <= thresholds).float().mean(0)) / 2


def of(measures: Tensor, examples: Examples, label: int, sharers: tuple[int, ...] = ()) -> Axis | None:
    own, others = (measures[examples.merged(label, sharers).membership[:, label] == side] for side in (1, 0))
    step = own.mean(0) - others.mean(0)
    if len(others) < 2 or not step.norm() > 1e-4:
        return None
    within = torch.atleast_2d(own.T.cov() + others.T.cov())
    weights = torch.linalg.solve(within + (0.03 * within.diag() + 1e-3 * within.trace() + 1e-9).diag(), step)
    weights /= weights @ step
    ranked = (torch.cat([own, others]) @ weights).sort().values
    accuracies = accuracy(own @ weights, others @ weights, thresholds := (ranked[1:] + ranked[:-1]) / 2)
    return Axis(label, step, weights, float(thresholds[accuracies.argmax()]), float(accuracies.max()), sharers)


def _most_accurate(axes: Iterable[Axis | None]) -> Axis | None:
    return max(filter(None, axes), key=lambda x: round(x.accuracy, 4), default=None)


def best(measures: Tensor, examples: Examples, labels: list[int]) -> Axis | None:
    """Of one class, or of up to half of the classes if those that lie furthest along its axis are told better."""
    if not (single := _most_accurate(of(measures, examples, label) for label in labels)):
        return None
    if examples.is_multi_label:
        return single
    values = measures @ single.weights
    first, *rest = sorted(labels, key=lambda label: -values[examples.rows_of(label)].median())
    groups = (of(measures, examples, first, tuple(rest[:count])) for count in range(1, len(labels) // 2))
    return _most_accurate([single, *groups])
