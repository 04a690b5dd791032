"""Boxes and polygons land where the same shapes do as mask images, and their scores are corrected for chance."""

import itertools
import json
import shutil
import time
from pathlib import Path

import matplotlib.path
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from scipy.stats import binomtest

import attnscope
from attnscope import InputError, Preprocess, Region, list_images
from attnscope.cli import printing
from attnscope.data import ids, pictures, shapes
from attnscope.metrics.regions import RegionScores
from tests.support import ROOT, SAMPLES, resnet, vit

WIDTH, HEIGHT = 80, 48
CROPPED = Preprocess((32, 32), crop=0.8)
BOX = (30, 8, 50, 20)


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding)


def draw(path, box=BOX, size=(WIDTH, HEIGHT)):
    """White on black, so that it serves as an image and as its mask."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image := Image.new("L", size)).paste(255, box)
    image.save(path)
    return image


def voc(box=BOX, size=(WIDTH, HEIGHT), more=""):
    left, top, right, bottom = box
    corners = f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
    hand = "<part><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>70</xmax><ymax>40</ymax></bndbox></part>"
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{more}{stated}<object>{hand}<bndbox>{corners}</bndbox></object></annotation>"


def coco(objects, size=(WIDTH, HEIGHT)):
    """`objects` has one for each file name."""
    images = [{"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(objects)]
    return json.dumps({"images": images, "annotations": [{"image_id": n} | x for n, x in enumerate(objects.values())]})


def bbox(box=BOX):
    return {"bbox": [box[0], box[1], box[2] - box[0], box[3] - box[1]], "segmentation": []}


def corners(box):
    left, top, right, bottom = box
    return [left, top, right, top, right, bottom, left, bottom]


def yolo(values):
    return "0 " + " ".join(f"{x / (WIDTH, HEIGHT)[n % 2]:.6f}" for n, x in enumerate(values)) + "\r\n"


def run_lengths(box):
    (mask := np.zeros((HEIGHT, WIDTH), bool))[box[1] : box[3], box[0] : box[2]] = True
    counts = [len(list(run)) for _, run in itertools.groupby(mask.T.ravel())]
    return {"iscrowd": 1, "bbox": [0, 0, 1, 1], "segmentation": {"size": [HEIGHT, WIDTH], "counts": counts}}


BOXES = {"a/1": BOX, "a/2": (22, 20, 41, 45), "b/1": (40, 3, 77, 30), "b/2": (35, 30, 38, 33)}


def centred(box):
    return [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]]


PER_IMAGE = {
    "voc": (".XML", voc),
    "voc in another encoding": (".xml", lambda box: '<?xml version="1.0" encoding="GB2312"?>' + voc(box)),
    "voc at thrice the size": (".xml", lambda box: voc([3 * x for x in box], (3 * WIDTH, 3 * HEIGHT))),
    "voc with no size": (".xml", lambda box: voc(box, (0, 0))),
    "yolo": (".txt", lambda box: yolo(centred(box))),
    "yolo keypoints": (".txt", lambda box: yolo(centred(box)).strip() + " 0.4 0.3 1 0 0 0 0.5 0.2 1 0.45 0.3 1"),
    "yolo corners": (".TXT", lambda box: yolo(corners(box))),
}
IN_ONE_FILE = {
    "coco": bbox,
    "coco polygon": lambda box: {"bbox": [0, 0, WIDTH, HEIGHT], "segmentation": [corners(box)]},
    "coco crowd": run_lengths,
}


@pytest.mark.parametrize("kind", [*PER_IMAGE, *IN_ONE_FILE])
def test_annotations_score_as_the_same_shapes_do_as_mask_images(kind):
    for name, box in BOXES.items():
        draw(f"images/{name}.PNG", box)
        draw(f"masks/{name}.png", box)
        if kind in PER_IMAGE:
            write(f"labels/{name}{PER_IMAGE[kind][0]}", PER_IMAGE[kind][1](box), "utf-8-sig")
    if kind in IN_ONE_FILE:
        objects = {f"C:\\data\\{name}.png".replace("/", "\\"): IN_ONE_FILE[kind](box) for name, box in BOXES.items()}
        write("labels/all.json", coco(objects), "utf-16")
    write("labels/classes.txt", "dent\n")
    model = vit(num_classes=2)
    ours, expected = (attnscope.capture(model, "images", masks=x, preprocess=CROPPED) for x in ("labels", "masks"))
    assert ours.arrays["masks"].tolist() == expected.arrays["masks"].tolist() and not ours.skipped
    assert (ours.metrics["chefer.mask_share"] > 0).all()
    np.testing.assert_array_equal(ours.metrics["chefer.mask_share"], expected.metrics["chefer.mask_share"])


@pytest.mark.parametrize("upright", [True, False])
def test_shapes_follow_every_exif_orientation(upright):
    for orientation in range(1, 9):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
        for name in (f"shown{orientation}", f"stored{orientation}")[: 1 + (orientation > 4)]:
            draw(path := f"images/{name}.png").save(path, exif=exif)
            seen = ImageOps.exif_transpose(Image.open(path)) if "shown" in name else Image.open(path)
            write(f"labels/{name}.xml", voc(seen.getbbox(), seen.size))
    reading = Preprocess((32, 32), upright=upright)
    found = attnscope.capture(resnet(), "images", masks="labels", preprocess=reading)
    assert len(found) == 12
    for pair in zip(found.arrays["pictures"], found.arrays["masks"], strict=True):
        picture, mask = (np.array(pictures.decode(x).convert("L")) > 127 for x in pair)
        assert (picture & mask).sum() / (picture | mask).sum() > 0.8


def test_an_image_that_was_rotated_or_cropped_after_its_annotation_is_named():
    for name, size in (("kept", (WIDTH, HEIGHT)), ("turned", (HEIGHT, WIDTH)), ("cut", (HEIGHT, HEIGHT))):
        draw(f"images/{name}.png", size=size)
        write(f"labels/{name}.xml", voc())
    skipped = attnscope.capture(resnet(), "images", masks="labels", size=32).skipped
    assert sorted(skipped) == ["images/cut.png", "images/turned.png"]
    assert "rotated" in skipped["images/turned.png"] and "cropped" in skipped["images/cut.png"]


@given(st.integers(0, 10_000), st.integers(3, 9))
def test_a_polygon_marks_the_pixels_whose_centres_matplotlib_finds_inside(seed, count):
    points = np.random.default_rng(seed).uniform(-10, 50, (count, 2))
    centres = np.stack(np.meshgrid(np.arange(40), np.arange(30)), 2).reshape(-1, 2) + 0.5
    expected = matplotlib.path.Path(points).contains_points(centres).reshape(30, 40)
    drawn = np.array(shapes.draw(Region(polygons=(tuple(points.ravel()),)), (40, 30))) > 0
    assert (drawn == expected).all() if expected.any() else drawn.sum() < 70


def test_a_shape_smaller_than_a_pixel_is_kept_and_one_outside_is_not():
    boxes = ((3.1, 2.1, 3.3, 2.3), (50, 50, 60, 60), (-9, -9, -1, -1))
    assert np.argwhere(shapes.draw(Region(boxes=boxes), (8, 8))).tolist() == [[2, 3]]


def test_run_lengths_that_pycocotools_compressed():
    draw("images/1.png")
    write("crowd.json", coco({"1.png": {"segmentation": {"size": [HEIGHT, WIDTH], "counts": "X]1<T10007G20QS2"}}}))
    (expected := np.zeros((HEIGHT, WIDTH), bool))[8:20, 30:33] = expected[15:18, 33:35] = True
    region = list_images("images", "crowd.json").samples[0].region
    np.testing.assert_array_equal(np.array(shapes.draw(region, (WIDTH, HEIGHT))) > 0, expected)


def lefts(manifest):
    return {x.path: x.region and x.region.boxes[0][0] for x in manifest}


def test_a_roboflow_export_with_a_file_for_each_split_and_equal_names():
    for left, split in enumerate(("train", "valid", "test")):
        draw(f"set/{split}/1.jpg")
        write(f"set/{split}/_annotations.coco.json", coco({"1.jpg": bbox((left, 0, 9, 9))}))
    write("set/README.roboflow.txt", "Exported on 2 May\n")
    whole = list_images("set", "set")
    assert lefts(whole) == {"set/train/1.jpg": 0, "set/valid/1.jpg": 1, "set/test/1.jpg": 2}
    assert list(whole.skipped) == ["set/README.roboflow.txt"]
    assert lefts(list_images("set/valid", "set")) == {"set/valid/1.jpg": 1}
    assert list(lefts(list_images("set", "set/test")).values()) == [2, None, None]


def test_a_split_in_a_coco_file_s_name_tells_namesakes_apart():
    for left, split in enumerate(("train", "val")):
        draw(f"images/{split}/a/1.png")
        write(f"labels/instances_{split}2017.json", coco({"1.png": bbox((left, 0, 9, 9))}))
    assert lefts(list_images("images", "labels")) == {"images/train/a/1.png": 0, "images/val/a/1.png": 1}


def test_voc_files_in_one_folder_are_paired_by_what_they_state():
    for left, name in enumerate("ab"):
        draw(f"images/{name}/1.png")
        write(f"labels/{left}x.xml", voc((left, 0, 9, 9), more=f"<folder>{name}</folder><filename>1.png</filename>"))
    draw("images/a/renamed.png")
    write("labels/renamed.xml", voc(more="<folder>old</folder><filename>1.png</filename>"))
    assert lefts(list_images("images", "labels")) == {
        "images/a/1.png": 0,
        "images/b/1.png": 1,
        "images/a/renamed.png": 30,
    }


def test_annotations_of_other_images_are_listed_and_never_lent_to_a_namesake():
    for name in ("a/1", "a/2"):
        draw(f"images/{name}.png")
    for name in ("a/1", "b/1", "b/2"):
        write(f"labels/{name}.xml", voc())
    found = list_images("images", "labels")
    assert lefts(found) == {"images/a/1.png": 30, "images/a/2.png": None}
    assert list(found.skipped) == ["labels/b/1.xml", "labels/b/2.xml"]
    write("all.json", coco({"1.png": bbox(), "gone.png": bbox(), "2.png": bbox() | {"image_id": 7}}))
    ((part, cause),) = list_images("images", "all.json").skipped.items()
    assert "2 of its 4" in part and "gone.png" in cause and "image_id 7" in cause


BOMB = '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><annotation>&y;</annotation>'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/1.xml": BOMB}, "1.xml.*DOCTYPE"),
        ({"a/1.xml": "\0".join(BOMB) + "\0"}, "1.xml.*DOCTYPE"),
        ({"a/1.xml": voc()[:-5]}, "1.xml.*well-formed"),
        ({"a/1.xml": voc().replace(">31<", ">nan<")}, "1.xml.*object 1 has 'nan'"),
        ({"a/1.txt": "0 40 14 20 12"}, "1.txt.*line 1 has 40"),
        ({"a/1.txt": "0 .5 .5 .1 .1", "b/1.txt": "0 .5 .5"}, "b/1.txt.*2 values"),
        ({"a/1.txt": "0 .5 .5 .1 .1", "b/1.xml": voc()}, "several formats"),
        ({"x.json": "{"}, "x.json.*not valid JSON"),
        ({"x.json": '{"info": ' + "[" * 100_000}, "x.json.*not valid JSON"),
        ({"x.json": '{"shapes": []}'}, "x.json.*not a COCO file"),
        ({"x.json": coco({"a/1.png": {"bbox": [1, 2]}})}, "x.json.*a/1.png has no polygon"),
        ({"x.json": coco({"a/1.png": {"segmentation": {"size": [48, 80], "counts": [9**12]}}})}, "x.json.*do not fill"),
        ({"x.json": coco({"1.png": bbox()})}, "x.json.*fits images/a/1.png, images/b/1.png"),
        ({"x.json": coco({"a/1.png": bbox()}), "y.json": coco({"a/1.png": bbox((0, 0, 1, 1))})}, "annotated twice"),
        ({"x.json": coco({"other.png": bbox()})}, "No annotation.*other.png"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(files, message):
    draw("images/a/1.png")
    draw("images/b/1.png")
    for name, text in files.items():
        write(f"labels/{name}", text)
    with pytest.raises(InputError, match=message):
        list_images("images", "labels")


@pytest.mark.parametrize(("settings", "shapes"), [("kpt_shape: [2, 2]", (1, 0)), ("nc: 1", (0, 1))])
def test_keypoints_with_no_visibility_are_told_from_corners_by_the_data_set_s_yaml(settings, shapes):
    draw("set/images/train/a/1.png")
    write("set/data.yaml", f"path: .\n{settings}\n")
    write("set/labels/train/1.txt", yolo([*centred(BOX), *BOX]))
    (sample,) = list_images("set/images/train", "set/labels/train")
    assert (len(sample.region.boxes), len(sample.region.polygons)) == shapes


def test_stray_files_leave_a_folder_of_mask_images_what_it_is():
    draw("set/images/1.png")
    draw("masks/1.png")
    for name, text in (("notes.txt", ""), ("README.txt", "Masks"), ("meta.json", "{}")):
        write(f"masks/{name}", text)
    assert list_images("set/images", "masks").samples[0].region == Region("masks/1.png")
    with pytest.raises(InputError, match="the images themselves"):
        list_images("set/images", "set")


def test_pairing_stays_quick_where_every_image_has_one_name():
    names = [f"class{n}/0.png" for n in range(3000)]
    for name in names:
        write(f"images/{name}", "")
    write("all.json", coco({name: bbox((n, 0, n + 1, 1)) for n, name in enumerate(names)}))
    started = time.process_time()
    assert lefts(list_images("images", "all.json")) == {f"images/{name}": n for n, name in enumerate(names)}
    assert time.process_time() - started < 3


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    """The samples' masks as YOLO boxes, and runs of the sample checkpoint."""
    root = tmp_path_factory.mktemp("boxed")
    for file in (SAMPLES / "masks").rglob("*.png"):
        box = (mask := Image.open(file)).getbbox()
        line = "0 " + " ".join(str(x / mask.width) for x in corners(box)) if box else ""
        write(root / "labels" / file.parent.name / f"{file.stem}.txt", line)
    attnscope.capture_run(SAMPLES / "ckpt.pt", SAMPLES / "images", root / "boxes", masks=root / "labels")
    return root


