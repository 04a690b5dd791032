"""From a run to a verdict, an attention pattern and findings. It returns data and never prints."""

import os

from attnscope.diagnosis import advice, faults, pattern, verdict
from attnscope.diagnosis.evidence import Evidence
from attnscope.records import Diagnosis
from attnscope.store.reader import Run, open_run


def assess(evidence: Evidence, latency_ms: float | None = None, gpu_hours: float | None = None) -> Diagnosis:
    judged = verdict.judge(evidence)
    overall, heads, forecast = (pattern.overall(evidence), pattern.by_head(evidence), pattern.forecast(evidence))
    findings = [*judged.findings, *pattern.findings(evidence, judged.verdict, overall, forecast)]
    findings += filter(None, (check(evidence) for check in faults.CHECKS))
    return Diagnosis(
        verdict=judged.verdict,
        summary=" ".join(filter(None, (judged.summary, pattern.sentence(overall)))),
        pattern=overall,
        gap=judged.gap,
        gap_interval=judged.gap_interval,
        onset_step=judged.onset_step,
        best_step=judged.best_step,
        heads=heads,
        forecast=forecast,
        findings=findings,
        advice=advice.choose_model(evidence, latency_ms, gpu_hours),
    )


def diagnose(
    run: Run | str | os.PathLike[str], latency_ms: float | None = None, gpu_hours: float | None = None
) -> Diagnosis:
    """Judge a run at its last step. The budgets, for one image and for training, shape the advice."""
    return assess(Evidence.of(open_run(run)), latency_ms, gpu_hours)
