"""What the viewer's pages say, read from their HTML with no browser."""

import io
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from streamlit.testing.v1 import AppTest
from torch.utils.data import TensorDataset

import attnscope
from attnscope.drawing import captions, overlays, series
from attnscope.drawing.names import shortened
from attnscope.drawing.split_images import SplitImages, StepImages, named_evaluation
from attnscope.intervals import Estimate
from attnscope.reporting import data_lists, export, head_grids, markup, mistakes, summaries
from attnscope.schema.audit import Audit, AuditedImage
from attnscope.schema.memorisation import Freezing, Memorisation
from attnscope.viewer.app import PAGES
from attnscope.viewer.selection import Selection
from tests.support import ROOT, SAMPLES, resnet, vit
from tests.test_sharing import FORMULA


@pytest.fixture
def show(monkeypatch):
    """From a run and a selection to the page's HTML, with its plain texts after it."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which Streamlit replaces
    app = AppTest.from_file(str(ROOT / "apps/viewer.py"), default_timeout=120)

    def shown(path, **fields):
        monkeypatch.setattr(sys, "argv", ["viewer", str(path)])
        app.query_params = Selection(**fields).query()
        assert not app.run().exception
        html = "".join(x.proto.body for x in app.main.get("html") if "<style>" not in x.proto.body)
        page = BeautifulSoup(html, "html.parser")
        page.append(" ".join(x.value for x in (*app.main.text, *app.main.info, *app.main.code)))
        return page

    return shown


def texts(page, selector):
    return [" ".join(found.text.split()) for found in page.select(selector)]


def followed(show, path, link):
    return show(path, **vars(Selection.from_query(parse_qs(link["href"][1:], keep_blank_values=True))))


def recorded(name, model, targets, **options):
    data = TensorDataset(torch.rand(len(targets), 3, 32, 32), targets)
    with attnscope.Recorder(model, name, data, data, probes=6, quiet=True, **options) as recorder:
        for step in range(2):
            recorder.record(step, loss=2.0 - step)
    return Path(name)


@given(st.text(min_size=1), st.lists(st.text(min_size=1), unique=True), st.none() | st.integers(-9, 9))
def test_a_selection_survives_its_url(name, others, step):
    chosen = Selection(run=name, label=name, step=step, head=0, others=tuple(others))
    assert Selection.from_query(chosen.query()) == chosen
    assert Selection.from_query({"step": ["last"], "head": ["1.5"], "patch_x": ["left"]}) == Selection()


@given(st.lists(st.text("ab_", max_size=6), unique=True), st.integers(0, 40), st.integers(0, 40))
def test_long_names_are_cut_and_still_differ(middles, before, after):
    names = ["x" * before + middle + "y" * after for middle in middles]
    assert len(set(shortened(names, 18))) == len(names)
    assert max(map(len, shortened([f"{'x' * before}{side}{'y' * after}" for side in ("left", "right")], 18))) <= 18


def test_every_page_opens_for_every_kind_of_run(show):
    broken = resnet()
    broken.fc.bias.data[:] = torch.nan
    kinds = {
        recorded("labels", resnet(), (torch.rand(40, 4) > 0.5).float()): "missed",
        recorded("values", vit(num_classes=1), torch.rand(40) * 50): "The largest errors",
        recorded("broken", broken, torch.arange(40) % 4): "the output is not finite",
        attnscope.capture_run(
            vit(num_classes=0), SAMPLES / "images/dent/dent-0-000.jpg", "one", size=32
        ).path: "No pairs",
        shutil.copytree(ROOT / "tests/fixtures/v1", Path("old")): "Confusion matrix",
    }
    for path, expected in kinds.items():
        pages = [show(path, page=name) for name in PAGES] + [show(path, page="Images", image="0", sort="loss")]
        words = " ".join(page.get_text(" ") for page in pages)
        assert expected in words
        assert not re.search(r"\bnan\b|not_enough_data", words) and not any(x.select(".as-damage") for x in pages)
    curves = attnscope.open_run("values").curves()
    assert series.every_panel(curves)["loss (logged)"].lines["logged"].tolist() == [2, 1]


def test_each_count_of_a_label_opens_that_many_images(show):
    path = recorded("labels", resnet(), (torch.rand(40, 4) > 0.5).float())
    stored, page = attnscope.open_run(path).predictions(), show(path, page="Errors", label="2")
    true, said = stored.labels[:, 2] == 1, stored.predicted[:, 2] == 1
    assert texts(page, ".as-table td")[1:5] == [str(x.sum()) for x in (true, true & said, true & ~said, said & ~true)]
    for link in page.select(".as-table td a"):
        assert f"of {link.text} images" in followed(show, path, link).text


def test_figures_by_class_are_those_of_the_stored_answers(show, flawed):
    for split in ("val", "train"):
        stored = attnscope.open_run(flawed).predictions(split=split)
        rows = np.reshape(texts(show(flawed, page="Errors", split=split), ".as-table td"), (3, -1))
        for label, (name, images, found, missed, false, recall, _) in enumerate(rows):
            own, said = stored.labels == label, stored.predicted == label
            assert name == stored.task.classes[label] and recall.startswith(f"{said[own].mean():.0%}")
            assert [images, found, missed, false] == [str(x.sum()) for x in (own, own & said, own & ~said, said & ~own)]


def test_a_sample_is_called_one(show, flawed):
    for page in ("Errors", "Images", "Stability", "Overview"):
        assert "a sample of 12 of the 68 training images" in show(flawed, page=page, split="train", step=1).text
    assert "Of all 71 held-out images at step 6; a sample of 12 has maps" in show(flawed, page="Images").text


def test_heads_and_tables_obey_the_split_and_the_class(show, runs):
    run = attnscope.open_run(runs / "vit")
    capture = run.load(2, "train")
    grids = show(run.path, page="Heads", split="train", step=2, metric="entropy").select(".as-grid")
    expected = ((capture, "entropy"), (capture, "locality"), (run.load(0, "train"), "locality"))
    for grid, (stored, metric) in zip(grids[:3], expected, strict=True):
        means = [np.mean(getattr(layer, metric), 0) for layer in stored.layers.values()]
        np.testing.assert_allclose(np.array(texts(grid, "td"), float), np.ravel(means), atol=0.006)
    last = [point["scatter"] for point in series.head_paths(run, capture) if point["step"] == 2]
    np.testing.assert_allclose(last, np.ravel([np.mean(x.scatter, 0) for x in capture.layers.values()]), atol=1e-5)
    is_dent = np.array(capture.target_names) == "dent"
    stability = np.nanmean(capture.metrics[f"{capture.primary_method}.neighbour_stability"][is_dent])
    assert (
        f"{stability:.2f} (" in texts(show(run.path, page="Stability", split="train", step=2, label="dent"), "tr")[-1]
    )
    assert any(
        x.startswith("dent") and f"{stability:.2f} (" in x for x in texts(show(run.path, split="train", step=2), "tr")
    )


def test_memorisation_is_shown_in_points_and_leads_to_its_heads():
    small, large = (Freezing(x + 0.1, 0.1, Estimate(x, x - 0.02, x + 0.02, 99)) for x in (0.01, 0.23))
    found = Memorisation(large, {"first": small, "last": large}, {"last": [small, large]}, ["last"], 99, 99)
    page = BeautifulSoup(head_grids.of_memorisation(found, Selection().link), "html.parser")
    assert texts(page, ".as-table td")[4:] == ["last", "33", "10", "23 (21 to 25)"]
    assert texts(page, ".as-grid td") == ["1", "23"] and page.select("a")[1]["href"].endswith("layer=last&head=1")


def test_a_head_with_no_map_says_so_and_shows_no_other(show):
    model = timm.create_model("xcit_nano_12_p8_224", depth=1, cls_attn_layers=1, num_classes=4).eval()
    path = attnscope.capture_run(model, SAMPLES / "images/dent", "channels", size=32).path
    page = show(path, page="Images", layer="blocks.0.attn", head=1)
    assert "so its heads have no map" in page.text
    (bare,) = overlays.draw(attnscope.open_run(path).load(), [0], None)
    assert page.select_one("img")["src"] == overlays.data_uri(bare)


def test_images_are_sorted_either_way_and_found_by_name(show, flawed):
    def names(**fields):
        return texts(show(flawed, page="Images", **fields), "figure small")

    stored = attnscope.open_run(flawed).predictions()
    every = np.array([stored.image_name(row) for row in range(len(stored))])
    assert names(sort="file", order="highest") == sorted(every, reverse=True)[:18]
    assert names(sort="loss")[0] == every[stored.metrics["loss"].argmax()]
    assert names(search="COPY", sort="file") == [f"good/copy-{n}.png" for n in range(3)]
    assert "1 more among the training images" in show(flawed, page="Images", search="good-39").text


def test_what_a_link_names_and_is_not_there_is_said(show, runs):
    page = show(runs, run="gone")
    assert "There is no run 'gone'" in page.text and "Can I trust" not in page.text
    page = show(runs, run="vit", page="Images", label="cat", step=99, image="feed")
    assert all(f"There is no {x}" in page.text for x in ("class 'cat'", "step '99'", "image 'feed'"))


def test_compare_begins_with_runs_on_the_same_data(show, runs):
    assert texts(show(runs, run="vit", page="Compare"), "th a") == ["vit", "resnet"]
    assert "Choose the runs" in show(runs, run="capture", page="Compare").text


def test_a_finding_opens_its_images_and_its_heads(show, flawed):
    link = next(x for x in show(flawed).select("details") if "Near duplicates" in x.text).select_one(".as-links a")
    names = {name.split()[0] for name in texts(followed(show, flawed, link), "figure small")}
    assert names == {f"good/{kind}-{n}.png" for kind in ("good", "copy") for n in range(3)}
    model = vit()
    model.blocks[1].attn.qkv.weight.data.view(3, 4, -1)[0, 2] = 0
    model.blocks[1].attn.qkv.bias.data[:] = 0
    path = attnscope.capture_run(model, SAMPLES / "images/dent", "dead", size=32).path
    link = next(x for x in show(path).select("details") if "Dead heads" in x.text).select_one("figure a")
    assert texts(followed(show, path, link), "h3")[0] == "blocks.1.attn head 2"


def test_a_file_is_shown_only_while_it_is_the_image_that_was_scored(flawed):
    images = StepImages(attnscope.open_run(flawed), 6)["val"]
    row = int(np.argmin(images.capture_rows))
    assert images.draw([row])[0].size == (224, 224)
    images.table.arrays["files"][row] = images.table.arrays["files"][row - 1]
    assert images.draw([row]) == [None]


def test_a_lost_file_is_named_and_gets_no_command(show):
    path = shutil.copytree(ROOT / "tests/fixtures/v2", Path("moved"))
    images = StepImages(attnscope.open_run(path), 2)["val"]
    page = show(path, page="Images", image=images.key(int(np.argmin(images.capture_rows))))
    assert "Its file is not at samples/images" in page.text and "attnscope capture" not in page.text


def test_a_map_of_another_class_than_the_answer_names_it():
    model = resnet()
    model.fc.bias.data[0] = 99
    capture = attnscope.capture(model, torch.rand(1, 3, 32, 32), classes=["ant", "bee", "cat", "dog"], target="dog")
    images = SplitImages(capture, capture.predictions)
    said = [markup.tiles(images, [0], shown)[0].caption for shown in (None, "gradcam", "chefer")]
    assert said == [f"said ant, 100%{remark}" for remark in ("", " (map for dog)", " (no chefer map)")]
    assert captions.at_step(capture, 0, "gradcam") == "step 0, for dog"


def test_many_numbered_classes_go_by_their_names_and_obey_the_choice():
    names = [f"kind-{n}" for n in range(22)]
    data = TensorDataset(torch.rand(22, 3, 32, 32), torch.arange(22))
    run = attnscope.capture_run(resnet(num_classes=22), data, "many", classes=names)
    assert {row[0] for row in summaries.by_class(run.load(), most=22)[1]} == set(names)
    assert pd.read_csv(export.write_table(run))["class"].tolist() == names
    partly = replace(run.predictions().task, classes=(), class_order={"kind-21": 21})
    found = named_evaluation(0, replace(run.predictions(), task=partly))
    rows = texts(BeautifulSoup(mistakes.confusion(found, markup.no_link, "kind-21"), "html.parser"), "tr")[1:]
    assert rows and all("kind-21" in row for row in rows)


def test_a_segmentation_is_captioned_in_pixels_and_has_no_true_classes():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(4, 5, 1))
    images = StepImages(attnscope.capture_run(model, torch.rand(2, 3, 32, 32), "run"), 0)["all"]
    assert images.caption(0).endswith("% of the pixels") and images.classes and not images.true_classes


def test_patches_lie_on_that_image_of_a_pair_which_the_layer_sees(show):
    class Pair(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = vit(depth=1)

        def forward(self, before, after):
            return self.encoder(after) - self.encoder(before)

    run = attnscope.capture_run(Pair(), tuple(torch.rand(2, 1, 3, 32, 32)), "run", full_attention=True)
    capture, name = run.load(), next(iter(run.info.layers))
    page = show(run.path, page="Images", image="0", patch_x=0.0, patch_y=0.0)
    assert page.select_one(".as-picker div")["style"].endswith("left: 50.0%; right: 0.0%")
    heat = np.hstack([np.zeros((4, 4), np.float32), capture.layers[name].attention[0, 0, 1, 1:].reshape(4, 4)])
    (expected,) = overlays.draw(capture, [0], heat[None], 336)
    assert page.select_one("img[alt^=From]")["src"] == overlays.data_uri(expected)


def test_an_audit_opens_by_itself(show, cli, flawed):
    Path("audit.json").write_text(cli("audit", flawed.parent, "--json")[1])
    page = show("audit.json", listing="leaks")
    assert len(page.select("figure img")) == 6 and "good, held-out good/copy-2.png" in texts(page, "figcaption")
    Path("other.json").write_text("[1]")
    assert "is not what attnscope audit --json prints" in show("other.json").text


def test_a_downloaded_list_holds_no_formula():
    audit = Audit({}, conflicts=[[FORMULA, "b.png"]], images={FORMULA: AuditedImage("", "@home", "val", "+1")})
    table = pd.read_csv(io.BytesIO(data_lists.of_audit(audit)["conflicts"].as_csv()), dtype=str)
    assert table.loc[0, ["file", "label", "group"]].tolist() == [f"'{FORMULA}", "'@home", "'+1"]
