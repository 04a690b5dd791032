"""A damaged run names the file, judges what is whole, and makes up nothing."""

import os
import re
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import attnscope
from attnscope import DamageWarning, Recorder
from tests.support import SAMPLES
from tests.test_diagnosis import Reader, answered, as_intended


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Best at step 2, and overfitting from step 3 to step 6."""
    torch.manual_seed(0)
    train, val, model, path = answered(1.0), answered(1.0), Reader(), tmp_path_factory.mktemp("whole") / "run"
    val.tensors[0][:40, 2] += 1
    with Recorder(model, path, train, val, quiet=True) as recorder:
        for step, (sharpness, leaning) in enumerate([(1, 0), (2, 0), (4, 0), (4, 6), (4, 7), (4, 8), (4, 9)]):
            model.head.weight.data = torch.tensor([[sharpness, 0, leaning], [0, sharpness, 0.0]])
            recorder.record(step, lr=0.1 * step)
    as_intended(path)
    return path


@pytest.fixture
def run(whole):
    return shutil.copytree(whole, Path("run"))


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def empty(path):
    path.write_bytes(b"")


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def change_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def drop_lines(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(True)[:3]))


def damage_of(found):
    return " ".join(next(finding for finding in found.findings if finding.name == "damaged_files").evidence)


SPOILERS = [remove, empty, cut, change_a_byte]
FILES = ["run.h5", "manifest.h5", "images/val-00000.h5", "steps/00000002/summary.h5", "steps/00000003/train-00000.h5"]


@pytest.mark.parametrize(
    ("name", "spoil"),
    [(name, spoil) for name in ("scalars.jsonl", *FILES) for spoil in SPOILERS]
    + [("scalars.jsonl", drop_lines), ("audit.h5", remove), ("steps/00000002", remove), ("steps/00000000", remove)],
)
def test_damage_before_the_last_step_is_named_and_moves_no_figure(whole, run, name, spoil):
    spoil(run / name)
    with pytest.warns(DamageWarning, match=name):
        found = attnscope.diagnose(run)
    assert (found.verdict, found.best_step, found.onset_step, found.step) == ("overfitting", 2, 3, 6)
    assert re.fullmatch(rf"{name} (is|lacks) [\w ,:;']+\.", damage_of(found))
    assert attnscope.open_run(run).history().equals(attnscope.open_run(whole).history())


@pytest.mark.parametrize("name", ["summary.h5", "val-00000.h5", "train-00000.h5"])
@pytest.mark.parametrize("spoil", SPOILERS)
def test_the_verdict_falls_back_to_the_last_whole_step_and_says_so(run, name, spoil):
    spoil(run / "steps/00000006" / name)
    found = attnscope.diagnose(run)
    assert (found.verdict, found.step) == ("overfitting", 5)
    assert found.summary.startswith("Step 6 is damaged, so this is the verdict at step 5")
    assert name in damage_of(found)


def test_a_step_of_which_nothing_is_left_gives_no_onset_or_best_step(run):
    remove(run / "scalars.jsonl")
    remove(run / "steps/00000002")
    found = attnscope.diagnose(run)
    assert (found.verdict, found.best_step, found.onset_step) == ("overfitting", None, None)
    assert attnscope.open_run(run).history().loc[2].isna().all()
    assert "00000002 is missing" in damage_of(found)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [("scalars.jsonl", remove), ("steps/00000001/val-00000.h5", cut), ("steps/00000003", remove), ("held_out.h5", cut)],
)
def test_every_command_that_reads_a_run_names_its_damage(cli, runs, capsys, name, spoil):
    shutil.copytree(runs / "vit", "run")
    spoil(Path("run", name))
    for command in (["diagnose"], ["report"], ["export", "--gif", "a.gif"], ["compare", runs / "resnet"]):
        assert cli(*command, "run")[0] == 0
        assert f"Warning: run/{name} is" in cli.notices
    assert f"{name} is" in Path("run/report.html").read_text()


def test_a_writer_mends_the_log(whole, run):
    cut(run / "scalars.jsonl")
    torch.manual_seed(0)
    train, val = answered(1.0), answered(1.0)
    val.tensors[0][:40, 2] += 1
    Recorder(Reader(), run, train, val).close()
    with warnings.catch_warnings():
        warnings.simplefilter("error", DamageWarning)
        assert attnscope.open_run(run).history().equals(attnscope.open_run(whole).history())


def test_readers_do_not_take_each_other_for_a_writer(run):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: attnscope.open_run(run).state, range(300))) == {"finished"}


def test_the_report_does_not_tell_where_the_data_lies(cli):
    shutil.copytree(SAMPLES / "images", images := Path("secret place/images").resolve())
    shutil.copytree(SAMPLES / "masks", masks := Path("secret place/masks").resolve())
    (images / "good/broken.jpg").write_bytes(b"")
    (masks / "dent/dent-0-003.png").write_bytes(b"")
    cli("capture", SAMPLES / "ckpt.pt", images.parent, "--out", "run")
    cli("report", "run")
    page = Path("run/report.html").read_text()
    assert all(name in page for name in ("good/broken.jpg", "dent-0-003.png"))
    assert not re.search(f"secret| place/|{Path.cwd().name}", page)
