"""Give each trained model to a Recorder, and print how often its verdict is `shortcut`.

python -m benchmarks.shortcuts.score DATA WORK [--part development|test]
"""

import json
import shutil

import pandas as pd
import torch
from torch.utils.data import TensorDataset

import attnscope
from benchmarks.printing import share, table
from benchmarks.shortcuts import run
from benchmarks.shortcuts.cues import KINDS

CHEATS = 0.15
"""A model that loses this much balanced accuracy without its cue."""


def describe(setting, data, work):
    truth, folder = json.loads((work / f"{setting.name}.json").read_text()), work / setting.name
    train, held_out = (run.split(setting, data, name) for name in ("train", "val"))
    model = run.build(setting, len(train[1].unique()))
    model.load_state_dict(torch.load(work / f"{setting.name}.pt"))
    shutil.rmtree(folder, ignore_errors=True)
    with attnscope.Recorder(model, folder, TensorDataset(*train), TensorDataset(*held_out), quiet=True) as recorder:
        recorder.record(1)
    assert not recorder.failures, recorder.failures
    found, loss = attnscope.diagnose(folder), truth["with"] - truth["without"]
    names = [finding.name for finding in found.findings]
    return vars(setting) | {
        "name": setting.name,
        "truth": "honest" if not setting.cue else "cheats" if loss >= CHEATS else "loses less",
        "loss": loss,
        "swapped": truth["swapped"],
        "was_tested": attnscope.open_run(folder).reliance().score is not None,
        "is_called_out": found.verdict == "shortcut",
        "is_asked_about": "relies_on" in names,
        "on_border": "on_border" in names,
    }


def main():
    data, work, settings = run.options(__doc__)
    models = pd.DataFrame([describe(setting, data, work) for setting in settings])
    models.to_csv(work / "scores.csv", index=False)
    rows = [
        [
            part,
            truth,
            share(x.is_called_out),
            str(x.is_asked_about.sum()),
            str(x.was_tested.sum()),
            str(x.on_border.sum()),
        ]
        for (part, truth), x in models.groupby(["part", "truth"])
    ]
    table(["part", "truth", "called out", "asked about", "better than chance", "on_border finding"], rows)
    cheats = models[models.truth == "cheats"]
    for name, keys in (("cue", cheats.cue.replace(KINDS)), ("problem", cheats.problem)):
        table([name, "called out"], [[key, share(x.is_called_out)] for key, x in cheats.groupby(keys, sort=False)])
    wrong = models[(models.truth != "loses less") & (models.is_called_out != (models.truth == "cheats"))]
    print(wrong[["name", "truth", "loss", "swapped", "is_asked_about"]].round(2).to_string())


if __name__ == "__main__":
    main()
