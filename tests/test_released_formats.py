"""What a release wrote opens, whole, in every later one. The fixtures are never made again, only added to."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import attnscope
from tests.support import ROOT, SAMPLES, close, resnet
from tests.test_recorder import noise

HOME = ROOT / "tests/fixtures"
released = pytest.mark.parametrize("path", sorted(HOME.glob("v[0-9]")), ids=lambda path: path.name)


@released
def test_every_array_of_a_released_run_reads_as_plain_h5py_reads_it(path, cli):
    run = attnscope.open_run(path)
    assert (run.steps, run.splits, run.state) == ([0, 1, 2], ["val", "train"], "finished")
    for step in run.steps:
        for split in run.splits:
            arrays = run.load(step, split).arrays
            for shard in (path / f"steps/{step:08d}/{split}-00000.h5", path / f"images/{split}-00000.h5"):
                with h5py.File(shard) as file:
                    file.visit((names := []).append)
                    for name in {name for name in names if isinstance(file[name], h5py.Dataset)} - {"about"}:
                        np.testing.assert_array_equal(np.asarray(arrays[name]), file[name][:])
    for line in map(json.loads, (path / "scalars.jsonl").read_text().splitlines()[:3]):
        assert run.history().loc[line["step"]].dropna().to_dict() == line["scalars"]
    for command in (["diagnose"], ["report", "--out", "r.html"], ["export", "--out", "m.csv", "--gif", "a.gif"]):
        assert cli(*command, path)[0] == 0
    assert run.whole_steps() == run.steps
    assert not run.damaged
    assert (run.info.train_config.lr, run.info.choices["size"].source) == (0.001, "given")


@released
def test_a_released_checkpoint_gives_the_logits_that_it_gave(path):
    with h5py.File(path / "held_out.h5") as file:
        files, logits = [ROOT / name.decode() for name in file["files"]], file["logits"][:]
    close(attnscope.capture(path / "best.pt", files).logits, logits, 5e-3)
    close(attnscope.open_run(path).checkpoint_predictions()[1].logits, logits)


def test_runs_of_two_versions_are_compared_on_the_images_that_they_share():
    assert "the same 8" in attnscope.compare(HOME / "v1", HOME / "v2").remarks[0]


def test_the_curves_of_version_1_come_back_from_its_steps():
    shutil.copytree(HOME / "v1", "run")
    Path("run/scalars.jsonl").unlink()
    rebuilt, stored = (attnscope.open_run(path).history() for path in ("run", HOME / "v1"))
    assert set(stored) - set(rebuilt) == {"objective", "lr", "all_val/accuracy", "all_val/loss"}
    np.testing.assert_allclose(rebuilt, stored[rebuilt.columns], rtol=1e-5)


def test_what_version_1_set_aside_opens_before_and_after_a_new_run_takes_the_folder():
    shutil.copytree(HOME / "v1-more/restarted", "run")
    logits = np.asarray(attnscope.open_run("run/earlier/1").load().logits)
    with attnscope.Recorder(resnet(), "run", noise(), noise()) as recorder:
        recorder.record(5)
    for path, steps in (("run", [5]), ("run/earlier/1", [1, 2]), ("run/earlier/2", [0, 1])):
        run = attnscope.open_run(path)
        assert (run.whole_steps(), run.damaged) == (steps, {})
    np.testing.assert_array_equal(np.asarray(attnscope.open_run("run/earlier/1").load().logits), logits)


def test_training_that_version_1_began_is_resumed_on_the_same_images_only():
    shutil.copytree(HOME / "v1-more/stopped", "run")
    shutil.copytree(SAMPLES / "images", "samples/images")
    job = {"data": "samples/images", "model": "resnet-mini", "out": "run", "epochs": 2, "size": 16, "probes": 4}
    held_out = attnscope.open_run("run").checkpoint_predictions()[1].files
    probe = Path(attnscope.open_run("run").load().files[0])
    original = probe.read_bytes()
    Image.open(probe).rotate(90).save(probe)
    with pytest.raises(attnscope.RunError, match="images have changed"):
        attnscope.train(**job)
    probe.write_bytes(original)
    run = attnscope.train(**job)
    assert (run.whole_steps(), run.state, run.predictions().files) == ([0, 1, 2], "finished", held_out)
    assert torch.load("run/last.pt")["state_dict"]["bn1.num_batches_tracked"] == 2
