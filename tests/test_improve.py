"""`improve` reports what a plain script measures, on images that chose nothing, and loses no one's files."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from torch.utils.data import TensorDataset

import attnscope
from attnscope.improving import candidates, planning, race
from attnscope.improving.candidates import Candidate
from attnscope.store.folder import find_runs
from tests.support import contents, interrupted_after, resnet


@pytest.fixture
def trying(monkeypatch):
    """Only these changes are tried, and no clock decides anything."""

    def restrict(**changes):
        def some(baseline, base, limits):
            return [Candidate(name, [replace(base, **x)]) for name, x in changes.items()]

        monkeypatch.setattr(candidates, "candidates", some)

    monkeypatch.setattr(planning.Costs, "of_epoch", lambda self, config: 0.01)
    monkeypatch.setattr(race, "LONGER", (2, 1))
    return restrict


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Two classes that any training can tell apart."""
    root, random = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for split, count in (("train", 16), ("val", 24)):
        for channel, name in enumerate(("red", "green")):
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 150, (16, 16, 3)) + 100 * (np.arange(3) == channel)
                Image.fromarray(pixels.astype(np.uint8)).save(root / split / name / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def stalled(colours, tmp_path_factory):
    out = tmp_path_factory.mktemp("stalled") / "run"
    return attnscope.train(colours, "resnet-mini", out, 1, size=16, batch_size=8, lr=1e-9, probes=4)


def scored_by_hand(checkpoint, split):
    loaded, rows = attnscope.load_model(checkpoint), pd.read_csv(split).query("split == 'test'")
    pixels = np.stack([Image.open(split.parent / file) for file in rows.file]) / 255
    images = torch.tensor((pixels - loaded.preprocess.mean) / loaded.preprocess.std).float().permute(0, 3, 1, 2)
    return balanced_accuracy_score(rows.label, np.array(loaded.classes)[loaded.model.eval()(images).argmax(1)])


def weights(checkpoint):
    return torch.load(checkpoint, weights_only=True)["state_dict"]


def test_the_winner_is_tested_on_other_images_resumes_and_is_made_again_by_its_command(stalled, trying, cli):
    trying(slow={"epochs": 4}, quick={"epochs": 4, "lr": 0.01}, slower={"epochs": 4, "lr": 1e-10}, wild={"lr": 1e30})
    before = contents(stalled.path)
    with interrupted_after(2):
        attnscope.improve(stalled, 60, "out")
    status, printed = cli("improve", stalled.path, "--minutes", 60, "--out", "out")
    found, split = attnscope.improve(stalled, 60, "out"), Path("out/split.csv")
    assert status == 0 and found.command in printed and "The trial quick helped" in printed
    assert contents(stalled.path) == before
    states = {trial.name: trial.state for trial in found.trials}
    assert states.pop("quick") == "finished" and states.pop("wild") == "failed" and "dropped" in states.values()
    assert pd.read_csv(split).split.value_counts().to_dict() == {"train": 32, "val": 24, "test": 24}
    assert found.after.mean == scored_by_hand("out/best.pt", split)
    assert found.before.mean == scored_by_hand(stalled.path / "best.pt", split)
    assert found.gain.mean == pytest.approx(found.after.mean - found.before.mean) and found.gain.low > 0
    assert attnscope.open_run("out/trials/quick").info.splits == {"val": 24, "train": 32}
    assert Path("out/trials/quick") in find_runs(Path())
    assert cli(*shlex.split(found.command)[1:], "--out", "again", "--probes", 4)[0] == 0
    torch.testing.assert_close(weights("again/best.pt"), weights("out/best.pt"), rtol=0, atol=0)
    with pytest.raises(attnscope.RunError, match="with other options"):
        attnscope.improve(stalled, 30, "out")


def test_where_nothing_helps_the_checkpoint_is_the_runs_own(stalled, trying):
    trying(same={"lr": 1e-10})
    found = attnscope.improve(stalled, 60, "out")
    assert found.winner is found.command is None and found.summary.startswith("Nothing helped")
    assert Path(found.checkpoint).read_bytes() == (stalled.path / "best.pt").read_bytes()


def test_a_recorders_run_of_files_from_another_working_folder(colours, trying, monkeypatch):
    shutil.copytree(colours, "images")
    sets = (
        torchvision.datasets.ImageFolder(f"images/{x}", torchvision.transforms.ToTensor()) for x in ("train", "val")
    )
    with attnscope.Recorder(resnet(num_classes=2), "run", *sets, probes=4, quiet=True) as recorder:
        recorder.record(0)
    trying(short={"epochs": 4, "batch_size": 8, "lr": 0.01})
    monkeypatch.chdir("images")
    found = attnscope.improve("../run", 60)
    assert found.checkpoint == "../run-improved/best.pt" and found.trials[0].config.model == "resnet-mini"
    assert found.after.mean == scored_by_hand(found.checkpoint, Path("../run-improved/split.csv")) > 0.9
    Image.new("RGB", (16, 16)).save("val/red/3.png")
    with pytest.raises(attnscope.InputError, match=r"changed or are gone: red/3\.png"):
        attnscope.improve("../run", 60, "other")


def test_what_cannot_be_improved_is_refused_before_anything_is_written(stalled, runs):
    noise = TensorDataset(torch.randn(32, 3, 16, 16), torch.arange(32) % 4)
    with attnscope.Recorder(resnet(), "tensors", noise, noise, probes=4, quiet=True) as recorder:
        recorder.record(0)
    Path("mine").mkdir()
    Path("mine/best.pt").write_text("my own")
    for run, minutes, out, cause in (
        ("tensors", 1, "out", "does not know its images as files"),
        (runs / "capture", 1, "out", "labelled training and held-out images"),
        (stalled, float("nan"), "out", "above 0"),
        (stalled, 1e-6, "out", "Give --minutes"),
        (stalled, 1, "mine", "already holds files"),
    ):
        with pytest.raises(attnscope.AttnscopeError, match=cause):
            attnscope.improve(run, minutes, out, pretrained=False)
    assert not Path("out").exists() and Path("mine/best.pt").read_text() == "my own"


def test_the_options_rule_out_other_architectures_and_pretrained_weights(runs):
    from attnscope.improving import baseline

    start = baseline.of(attnscope.open_run(runs / "vit"))

    def tried(*limits):
        base = candidates.base_config(start, Path("split.csv"), candidates.Limits(*limits))
        return [config for x in candidates.candidates(start, base, candidates.Limits(*limits)) for config in x.choices]

    assert {(x.model, x.conv_stem) for x in tried(True, True)} == {("vit-mini", False)}
    assert any(x.pretrained for x in tried(False, True)) and not any(x.pretrained for x in tried(False, False))
    assert any(x.conv_stem for x in tried(False, False)) and any(x.mimetic for x in tried(True, False))


@given(st.lists(st.floats(0.1, 50), min_size=1, max_size=9), st.floats(60, 3000))
def test_a_plan_fits_its_time_whichever_trials_survive(stalled, seconds_per_epoch, seconds):
    class Costs:
        def of_epoch(self, config):
            return seconds_per_epoch[config.seed]

    configs = [replace(stalled.info.train_config, seed=n, epochs=20) for n in range(len(seconds_per_epoch))]
    trials = planning.plan([Candidate(f"c{x.seed}", [x]) for x in configs], Costs(), seconds)
    whole = sorted((x.config.epochs * Costs().of_epoch(x.config) for x in trials if x.state == "running"), reverse=True)
    assert whole and min(whole) > 0
    assert sum(whole) / 4 + sum(whole[: max(-(-len(whole) // 2), 2)]) / 4 + sum(whole[:2]) / 2 <= seconds * (1 + 1e-9)


def test_a_convolutional_stem_and_a_blank_box_are_kept_by_the_checkpoint(colours):
    settings = {"size": 16, "probes": 48, "conv_stem": True, "mimetic": True, "blank": (0, 0, 0.5, 0.25)}
    run = attnscope.train(colours, "vit-mini", "run", 1, methods=["gradcam"], **settings)
    assert "gradcam" in run.load().maps
    pixels = np.array(Image.open(colours / "val/red/0.png"))
    marked = pixels.copy()
    marked[:4, :8] = 255
    found = attnscope.capture("run/best.pt", [Image.fromarray(pixels), Image.fromarray(marked)])
    np.testing.assert_allclose(found.logits[0], found.logits[1], atol=1e-6)
    row = run.predictions().files.index(str(colours / "val/red/0.png"))
    np.testing.assert_allclose(found.logits[0], run.predictions().logits[row], atol=1e-4)
