import csv
import io
import json
import random
import shutil
import tempfile
from itertools import combinations
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from torch.utils.data import IterableDataset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import attnscope
from attnscope import InputError, Manifest, Recorder, RunError, Sample, auditing
from attnscope.auditing import candidates, duplicates, thumbnails
from attnscope.diagnosis import data_checks
from attnscope.diagnosis.evidence import Evidence
from tests.support import ROOT, SAMPLES, contents, python, vit
from tests.test_diagnosis import names, recorded
from tests.test_verdicts import Echo, planted, showing


def picture(seed, side=64):
    """Clouds, with detail at every scale as a photograph has."""
    noise = np.random.default_rng(seed).standard_normal((3, side, side))
    clouds = sum(gaussian_filter(x, blur * side) * blur for x, blur in zip(noise, (0.02, 0.05, 0.12), strict=True))
    return Image.fromarray((128 + 40 * clouds / clouds.std()).clip(0, 255).astype(np.uint8)).convert("RGB")


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return str(path)


def classes(*folders, count=10):
    for number, folder in enumerate(folders):
        for n in range(count):
            save(picture(100 * number + n), f"{folder}/{n}.png")


def sets(groups):
    return {frozenset(group) for group in groups}


def searched(images):
    return duplicates.search(np.stack([thumbnails.of_planes([image]).pixels for image in images]))


def rows(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8-sig"))))


def test_each_kind_of_copy_is_grouped_with_its_original_and_with_nothing_else():
    classes("set", count=30)
    edits = [
        lambda x: x,
        lambda x: x.resize((40, 50)),
        lambda x: x.point(lambda value: 0.6 * value + 30),
        lambda x: x.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda x: x.rotate(90),
        lambda x: x.rotate(-11, Image.Resampling.BILINEAR),
        lambda x: x.crop((12, 3, 62, 53)),
        lambda x: x.crop((0, 6, 56, 58)).transpose(Image.Transpose.FLIP_TOP_BOTTOM).convert("L"),
    ]
    wanted = [(f"set/{n}.png", save(edit(picture(n)), f"set/copy{n}.jpg", quality=70)) for n, edit in enumerate(edits)]
    Image.fromarray(np.asarray(picture(20))[..., 0].astype(np.uint16) * 16).save("set/deep.png")
    assert sets(attnscope.audit("set").duplicates) == sets([*wanted, ("set/20.png", "set/deep.png")])


@given(st.integers(0, 30), st.sampled_from(list(Image.Transpose)), st.integers(52, 64), st.data())
@settings(max_examples=15)
def test_a_turned_crop_is_found_among_any_number_of_images(others, turn, side, data):
    left, top = (data.draw(st.integers(0, 64 - side)) for _ in "xy")
    images = [picture(n) for n in range(others + 1)]
    copies = searched([*images, images[0].crop((left, top, left + side, top + side)).transpose(turn)]).copies
    assert copies.tolist() == [*range(others + 1), 0]


def test_many_copies_of_one_picture_are_one_group():
    brightened = [picture(0).point(lambda value, n=n: value * (1 - n / 100)) for n in range(40)]
    assert searched([*brightened, picture(1), picture(2)]).copies.tolist() == [0] * 40 + [1, 2]


def test_a_series_of_sixteen_shots_is_one_thing():
    noise = np.random.default_rng(0).normal(0, 2, (16, 64, 64, 1))
    series = [Image.fromarray((np.asarray(picture(0)) + x).clip(0, 255).astype(np.uint8)) for x in noise]
    assert searched([*series, *map(picture, range(1, 9))]).shots.tolist() == [0] * 16 + [*range(1, 9)]


def test_parts_of_one_design_are_no_duplicates_but_a_copy_of_one_is():
    design = np.asarray(picture(1000), float)
    parts = [Image.fromarray((0.85 * design + 0.15 * np.asarray(picture(n))).astype(np.uint8)) for n in range(60)]
    assert searched([*parts, parts[7].point(lambda value: 0.8 * value)]).shots.tolist() == [*range(60), 7]


def test_plain_backgrounds_are_no_duplicates():
    for n, (left, top) in enumerate(combinations(range(2, 38, 4), 2)):  # No place is the mirror image of another.
        image = Image.new("RGB", (96, 96), "white")
        ImageDraw.Draw(image).ellipse((left, top, left + 20, top + 20), "black")
        save(image, f"set/disc{n}.png")
    for colour in ("red", "green", "gray"):
        save(Image.new("RGB", (96, 96), colour), f"set/{colour}.png")
    for colour in ((200, 0, 0), (0, 102, 0)):  # equally bright
        ImageDraw.Draw(image := Image.new("RGB", (96, 96), "white")).polygon([(9, 9), (80, 30), (30, 70)], colour)
        save(image, f"set/triangle{colour[0]}.png")
    shutil.copy("set/red.png", "set/red2.png")
    found = attnscope.audit("set")
    assert (found.duplicates, found.shots) == ([["set/red.png", "set/red2.png"]], [])
    assert not attnscope.audit(SAMPLES / "images").findings


def test_a_second_shot_leaks_and_is_no_copy():
    classes("set/train/a", "set/train/b", "set/val/a")
    relit = np.asarray(picture(3)) * np.linspace(0.7, 1, 64)[:, None, None]
    pair = [["set/train/a/3.png", save(Image.fromarray(relit.astype(np.uint8)), "set/val/b/relit.png")]]
    found = attnscope.audit("set")
    assert (found.shots, found.leaks, found.duplicates, found.conflicts) == (pair, pair, [], [])


def shot(scene, seed, exposure=1.0):
    """Of a 128×128 `scene`, with the sensor's noise."""
    values = exposure * np.asarray(scene, float) + np.random.default_rng(seed).normal(0, 3, (128, 128))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8)).convert("RGB")


