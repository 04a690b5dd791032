"""Runs side by side, and whether their difference is more than noise."""

import os
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from attnscope import random_state
from attnscope.data import matching, split_names
from attnscope.diagnosis import evaluation, verdict, whole_evidence
from attnscope.diagnosis.evaluation import Evaluation
from attnscope.diagnosis.evidence import Evidence
from attnscope.diagnosis.overfitting import SMALL_GAP
from attnscope.errors import DamagedFile, InputError, some
from attnscope.intervals import paired_p_value
from attnscope.metrics import region_matching
from attnscope.metrics.regions import RegionScores, corrected
from attnscope.schema.findings import Diagnosis
from attnscope.schema.manifest import HELD_OUT
from attnscope.schema.predictions import Predictions
from attnscope.store.log import Ending
from attnscope.store.reader import Run, open_run
from attnscope.tasks.classification import MultiClass

ROWS = {
    "model": ("Model", "{}"),
    "data": ("Data", "{}"),
    "task": ("Task", "{}"),
    "classes": ("Classes", "{}"),
    "size": ("Input size", "{}"),
    "masks": ("Masks", "{}"),
    "scored_on": ("Scored on", "{}"),
    "best_step": ("Scored at step", "{:.0f}"),
    "balanced_accuracy": ("Balanced accuracy", "{:.1%}"),
    "r2": ("Explained variance (R²)", "{:.1%}"),
    "accuracy": ("Accuracy", "{:.1%}"),
    "average_precision": ("Macro average precision", "{:.3f}"),
    "error": ("Mean absolute error", "{:.3g}"),
    "verdict": ("Verdict at the end", "{}"),
    "gap": ("Gap at the end", "{:+.1%}"),
    "map": ("Map", "{}"),
    "view_stability": ("Stability across views", "{:.2f}"),
    "neighbour_stability": ("Stability across neighbours", "{:.2f}"),
    "region_map": ("Map scored against the regions", "{}"),
    "region_images": ("Images with a region, in common", "{:,.0f}"),
    "region_share": ("Share on the region, above chance", "{:z.2f}"),
    "region_peak": ("Peak on the region, above chance", "{:z.2f}"),
    "parameters": ("Parameters", "{:,.0f}"),
    "checkpoint_mb": ("Checkpoint", "{:.1f} MB"),
    "seconds": ("Training time", "{:,.0f} s"),
    "peak_mb": ("Peak memory", "{:,.0f} MB"),
    "latency_ms": ("Latency, one image", "{:.2f} ms"),
    "exported_ms": ("Latency, ONNX Runtime", "{:.2f} ms"),
}
FEWEST_SHARED = 20
ALPHA = 0.05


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
            text = ROWS[key][1].format(value.replace("_", " ") if key == "verdict" else value)
            low, high = row.get(f"{key}_low"), row.get(f"{key}_high")
            return text if pd.isna(low) else f"{text} ({ROWS[key][1].format(low)} to {ROWS[key][1].format(high)})"

        shown = [key for key in ROWS if key in self.table and self.table[key].notna().any()]
        columns = {name: [cell(row, key) for key in shown] for name, row in self.table.to_dict("index").items()}
        return pd.DataFrame(columns, index=[ROWS[key][0] for key in shown])

    def _repr_html_(self) -> str:
        return self.readable().to_html() + pd.DataFrame(self.remarks).to_html(header=False, index=False)


