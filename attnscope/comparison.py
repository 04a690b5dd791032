"""Runs side by side, and whether their difference is more than noise."""

import os
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from attnscope import random_state
from attnscope.data import matching
from attnscope.diagnosis import verdict, whole_evidence
from attnscope.diagnosis.evidence import Evidence
from attnscope.errors import InputError
from attnscope.intervals import difference, mean_interval
from attnscope.metrics.classification import macro_average_precision
from attnscope.schema.capture import Capture
from attnscope.schema.predictions import Predictions
from attnscope.store.log import Ending
from attnscope.store.reader import Run, open_run

ROWS = {
    "model": ("Model", "{}"),
    "accuracy": ("Held-out accuracy", "{:.1%}"),
    "images": ("Held-out images", "{:,}"),
    "balanced_accuracy": ("Balanced accuracy", "{:.1%}"),
    "average_precision": ("Macro average precision", "{:.3f}"),
    "best_step": ("Scored at step", "{}"),
    "verdict": ("Verdict at the end", "{}"),
    "gap": ("Gap at the end", "{:+.1%}"),
    "map": ("Map", "{}"),
    "view_stability": ("Stability across views", "{:.2f}"),
    "neighbour_stability": ("Stability across neighbours", "{:.2f}"),
    "parameters": ("Parameters", "{:,}"),
    "checkpoint_mb": ("Checkpoint", "{:.1f} MB"),
    "seconds": ("Training time", "{:,.0f} s"),
    "peak_mb": ("Peak memory", "{:,.0f} MB"),
    "latency_ms": ("Latency, one image", "{:.2f} ms"),
    "exported_ms": ("Latency, ONNX Runtime", "{:.2f} ms"),
}


@dataclass(frozen=True)
class Comparison:
    """Some runs in one table, with a remark on each pair."""

    table: pd.DataFrame
    """One row for each run, in numbers."""
    remarks: list[str]

    def readable(self) -> pd.DataFrame:
        """One column for each run, in words and units."""

        def cell(row: dict[Any, Any], key: str) -> str:
            if pd.isna(value := row[key]):
                return "–"
            text = ROWS[key][1].format(int(value) if key in ("images", "best_step", "parameters") else value)
            has_interval = key == "accuracy" and not pd.isna(row["accuracy_low"])
            return text + (f" ({row['accuracy_low']:.1%} to {row['accuracy_high']:.1%})" if has_interval else "")

        shown = [key for key in ROWS if key in self.table and self.table[key].notna().any()]
        columns = {name: [cell(row, key) for key in shown] for name, row in self.table.to_dict("index").items()}
        return pd.DataFrame(columns, index=[ROWS[key][0] for key in shown])

    def _repr_html_(self) -> str:
        return self.readable().to_html() + pd.DataFrame(self.remarks).to_html(header=False, index=False)


@dataclass(frozen=True)
class _Scored:
    """A run at its best step."""

    run: Run
    row: dict[str, Any]
    capture: Capture
    predictions: Predictions | None


def _best_predictions(run: Run, evidence: Evidence) -> tuple[int | None, Predictions | None]:
    if checkpoint := run.checkpoint_predictions():
        return checkpoint
    if (best := evidence.best_step()) in run.steps:
        with run.noting_damage():
            return best, run.predictions(best)
    return evidence.main.step if len(evidence.steps) > 1 else None, evidence.predictions.get(evidence.split)


def _scored(run: Run) -> _Scored:
    evidence, ending = whole_evidence(run), run.ending or Ending()
    judged, (best, predictions) = verdict.judge(evidence), _best_predictions(run, evidence)
    method, checkpoint = evidence.main.primary_method, run.folder.best_checkpoint
    row = {"model": run.info.model, "best_step": best, "verdict": judged.verdict, "gap": judged.gap, "map": method}
    row |= {f"{kind}_stability": evidence.curve(f"{method}.{kind}_stability")[-1] for kind in ("view", "neighbour")}
    row |= {
        "parameters": evidence.info.parameters,
        "checkpoint_mb": checkpoint.stat().st_size / 1e6 if run.info.train_config and checkpoint.exists() else None,
        "seconds": ending.seconds,
        "peak_mb": ending.peak_bytes / 1e6 if ending.peak_bytes else None,
        "latency_ms": ending.latency_ms,
    }
    if predictions is None or not (known := predictions.counted).any():
        return _Scored(run, row, evidence.main, None)
    accuracy = mean_interval(predictions.metrics["correct"][known])
    row |= dict(zip(("accuracy", "accuracy_low", "accuracy_high", "images"), accuracy, strict=True))
    row["balanced_accuracy"] = predictions.score().mean
    with run.noting_damage():
        chances = np.nan_to_num(predictions.task.strength(np.asarray(predictions.logits)[known]))
        row["average_precision"] = macro_average_precision(chances, predictions.labels[known])
    return _Scored(run, row, evidence.main, predictions)


def _remark(names: tuple[str, str], first: _Scored, second: _Scored) -> str:
    assert first.predictions and second.predictions
    is_one_set = False
    with first.run.noting_damage():
        is_one_set = matching.are_one_data_set(first.capture, second.capture)
    pairs = matching.shared_rows(first.predictions, second.predictions, is_one_set)
    ours, theirs = first.predictions.metrics["correct"], second.predictions.metrics["correct"]
    pairs = pairs[np.isfinite(ours[pairs[:, 0]] + theirs[pairs[:, 1]])]
    if len(pairs) == first.row["images"] == second.row["images"]:
        from scipy.special import bdtr

        lead = ours[pairs[:, 0]] - theirs[pairs[:, 1]]
        wins, losses = int((lead > 0).sum()), int((lead < 0).sum())
        gap, p = (wins - losses) / len(pairs), min(2 * bdtr(min(wins, losses), wins + losses, 0.5), 1)
        is_clear, test = p < 0.05, f"McNemar's exact test on the same {len(pairs):,} images, p = {p:.2g}"
    else:
        apart = difference(mean_interval(ours), mean_interval(theirs))
        gap, is_clear, test = (apart.mean, apart.low > 0 or apart.high < 0, "on different images, by the 95% interval")
    ahead, behind = names if gap >= 0 else reversed(names)
    judgement = "more than noise" if is_clear else "within noise"
    return f"{ahead} is {100 * abs(gap):.1f} points more accurate than {behind}: {judgement} ({test})."


@random_state.preserved()
def compare(*runs: Run | str | os.PathLike[str]) -> Comparison:
    """Put two or more `runs`, or their folders, side by side, each at its best step.

    Noise means that of the images, not of the training seed.
    """
    opened = [open_run(run) for run in runs]
    if len({run.path.resolve() for run in opened}) < max(len(opened), 2):
        raise InputError("A comparison needs two or more different runs.")
    names = [run.path.resolve().name for run in opened]
    is_ambiguous = len(set(names)) < len(names) or any(map(str.isdecimal, names))
    scored = {str(run.path) if is_ambiguous else name: _scored(run) for name, run in zip(names, opened, strict=True)}
    labelled = [name for name, result in scored.items() if result.predictions]
    remarks = [_remark((a, b), scored[a], scored[b]) for a, b in combinations(labelled, 2)]
    remarks += [f"{name} has damaged files, and is shown without them." for name, x in scored.items() if x.run.damaged]
    return Comparison(pd.DataFrame([result.row for result in scored.values()], index=list(scored)), remarks)