def related(images):
    details = [thumbnails.of_planes([image]) for image in images]
    return duplicates.search(np.stack([x.pixels for x in details]), details=details)


@given(st.floats(0.7, 0.9), st.sampled_from(list(Image.Transpose)), st.integers(0, 4))
@settings(max_examples=8)
def test_a_darker_shot_has_noise_of_its_own_and_a_darkened_copy_does_not(exposure, turn, margin):
    scene = picture(0, 128).convert("L")
    first, second = shot(scene, 1), shot(scene, 2, exposure)
    copy = first.point(lambda value: round(0.6 * value)).crop((margin, 0, 128, 128 - margin))
    found = related([first, copy.transpose(turn), second.transpose(turn)])
    assert (found.copies.tolist(), found.shots.tolist()) == ([0, 0, 1], [0, 0, 0])


def test_parts_that_share_only_the_marks_of_their_design_are_no_shots():
    marks = np.kron(np.random.default_rng(0).random((16, 16)) < 0.5, np.ones((8, 8)))
    marks[24:104, 24:104] = 0
    lights = [np.linspace(*ends, 128) for ends in ((1, 1), (0.6, 1.1), (1.1, 0.6))]
    parts = [shot((150 - 90 * marks) * light, seed) for seed, light in enumerate(lights)]
    assert searched(parts).shots.tolist() == [0, 0, 0]
    assert related(parts).shots.tolist() == [0, 1, 2]


def test_a_badly_aligned_look_alike_does_not_make_parts_of_one_design_a_series_of_shots():
    design = np.asarray(picture(1000), float)
    parts = [Image.fromarray((0.85 * design + 0.15 * np.asarray(picture(n))).astype(np.uint8)) for n in range(25)]
    pixels = np.stack([thumbnails.of_planes([part]).pixels for part in parts])
    in_turn = (np.arange(25)[:, None] + np.arange(1, 25)) % 25
    for ranks in ([15], [8, 11], range(15, 23)):
        orientations = np.tile(np.isin(np.arange(24), ranks), (25, 1)).astype(int)
        found = candidates.Candidates(in_turn, np.zeros_like(in_turn), orientations)
        with mock.patch.object(candidates, "find", return_value=found):
            assert duplicates.search(pixels).shots.tolist() == [*range(25)]


