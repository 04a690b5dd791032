"""The viewer, in a real browser."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import pytest
from playwright.sync_api import expect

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
def root(tmp_path_factory, runs):
    return shutil.copytree(runs, tmp_path_factory.mktemp("viewer") / "runs")


@pytest.fixture(scope="module")
def port(root):
    with browser.served(root) as number:
        yield number


@pytest.fixture
def page(chromium):
    opened, requests = chromium.new_page(viewport={"width": 1440, "height": 1200}), []
    opened.on("request", lambda request: requests.append(request.url))
    yield opened
    assert not opened.get_by_test_id("stException").count()
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requests)
    opened.close()


def press(page, name):
    page.wait_for_selector(browser.IDLE)
    page.get_by_text(name, exact=True).first.click()


def select(page, label, option):
    page.wait_for_selector(browser.IDLE)
    page.get_by_role("combobox", name=re.compile(label)).click()
    page.get_by_role("option", name=option, exact=True).click()


def sees(page, text):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def test_every_page(page, port):
    page.goto(f"http://127.0.0.1:{port}/?run=vit&with=resnet")
    for text in ("Accuracy is", "finished", "best step"):
        sees(page, text)
    press(page, "Images")
    sees(page, "1 to 18 of 40")
    select(page, "Class", "stain")
    sees(page, "1 to 10 of 10")
    select(page, "Sort by", "Scatter")
    sees(page, "every query looks everywhere")
    press(page, "Open")
    for text in ("stain/stain-", "Over training", "blocks.3.attn"):
        sees(page, text)
    press(page, "Stability")
    sees(page, re.compile(r"Stability -?\d"))
    press(page, "Compare")
    for text in ("vit: chefer", "resnet: gradcam", "Balanced accuracy"):
        sees(page, text)
    page.reload()
    sees(page, "1 to 8 of 10")


def test_a_click_on_a_head_leads_to_its_images(page, port):
    page.goto(f"http://127.0.0.1:{port}/?run=vit&page=Heads")
    page.locator(".mark-rect.role-mark path").nth(6).click()
    sees(page, "1 to 18 of 40")
    assert all(part in page.url for part in ("layer=blocks.1.attn", "head=2", "sort=scatter"))


def test_a_click_on_a_patch_shows_what_it_attends_to(page, port):
    page.goto(f"http://127.0.0.1:{port}/?run=capture&page=Images&image=0")
    for patch, place in ((14, "row 1, column 2"), (36, "row 3, column 0")):
        page.wait_for_selector(browser.IDLE)
        page.locator(".mark-rect.role-mark path").nth(patch).click()
        sees(page, place)


def test_names_stay_text(page, port, root):
    awkward_run(root / MARKUP)
    for rest in ("", "&page=Images", "&page=Images&image=0", "&page=Stability", "&page=Heads"):
        page.goto(f"http://127.0.0.1:{port}/?run={MARKUP}{rest}")
        sees(page, "no attention heads" if "Heads" in rest else MARKUP)
        assert not page.locator("#planted, a[href=b]").count()


def test_damage_and_a_newer_format_are_named(page, port, root):
    for name in ("damaged", "newer"):
        shutil.copytree(root / "vit", root / name)
    (root / "damaged/steps/00000003/summary.h5").write_bytes(b"")
    with h5py.File(root / "newer/run.h5", "r+") as file:
        file.attrs["format_version"] = 9
    page.goto(f"http://127.0.0.1:{port}/?run=damaged")
    sees(page, "summary.h5 is damaged")
    sees(page, "Accuracy is")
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
        sees(page, "attnscope demo")
        training.stdin.write(b"\n\n")
        sees(page, "2 steps")
        expect(page.locator(".stMarkdownBadge")).to_have_text("live")
        press(page, "Images")
        select(page, "Class", "2")
        press(page, "Open")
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
