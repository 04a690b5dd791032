"""Each verdict and each fault, planted, and silence without it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import TensorDataset

import attnscope
from attnscope import Recorder
from attnscope.data import synthetic
from tests.support import SAMPLES, resnet, vit
from tests.test_attention import Encoder


class Reader(nn.Module):
    """Answers with the brighter of an image's first two channels, so that a test can set its accuracy."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2, bias=False)
        self.head.weight.data = torch.eye(2, 3)

    def forward(self, images):
        return self.head(images.mean((2, 3)))


def answered(accuracy, count=96):
    labels = torch.arange(count) % 2
    answers = torch.where(torch.arange(count) < accuracy * count, labels, 1 - labels)
    return TensorDataset(torch.randn(count, 3, 32, 32) + torch.eye(3)[answers, :, None, None], labels)


def as_intended(run="run"):
    """The diagnosis of a model that was built to read what a test plants."""
    if reliance := attnscope.open_run(run).reliance():
        attnscope.declare_subject(run, *(cue.name for cue in reliance.cues))
    return attnscope.diagnose(run)


def recorded(model, train, val, **options):
    shutil.rmtree("run", ignore_errors=True)
    with Recorder(model, "run", train, val, **options) as recorder:
        recorder.record(1)
    assert not recorder.failures
    return as_intended()


def names(diagnosis):
    return {finding.name: finding for finding in diagnosis.findings}


@pytest.mark.parametrize(
    ("train", "val", "count", "verdict"),
    [
        (1.0, 0.625, 96, "overfitting"),
        (0.875, 0.875, 96, "healthy"),
        (0.625, 0.625, 96, "underfitting"),
        (1.0, 0.5, 8, "not_enough_data"),
    ],
)
def test_verdicts(train, val, count, verdict):
    found = recorded(Reader(), answered(train, count), answered(val, count))
    assert (found.verdict, found.pattern) == (verdict, None)
    assert list(names(found)) == [verdict] * (verdict != "healthy")
    if count > 8:
        assert found.gap_interval[0] < found.gap == pytest.approx(train - val) and found.gap < found.gap_interval[1]


def test_onset_best_step_and_the_flag_to_stop_on(capsys):
    train, val, model, stops = answered(1.0), answered(1.0), Reader(), []
    val.tensors[0][:40, 2] += 1  # a cue that training images lack, and that the model comes to lean on
    with Recorder(model, "run", train, val) as recorder:
        for step, (sharpness, leaning) in enumerate([(1, 0), (2, 0), (4, 0), (4, 6), (4, 7), (4, 8)]):
            model.head.weight.data = torch.tensor([[sharpness, 0, leaning], [0, sharpness, 0.0]])
            recorder.record(10 * step)
            stops.append(recorder.should_stop)
    found = as_intended()
    assert (found.verdict, found.best_step, found.onset_step) == ("overfitting", 20, 30)
    assert stops == [False] * 5 + [True]
    assert capsys.readouterr().err.count("Overfitting") == 1


def test_a_warning_that_no_longer_holds_is_taken_back_at_the_end(capsys):
    train, val, model = answered(1.0), answered(1.0), Reader()
    val.tensors[0][:40, 2] += 1
    with Recorder(model, "run", train, val) as recorder:
        for step, leaning in enumerate([6, 0]):
            model.head.weight.data = torch.tensor([[4, 0, leaning], [0, 4, 0.0]])
            recorder.record(step)
    warning, last = " ".join(capsys.readouterr().err.split()).split("attnscope, step 1. ")
    assert "Overfitting" in warning and last == "No longer found: overfitting, memorised class. The verdict is healthy."


def shaped(kind):
    model = vit(depth=1)
    weight, bias = (x.data.view(3, 64, -1) for x in model.blocks[0].attn.qkv.parameters())
    if kind == "scattered":
        weight[:2] *= 0.05
    elif kind == "collapsed":  # every query is the same
        weight[0], bias[0] = 0, 20
    else:  # each query matches its own key
        weight[0] = weight[1] = 2 * weight[0]
    return model


@pytest.mark.parametrize("kind", ["scattered", "collapsed", "selective"])
def test_patterns(kind):
    found = recorded(shaped(kind), answered(1), answered(1))
    assert (found.pattern, found.heads) == (kind, {"blocks.0.attn": [kind] * 4})
    assert ("collapsed" in names(found)) == (kind == "collapsed")


@pytest.mark.parametrize(("kind", "heading"), [("scattered", "scatter"), ("collapsed", "collapse")])
def test_the_forecast_is_made_from_the_first_fifth(kind, heading):
    model = shaped("scattered")
    with Recorder(model, "run", answered(1), answered(1), planned=10) as recorder:
        for step, state in ((0, "scattered"), (2, kind), (9, "selective")):
            model.load_state_dict(shaped(state).state_dict())
            recorder.record(step)
    forecast = attnscope.diagnose("run").forecast
    assert (forecast.heading, forecast.step) == (heading, 2)


