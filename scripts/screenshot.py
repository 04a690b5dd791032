"""Take the README's picture from a run of attnscope demo: python -m scripts.screenshot runs/demo"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import browser

with tempfile.TemporaryDirectory() as folder, browser.chromium() as chromium:
    run, report = Path(sys.argv[1], "with-stickers"), Path(folder, "report.html")
    subprocess.run([sys.executable, "-m", "attnscope", "report", run, "--out", report], check=True)
    page = chromium.new_page(viewport={"width": 1020, "height": 900})
    page.goto(report.as_uri())
    page.locator(".as-finding").first.screenshot(path=Path(__file__).parents[1] / "docs/shortcut.png")
