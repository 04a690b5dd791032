"""Runs side by side, and whether their difference is more than noise."""

import os
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from attnscope.diagnosis import verdict
from attnscope.diagnosis.evidence import Evidence
from attnscope.errors import InputError
from attnscope.metrics import outputs
from attnscope.metrics.intervals import difference, mean_interval
from attnscope.records import file_key
from attnscope.store import files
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


def _scored(run: Run, evidence: Evidence) -> tuple[int | None, np.ndarray | None, np.ndarray, list[Any]]:
    """The best step, and its logits, labels and image names: on all held-out images if the run has them."""
    if run.folder.held_out.exists():
        with files.read(run.folder.held_out) as file:
            logits, labels, names = (file.dataset(name)[:] for name in ("logits", "labels", "files"))
            return file.about()["step"], logits, labels, [file_key(os.fsdecode(name)) for name in names]
    best = verdict.best_step(evidence)
    capture = run.load(best)
    names = capture.image_keys()
    return best, None if capture.logits is None else np.asarray(capture.logits), capture.labels, names


def _row(run: Run) -> tuple[dict[str, Any], dict[Any, bool]]:
    evidence = Evidence.of(run)
    judged, (best, logits, labels, names) = verdict.judge(evidence), _scored(run, evidence)
    facts: dict[str, Any] = next((line for line in reversed(run.lines()) if line.get("event") == "finished"), {})
    method, checkpoint = next(iter(evidence.main.maps), None), run.path / "best.pt"
    row = {"model": run.info["model"], "best_step": best, "verdict": judged.verdict, "gap": judged.gap, "map": method}
    row |= {f"{kind}_stability": evidence.curve(f"{method}.{kind}_stability")[-1] for kind in ("view", "neighbour")}
    row |= {
        "parameters": evidence.info["parameters"],
        "checkpoint_mb": checkpoint.stat().st_size / 1e6 if checkpoint.exists() else None,
        "seconds": facts.get("seconds"),
        "peak_mb": facts["peak_bytes"] / 1e6 if facts.get("peak_bytes") else None,
        "latency_ms": facts.get("latency_ms"),
    }
    if logits is None or not (known := labels >= 0).any():
        return row, {}
    chances, labels = np.nan_to_num(outputs.log_probabilities(logits[known]), nan=-1e9), labels[known]
    correct = chances.argmax(1) == labels
    accuracy = mean_interval(correct)
    row |= dict(zip(("accuracy", "accuracy_low", "accuracy_high", "images"), accuracy, strict=True))
    row["balanced_accuracy"] = outputs.balanced_accuracy(correct, labels)
    row["average_precision"] = outputs.macro_average_precision(chances, labels)
    return row, dict(zip((name for name, kept in zip(names, known, strict=True) if kept), correct, strict=True))


def _remark(first: str, second: str, results: dict[str, dict[Any, bool]]) -> str:
    ours, theirs = results[first], results[second]
    if ours.keys() == theirs.keys():
        from scipy.special import bdtr

        wins, losses = (sum(a[key] and not b[key] for key in a) for a, b in ((ours, theirs), (theirs, ours)))
        gap, p = (wins - losses) / len(ours), min(2 * bdtr(min(wins, losses), wins + losses, 0.5), 1)
        is_clear, test = p < 0.05, f"McNemar's exact test on the same {len(ours):,} images, p = {p:.2g}"
    else:
        apart = difference(*(mean_interval(np.array(list(side.values()))) for side in (ours, theirs)))
        gap, is_clear, test = (apart.mean, apart.low > 0 or apart.high < 0, "on different images, by the 95% interval")
    ahead, behind = (first, second) if gap >= 0 else (second, first)
    judgement = "more than noise" if is_clear else "within noise"
    return f"{ahead} is {100 * abs(gap):.1f} points more accurate than {behind}: {judgement} ({test})."


def compare(*runs: Run | str | os.PathLike[str]) -> Comparison:
    """Accuracy is taken at each run's best step. Noise means that of the images, not of the training seed."""
    opened = [open_run(run) for run in runs]
    if len({run.path.resolve() for run in opened}) < max(len(opened), 2):
        raise InputError("A comparison needs two or more different runs.")
    is_ambiguous = len({run.path.resolve().name for run in opened}) < len(opened)
    rows = {str(run.path) if is_ambiguous else run.path.resolve().name: _row(run) for run in opened}
    results = {name: correct for name, (_, correct) in rows.items() if correct}
    remarks = [_remark(first, second, results) for first, second in combinations(results, 2)]
    return Comparison(pd.DataFrame([row for row, _ in rows.values()], index=list(rows)), remarks)
