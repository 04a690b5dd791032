"""Heads, probabilities and inputs as people write them."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import attnscope
from tests.references import signed_cam
from tests.support import close, vit
from tests.test_outputs import Net, equals_gradcam, noise, trunk


def with_ending(ending):
    """`ending` gets the net, its last grid and that grid's mean."""
    return Net(
        lambda net, x: ending(net, grid := net.body(x), grid.mean((2, 3))),
        body=trunk(),
        head=nn.Linear(16, 6),
        other=nn.Linear(16, 6),
        after=nn.Linear(6, 2),
        told=nn.Linear(22, 2),
        gate=nn.Linear(16, 1),
        wider=nn.Linear(6, 9),
        square=nn.Linear(16, 16),
        conv=nn.Conv2d(16, 6, 1),
        spot=nn.Conv2d(16, 1, 1),
        batch_norm=nn.BatchNorm2d(6),
        norm=nn.LayerNorm(16),
        drop=nn.Dropout(),
        prototypes=nn.Parameter(torch.randn(20, 16)),
    )


def distances(net, pooled):
    return -(net.norm(pooled)[:, None] - net.prototypes).norm(dim=2)


def attended(net, grid, pooled):
    tokens = grid.flatten(2).mT
    weights = net.gate(tokens).softmax(1)
    return net.head((weights * tokens).sum(1)), weights[..., 0]


TWO_HEADS = {
    "one is told the other": lambda net, f, p: (y := net.head(p), net.told(torch.cat([p, y], 1))),
    "one reads probabilities": lambda net, f, p: (y := net.head(p), net.after(y.softmax(1))),
    "fine to coarse": lambda net, f, p: (y := net.head(p), net.after(y)),
    "coarse times fine": lambda net, f, p: (y := net.gate(p).sigmoid(), y * net.head(p).softmax(1)),
    "a mask beside": lambda net, f, p: (net.head(p), net.spot(f).sigmoid()),
    "named chain": lambda net, f, p: {"fine_logits": (y := net.head(p)), "coarse_logits": net.after(y)},
    "prototypes": lambda net, f, p: (distances(net, p), net.gate(p)),
    "ends in a norm": lambda net, f, p: (net.batch_norm(net.conv(f)).mean((2, 3)), net.gate(p)),
    "rows of scores": lambda net, f, p: (net.head(p).view(-1, 2, 3), net.gate(p)),
    "activated pixels": lambda net, f, p: (net.conv(f).relu(), net.gate(p)),
    "a name like a feature's": lambda net, f, p: {"has_pool": net.head(p), "roof": net.other(p)},
    "cut from one layer": lambda net, f, p: ((y := net.head(p))[:, :2], y[:, 2:].sigmoid()),
}
ONE_HEAD = {
    "prototypes": (0, lambda net, f, p: (distances(net, p), p)),
    "confidence": (0, lambda net, f, p: (y := net.head(p), y.softmax(1).amax(1), (y / 2).softmax(1))),
    "class maps": (1, lambda net, f, p: (y := net.conv(f), y.mean((2, 3)))),
    "a narrower embedding": (0, lambda net, f, p: (net.wider(z := net.head(p)), z)),
    "a gate on cells": (0, lambda net, f, p: (net.head((f * (g := net.spot(f).sigmoid())).mean((2, 3))), g)),
    "pooling by a map": (0, lambda net, f, p: (net.head(torch.einsum("icyx,ikyx->ic", f, g := net.spot(f))), g)),
    "a gate on channels": (0, lambda net, f, p: (net.head(p * (g := net.square(p).sigmoid())), g)),
    "pooling weights": (0, attended),
    "pooled_logits": ("pooled_logits", lambda net, f, p: {"pooled_logits": net.head(p)}),
    "features called out": ("y", lambda net, f, p: {"out": p, "y": net.head(p)}),
    "a grid called out": ("y", lambda net, f, p: {"out": f, "y": net.head(p)}),
}


@pytest.mark.parametrize("name", TWO_HEADS)
def test_a_second_head_of_any_make_is_not_passed_over(name):
    with pytest.raises(attnscope.InputError, match="several heads"):
        attnscope.capture(with_ending(TWO_HEADS[name]), noise())


@pytest.mark.parametrize("name", ONE_HEAD)
def test_what_comes_with_one_head_is_no_second(name):
    key, ending = ONE_HEAD[name]
    model, images = with_ending(ending), noise()
    found = attnscope.capture(model, images)
    close(found.logits, model(images)[key])
    assert not found.notes


def test_attention_matrices_in_the_output_are_no_segmentation():
    def run(net, images):
        tokens = net.body(images).flatten(2).mT
        mixed, matrices = net.mix(tokens, tokens, tokens, average_attn_weights=False)
        return net.head(mixed.mean(1)), matrices, matrices[:, :, 0].mean(1)

    model, images = with_ending(None), noise()
    model.run, model.mix = run, nn.MultiheadAttention(16, 2, batch_first=True)
    close(attnscope.capture(model, images).logits, model(images)[0])
    model.head = nn.LayerNorm(16)
    assert attnscope.capture(model, images).logits is None


