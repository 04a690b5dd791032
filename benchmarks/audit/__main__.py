"""Print the tables of docs/audit.md. Run nothing else while it times."""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from itertools import combinations
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks.audit import planting
from benchmarks.audit.tools import TOOLS
from benchmarks.printing import table

COMPARED = ("attnscope", "CleanVision")
TIMED = ("fashion-2000", "fashion-20000", "cifar10-val", "beans", "imagenet-sample", "elpv-second-half")
SIDE, COLUMNS, MOST_SHOWN = 96, 6, 60


def _run(tool, folder):
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.audit.tools", tool, folder], capture_output=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1]) | {"process": time.perf_counter() - started}


def _contact_sheet(pairs, folder, out):
    pairs = pairs[:: len(pairs) // MOST_SHOWN + 1]
    sheet = Image.new("RGB", (COLUMNS * (2 * SIDE + 8), (len(pairs) // COLUMNS + 1) * (SIDE + 8)), "white")
    for number, pair in enumerate(pairs):
        row, column = divmod(number, COLUMNS)
        for side, name in enumerate(pair):
            with Image.open(folder / name) as image:
                sheet.paste(image.resize((SIDE, SIDE)), (column * (2 * SIDE + 8) + side * SIDE, row * (SIDE + 8)))
    sheet.save(out)


def _score(tool, name, options):
    """By edit, the copies in one group with their original, and how many other pairs are in one group."""
    folder, truth = planting.planted(name, options.data, options.work)
    groups = [sorted(Path(path).name for path in group) for group in _run(tool, folder)["groups"]]
    pairs = {pair for group in groups for pair in combinations(group, 2)}
    edits = {tuple(sorted((copy, original))): edit for copy, (original, edit) in truth.items()}
    _contact_sheet(others := sorted(pairs - edits.keys()), folder, options.work / f"{name}-{tool}-unplanted.png")
    return Counter(edits.values()), Counter(edits[pair] for pair in pairs & edits.keys()), len(others)


def _accuracy(sets, options):
    planted, found, rows = Counter(), {tool: Counter() for tool in COMPARED}, []
    for name in sets:
        cells = []
        for tool in COMPARED:
            wanted, hits, others = _score(tool, name, options)
            found[tool] += hits
            cells += [hits.total(), f"{others:,}", f"{hits.total() / max(hits.total() + others, 1):.1%}"]
        planted += wanted
        rows.append([name, wanted.total(), *cells])
    table(["set", "planted", *(x for tool in COMPARED for x in (f"{tool} finds", "other pairs", "precision"))], rows)
    rows = [[edit, count, *(found[tool][edit] for tool in COMPARED)] for edit, count in planted.items()]
    table(["edit", "planted", *COMPARED], [*rows, ["all", planted.total(), *(x.total() for x in found.values())]])


def _times(name, options):
    folder = planting.planted(name, options.data, options.work)[0]
    rounds = [[_run(tool, folder) for tool in TOOLS] for _ in range(options.repeats)]
    cells = (
        " / ".join(f"{median(run[kind] for run in runs):.2f}" for kind in ("seconds", "cpu", "process"))
        for runs in zip(*rounds, strict=True)
    )
    return name, f"{len(list(folder.iterdir())):,}", *cells


parser = argparse.ArgumentParser("python -m benchmarks.audit", description=__doc__)
parser.add_argument("part", choices=["tuning", "scoring", "timing"])
parser.add_argument("data", type=Path, help="A folder with the data sets that planting.py names.")
parser.add_argument("work", type=Path, help="A folder in which to keep the planted sets and the contact sheets.")
parser.add_argument("--repeats", type=int, default=3, help="Of each timing. The tools take turns.")
options = parser.parse_args()
if options.part == "timing":
    print("Median seconds: the call / its CPU time / the whole process.\n")
    table(["set", "images", *TOOLS], (_times(name, options) for name in TIMED))
else:
    _accuracy(planting.TUNING if options.part == "tuning" else planting.SCORING, options)