@dataclass(frozen=True)
class _Entrant:
    name: str
    run: Run
    evidence: Evidence
    judged: Diagnosis
    best: Evaluation | None

    @classmethod
    def of(cls, name: str, run: Run) -> "_Entrant":
        evidence = whole_evidence(run)
        return cls(name, run, evidence, verdict.judge(evidence), evaluation.of_run(run, evidence))

    @property
    def is_held_out(self) -> bool:
        """A capture of one folder is, if the folder is named so."""
        is_named_so = self.evidence.split == "all" and split_names.kind(self.evidence.info.data) not in (None, "train")
        return self.evidence.split in HELD_OUT or is_named_so

    def _scores(self, best: Evaluation) -> dict[str, Any]:
        count, is_sample = best.score.images, best.predictions.is_sample
        kind = (
            "held-out images" if self.is_held_out else "training images" if self.evidence.split == "train" else "images"
        )
        row = {"images": count, "scored_on": f"{'a sample of ' if is_sample else ''}{count:,} {kind}"}
        row["best_step"] = best.step if len(self.evidence.steps) > 1 else None
        key = best.predictions.task.score_key
        # Probes hold every class alike, so their plain accuracy is not the split's.
        for name, estimate in (
            ("balanced_accuracy" if key == "accuracy" else key, best.score),
            ("accuracy", None if is_sample else best.accuracy),
        ):
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (), strict=False))
        return row | {"average_precision": best.average_precision, "error": best.error and best.error.mean}

    def scored_on_regions(self) -> region_matching.ScoredRun | None:
        """At the best step."""
        capture = self.evidence.main
        if self.best and self.best.step in self.run.whole_steps():
            capture = self.run.load(self.best.step, self.evidence.split)
        if (scores := RegionScores.of(capture)) is None:
            return None
        regions = {}
        with self.run.noting_damage():
            regions = {sample.id: sample.region for sample in self.run.manifest()} if self.run.info.identity else {}
        return region_matching.ScoredRun(self.name, capture, scores, regions)

    def row(self) -> dict[str, Any]:
        info, method, ending = self.evidence.info, self.evidence.main.primary_method, self.run.ending or Ending()
        checkpoint = self.run.folder.best_checkpoint
        row = {
            "model": info.model,
            "data": info.data or None,
            "task": info.task_name if info.outputs else None,
            "classes": some(info.classes, 3) or (info.task.class_count and str(info.task.class_count)) or None,
            "size": "×".join(map(str, info.preprocess.size)),
            "masks": "yes" if "masks" in self.evidence.main.arrays else "no",
            "best_step": None,
            "verdict": self.judged.verdict,
            "gap": self.judged.gap,
            "map": method,
            "view_stability": self.evidence.curve(f"{method}.view_stability")[-1],
            "neighbour_stability": self.evidence.curve(f"{method}.neighbour_stability")[-1],
            "parameters": info.parameters,
            "checkpoint_mb": checkpoint.stat().st_size / 1e6 if info.train_config and checkpoint.exists() else None,
            "seconds": ending.seconds,
            "peak_mb": ending.peak_bytes / 1e6 if ending.peak_bytes else None,
            "latency_ms": ending.latency_ms,
        }
        return row | (self._scores(self.best) if self.best else {})


def _have_same_labels(ours: Predictions, theirs: Predictions) -> bool:
    """Two models may number the same classes differently."""
    if ours.labels.shape != theirs.labels.shape:
        return False
    if not isinstance(ours.task, MultiClass):
        return np.allclose(ours.labels, theirs.labels, equal_nan=True)
    pairs = set(zip(ours.labels.tolist(), theirs.labels.tolist(), strict=True))
    return len(pairs) == len(set(ours.labels.tolist())) == len(set(theirs.labels.tolist()))


def _on_shared_images(first: _Entrant, second: _Entrant) -> tuple[Predictions, Predictions] | str:
    """Both runs' answers on the images that were held out for both, or why they cannot be ranked."""
    for entrant in (first, second):
        if entrant.best is None:
            return f"{entrant.name} has no predictions on labelled images"
        if not entrant.is_held_out:
            return f"the images of {entrant.name} are not known to be held out (capture with --splits val if they are)"
    assert first.best and second.best
    ours, theirs = first.best.predictions, second.best.predictions
    is_one_kind = isinstance(ours.task, type(theirs.task)) or isinstance(theirs.task, type(ours.task))
    if not is_one_kind or ours.task.class_count != theirs.task.class_count:
        return "they have different tasks or classes"
    is_one_set = False
    with first.run.noting_damage():
        is_one_set = matching.are_one_data_set(first.evidence.main, second.evidence.main)
    pairs = matching.shared_rows(ours, theirs, is_one_set)
    here, there = pairs.T
    are_counted = ours.counted[here] & theirs.counted[there]
    pairs = pairs[are_counted]
    if len(pairs) < min(FEWEST_SHARED, max(ours.counted.sum(), theirs.counted.sum())):
        return f"{len(pairs) or 'no'} images were held out for both"
    ours, theirs = ours.take(pairs[:, 0]), theirs.take(pairs[:, 1])
    return (ours, theirs) if _have_same_labels(ours, theirs) else "they give their images different labels"


