"""Train `vit-mini` with each remedy alone, and print what it gains on test images. Finished runs are passed over.

python -m benchmarks.remedies.each DATA WORK
"""

import argparse
import json
from pathlib import Path

import pandas as pd

import attnscope
from benchmarks.remedies import problems

SIZES = {"cifar": 32, "fashion": 32, "parts": 64}
SEEDS, EPOCHS, TRAIN, VAL = (0, 1), 25, 320, 100
REMEDIES = {
    "plain": {},
    "mimetic": {"mimetic": True},
    "conv stem": {"conv_stem": True},
    "resnet": {"model": "resnet-mini"},
    "hybrid": {"model": "hybrid-mini"},
    "shift": {"augment": "shift"},
    "heavy": {"augment": "heavy"},
    "lower rate": {"lr": 3e-4},
    "attention dropout": {"attention_dropout": 0.1},
    "adversarial": {"adversarial": 0.03},
    "conv stem, mimetic": {"conv_stem": True, "mimetic": True},
    "longer": {"epochs": 2 * EPOCHS},
}


def trained(problem, seed, name, changes, data, work):
    folder, run = problems.write(problem, data, work, seed, TRAIN, VAL), work / "each" / f"{problem}-{seed}-{name}"
    if not (result := run / "result.json").exists():
        plain = {"model": "vit-mini", "epochs": EPOCHS, "size": SIZES[problem], "seed": seed, "probes": 4}
        attnscope.train(folder / "images", out=run, **plain | changes)
        result.write_text(json.dumps(problems.tested(run / "best.pt", folder)))
        print(run.name, result.read_text(), flush=True)
    return {"problem": problem, "seed": seed, "remedy": name, "score": json.loads(result.read_text())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    given = parser.parse_args()
    rows = [
        trained(problem, seed, name, changes, given.data, given.work)
        for seed in SEEDS
        for problem in SIZES
        for name, changes in REMEDIES.items()
    ]
    print(pd.DataFrame(rows).pivot_table("score", "remedy", "problem"))


if __name__ == "__main__":
    main()
