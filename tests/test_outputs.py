"""Which output is explained, and at which layers."""

import gc
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import TensorDataset

import attnscope
from tests import references
from tests.references import signed_cam, tokens_to_grid, won_pixels
from tests.support import SAMPLES, close, lively, resnet, vit

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TINY_VIT = TINY | {"image_size": 32, "patch_size": 8}


class Net(nn.Module):
    """Named parts, and a function of the net and the images for its forward pass."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, images):
        return self.run(self, images)


def trunk(stride=2):
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, stride, 1), nn.ReLU())


def cnn(classes=3, stride=2):
    return nn.Sequential(trunk(stride), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, classes)).eval()


def two_heads(first, second, pack=lambda *heads: heads):
    def run(net, images):
        features = net.body(images).mean((2, 3))
        return pack(net.first(features), net.second(features))

    return Net(run, body=trunk(), first=nn.Linear(16, first), second=nn.Linear(16, second))


def noise(count=3, side=32):
    return torch.randn(count, 3, side, side)


def equals_gradcam(found, *signed):
    close(found.maps["gradcam"], sum(signed).relu(), 1e-3)


@settings(max_examples=10)
@given(st.integers(2, 5), st.integers(2, 5), st.sampled_from([0, 1, -1, -2]), st.booleans())
def test_of_two_heads_none_is_guessed_and_either_can_be_chosen(first, second, index, as_dict):
    torch.manual_seed(0)
    model, images = two_heads(first, second, lambda a, b: {"kind": a, "box": b} if as_dict else (a, b)), noise()
    with pytest.raises(attnscope.InputError, match=rf"\[image, {first}\], \w+ \[image, {second}\].*--output"):
        attnscope.capture(model, images)
    key = ["kind", "box"][index] if as_dict else index
    found = attnscope.capture(model, images, output=key)
    close(found.logits, model(images)[key])
    np.testing.assert_allclose(
        found.maps["gradcam"], signed_cam(lambda: model(images)[key], model.body).relu(), atol=1e-7
    )


def test_labels_settle_it_only_where_one_head_alone_can_give_them():
    data = TensorDataset(images := noise(8), torch.arange(8) % 4)
    model = two_heads(4, 1)
    close(attnscope.capture(model, data).logits, model(images)[0])
    for widths in ((4, 4), (5, 4)):
        with pytest.raises(attnscope.InputError, match="several heads"):
            attnscope.capture(two_heads(*widths), data)


def test_two_heads_cut_from_one_layer_are_two_and_logits_with_their_softmax_are_one():
    images, inner = noise(), cnn(6)
    with pytest.raises(attnscope.InputError, match="several heads"):
        attnscope.capture(Net(lambda net, x: net.inner(x).split([2, 4], 1), inner=inner), images)
    model = Net(lambda net, x: ((y := net.inner(x)).softmax(1), y, y.argmax(1)), inner=inner)
    close(attnscope.capture(model, images).logits, inner(images))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "boxes"}, r"no output 'boxes'. Choose from 0 \[image, 3\], 1 \[image, 4\]"),
        ({"output": lambda out: out["x"]}, "output function fails"),
        ({"output": lambda out: out[0].sum()}, "has shape"),
        ({"output": lambda out: out[0].argmax(1)}, "no gradient"),
        ({"output": lambda out: out[0].tolist()}, "must return a tensor"),
        ({"output": 0, "layer": "bodie"}, "no layer 'bodie'. Choose from body, "),
        ({"output": 0, "layer": "first"}, "no grid of features from the layer 'first'. Choose from body"),
    ],
)
def test_a_wrong_choice_lists_the_right_ones(options, message):
    with pytest.raises(attnscope.InputError, match=message):
        attnscope.capture(two_heads(3, 4), noise(), **options)
    with pytest.raises(attnscope.InputError, match=message):
        attnscope.Recorder(two_heads(3, 4), "run", val=noise(), **options)


def test_a_layer_is_taken_by_name_unless_the_head_never_reads_its_cells():
    model, images = vit(), noise()
    found = attnscope.capture(nn.DataParallel(model), images, layer="module.blocks.1")
    model.cpu()  # DataParallel moves it to a GPU.
    equals_gradcam(found, signed_cam(partial(model, images), model.blocks[1], grid=tokens_to_grid))
    assert found.info.gradcam_layer == "blocks.1"
    with pytest.raises(attnscope.InputError, match="no grid of features"):
        attnscope.capture(model, images, layer="blocks.3")


def test_a_difference_of_logits_and_a_head_assigned_later_are_heads():
    images = noise()
    model = Net(lambda net, x: (y := net.inner(x))[:, 1] - y[:, 0], inner=cnn(2))
    equals_gradcam(
        attnscope.capture(model, images, target=1), signed_cam(lambda: model(images)[:, None], model.inner[0])
    )
    model = vit(num_classes=0)
    model.head = nn.Linear(model.embed_dim, 3)
    close(attnscope.capture(model, images).logits, model(images))


def test_an_embedding_is_not_scored_as_classes():
    data = TensorDataset(noise(8), torch.arange(8) % 4)
    with pytest.raises(attnscope.InputError, match="embedding"):
        attnscope.capture(cnn(128), data)
    assert attnscope.capture(cnn(128), data, task="multiclass").logits.shape == (8, 128)
    assert attnscope.capture(Net(lambda net, x: F.normalize(net.inner(x)), inner=vit()), data).logits is None


def test_a_similarity_is_explained_whatever_its_sign_and_the_function_keeps_no_model_alive():
    model, images, wanted = resnet(num_classes=0), noise(), -torch.rand(1, 1)
    wanted = wanted + torch.randn(1, model.num_features)

    def similarity(embeddings, holds=model):
        return F.cosine_similarity(embeddings, wanted) - 1

    found = attnscope.capture(model, images, output=similarity)
    equals_gradcam(found, signed_cam(lambda net=model, f=similarity: f(net(images))[:, None], model.layer4))
    assert found.info.output == "similarity()"
    alive = weakref.ref(model)
    del model, similarity
    gc.collect()
    assert alive() is None


def test_prompts_inside_a_wrapper_give_scores_and_their_attention_is_set_apart():
    text = TINY | {"vocab_size": 50, "eos_token_id": 2, "bos_token_id": 0}
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=TINY_VIT, projection_dim=8))
    prompts, images = torch.randint(3, 50, (3, 6)), noise()
    model = Net(lambda net, x: net.clip(input_ids=prompts, pixel_values=x).logits_per_image, clip=clip)
    found = attnscope.capture(model, images, methods=["gradcam", "chefer"])
    norm = clip.vision_model.encoder.layers[-1].layer_norm1
    equals_gradcam(found, signed_cam(partial(model, images), norm, grid=tokens_to_grid))
    assert len(found.layers) == 2 and "rollout" in found.maps and "does not see the image" in found.notes[-1]


def test_a_recurrent_layer_is_explained_without_its_dropout():
    def run(net, images):
        return net.head(net.memory(net.body(images).flatten(2).mT)[0].mean(1))

    memory = nn.GRU(16, 8, 2, batch_first=True, dropout=0.5)
    model, images = Net(run, body=trunk(), memory=memory, head=nn.Linear(8, 3)), noise()
    equals_gradcam(attnscope.capture(model, images), signed_cam(partial(model, images), model.body))
    assert (memory.dropout, memory.training) == (0.5, False)


def test_a_detectors_scores_by_class():
    backbone = trunk()
    backbone.out_channels = 16
    anchors = torchvision.models.detection.anchor_utils.AnchorGenerator(((16,),), ((1.0,),))
    sizes = {"min_size": 32, "max_size": 32, "rpn_post_nms_top_n_test": 4}
    detector = torchvision.models.detection.FasterRCNN(backbone, 3, rpn_anchor_generator=anchors, **sizes).eval()

    def best(detections):
        return torch.stack([torch.zeros(3).scatter_reduce(0, x["labels"], x["scores"], "amax") for x in detections])

    images = torch.rand(2, 3, 32, 32)
    found = attnscope.capture(detector, images, output=best)
    equals_gradcam(found, signed_cam(lambda: best(detector(images)), backbone))


@settings(max_examples=8)
@given(st.lists(st.floats(0.2, 2), min_size=2, max_size=4), st.booleans())
def test_an_ensembles_map_is_its_members_sum(weights, averages_probabilities):
    torch.manual_seed(0)
    squash = (lambda x: x.softmax(1)) if averages_probabilities else (lambda x: x)
    model = Net(
        lambda net, x: (
            sum(w * squash(member(x)) for w, member in zip(weights, net.members, strict=True)) / sum(weights)
        ),
        members=nn.ModuleList(cnn() for _ in weights),
    )
    images = noise()

    def scores():
        return model(images).log() if averages_probabilities else model(images)

    found = attnscope.capture(model, images)
    close(found.logits, scores())
    equals_gradcam(found, *(signed_cam(scores, member[0]) for member in model.members))


def test_branches_on_other_grids_keep_their_part_of_the_score():
    model = Net(lambda net, x: net.fine(x) + net.coarse(x), fine=cnn(stride=2), coarse=vit(num_classes=3))
    images = noise()
    coarse = signed_cam(partial(model, images), model.coarse.blocks[3].norm1, grid=tokens_to_grid)
    enlarged = F.interpolate(coarse[:, None], (8, 8), mode="bilinear")[:, 0] / 4
    found = attnscope.capture(model, images)
    equals_gradcam(found, signed_cam(partial(model, images), model.fine[0]), enlarged)


@pytest.mark.parametrize("in_one_batch", [False, True])
def test_a_mirrored_pass_is_mirrored_back(in_one_batch):
    def run(net, x):
        return sum(net.inner(torch.cat([x, x.flip(3)])).chunk(2)) if in_one_batch else apart(net, x)

    def apart(net, x):
        return net.inner(x) + net.inner(x.flip(3))

    model, images = Net(run, inner=cnn()), noise()
    plain, mirrored = (signed_cam(partial(apart, model, images), model.inner[0], call=n) for n in (0, 1))
    equals_gradcam(attnscope.capture(model, images), plain, mirrored.flip(2))


@pytest.mark.parametrize("joins", [False, True])
def test_a_grid_that_feeds_another_branch_counts_only_for_what_goes_past_it(joins):
    def later(net, grid):
        return net.late(grid) + net.also(grid) if joins else net.late(grid)

    def run(net, images, early=lambda x: x, late=lambda x: x):
        grid = net.body(images)
        return net.head(torch.cat([early(grid).mean((2, 3)), late(later(net, grid)).mean((2, 3))], 1))

    convolutions = {name: nn.Conv2d(16, 16, 3, padding=1) for name in ("late", "also")}
    model, images, taps = (
        Net(run, body=trunk(), head=nn.Linear(32, 3), **convolutions),
        noise(),
        [nn.Identity(), nn.Identity()],
    )
    found = attnscope.capture(model, images, methods=["hirescam"])
    equals_gradcam(
        found, *(signed_cam(partial(run, model, images, lambda x: taps[0](1 * x), taps[1]), x) for x in taps)
    )
    close(found.maps["hirescam"], found.maps["gradcam"], 1e-3)
    with pytest.raises(attnscope.ModelError, match="--layer"):
        attnscope.capture(model, images, methods=["ablationcam"])


POOLINGS = {
    "pyramid": lambda: [nn.AdaptiveMaxPool2d(n) for n in (1, 2, 4)],
    "pyramid of fixed kernels": lambda: [nn.MaxPool2d(n) for n in (2, 4)],
    "stripes": lambda: [nn.AdaptiveAvgPool2d((4, 1))],
    "stripes with a layer": lambda: [nn.Sequential(nn.AvgPool2d((8, 2)), nn.Conv2d(16, 8, 1), nn.ReLU())],
}


@pytest.mark.parametrize("name", POOLINGS)
def test_what_a_head_pools_is_not_the_last_grid(name):
    def run(net, images):
        grid = net.body(images)
        return net.head(torch.cat([pool(grid).flatten(1) for pool in net.pools], 1))

    model, images = Net(run, body=trunk(), pools=nn.ModuleList(POOLINGS[name]()), head=nn.LazyLinear(3)), noise()
    expected = signed_cam(partial(model, images), model.body)
    equals_gradcam(attnscope.capture(model, images), expected)


@settings(max_examples=12)
@given(
    st.lists(st.integers(-2, 3), min_size=4, max_size=4),
    st.sampled_from(["constant", "reflect", "circular"]),
    st.booleans(),
)
def test_a_crop_or_padding_in_forward_is_undone(cells, mode, flips):
    torch.manual_seed(0)
    turn = partial(torch.flip, dims=[-1] if flips else [])
    model = Net(lambda net, x: net.inner(F.pad(turn(x), [4 * n for n in cells], mode)), inner=cnn())
    images = noise()
    expected = turn(F.pad(signed_cam(partial(model, images), model.inner[0]), [-n for n in cells]))
    equals_gradcam(attnscope.capture(model, images), expected)


@pytest.mark.parametrize(("kernel", "padding"), [(1, 8), (3, 5)])
def test_a_convolutions_surplus_padding_is_undone(kernel, padding):
    model, images = nn.Sequential(nn.Conv2d(3, 3, kernel, padding=padding), cnn()).eval(), noise()
    signed = signed_cam(partial(model, images), model[1][0])
    equals_gradcam(attnscope.capture(model, images), F.pad(signed, [-(padding // 4)] * 4))


def test_grids_over_different_parts_are_explained_before_their_sum():
    def run(net, images):
        return net.head((net.top(images[..., :16, :]) + net.bottom(images[..., 16:, :])).mean((2, 3)))

    model, images = Net(run, top=trunk(), bottom=trunk(), head=nn.Linear(16, 3)), noise()
    halves = [signed_cam(partial(model, images), layer) for layer in (model.top, model.bottom)]
    equals_gradcam(attnscope.capture(model, images), torch.cat(halves, 1))


def test_views_that_are_padded_differently_in_one_batch_are_refused():
    def run(net, images):
        return sum(net.inner(torch.cat([F.pad(images, (16, 0)), F.pad(images, (0, 16))])).chunk(2))

    with pytest.raises(attnscope.ModelError, match="no layer holds features on a grid"):
        attnscope.capture(Net(run, inner=cnn()), noise(), methods=["gradcam"])


def test_turned_crops_in_one_batch_are_each_put_back():
    def crops(images):
        return [images[..., :24, :24], images[..., 8:, 4:28].rot90(1, (2, 3))]

    model, images = Net(lambda net, x: sum(net.inner(torch.cat(crops(x))).chunk(2)), inner=cnn()), noise()
    first, second = (signed_cam(lambda: sum(map(model.inner, crops(images))), model.inner[0], call=n) for n in (0, 1))
    found = attnscope.capture(model, images)
    equals_gradcam(found, F.pad(first, (0, 2, 0, 2)), F.pad(second.rot90(-1, (1, 2)), (1, 1, 2, 0)))


def test_a_crop_by_half_a_cell_gets_a_finer_map_and_no_shifted_attention():
    model, images = Net(lambda net, x: net.inner(x[..., 4:-4, 4:-4]), inner=vit()), noise(side=40)
    signed = signed_cam(partial(model, images), model.inner.blocks[3].norm1, grid=tokens_to_grid)
    found = attnscope.capture(model, images)
    equals_gradcam(found, F.pad(F.interpolate(signed[:, None], (8, 8), mode="bilinear")[:, 0] / 4, [1] * 4))
    assert all(layer.maps is None for layer in found.layers.values()) and "crops or pads" in found.notes[0]


def test_a_segmenter_that_pads_to_a_multiple_and_cuts_back():
    def run(net, images):
        fine = net.stem(F.pad(images, (0, 6, 0, 6)))
        joined = torch.cat([fine, F.interpolate(net.down(fine), scale_factor=4)], 1)
        return net.classifier(net.up(joined))[..., :26, :26]

    layers = {"stem": nn.Conv2d(3, 3, 3, padding=1), "down": trunk(), "up": nn.Conv2d(19, 8, 3, padding=1)}
    model, images = Net(run, classifier=nn.Conv2d(8, 2, 1, bias=False), **layers), noise(side=26)
    found = attnscope.capture(model, images)
    signed = signed_cam(lambda: won_pixels(model(images)), model.up, found.arrays["targets"])
    equals_gradcam(found, signed[:, :26, :26])


def test_tables_name_the_classes():
    found = attnscope.capture(cnn(), (noise(), torch.arange(3)), classes=["ant", "bee", "cat"])
    assert found.table()["class"].tolist() == found.summary(True)["class"].unique().tolist() == ["ant", "bee", "cat"]


@pytest.mark.parametrize("add", [torch.add, lambda x, y: x + y, lambda x, y: (z := x.clone(), z.add_(y))[0]])
def test_a_residual_sum_that_no_module_returns(add):
    def run(net, images, stream=lambda x: x):
        x = net.stem(images)
        return net.head(stream(add(x, net.branch(x))).mean((2, 3)))

    model = Net(run, stem=trunk(), branch=nn.Conv2d(16, 16, 3, padding=1), head=nn.Linear(16, 3))
    images, stream = noise(), nn.Identity()
    found = attnscope.capture(model, images, methods=["hirescam"])
    equals_gradcam(found, signed_cam(partial(run, model, images, stream), stream))
    close(found.maps["hirescam"], found.maps["gradcam"], 1e-3)


def test_a_head_that_reads_the_class_token_and_the_cells_is_mapped_where_it_reads_them():
    model, images = transformers.Dinov2ForImageClassification(transformers.Dinov2Config(**TINY_VIT)).eval(), noise()
    expected = signed_cam(lambda: model(images).logits, model.dinov2.layernorm, grid=tokens_to_grid)
    equals_gradcam(attnscope.capture(model, images, methods=["gradcam"]), expected)


def test_blocks_whose_parent_adds_the_residuals():
    from vit_pytorch import ViT

    model = ViT(image_size=32, patch_size=8, num_classes=3, dim=16, depth=2, heads=2, dim_head=8, mlp_dim=16).eval()
    images = noise()
    expected = signed_cam(partial(model, images), model.transformer.layers[1][0].norm, grid=tokens_to_grid)
    equals_gradcam(attnscope.capture(model, images, methods=["gradcam"]), expected)


@pytest.mark.parametrize(
    "order",
    [
        lambda x: x[..., 0].argsort(1),
        lambda x: torch.tensor(x[..., 0].argsort(1).tolist()),
        lambda x: torch.as_tensor(np.argsort(x[..., 0].detach().numpy())),
        lambda x: torch.rand(x.shape[:2]).argsort(1),
    ],
)
def test_reordered_tokens_are_mapped_where_they_still_had_their_places(order):
    def run(net, images):
        x = net.stem(images).flatten(2).mT
        return net.head(net.mix(x[torch.arange(len(x))[:, None], order(x)]).mean(1))

    mix = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    model, images = Net(run, stem=nn.Conv2d(3, 16, 8, 8), mix=mix, head=nn.Linear(16, 3)), noise()
    found = attnscope.capture(model, images)
    equals_gradcam(found, signed_cam(partial(model, images), model.stem))
    assert found.layers["mix.self_attn"].maps is None


def test_torchvisions_segmentation_for_a_class_and_for_a_region():
    segmentation, images = torchvision.models.segmentation, noise(2)
    backbone = torchvision.models._utils.IntermediateLayerGetter(trunk(), {"1": "aux", "3": "out"})
    model = lively(segmentation.FCN(backbone, segmentation.fcn.FCNHead(16, 3), segmentation.fcn.FCNHead(8, 3)))
    model.classifier[4].bias.data -= model(images)["out"].mean((0, 2, 3)).detach()
    winners = model(images)["out"].argmax(1)
    found = attnscope.capture(model, images, target=1)
    equals_gradcam(found, signed_cam(lambda: won_pixels(model(images)["out"]), model.classifier[3], 1))
    close(found.logits, F.one_hot(winners, 3).float().mean((1, 2)))

    def corner(output):
        return output["out"][:, :, :8, :8].mean((2, 3))

    found = attnscope.capture(model, images, output=corner, layer="backbone.1", target=1)
    equals_gradcam(found, signed_cam(lambda: corner(model(images)), backbone["1"], 1))


def test_segformer_has_attention_and_a_run_with_no_verdict(cli):
    sizes = {"hidden_sizes": [8, 16], "depths": [1, 1], "sr_ratios": [2, 1], "num_attention_heads": [1, 2]}
    sizes |= {"patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [1, 1], "decoder_hidden_size": 8}
    config = transformers.SegformerConfig(num_encoder_blocks=2, num_labels=3, attn_implementation="eager", **sizes)
    model, images = transformers.SegformerForSemanticSegmentation(config).eval(), noise(2)
    found = attnscope.capture(model, images, methods=["gradcam"])
    output = model(images, output_attentions=True)
    for layer, matrix in zip(found.layers.values(), output.attentions, strict=True):
        close(layer.maps, matrix.mean(2).unflatten(2, (4, 4)))
    targets, features = found.arrays["targets"], model.get_submodule(found.info.gradcam_layer)
    equals_gradcam(found, signed_cam(lambda: won_pixels(model(images).logits), features, targets))
    model.save_pretrained("segformer")
    assert cli("capture", "segformer", SAMPLES / "images/dent", "--size", 32, "--out", "run")[0] == 0
    assert attnscope.open_run("run").info.task_name == "segmentation" and cli("report", "run")[0] == 0


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()])
def test_one_channel_of_pixel_scores_is_the_object(ending):
    model, images = nn.Sequential(trunk(), nn.Conv2d(16, 1, 1), nn.Upsample(scale_factor=4), ending), noise()
    model[1].bias.data -= model[:3](images).mean().item()
    expected = signed_cam(lambda: model[:3](images).relu().sum((2, 3)), model[0])
    equals_gradcam(attnscope.capture(model, images), expected)


def test_the_flags_reach_the_search_and_the_run(cli):
    Path("heads.py").write_text(
        "import attnscope\n"
        "from tests.test_outputs import SAMPLES, Net, cnn\n"
        "def net():\n"
        "    main = attnscope.load_model(SAMPLES / 'ckpt.pt').model\n"
        "    return Net(lambda net, x: (net.other(x), net.main(x)), main=main, other=cnn(4))\n"
        "def second(output):\n"
        "    return output[1]\n"
    )
    main = attnscope.load_model(SAMPLES / "ckpt.pt")
    torch.save(Net(None, main=main.model, other=cnn(4)).state_dict(), "two.pt")
    read = main.preprocess
    command = ["capture", "two.pt", SAMPLES / "images/dent", "--arch", "heads:net", "--size", read.size[0]]
    assert "several heads: 0 [image, 4], 1 [image, 4]" in cli(*command)[1]
    for name, output in (("key", 1), ("function", "heads:second")):
        assert cli(*command, "--output", output, "--layer", "main.blocks.1", "--out", name)[0] == 0
    first, second = (attnscope.open_run(name).load() for name in ("key", "function"))
    assert (first.info.output, first.info.gradcam_layer) == ("1", "main.blocks.1")
    close(np.asarray(first.maps["gradcam"]), np.asarray(second.maps["gradcam"]))


def test_runs_show_a_class_map_unless_attention_alone_is_asked_for():
    model, data = vit(), TensorDataset(noise(4), torch.arange(4))
    assert list(attnscope.capture(model, data).maps) == ["rollout"]
    assert list(attnscope.capture_run(model, data, "a", methods=["rollout"]).load().maps) == ["rollout"]
    shown = attnscope.capture_run(model, data, "b", target=2).load()
    assert (list(shown.maps), shown.primary_method) == (["chefer", "rollout"], "chefer")
    close(np.asarray(shown.maps["chefer"]), references.chefer(model, data.tensors[0], 2).view(4, 4, 4))


def test_a_recorder_gives_the_held_out_probes_a_class_map_at_every_step():
    model, data = vit(), TensorDataset(noise(4), torch.arange(4))
    with attnscope.Recorder(model, "run", data, data, quiet=True) as recorder:
        recorder.record(0)
    held_out, train = (attnscope.open_run("run").load(0, split) for split in ("val", "train"))
    assert (list(held_out.maps), list(train.maps)) == (["chefer", "rollout"], ["rollout"])


def test_measured_faithfulness_picks_the_map_that_is_shown_and_judged():
    files = sorted((SAMPLES / "images/dent").iterdir())[:3]
    found = attnscope.capture(SAMPLES / "ckpt.pt", files, methods=["gradcam", "hirescam"], faithfulness=True)
    gain = {x: np.nansum(found.metrics[f"{x}.insertion"] - found.metrics[f"{x}.deletion"]) for x in found.maps}
    assert gain["hirescam"] > gain["gradcam"]
    assert next(iter(found.maps)) == found.primary_method == "hirescam"


@pytest.mark.parametrize("name", ["frames_in_channels", "slices_through_3d_convolutions", "retinanet"])
def test_clips_volumes_and_pyramids(name):
    from benchmarks import situations

    assert situations.outcome(getattr(situations, name)) == "right"
