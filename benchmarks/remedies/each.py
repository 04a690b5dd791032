"""Train `vit-mini` with each remedy alone, and print what it gains on test images. Finished runs are passed over.

python -m benchmarks.remedies.each DATA WORK
"""

import json
import random
from contextlib import nullcontext

import attnscope
from benchmarks.printing import table
from benchmarks.remedies import dropped, problems

SEED, EPOCHS, TRAIN, VAL = 0, 25, 320, 100
FOR_A_PLAIN_VIT = {
    "mimetic": {"mimetic": True},
    "conv stem": {"conv_stem": True},
    "conv stem, mimetic": {"conv_stem": True, "mimetic": True},
    "resnet": {"model": "resnet-mini"},
    "hybrid": {"model": "hybrid-mini"},
    "longer": {"epochs": 2 * EPOCHS},
    "lower rate": {"lr": 3e-4},
}
REGULARISERS = {
    "heavy": {"augment": "heavy"},
    "attention dropout": {"attention_dropout": 0.1},
    "adversarial": {"inside": dropped.adversarial()},
}
BASIC = {"basic": {"augment": "basic"}}
STARTS = {
    "overfitting": (("cifar", "fashion"), {"mimetic": True, "augment": "none"}, REGULARISERS | BASIC),
    "plain": (("cifar", "fashion", "parts"), {}, FOR_A_PLAIN_VIT | REGULARISERS),
    "high rate": (("fashion",), {"lr": 0.03}, {"lower rate": {"lr": 0.003}}),
    "unbalanced": (("rare_fashion",), {"mimetic": True, "balance": False}, {"balance": {"balance": True}}),
}
"""The problems, the settings that a run starts from, and the remedies."""


def tested(problem, seed, run, settings, data, work):
    folder = problems.write(problem, data, work, seed, TRAIN, VAL)
    if not (result := run / "result.json").exists():
        plain = {"model": "vit-mini", "epochs": EPOCHS, "size": 64 if problem == "parts" else 32}
        with (settings := plain | settings).pop("inside", nullcontext()):
            attnscope.train(folder / "images", out=run, seed=seed, probes=4, **settings)
        result.write_text(json.dumps(problems.tested(run / "best.pt", folder)))
    return json.loads(result.read_text())


def on_layers(run):
    """For the layer that memorised most, and for another at random."""
    found = attnscope.diagnose(run).memorisation
    named = (attnscope.open_run(run).memorisation().named or [max(found, key=found.get)])[0]
    layers = {"named": named, "random": random.Random(run.name).choice(sorted(found.keys() - {named}))}
    return {f"freeze {kind}": {"inside": dropped.frozen(layer)} for kind, layer in layers.items()} | {
        f"reset {kind}": {"inside": dropped.reset(run / "last.pt", layer)} for kind, layer in layers.items()
    }


def gains(start, problem, seed, data, work):
    _, settings, remedies = STARTS[start]
    home = work / "each" / start
    before = tested(problem, seed, plain := home / f"{problem}-{seed}-plain", settings, data, work)
    found = {"(the score before)": before}
    for name, changes in (remedies | (on_layers(plain) if start == "overfitting" else {})).items():
        found[name] = tested(problem, seed, home / f"{problem}-{seed}-{name}", settings | changes, data, work) - before
    return found


def main():
    data, work = problems.folders(__doc__)
    for start, (names, _, _) in STARTS.items():
        found = [gains(start, problem, SEED, data, work) for problem in names]
        table([start, *names], [[remedy, *(f"{100 * x[remedy]:z.1f}" for x in found)] for remedy in found[0]])


if __name__ == "__main__":
    main()
