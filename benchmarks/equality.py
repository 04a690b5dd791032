"""Grad-CAM and the grad-cam package's 14 other methods, against the package run by hand on other libraries' models.

python -m benchmarks.equality

The models are small and have random weights. Each one's layer is written out here.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytorch_grad_cam
import segmentation_models_pytorch as smp
import torch
import torchvision
import transformers
import vit_pytorch
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget, FinerWeightedTarget, SemanticSegmentationTarget
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import attnscope
from attnscope.engine.methods.package_cams import CLASSES
from benchmarks.printing import table
from tests.support import lively
from tests.test_outputs import TINY_VIT, Net

KINDS = {"gradcam": "GradCAM"} | CLASSES


def models() -> Iterator[tuple[str, nn.Module, str, int | None]]:
    """Each with its name, the layer that the package is given, and for tokens how many come before the grid."""
    zoo, four = torchvision.models, {"num_labels": 4}
    stages = [zoo.convnext.CNBlockConfig(8, 16, 1), zoo.convnext.CNBlockConfig(16, None, 1)]
    yield "torchvision ConvNeXt", zoo.ConvNeXt(stages, layer_scale=1.0, num_classes=4), "features", None
    vit = zoo.VisionTransformer(32, 8, 2, 2, 16, 16, num_classes=4)
    nn.init.normal_(vit.heads.head.weight)
    yield "torchvision ViT", vit, "encoder.layers.encoder_layer_1.ln_1", 1
    swin = zoo.SwinTransformer([4, 4], 8, [2, 1], [1, 2], [4, 4], num_classes=4)
    yield "torchvision Swin", swin, "permute", None
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VIT, **four, initializer_range=0.2))
    norm = [name for name, _ in vit.named_modules() if name.endswith("layernorm_before")][-1]
    yield "transformers ViT", vit, norm, 1
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], **four)
    yield "transformers ResNet", transformers.ResNetForImageClassification(config), "resnet.encoder.stages.1", None
    sizes: dict[str, Any] = {"hidden_sizes": [8, 16], "depths": [1, 1], "sr_ratios": [2, 1], "decoder_hidden_size": 8}
    config = transformers.SegformerConfig(num_encoder_blocks=2, initializer_range=0.2, **sizes, **four)
    yield "transformers SegFormer", transformers.SegformerForSemanticSegmentation(config), "decode_head.dropout", None
    sizes = {"image_size": 32, "patch_size": 8, "num_classes": 4, "dim": 16, "depth": 2, "heads": 2, "mlp_dim": 16}
    yield "vit-pytorch ViT", vit_pytorch.ViT(**sizes), "transformer.layers.1.0.norm", 1
    simple = vit_pytorch.SimpleViT(**sizes)
    yield "vit-pytorch SimpleViT", simple, "transformer", 0
    small: dict[str, Any] = {"encoder_name": "mobilenet_v2", "encoder_weights": None, "encoder_depth": 3, "classes": 4}
    yield "smp U-Net", smp.Unet(decoder_channels=(16, 8, 8), **small), "decoder", None
    yield (
        "smp FPN",
        smp.FPN(decoder_pyramid_channels=8, decoder_segmentation_channels=64, **small | {"encoder_depth": 5}),
        "decoder",
        None,
    )


def package_map(model: nn.Module, layer: str, prefix: int | None, kind: str, image: Tensor, target: int) -> np.ndarray:
    """On the feature grid, before the package enlarges and stretches it."""
    plain = Net(lambda net, x: getattr(output := net.inner(x), "logits", output), inner=model)
    scores, raw = plain(image)[0].detach(), []
    if scores.ndim == 3:
        explained = SemanticSegmentationTarget(target, (scores.argmax(0) == target).float().numpy())
    elif kind == "FinerCAM":
        explained = FinerWeightedTarget(target, (scores - scores[target]).abs().argsort()[1:4].tolist(), 1)
    else:
        explained = ClassifierOutputTarget(target)
    plain.grid = nn.Identity()

    def as_grid(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        """Not all of the package's methods work with a reshape_transform, so they get a layer that holds a grid."""
        if prefix is None:
            return plain.grid(output.contiguous().clone()).clone()
        grid = plain.grid(output[:, prefix:].mT.unflatten(2, (4, 4)).contiguous())
        # The product keeps the gradient from being a view, on which ShapleyCAM fails.
        return torch.cat([output[:, :prefix], (1.0 * grid).flatten(2).mT], 1)

    cam = getattr(pytorch_grad_cam, kind)(plain, [plain.grid])
    inner = getattr(cam, "base_cam", cam)
    draw = inner.get_cam_image
    inner.get_cam_image = lambda *args, **kwargs: raw.append(draw(*args, **kwargs)) or raw[-1]
    with sdpa_kernel(SDPBackend.MATH), model.get_submodule(layer).register_forward_hook(as_grid):
        cam(image, [explained])
    inner.activations_and_grads.release()
    return np.maximum(np.nan_to_num(raw[0]), 0)


def difference(model: nn.Module, layer: str, prefix: int | None, method: str) -> str:
    """The largest, as a share of the peak, on the first image whose map is not empty."""
    for image in torch.randn(8, 1, 3, 32, 32, generator=torch.Generator().manual_seed(0)):
        try:
            found = attnscope.capture(model, image, methods=[method])
        except attnscope.ModelError:
            return "refused"
        expected = package_map(model, layer, prefix, KINDS[method], image, int(found.arrays["targets"][0]))
        if expected.any() or found.maps[method].any():
            return f"{np.abs(found.maps[method] - expected).max() / expected.max():.0e}"
    return "both empty"


if __name__ == "__main__":
    torch.manual_seed(0)
    rows = []
    for name, model, *place in models():
        lively(model)
        rows.append([name, *(difference(model, *place, method) for method in KINDS)])
    table(["model", *KINDS], rows)
