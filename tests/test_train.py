import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score
from torchvision.transforms import functional

import attnscope
from attnscope import InputError
from attnscope.data import splitting
from attnscope.engine.devices import ranks, workers
from attnscope.training import augmentation, dataset, fast_paths, learner, recipes, saving
from tests.support import python

SMALL = {"size": 32, "batch_size": 8, "probes": 8}


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


@pytest.mark.parametrize("name", [name for name in recipes.RECIPES if name != "vit-b"])  # It is a wider vit-s.
def test_every_named_model_takes_optimiser_steps_and_is_captured(name, data):
    for file in (data / "images").rglob("[ds][et]*-00[01].*"):
        (target := Path("few", *file.parts[-3:])).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    run = attnscope.train("few", name, "run", 1, size=64, batch_size=2, probes=2, augment="heavy")
    assert run.steps == [0, 1]
    assert np.abs(run.load(0).logits - run.load(1).logits).max() > 0
    found = attnscope.capture("run/last.pt", run.load().files)
    np.testing.assert_allclose(found.logits, np.asarray(run.load().logits), rtol=1e-3, atol=1e-4)
    assert found.classes == ["dent", "stain"]
    assert found.maps
    assert bool(found.layers) == name.startswith(("vit", "deit", "swin", "coatnet", "hybrid"))
    shutil.rmtree("run")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("count", "augment"), [(0, "basic"), (2, "heavy")])
def test_a_resumed_run_ends_as_an_unbroken_one(data, monkeypatch, count, augment):
    monkeypatch.setattr(saving, "SMALL_BYTES", 0)  # So that only the first epoch, and the last, are written at once.
    monkeypatch.setattr(saving, "BYTES_PER_SECOND", 1)
    job = SMALL | {"epochs": 4, "augment": augment}
    forked = {"num_workers": count, "multiprocessing_context": "fork"}
    monkeypatch.setattr(workers, "loader_settings", lambda *_: dict(forked) if count else {})
    attnscope.train(data, "hybrid-mini", "whole", **job)
    epoch = learner.Learner.epoch

    def interrupted(self, number, *rest):
        found = epoch(self, number, *rest)
        if number == 3:
            raise KeyboardInterrupt
        return found

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(learner.Learner, "epoch", interrupted)
        attnscope.train(data, "hybrid-mini", **job)
    assert torch.load(next(Path("runs").glob("*/last.pt")))["epoch"] == 2
    run = attnscope.train(data, "hybrid-mini", **job)
    assert list(Path("runs").iterdir()) == [run.path]
    assert (run.steps, run.state) == ([0, 1, 2, 3, 4], "finished")
    for name in ("last.pt", "best.pt"):
        assert all(map(torch.equal, weights(f"whole/{name}").values(), weights(run.path / name).values()))


def test_images_that_do_not_fit_in_memory_give_the_same_run(data, monkeypatch):
    kept = attnscope.train(data, "resnet-mini", "kept", 1, **SMALL)
    monkeypatch.setattr(dataset, "CACHE_BYTES", 0)
    read = attnscope.train(data, "resnet-mini", "read", 1, **SMALL)
    assert all(map(torch.equal, weights("kept/last.pt").values(), weights("read/last.pt").values()))
    np.testing.assert_allclose(*(np.asarray(x.checkpoint_predictions()[1].logits) for x in (kept, read)), atol=1e-5)


@given(st.booleans(), st.floats(-15, 15), st.floats(0.8, 1.2), st.floats(0.8, 1.2))
def test_a_batch_is_augmented_as_torchvision_augments_an_image(is_flipped, degrees, brightness, contrast):
    images, fill = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0)), [0.5, 0.4, 0.3]
    radians = torch.tensor([0.0, degrees]).deg2rad()
    turned = augmentation.turned(images, torch.tensor([False, is_flipped]), radians, torch.tensor(fill)[:, None, None])
    padded = torch.tensor(fill)[:, None, None].repeat(1, 32, 32)
    padded[:, 8:24, 8:24] = images[1].flip(2) if is_flipped else images[1]
    expected = functional.rotate(padded, degrees, functional.InterpolationMode.BILINEAR)[:, 8:24, 8:24]
    np.testing.assert_allclose(turned, torch.stack([images[0], expected]), atol=1e-4)
    jittered = augmentation.jittered(images, torch.tensor([1.0, brightness]), torch.tensor([1.0, contrast]))
    expected = functional.adjust_contrast(functional.adjust_brightness(images[1], brightness), contrast)
    np.testing.assert_allclose(jittered, torch.stack([images[0], expected]), atol=1e-4)


