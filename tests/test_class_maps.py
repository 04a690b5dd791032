"""Maps that explain a class, against the papers' formulas and the grad-cam package."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

import attnscope
from attnscope.engine.methods.package_cams import CLASSES
from tests import references
from tests.support import SAMPLES, close, lively, resnet, vit


@pytest.mark.parametrize("method", ["chefer", "legrad"])
def test_transformer_methods_follow_their_formulas(method):
    model, images = vit(), torch.randn(3, 3, 32, 32)
    found = attnscope.capture(model, images, methods=[method], target=2)
    close(found.maps[method], getattr(references, method)(model, images, 2).view(3, 4, 4))


def test_methods_do_not_disturb_each_other():
    model, images, methods = vit(), torch.randn(2, 3, 32, 32), ["gradcam", "chefer", "legrad", "hirescam"]
    together = attnscope.capture(model, images, methods=methods)
    for method in methods:
        close(together.maps[method], attnscope.capture(model, images, methods=[method]).maps[method])


@pytest.mark.parametrize(
    ("make", "layer", "reshape"),
    [
        (resnet, "layer4", None),
        (lambda: lively(torchvision.models.resnet18(num_classes=4)), "layer4", None),
        (vit, "blocks.3.norm1", references.tokens_to_grid),
        (lambda: lively(timm.create_model("hybrid_mini", img_size=32)), "norm", lambda x: x.mT.unflatten(2, (8, 8))),
    ],
)
def test_gradcam_equals_the_packages(make, layer, reshape):
    model, images = make(), torch.randn(3, 3, 32, 32)
    if isinstance(model, torchvision.models.ResNet):
        images = torch.randn(3, 3, 64, 96)
    found = attnscope.capture(model, images, methods=["gradcam"])
    close(found.maps["gradcam"], references.package_cam(model, layer, images, reshape=reshape))


@pytest.mark.parametrize("method", ["hirescam", "gradcamplusplus", "layercam", "xgradcam"])
def test_the_packages_other_methods_get_their_layer_and_shape(method):
    images = torch.randn(2, 3, 32, 32)
    for model, layer, reshape in ((resnet(), "layer4", None), (vit(), "blocks.3.norm1", references.tokens_to_grid)):
        expected = references.package_cam(model, layer, images, CLASSES[method], reshape)
        close(attnscope.capture(model, images, methods=[method]).maps[method], expected, 2e-3)


@pytest.mark.parametrize("method", CLASSES)
def test_every_package_method_runs_on_both_families(method):
    for model in (resnet(), vit(depth=2)):
        heat = attnscope.capture(model, torch.randn(2, 3, 32, 32), methods=[method]).maps[method]
        assert heat.shape == (2, 4, 4)
        assert np.isfinite(heat).all()
        assert all(parameter.grad is None for parameter in model.parameters())


def test_one_logit_explains_the_predicted_side():
    model, images = resnet(num_classes=1), torch.randn(6, 3, 32, 32)
    model.fc.bias.data -= model(images).mean().item()
    twin = resnet(num_classes=2)
    twin.load_state_dict(model.state_dict() | {f"fc.{k}": torch.cat([-v, v]) for k, v in model.fc.state_dict().items()})
    found = attnscope.capture(model, images)
    assert set(found.arrays["predicted"]) == {0, 1}
    close(found.maps["gradcam"], references.package_cam(twin, "layer4", images))


class Wrapped(nn.Module):
    def __init__(self, model, wrap):
        super().__init__()
        self.model, self.wrap = model, wrap

    def forward(self, images):
        features = self.model.forward_features(images)
        return self.wrap(self.model.forward_head(features), features.mean((2, 3)))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits, features: {"embedding": features, "logits": logits},
        lambda logits, features: (features, logits),
        lambda logits, features: logits.softmax(1),
        lambda logits, features: logits.log_softmax(1),
    ],
)
def test_logits_are_found_in_any_output(wrap):
    model, images = resnet(), torch.randn(2, 3, 32, 32)
    found = attnscope.capture(Wrapped(model, wrap), images)
    close(found.logits, model(images))
    close(found.maps["gradcam"], references.package_cam(model, "layer4", images))


def test_no_head_gives_attention_only():
    model, images = vit(num_classes=0), torch.randn(2, 3, 32, 32)
    found = attnscope.capture(model, images)
    assert (found.logits, list(found.maps)) == (None, ["rollout"])
    with pytest.raises(attnscope.ModelError, match="no classification head"):
        attnscope.capture(model, images, methods=["gradcam"])


def test_a_map_with_no_positive_part_is_marked_empty_and_left_out():
    model = resnet()
    model.fc.weight.data[0] = -1
    found = attnscope.capture(model, torch.randn(4, 3, 32, 32), target=[0, 0, 1, 1])
    assert not found.maps["gradcam"][:2].any()
    assert found.metrics["gradcam.empty"][:2].all()
    assert np.isnan(found.metrics["gradcam.concentration"][:2]).all()


def test_an_in_place_relu_does_not_overwrite_the_features():
    def make(inplace):
        torch.manual_seed(0)
        layers = (nn.Conv2d(3, 8, 4, 4), nn.ReLU(inplace), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
        return nn.Sequential(*layers)

    images = torch.randn(2, 3, 16, 16)
    close(attnscope.capture(make(True), images).maps["gradcam"], references.package_cam(make(False), "1", images))


def test_targets_by_name_and_by_label():
    model = attnscope.load_model(SAMPLES / "ckpt.pt")
    assert set(attnscope.capture(model, SAMPLES / "images/dent", target="Stain").arrays["targets"]) == {3}
    found = attnscope.capture(model, SAMPLES / "images", target="label")
    assert (found.arrays["targets"] == found.labels).all()
    for wrong in ("rust", 4, [0, 1]):
        with pytest.raises(attnscope.InputError):
            attnscope.capture(model, SAMPLES / "images", target=wrong)


def test_the_sample_model_finds_the_defects_and_faithfulness_says_so():
    found = attnscope.capture(SAMPLES / "ckpt.pt", SAMPLES / "images", masks=SAMPLES / "masks")
    assert found.metrics["correct"].mean() > 0.95
    assert np.nanmean(found.metrics["rollout.mask_peak"]) > 0.8 > 0.05 > np.nanmean(found.metrics["rollout.mask_area"])
    files = sorted((SAMPLES / "images/dent").iterdir())[:4]
    scores = attnscope.capture(SAMPLES / "ckpt.pt", files, methods=["chefer"], faithfulness=True).metrics
    assert scores["chefer.deletion"].mean() < scores["random.deletion"].mean() - 0.2
    assert scores["chefer.insertion"].mean() > scores["random.insertion"].mean()
