"""A run's steps as the log and the steps' own files tell them together, and what is wrong with either."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise

from attnscope.errors import DamagedFile, some
from attnscope.schema.run_info import RunInfo
from attnscope.store import codec, hdf5, locks
from attnscope.store import log as logs
from attnscope.store.folder import CLOSING_FILES, SUMMARY, Folder, predictions_name, shard_name
from attnscope.store.steps import StepEntry, logged_heads, metric_means, rounded, score_scalars

OF_ANOTHER_RUN = "is of another run, and is left out"
VERIFIED_BYTES = 1 << 26
"""The checksums of this much of a run are verified when it is checked, the files that changed last first."""


@dataclass
class History:
    entries: dict[int, StepEntry]
    """Every step that the run is known to have had, in order. One that nothing tells of has no scalars."""
    ending: logs.Ending | None
    problems: list[DamagedFile] = field(default_factory=list)
    is_log_whole: bool = True
    foreign: list[int] = field(default_factory=list)
    """Steps in the folder that belong to another run."""


def _probably_before(step: int, steps: list[int]) -> int | None:
    """Version 1 did not say which step came before. Where nearly all are evenly spaced, a wider gap is a lost step."""
    gaps = [later - earlier for earlier, later in pairwise(steps)]
    return step - min(gaps) if step > steps[0] and gaps.count(min(gaps)) >= 0.7 * len(gaps) else None


def _follows(entry: StepEntry, entries: dict[int, StepEntry], foreign: list[int]) -> bool:
    """Whether a step that the log does not know was written after the step that it names as the one before."""
    before = entries.get(entry.previous) if entry.previous is not None else None
    if before is None:
        return entry.previous not in foreign and (
            entry.previous is not None or not entry.id or entry.step < min(entries, default=entry.step + 1)
        )
    return not (before.id and entry.id) or before.id == entry.previous_id


def entry_from_files(folder: Folder, step: int) -> StepEntry:
    """A step's entry, from its summary and its predictions."""
    summary = codec.read_summary(folder.summary(step))
    captures = {split: codec.read_capture(folder, step, split) for split in summary.splits}
    if summary.entry is None:
        means = {k: v for split, capture in captures.items() for k, v in metric_means(split, capture.arrays).items()}
        previous = step - 1 if summary.info.train_config and step else _probably_before(step, folder.steps())
        heads = logged_heads(next(iter(summary.splits.values())))
        return StepEntry(step, {name: rounded(mean) for name, mean in means.items()}, heads, previous)
    # A Recorder adds the predictions on all images when it closes, after the summary is written.
    added = [split for split in captures if (folder.step(step) / predictions_name(split)).exists()]
    predictions = {split: found for split, capture in captures.items() if (found := capture.predictions)}
    for split in added:
        predictions[split] = codec.read_predictions(folder.step(step) / predictions_name(split), summary.info)[1]
    scalars = summary.entry.scalars | {name: rounded(value) for name, value in score_scalars(predictions).items()}
    closing = [name for name in CLOSING_FILES if (folder.step(step) / name).exists()]
    files = sorted({*summary.entry.files, *map(predictions_name, added), *closing})
    return replace(summary.entry, scalars=scalars, files=files)


def _log_problem(folder: Folder, log: logs.Log, unlogged: list[int]) -> str:
    lacks = f"lacks step{'s' if len(unlogged) > 1 else ''} {some(list(map(str, unlogged)))}"
    if not folder.log.exists():
        cause = "is missing"
    elif log.bad_lines:
        cause = "is damaged: some of its lines have changed since they were written"
    elif log.is_cut:
        cause = f"is cut short and {lacks}" if unlogged else "is cut short"
    else:
        cause = lacks
    return cause + ("; the curves are read from the steps' own files instead" if unlogged else "")


