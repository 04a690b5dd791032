"""The shots that the audit finds in whole sets with nothing planted, and the copies that it takes for shots."""

import argparse
from collections import Counter
from itertools import combinations
from pathlib import Path

import attnscope
from benchmarks.audit import planting
from benchmarks.printing import table

SETS = {
    "elpv/images": ("542 file numbers apart", lambda a, b: abs(int(a.stem[-4:]) - int(b.stem[-4:])) == 542),
    "magnetic_tile/images": ("at two exposures", lambda a, b: a.name[:4] != b.name[:4]),
    "ORL_faces": ("of one person", lambda a, b: a.parent == b.parent),
}
"""With what marks a pair as two shots of one thing, as far as the names tell."""


def _pairs(groups):
    return {pair for group in groups for pair in combinations(sorted(map(Path, group)), 2)}


def _whole(name, data):
    found, (mark, is_marked) = attnscope.audit(data / name), SETS[name]
    sizes, pairs = [len(group) for group in found.shots], _pairs(found.shots)
    marked = f"{sum(is_marked(*pair) for pair in pairs):,} of {len(pairs):,} {mark}"
    return name, sum(found.splits.values()), len(_pairs(found.duplicates)), sum(sizes), max(sizes, default=0), marked


def _brightened(edit):
    return lambda image, random: planting.EDITS[edit](planting.EDITS["brightness"](image, random), random)


def _two_edits(name, data, work):
    edits = {edit: _brightened(edit) for edit in ("re-encoded", "resized", "rotated 2-15°", "cropped to 85-95%")}
    folder, truth = planting.planted(name, data, work / "brightened", edits)
    found = attnscope.audit(folder)
    copies, shots = _pairs(found.duplicates), _pairs(found.shots)
    pairs = [(folder / original, folder / copy) for copy, (original, _) in truth.items()]
    kinds = Counter("copy" if pair in copies else "shot" if pair in shots else "missed" for pair in pairs)
    return name, len(pairs), kinds["copy"], kinds["shot"], kinds["missed"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.audit.shots", description=__doc__)
    parser.add_argument("data", type=Path, help="A folder with the data sets that planting.py names.")
    parser.add_argument("work", type=Path, help="A folder in which to keep the planted sets.")
    options = parser.parse_args()
    columns = ["set", "images", "pairs of copies", "images among shots", "largest group", "pairs of shots"]
    table(columns, (_whole(name, options.data) for name in SETS))
    rows = (_two_edits(name, options.data, options.work) for name in ("imagenet-sample", "beans", "synthetic"))
    table(["set", "brightened and edited again", "found as copies", "as shots", "missed"], rows)
