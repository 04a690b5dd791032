"""A folder of checkpoints as one run, with a step for each."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from attnscope.data import ids
from attnscope.engine import guard
from attnscope.errors import ModelError, holds_a_run
from attnscope.models import architectures, loading
from attnscope.models.checkpoint_folders import Found
from attnscope.models.loaded import Request
from attnscope.progress import counting
from attnscope.schema.run_info import RunIdentity, RunInfo
from attnscope.schema.train_config import PROBES
from attnscope.store import writer as writing
from attnscope.store.folder import default_place
from attnscope.store.log import Ending
from attnscope.store.reader import Run
from attnscope.workflows import labelling, tracker
from attnscope.workflows.job import JobOptions
from attnscope.workflows.preparing import Prepared
from attnscope.workflows.probes import follow

EARLIER_TRAINING_IMAGES = 500
"""Before the last checkpoint, the training score rests on this many images."""
SETTINGS = ("methods", "full_attention", "target", "faithfulness", "precision")


def _put_weights(prepared: Prepared, path: Path, last: Path, request: Request) -> None:
    model = prepared.loaded.model
    is_stock = path.is_file() and not request.arch and architectures.is_known(prepared.loaded.name)
    other = loading.load(path, replace(request, arch=prepared.loaded.name) if is_stock else request).model
    try:
        model.load_state_dict(other.state_dict())
    except RuntimeError as error:
        raise ModelError(
            f"{path} is of another architecture than {last.name}. Give the folder of one training."
        ) from error


def _place(out: Path | None, info: RunInfo) -> Path:
    path = out or default_place(f"{info.model}-{info.data}", lambda path: writing.can_resume(path, info))
    if writing.stored_info(path) and Run(path).state == "finished":
        raise holds_a_run(path)
    return path


def replay(
    found: Found,
    prepared: Prepared,
    request: Request,
    options: JobOptions,
    out: Path | None,
    progress: bool,
    before_checks: Callable[[Run], object],
) -> Run:
    """`prepared` is of the last checkpoint, on which the preprocessing and the class order are the clearest."""
    loaded, last = prepared.loaded, max(found.by_step)
    source = replace(prepared.source, manifest=ids.identified(prepared.source.manifest))
    splits = {name: follow(part, PROBES) for name, part in source.by_split().items()}
    with guard.borrowed(loaded.model):
        engine = options.engine(loaded.model, source.first(), source.manifest)
        task, choice = labelling.find_task(
            engine, source.manifest, prepared.hints, source.by_split().get("train", source)
        )
    settings = {
        "checkpoints": {step: ids.of_path(path) for step, path in found.by_step.items()},
        "options": {name: getattr(options, name) for name in SETTINGS} | {"batch_size": None},
        "preprocessing": asdict(loaded.preprocess),
        "class_order": dict(task.class_order),
        "masks": ids.of_regions(source.manifest),
    } | options.focus_settings()
    info = replace(
        tracker.described(prepared.info.choosing("classes", choice), splits),
        identity=RunIdentity(loaded.name, source.manifest.digest(), settings),
        planned=last,
        checkpoints=found.names,
    )
    info = replace(info, skipped=found.skipped | info.skipped)
    writer = writing.Writer(_place(out, info), info, source.manifest)
    try:
        tracking = tracker.Tracker(loaded.model, writer, splits, options, task, quiet=True)
        left = {step: path for step, path in found.by_step.items() if step not in writer.entries}
        with counting("Checkpoints", len(left), progress) as tick:
            for step, path in left.items():
                _put_weights(prepared, path, found.by_step[last], request)
                limits = tracking.final_limits | (
                    {} if step == last or "train" not in splits else {"train": EARLIER_TRAINING_IMAGES}
                )
                with tracking.job(len(source)) as job:
                    tracking.record(job, step, {}, tracking.predict(job, limits))
                tick(1)
        before_checks(Run(writer.folder.path))
        tracking.run_checks(progress=progress)
        writer.close(Ending())
    finally:
        writer.close()
    return Run(writer.folder.path)
