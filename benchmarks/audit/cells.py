"""Whether the pairs of solar cells that the audit groups, and that were not planted, show one cell.

python -m benchmarks.audit.cells DATA WORK

It compares detail of a few pixels at full size, which the audit's thumbnails of 32 pixels do not hold.
"""

import argparse
from collections import Counter
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

import attnscope
from benchmarks.audit import planting
from benchmarks.printing import table

SIDE, MARGIN = 300, 40


def _grain(path):
    """Without the stripes that all cells of a design share, and with faint grain as strong as an edge."""
    image = cv2.resize(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), (SIDE, SIDE)).astype(np.float32)
    band = cv2.GaussianBlur(image, (0, 0), 1) - cv2.GaussianBlur(image, (0, 0), 2.5)
    for axis in (0, 1):
        band -= np.median(band, axis, keepdims=True)
    return band / np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 5) + 0.01)


def _correlation(first, second):
    """The best over shifts and flips."""
    middle, other = _grain(first)[MARGIN:-MARGIN, MARGIN:-MARGIN], _grain(second)
    views = (other, *(cv2.flip(other, axis) for axis in (-1, 0, 1)))
    return max(cv2.matchTemplate(view, middle, cv2.TM_CCOEFF_NORMED).max() for view in views)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    given = parser.parse_args()
    folder, truth = planting.planted("elpv-second-half", given.data, given.work)
    files = sorted(path for path in folder.iterdir() if path.name not in truth)
    originals = {copy: original for copy, (original, _) in truth.items()}
    groups = (
        [originals.get(name := Path(x).name, name) for x in group] for group in attnscope.audit(folder).duplicates
    )
    pairs = [(folder / a, folder / b) for group in groups for a, b in combinations(sorted(group), 2) if a != b]
    controls = [(first, files[files.index(second) - 1]) for first, second in pairs]
    rows = []
    for name, some in (("grouped", pairs), ("with the partner's neighbour in its module", controls)):
        found = [_correlation(*pair) for pair in some if pair[0] != pair[1]]
        rows.append([name, len(found), *(f"{x:.2f}" for x in np.quantile(found, [0, 0.1, 0.5, 0.9, 1]))])
    table(["pairs", "count", "least correlation", "10%", "median", "90%", "most"], rows)
    distances = Counter(abs(int(second.stem[-4:]) - int(first.stem[-4:])) for first, second in pairs)
    table(["file numbers apart", "pairs"], sorted(distances.items()))


if __name__ == "__main__":
    main()
