"""Each layer's pattern, locality and memorisation, as rows for the terminal and the report."""

from collections import Counter

import numpy as np

from attnscope.diagnosis import locality, memorised
from attnscope.diagnosis.evidence import Evidence
from attnscope.reporting.summaries import Rows
from attnscope.schema.findings import Diagnosis
from attnscope.schema.memorisation import Memorisation
from attnscope.store.reader import Run


def _by_head(values: np.ndarray) -> str:
    return " ".join(f"{value:z.2f}" for value in values) if np.isfinite(values).any() else ""


def of_heads(run: Run, evidence: Evidence, found: Diagnosis) -> Rows | None:
    """A column that has nothing to show is left out."""
    if not (names := list(found.heads)):
        return None
    now, start = evidence.main.head_means("locality"), {}
    with run.noting_damage():
        if evidence.main.step > 0 and 0 in run.steps:
            start = run.load(0, evidence.split).head_means("locality")
    tallies = {name: Counter(heads).most_common() for name, heads in found.heads.items()}
    pretrained = zip(names, locality.of_pretrained(len(names)), strict=True)
    columns = {
        "Heads": {name: ", ".join(f"{count} {kind}" for kind, count in tally) for name, tally in tallies.items()},
        "Locality, by head": {name: _by_head(heads) for name, heads in now.items()},
        "At step 0": {name: _by_head(heads) for name, heads in start.items()},
        "Pretrained ViT": {name: f"{value:.2f}" for name, value in pretrained if _by_head(now[name])},
    }
    shown = {title: cells for title, cells in columns.items() if any(cells.values())}
    return ["Layer", *shown], [[name, *(cells.get(name, "") for cells in shown.values())] for name in names]


def of_memorisation(found: Memorisation | None) -> Rows | None:
    if not found or not found.layers:
        return None
    layer, heads = ("Frozen layer", "By head") if found.is_of_attention else ("Frozen stage", "")
    rows = [
        [
            name,
            *(f"{100 * lost:z.0f}" for lost in (frozen.train_lost, frozen.held_out_lost)),
            memorised.points(frozen.memorisation),
            " ".join(f"{100 * head.memorisation.mean:z.0f}" for head in found.heads.get(name, ())),
        ]
        for name, frozen in found.layers.items()
    ]
    return [layer, "Points lost in training", "Held out", "Memorisation (95% interval)", heads], rows


def tables(run: Run, evidence: Evidence, found: Diagnosis) -> list[Rows]:
    return list(filter(None, (of_memorisation(evidence.memorisation), of_heads(run, evidence, found))))
