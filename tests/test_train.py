import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score

import attnscope
from attnscope import InputError
from attnscope.data import splitting
from attnscope.engine.devices import workers
from attnscope.training import learner, recipes
from tests.support import python

SMALL = {"size": 32, "batch_size": 8, "probes": 8}


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


@pytest.mark.parametrize("name", recipes.RECIPES)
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
@pytest.mark.parametrize("count", [0, 2])
def test_a_resumed_run_ends_as_an_unbroken_one(data, monkeypatch, count):
    monkeypatch.setattr(
        workers, "loader_settings", lambda *_: {"num_workers": count, "generator": torch.Generator()} if count else {}
    )
    attnscope.train(data, "hybrid-mini", "whole", 3, **SMALL)
    epoch = learner.Learner.epoch

    def interrupted(self, number, *rest):
        found = epoch(self, number, *rest)
        if number == 2:
            raise KeyboardInterrupt
        return found

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(learner.Learner, "epoch", interrupted)
        attnscope.train(data, "hybrid-mini", epochs=3, **SMALL)
    run = attnscope.train(data, "hybrid-mini", epochs=3, **SMALL)
    assert list(Path("runs").iterdir()) == [run.path]
    assert (run.steps, run.state) == ([0, 1, 2, 3], "finished")
    assert all(map(torch.equal, weights("whole/last.pt").values(), weights(run.path / "last.pt").values()))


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