def test_the_class_map_is_added_and_its_scores_are_shown_by_class(boxed, cli, capsys):
    found = attnscope.open_run(boxed / "boxes").load()
    assert (list(found.maps), found.primary_method) == (["chefer", "rollout"], "chefer")
    printing.captured(attnscope.open_run(boxed / "boxes"), Path("sheet.png"))
    printed = capsys.readouterr().out
    table = found.table()
    expected = (table["chefer.mask_share"] - table["chefer.mask_area"]) / (1 - table["chefer.mask_area"])
    np.testing.assert_allclose(table["chefer.mask_share_above_chance"], expected, rtol=1e-5)
    cli("report", boxed / "boxes", "--out", "r.html")
    for text in (printed, Path("r.html").read_text()):
        rows = " ".join(text.replace("</td><td>", " ").split())
        for name in ("dent", "scratch", "stain"):
            part = table["class"] == name
            assert f"{name} 12 of 12 {table['chefer.mask_area'][part].mean():.1%} {expected[part].mean():.2f} (" in rows
        assert all(x in rows for x in ("good 0 of 12", "12 with no region", "above chance (chefer)"))


def test_regions_are_stored_and_are_part_of_a_run_s_identity(boxed):
    shutil.copytree(boxed / "labels", "labels")
    listed, stored = list_images(SAMPLES / "images", "labels"), attnscope.open_run(boxed / "boxes").manifest()
    assert [x.region for x in stored] == [x.region for x in listed] and ids.of_regions(stored) == ids.of_regions(listed)
    write("labels/good/good-0-000.txt", "0 .5 .5 .1 .1")
    assert ids.of_regions(list_images(SAMPLES / "images", "labels")) != ids.of_regions(stored)


