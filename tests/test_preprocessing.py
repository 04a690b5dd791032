"""A bare checkpoint's images are read as its training read them, by evidence or by flag, or else get no verdict."""

import argparse
import os
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from PIL import Image
from torch import nn
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import attnscope
from attnscope.data import synthetic
from attnscope.models import search
from tests.support import SAMPLES, close, lively, photos, resnet

IMAGENET = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.fixture(scope="module")
def oblong(tmp_path_factory):
    """train/ and val/ of images that are half as wide again as they are high."""
    root = tmp_path_factory.mktemp("oblong")
    for split, count, seed in (("train", 16, 3), ("val", 10, 4)):
        synthetic.write(root / "images" / split, root / "masks", count, 64, seed)
    for path in list(root.glob("images/*/*/*.jpg")):
        Image.open(path).resize((96, 64)).save(path, quality=95)
    return root / "images"


def stacked(folder, transform, **options):
    images, labels = zip(*ImageFolder(folder, transform, **options), strict=True)
    return torch.stack(images), torch.tensor(labels)


def trained(images, labels, outputs=4, steps=60):
    model = timm.create_model("resnet_mini", num_classes=outputs, in_chans=images.shape[1])
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(steps):
        rows = torch.randperm(len(labels))[:32]
        logits = model(images[rows])
        F.cross_entropy(F.pad(logits, (1, 0)) if outputs == 1 else logits, labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
    torch.save(model.state_dict(), "model.pt")
    return model.eval()


@pytest.mark.parametrize(
    "steps",
    [
        [T.Resize((48, 48)), T.ToTensor(), IMAGENET],
        [T.Grayscale(3), T.Resize((32, 32)), T.ToTensor()],
        [T.Resize(32), T.CenterCrop(32), T.ToTensor(), T.Normalize(0.5, 0.5)],
    ],
    ids=["squash", "grey", "crop"],
)
def test_the_evidence_gives_the_scripts_own_outputs(oblong, steps):
    model = trained(*stacked(oblong / "train", T.Compose(steps)))
    run = attnscope.capture_run("model.pt", oblong)
    close(run.predictions().logits, model(stacked(oblong / "val", T.Compose(steps))[0]), 1e-3)
    assert attnscope.diagnose(run).verdict != "not_enough_data"
    is_published = run.info.preprocess.mean == tuple(attnscope.load_model("model.pt").preprocess.mean)
    assert is_published or run.info.choices["normalisation"].source == "evidence"


def test_what_was_worked_out_is_remembered_until_the_weights_or_images_change(oblong, monkeypatch):
    shutil.copytree(oblong / "val", "images")
    model = trained(*stacked(oblong / "train", T.Compose([T.Resize((48, 48)), T.ToTensor(), IMAGENET])), steps=5)
    searches, settle = [], search.settle
    monkeypatch.setattr(search, "settle", lambda *arguments: searches.append(1) or settle(*arguments))

    def captured(**flags):
        searches.clear()
        return attnscope.capture("model.pt", "images", size=48, resize="squash", **flags), bool(searches)

    (first, was_searched), (second, was_searched_again) = captured(), captured()
    assert (was_searched, was_searched_again) == (True, False)
    assert first.info == second.info
    np.testing.assert_array_equal(first.logits, second.logits)
    assert captured(interpolation="bicubic")[1]
    for file in Path(os.environ["ATTNSCOPE_CACHE"]).iterdir():
        file.write_text("{")
    assert captured()[1]
    Image.new("RGB", (96, 64)).save(next(Path("images").glob("*/*.jpg")))
    assert captured()[1]
    torch.save(model.state_dict() | {"fc.bias": torch.zeros(4)}, "model.pt")
    assert captured()[1]


def test_nothing_is_searched_where_nothing_open_could_matter(monkeypatch):
    monkeypatch.setattr(search, "Fits", None)
    assert attnscope.capture(SAMPLES / "ckpt.pt", SAMPLES / "images").info.is_input_confirmed


def test_every_part_has_a_flag_and_is_printed(cli, oblong):
    def as_opencv_does(image):
        import cv2

        return cv2.resize(np.asarray(image)[..., ::-1], (40, 24))

    model, steps = resnet(), T.Compose([as_opencv_does, T.ToTensor(), T.Normalize(0.3, 0.1)])
    torch.save(model.state_dict(), "model.pt")
    flags = "--size 24,40 --resize squash --interpolation opencv --bgr --mean 0.3 --std 0.1"
    flags += " --classes stain,dent,good,scratch"
    code, printed = cli("capture", "model.pt", oblong / "val", "--out", "run", *flags.split())
    close(attnscope.open_run("run").predictions().logits, model(stacked(oblong / "val", steps)[0]))
    assert code == 0 and all(x in printed for x in ("24×40", "squash", "opencv", "BGR", "[0.3, 0.3, 0.3]", "0 = stain"))


def test_a_reading_that_cannot_be_found_gets_no_verdict_and_names_the_flags(oblong):
    trained(*stacked(oblong / "train", T.Compose([T.Resize((32, 32)), T.RandomInvert(1), T.ToTensor(), IMAGENET])))
    found = attnscope.diagnose(attnscope.capture_run("model.pt", oblong))
    assert found.verdict == "not_enough_data" and "--" in found.findings[0].next_step


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_files_get_the_levels_of_training_whatever_one_hot_pixel_says(oblong, white):
    for number, path in enumerate(sorted(oblong.glob("*/*/*.jpg"))):
        pixels = np.asarray(Image.open(path).convert("L").resize((32, 32)), np.uint16) * 16
        pixels[0, 0] = 65535 if number == 1 else pixels[0, 0]
        (copy := Path("deep", path.relative_to(oblong)).with_suffix(".png")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(copy)
    reading = {"loader": lambda path: torch.tensor(np.asarray(Image.open(path)) / white).float().clamp(max=1)[None]}
    images, labels = stacked("deep/train", None, **reading)
    torch.optim.swa_utils.update_bn([images], model := trained(images, labels))
    torch.save(model.state_dict(), "model.pt")
    run = attnscope.capture_run("model.pt", "deep")
    close(run.predictions().logits, model(stacked("deep/val", None, **reading)[0]), 1e-3)


@pytest.mark.parametrize("name", ["grey.jp2", "colour.ppm"])
def test_twelve_bits_in_other_formats_are_not_black(name):
    values = np.linspace(0, 4095, 32 * 32).reshape(32, 32).astype(np.uint16)
    if name.endswith("ppm"):
        Path(name).write_bytes(b"P6 32 32 65535\n" + values.repeat(3).astype(">u2").tobytes())
    else:
        Image.fromarray(values).save(name)
    model, plain = resnet(), attnscope.Preprocess((32, 32), (0, 0, 0), (1, 1, 1), 1.0)
    expected = model(torch.tensor(values / 4095).float().expand(1, 3, -1, -1))
    close(attnscope.capture(model, name, preprocess=plain).logits, expected, 0.02)


@pytest.mark.parametrize(("outputs", "numbers"), [(4, [2, 0, 3, 1]), (1, [1, 0]), (5, [1, 2, 3, 4])])
def test_the_class_order_is_the_one_that_the_model_learned(oblong, outputs, numbers):
    shutil.copytree(oblong, "set", ignore=shutil.ignore_patterns(*synthetic.CLASSES[len(numbers) :]))
    images, labels = stacked("set/train", T.Compose([T.Resize((32, 32)), T.ToTensor(), IMAGENET]))
    trained(images, torch.tensor(numbers)[labels], outputs)
    run = attnscope.capture_run("model.pt", "set")
    assert run.info.class_order == dict(zip(synthetic.CLASSES, numbers, strict=False))


def test_a_score_far_below_chance_is_a_wrong_mapping_and_never_underfitting():
    for split, seed in (("train", 5), ("val", 6)):
        synthetic.write(Path("set", split), Path("masks"), 10, 96, seed)
    run = attnscope.capture_run(SAMPLES / "ckpt.pt", "set", classes=["good", "scratch", "stain", "dent"])
    found = attnscope.diagnose(run)
    assert found.verdict == "not_enough_data" and "--classes" in found.findings[0].next_step


def test_imagenets_own_folder_names_are_its_classes():
    for name in ("n01440764", "n02099601"):
        Path("set", name).mkdir(parents=True)
        photos()[0].save(Path("set", name, "1.jpg"))
    assert attnscope.capture(resnet(num_classes=1000), "set", size=32).labels.tolist() == [0, 207]


@pytest.mark.parametrize("transform_input", [True, False])
def test_googlenets_own_rescaling_is_told_from_its_batch_norms(oblong, transform_input):
    images = stacked(oblong / "val", T.Compose([T.Resize((64, 64)), T.ToTensor(), IMAGENET]))[0]
    model = torchvision.models.GoogLeNet(4, aux_logits=False, transform_input=transform_input, init_weights=False)
    torch.optim.swa_utils.update_bn([images], model)
    torch.save(model.state_dict(), "model.pt")
    flags = {"size": 64, "resize": "squash", "mean": IMAGENET.mean, "std": IMAGENET.std}
    close(attnscope.capture("model.pt", oblong / "val", **flags).logits, model.eval()(images), 1e-3)


def test_what_timms_script_states_reaches_the_constructor_and_the_crop():
    model = lively(timm.create_model("vit_tiny_patch16_224", num_classes=4, img_size=64, global_pool="max"))
    stated = {"gp": "max", "img_size": 64, "crop_pct": 0.8, "interpolation": "", "mean": None, "std": None}
    arguments = argparse.Namespace(model="vit_tiny_patch16_224", **stated)
    torch.save({"arch": arguments.model, "state_dict": model.state_dict(), "args": arguments}, "model.pth.tar")
    transform = timm.data.create_transform(**timm.data.resolve_data_config(vars(arguments), model=model))
    close(attnscope.capture("model.pth.tar", photos()).logits, model(torch.stack(list(map(transform, photos())))), 1e-3)


def test_a_backbone_under_a_head_of_its_own_keeps_its_own_normalisation():
    backbone = lively(timm.create_model("vit_tiny_patch16_224", num_classes=0))
    model = nn.Sequential(backbone, nn.Linear(192, 4))
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=backbone))
    close(attnscope.capture(model, photos()).logits, model(torch.stack(list(map(transform, photos())))), 1e-3)


