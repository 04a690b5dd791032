"""From a run to a verdict, an attention pattern and findings. It returns data and never prints."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from attnscope import random_state
from attnscope.diagnosis import advice, checks, data_checks, locality, memorised, pattern, verdict
from attnscope.diagnosis.evidence import Evidence
from attnscope.schema.findings import Diagnosis, Finding
from attnscope.schema.run_info import RunKind
from attnscope.store.reader import Run, open_run


def assess(evidence: Evidence, guard: Callable[[], AbstractContextManager[object]] = nullcontext) -> Diagnosis:
    """Each check runs inside `guard()`, which may note a damaged file and let the others go on."""
    judged = verdict.judge(evidence)
    overall, forecast = pattern.overall(evidence), pattern.forecast(evidence)
    findings = [*judged.findings, *pattern.findings(evidence, judged.verdict, overall, forecast)]
    findings += locality.findings(evidence, judged.verdict)
    for check in (*checks.CHECKS, *data_checks.CHECKS):
        with guard():
            findings += filter(None, [check(evidence)])
    untested = evidence.reliance.omission if evidence.reliance else ""
    return replace(
        judged,
        summary=" ".join(filter(None, (judged.summary, untested, pattern.sentence(overall)))),
        pattern=overall,
        heads=pattern.by_head(evidence),
        forecast=forecast,
        findings=findings,
        advice=advice.choose_model(evidence),
        step=evidence.main.step,
        best_checkpoint=evidence.best_checkpoint(),
        sample_size=evidence.sample_size(),
        memorisation=memorised.by_layer(evidence.memorisation),
        notes=[*memorised.sentences(evidence.memorisation), *locality.sentences(evidence)],
    )


def whole_evidence(run: Run, step: int | None = None) -> Evidence:
    """At the last whole step up to `step`."""
    steps = [whole for whole in run.whole_steps() if step is None or whole <= step]
    for candidate in reversed(steps):
        with run.noting_damage():
            return Evidence.of(run, candidate)
    return Evidence.of(run, step)


def _unless_cut_short(found: Diagnosis, run: Run, evidence: Evidence) -> Diagnosis:
    """A model that cheats has no gap, so a capture that was stopped before its checks cannot call one healthy."""
    is_capture = evidence.info.kind == RunKind.CAPTURE or evidence.info.checkpoints
    is_unchecked = is_capture and evidence.info.identity and evidence.reliance is None
    if found.verdict != "healthy" or not is_unchecked or run.state != "stopped":
        return found
    message = "The capture was stopped before it sought shortcuts."
    finding = Finding("not_enough_data", message, 0, 1, "Give the same capture command again, which resumes.")
    summary = f"No verdict. {message} {found.summary}"
    return replace(found, verdict="not_enough_data", summary=summary, findings=[finding, *found.findings])


def assess_run(run: Run, evidence: Evidence, step: int | None = None) -> Diagnosis:
    """`assess`, with what is damaged in `run`. `step` is the one that was wanted, by default the last."""
    found = _unless_cut_short(assess(evidence, run.noting_damage), run, evidence)
    if not run.damaged:
        return found
    wanted = int(run.curves()["step"][-1]) if step is None else step
    fallback = f"Step {wanted} is damaged, so this is the verdict at step {found.step}, the last whole one. "
    files = tuple(message.removeprefix(f"{run.path}{os.sep}") for message in run.damaged.values())
    message = f"Files of this run that are damaged or missing: {len(files)}. No figure rests on what they lost."
    damage = Finding("damaged_files", message, len(files), 1, "Copy the run again from where it was made.", files)
    summary = fallback + found.summary if wanted != found.step else found.summary
    return replace(found, summary=summary, findings=[*found.findings, damage])


@random_state.preserved()
def diagnose(
    run: Run | str | os.PathLike[str], latency_ms: float | None = None, gpu_hours: float | None = None
) -> Diagnosis:
    """Judge a run at its last whole step.

    Args:
        run: A run, or its folder.
        latency_ms: Your budget for one image, which shapes the advice.
        gpu_hours: Your budget for training, which shapes the advice.
    """
    opened = open_run(run)
    evidence = whole_evidence(opened)
    return replace(assess_run(opened, evidence), advice=advice.choose_model(evidence, latency_ms, gpu_hours))
