import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import attnscope
from attnscope import progress
from attnscope.drawing import sheet
from attnscope.intervals import metric_interval
from tests.support import ROOT, SAMPLES, contents, python

MODEL, IMAGES = SAMPLES / "ckpt.pt", SAMPLES / "images"


def test_the_main_job_ends_with_a_table_a_picture_and_the_next_command(cli):
    status, printed = cli("capture", MODEL, IMAGES)
    assert status == 0
    assert all(words in printed for words in ("Scatter", "View stability", "scratch", "Next: attnscope view runs/"))
    assert Image.open(printed.partition("Contact sheet: ")[2].splitlines()[0]).width > 800
    cli("capture", MODEL, IMAGES)
    assert len(list(Path("runs").iterdir())) == 2


def test_the_maps_are_written_and_named_before_the_checks_start(cli, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("attnscope.workflows.closing.run_checks", stop)
    assert "Contact sheet: run" in cli("capture", MODEL, IMAGES, "--out", "run")[1]
    first_notices = cli.notices
    assert Path("run/overlays.png").is_file()
    assert "not sought" in cli("diagnose", "run")[1]
    assert "Found 48 images, with labels" in first_notices and "train.csv and val.csv" in first_notices
    monkeypatch.setattr("attnscope.workflows.closing.run_checks", lambda *_: None)
    assert cli("capture", MODEL, IMAGES, "--out", "run")[0] == 0
    assert "already holds a run" in cli("capture", MODEL, IMAGES, "--out", "run")[1]


def test_quick_stability_is_part_of_the_full_one_and_says_on_how_many_images(cli):
    printed = cli("capture", MODEL, IMAGES, "--out", "quick")[1]
    cli("capture", MODEL, IMAGES, "--out", "full", "--stability")
    quick, full = (attnscope.open_run(x).load().metrics["rollout.view_stability"] for x in ("quick", "full"))
    is_measured = np.isfinite(quick)
    assert 8 <= is_measured.sum() < np.isfinite(full).sum() == 48
    assert f"On {is_measured.sum()} images" in printed
    assert abs(quick[is_measured].mean() - full.mean()) < 0.1


def test_the_interval_of_view_stability_on_eight_images_allows_for_rare_unstable_ones():
    random = np.random.default_rng(0)
    draws = np.where(random.random((100, 8)) < 0.1, 0.3, 0.97) + random.normal(0, 0.01, (100, 8))
    intervals = [metric_interval("gradcam.view_stability", values) for values in draws]
    assert np.mean([x.low <= 0.1 * 0.3 + 0.9 * 0.97 <= x.high for x in intervals]) >= 0.95


@pytest.mark.parametrize("names", [("锈病叶片", "健康叶片"), ("leaf_" * 8 + "rust", "leaf_" * 8 + "well")])
def test_the_contact_sheet_tells_long_and_chinese_names_apart(names):
    image = min(IMAGES.glob("*/*"))
    for name in names:
        Path("images", name).mkdir(parents=True)
        Path("images", name, image.name).write_bytes(image.read_bytes())
    capture = attnscope.capture(MODEL, "images", classes=[*names, "c", "d"])
    first, second = (sheet.draw(capture, [row]).crop((0, 0, 200, sheet.CAPTION // 2)) for row in (0, 1))
    assert first.tobytes() != second.tobytes()


def test_a_log_gets_a_line_of_progress_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", iter([0, 1, 30, 30]).__next__)
    with progress.counting("Capturing", 10, True) as tick:
        tick(1)
        tick(2)
    assert capsys.readouterr().err.splitlines() == ["Capturing (10)", "Capturing: 3 of 10"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["capture", MODEL, "nowhere"], "nowhere does not exist"),
        (["capture", "nothing.pt", IMAGES], "nothing.pt does not exist"),
        (["capture", MODEL, "empty"], "holds no images"),
        (["capture", "notes.pt", IMAGES], "not a checkpoint"),
        (["capture", IMAGES, MODEL], "not an image"),
        (["capture", "resnet19", IMAGES], "Did you mean"),
        (["capture", MODEL, IMAGES, "--method", "magic"], "no method 'magic'"),
        (["capture", MODEL, IMAGES, "--size", "big"], "--size takes numbers"),
        (["capture", MODEL, IMAGES, "--size", "50"], "fails on images of shape"),
        (["capture", MODEL, IMAGES, "--out", "notes.pt"], "is a file"),
        (["capture", MODEL, IMAGES, "--out", "notes.pt/run"], "cannot be written"),
        (["capture", MODEL, IMAGES, "--device", "abacus"], "cannot be used"),
        (["train", IMAGES, "--model", "vitt"], "named recipes"),
        (["diagnose", "empty"], "not a run"),
        (["view", "nowhere"], "neither a folder"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(cli, arguments, cause):
    Path("empty").mkdir()
    Path("notes.pt").write_text("not weights")
    status, message = cli(*arguments)
    assert status == 1
    assert cause in message
    assert contents(".") == {Path("notes.pt"): b"not weights"}


def test_a_port_that_cannot_exist_is_refused(cli):
    assert cli("view", "--port", 99999)[0] == 2


def test_a_run_is_never_overwritten(cli, runs):
    before = contents(runs / "vit")
    for command in (["capture", MODEL, IMAGES], ["train", IMAGES, "--model", "vit-mini"], ["demo"]):
        assert cli(*command, "--out", runs / "vit")[0] == 1
    assert contents(runs / "vit") == before


def test_faithfulness_ranks_the_methods(cli):
    printed = cli("capture", MODEL, next(iter(sorted(IMAGES.rglob("*.jpg")))), "--method", "chefer", "--faithfulness")[
        1
    ]
    ranking = printed.partition("Most faithful first")[2]
    assert ranking.index("chefer") < ranking.index("random")


def test_diagnose_serves_scripts(cli, runs):
    status, printed = cli("diagnose", runs / "capture", "--json")
    found = json.loads(printed)
    assert (status, found["verdict"], found["findings"][0]["name"]) == (0, "not_enough_data", "not_enough_data")
    assert found["pattern"] in ("scattered", "collapsed", "selective")
    assert cli("diagnose", runs / "capture", "--check")[0] == 3


def test_the_demo_trains_with_and_without_stickers(cli, monkeypatch):
    monkeypatch.setattr("attnscope.cli.demo.PER_CLASS", {"train": 6, "val": 6})
    status, printed = cli("demo", "--no-viewer", "--epochs", 1)
    assert status == 0
    assert attnscope.diagnose("runs/demo/clean").summary in printed and "nan%" not in printed
    assert attnscope.open_run("runs/demo/with-stickers").steps == [0, 1]
    clean, marked = (attnscope.open_run(f"runs/demo/{x}").manifest() for x in ("clean", "with-stickers"))
    assert {clean.target_name(a.target) for a, b in zip(clean, marked, strict=True) if a.id != b.id} == {"dent"}


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "attnscope", "--help"], capture_output=True, text=True
    )
    assert "capture" in done.stdout
    assert not {"numpy", "torch", "h5py"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_nothing_after_capture_imports_torch(runs):
    with_torch = (
        "engine",
        "models",
        "reliance",
        "memorisation.py",
        "workflows",
        "training",
        "improving",
        "__main__.py",
    )
    paths = (path.relative_to(ROOT) for path in (ROOT / "attnscope").rglob("*.py"))
    modules = [".".join(path.with_suffix("").parts) for path in paths if path.parts[1] not in with_torch]
    run = str(runs / "vit")
    commands = [["diagnose", run], ["compare", run, str(runs / "resnet")]]
    commands += [["report", run, "--out", "r.html"], ["export", run, "--out", "m.csv", "--gif", "a.gif"]]
    script = (
        "import importlib, sys\n"
        "from attnscope.cli import app\n"
        f"[importlib.import_module(name) for name in {modules}]\n"
        f"[app(command, standalone_mode=False) for command in {commands}]\n"
        "print('torch' in sys.modules)"
    )
    assert python("-c", script).endswith("False\n")


def test_diagnose_shows_the_step_with_the_lowest_held_out_loss(cli, runs):
    history = attnscope.open_run(runs / "vit").curves()
    row = int(np.argmin(history["val/loss"]))
    (line,) = (x for x in cli("diagnose", runs / "vit")[1].splitlines() if "lowest held-out loss" in x)
    assert line.split()[:4:3] == [str(int(history["step"][row])), f"{history['val/loss'][row]:.3f}"]


def test_what_imports_made_is_freed_when_the_process_ends():
    script = (
        "import atexit, gc\n"
        "from attnscope.cli.importing import without_collection\n"
        "atexit.register(lambda: print(gc.get_freeze_count()))\n"
        "with without_collection(): pass\n"
        "print(gc.get_freeze_count() > 0)"
    )
    assert python("-c", script).split() == ["True", "0"]
