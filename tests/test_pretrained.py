"""The same checks on real weights and real photos."""

import copy

import numpy as np
import pytest
import timm
import torch
from scipy.stats import spearmanr

import attnscope
from tests import references
from tests.support import close, fetched, photos

VIT, RESNET = "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "resnet18.a1_in1k"


def prepared(name):
    model = fetched(timm.create_model, name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, torch.stack([transform(photo) for photo in photos()])


def test_attention_and_metrics_from_photos_equal_the_unfused_model_and_scipy():
    model, images = prepared(VIT)
    found = attnscope.capture(VIT, photos(), full_attention=True, methods=["gradcam", "chefer", "legrad"], target=985)
    logits, matrices, _ = references.unfused(model, images)
    close(found.logits, logits)
    assert found.classes[985] == "daisy"
    for name, matrix in matrices.items():
        np.testing.assert_allclose(found.layers[name].attention, matrix.detach(), rtol=0, atol=1e-4)
        for metric, expected in references.head_metrics(matrix.detach().double().numpy()).items():
            close(getattr(found.layers[name], metric), expected)
    close(found.maps["rollout"], references.rollout(list(matrices.values()))[:, 0, 1:].view(2, 14, 14))
    for method in ("chefer", "legrad"):
        close(found.maps[method], getattr(references, method)(model, images, 985).view(2, 14, 14), 1e-3)


@pytest.mark.parametrize(
    ("name", "layer", "reshape"), [(RESNET, "layer4", None), (VIT, "blocks.11.norm1", references.tokens_to_grid)]
)
def test_gradcam_equals_the_packages_on_the_fast_path_too(name, layer, reshape):
    model, images = prepared(name)
    found = attnscope.capture(model, images.repeat(12, 1, 1, 1), methods=["gradcam"])
    close(found.maps["gradcam"][:2], references.package_cam(model, layer, images, reshape=reshape), 1e-3)


def test_class_maps_change_when_the_weights_are_randomised():
    model, images = prepared(VIT)
    blank = copy.deepcopy(model)
    blank.init_weights()
    methods = ["gradcam", "chefer", "legrad"]
    trained, random = (attnscope.capture(m, images[1:], methods=methods, target=985).maps for m in (model, blank))
    for method in methods:
        assert abs(spearmanr(trained[method].ravel(), random[method].ravel()).statistic) < 0.6


def test_a_hub_name_is_read_as_its_own_processor_reads_it():
    import transformers

    name = "facebook/dinov2-small"
    model = fetched(transformers.AutoModel.from_pretrained, name, attn_implementation="eager")
    square = [photos()[0].crop((0, 0, 400, 400))]
    images = transformers.AutoImageProcessor.from_pretrained(name)(square, return_tensors="pt")["pixel_values"]
    read = attnscope.load_model(name).preprocess
    close(read.normalise(read.pixels(square)), images[0], 0.03)  # Its resize rounds otherwise than Pillow's.
    layers = attnscope.capture(name, images).layers.values()
    for layer, matrix in zip(layers, model(images, output_attentions=True).attentions, strict=True):
        close(layer.maps, matrix[:, :, 0, 1:].view(1, 6, 16, 16), 1e-3)
