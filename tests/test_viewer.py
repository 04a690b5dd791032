"""The viewer, in a real browser."""

import base64
import io
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import attnscope
from attnscope.drawing.overlays import OUTLINE
from attnscope.intervals import Estimate
from attnscope.schema.improvement import Improvement, Trial
from attnscope.store.improvements import ImprovementFolder
from benchmarks import browser
from tests.support import ROOT, unavailable
from tests.test_sharing import MARKUP, awkward_run

expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        unavailable("Chromium is not installed")
    with browser.chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def root(tmp_path_factory, runs, flawed):
    copied = shutil.copytree(runs, tmp_path_factory.mktemp("viewer") / "runs")
    shutil.copytree(flawed, copied / "flawed")
    shutil.copytree(runs / "resnet", copied / "twin")
    return copied


@pytest.fixture(scope="module")
def port(root):
    with browser.served(root) as number:
        yield number


@pytest.fixture
def page(chromium):
    opened, requests = chromium.new_page(viewport={"width": 1440, "height": 800}), []
    opened.on("request", lambda request: requests.append(request.url))
    yield opened
    assert not opened.get_by_test_id("stException").count()
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requests)
    opened.close()


def press(page, name):
    page.wait_for_selector(browser.IDLE)
    page.get_by_text(name, exact=True).first.click()


def box(page, label):
    return page.get_by_role("combobox", name=re.compile(f"{label}$"))


def select(page, label, option):
    page.wait_for_selector(browser.IDLE)
    box(page, label).click()
    page.get_by_role("option", name=option, exact=True).click()


def sees(page, text):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def query(page):
    return parse_qs(urlparse(page.url).query, keep_blank_values=True)


def shows_only(page, name):
    """Every tile is of the class `name`, as its box and the URL say."""
    expect(box(page, "Class")).to_have_value(name)
    expect(page.locator("figure small").filter(has_not_text=f"{name}/")).to_have_count(0)
    assert page.locator("figure").count() and query(page)["class"] == [name]


def test_a_class_and_three_compared_runs_last_through_every_click(page, port):
    page.goto(f"http://127.0.0.1:{port}/?run=vit&with=resnet&with=twin")
    for text in ("Can I trust this model?", "Balanced accuracy is", "finished", "best step: ", "chosen step: 3"):
        sees(page, text)
    page.wait_for_selector(browser.IDLE)
    page.locator(".st-key-curves .mark-rule.role-mark").nth(1).locator("line").nth(1).dblclick(force=True)
    sees(page, "chosen step: 1")
    sees(page, "The verdict is of step 1")
    page.go_back()
    sees(page, "chosen step: 3")
    press(page, "Images")
    sees(page, "1 to 18 of 40")
    select(page, "Class", "stain")
    sees(page, "1 to 10 of 10")
    select(page, "Sort by", "Scatter")
    sees(page, "every query looks everywhere")
    page.locator("figure a").last.click()
    for text in ("stain/stain-", "Over training", "blocks.3.attn"):
        sees(page, text)
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollTop") == 0
    press(page, "Stability")
    sees(page, re.compile(r"Stability -?\d"))
    press(page, "Compare")  # All three runs have lasted through every click.
    for text in (re.compile(r"^vit: \w+, step 3"), "resnet: gradcam", "twin: gradcam", "Verdict at the end"):
        sees(page, text)
    page.reload()
    sees(page, "1 to 8 of 10")
    press(page, "Next")
    sees(page, "9 to 10 of 10")
    assert query(page)["with"] == ["resnet", "twin"]
    page.get_by_role("button", name="Clear all").click()
    sees(page, "Choose the runs to compare with")
    assert query(page)["with"] == [""]


def test_a_class_goes_to_another_run_by_its_name_or_not_at_all(page, port):
    page.goto(f"http://127.0.0.1:{port}/?run=vit&page=Images&class=scratch")
    sees(page, "1 to 10 of 10")
    select(page, "Run", "flawed")  # where it is the last class of three, and not the third of four
    sees(page, "1 to 12 of 12")
    shows_only(page, "scratch")
    select(page, "Class", "crack")
    sees(page, "1 to 16 of 16")
    select(page, "Run", "vit")
    sees(page, "1 to 18 of 40")
    expect(box(page, "Class")).to_have_value("all classes")
    assert "class" not in query(page)
    page.go_back()
    sees(page, "1 to 16 of 16")
    shows_only(page, "crack")
    expect(box(page, "Run")).to_have_value("flawed")