def test_a_stream_that_is_read_once_has_its_shots_told_from_its_copies():
    scenes = [picture(n, 128).convert("L") for n in range(4)]
    train = [shot(scene, n) for n, scene in enumerate(scenes)]
    val = [train[0].point(lambda value: round(0.8 * value)), shot(scenes[1], 9, 0.8)]
    streams = (((transforms.ToTensor()(x), n % 2) for n, x in enumerate(images)) for images in (train, val))
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 16, 16), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    with Recorder(model, "run", *streams, probes=2) as recorder:
        recorder.record(1)
    audit = attnscope.open_run("run").audit()
    assert sets(audit.duplicates) == sets([("train image 0", "val image 0")])
    assert sets(audit.shots) == sets([("train image 1", "val image 1")])


def test_json_names_conflicts_leaks_and_unreadable_files_and_changes_nothing(cli):
    classes("set/train/a", "set/train/b", "set/val/a", "set/val/b")
    save(picture(0).rotate(180), "set/train/b/misfiled.png")
    shutil.copy("set/train/a/1.png", "set/val/a/leaked.png")
    Path("set/val/b/broken.jpg").write_bytes(b"no image")
    before, (code, printed) = contents("."), cli("audit", "set", "--json")
    found = json.loads(printed)
    assert (code, contents(".")) == (0, before)
    assert found["conflicts"] == [["set/train/a/0.png", "set/train/b/misfiled.png"]]
    assert found["leaks"] == [["set/train/a/1.png", "set/val/a/leaked.png"]]
    assert found["duplicates"] == found["conflicts"] + found["leaks"]
    assert found["unreadable"] == {"set/val/b/broken.jpg": "not an image that can be read"}
    assert [x["name"] for x in found["findings"]] == [
        "near_duplicates", "conflicting_labels", "duplicates", "unreadable_files",
    ]  # fmt: skip
    assert "1 of 21 held-out images" in cli("audit", "set")[1]


def test_copies_that_share_a_name_are_told_apart():
    for split in ("train", "val"):
        save(picture(0), f"set/{split}/a/0.png")
    (finding,) = (x for x in attnscope.audit("set").findings if x.name == "duplicates")
    assert finding.evidence == ("train/a/0.png = val/a/0.png",)


def test_groups_leak_across_splits_and_copies_across_groups():
    classes("set", count=6)
    shutil.copy("set/0.png", "set/6.png")
    listed = zip(range(7), "aabbaab", ["train"] * 4 + ["val", "val", "train"], "pqrssto", strict=True)
    Path("set/list.csv").write_text("file,label,split,who\n" + "".join(f"{n}.png,{','.join(x)}\n" for n, *x in listed))
    found = attnscope.audit("set/list.csv", group_column="who")
    assert sets(found.leaks) == sets([("set/3.png", "set/4.png"), ("set/0.png", "set/6.png")])
    assert {"split_groups", "copies_across_groups"} <= set(names(found))


@pytest.mark.parametrize(
    ("name", "change", "options"),
    [
        ("width", lambda x: x.resize((80, 64)), {}),
        ("file format", lambda x: x, {"format": "PNG"}),
        ("JPEG quantisation", lambda x: x, {"quality": 50}),
        ("brightness", lambda x: x.point(lambda value: value + 70), {}),
        (None, lambda x: x, {}),
    ],
)
def test_a_property_that_gives_a_class_away(name, change, options):
    for n in range(90):
        image, label = picture(n), "abc"[n % 3]
        save(change(image) if label == "c" else image, f"set/{label}/{n}.jpg", **options if label == "c" else {})
    found = {(x.property, x.label) for x in attnscope.audit("set").give_aways}
    assert (name, "c") in found if name else not found
    assert {label for _, label in found} <= {"c"}


@pytest.mark.parametrize(
    ("name", "change"), [("width", lambda x: x.resize((80, 64))), ("colour", lambda x: x.convert("L"))]
)
def test_a_recorder_sees_give_aways_through_a_user_s_own_transform(name, change):
    for n in range(60):
        image = Image.merge("RGB", [picture(3 * n + channel).convert("L") for channel in range(3)])
        save(change(image) if n % 2 else image, f"set/{'ab'[n % 2]}/{n}.png")
    steps = (
        transforms.Resize((32, 32)),
        transforms.ToTensor(),
        transforms.Normalize((0.49, 0.48, 0.4), (0.2, 0.21, 0.23)),
    )
    with Recorder(vit(num_classes=0), "run", ImageFolder("set", transforms.Compose(steps)), probes=4) as recorder:
        recorder.record(1)
    assert name in {x.property for x in attnscope.open_run("run").audit().give_aways}


