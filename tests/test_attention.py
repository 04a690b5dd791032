"""Attention is the model's own, and lands on the right place in the image."""

import numpy as np
import pytest
import timm
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from timm.models.swin_transformer import window_partition
from torch import nn

import attnscope
from attnscope.engine import forward
from benchmarks.matrix import MARKS, awake, mark_test, peaks_at_marks
from tests import references
from tests.support import close, lively, vit


@given(st.integers(2, 5), st.integers(2, 5), st.integers(0, 4), st.booleans(), st.integers(1, 5))
def test_any_grid_and_prefix_gives_the_unfused_models_attention(height, width, registers, class_token, count):
    pooling = "token" if class_token else "avg"
    size = (8 * height, 8 * width)
    model = vit(img_size=size, reg_tokens=registers, class_token=class_token, global_pool=pooling, depth=2)
    images, prefix = torch.randn(count, 3, *size), registers + class_token
    found = attnscope.capture(model, images, full_attention=True)
    logits, matrices, _ = references.unfused(model, images)
    close(found.logits, logits)
    assert list(found.layers) == list(matrices)

    def read_out(matrix):
        row = matrix[..., 0, :] if class_token else matrix[..., prefix:, :].mean(-2)
        return row[..., prefix:].unflatten(-1, (height, width))

    for layer, matrix in zip(found.layers.values(), matrices.values(), strict=True):
        close(layer.attention, matrix)
        close(layer.maps, read_out(matrix))
        for name, expected in references.head_metrics(matrix.detach().numpy()).items():
            close(getattr(layer, name), expected)
        np.testing.assert_allclose(layer.prefix_share, matrix.detach()[..., :prefix].sum(-1).mean(-1), atol=1e-5)
    close(found.maps["rollout"], read_out(references.rollout(list(matrices.values()))))


def test_distance_and_largest_logit():
    model, images, seen = vit(img_size=(16, 32), depth=1), torch.randn(2, 3, 16, 32), []
    layer = attnscope.capture(model, images, full_attention=True).layers["blocks.0.attn"]
    centres = [((y + 0.5) / 2, (x + 0.5) / 4) for y in range(2) for x in range(4)]
    between = layer.attention[..., 1:, 1:]
    close(layer.distance, (between * cdist(centres, centres)).sum((2, 3)) / between.sum((2, 3)))
    model.blocks[0].attn.qkv.register_forward_hook(lambda _, __, out: seen.extend(out.view(2, 9, 3, 4, 16).unbind(2)))
    model(images)
    close(layer.max_logit, torch.einsum("iqhc,ikhc->ihqk", *seen[:2]).amax((2, 3)) / 4)


def test_matrices_worked_in_pieces_give_the_same(monkeypatch):
    model, images = vit(), torch.randn(3, 3, 32, 32)
    whole = attnscope.capture(model, images, full_attention=True)
    monkeypatch.setattr(forward, "CPU_PIECE", 1)
    pieces = attnscope.capture(model, images, full_attention=True)
    for name in whole.arrays:
        if name.startswith(("layers/", "maps/")):
            close(pieces.arrays[name], whole.arrays[name])


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "swinv2_tiny_window8_256"])
def test_shifted_windows_are_undone_as_the_model_partitions_them(name):
    settings = {"img_size": (32, 48), "window_size": 4, "embed_dim": 16, "depths": (2, 1), "num_heads": (2, 2)}
    model, images = lively(timm.create_model(name, num_classes=3, **settings)), torch.randn(2, 3, 32, 48)
    layer = attnscope.capture(model, images, full_attention=True).layers["layers.0.blocks.1.attn"]
    windows = references.unfused(model, images)[1]["layers.0.blocks.1.attn"].detach().unflatten(0, (2, 6))
    places = window_partition(torch.arange(96).view(1, 8, 12, 1).roll((-2, -2), (1, 2)), (4, 4)).view(6, 16)
    dense = torch.zeros(2, 2, 96, 96)
    for number, cells in enumerate(places):
        dense[:, :, cells[:, None], cells] = windows[:, number]
    close(layer.attention, dense)
    close(layer.maps, dense.mean(2).view(2, 2, 8, 12))
    unmasked = torch.zeros(96)
    unmasked[places] = (model.layers[0].blocks[1].attn_mask == 0).sum(2).float()
    close(layer.scatter, (torch.special.entr(dense).sum(3) / unmasked.log()).mean(2))


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("deit_tiny_distilled_patch16_224", 224),
        ("pvt_v2_b0", 128),
        ("levit_128s", 224),
        ("maxvit_pico_rw_256", 256),
        ("convit_tiny", 224),
    ],
)
def test_a_mark_moves_the_map_where_it_lies(name, size):
    assert mark_test(*awake(name, (size, size))).startswith("mapped")