def test_probabilities_are_not_squashed_again():
    model, images = with_ending(lambda net, f, p: net.head(p)), noise()
    found = attnscope.capture(model, images, output=lambda y: y.softmax(1))
    close(found.logits, model(images).log_softmax(1))
    model = with_ending(lambda net, f, p: net.head(p).softmax(1)[:, 1])
    close(attnscope.capture(model, images).logits[:, 0], model(images).logit())
    model = with_ending(lambda net, f, p: ((y := net.conv(f)[:, :1]) - y.mean((2, 3), keepdim=True)).sigmoid())
    found = attnscope.capture(model, images, output=lambda y: y[:, :, :4])
    close(found.logits[:, 1], (model(images)[:, :, :4] > 0.5).float().mean((1, 2, 3)))


def test_a_grid_that_dropout_hands_to_one_of_its_readers_is_taken_whole():
    model, images = with_ending(lambda net, f, p: 0), noise()
    model.run = lambda net, x: net.head(net.drop(f := net.body(x)).mean((2, 3))) + net.other(f.amax((2, 3)))
    equals_gradcam(attnscope.capture(model, images), signed_cam(partial(model, images), model.body))


def test_a_spatial_transformers_locator_is_not_mapped_in_its_trunks_place():
    def run(net, images):
        moves = net.head(net.locator(images).mean((2, 3))).view(-1, 2, 3)
        moved = F.grid_sample(images, F.affine_grid(moves, images.shape, False), align_corners=False)
        return net.other(net.body(moved).mean((2, 3)))

    model = with_ending(None)
    model.run, model.locator = run, trunk()
    with pytest.raises(attnscope.ModelError, match="no layer holds features on a grid"):
        attnscope.capture(model, noise(), methods=["gradcam"])


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = trunk(), nn.Linear(16, 1)

    def forward(self, image):
        return self.head(self.body(image).mean((2, 3)))


class WithLoss(Plain):
    def forward(self, image, labels=None):
        return super().forward(image) if labels is None else F.mse_loss(super().forward(image), labels)


class MayTakeTable(Plain):
    def forward(self, image, table=None):
        return super().forward(image) + (0 if table is None else table.sum(1, keepdim=True))


@pytest.mark.parametrize("kind", [Plain, WithLoss])
def test_whole_float_targets_are_no_input(kind):
    values = torch.rand(3)
    close(attnscope.capture(kind(), (noise(), values)).labels, values)


def test_an_optional_input_is_given_or_asked_about():
    model, parts = MayTakeTable(), (noise(), torch.randn(3, 2), torch.tensor([0, 1, 0]))
    close(attnscope.capture(model, parts).logits, model(*parts[:2]))
    for columns in (parts, parts[:2], (parts[0], parts[2], parts[1]), (parts[0], parts[1][:, 0], parts[2])):
        for items in (TensorDataset(*columns), DataLoader(list(zip(*columns, strict=True)))):
            with pytest.raises(attnscope.InputError, match=r"\(\(image, table\), label\) if they do"):
                attnscope.capture(model, items)
    with_index = TensorDataset(parts[0], parts[2], torch.arange(3))
    close(attnscope.capture(model, with_index).logits, model(parts[0]))


def test_float_targets_are_not_taken_for_a_librarys_optional_input():
    model, parts = vit(num_classes=3), (noise(), torch.eye(3), torch.arange(3))
    for images in (parts[:2], TensorDataset(*parts)):
        close(attnscope.capture(model, images).logits, model(parts[0]))


def test_a_chain_is_settled_by_the_labels_or_by_the_name_of_its_first_layer():
    model, images = with_ending(TWO_HEADS["fine to coarse"]), noise(6)
    for classes, key in ((6, 0), (2, 1)):
        close(attnscope.capture(model, (images, torch.arange(6) % classes)).logits, model(images)[key])
    model.run = lambda net, x: (z := net.projector(net.body(x).mean((2, 3))), net.after(z))
    model.projector = nn.Sequential(nn.Linear(16, 6)).eval()
    close(attnscope.capture(model, images).logits, model(images)[1])


@pytest.mark.parametrize(("channels", "ending"), [(3, nn.Identity()), (3, nn.Sigmoid()), (1, nn.Sigmoid())])
def test_what_may_be_a_reconstruction_is_no_segmentation_unless_it_is_said_to_be(channels, ending):
    model = nn.Sequential(nn.Conv2d(channels, 8, 2, 2), nn.ReLU(), nn.ConvTranspose2d(8, channels, 2, 2), ending)
    images = noise()[:, :channels]
    with pytest.raises(attnscope.ModelError, match=r"may be an image.*--output 0"):
        attnscope.capture(model, images)
    assert attnscope.capture(model, images, output=0).info.task_name == "segmentation"
    model.n_classes = channels
    assert attnscope.capture(model, images).info.task_name == "segmentation"
