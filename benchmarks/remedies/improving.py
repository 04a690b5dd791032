"""Train a ViT from scratch, let `improve` work on it, and score both on test images. Finished runs are passed over.

python -m benchmarks.remedies.improving DATA WORK
"""

import json
import time

import numpy as np

import attnscope
from benchmarks.printing import table
from benchmarks.remedies import problems

PROBLEMS, SEEDS, TRAIN, VAL, EPOCHS = ("beans", "tiles", "cells", "mnist"), (0, 1, 2), 500, 200, 20
VIT = {"model": "test_vit", "size": 96, "lr": 1e-3}
"""Six layers of width 64. The remedies and their order were chosen with `vit-mini`, on other data."""
FROM_SCRATCH = {
    "vit": VIT,
    "recipe": VIT | {"conv_stem": True, "mimetic": True},
    "resnet": {"model": "resnet-mini", "size": 48},
}


def once(result, measure):
    if not result.exists():
        result.write_text(json.dumps(measure()))
        print(result, result.read_text(), flush=True)
    return json.loads(result.read_text())


def from_scratch(name, folder, home, seed):
    def measure():
        attnscope.train(folder / "images", out=home / name, epochs=EPOCHS, seed=seed, probes=8, **FROM_SCRATCH[name])
        return problems.tested(home / name / "best.pt", folder)

    return once(home / f"{name}.json", measure)


def improved(folder, home):
    def measure():
        verdict = attnscope.diagnose(home / "vit").verdict
        if verdict == "shortcut":  # None was planted, so a user would declare it to be the subject.
            attnscope.declare_subject(home / "vit", *(x.name for x in attnscope.open_run(home / "vit").reliance().cues))
        started = time.monotonic()
        found = attnscope.improve(home / "vit", out=home / "improved")
        seconds = time.monotonic() - started
        score = problems.tested(found.checkpoint, folder)
        return {"score": score, "winner": found.winner, "gain": list(found.gain), "seconds": seconds, "was": verdict}

    return once(home / "improved.json", measure)


def main():
    data, work = problems.folders(__doc__)
    cases = {
        (problem, seed): (
            problems.write(problem, data, work, seed, TRAIN, VAL),
            work / "improving" / f"{problem}-{seed}",
        )
        for seed in SEEDS
        for problem in PROBLEMS
    }
    found = {x: {"vit": from_scratch("vit", *cases[x], x[1])} | improved(*cases[x]) for x in cases}
    for case, places in cases.items():
        found[case] |= {name: from_scratch(name, *places, case[1]) for name in FROM_SCRATCH}
    rows = []
    for problem in PROBLEMS:
        runs = [found[problem, seed] for seed in SEEDS]
        scores = [np.array([run[name] for run in runs]) for name in ("vit", "score", "recipe", "resnet")]
        vit, best, recipe, resnet = map(np.mean, scores)
        shown = [", ".join(f"{100 * x:.0f}" for x in values) for values in scores]
        shares = f"{(best - vit) / (1 - vit):.0%}", f"{(recipe - vit) / (resnet - vit):.0%}"
        rows.append([problem, *shown, *shares, ", ".join(str(run["winner"]) for run in runs)])
    table(["", "ViT", "improved", "recipe", "ResNet", "errors removed", "distance closed", "winners"], rows)
    truths = [(run["gain"][1], run["score"] - run["vit"], run["gain"][2]) for run in found.values()]
    print("The interval held the gain on test images:", sum(low <= gain <= high for low, gain, high in truths))
    print("Verdicts before:", [run["was"] for run in found.values()])
    print("Seconds:", sorted(round(run["seconds"]) for run in found.values()))


if __name__ == "__main__":
    main()
