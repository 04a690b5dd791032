import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import attnscope
from attnscope import plots
from attnscope.drawing import overlays
from tests.support import SAMPLES, close, resnet

MARKUP, FORMULA = "<b id=planted>$\\x$ **x** [a](b)", "=1+1"


def awkward_run(out):
    for name in (MARKUP, FORMULA):
        Path(name).mkdir()
        for number, file in enumerate(sorted((SAMPLES / "images/dent").iterdir())[:3]):
            shutil.copy(file, Path(name, f"{name}{number}.jpg"))
    (model := resnet(num_classes=2)).fc.weight.data.abs_()
    return attnscope.capture_run(model, ".", out, size=32)


@given(st.floats(1e-9, 1e9), st.integers(0, 1000))
def test_a_nearly_flat_map_looks_flat_at_any_scale(scale, seed):
    heat = scale * (1 + 0.01 * np.random.default_rng(seed).random((7, 7)))
    assert np.abs(overlays.levels(heat, (56, 56)).astype(int) - 64).max() <= 1


def test_a_hot_cell_is_drawn_where_it_is():
    heat = np.zeros((2, 4))
    heat[0, 3] = 1
    drawn = np.asarray(overlays.overlay(Image.new("RGB", (80, 40)), heat)).sum(2)
    assert drawn[5, 75] == drawn.max() > 10 * max(drawn[35, 75], drawn[5, 5])


def test_the_report_is_one_file_that_fetches_nothing(cli, runs):
    assert cli("report", runs / "vit", "--out", "report.html")[0] == 0
    page = Path("report.html").read_text()
    sources = re.findall(r'(?:src|href)="(.{10})', page)
    assert len(sources) > 20
    assert set(sources) == {"data:image"}
    assert attnscope.diagnose(runs / "vit").summary in page
    assert str(runs) not in page


def test_a_damaged_file_is_named_and_the_rest_is_reported(cli, runs):
    shutil.copytree(runs / "vit", "run")
    Path("run/steps/00000001/val-00000.h5").write_bytes(b"")
    assert cli("report", "run")[0] == 0
    assert all(words in Path("run/report.html").read_text() for words in ("val-00000.h5 is damaged", "Heads"))


def test_names_stay_text(cli):
    run = awkward_run("run")
    cli("report", "run")
    cli("export", "run", "--overlays", "drawn")
    for page in (Path("run/report.html").read_text(), run._repr_html_(), run.load()._repr_html_()):
        assert "&lt;b id=planted&gt;" in page
        assert "<b id=planted" not in page
    table = pd.read_csv("run/metrics.csv")
    assert set(table["class"]) == {MARKUP, "'" + FORMULA}
    assert not table["file"].str.startswith("=").any()
    assert len(list(Path("drawn/all").iterdir())) == 6
    assert plots.overlays(run)._repr_png_().startswith(b"\x89PNG")


def test_export_holds_each_images_metrics_and_every_step(cli, runs):
    assert cli("export", runs / "vit", "--out", "m.csv", "--step", 1, "--gif", "a.gif")[0] == 0
    table, expected = pd.read_csv("m.csv"), attnscope.open_run(runs / "vit").load(1, "train")
    close(table[table.split == "train"]["scatter"], expected.metrics["scatter"])
    assert table[table.split == "train"]["file"].tolist() == expected.files
    assert Image.open("a.gif").n_frames == 4


@pytest.mark.parametrize("plot", [plots.curves, plots.heads, plots.triangle, plots.overlays])
def test_plots_are_figures_that_show_themselves(runs, plot):
    assert len(Image.open(io.BytesIO(plot(runs / "vit")._repr_png_())).getcolors(1 << 24)) > 100


def test_curves_draw_the_runs_values(runs):
    run = attnscope.open_run(runs / "vit")
    close(plots.curves(run).axes[0].lines[1].get_ydata(), run.history()["val/loss"])
    assert attnscope.diagnose(run).summary in attnscope.diagnose(run)._repr_html_()
    assert run.load().summary(by_class=True).query("metric == 'scatter'")["images"].tolist() == [10] * 4


def test_the_report_answers_three_questions_and_shows_each_findings_images(cli, flawed):
    cli("report", flawed, "--out", "report.html")
    page = BeautifulSoup(Path("report.html").read_text(), "html.parser")
    assert [x.text for x in page.select("h2")][:3] == ["Can I trust this model?", "Why not?", "What do I do next?"]
    for finding, shown in zip(attnscope.diagnose(flawed).findings, page.select("details"), strict=False):
        assert finding.message in shown.text and bool(shown.select("img")) == bool(finding.images or finding.pictures)
    assert all(x in page.text for x in ("Leaks: 6 images in 3 sets", "good/copy-1.png", "a sample of 12 of the 71"))
    assert str(flawed.parent) not in page.text