@pytest.mark.parametrize("spoil", [np.swapaxes, lambda x, *_: x[..., ::-1], lambda x, *_: x[..., ::-1, :]])
def test_the_mark_test_catches_a_turned_or_mirrored_map(spoil):
    cells = (np.stack(np.mgrid[:14, :14], 2) + 0.5) / 14
    heat = np.array([np.zeros((14, 14)), *(np.exp(-9 * ((cells - mark) ** 2).sum(2)) for mark in MARKS)])[:, None]
    assert peaks_at_marks(heat)
    assert not peaks_at_marks(spoil(heat, 2, 3))


def test_mobilevits_interleaved_windows_are_undone():
    model, images = awake("mobilevit_xxs", (64, 128))[0], torch.randn(2, 3, 64, 128)
    name, matrix = next(iter(references.unfused(model, images)[1].items()))
    by_window = matrix.mean(2).view(2, 2, 2, 4, 4, 8) / 4  # image, place in a patch, head, patch
    close(attnscope.capture(model, images).layers[name].maps, by_window.permute(0, 3, 4, 1, 5, 2).reshape(2, 4, 8, 16))


def test_the_hybrids_tokens_lie_on_its_stems_grid():
    model, images = lively(timm.create_model("hybrid_mini")), torch.randn(2, 3, 32, 64)
    matrix = references.unfused(model, images)[1]["blocks.0.attn"]
    close(attnscope.capture(model, images).layers["blocks.0.attn"].maps, matrix.mean(2).view(2, 4, 4, 8))


def test_pooled_keys_are_mapped_on_their_own_grid():
    model, images = lively(timm.create_model("pvt_v2_b0", num_classes=3)), torch.randn(1, 3, 64, 128)
    matrix = references.unfused(model, images)[1]["stages.0.blocks.0.attn"]
    close(attnscope.capture(model, images).layers["stages.0.blocks.0.attn"].maps, matrix.mean(2).view(1, 1, 2, 4))


def test_attention_between_channels_is_not_drawn_and_gradcam_still_is():
    model = timm.create_model("xcit_nano_12_p16_224", num_classes=3, depth=2).eval()
    found = attnscope.capture(lively(model), images := torch.randn(2, 3, 64, 64))
    pooling = references.unfused(model, images)[1]["cls_attn_blocks.0.attn"]
    close(found.layers["cls_attn_blocks.0.attn"].maps, pooling[:, :, 0, 1:].unflatten(2, (4, 4)))
    assert found.layers["blocks.0.attn"].maps is None
    assert np.isfinite(found.layers["blocks.0.attn"].scatter).all()
    assert found.maps["gradcam"].shape == (2, 4, 4)
    assert "channels" in " ".join(found.notes)


def test_mixed_softmaxes_give_the_matrix_that_multiplies_the_values_or_a_refusal():
    images = torch.randn(1, 3, 64, 64)
    convit = lively(timm.create_model("convit_tiny", num_classes=3, img_size=64))
    matrix = references.unfused(convit, images)[1]["blocks.0.attn"]
    close(attnscope.capture(convit, images, full_attention=True).layers["blocks.0.attn"].attention, matrix)
    cait = attnscope.capture(lively(timm.create_model("cait_xxs24_224", num_classes=3, img_size=64)), images)
    assert list(cait.layers) == ["blocks_token_only.0.attn", "blocks_token_only.1.attn"]
    assert "not probabilities" in cait.notes[0]


class Encoder(nn.Module):
    def __init__(self, batch_first=True, transposed=False):
        super().__init__()
        self.transposed, self.stem, self.head = transposed, nn.Conv2d(3, 16, 8, 8), nn.Linear(16, 3)
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, images):
        tokens = self.stem(images).flatten(2).transpose(1, 2)
        tokens = self.encoder(tokens.transpose(0, 1)).transpose(0, 1) if self.transposed else self.encoder(tokens)
        return self.head(tokens.mean(1))