def test_the_confusion_matrix_is_of_all_held_out_images_and_opens_them(page, port, flawed):
    stored = attnscope.open_run(flawed).predictions()
    expected = np.zeros((3, 3), int)
    np.add.at(expected, (stored.labels, stored.predicted), 1)
    page.goto(f"http://127.0.0.1:{port}/?run=flawed&page=Errors")
    expect(cells := page.locator(".as-grid td")).to_have_text(list(map(str, expected.flat)))
    sees(page, f"On all {len(stored)} held-out images")
    true, said = divmod(largest := int(expected.argmax()), 3)
    cells.nth(largest).click()
    sees(page, f"of {expected.max()} images")
    rows = np.flatnonzero((stored.labels == true) & (stored.predicted == said))
    names = {name.strip() for name in page.locator("figure small").all_text_contents()}
    assert names and names <= set(map(stored.image_name, rows))
    page.locator("figure", has_text="(no map)").first.click()
    sees(page, re.compile(r"attnscope capture \S+best.pt \S+/val/"))
    expect(page.locator("figure img")).to_have_count(1)  # from the user's own file


def test_a_finding_leads_to_its_list_which_can_be_searched_and_downloaded(page, port):
    page.goto(f"http://127.0.0.1:{port}/?run=flawed")
    press(page, "More under What it relies on")
    sees(page, "Shortcut: mark:crack")
    page.go_back()
    page.locator("details", has_text="Near duplicates").get_by_text("The whole list under Data").click()
    sees(page, "1 to 3 of 3 sets")
    page.get_by_role("textbox").fill("COPY-1")
    page.keyboard.press("Enter")
    sees(page, "1 to 1 of 1 sets")
    with page.expect_download() as download:
        press(page, "Download as CSV")
    table = pd.read_csv(download.value.path())
    assert [Path(x).name for x in table["file"]] == ["good-1.png", "copy-1.png"]
    assert table["split"].tolist() == ["train", "val"]


def test_a_mask_thinner_than_a_pixel_is_outlined(page, port, flawed):
    capture = attnscope.open_run(flawed).load()
    row = capture.target_names.index("crack")
    mask = np.asarray(Image.open(io.BytesIO(capture.arrays["masks"][row])))
    assert 0 < mask.max() < 128
    page.goto(f"http://127.0.0.1:{port}/?run=flawed&page=Images&image={capture.ids[row]}")
    source = page.locator("figure", has_text="its mask is outlined").locator("img").get_attribute("src")
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))), int)
    outlined = np.abs(pixels - OUTLINE).max(2) < 60
    assert outlined.any(1).mean() == pytest.approx(mask.any(1).mean(), abs=0.05)


def test_a_head_is_picked_out_by_a_double_click_and_its_cell_opens_its_images(page, port):
    page.goto(f"http://127.0.0.1:{port}/?run=capture&page=Heads")
    dot = page.locator(".mark-symbol.role-mark path").nth(15)
    for _ in range(2):
        page.wait_for_selector(browser.IDLE)
        dot.dblclick(force=True)
        sees(page, "All its images")
        expect(page.locator(".as-grid .as-chosen a").first).to_have_attribute("title", "blocks.3.attn head 3")
        page.go_back()
        expect(page.get_by_text("All its images")).to_have_count(0)
    page.locator(".as-grid td").nth(6).dblclick()
    sees(page, "The map is that of blocks.1.attn head 2")
    assert query(page)["sort"] == ["scatter"]


def test_a_click_on_a_patch_shows_what_it_attends_to(page, port):
    page.goto(f"http://127.0.0.1:{port}/?run=capture&page=Images&image=0")
    patches = page.locator(".as-picker a")
    for patch, place in ((14, "row 1, column 2"), (36, "row 3, column 0")):
        patches.nth(patch).dblclick()
        sees(page, f"From {place}")
    page.go_back()
    sees(page, "From row 1, column 2")
    patches.nth(36).click()
    sees(page, "From row 3, column 0")
    select(page, "Layer", "blocks.2.attn")
    page.wait_for_url(re.compile("blocks.2"))
    press(page, "Back to the gallery")
    sees(page, "1 to 18 of 48")
    expect(box(page, "Layer")).to_have_count(1)  # The last page's box stays until this one is drawn.
    expect(box(page, "Layer")).to_have_value("all")