def read(folder: Folder) -> History:
    # The log is read first. A step's summary is written before its line, so no line is then ahead of the steps.
    problems, log = [], logs.Log()
    try:
        log = logs.read(folder.log) if folder.log.exists() else log
    except DamagedFile as problem:
        problems.append(problem)
    steps, entries = folder.steps(), dict(log.entries)
    foreign: list[int] = []
    for step in [step for step in steps if step not in entries]:
        try:
            entry = entry_from_files(folder, step)
        except DamagedFile as problem:
            entry = StepEntry(step)
            problems.append(problem)
        if _follows(entry, entries, foreign):
            entries[step] = entry
        else:
            foreign.append(step)
            problems.append(DamagedFile(folder.step(step), OF_ANOTHER_RUN))
    steps = [step for step in steps if step not in foreign]
    unlogged = [step for step in steps if step not in log.entries]
    lost = {entry.previous for entry in entries.values() if entry.previous is not None} - entries.keys()
    entries |= {step: StepEntry(step) for step in lost}
    last = max(entries, default=None)
    if last is not None and last not in steps and not entries[last].files and not log.ending:
        del entries[last]  # Version 1 wrote the line first, and was stopped before the summary.

    is_log_whole = not (unlogged or log.bad_lines or log.is_cut)
    was_interrupted = unlogged == steps[-1:] and not (log.ending or log.bad_lines or log.is_cut)
    was_interrupted &= folder.log.exists()
    if not is_log_whole and not was_interrupted and not locks.has_writer(folder.path):
        problems.append(DamagedFile(folder.log, _log_problem(folder, log, unlogged)))
    start = steps[0] if folder.borrows_from and steps else log.branch_start
    for step in sorted(entries.keys() - set(steps)):
        if start is None or step >= start:
            problems.append(
                DamagedFile(folder.summary(step) if folder.step(step).exists() else folder.step(step), "is missing")
            )
    return History(dict(sorted(entries.items())), log.ending, problems, is_log_whole, foreign)


@lru_cache(maxsize=1 << 14)
def _defect(path: str, verify_checksum: bool, stamp: tuple[int, int, int]) -> str:
    """`stamp` only makes a changed file miss the cache."""
    return hdf5.defect(path, verify_checksum)


def _shard_names(folder: Folder, steps: list[int]) -> list[str]:
    """The shards that every step has, and the images too."""
    for step in reversed(steps):
        with suppress(DamagedFile):
            splits = codec.read_summary(folder.summary(step)).splits
            return [shard_name(split, n) for split, contents in splits.items() for n in range(len(contents.counts))]
    return []


def damaged_files(folder: Folder, history: History, info: RunInfo) -> dict[int | None, list[DamagedFile]]:
    """By step, and under None those that belong to no step."""
    steps, home = [step for step in folder.steps() if step not in history.foreign], str(folder.steps_home)
    shards = _shard_names(folder, steps)
    shared = [
        folder.run_file,
        *(folder.images / name for name in shards),
        *([folder.manifest] if info.identity and steps else []),
    ]
    shared += [folder.held_out] if info.train_config and len(steps) > 1 else []
    shared += [folder.audit] if history.ending and history.ending.has_audit else []
    owners: dict[str, int | None] = dict.fromkeys(map(str, shared))
    for step in steps:
        names = history.entries.get(step, StepEntry(step)).files or shards
        owners |= {f"{home}{os.sep}{step:08d}{os.sep}{os.path.basename(name)}": step for name in (SUMMARY, *names)}  # noqa: PTH119
    stamps = dict.fromkeys(owners, (0, 0, 0))
    for path in owners:
        with suppress(OSError, ValueError):
            status = os.stat(path)  # noqa: PTH116 (a run has thousands of files, and pathlib is slow)
            stamps[path] = (status.st_mtime_ns, status.st_size, status.st_ctime_ns)
    found: dict[int | None, list[DamagedFile]] = {}
    allowance = VERIFIED_BYTES
    for path in sorted(stamps, key=stamps.__getitem__, reverse=True):
        size = stamps[path][1]
        is_verified = size <= allowance
        allowance -= size if is_verified else 0
        if cause := _defect(path, is_verified, stamps[path]):
            found.setdefault(owners[path], []).append(DamagedFile(path, cause))
    return found