@pytest.mark.parametrize("batch_first", [True, False])
def test_torchs_own_encoder(batch_first):
    model, images = Encoder(batch_first, not batch_first).eval(), torch.randn(3, 3, 16, 24)
    tokens = model.stem(images).flatten(2).permute((0, 2, 1) if batch_first else (2, 0, 1))
    expected = model.encoder.layers[0].self_attn(tokens, tokens, tokens, average_attn_weights=False)[1]
    layer = attnscope.capture(model, images, full_attention=True).layers["encoder.layers.0.self_attn"]
    close(layer.attention, expected)
    assert layer.maps.shape == (3, 2, 2, 3)


def test_images_that_attend_to_each_other_are_a_bug_in_the_model():
    with pytest.raises(attnscope.ModelError, match="batch_first"):
        attnscope.capture(Encoder(batch_first=False), torch.randn(3, 3, 16, 16))


class ByHand(nn.Module):
    """Tokens run column by column, and the class token comes last."""

    def __init__(self, sort=False):
        super().__init__()
        self.sort, self.embed, self.head = sort, nn.Linear(48, 8), nn.Linear(8, 3)
        self.token = nn.Parameter(torch.randn(1, 1, 8))

    def forward(self, images):
        x = self.embed(images.unfold(2, 4, 4).unfold(3, 4, 4).permute(0, 3, 2, 1, 4, 5).flatten(3).flatten(1, 2))
        if self.sort:
            x = x.gather(1, x[..., :1].argsort(1).expand_as(x))
        x = torch.cat([x, self.token.expand(len(x), -1, -1)], 1)
        weights = torch.einsum("bic,bjc->bij", x, x).softmax(-1)
        return self.head(torch.einsum("bij,bjc->bic", weights, x)[:, -1]), weights


def test_hand_written_attention_in_an_order_of_its_own():
    model, images = ByHand(), torch.randn(2, 3, 8, 12)
    (layer,) = attnscope.capture(model, images).layers.values()
    close(layer.maps[:, 0], model(images)[1][:, -1, :-1].view(2, 3, 2).mT)


def test_an_unknown_layout_gives_metrics_and_a_reason_but_no_picture():
    model, images = ByHand(sort=True), torch.randn(2, 3, 8, 12)
    found = attnscope.capture(model, images)
    (layer,) = found.layers.values()
    assert layer.maps is None
    assert "cannot be traced" in found.notes[0]
    close(layer.entropy[:, 0], references.head_metrics(model(images)[1].detach().numpy())["entropy"])


SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
SMALL |= {"intermediate_size": 16, "initializer_range": 0.3}


@pytest.mark.parametrize(
    ("kind", "config", "prefix"),
    [
        ("ViTForImageClassification", "ViTConfig", 1),
        ("DeiTForImageClassificationWithTeacher", "DeiTConfig", 2),
        ("BeitForImageClassification", "BeitConfig", 1),
        ("Dinov2Model", "Dinov2Config", 1),
        ("Dinov2WithRegistersModel", "Dinov2WithRegistersConfig", 5),
        ("CLIPVisionModel", "CLIPVisionConfig", 1),
        ("SiglipVisionModel", "SiglipVisionConfig", 0),
    ],
)
def test_transformers_models_give_their_own_eager_attention(kind, config, prefix):
    settings = (getattr(transformers, config)(**SMALL, **how) for how in ({}, {"attn_implementation": "eager"}))
    model, eager = (getattr(transformers, kind)(chosen).eval() for chosen in settings)
    eager.load_state_dict(model.state_dict())
    found = attnscope.capture(model, images := torch.randn(2, 3, 32, 32), full_attention=True)
    expected = eager(images, output_attentions=True).attentions
    for (name, layer), matrix in zip(list(found.layers.items())[:2], expected, strict=True):
        close(layer.attention, matrix)
        assert found.info.layers[name].key_prefix == prefix
    assert found.maps["rollout"].shape == (2, 4, 4)
    assert (found.logits is not None) == ("Classification" in kind)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Swin", {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4}),
        ("ResNet", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}),
        ("ConvNext", {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}),
    ],
)
def test_transformers_models_with_stages(kind, settings):
    config = getattr(transformers, f"{kind}Config")(**settings)
    model, images = getattr(transformers, f"{kind}ForImageClassification")(config).eval(), torch.randn(2, 3, 32, 32)
    found = attnscope.capture(model, images, methods=["gradcam"])
    close(found.logits, model(images).logits)
    assert found.maps["gradcam"].shape == (2, 4, 4)
    assert len(found.layers) == (4 if kind == "Swin" else 0)
