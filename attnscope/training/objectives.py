"""What `train` minimises for each task, and how it keeps rare classes from being ignored."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from attnscope.errors import ModelError
from attnscope.schema.train_config import TrainConfig
from attnscope.tasks import Task

IMBALANCE = 1.5
"""Classes are balanced where the largest has more than this many times the images of the smallest."""
MOST_POSITIVE_WEIGHT = 50.0


class Objective:
    """Cross-entropy over one class for each image. Rare classes are drawn as often as common ones."""

    def __init__(self, task: Task, labels: np.ndarray, config: TrainConfig) -> None:
        self.task, self.labels, self.config = task, labels, config

    @property
    def is_balancing(self) -> bool:
        counts = np.unique(self.labels, return_counts=True)[1]
        return bool(self.config.balance and counts.max() > IMBALANCE * counts.min())

    def epoch_rows(self, seed: int) -> list[int]:
        """As many rows as there are images. Within a class, each is taken before any is taken again."""
        if not self.is_balancing or self.labels.ndim > 1:
            return list(range(len(self.labels)))
        random, classes = np.random.default_rng(seed % 2**32), np.unique(self.labels)
        each = -(-len(self.labels) // len(classes))
        rows = [np.resize(random.permutation(np.flatnonzero(self.labels == label)), each) for label in classes]
        return random.permutation(np.concatenate(rows))[: len(self.labels)].tolist()

    def targets(self, labels: Tensor) -> Tensor:
        return labels.long()

    def as_rows(self, targets: Tensor) -> Tensor:
        """[image, output], which can be mixed."""
        return targets if targets.ndim > 1 else F.one_hot(targets, self.task.outputs).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets, label_smoothing=self.config.smoothing)

    def attached(self, model: nn.Module) -> AbstractContextManager[Any]:
        """Inside, the model answers as its checkpoints will."""
        return nullcontext()

    def final_weights(self, model: nn.Module) -> dict[str, Tensor]:
        """Those weights that a checkpoint has in place of the model's own."""
        return {}


class OneLogit(Objective):
    @override
    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()[:, None]

    @override
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        smoothed = targets * (1 - self.config.smoothing) + self.config.smoothing / 2
        return F.binary_cross_entropy_with_logits(outputs, smoothed)


class SeveralLabels(Objective):
    """A label's images weigh as much as those without it. Labels are not smoothed, which would swamp a rare one."""

    @property
    @override
    def is_balancing(self) -> bool:
        return self.config.balance

    @override
    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()

    @override
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        ratios = (self.labels == 0).sum(0).clip(1) / (self.labels == 1).sum(0).clip(1)
        weights = (
            targets.new_tensor(ratios.clip(1 / MOST_POSITIVE_WEIGHT, MOST_POSITIVE_WEIGHT))
            if self.is_balancing
            else None
        )
        losses = F.binary_cross_entropy_with_logits(outputs, targets.nan_to_num(), pos_weight=weights, reduction="none")
        return (losses * targets.isfinite()).mean()


class Values(Objective):
    """The network learns standardised values. Its checkpoints have the labels' unit folded into the last layer."""

    def __init__(self, task: Task, labels: np.ndarray, config: TrainConfig) -> None:
        super().__init__(task, labels, config)
        rows = labels.reshape(len(labels), -1)
        self._mean, self._std = torch.tensor(rows.mean(0)).float(), torch.tensor(rows.std(0).clip(1e-12)).float()

    @property
    @override
    def is_balancing(self) -> bool:
        return False

    @override
    def targets(self, labels: Tensor) -> Tensor:
        return labels.float().reshape(len(labels), -1)

    @override
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ((outputs - targets) / self._std.to(targets.device)).square().mean()

    @override
    def attached(self, model: nn.Module) -> AbstractContextManager[Any]:
        def in_unit(values: Tensor) -> Tensor:
            return values.float() * self._std.to(values.device) + self._mean.to(values.device)

        self.final_weights(model)
        return model.register_forward_hook(lambda module, inputs, output: tree_map(in_unit, output))

    @override
    def final_weights(self, model: nn.Module) -> dict[str, Tensor]:
        heads = model.get_classifier() if hasattr(model, "get_classifier") else getattr(model, "head", None)  # type: ignore[operator]
        heads = heads if isinstance(heads, tuple) else (heads,)
        if not all(isinstance(head, nn.Linear | nn.Conv2d) and head.bias is not None for head in heads):
            raise ModelError("This model does not end in a plain linear layer, which regression needs. Choose another.")
        found = {}
        for name, head in model.named_modules():
            if any(head is own for own in heads):
                found[f"{name}.weight"] = (
                    (head.weight.detach().cpu().movedim(0, -1) * self._std).movedim(-1, 0).contiguous()
                )
                found[f"{name}.bias"] = head.bias.detach().cpu() * self._std + self._mean
        return found


OBJECTIVES = {"multiclass": Objective, "binary": OneLogit, "multilabel": SeveralLabels, "regression": Values}
