"""The methods of the grad-cam package, at the layer and in the shape that the plan found."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnscope.engine.forward import Pass

CLASSES = {
    name.lower().replace("_", ""): name
    for name in (
        "GradCAMPlusPlus", "HiResCAM", "XGradCAM", "LayerCAM", "GradCAMElementWise", "EigenCAM", "EigenGradCAM",
        "ScoreCAM", "AblationCAM", "KPCA_CAM", "ShapleyCAM", "FEM", "FinerCAM", "SegEigenCAM",
    )
}  # fmt: skip


class _StandIn(nn.Module):
    """Looks like a CNN with one layer. The package changes this model's mode and gradients, not the user's."""

    def __init__(self, done: Pass) -> None:
        super().__init__()
        self.done, self.layer = done, nn.Identity()
        self.anchor = nn.Parameter(torch.ones(1, device=done.images.device))
        """Keeps gradients in the graph, for methods that differentiate twice, where the weights are frozen."""

    def forward(self, images: Tensor) -> Tensor:
        done, layout = self.done, self.done.target_layer.layout

        def through_layer(features: Tensor) -> Tensor:
            grid = layout.gather(features, len(images)).permute(0, 3, 1, 2).float().clone().requires_grad_()
            return layout.put_back(features, (self.layer(grid) * self.anchor).permute(0, 2, 3, 1).to(features.dtype))

        with done.at_target_layer(through_layer):
            return Pass(done.model, done.plan, done.task, done.weights, ()).class_scores(images.to(done.images.dtype))[
                0
            ]


def compute(name: str, done: Pass) -> Tensor:
    import pytorch_grad_cam
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget, FinerWeightedTarget

    model, raw = _StandIn(done), []
    cam = getattr(pytorch_grad_cam, CLASSES[name])(model, [model.layer])
    inner = getattr(cam, "base_cam", cam)
    draw: Callable[..., np.ndarray] = inner.get_cam_image

    def keep(*args: Any, **kwargs: Any) -> np.ndarray:  # before the package stretches and enlarges it
        raw.append(draw(*args, **kwargs))
        return raw[-1]

    inner.get_cam_image = keep
    targets = [ClassifierOutputTarget(target) for target in done.targets.tolist()]
    if name == "finercam":
        logits = done.task.class_scores(done.logits, torch)
        targets = [
            FinerWeightedTarget(target, [c for c in (row - row[target]).abs().argsort().tolist() if c != target][:3], 1)
            for target, row in zip(done.targets.tolist(), logits, strict=True)
        ]
    try:
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no second derivative.
            cam(done.images, targets)
    finally:
        inner.activations_and_grads.release()
    return torch.as_tensor(np.nan_to_num(raw[0]), dtype=torch.float32).relu()
