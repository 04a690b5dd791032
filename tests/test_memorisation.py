"""Freezing gives what a model rewritten by hand does, and the layer that memorised is named."""

import copy

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score
from torch import nn
from torch.utils.data import TensorDataset

import attnscope
from attnscope.engine import guard
from attnscope.engine.branch_freezing import BranchFreezer
from attnscope.engine.freezing import Freezer
from attnscope.engine.runner import Engine
from tests.support import close, lively, resnet, vit


@torch.no_grad()
def by_hand(model, known, images, frozen):
    """A timm model's logits, with some heads' matrices replaced by their mean over `known`."""
    model, means = copy.deepcopy(model).eval(), {}

    def replace(name, matrices):
        if name not in means:
            means[name] = matrices.unflatten(0, (len(known), -1)).mean(0)
        else:
            matrices.unflatten(0, (len(images), -1))[:, :, frozen[name]] = means[name][:, frozen[name]]

    for name in frozen:
        model.get_submodule(name).fused_attn = False
        model.get_submodule(name).attn_drop.register_forward_hook(lambda _, __, out, name=name: replace(name, out))
    model(known)
    return model(images)


def frozen_logits(kind, model, known, images, frozen):
    with guard.borrowed(model):
        engine = Engine(model, tuple(images.shape[1:]), batch_size=2)
        engine.speed_up(images[:2], 1000)
        (freezer := kind(engine)).observe(known)
        return freezer.parts, freezer.logits(images, frozen)


def swin():
    shape = {"embed_dim": 8, "depths": (2,), "num_heads": (2,), "window_size": 2}
    model = lively(timm.models.SwinTransformer(32, 8, num_classes=4, **shape))
    nn.init.normal_(model.layers[0].blocks[1].attn.proj.weight)
    return model


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize(
    ("make", "frozen"),
    [(vit, {"blocks.0.attn": [1, 3], "blocks.2.attn": [0, 1, 2, 3]}), (swin, {"layers.0.blocks.1.attn": [1]})],
)
def test_frozen_heads_are_those_of_a_model_rewritten_by_hand(make, frozen, is_fused):
    model, known, images = make(), torch.randn(5, 3, 32, 32), torch.randn(3, 3, 32, 32)
    for module in model.modules():
        module.fused_attn = is_fused
    expected = by_hand(model, known, images, frozen)
    assert not torch.allclose(expected, model(images), atol=1e-3)
    close(frozen_logits(Freezer, model, known, images, frozen)[1], expected)