def test_a_split_is_clean_says_what_it_left_out_and_is_the_one_that_train_makes(cli):
    classes("set/=cmd()", "set/@b", count=15)
    for n in range(10):
        save(picture(n).rotate(90), f"set/=cmd()/turned{n}.png")
    run = attnscope.train("set", "resnet-mini", "whole", epochs=1, size=16, probes=2)
    assert cli("audit", "set", "--out", "set/split.csv")[0] == 0
    split = {x.path: x.split for x in attnscope.list_images("set/split.csv")}
    assert split == {x.path: x.split for x in run.manifest()}
    assert all(split[f"set/=cmd()/{n}.png"] == split[f"set/=cmd()/turned{n}.png"] for n in range(10))
    assert sum(side == "val" for path, side in split.items() if "@b" in path) == 3

    shutil.copy("set/@b/0.png", "set/=cmd()/both.png")
    Path("set/@b/empty.png").touch()
    printed = cli("audit", "set", "--out", "set/split.csv")[1]
    assert "Left out 2, since a copy of it has another label" in printed and "set/@b/empty.png" in printed
    assert len(listed := rows("set/split.csv")) == 39
    assert not any(cell[0] in "=+-@" for row in listed for cell in row.values())
    assert attnscope.train("set/split.csv", "resnet-mini", epochs=1, size=16, probes=2).info.classes == ["=cmd()", "@b"]


@given(st.lists(st.text("=+-@'\",a1", min_size=2, max_size=5), min_size=2, max_size=2, unique=True))
@settings(max_examples=15)
def test_any_label_and_group_come_back_from_a_split_as_they_were(labels):
    home = Path(tempfile.mkdtemp(dir="."))
    samples = [
        Sample(save(picture(n, 16), home / f"-{n}.png"), labels[n % 2], group=f"{labels[0]}{n}") for n in range(8)
    ]
    attnscope.audit(Manifest(samples), home / "split.csv")
    read = attnscope.list_images(home / "split.csv")
    assert [(Path(x.path), x.target, x.group) for x in read] == [(Path(x.path), x.target, x.group) for x in samples]


def test_a_split_keeps_groups_the_test_images_and_several_labels():
    classes("set", count=40)
    shutil.copy("set/39.png", "set/40.png")
    lines = (
        f"{n}.png,{n % 2},{int(n % 3 == 0 or n == 40)},p{n // 2},{'test' if n == 39 else 'train'}\n" for n in range(40)
    )
    Path("list.csv").write_text(
        "file,cat,dog,patient,split\n" + "".join(f"set/{x}" for x in lines) + "set/40.png,1,1,p9,val"
    )
    attnscope.audit("list.csv", "out/split.csv")
    before, after = attnscope.list_images("list.csv"), attnscope.list_images("out/split.csv")
    assert (after.targets, after.classes) == (before.targets, ["cat", "dog"])
    assert len({(x.group, x.split) for x in after}) == 20
    assert [Path(x.path).stem for x in after if x.split == "test"] == ["18", "19", "38", "39", "40"]


def test_what_cannot_be_done_is_refused_with_its_cause(monkeypatch):
    classes("set/a", "set/b", count=5)
    Path("mine.csv").write_text("my notes")
    with pytest.raises(RunError, match="already there"):
        attnscope.audit("set", "mine.csv")
    assert Path("mine.csv").read_text() == "my notes"
    with pytest.raises(InputError, match=r"end in \.csv"):
        attnscope.audit("set", "set/a")
    with pytest.raises(InputError, match="takes image files"):
        attnscope.audit([picture(0)])
    save(picture(999), "set/lone/0.png")
    with pytest.raises(InputError, match="lone on both sides"):
        attnscope.audit("set", "split.csv")
    monkeypatch.setattr(auditing, "MAX_IMAGES", 10)
    with pytest.raises(InputError, match="11 images are past the limit"):
        attnscope.audit("set")


