"""Refusals under limits that the operating system enforces: on memory, on writing and on permissions."""

import gzip
import json
import os
import shutil
import struct
import sys
import tempfile
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import attnscope
from attnscope import AttnscopeError, InputError, ModelError, RunError
from attnscope.reporting.report import write_report
from tests.support import SAMPLES, contents, photos, resnet
from tests.test_store import is_whole, open_writer, write_step

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
resource = pytest.importorskip("resource")


@contextmanager
def limited(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def little_memory():
    """400 MB more than the process has now."""
    used = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmData"))
    return limited(resource.RLIMIT_DATA, int(used.split()[1]) * 1024 + 400_000_000)


def test_the_cap_on_memory_holds():
    with little_memory(), pytest.raises(MemoryError):
        np.ones(500_000_000, np.uint8)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def scrambled(path):
    path.write_bytes(gzip.compress(path.read_bytes()))


def declaring_terabytes(path):
    with h5py.File(path, "r+") as file:
        del file["val/labels"]
        file.create_dataset("val/labels", (10**12,), "i4", chunks=(1000,))


def rewritten(change):
    def spoil(path):
        with h5py.File(path, "r+") as file:
            change(about := json.loads(file.pop("about")[0]), file)
            file["about"] = np.array([json.dumps(about).encode()])

    return spoil


SUMMARY = "steps/00000003/summary.h5"


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("run.h5", cut_short, "cut short"),
        ("run.h5", scrambled, "not an HDF5 file"),
        ("scalars.jsonl", lambda path: os.truncate(path, 2 << 30), "limit of 1 GiB"),
        ("images/val-00000.h5", cut_short, "cut short"),
        (SUMMARY, declaring_terabytes, "declares more"),
        (SUMMARY, rewritten(lambda about, _: about["splits"]["val"].update(counts=[10**12])), "differ in length"),
        (SUMMARY, rewritten(lambda about, _: about["info"]["layers"]["blocks.0.attn"].update(heads=10**9)), "heads"),
        (SUMMARY, rewritten(lambda _, file: file["val/labels"].write_direct(np.full(40, 2**31 - 2))), "label"),
    ],
)
def test_a_spoilt_run_file_is_named(runs, name, spoil, cause):
    shutil.copytree(runs / "vit", "run")
    spoil(Path("run", name))
    with little_memory():
        try:
            write_report(run := attnscope.open_run("run"))
            said = " ".join(run.damaged.values())
        except RunError as error:
            said = str(error)
    assert name in said
    assert cause in said


def unpacking_to_a_gigabyte(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(100):
            archive.writestr(f"{archive.namelist()[0]}.{number}", bytes(10_000_000))


def changed(change):
    def spoil(path):
        change(content := torch.load(path))
        torch.save(content, path)

    return spoil


def repeating_itself(path):
    """A few kilobytes in which every dict holds the one before it many times."""
    nested = {}
    for _ in range(5):
        nested = {str(n): nested for n in range(200)}
    torch.save(nested, path)


def sharing_its_layers(path):
    model = torch.nn.Linear(2, 2)
    for _ in range(6):
        model = torch.nn.ModuleList([model] * 50)
    torch.save(model, path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (cut_short, "can be opened"),
        (scrambled, "not a PyTorch file"),
        (lambda path: os.truncate(path, 33 << 30), "limit of 32 GiB"),
        (unpacking_to_a_gigabyte, "many times its size"),
        (lambda path: torch.save({"w": torch.zeros(1).expand(10**6, 10**6)}, path), "larger than the file"),
        (changed(lambda content: content["arguments"].update(num_classes=10**9)), "other shapes"),
        (changed(lambda content: content["preprocess"].update(size=[10**5, 10**5])), "input size"),
        (repeating_itself, "no model weights"),
        (sharing_its_layers, "limit of 100,000 modules"),
    ],
)
def test_a_spoilt_checkpoint_is_named(spoil, cause):
    attnscope.load_model(shutil.copy(SAMPLES / "ckpt.pt", "model.pt"))
    spoil(Path("model.pt"))
    with little_memory(), pytest.raises(ModelError, match=rf"model\.pt.*{cause}"):
        attnscope.load_model("model.pt")


def of_side(side):
    def spoil(path):
        data = path.read_bytes()
        header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
        path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])

    return spoil


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("bad.jpg", cut_short, "truncated"),
        ("bad.png", cut_short, "truncated"),
        ("bad.tif", scrambled, "not an image"),
        ("bad.png", of_side(13_000), "limit"),
        ("bad.png", of_side(1_000_000), "limit"),
        ("bad.jpg", lambda path: (path.write_bytes(b""), os.truncate(path, 8 << 30)), "not an image"),
    ],
)
def test_a_spoilt_image_is_named_and_the_rest_is_captured(name, spoil, cause):
    for file in ("good.jpg", name):
        photos()[0].save(file)
    spoil(Path(name))
    job = {"model": resnet(), "size": 32, "device": "cpu"}
    attnscope.capture(images=[Image.new("RGB", (8, 8))], **job)
    with little_memory():
        found = attnscope.capture(images=[name, "good.jpg"], **job)
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            attnscope.capture(images=name, **job)
    assert found.files == ["good.jpg"]
    assert cause in found.skipped[name]


@pytest.mark.parametrize("room", [0, 3000, 50_000])
def test_a_write_that_the_kernel_cuts_short_loses_nothing(room):
    write_step(writer := open_writer("run"), 0, np.zeros((3, 5000)))
    before = contents("run")
    with pytest.raises(RunError, match="File too large"), limited(resource.RLIMIT_FSIZE, room):
        write_step(writer, 1, np.ones((3, 5000)))
    assert contents("run") == before
    write_step(writer, 1, np.ones((3, 5000)))
    assert is_whole(attnscope.open_run("run"), [0, 1])


@contextmanager
def as_another_user():
    """Permissions do not bind root."""
    os.seteuid((own := os.geteuid()) or 65534)
    try:
        yield
    finally:
        os.seteuid(own)


def test_a_read_only_run_opens_and_takes_no_writes(runs):
    with tempfile.TemporaryDirectory() as home:
        run = attnscope.open_run(shutil.copytree(runs / "vit", Path(home, "run")))
        expected, before = attnscope.diagnose(run), contents(home)
        write_report(run, Path("report.html"))
        for path in (Path(home), *Path(home).rglob("*")):
            path.chmod(0o555)
        with as_another_user():
            assert (run.state, attnscope.diagnose(run.path)) == ("finished", expected)
            for write in (lambda: write_report(run), lambda: open_writer(Path(home, "new"))):
                with pytest.raises(AttnscopeError, match="cannot be written: Permission denied"):
                    write()
        assert contents(home) == before
