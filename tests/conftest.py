import os
import shutil
import sys

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import ImageDraw

import attnscope
from attnscope.cli import main
from attnscope.data import synthetic
from tests.support import SAMPLES

settings.register_profile(
    "quick", derandomize=True, max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# On a GPU too, results are held to float32 references, and runs are compared bit for bit.
torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True


@pytest.fixture(autouse=True)
def _apart(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ATTNSCOPE_CACHE", str(tmp_path_factory.mktemp("cache")))
    torch.manual_seed(0)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process. Returns its exit status and all that it printed; `.notices` has the rest."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["attnscope", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        code, printed = ended.value.code, capsys.readouterr()
        run.notices = printed.err
        return (1, code) if isinstance(code, str) else (code or 0, printed.out)

    return run


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """images/ and masks/, each as train/ and val/ of four class folders."""
    root = tmp_path_factory.mktemp("data")
    for split, seed in (("train", 1), ("val", 2)):
        synthetic.write(root / "images" / split, root / "masks" / split, 10, 32, seed)
    return root


@pytest.fixture(scope="session")
def runs(tmp_path_factory, data):
    """Two trained runs, vit and resnet, and a capture with full attention. Not to be changed."""
    root = tmp_path_factory.mktemp("runs")
    attnscope.capture_run(
        SAMPLES / "ckpt.pt", SAMPLES / "images", root / "capture", full_attention=True, stability=True
    )
    for name in ("resnet", "vit"):
        attnscope.train(data, f"{name}-mini", root / name, epochs=3, size=32, batch_size=8)
    return root


@pytest.fixture(scope="session")
def flawed(tmp_path_factory):
    """A run on unbalanced classes, with few probes, a tag on one class, leaks, and masks of hairline cracks."""
    root, random = tmp_path_factory.mktemp("flawed"), np.random.default_rng(0)
    for split in ("train", "val"):
        for name, count in (("crack", 16), ("good", 40), ("scratch", 12)):
            for folder in ("images", "masks"):
                (root / folder / split / name).mkdir(parents=True)
            for number in range(count):
                image, mask = synthetic.draw("good" if name == "crack" else name, 128, random)
                if name == "crack":
                    ImageDraw.Draw(image).rectangle((4, 4, 36, 36), "white", "red", 8)
                    ImageDraw.Draw(mask).line((70, 30, 70, 100), 255)
                image.save(root / "images" / split / name / f"{name}-{number}.png", compress_level=1)
                mask.save(root / "masks" / split / name / f"{name}-{number}.png")
    for number in range(3):
        shutil.copy(root / f"images/train/good/good-{number}.png", root / f"images/val/good/copy-{number}.png")
    attnscope.train(root, "resnet-mini", root / "run", epochs=6, size=32, batch_size=8, probes=12, augment="none")
    return root / "run"
