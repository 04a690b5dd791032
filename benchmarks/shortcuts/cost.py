"""Time the search for shortcuts beside 30 epochs of a plain loop, on models that it trains as the study does.

python -m benchmarks.shortcuts.cost DATA WORK
"""

import statistics
import tempfile
from unittest import mock

import torch
import torch.nn.functional as F
from torch.utils.data import TensorDataset

import attnscope
from attnscope import reliance
from benchmarks.printing import table
from benchmarks.shortcuts import design, run
from benchmarks.timing import seconds

TIMED_STEPS, ROUNDS = 10, 3


def searching(model, splits):
    """The seconds that a Recorder spends on it."""
    times, measure = [], reliance.measure

    def timed(*arguments):
        found = []
        times.append(seconds(lambda: found.append(measure(*arguments))))
        return found[0]

    with (
        mock.patch.object(reliance, "measure", timed),
        tempfile.TemporaryDirectory() as folder,
        attnscope.Recorder(model, folder, *(TensorDataset(*split) for split in splits), quiet=True) as recorder,
    ):
        recorder.record(1)
    return times[0]


def training_an_image(model, x, y):
    optimiser = torch.optim.AdamW(model.parameters(), 0)

    def steps():
        for _ in range(TIMED_STEPS):
            F.cross_entropy(model.train()(x[: run.BATCH]), y[: run.BATCH]).backward()
            optimiser.step()
            optimiser.zero_grad()

    return seconds(steps) / (TIMED_STEPS * run.BATCH)


def main():
    data, work, _ = run.options(__doc__)
    rows = []
    for problem in ("cells", "parts"):
        for name in (*design.SMALL[:2], *design.PRETRAINED):
            setting = design.Setting("development", problem, name, 64)
            splits = [run.split(setting, data, split) for split in ("train", "val")]
            model, shares = run.build(setting, classes := len(splits[0][1].unique())), []
            run.train_once(setting, data, work)
            for _ in range(ROUNDS):
                model.load_state_dict(torch.load(work / f"{setting.name}.pt"))
                shares.append(searching(model, splits) / (30 * training_an_image(model, *splits[0])))
            images = statistics.median(shares)
            rows.append([name, str(classes), f"{images / 400:.1%}", f"{images / 2000:.1%}"])
    table(["model", "classes", "of 30 epochs on 400 images", "on 2,000"], rows)


if __name__ == "__main__":
    main()