def test_audit_imports_no_torch():
    script = (
        "import sys; from attnscope.cli import app;"
        f"app(['audit', {str(SAMPLES / 'images')!r}, '--out', 'split.csv'], standalone_mode=False);"
        "print('torch' in sys.modules)"
    )
    assert python("-c", script).split()[-1] == "False"
    assert len(rows("split.csv")) == 48


class Stream(IterableDataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __iter__(self):
        yield from zip(self.images, self.labels, strict=True)


@pytest.mark.parametrize(("kind", "outputs"), [(TensorDataset, 2), (Stream, 2), (TensorDataset, 0)])
def test_a_recorder_finds_leaks_beyond_its_probes(kind, outputs, capsys):
    images = torch.tensor(np.array([picture(n, 32) for n in range(128)])).permute(0, 3, 1, 2) / 127.5 - 1
    labels = torch.arange(128) % 2
    val = torch.cat([images[:12].flip(3), images[100:]]), torch.cat([1 - labels[:1], labels[1:12], labels[100:]])
    states = random.getstate(), np.random.get_state()[1].tolist()
    model = vit(num_classes=outputs)
    before = torch.get_rng_state()
    with Recorder(model, "run", kind(images[:100], labels[:100]), kind(*val), probes=4) as recorder:
        recorder.record(1)
    assert not recorder.failures and torch.equal(before, torch.get_rng_state())
    assert states == (random.getstate(), np.random.get_state()[1].tolist())
    assert "12 of 40 held-out images" in capsys.readouterr().err
    found, audit = names(attnscope.diagnose("run")), attnscope.open_run("run").audit()
    assert found["near_duplicates"].value == 0.3 and len(found["near_duplicates"].images) == 24
    assert sets(audit.leaks) == sets((f"val image {n}", f"train image {n}") for n in range(12))
    assert audit.conflicts == [["val image 0", "train image 0"]] and "conflicting_labels" in found


def test_train_says_what_it_found_before_the_first_epoch(cli):
    classes("set/a", "set/b")
    shutil.copy("set/a/0.png", "set/b/same.png")
    assert cli("train", "set", "--model", "resnet-mini", "--epochs", 1, "--size", 16, "--out", "run")[0] == 0
    assert "a/0.png (a) = b/same.png (b)" in cli.notices.split("epoch 1/1")[0]
    (digest,) = names(attnscope.diagnose("run"))["conflicting_labels"].images
    assert [x.path for x in attnscope.open_run("run").manifest() if x.id == digest] == ["set/a/0.png", "set/b/same.png"]


def test_a_run_of_version_1_keeps_its_leaks():
    shutil.copytree(ROOT / "tests/fixtures/v1", "run")
    assert data_checks.leaks(Evidence.of(attnscope.open_run("run"))) is None
    with h5py.File("run/run.h5", "r+") as file:
        about = json.loads(file.pop("about")[0]) | {"leak_count": 2, "leaks": [["x/a/1.png", "x/a/2.png"]] * 2}
        file["about"] = np.array([json.dumps(about).encode()])
    found = data_checks.leaks(Evidence.of(attnscope.open_run("run")))
    assert (found.value, found.evidence[0]) == (2 / 8, "a/1.png = a/2.png")


def test_wrong_labels_are_ranked_by_the_whole_training_history():
    labels = torch.arange(80) % 2
    right = 6 * torch.eye(2)[labels]
    early, late = right.clone(), right.clone()
    late[:3] = torch.tensor([[0, 9], [7, 0], [0, 4]])  # The last step alone is surest of image 0.
    early[:3] = torch.tensor([[6, 0], [3, 0], [0, 8]])
    model = Echo(2)
    with Recorder(model, "run", showing(labels, *[right] * 4), showing(labels, early, early, early, late)) as recorder:
        for step in range(4):
            model.at(step)
            recorder.record(step + 1)
    found = names(attnscope.diagnose("run"))["wrong_labels"]
    assert found.evidence == ("val image 2: looks like 1", "val image 1: looks like 0")
    assert not found.is_urgent


@pytest.mark.parametrize(("common", "is_named"), [(60, True), (600, False)])
def test_a_missed_rare_class_is_no_wrong_label(common, is_named):
    found = recorded(Echo(2), planted([common, 60], [1, 1]), planted([common, 60], [1, 0.9]))
    assert ("wrong_labels" in names(found)) == is_named
