"""Runs come back whole, whatever happens while they are written or passed around."""

import errno
import itertools
import os
import random
import shutil
import signal
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import attnscope
from attnscope import Capture, Manifest, RunError, RunInfo, Sample
from attnscope.schema.run_info import RunIdentity
from attnscope.store import hdf5
from attnscope.store.log import Ending
from attnscope.store.shards import Shards
from attnscope.store.writer import Writer
from attnscope.workflows import step as step_writing
from tests.support import SAMPLES, close, contents, photos, python


def open_writer(path, model="same"):
    info = RunInfo(model=model, identity=RunIdentity(model, "", {}), splits={"val": 3})
    return Writer(Path(path), info, Manifest([Sample(split="val")] * 3))


def write_step(writer, step, values, cuts=()):
    shards = Shards(writer.folder, step, "val", len(cuts) + 1, writer.info)
    for number, part in enumerate(np.split(values, cuts)):
        shards.write(number, {"maps/x": part, "labels": np.zeros(len(part), int), "ids": np.full(len(part), b"x")}, {})
    gathered, listed = shards.gather()
    capture = Capture(gathered, "val", writer.info, step=step)
    writer.commit({"val": (capture, listed)}, {}, {"twice": 2.0 * step}, np.zeros(1))


def is_whole(run, steps):
    assert run.curves().get("twice", np.zeros(0)).tolist()[: len(steps)] == [2 * step for step in steps]
    return all((np.asarray(run.load(step).maps["x"]) == step).all() for step in steps)


@given(arrays.arrays(np.float32, arrays.array_shapes(min_dims=2, max_dims=4, min_side=2)), st.data())
def test_any_array_in_any_shards_reads_back_under_any_index(values, data):
    path = Path(tempfile.mkdtemp(dir="."))
    write_step(open_writer(path), 0, values, sorted(data.draw(st.sets(st.integers(1, len(values) - 1)))))
    stored = attnscope.open_run(path).load().maps["x"]
    rows = data.draw(st.lists(st.integers(-len(values), len(values) - 1), min_size=1))
    np.testing.assert_array_equal(np.asarray(stored), values)
    for index in (
        rows,
        rows[0],
        (rows, 1),
        (slice(None, None, -1), 0),
        (rows[0], 1),
        np.arange(len(values)) > 0,
        (..., 1),
    ):
        np.testing.assert_array_equal(stored[index], values[index])


def test_a_stored_capture_equals_the_one_in_memory(monkeypatch):
    monkeypatch.setattr(step_writing, "SHARD_IMAGES", 20)
    job = {"model": SAMPLES / "ckpt.pt", "images": SAMPLES / "images", "stability": True, "batch_size": 4}
    memory, stored = attnscope.capture(**job, methods=["chefer"]), attnscope.capture_run(**job).load()
    assert memory.arrays.keys() == stored.arrays.keys()
    for name, values in memory.arrays.items():
        np.testing.assert_array_equal(np.asarray(stored.arrays[name]), values)
    close(stored.head_means("sink")["blocks.1.attn"], memory.layers["blocks.1.attn"].sink.mean(0))


def test_vit_b_takes_under_150_kb_an_image():
    model = timm.create_model("vit_base_patch16_224", embed_dim=24)  # its layers, heads and tokens, but narrow
    run = attnscope.capture_run(model, photos() * 32)
    assert run.load().layers["blocks.11.attn"].maps.shape == (64, 12, 14, 14)
    assert sum(map(len, contents(run.path).values())) / 64 < 150_000


def keep_writing(path):
    """A process that writes steps until it is killed, and the pipe on which it reports each finished one."""
    ours, theirs = os.pipe()
    if child := os.fork():
        os.close(theirs)
        return child, os.fdopen(ours)
    try:
        writer = open_writer(path)
        for step in itertools.count(len(writer.folder.steps())):
            write_step(writer, step, np.full((3, 5000), step, np.float32))
            os.write(theirs, b"%d\n" % step)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_every_finished_step_survives_100_kills_and_a_reader_meanwhile():
    chance = random.Random(0)
    for kill in range(100):
        path = Path(f"run{kill // 20}")  # The writer outruns a reader that checks every step, so runs are kept short.
        child, reports = keep_writing(path)
        with reports:
            first = int(reports.readline())
            run = attnscope.open_run(path)
            assert run.state == "live"
            assert (np.asarray(run.load().maps["x"]) >= first).all()
            time.sleep(chance.uniform(0, 0.01))
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            assert {first, *map(int, reports)} <= set(run.steps)
    assert run.state == "stopped"
    assert run.steps == list(range(len(run.steps)))
    assert is_whole(run, run.steps)


