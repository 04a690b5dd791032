"""Diagnosing a run while it is recorded, and saying each finding once."""

from collections.abc import Mapping

import numpy as np

from attnscope.diagnosis import assess
from attnscope.diagnosis.evidence import Evidence
from attnscope.progress import console
from attnscope.schema.audit import Audit
from attnscope.schema.findings import Diagnosis
from attnscope.schema.predictions import like_for_like
from attnscope.store.steps import StepEntry, curves
from attnscope.workflows.step import RecordedStep

PATIENCE = 3
"""Records without a lower held-out loss, after which an overfitting run may stop."""


class LiveDiagnosis:
    def __init__(self, quiet: bool) -> None:
        self._quiet, self._said = quiet, set[str]()
        self._warnings: dict[str, str] = {}
        """The titles of the findings that were printed here, by name."""
        self.diagnosis: Diagnosis | None = None
        self.should_stop = False
        self._audit: Audit | None = None

    def note_audit(self, audit: Audit) -> None:
        """Of all the images. Its findings have been said already."""
        self._audit = audit
        self._said |= {finding.name for finding in audit.findings}

    def update(self, entries: Mapping[int, StepEntry], step: RecordedStep) -> None:
        evidence = Evidence(curves(entries), step.captures, like_for_like(step.predictions), audit=self._audit)
        verdict, losses = self.assess(evidence).verdict, np.nan_to_num(evidence.steady_losses(), nan=np.inf)
        is_stale = len(losses) - 1 - losses.argmin() >= PATIENCE
        self.should_stop = verdict == "diverged" or (verdict == "overfitting" and bool(is_stale))

    def assess(self, evidence: Evidence) -> Diagnosis:
        self.diagnosis = found = assess(evidence)
        for finding in found.findings:
            if finding.is_urgent and finding.name not in self._said and not self._quiet:
                self._said.add(finding.name)
                self._warnings[finding.name] = finding.title
                text = f"attnscope, step {found.step}. {finding.title}: {finding.message} {finding.next_step}"
                console.print(text, style="yellow")
        return found

    def conclude(self, evidence: Evidence) -> None:
        """At the run's end, when a warning about an earlier step must not be the last word."""
        found = self.assess(evidence)
        holding = {finding.name for finding in found.findings}
        if past := [title.lower() for name, title in self._warnings.items() if name not in holding]:
            text = f"attnscope, step {found.step}. No longer found: {', '.join(past)}. The verdict is {found.verdict}."
            console.print(text)
