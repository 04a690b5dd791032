"""Splits, labels and groups in folders and lists: read as meant, or refused with the flag that settles it."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import attnscope
from attnscope import list_images
from attnscope.data import split_names
from tests.support import resnet


def written(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(list(bytes(name))).integers(256, size=(16, 16), dtype=np.uint8)).save(
            name
        )


def facts(manifest):
    return sorted((sample.split, sample.target) for sample in manifest)


BOTH_IN_BOTH = [("train", "cat"), ("train", "dog"), ("val", "cat"), ("val", "dog")]


@pytest.mark.parametrize(
    ("train", "held_out", "split"),
    [
        ("training_set/{}", "test_set/{}", "test"),
        ("train/{}", "holdout/{}", "val"),
        ("Training/{}", "Validation/{}", "val"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "test"),
        ("archive/train/{}/images", "archive/valid/{}/images", "val"),
        ("{}/train", "{}/dev", "val"),
    ],
)
def test_splits_under_usual_names(train, held_out, split):
    written(*(f"set/{place.format(kind)}/1.png" for place in (train, held_out) for kind in ("cat", "dog")))
    assert facts(list_images("set")) == sorted((x, kind) for x in ("train", split) for kind in ("cat", "dog"))


@given(st.sampled_from(sorted(split_names.WORDS)), st.sampled_from(["{}", "{}_set", "data-{}", "{} 2024", "{}Images"]))
def test_a_splits_name_in_any_spelling(word, pattern):
    for spelling in (word, word.capitalize()):
        assert split_names.kind(pattern.format(spelling)) == split_names.WORDS[word]


def test_a_class_that_is_named_like_a_split_stays_a_class():
    written("set/train/1.png", "set/bus/1.png", "set/test_tube/1.png")
    assert facts(list_images("set")) == [("all", "bus"), ("all", "test_tube"), ("all", "train")]


def test_folders_that_might_be_splits_are_never_taken_for_classes():
    written(*(f"set/{site}/{kind}/1.png" for site in ("oslo", "lima") for kind in ("cat", "dog")))
    with pytest.raises(attnscope.InputError, match="--splits"):
        list_images("set")
    assert facts(list_images("set", splits="train=oslo,val=lima")) == BOTH_IN_BOTH
    assert Counter(list_images("set", splits="none").targets) == {"oslo": 2, "lima": 2}


def listed(header, *rows, **flags):
    written(*(f"{n}.png" for n in range(len(rows))))
    Path("list.csv").write_text("\n".join([header, *(f"{n}.png,{row}" for n, row in enumerate(rows))]))
    return list_images("list.csv", **flags)


@pytest.mark.parametrize(
    ("column", "train", "val", "flags"),
    [
        ("phase", "train", "valid", {}),
        ("is_valid", "False", "True", {}),
        ("is_training_image", "1", "0", {}),
        ("fold", "1", "0", {"splits": "val=0"}),
        ("site", "oslo", "lima", {"split_column": "site", "splits": "val=lima"}),
    ],
)
def test_a_lists_split_column(column, train, val, flags):
    rows = [f"{kind},{value}" for value in (train, val) for kind in ("cat", "dog")]
    assert facts(listed(f"file,label,{column}", *rows, **flags)) == BOTH_IN_BOTH


@pytest.mark.parametrize(
    ("header", "rows", "flag"),
    [
        ("file,label,fold", ["a,0", "b,1"], "--splits"),
        ("file,label,split", ["a,train", "b,later"], "--splits"),
        ("file,label,split_id", ["a,0", "b,1"], "--splits"),
        ("file,x,y", ["0.1,0.2", "0.3,0.4"], "--label-column"),
        ("file,category,target", ["a,0", "a,1"], "--label-column"),
        ("file,breed,colour", ["a,red", "b,tan"], "--label-column"),
    ],
)
def test_a_column_in_doubt_names_its_flag(header, rows, flag):
    with pytest.raises(attnscope.InputError, match=flag):
        listed(header, *rows)


def test_a_lone_group_column_is_no_label():
    manifest = listed("file,patient_id", *(f"p{n // 2}" for n in range(10)))
    assert set(manifest.targets) == {None} and [x.group for x in manifest] == [f"p{n // 2}" for n in range(10)]
    with pytest.raises(attnscope.InputError, match="--label-column"):
        attnscope.train("list.csv", "resnet-mini")
    assert list_images("list.csv", label_column="patient_id").targets[:3] == ["p0", "p0", "p1"]


def test_no_label_is_erased_and_no_row_vanishes():
    listed("file,label", "-", "NA", "None", "+")
    Path("list.csv").write_text(Path("list.csv").read_text() + "\nscan_7,+")
    manifest = list_images("list.csv")
    assert (manifest.targets, list(manifest.skipped)) == (["-", "NA", "None", "+"], ["scan_7"])


@pytest.mark.parametrize(("column", "flag"), [("patient_id", None), ("who", "who")])
def test_train_keeps_a_group_on_one_side(column, flag):
    listed(f"file,label,{column}", *(f"{'ab'[n % 2]},p{n // 6}" for n in range(90)))
    manifest = attnscope.train("list.csv", "resnet-mini", "run", 1, size=16, probes=4, group_column=flag).manifest()
    sides = {split: {int(Path(x.path).stem) // 6 for x in manifest if x.split == split} for split in ("train", "val")}
    assert len(sides["val"]) >= 2 and not sides["train"] & sides["val"] and len(manifest) == 90


def test_every_file_that_is_not_used_is_listed():
    written("set/a/1.png", "set/a/1_mask.png", "set/b/2.png", "set/b/2_mask.png")
    for name in ("set/a/3.heic", "set/b/4.dcm", "set/b/notes.txt"):
        Path(name).write_bytes(b"?")
    pages = [Image.new("L", (16, 16), n) for n in range(10)]
    pages[0].save("set/b/stack.tif", save_all=True, append_images=pages[1:])

    found = attnscope.capture(resnet(num_classes=2), "set", size=32)
    assert [Path(file).name for file in found.files] == ["1.png", "2.png"]
    assert {Path(file).name for file in found.skipped} == {"3.heic", "4.dcm", "notes.txt", "stack.tif"}
    assert "gradcam.mask_area" in found.metrics


def test_masks_pair_up_where_names_repeat_in_many_folders():
    for root in ("images", "masks"):
        for n in range(600):
            Path(root, f"class{n}").mkdir(parents=True)
            Path(root, f"class{n}", "0.png").touch()
    assert all(Path(x.region.mask).parts[-2:] == Path(x.path).parts[-2:] for x in list_images("images", "masks"))


@pytest.mark.parametrize("folders", ["train train_extra val", "fold0/train fold0/val fold1/train fold1/val"])
def test_several_folders_of_one_split_are_never_merged(folders):
    written(*(f"set/{folder}/{kind}/1.png" for folder in folders.split() for kind in ("cat", "dog")))
    with pytest.raises(attnscope.InputError, match=r"--splits|Give one"):
        list_images("set")


def test_a_list_keeps_the_splits_that_its_paths_lie_in():
    written(*(names := [f"{split}/{kind}.png" for split, kind in BOTH_IN_BOTH]))
    Path("list.csv").write_text("\n".join(f"{name},{Path(name).stem}" for name in names))
    assert facts(list_images("list.csv")) == BOTH_IN_BOTH


def competition(**lists):
    written(*(f"data/train_images/{name}.png" for name in "abcd"), "data/test_images/e.png")
    for name, rows in ({"sample_submission": "id,grade e,0", "test": "id,site e,north"} | lists).items():
        Path(f"data/{name}.csv").write_text(rows.replace(" ", "\n"))
    return list_images("data")


def test_a_lone_train_csv_gives_the_labels_and_no_split():
    manifest = competition(train="id,grade a,0 b,1 c,0 d,1")
    assert facts(manifest) == [("all", "0"), ("all", "0"), ("all", "1"), ("all", "1")]
    assert manifest.skipped == {"data/test_images/e.png": "train.csv does not list it"}


def test_a_list_for_each_split_is_read_unless_one_holds_the_other():
    assert facts(competition(train="id,grade a,cat b,dog", valid="id,grade c,cat d,dog")) == BOTH_IN_BOTH
    with pytest.raises(attnscope.InputError, match="also lists every image of valid"):
        competition(train="id,grade a,cat b,dog c,cat d,dog")


def test_class_folders_come_before_a_train_csv_and_a_log_of_that_name_is_no_list():
    written("pets/cat/a.png", "pets/dog/b.png", "loose/a.png")
    Path("pets/train.csv").write_text("id,grade\na,1\nb,2")
    Path("loose/train.csv").write_text("epoch,loss\n1,0.5")
    assert facts(list_images("pets")) == [("all", "cat"), ("all", "dog")]
    assert facts(list_images("loose")) == [("all", None)]
