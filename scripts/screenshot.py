"""Take the README's picture from a run of attnscope demo: python -m scripts.screenshot runs/demo"""

import sys
from pathlib import Path

from benchmarks import browser

with browser.served(sys.argv[1]) as port, browser.chromium() as chromium:
    page = chromium.new_page(viewport={"width": 1440, "height": 880})
    page.goto(f"http://127.0.0.1:{port}/?run=vit-mini&page=Compare")
    page.get_by_text("Verdict at the end").wait_for()
    page.wait_for_timeout(2000)
    page.screenshot(path=Path(__file__).parents[1] / "docs/viewer.png")
