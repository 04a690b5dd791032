"""One script against attnscope: does it get the script's own predictions, and the verdict that those imply?"""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import attnscope
from attnscope.cli import app

SAME = 0.98


def script(name):
    return import_module(f"benchmarks.parity.scripts.{name}")


def _balanced_accuracy(rows):
    true, predicted = np.array([row[1:] for row in rows]).T
    return np.mean([np.mean(predicted[true == label] == label) for label in np.unique(true)])


def fair_verdicts(truth):
    """By the documented thresholds on the script's own scores. Within two points of one, either side is fair."""
    train, held_out = (_balanced_accuracy(truth[split]) for split in ("train", "val"))
    learned = (1 + 1 / len({row[1] for row in truth["train"]})) / 2
    verdicts = set()
    for ours in (train - 0.02, train, min(train + 0.02, 1)):
        gap = ours - held_out
        is_overfitting = gap >= 0.10 or (gap >= 0.05 and 1 - held_out >= 5 * (1 - ours))
        verdicts.add("overfitting" if is_overfitting else "underfitting" if ours < learned else "healthy")
    return verdicts


def _agreement(predictions, truth, data):
    """The share of held-out images with the script's own prediction, by file or else in order."""
    rows = truth["val"]
    if predictions is None or len(predictions) != len(rows):
        return 0.0
    if predictions.files and rows[0][0] is not None:
        ours = {Path(file).resolve(): n for file, n in zip(predictions.files, predictions.predicted, strict=True)}
        return float(np.mean([ours.get((data / key).resolve()) == predicted for key, _, predicted in rows]))
    if predictions.labels.tolist() == [row[1] for row in rows]:
        return float(np.mean(predictions.predicted == [row[2] for row in rows]))
    # In another order, the two confusion matrices can still be compared.
    pairs = [
        list(zip(predictions.labels.tolist(), predictions.predicted.tolist(), strict=True)),
        [tuple(x[1:]) for x in rows],
    ]
    return sum(min(side.count(cell) for side in pairs) for cell in set(pairs[0])) / len(rows)


def outcome(path, truth, data):
    run = attnscope.open_run(path)
    found = attnscope.diagnose(run)
    is_withheld = found.verdict == "not_enough_data"
    return {
        "agreement": _agreement(run.predictions(), truth, data),
        "verdict": found.verdict,
        "is_wrong": not is_withheld and found.verdict not in fair_verdicts(truth),
        "names_flag": is_withheld and any(mark in found.findings[0].next_step for mark in ("--", "=")),
    }


def _captured(name, data, work, flags, label):
    out = work / "runs" / f"{name}-{label}"
    if not out.exists():
        result = CliRunner().invoke(
            app,
            ["capture", str(work / "out" / name / script(name).CHECKPOINT), str(data), "--out", str(out), *flags],
            catch_exceptions=False,
        )
        (out / "printed.txt").write_text(result.output)
    return out


def _trained(name, data, out, run):
    """The script's own results, with attnscope attached in the way that its kind allows."""
    module = script(name)
    if module.KIND == "lightning":
        from attnscope.training.lightning import RecorderCallback

        return module.main(data, out, callbacks=[RecorderCallback(run, quiet=True)])
    if module.KIND == "trainer":
        from attnscope.training.transformers import RecorderCallback

        return module.main(
            data, out, before_train=lambda trainer: trainer.add_callback(RecorderCallback(trainer, run, quiet=True))
        )
    if module.KIND == "checkpoint":
        return module.main(data, out)
    recorders = []

    def on_epoch(epoch, model, train, val):
        recorders[:] = recorders or [attnscope.Recorder(model, run, train, val, quiet=True)]
        recorders[0].record(epoch)

    truth = module.main(data, out, on_epoch=on_epoch)
    recorders[0].close()
    return truth


def check(name, work, data=None):
    """The outcome with no flag and, for a checkpoint, with the script's flags. What is in `work` is not made again."""
    module, out, run = script(name), work / "out" / name, work / "runs" / name
    data = data or work / "data" / module.DATA
    if not (out / "truth.json").exists() or (module.KIND != "checkpoint" and not run.exists()):
        out.mkdir(parents=True, exist_ok=True)
        (out / "truth.json").write_text(json.dumps(_trained(name, data, out, run)))
    truth = json.loads((out / "truth.json").read_text())
    if module.KIND != "checkpoint":
        return outcome(run, truth, data), None
    flags = module.flags(data) if hasattr(module, "flags") else module.FLAGS
    runs = (_captured(name, data, work, given, label) for given, label in (([], "bare"), (flags, "flags")))
    return tuple(outcome(path, truth, data) for path in runs)