def test_the_basic_augmentation_draws_from_its_documented_ranges():
    ramp = torch.linspace(90, 150, 16).round().byte()[:, None].expand(500, 16, 16, 3)
    mean, std = torch.tensor([0.5, 1]).view(2, 1, 1, 1)
    torch.manual_seed(0)
    middles = (augmentation.of_batch("basic", ramp, mean, std) + 0.5)[:, 0, 4:12, 4:12]
    down, right = (middles.diff(dim=axis).mean((1, 2)) for axis in (1, 2))
    assert (right < 0).float().mean() == pytest.approx(0.5, abs=0.08)
    for found, expected, slack in (
        ((down / right).atan().rad2deg(), (-15, 15), 0.5),
        (middles.mean((1, 2)) * 255 / 120, (0.8, 1.2), 0.02),
        (down.hypot(right) / middles.mean((1, 2)) * 120 / 4, (0.8, 1.2), 0.02),
    ):
        assert (found.min(), found.max()) == pytest.approx(expected, abs=slack)


def test_only_a_model_that_can_take_them_gets_channels_last_images():
    class Viewing(torch.nn.Conv2d):
        def forward(self, images):
            return super().forward(images).view(len(images), -1)

    layouts = [fast_paths.layout(kind(3, 4, 3), 8, torch.device("cpu")) for kind in (torch.nn.Conv2d, Viewing)]
    assert layouts == [torch.channels_last, torch.contiguous_format]


def test_a_cpu_with_bfloat16_follows_the_course_of_float32(data, monkeypatch):
    monkeypatch.setattr(ranks, "choose_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(fast_paths, "LARGE", 0)
    losses = []
    for is_native in (True, False):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda answer=is_native: answer)
        losses.append(attnscope.train(data, "vit-mini", epochs=1, **SMALL | {"size": 16}).curves()["objective"][1])
    assert 0 < abs(losses[0] - losses[1]) < 0.02


def test_training_neither_minds_nor_binds_another_trainer(data):
    script = f"""
import accelerate, attnscope
attnscope.train({str(data)!r}, "resnet-mini", "before", 1, **{SMALL})
print(accelerate.Accelerator(mixed_precision="bf16", cpu=True).mixed_precision)
print(attnscope.train({str(data)!r}, "resnet-mini", "after", 1, **{SMALL}).state)
"""
    assert python("-c", script).split() == ["bf16", "finished"]
    assert all(map(torch.equal, weights("before/last.pt").values(), weights("after/last.pt").values()))


def test_two_processes_train_one_run(data):
    flags = ["--model", "resnet-mini", "--epochs", 2, "--size", 32, "--batch-size", 8, "--out", "run"]
    assert python("-m", "attnscope", "train", data, *flags, ranks=2).count("Verdict") == 1
    run = attnscope.open_run("run")
    assert (run.steps, run.state) == ([0, 1, 2], "finished")
    assert weights("run/last.pt")["bn1.num_batches_tracked"] == 2 * 40 // 8


def test_deit_learns_its_second_head_from_the_teacher(data, runs):
    teacher = torch.load(runs / "resnet/best.pt")
    teacher["state_dict"]["fc.bias"][2] = 100
    torch.save(teacher, "teacher.pt")
    attnscope.train(data, "deit_tiny_distilled_patch16_224", "run", 1, teacher="teacher.pt", **SMALL)
    assert (weights("run/last.pt")["head_dist.bias"] > 0).tolist() == [False, False, True, False]


