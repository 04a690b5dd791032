"""Give each trained model to a Recorder, and print how often its verdict is `shortcut`.

python -m benchmarks.shortcuts.score DATA WORK [--part development|earlier|spent|test]
"""

import json
import shutil

import pandas as pd
import torch
from torch.utils.data import TensorDataset

import attnscope
from benchmarks.printing import share, table
from benchmarks.shortcuts import run
from benchmarks.shortcuts.design import KINDS

CHEATS = 0.15
"""A model that loses this much balanced accuracy without its cue."""


def _loss(setting, work):
    truth = json.loads((work / f"{setting.name}.json").read_text())
    return truth["with"] - truth["without"]


def describe(setting, data, work):
    folder = work / setting.name
    train, held_out = (run.split(setting, data, name) for name in ("train", "val"))
    model = run.build(setting, len(train[1].unique()))
    model.load_state_dict(torch.load(work / f"{setting.name}.pt"))
    shutil.rmtree(folder, ignore_errors=True)
    sets = TensorDataset(*train), TensorDataset(*held_out)
    with attnscope.Recorder(model, folder, *sets, probes=8, quiet=True) as recorder:
        recorder.record(1)
    assert not recorder.failures, recorder.failures
    found = attnscope.diagnose(folder)
    names = [finding.name for finding in found.findings]
    return vars(setting) | {
        "name": setting.name,
        "truth": "cheats" if setting.cue else "honest",
        "loss": _loss(setting, work),
        "was_tested": attnscope.open_run(folder).reliance().score is not None,
        "is_called_out": found.verdict == "shortcut",
        "is_asked_about": "relies_on" in names,
        "on_border": "on_border" in names,
    }


def main():
    data, work, settings = run.options(__doc__)
    judged = [setting for setting in settings if not setting.cue or _loss(setting, work) >= CHEATS]
    print(f"{len(settings) - len(judged)} of {len(settings)} models lose too little without their cue to be judged.\n")
    models = pd.DataFrame([describe(setting, data, work) for setting in judged])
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
    wrong = models[models.is_called_out != (models.truth == "cheats")]
    print(wrong[["name", "truth", "loss", "is_asked_about"]].round(2).to_string())


if __name__ == "__main__":
    main()