def test_the_trials_of_improve_are_followed_as_they_train(page, port, root):
    folder, config = ImprovementFolder(root / "vit-improved"), attnscope.open_run(root / "resnet").info.train_config
    trials = [Trial(name, config, f"attnscope train {name}", epoch=2, score=0.5, loss=1) for name in ("cnn", "late")]
    record = Improvement("elsewhere/vit", "", "accuracy", 20, 20, 0.25, Estimate(0.25, 0.1, 0.4, 20), trials)
    shutil.copytree(root / "resnet", folder.trials / "cnn", ignore=shutil.ignore_patterns("00000003", "*.jsonl"))
    folder.write(record)
    page.goto(f"http://127.0.0.1:{port}/?run=vit&page=Compare&with=vit-improved/trials/cnn")
    for text in ("The trials have not ended", "2 of 3", "vit-improved/trials/cnn: gradcam, step 2"):
        sees(page, text)
    shutil.copytree(root / "resnet", folder.trials / "cnn", dirs_exist_ok=True)
    sees(page, "vit-improved/trials/cnn: gradcam, step 3")
    folder.write(replace(record, winner="cnn", summary="The CNN won."))
    for text in ("The CNN won.", "attnscope train cnn"):
        sees(page, text)


def test_names_stay_text(page, port, root):
    awkward_run(root / MARKUP)
    page.goto(f"http://127.0.0.1:{port}/?run={MARKUP}&search={MARKUP}&sort={MARKUP}")
    pages = {"Overview": "Figures", "Errors": "Recall", "Data": "Conflicting labels", "Stability": "pairs"}
    for name, text in (pages | {"Images": "There is no sort"}).items():
        press(page, name)
        sees(page, text)
        expect(page.get_by_test_id("stMain").get_by_text(MARKUP).filter(visible=True).first).to_be_visible()
        assert not page.locator("#planted, a[href=b]").count()


def test_damage_and_a_newer_format_are_named(page, port, root):
    for name in ("damaged", "newer"):
        shutil.copytree(root / "vit", root / name)
    (root / "damaged/steps/00000003/summary.h5").write_bytes(b"")
    with h5py.File(root / "newer/run.h5", "r+") as file:
        file.attrs["format_version"] = 9
    page.goto(f"http://127.0.0.1:{port}/?run=damaged")
    sees(page, "summary.h5 is damaged")
    sees(page, "accuracy is")
    page.goto(f"http://127.0.0.1:{port}/?run=newer")
    sees(page, "Upgrade attnscope")


TRAINING = """
import sys, torch, attnscope
from tests.test_recorder import noise, vit
model, train = vit(), noise()
optimiser = torch.optim.SGD(model.parameters(), 0.1)
with attnscope.Recorder(model, "runs/live", train, noise()) as recorder:
    for step, _ in enumerate(sys.stdin):
        torch.nn.functional.cross_entropy(model(train.tensors[0]), train.tensors[1]).backward()
        optimiser.step()
        recorder.record(step)
"""


def test_a_live_run_appears_and_grows_and_the_selection_stays(page, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with (
        browser.served(Path("runs").resolve(), browser.SCRIPT) as port,
        subprocess.Popen([sys.executable, "-c", TRAINING], stdin=subprocess.PIPE, bufsize=0) as training,
    ):
        assert not browser.is_listening(port, "127.0.0.2")  # which answers only if it listens on every interface
        page.goto(f"http://127.0.0.1:{port}")
        sees(page, f"attnscope demo --no-viewer --out {Path('runs/demo').resolve()}")
        training.stdin.write(b"\n\n")
        sees(page, "2 steps")
        expect(page.locator(".stMarkdownBadge")).to_have_text("live")
        press(page, "Images")
        select(page, "Class", "2")
        sees(page, "1 to 4 of 4")
        page.locator("figure a").first.click()
        sees(page, "Over training")
        training.stdin.write(b"\n")
        expect(page.locator("figcaption", has_text="step 2")).to_be_visible()
        training.kill()
        expect(page.locator(".stMarkdownBadge")).to_have_text("stopped")
        press(page, "Back to the gallery")
        sees(page, "1 to 4 of 4")


def test_the_command_listens_on_loopback_and_ends_with_its_server(monkeypatch):
    monkeypatch.setenv("STREAMLIT_SERVER_ADDRESS", "127.0.0.2")
    with browser.served(".") as port:
        assert not browser.is_listening(port, "127.0.0.2")
    time.sleep(0.2)
    assert not browser.is_listening(port)
    settings = [(ROOT / home / ".streamlit/config.toml").read_text() for home in ("apps", "attnscope/viewer")]
    assert settings[0] == settings[1]
