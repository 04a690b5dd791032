"""The checks that every kind of run ends with."""

from collections.abc import Mapping

from attnscope import memorisation, reliance
from attnscope.diagnosis import verdict
from attnscope.diagnosis.evidence import Evidence
from attnscope.engine.inputs.source import Source
from attnscope.store.reader import Run
from attnscope.store.writer import Writer
from attnscope.workflows import image_audit
from attnscope.workflows.job import Job

PASSES = 1000
"""About how many images they send through the model."""


def run_checks(job: Job, writer: Writer, sources: Mapping[str, Source], progress: bool) -> None:
    """For the run's last step, whose weights the job's model has. `sources` are whole splits, held-out images first."""
    if writer.info.train_config is None:  # `train` audits its images before it starts.
        writer.add_audit(image_audit.of_sources(sources, job.engine.task, job.engine.device, progress))
    run, step = Run(writer.folder.path), max(writer.entries)
    predictions = {split: found for split in sources if (found := run.predictions(step, split))}
    writer.add_reliance(step, reliance.measure(job.engine, sources, predictions, progress))
    evidence = Evidence.of(run, step)
    if evidence.train and evidence.held_out and verdict.by_scores(evidence).verdict == "overfitting":
        measured = memorisation.measure(job.engine, sources, evidence.train, evidence.held_out, progress)
        writer.add_memorisation(step, measured)
