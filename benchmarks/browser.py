"""The viewer in Chromium, for its tests and its benchmark."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

COMMAND = ("-m", "attnscope", "view", "--port", "{port}", "{root}")
SCRIPT = (
    "-m",
    "streamlit",
    "run",
    str(Path(__file__).parents[1] / "apps/viewer.py"),
    "--server.port={port}",
    "--",
    "{root}",
)
IDLE = "[data-test-script-state=notRunning]"


def is_listening(port, address="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


@contextmanager
def served(root, how=COMMAND):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, *(part.format(port=port, root=root) for part in how)]) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


@contextmanager
def chromium():
    with sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


def seconds_until(page, act, text, selector, count):
    """From `act` until the page holds `text` and `count` of `selector`, looked for at every frame."""
    shown = (
        "([text, part, n]) => document.body.textContent.includes(text) && document.querySelectorAll(part).length >= n"
    )
    started = time.perf_counter()
    act()
    page.wait_for_function(shown, arg=[text, selector, count])
    taken = time.perf_counter() - started
    page.wait_for_selector(IDLE)
    page.wait_for_timeout(700)
    return taken