def _no_cure(first: _Entrant, second: _Entrant, winner: _Entrant | None) -> str:
    for narrow, wide in ((first, second), (second, first)):
        gaps = (narrow.judged.gap, wide.judged.gap)
        if gaps[0] is not None and gaps[1] is not None and gaps[1] - gaps[0] >= SMALL_GAP and winner is not narrow:
            fall = wide.evidence.scores("train")[-1] - narrow.evidence.scores("train")[-1]
            if fall >= SMALL_GAP:
                lower = f"its training score is {100 * fall:.0f} points lower"
                return f" {narrow.name} has the smaller gap, but that is no cure: {lower}."
    return ""


def _against_noise(p: float, count: int, images: str) -> str:
    return f"{'more than' if p < ALPHA else 'within'} noise (on the same {count:,} {images}, p = {p:.2g})"


def _remark(first: _Entrant, second: _Entrant) -> str:
    if isinstance(shared := _on_shared_images(first, second), str):
        return f"{first.name} and {second.name} are not ranked: {shared}."
    ours, theirs = (np.nan_to_num(x.task.contributions(x.answers), nan=-np.inf) for x in shared)
    lead, score = float(ours.sum() - theirs.sum()), shared[0].task.score_name
    if not np.isfinite(lead):
        return f"{first.name} and {second.name} are not ranked: an output is not finite."
    p = paired_p_value(ours - theirs)
    test = _against_noise(p, len(ours), "held-out images")
    ahead, behind = (first, second) if lead > 0 else (second, first)
    if round(100 * lead, 1) == 0:
        remark = f"{first.name} and {second.name} are level in {score}, {test}."
    else:
        remark = f"{ahead.name} is {100 * abs(lead):.1f} points ahead of {behind.name} in {score}: {test}."
    return remark + _no_cure(first, second, ahead if p < ALPHA else None)


def _region_row(scores: RegionScores) -> dict[str, Any]:
    row: dict[str, Any] = {"region_map": scores.method, "region_images": len(scores.areas)}
    for name, estimate in (("region_share", scores.share()), ("region_peak", scores.peak())):
        row |= {name: estimate.mean, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return row


def _region_remark(scores: dict[str, RegionScores], names: tuple[str, str]) -> str:
    ahead, behind = sorted(names, key=lambda name: -scores[name].share().mean)
    leads = np.subtract(*(corrected(scores[name].shares, scores[name].areas) for name in (ahead, behind)))
    p, methods = paired_p_value(leads), (scores[ahead].method, scores[behind].method)
    lead = f"leads the {methods[1]} map of {behind} by {leads.mean():.2f}"
    if round(leads.mean(), 2) == 0:
        lead = f"is level with the {methods[1]} map of {behind}"
    caveat = " The kind of map may play a part." if methods[0] != methods[1] else ""
    test = _against_noise(p, len(leads), "images")
    return f"In share on the regions, the {methods[0]} map of {ahead} {lead}: {test}.{caveat}"


def _on_regions(entrants: list[_Entrant]) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """More of the table by run, for the runs that compare, and remarks."""
    scored = [found for entrant in entrants if (found := entrant.scored_on_regions())]
    if len(scored) == 1:
        return {}, [f"Only {scored[0].name} has regions, so the runs are not compared on them."]
    try:
        scores, reasons = region_matching.side_by_side(scored)
    except DamagedFile as problem:
        return {}, [f"The runs are not compared on the regions: {problem}"]
    remarks = [_region_remark(scores, names) for names in combinations(scores, 2)]
    return {name: _region_row(found) for name, found in scores.items()}, remarks + reasons


@random_state.preserved()
def compare(*runs: Run | str | os.PathLike[str]) -> Comparison:
    """Put two or more `runs`, or their folders, side by side, each at its best step.

    Two are ranked only if they have one task, and on the images that were held out for both. Noise means that of the
    images, not of the training seed. Scores against regions are shown for the runs that have a class map and the same
    regions, on the images that all of those scored.
    """
    opened = [open_run(run) for run in runs]
    if len({run.path.resolve() for run in opened}) < max(len(opened), 2):
        raise InputError("A comparison needs two or more different runs.")
    names = [run.path.resolve().name for run in opened]
    if len(set(names)) < len(names) or any(map(str.isdecimal, names)):
        names = [str(run.path) for run in opened]
    entrants = list(map(_Entrant.of, names, opened))
    remarks = [_remark(first, second) for first, second in combinations(entrants, 2)]
    on_regions, region_remarks = _on_regions(entrants)
    remarks += region_remarks
    remarks += [f"{x.name} has damaged files, and is shown without them." for x in entrants if x.run.damaged]
    return Comparison(pd.DataFrame([x.row() | on_regions.get(x.name, {}) for x in entrants], index=names), remarks)
