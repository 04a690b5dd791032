"""What a release wrote opens, whole, in every later one. The fixtures are never made again, only added to."""

import h5py
import numpy as np
import pytest

import attnscope
from tests.support import ROOT, close

FIXTURES = sorted((ROOT / "tests/fixtures").iterdir())


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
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
    for command in (["diagnose"], ["report", "--out", "r.html"], ["export", "--out", "m.csv", "--gif", "a.gif"]):
        assert cli(*command, path)[0] == 0
    assert not run.damaged


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_a_released_checkpoint_gives_the_logits_that_it_gave(path):
    with h5py.File(path / "held_out.h5") as file:
        files, logits = [ROOT / name.decode() for name in file["files"]], file["logits"][:]
    close(attnscope.capture(path / "best.pt", files).logits, logits, 5e-3)
