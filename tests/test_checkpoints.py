import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from hypothesis import given
from hypothesis import strategies as st

import attnscope
from attnscope import ModelError
from attnscope.data import decode
from tests.support import SAMPLES, close, lively, photos


def loads_as(model, side, *arguments, **options):
    loaded, images = attnscope.load_model(*arguments, **options), torch.randn(1, 3, side, side)
    close(loaded.model(images).detach(), model.eval()(images))
    return loaded


def prefixed(prefix, model):
    return {prefix + name: value for name, value in model.state_dict().items()}


@pytest.fixture(scope="module")
def cnn():
    return lively(timm.create_model("mobilenetv3_small_050", num_classes=7))


@pytest.mark.parametrize(
    ("make", "side"),
    [
        (lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, img_size=64), 64),
        (lambda: timm.create_model("deit_tiny_distilled_patch16_224", num_classes=3), 224),
        (lambda: timm.create_model("convnext_atto", num_classes=1), 64),
        (lambda: timm.create_model("efficientnet_b0", num_classes=5), 64),
        (lambda: torchvision.models.resnet18(num_classes=9), 64),
        (lambda: torchvision.models.mobilenet_v2(num_classes=2), 64),
    ],
)
def test_a_bare_state_dict_is_recognised(make, side):
    torch.save((model := lively(make())).state_dict(), "model.pth")
    assert "recognised" in loads_as(model, side, "model.pth").choices["architecture"].reason


@pytest.mark.parametrize(
    ("wrap", "where"),
    [
        (lambda m: {"model": prefixed("module._orig_mod.", m), "epoch": 3}, "model"),
        (
            lambda m: {"state_dict": prefixed("net._orig_mod.module.", m), "pytorch-lightning_version": "2"},
            "state_dict.net",
        ),
        (lambda m: {"model_ema": prefixed("module.", m)}, "model_ema"),
        (lambda m: {"teacher": prefixed("backbone.", m)}, "teacher.backbone"),
        (lambda m: {"model": m.state_dict(), "args": argparse.Namespace(to=Path("x")), "best": np.float64(1)}, "model"),
        (lambda m: m, "whole file"),
    ],
)
def test_weights_are_found_behind_any_wrapper(cnn, wrap, where):
    torch.save(wrap(cnn), "model.ckpt")
    assert where in loads_as(cnn, 64, "model.ckpt").choices["weights"].reason


def test_plain_weights_come_first_and_the_average_can_be_asked_for(cnn):
    average = lively(timm.create_model("mobilenetv3_small_050", num_classes=7))
    torch.save({"state_dict_ema": average.state_dict(), "state_dict": cnn.state_dict()}, "model.pth")
    loads_as(cnn, 64, "model.pth")
    loads_as(average, 64, "model.pth", weights="state_dict_ema")


def test_safetensors_and_what_a_checkpoint_says_of_itself(cnn):
    safetensors.torch.save_file(cnn.state_dict(), "model.safetensors")
    loads_as(cnn, 64, "model.safetensors")
    torch.save({"model": cnn.state_dict(), "classes": list("abcdefg"), "args": {"img_size": 96}}, "model.pt")
    found = attnscope.capture("model.pt", photos())
    assert (found.classes[6], found.info.preprocess.size) == ("g", (96, 96))
    assert attnscope.capture("model.pt", photos(), size=64).info.choices["size"].source == "given"


def test_a_transformers_folder():
    config = transformers.ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=32)
    (model := transformers.ViTForImageClassification(config).eval()).save_pretrained("folder")
    images = torch.randn(1, 3, 32, 32)
    close(attnscope.capture("folder", images).logits, model(images).logits)


def test_a_users_own_class():
    Path("my_net.py").write_text(
        "from torch import nn\ndef make(): return nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten())"
    )
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 8), torch.nn.Flatten())
    torch.save(model.state_dict(), "model.pt")
    loads_as(model, 8, "model.pt", arch="my_net:make")
    with pytest.raises(ModelError, match="--arch"):
        attnscope.load_model("model.pt")


@pytest.mark.parametrize("arch", [None, "mobilenetv3_small_050"])
@pytest.mark.parametrize("lost", ["conv_head.weight", "bn1.running_var"])
def test_a_partial_load_is_an_error(cnn, arch, lost):
    torch.save({k: v for k, v in cnn.state_dict().items() if k != lost}, "model.pt")
    with pytest.raises(ModelError, match=lost if arch else "model.pt"):
        attnscope.load_model("model.pt", arch)


def test_architectures_that_fit_equally_and_compute_differently_are_listed():
    torch.save(lively(timm.create_model("vit_wee_patch16_reg1_gap_256", num_classes=2)).state_dict(), "one.pt")
    assert attnscope.load_model("one.pt").name == "vit_wee_patch16_reg1_gap_256"
    torch.save(lively(timm.create_model("mixnet_s", num_classes=2)).state_dict(), "two.pt")
    with pytest.raises(ModelError, match=r"mixnet_s.*tf_mixnet_s.*--arch"):
        attnscope.load_model("two.pt")


def test_rival_architectures_are_tried_on_the_images_as_the_flags_read_them(monkeypatch):
    def choose(options, *_):
        raise InterruptedError({option.preprocess.size for option in options})

    monkeypatch.setattr("attnscope.models.readings.choose_model", choose)
    torch.save(lively(timm.create_model("resnet18", num_classes=4)).state_dict(), "model.pt")
    with pytest.raises(InterruptedError, match=r"^\{\(48, 48\)\}$"):
        attnscope.capture("model.pt", SAMPLES / "images", size=48)


def test_batch_norm_statistics_reveal_the_normalisation():
    model, files = torchvision.models.resnet18(num_classes=3), sorted((SAMPLES / "images").rglob("*.jpg"))[::3]
    read = attnscope.Preprocess((96, 96))
    images = torch.tensor(np.stack([read.pixels(decode.read(file)) for file in files]))
    torch.optim.swa_utils.update_bn([images], model)
    torch.save(model.state_dict(), "model.pt")
    info = attnscope.capture("model.pt", files).info
    assert info.preprocess.mean == (0, 0, 0)
    assert "batch norm" in info.choices["normalisation"].reason


class MakesAFolder:
    def __reduce__(self):
        return os.makedirs, ("ran",)


@pytest.mark.parametrize("as_zip", [True, False])
def test_no_checkpoint_runs_code(cnn, as_zip):
    Path("planted.py").write_text("import os\nos.makedirs('ran')")
    content = {"model": cnn.state_dict(), "extra": MakesAFolder(), "arch": "planted:make"}
    torch.save(content, "model.pt", _use_new_zipfile_serialization=as_zip)
    try:
        loads_as(cnn, 64, "model.pt")
    except ModelError as error:
        assert "model.pt" in str(error)
    assert not Path("ran").exists()


@given(st.integers(0, 600_000))
def test_a_cut_checkpoint_is_refused(length):
    Path("cut.pt").write_bytes((SAMPLES / "ckpt.pt").read_bytes()[:length])
    with pytest.raises(ModelError, match=r"cut\.pt"):
        attnscope.load_model("cut.pt")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"attnscope": 99}, "Upgrade"),
        ({"arguments": {"num_classes": 10**10}}, "do not fit"),
        ({"state_dict": {"huge": torch.zeros(1).expand(10**6, 10**6)}}, "larger than the file"),
    ],
)
def test_newer_and_oversized_checkpoints_are_refused(change, cause):
    torch.save(torch.load(SAMPLES / "ckpt.pt") | change, "model.pt")
    with pytest.raises(ModelError, match=cause):
        attnscope.load_model("model.pt")