def test_a_second_writer_is_refused():
    first = open_writer("run")
    with pytest.raises(RunError, match="Another process"):
        open_writer("run")
    first.close(Ending())
    with pytest.raises(RunError, match="already holds a run"):
        open_writer("run", "other")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("spared", range(2))
def test_a_full_or_read_only_disk_is_named_and_loses_nothing(monkeypatch, code, spared):
    writer, calls = open_writer("run"), itertools.count()
    write_step(writer, 0, np.zeros((3, 2)))

    def failing(descriptor):
        if next(calls) == spared:
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(RunError, match=os.strerror(code)):
        write_step(writer, 1, np.ones((3, 2)))
    assert attnscope.open_run("run").steps == [0]
    assert not list(Path("run").rglob("*draft"))
    write_step(writer, 1, np.ones((3, 2)))
    assert is_whole(attnscope.open_run("run"), [0, 1])


def test_an_interrupted_capture_resumes_where_it_stopped(monkeypatch):
    monkeypatch.setattr(step_writing, "SHARD_IMAGES", 10)
    write, starts = Shards.write, []

    def interrupted(shards, number, arrays, skipped):
        starts.append(arrays["positions"][0])
        if len(starts) == 3:
            raise KeyboardInterrupt
        return write(shards, number, arrays, skipped)

    monkeypatch.setattr(Shards, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        attnscope.capture_run(SAMPLES / "ckpt.pt", SAMPLES / "images")
    run = attnscope.capture_run(SAMPLES / "ckpt.pt", SAMPLES / "images")
    assert starts == [0, 10, 20, 20, 30, 40]
    assert list(Path("runs").iterdir()) == [run.path]
    close(run.load().logits, attnscope.capture(SAMPLES / "ckpt.pt", SAMPLES / "images").logits)


def test_two_ranks_write_the_run_that_one_process_would(data, runs):
    python("-m", "attnscope", "capture", runs / "vit" / "last.pt", data, "--out", "two", "--device", "cpu", ranks=2)
    one = attnscope.capture_run(runs / "vit" / "last.pt", data, stability="quick", device="cpu")
    for split in ("train", "val"):
        shared = attnscope.open_run("two").load(split=split)
        for name, values in one.load(split=split).arrays.items():
            np.testing.assert_array_equal(np.asarray(shared.arrays[name]), np.asarray(values))


@given(st.floats(0, 1), st.booleans())
def test_a_damaged_file_gives_the_true_values_or_its_name(place, cut):
    path, values = Path(tempfile.mkdtemp(dir=".")), np.arange(900.0).reshape(3, -1)
    write_step(writer := open_writer(path), 0, values)
    data = bytearray((shard := writer.folder.shard(0, "val", 0)).read_bytes())
    data[position := int(place * (len(data) - 1))] ^= 0xFF
    shard.write_bytes(data[:position] if cut else data)
    try:
        np.testing.assert_array_equal(np.asarray(attnscope.open_run(path).load().maps["x"]), values)
    except RunError as error:
        assert shard.name in str(error)


@pytest.mark.parametrize("kind", ["link", "external", "virtual", "huge"])
def test_a_file_cannot_lead_outside_itself_or_ask_for_terabytes(kind):
    hdf5.write(Path("secret.h5"), {"x": np.ones(4)}, {})
    with h5py.File("shared.h5", "w") as file:
        file.attrs["format_version"] = 1
        if kind == "link":
            file["x"] = h5py.ExternalLink("secret.h5", "x")
        elif kind == "external":
            file.create_dataset("x", (4,), "u1", external="secret.h5")
        elif kind == "virtual":
            layout = h5py.VirtualLayout((4,), float)
            layout[:] = h5py.VirtualSource("secret.h5", "x", (4,))
            file.create_virtual_dataset("x", layout)
        else:
            file.create_dataset("x", (10**6, 10**6), "f4", chunks=True)
    with pytest.raises(RunError, match=r"shared\.h5 is damaged"), hdf5.read(Path("shared.h5")) as file:
        file.dataset("x")


def test_a_damaged_step_is_named_and_the_rest_opens(runs):
    shutil.copytree(runs / "vit", "moved")
    run = attnscope.open_run("moved")
    run.folder.summary(3).write_bytes(b"nonsense")
    with run.folder.log.open("a") as log:
        log.write('{"step": 4, "scal')
    assert run.load().step == 2
    assert set(run.damaged) == {str(run.folder.summary(3)), str(run.folder.log)}
    assert torch.tensor(run.history()["val/loss"].tolist()).isfinite().all()


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(hdf5, "FORMAT_VERSION", 3)
        open_writer("run")
    with pytest.raises(RunError, match="Upgrade attnscope"):
        attnscope.open_run("run")
