"""How the scores and the loss went over a run's steps, as rows for the terminal."""

import numpy as np

from attnscope.diagnosis.evidence import Evidence
from attnscope.reporting.summaries import Rows
from attnscope.schema.findings import Diagnosis

SPREAD = 6
"""So many steps, evenly spread, are shown beside those that stand out."""


def _cell(value: float, form: str) -> str:
    return format(value, form) if np.isfinite(value) else ""


def rows(evidence: Evidence, found: Diagnosis) -> Rows | None:
    """None for a run with one step, or with no gap to follow."""
    steps, losses = evidence.steps, evidence.steady_losses()
    if len(steps) < 2 or found.gap is None or not np.isfinite(losses).any():
        return None
    is_open_at_first = found.onset_step == steps[0]
    remarks = {
        "overfits already" if is_open_at_first else "begins to overfit": found.onset_step,
        "lowest held-out loss": steps[np.nanargmin(losses)],
        "best held-out score": found.best_step,
    }
    shown = {*steps[np.linspace(0, len(steps) - 1, SPREAD).round().astype(int)], *remarks.values()}
    cells = [
        [
            f"{step:.0f}",
            *(_cell(score, ".1%") for score in scores),
            _cell(loss, ".3f"),
            "; ".join(remark for remark, at in remarks.items() if at == step),
        ]
        for step, loss, *scores in zip(steps, losses, evidence.scores("train"), evidence.scores(), strict=True)
        if step in shown
    ]
    return ["Step", "Training score", "Held-out score", "Held-out loss", ""], cells
