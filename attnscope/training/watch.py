"""Diagnosing a run while it is recorded, and saying each finding once."""

from pathlib import Path

import numpy as np

from attnscope.diagnosis import assess
from attnscope.diagnosis.evidence import Evidence
from attnscope.progress import console
from attnscope.records import Capture, Diagnosis
from attnscope.store.reader import Run

PATIENCE = 3
"""Records without a lower held-out loss, after which an overfitting run may stop."""
# True of nearly every run's first epochs, so they are left for `diagnose`.
NOT_NEWS = {"underfitting", "possible_gap", "scattered", "on_background", "on_border", "majority_class"}


class Watch:
    def __init__(self, path: Path, quiet: bool) -> None:
        curves = Run(path).curves()
        self._rows = {int(step): {k: v[n] for k, v in curves.items()} for n, step in enumerate(curves["step"])}
        self._quiet, self._said = quiet, set(NOT_NEWS)
        self.diagnosis: Diagnosis | None = None
        self.should_stop = False

    def update(self, step: int, scalars: dict[str, float], captures: dict[str, Capture]) -> None:
        self._rows = {earlier: row for earlier, row in self._rows.items() if earlier < step}
        self._rows[step] = scalars | {"step": step}
        curves = {name: np.array([row.get(name, np.nan) for row in self._rows.values()]) for name in self._rows[step]}
        self.diagnosis = found = assess(Evidence(curves, captures))
        is_stale = found.best_step is not None and (curves["step"] > found.best_step).sum() >= PATIENCE
        self.should_stop = found.verdict == "diverged" or (found.verdict == "overfitting" and bool(is_stale))
        for finding in found.findings:
            if finding.name not in self._said and not self._quiet:
                self._said.add(finding.name)
                console.print(
                    f"attnscope, step {step}. {finding.title}: {finding.message} {finding.next_step}", style="yellow"
                )
