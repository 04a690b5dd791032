"""The methods of the grad-cam package, at the layer and in the shape that the plan found."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnscope.engine.forward import Pass
from attnscope.engine.methods import branches
from attnscope.engine.several_inputs import Beside
from attnscope.engine.tracing.target_layers import TargetLayer

CLASSES = {
    name.lower().replace("_", ""): name
    for name in (
        "GradCAMPlusPlus", "HiResCAM", "XGradCAM", "LayerCAM", "GradCAMElementWise", "EigenCAM", "EigenGradCAM",
        "ScoreCAM", "AblationCAM", "KPCA_CAM", "ShapleyCAM", "FEM", "FinerCAM", "SegEigenCAM",
    )
}  # fmt: skip


class _StandIn(nn.Module):
    """Looks like a CNN with one layer. The package changes this model's mode and gradients, not the user's."""

    def __init__(self, done: Pass, target_layer: TargetLayer, beside: Beside) -> None:
        super().__init__()
        self.done, self.target_layer, self.beside, self.layer = done, target_layer, beside, nn.Identity()
        self.anchor = nn.Parameter(torch.ones(1, device=done.images.device))
        """Keeps gradients in the graph, for methods that differentiate twice, where the weights are frozen."""

    def forward(self, images: Tensor) -> Tensor:
        done, layout = self.done, self.target_layer.layout

        def through_layer(features: Tensor) -> Tensor:
            with torch._C.DisableTorchFunction():  # Another place may be counting the model's products.
                grid = layout.gather(features, len(images)).permute(0, 3, 1, 2).float().clone().requires_grad_()
                grid = (self.layer(grid) * self.anchor).permute(0, 2, 3, 1)
                return layout.put_back(features, grid.to(features.dtype))

        again = Pass(done.model, done.plan, done.task, done.weights, ())
        beside = tuple(x.expand(len(images), *x.shape[1:]) for x in self.beside)
        with ExitStack() as undo:
            undo.enter_context(self.target_layer.place.changing(done.model, through_layer))
            for place in self.target_layer.feeds:
                undo.enter_context(place.changing(done.model, Tensor.detach))
            scores = again.class_scores(images.to(done.images.dtype, copy=True), beside)[0]
        return scores if again.pixel_scores is None else again.pixel_scores


def _targets(name: str, done: Pass) -> list[Callable[[Tensor], Tensor]]:
    """For each image, the function from the stand-in's output to the score that is explained."""
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget, FinerWeightedTarget

    def over_pixels(target: int, is_won: Tensor, scores: Tensor) -> Tensor:
        return (scores[target] * is_won).sum()

    targets = done.targets.tolist()
    if done.pixel_scores is not None:
        winners = done.pixel_scores.argmax(1)
        return [partial(over_pixels, target, x == target) for target, x in zip(targets, winners, strict=True)]
    if name != "finercam":
        return list(map(ClassifierOutputTarget, targets))
    return [
        FinerWeightedTarget(target, [c for c in (row - row[target]).abs().argsort().tolist() if c != target][:3], 1)
        for target, row in zip(targets, done.task.class_scores(done.logits, torch), strict=True)
    ]


def _signed_map(name: str, done: Pass, target_layer: TargetLayer, rows: slice) -> np.ndarray:
    import pytorch_grad_cam

    model, raw = _StandIn(done, target_layer, tuple(x[rows] for x in done.beside)), []
    cam = getattr(pytorch_grad_cam, CLASSES[name])(model, [model.layer])
    inner = getattr(cam, "base_cam", cam)
    draw: Callable[..., np.ndarray] = inner.get_cam_image

    def keep(*args: Any, **kwargs: Any) -> np.ndarray:  # before the package stretches and enlarges it
        raw.append(draw(*args, **kwargs))
        return raw[-1]

    inner.get_cam_image = keep
    try:
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no second derivative.
            cam(done.images[rows], _targets(name, done)[rows])
    finally:
        inner.activations_and_grads.release()
    return np.nan_to_num(raw[0])


def compute(name: str, done: Pass) -> Tensor:
    # Some methods make batches of one image's copies, and the stand-in could not tell whose other inputs to add.
    parts = [slice(row, row + 1) for row in range(len(done.images))] if done.beside else [slice(None)]

    def signed_map(layer: TargetLayer) -> Tensor:
        return torch.as_tensor(np.concatenate([_signed_map(name, done, layer, rows) for rows in parts])).float()

    return branches.combined(done.plan, signed_map)