def test_chance_scores_0_and_no_hit_in_five_is_not_certain():
    areas = np.random.default_rng(0).uniform(0.05, 0.8, 4000)
    hits = (np.random.default_rng(1).random(4000) < areas).astype(float)
    by_chance = RegionScores("gradcam", areas, hits, areas, areas > 0)
    assert by_chance.share().mean == 0 and by_chance.peak().low < 0 < by_chance.peak().high < 0.05
    areas = np.array([0.2] * 5 + [1, np.nan])
    few = RegionScores("gradcam", np.ones(7), np.zeros(7), areas, areas > 0)
    assert few.share().mean == 1 and few.share().images == 5
    assert few.peak().high == pytest.approx((binomtest(0, 5).proportion_ci(method="wilson").high - 0.2) / 0.8)


def test_compare_shows_only_scores_of_the_same_regions_and_classes(boxed):
    job = {"model": SAMPLES / "ckpt.pt", "images": SAMPLES / "images", "masks": boxed / "labels"}
    attnscope.capture_run(**job | {"masks": SAMPLES / "masks"}, out="outlines")
    attnscope.capture_run(**job, out="cropped", resize="crop", crop=0.7)
    attnscope.capture_run(**job, out="good", target="good")
    result = attnscope.compare("outlines", boxed / "boxes", "cropped", "good")
    assert result.table.region_map.fillna("").tolist() == ["", "chefer", "chefer", ""]
    whole, cropped = (
        attnscope.open_run(x).load().table()["chefer.mask_share_above_chance"] for x in (boxed / "boxes", "cropped")
    )
    assert result.table.region_share["boxes"] == pytest.approx(whole[cropped.notna()].mean(), rel=1e-4)
    assert result.table.region_images["cropped"] == cropped.notna().sum()
    assert all(x in " ".join(result.remarks) for x in ("regions differ", "explain different classes", "chefer map of"))