@pytest.fixture
def parts():
    """Images that the sample checkpoint gets right."""
    for split, seed in (("train", 5), ("val", 6)):
        synthetic.write(Path("set", split), Path("masks", split), 12, 96, seed)


def checked(**options):
    return attnscope.diagnose(attnscope.capture_run(SAMPLES / "ckpt.pt", "set", **options))


def test_one_sound_checkpoint_is_healthy_with_no_fault(parts):
    found = checked(masks="masks")
    assert found.verdict == "healthy"
    assert set(names(found)) <= {"dead_heads"}  # which this checkpoint does have
    assert found.advice[0].startswith("Rule of thumb: with 48 training images, choose a CNN")


def test_near_duplicates_across_the_splits(parts):
    for file in sorted(Path("set/train/dent").iterdir())[:4]:
        Image.open(file).point(lambda value: 0.8 * value).resize((120, 120)).save(f"set/val/dent/again-{file.name}")
    evidence = names(checked())["near_duplicates"].evidence
    assert len(evidence) == 4
    assert all(re.fullmatch(r"dent/again-(\S+) \(val\) = dent/\1 \(train\)", line) for line in evidence)


def test_a_wrong_label(parts):
    next(Path("set/train/stain").iterdir()).rename("set/train/good/misfiled.jpg")
    finding = names(checked())["wrong_labels"]
    assert finding.evidence == ("good/misfiled.jpg: looks like stain",)
    assert list(finding.images) == attnscope.capture(resnet(), "set/train/good/misfiled.jpg").ids


def test_a_remedy_is_a_change_that_train_takes(runs):
    config, finding = attnscope.open_run(runs / "vit").info.train_config, attnscope.diagnose(runs / "vit").findings[0]
    assert (finding.name, finding.remedy) == ("underfitting", {"epochs": 6})
    assert attnscope.train(**config.options() | finding.remedy).steps[-1] == 6


def test_maps_on_the_background(parts):
    for file in Path("masks").rglob("*.png"):
        mask = Image.new("L", (96, 96))
        mask.paste(255, (0, 0, 12, 12))
        mask.save(file)
    assert "on_background" in names(checked(masks="masks"))


def test_maps_on_the_border(parts):
    for file in Path("set").rglob("*.jpg"):
        ImageOps.expand(Image.new("RGB", (80, 80), (130, 130, 135)), 8, (110, 75, 40)).save(file)
    assert "on_border" in names(checked())


def test_a_majority_class_that_flatters_accuracy():
    labels = (torch.arange(400) < 40).long()
    lazy = [TensorDataset(torch.randn(400, 3, 32, 32) + torch.eye(3)[0, :, None, None], labels) for _ in range(2)]
    assert "90% overall, 50%" in names(recorded(Reader(), *lazy))["majority_class"].message


@pytest.mark.parametrize(
    ("train", "val", "is_fault"),
    [((255, 0), (255, 0), True), ((1, 0), (1, 0), True), ((4, -2), (1, 0), True), ((4, -2), (4, -2), False)],
)
def test_input_that_is_not_normalised(train, val, is_fault):
    sets = [
        TensorDataset(torch.rand(8, 3, 32, 32) * scale + shift, torch.arange(8) % 2) for scale, shift in (train, val)
    ]
    assert ("not_normalised" in names(recorded(timm.create_model("resnet10t", num_classes=2), *sets))) == is_fault


@pytest.mark.parametrize("batch_first", [True, False])
def test_images_that_attend_to_each_other(batch_first):
    assert ("images_mix" in names(recorded(Encoder(batch_first), answered(1), answered(1)))) != batch_first


def test_dead_and_duplicate_heads():
    model, sets = vit(depth=1), (answered(1), answered(1))
    assert not {"dead_heads", "duplicate_heads"} & set(names(recorded(model, *sets)))
    weight = model.blocks[0].attn.qkv.weight.data.view(3, 4, 16, 64)
    weight[:2, 0], weight[:2, 2] = 0, weight[:2, 3]
    found = names(recorded(model, *sets))
    assert found["dead_heads"].evidence == ("blocks.0.attn head 0",)
    assert found["duplicate_heads"].evidence == ("blocks.0.attn heads 2 and 3",)


def test_augmentation_that_cannot_be_turned_off_is_named():
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image + np.random.rand(), label

    assert "augmented_probes" in names(recorded(resnet(), Noisy(*answered(1).tensors), answered(1)))


def test_a_budget_changes_the_advice(runs):
    assert "GPU-hours" in attnscope.diagnose(runs / "vit", gpu_hours=1).advice[0]
    assert "10 ms" in attnscope.diagnose(runs / "vit", latency_ms=5).advice[0]