@cache
def tiny_classifier():
    shape = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    return lively(transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=4, **shape)))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("MobileViT", {}), ("EfficientNet", {}), ("Levit", {}), ("ConvNext", {}), ("ViT", {"do_rescale": False})],
)
def test_a_folders_processor_is_called_and_not_imitated(kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    for part in (tiny_classifier(), processor):
        part.save_pretrained("model")
    expected = tiny_classifier()(**processor(photos(), return_tensors="pt")).logits
    close(attnscope.capture("model", photos()).logits, expected)


def test_a_transformers_folder_can_teach(data):
    for part in (tiny_classifier(), transformers.ViTImageProcessor(size={"height": 32, "width": 32})):
        part.save_pretrained("teacher")
    options = {"size": 32, "probes": 4, "batch_size": 8}
    losses = [
        attnscope.train(data, "vit-mini", None, 1, teacher=teacher, **options).history()["train/loss"].iloc[-1]
        for teacher in ("teacher", None)
    ]
    assert losses[0] != losses[1]


def test_a_head_that_was_rebuilt_by_a_guess_is_named_and_confirms_nothing(oblong):
    model = resnet()
    model.fc = nn.Sequential(nn.Linear(model.num_features, 8), nn.GELU(), nn.Linear(8, 4))
    torch.save(model.state_dict(), "model.pt")
    read = attnscope.Preprocess((32, 32), squash=True)
    found = attnscope.capture("model.pt", oblong / "val", arch="resnet_mini", preprocess=read)
    assert "--arch" in " ".join(found.notes) and not found.info.is_input_confirmed