class ByEinsum(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head, self.mean = nn.Conv2d(3, 24, 8, 8), nn.Linear(8, 4), None

    def forward(self, images):
        query, key, value = self.embed(images).flatten(2).unflatten(1, (3, 2, 4)).unbind(1)
        self.weights = torch.einsum("bhcq,bhck->bqhk", query, key).softmax(-1)
        weights = self.weights if self.mean is None else self.mean.expand_as(self.weights)
        return self.head(torch.einsum("bqhk,bhck->bqhc", weights, value).flatten(2).relu().mean(1))


def test_attention_that_is_written_in_another_order_of_axes():
    model, known, images = ByEinsum(), torch.randn(5, 3, 32, 32), torch.randn(3, 3, 32, 32)
    found = frozen_logits(Freezer, model, known, images, {"model": [0, 1]})[1]
    model(known)
    model.mean = model.weights.mean(0)
    close(found, model(images))


@pytest.mark.parametrize(
    ("make", "stages", "frozen", "branch"),
    [
        (torchvision.models.resnet18, ["layer1", "layer2", "layer3", "layer4"], "layer2", "bn2"),
        (lambda: timm.create_model("test_convnext", ls_init_value=None), None, "stages.2.blocks", "mlp"),
    ],
)
def test_the_branches_of_a_frozen_stage_give_their_means(make, stages, frozen, branch):
    model, known, images = lively(make()), torch.randn(5, 3, 32, 32), torch.randn(3, 3, 32, 32)
    parts, found = frozen_logits(BranchFreezer, model, known, images, [frozen])
    assert list(parts) == stages if stages else len(parts) == 4
    means = {}

    def freeze(module, _, output):
        if module in means:
            return means[module].expand_as(output).clone()
        means[module] = output.mean(0)
        return output

    for block in model.get_submodule(frozen):
        block.get_submodule(branch).register_forward_hook(freeze)
    model(known)
    close(found, model(images))


def noise(count):
    return TensorDataset(torch.randn(count, 3, 32, 32), torch.arange(count) % 4)


def recorded(model, train, val):
    with attnscope.Recorder(model, "run", train, val, probes=4, quiet=True) as recorder:
        recorder.record(1)
    assert not recorder.failures
    return attnscope.diagnose("run")


def memorise(model, weights, images, steps):
    optimiser = torch.optim.Adam(weights, 0.02)
    for _ in range(steps):
        F.cross_entropy(model(images.tensors[0]), images.tensors[1]).backward()
        optimiser.step()
        model.zero_grad()


def test_the_layer_that_memorised_is_named_with_the_figures_of_a_plain_script(cli):
    model, train, val = vit(depth=3), noise(48), noise(40)
    nn.init.normal_(model.head.weight, std=0.5)
    nn.init.normal_(model.blocks[1].attn.proj.weight, std=0.1)
    weight = model.blocks[1].attn.qkv.weight
    with weight.register_hook(lambda gradient: gradient * (torch.arange(192) < 128)[:, None]):
        memorise(model, [weight], train, 40)
    found = recorded(model, train, val)

    def gap(frozen):
        answers = ((y, by_hand(model, train.tensors[0], x, frozen).argmax(1)) for x, y in (train.tensors, val.tensors))
        return np.subtract(*(balanced_accuracy_score(*pair) for pair in answers))

    expected = {f"blocks.{n}.attn": gap({}) - gap({f"blocks.{n}.attn": [0, 1, 2, 3]}) for n in range(3)}
    assert found.memorisation == pytest.approx(expected) and expected["blocks.1.attn"] > 0.4
    stored = attnscope.open_run("run").memorisation()
    assert stored.named[0] == "blocks.1.attn"
    by_head = [gap({}) - gap({"blocks.1.attn": [head]}) for head in range(4)]
    assert [x.memorisation.mean for x in stored.heads["blocks.1.attn"]] == pytest.approx(by_head)
    assert stored.whole.memorisation.mean == pytest.approx(gap({}) - gap(dict.fromkeys(expected, (0, 1, 2, 3))))
    assert "The difference sits in blocks.1.attn" in cli("diagnose", "run")[1]
    assert "not_local" in [finding.name for finding in found.findings]


def test_a_run_that_does_not_overfit_is_not_measured():
    assert recorded(resnet(), noise(32), noise(32)).memorisation == {}


def test_a_model_with_nothing_to_freeze_says_so():
    model, train = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.Flatten(), nn.Linear(128, 4)), noise(32)
    memorise(model, model.parameters(), train, 10)
    found = recorded(model, train, noise(32))
    assert not found.memorisation and "no attention, and no residual branch" in found.notes[0]


@given(st.integers(2, 5), st.integers(2, 5), st.booleans())
def test_locality_is_one_less_the_distance_over_that_of_uniform_attention(height, width, class_token):
    model = vit(img_size=(8 * height, 8 * width), depth=1, class_token=class_token, global_pool="avg")
    layer = attnscope.capture(model, torch.randn(2, 3, 8 * height, 8 * width)).layers["blocks.0.attn"]
    centres = [((y + 0.5) / height, (x + 0.5) / width) for y in range(height) for x in range(width)]
    np.testing.assert_allclose(layer.locality, 1 - layer.distance / cdist(centres, centres).mean(), atol=1e-5)


def test_uniform_attention_in_shifted_windows_has_no_locality():
    for name, parameter in (model := swin()).named_parameters():
        if ".attn." in name:
            nn.init.zeros_(parameter)
    for layer in attnscope.capture(model, torch.randn(2, 3, 32, 32)).layers.values():
        np.testing.assert_allclose(layer.locality, 0, atol=1e-5)


def other_vits():
    import transformers

    config = transformers.ViTConfig(
        image_size=32, patch_size=4, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    yield transformers.ViTForImageClassification(config)
    yield torchvision.models.VisionTransformer(32, 4, 1, 2, 32, 8)
    yield vit(patch_size=4, depth=1)


def test_mimetic_initialisation_makes_attention_local_and_draws_no_random_number():
    for model in other_vits():
        shapes, state = [x.shape for x in model.parameters()], torch.get_rng_state()
        attnscope.mimetic_init(model)
        assert torch.equal(state, torch.get_rng_state()) and shapes == [x.shape for x in model.parameters()]
        assert attnscope.capture(model, 0.1 * torch.randn(2, 3, 32, 32)).metrics["locality"].mean() > 0.1
    with pytest.raises(attnscope.ModelError, match="no attention layer"):
        attnscope.mimetic_init(resnet())


@pytest.mark.parametrize("shape", [(17, 1, 8), (1, 16, 8), (16, 8)])
def test_mimetic_initialisation_fills_a_table_of_positions_in_any_layout(shape):
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2))
    model.positional_embedding = nn.Parameter(torch.zeros(shape))
    attnscope.mimetic_init(model)
    table = model.positional_embedding.detach().squeeze()[-16:]
    assert sorted(torch.cdist(table, table)[5].argsort()[1:5].tolist()) == [1, 4, 6, 9]
