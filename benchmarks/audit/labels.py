"""How often `wrong_labels` fires on clean labels, and what it names where some labels were changed."""

import argparse
import gzip
from itertools import product
from pathlib import Path

import numpy as np

import attnscope
from attnscope.data import synthetic
from benchmarks.audit import planting
from benchmarks.printing import table


def _fashion(data, seed, classes):
    with gzip.open(data / "fashion/train-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    rows = np.flatnonzero(np.isin(labels, classes))[2000 * seed : 2000 * (seed + 1)]
    images = planting.fashion(data, "train", rows[-1] + 1)
    return [(images[row], str(labels[row])) for row in rows]


def _synthetic(data, seed):
    random = np.random.default_rng(seed)
    return [(synthetic.draw(kind, 32, random)[0], kind) for kind in synthetic.CLASSES * 300]


PROBLEMS = {
    "fashion": lambda data, seed: _fashion(data, seed, range(10)),
    "shoes": lambda data, seed: _fashion(data, seed, (5, 7, 9)),
    "synthetic": _synthetic,
}


def _run(problem, share, seed, data, work):
    """Trained once. The files whose label was changed are named wrong-N.png."""
    home = work / f"labels-{problem}-{share}-{seed}"
    if not (home / "run").exists():
        images, random = PROBLEMS[problem](data, seed), np.random.default_rng(seed)
        classes = {label for _, label in images}
        for number, (image, label) in enumerate(images):
            is_wrong = random.random() < share
            folder = home / "images" / (random.choice(sorted(classes - {label})) if is_wrong else label)
            folder.mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{'wrong' if is_wrong else 'right'}-{number}.png")
        attnscope.train(home / "images", "resnet-mini", home / "run", epochs=10, size=32, seed=seed)
    return home / "run"


def _row(problem, share, seed, data, work):
    diagnosis = attnscope.diagnose(_run(problem, share, seed, data, work))
    found = next((finding for finding in diagnosis.findings if finding.name == "wrong_labels"), None)
    named = found and f"{sum('/wrong-' in line for line in found.evidence)} of {len(found.evidence)}"
    return problem, f"{share:.0%}", seed, diagnosis.verdict, int(found.value) if found else "none", named or ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.audit.labels", description=__doc__)
    parser.add_argument("data", type=Path, help="A folder with fashion/ in it.")
    parser.add_argument("work", type=Path, help="A folder in which to keep the images and runs.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    options = parser.parse_args()
    cases = product(options.seeds, PROBLEMS, (0, 0.05))
    table(
        ["problem", "changed", "seed", "verdict", "suspects", "of those shown, changed"],
        (_row(problem, share, seed, options.data, options.work) for seed, problem, share in cases),
    )