@given(st.lists(st.integers(5, 30), min_size=2, max_size=4), st.integers(1, 4))
def test_a_split_is_stratified_and_keeps_shots_of_one_part_together(parts, shots):
    labels = np.repeat(np.arange(len(parts)), parts)
    chosen = splitting.held_out(labels.repeat(shots), np.arange(len(labels)).repeat(shots)).reshape(-1, shots)
    assert (chosen == chosen[:, :1]).all()
    assert np.abs(np.bincount(labels, chosen[:, 0]) - np.array(parts) / 5).max() <= 1


@pytest.mark.parametrize(
    ("removed", "cause"),
    [
        ("*/[gs]*", "one class"),
        ("train/good/*", "good has no training"),
        ("val/good", "differ"),
        ("train/good", "differ"),
    ],
)
def test_bad_classes_are_named_before_training(data, removed, cause):
    shutil.copytree(data / "images", "set")
    for path in list(Path("set").glob(removed)):
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    with pytest.raises(InputError, match=cause):
        attnscope.train("set", "vit-mini")
    assert not Path("runs").exists()


def test_the_split_does_not_depend_on_the_input_size(data, monkeypatch):
    seen, split = [], splitting.held_out
    monkeypatch.setattr(splitting, "held_out", lambda *given: seen.append(given[1]) or split(*given))
    for side in (16, 96):
        attnscope.train(data / "images/train", "resnet-mini", epochs=1, **SMALL | {"size": side})
    np.testing.assert_array_equal(*seen)


def test_a_nan_loss_is_named_and_what_was_recorded_is_kept(data):
    with pytest.raises(attnscope.ModelError, match="NaN or infinite in epoch 1"):
        attnscope.train(data, "vit-mini", "run", lr=1e30, **SMALL)
    assert (attnscope.open_run("run").steps, attnscope.diagnose("run").verdict) == ([0], "diverged")


def test_comparison_figures_are_those_of_the_best_checkpoints(data, runs):
    result, right = attnscope.compare(runs / "vit", runs / "resnet"), []
    for name, row in result.table.iterrows():
        found = attnscope.capture(runs / name / "best.pt", data / "images/val")
        right.append(found.logits.argmax(1) == found.labels)
        expected = average_precision_score(np.eye(4)[found.labels], torch.tensor(found.logits).softmax(1))
        assert (row.accuracy, row.average_precision) == pytest.approx((right[-1].mean(), expected), abs=1e-3)
        assert row.best_step == torch.load(runs / name / "best.pt")["epoch"]
        assert min(row.seconds, row.peak_mb, row.latency_ms, row.checkpoint_mb, row.parameters) > 0
    p = binomtest((right[0] & ~right[1]).sum(), max((right[0] != right[1]).sum(), 1)).pvalue
    assert f"p = {p:.2g}" in result.remarks[0]
    assert ("within noise" in result.remarks[0]) == (p >= 0.05)


def test_exported_latency(cli, runs):
    status, printed = cli("compare", runs / "vit", runs / "resnet", "--onnx")
    assert status == 0
    assert next(line for line in printed.splitlines() if "ONNX Runtime" in line).count(" ms") == 2


def test_16_bit_detail_within_one_8_bit_step_is_trained_on_and_scored(tmp_path):
    for number, values in enumerate(np.random.default_rng(0).integers(29950, 30150, (12, 32, 32), dtype=np.uint16)):
        folder = tmp_path / "thermal" / ("train" if number < 8 else "val") / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / f"{number}.png")
    run = attnscope.train(tmp_path / "thermal", "vit-mini", tmp_path / "run", 1, size=32, methods=[])
    _, stored = run.checkpoint_predictions()
    found = attnscope.capture(tmp_path / "run" / "best.pt", list(stored.files), methods=[])
    np.testing.assert_allclose(found.logits, stored.logits, atol=1e-5)
    assert np.ptp(stored.logits, axis=0).max() > 1e-5