def test_a_run_of_version_1_shows_the_scores_of_the_map_that_it_has(cli):
    old = attnscope.open_run(ROOT / "tests/fixtures/v1").load()
    share, area = (old.table()[f"{old.primary_method}.mask_{name}"] for name in ("share", "area"))
    cli("report", ROOT / "tests/fixtures/v1", "--out", "r.html")
    assert f"<td>{((share - area) / (1 - area)).mean():z.2f} (" in Path("r.html").read_text().split("All images")[1]


def test_training_and_the_recorder_take_annotations_of_both_splits():
    for n, (split, name) in enumerate(itertools.product(("train", "val"), BOXES)):
        draw(f"set/{split}/{name}.png", box := (20 + n, 8, 50, 20))
        write(f"labels/{split}/{name}.xml", voc(box))
    write("labels/val/a/gone.xml", voc())
    with attnscope.Recorder(
        vit(num_classes=2), "loop", "set/train", "set/val", preprocess=CROPPED, masks="labels"
    ) as r:
        assert "val/chefer.mask_share_above_chance" in r.record(0)
    trained = attnscope.train("set", "vit-mini", "trained", 1, size=32, masks="labels")
    for run in (attnscope.open_run("loop"), trained):
        assert sorted(lefts(run.manifest()).values()) == list(range(20, 28))
        assert list(run.info.skipped) == ["labels/val/a/gone.xml"] and run.load().primary_method == "chefer"


def test_a_model_that_gives_no_gradient_keeps_its_default_map_and_says_so():
    class Detached(torch.nn.Sequential):
        def forward(self, images):
            return super().forward(images).detach()

    draw("images/1.png")
    write("labels/1.xml", voc())
    found = attnscope.capture(Detached(vit()), "images", masks="labels", preprocess=CROPPED)
    assert (list(found.maps), found.primary_method) == (["rollout"], "rollout") and "No chefer" in found.notes[-1]
