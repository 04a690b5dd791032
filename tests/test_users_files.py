"""No command replaces or deletes a file that it did not write."""

import shutil
from pathlib import Path

import pytest
import torch

import attnscope
from attnscope import RunError
from tests.support import SAMPLES, contents, interrupted_after, vit
from tests.test_recorder import noise

SMALL = {"model": "resnet-mini", "epochs": 2, "size": 32, "batch_size": 8, "probes": 4}


def plant(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"the user's {name}")
    return {Path(name): Path(name).read_bytes() for name in names}


@pytest.mark.parametrize(
    "name", ["best.pt", "last.pt", "held_out.h5", "run.h5", "manifest.h5", "scalars.jsonl", "steps/1/notes.txt"]
)
def test_a_folder_with_a_name_that_training_needs_is_refused(data, name):
    planted = plant(f"out/{name}")
    with pytest.raises(RunError, match=name.removesuffix("/notes.txt")):
        attnscope.train(data, out="out", **SMALL)
    assert contents("out") == planted


def test_every_command_leaves_the_users_other_files(cli, data):
    names = [".big.zip.part", ".lock", "metrics.csv", "report.html", "overlays.png", "images/a.h5", "earlier/1/a"]
    planted = plant(*(f"{folder}/{name}" for folder in ("trained", "captured") for name in names))
    attnscope.train(data, out="trained", **SMALL)
    assert "overlays-2.png" in cli("capture", SAMPLES / "ckpt.pt", SAMPLES / "images", "--out", "captured")[1]
    for _ in range(2):
        assert "metrics-2.csv" in cli("export", "trained")[1]
        assert "report-2.html" in cli("report", "trained")[1]
    assert planted.items() <= contents(".").items()


def test_a_recorder_shares_a_folder_with_the_users_checkpoints():
    planted = plant("out/best.pt", "out/last.pt", "out/held_out.h5")
    for _ in range(2):
        with attnscope.Recorder(vit(), "out", noise(8), noise(8)) as recorder:
            recorder.record(0)
        torch.manual_seed(0)
    assert planted.items() <= contents(".").items()
    assert "damaged_files" not in [finding.name for finding in attnscope.diagnose("out").findings]


@pytest.mark.parametrize(
    "flags", [["report", "--out"], ["export", "--out"], ["export", "--out", "m.csv", "--gif"]], ids=" ".join
)
def test_an_export_is_replaced_until_the_user_changes_it(cli, runs, flags):
    for name in ("vit", "resnet"):
        assert cli(flags[0], runs / name, *flags[1:], "shared")[0] == 0
    with Path("shared").open("ab") as file:
        file.write(b"a note")
    before = Path("shared").read_bytes()
    status, message = cli(flags[0], runs / "vit", *flags[1:], "shared")
    assert (status, Path("shared").read_bytes()) == (1, before)
    assert "shared is already there" in message


def test_overlays_are_refused_before_any_is_written(cli, runs):
    cli("export", runs / "vit", "--out", "m.csv", "--overlays", "first")
    planted = plant(str(Path("second", *max(Path("first").rglob("*.png")).parts[1:])))
    assert cli("export", runs / "vit", "--out", "m.csv", "--overlays", "second")[0] == 1
    assert contents("second") == planted


def test_a_folder_as_the_destination_gets_the_usual_name(cli, runs):
    assert cli("report", runs / "vit", "--out", ".")[0] == 0
    assert Path("report.html").exists()


@pytest.mark.parametrize("name", ["best.pt", "last.pt"])
@pytest.mark.parametrize("whose", ["user", "other run"])
def test_a_checkpoint_that_is_put_into_a_stopped_run_is_neither_used_nor_replaced(data, runs, name, whose):
    with interrupted_after(1):
        attnscope.train(data, out="out", **SMALL)
    if whose == "user":
        torch.save({"model": {}}, f"out/{name}")
    else:
        shutil.copy(runs / "resnet" / name, "out")
    before = contents("out")
    with pytest.raises(RunError, match=f"{name} is not a checkpoint of this run"):
        attnscope.train(data, out="out", **SMALL)
    assert contents("out") == before
