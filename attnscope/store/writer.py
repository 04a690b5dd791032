"""The one way that anything is written to a run. It touches no file that is not the run's own."""

import itertools
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from attnscope.errors import RunError, holds_a_run, some
from attnscope.schema.audit import Audit
from attnscope.schema.capture import Capture
from attnscope.schema.image_table import Arrays
from attnscope.schema.manifest import Manifest
from attnscope.schema.memorisation import Memorisation
from attnscope.schema.predictions import Predictions
from attnscope.schema.reliance import Reliance
from attnscope.schema.run_info import RunInfo, RunKind
from attnscope.store import atomic, codec, hdf5, history, locks, log
from attnscope.store.folder import MEMORISATION, RELIANCE, SHARD_NAME, Folder, is_table, predictions_name, shard_name
from attnscope.store.steps import (
    SplitContents,
    StepEntry,
    StepSummary,
    logged_heads,
    metric_means,
    rounded,
    score_scalars,
)


def _checkpoint_files(folder: Folder, info: RunInfo) -> list[Path]:
    return [folder.best_checkpoint, folder.last_checkpoint, folder.held_out] if info.train_config else []


def stored_info(path: Path) -> RunInfo | None:
    """Of the run at `path`, if there is one."""
    if path.is_file():
        raise RunError(f"{path} is a file. A run needs a folder.")
    if not Folder(path).run_file.exists():
        return None
    try:
        return codec.read_info(Folder(path).run_file)
    except RunError as error:
        raise RunError(f"No run can be written to {path}: {error} Choose another folder.") from error


def require_room(path: Path, info: RunInfo, accepts_version_1: bool = False) -> None:
    """Refuse a folder that holds another run, or a file of someone else's under a name that this run needs."""
    folder, stored = Folder(path), stored_info(path)
    if stored is None:
        taken = [folder.log, folder.manifest, *folder.shared_by_steps(), *_checkpoint_files(folder, info)]
        taken += [step for step in folder.steps_home.glob("*") if step.name.removeprefix("-").isdecimal()]
        if names := [str(file.relative_to(path)) for file in taken if file.exists() or file.is_symlink()]:
            raise RunError(f"{path} already holds {some(names)}, which this run would replace. Choose another folder.")
    elif stored.identity is None:
        if not accepts_version_1 or (stored.kind, bool(stored.train_config)) != (info.kind, bool(info.train_config)):
            raise holds_a_run(path, "of an earlier attnscope")
    elif info.identity and (differences := info.identity.differences(stored.identity)):
        raise holds_a_run(path, f"with {some(differences, 3)}")


def refuse_a_whole_capture(path: Path) -> None:
    """One whose checks were interrupted may go on."""
    if Folder(path).steps() and not unfinished(path):
        raise holds_a_run(path)


def unfinished(path: Path) -> RunInfo | None:
    """What made the run at `path`, if it was stopped before its end."""
    try:
        info = stored_info(path)
    except RunError:
        return None
    return info if info and not locks.has_writer(path) and not history.read(Folder(path)).ending else None


def can_resume(path: Path, info: RunInfo) -> bool:
    """Whether `path` holds this very job, stopped before its end."""
    stored = unfinished(path)
    return bool(stored and stored.identity and info.identity and not info.identity.differences(stored.identity))


class Writer:
    """Holds a run's lock. A run is carried on only by a writer with the same identity.

    A run of version 1 has none that can be checked. With `accepts_version_1`, the caller does `adopt` or `set_aside`.
    """

    def __init__(self, path: Path, info: RunInfo, manifest: Manifest, accepts_version_1: bool = False) -> None:
        self.folder, self.info, self._manifest = Folder(path), info, manifest
        require_room(path, info, accepts_version_1)
        self._lock = locks.acquire(path)
        try:
            require_room(path, info, accepts_version_1)
            stored = stored_info(path)
            self.is_version_1 = stored is not None and stored.identity is None
            for home in (".", "images", "steps/*"):
                for draft in path.glob(f"{home}/.*{atomic.DRAFT_SUFFIX}"):
                    draft.unlink()
            if not self.is_version_1 and (stored is None or hdf5.defect(self.folder.manifest)):
                self.adopt()
            self._read_entries()
        except BaseException:
            self._lock.release()
            raise

    def adopt(self) -> None:
        """Make the folder this job's run."""
        hdf5.write(self.folder.run_file, {}, self.info)
        codec.write_manifest(self.folder.manifest, self._manifest)
        self.is_version_1 = False

    def _read_entries(self) -> None:
        """A log that lacks some of the steps is written again, and another run's steps are set aside."""
        found = history.read(self.folder)
        self.entries = found.entries
        if not found.is_log_whole:
            atomic.write(self.folder.log, *(log.encode(entry) for entry in found.entries.values() if entry.scalars))
        if found.foreign:
            with atomic.writing((place := self._new_place()).path):
                self._move_steps(found.foreign, place)

    def _new_place(self) -> Folder:
        """The first of earlier/N that is free, or that an interrupted writer left without a step."""
        numbered = (Folder(self.folder.earlier / str(number)) for number in itertools.count(1))
        return next(x for x in numbered if not x.path.exists() or (x.run_file.exists() and not x.steps_home.exists()))

    def _move_steps(self, steps: list[int], place: Folder) -> None:
        place.path.mkdir(parents=True, exist_ok=True)
        if set(self.folder.steps_home.iterdir()) == set(map(self.folder.step, steps)):
            self.folder.steps_home.rename(place.steps_home)  # at once, so that a kill cannot tear the run in two
            return
        place.steps_home.mkdir()
        for step in reversed(steps):
            self.folder.step(step).rename(place.step(step))

    def _copy_shared_files(self, place: Folder) -> None:
        for file in (self.folder.run_file, self.folder.manifest, *self.folder.shared_by_steps()):
            if file.exists():
                (copy := place.path / file.relative_to(self.folder.path)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)

    def _make_earlier_runs_whole(self) -> None:
        """Give what version 1 set aside its own copy of the files that it borrows, before those are replaced."""
        for old in map(Folder.at, sorted(self.folder.earlier.glob("*"))):
            if old.borrows_from and (steps := old.steps()):
                (whole := Folder(old.path)).steps_home.mkdir(exist_ok=True)
                log.append(whole.log, log.encode({"event": "branch", "from": steps[0]}))
                for step in steps:
                    old.step(step).rename(whole.step(step))
                self._copy_shared_files(whole)

    def set_aside(self, first: int | None = None) -> Path | None:
        """Move the steps from `first` on, or all, to a run of their own in earlier/N, and return where that is."""
        outdated = [step for step in self.entries if first is None or step >= first]
        is_all = len(outdated) == len(self.entries)
        if not outdated and not (first is None and self.is_version_1):
            return None
        place, stored = self._new_place(), [step for step in outdated if self.folder.step(step).exists()]
        own_files = list(filter(Path.exists, _checkpoint_files(self.folder, self.info))) if is_all else []
        with atomic.writing(place.path):
            self._make_earlier_runs_whole()
            if stored or own_files:
                self._copy_shared_files(place)
                branch = [] if is_all else [log.encode({"event": "branch", "from": outdated[0]})]
                atomic.write(place.log, *branch, self.folder.log.read_bytes() if self.folder.log.exists() else b"")
            for file in own_files:
                file.rename(place.path / file.name)
            if stored:
                self._move_steps(stored, place)
            self.entries = {step: entry for step, entry in self.entries.items() if step not in outdated}
            if is_all:
                for file in (self.folder.log, *self.folder.shared_by_steps()):
                    file.unlink(missing_ok=True)
                self.adopt()
            else:
                log.append(self.folder.log, log.encode({"event": "set_aside", "from": outdated[0]}))
        return place.path if stored or own_files else None

    def clear_unfinished(self, step: int) -> None:
        """Remove what an interrupted attempt at `step` left."""
        names = set(map(predictions_name, self.info.splits))
        with atomic.writing(self.folder.step(step)):
            for file in self.folder.step(step).glob("*.h5"):
                if SHARD_NAME.fullmatch(file.name) or file.name in names:
                    file.unlink()

    def _write_predictions(self, step: int, predictions: Mapping[str, Predictions]) -> list[str]:
        for split, found in predictions.items():
            codec.write_predictions(self.folder.step(step) / predictions_name(split), found, step)
        return list(map(predictions_name, predictions))

    def commit(
        self,
        splits: Mapping[str, tuple[Capture, SplitContents]],
        predictions: Mapping[str, Predictions],
        scalars: Mapping[str, float],
        weight_sample: np.ndarray,
    ) -> dict[str, float]:
        """Make a step exist, once its shards do, and return all its scalars. The first split is the held-out one.

        `predictions` are for the splits in which more images were scored than captured.
        """
        first, held_out = next(iter(splits.values()))
        files = self._write_predictions(first.step, predictions)
        means, table, contents = dict[str, float](), Arrays(), {}
        for split, (capture, listed) in splits.items():
            contents[split] = replace(listed, table=list(filter(is_table, capture.arrays)))
            table |= {f"{split}/{name}": capture.arrays[name] for name in contents[split].table}
            files += [shard_name(split, shard) for shard in range(len(listed.counts))]
            means |= metric_means(split, capture.arrays)
        scored = {split: found for split, (capture, _) in splits.items() if (found := capture.predictions)}
        for split, found in scored.items() if first.info.kind == RunKind.TRAINING else ():
            means |= {f"{split}/probe_loss": found.loss()} if found.is_sample else {}
        means |= score_scalars(scored | dict(predictions))
        means = {f"logged/{name}" if name in means else name: value for name, value in scalars.items()} | means
        logged = {name: rounded(value) for name, value in means.items()}
        previous = max(self.entries, default=None)
        ids = uuid.uuid4().hex[:12], "" if previous is None else self.entries[previous].id
        entry = StepEntry(first.step, logged, logged_heads(held_out), previous, *ids, files)
        summary = StepSummary(first.info, contents, entry)
        hdf5.write(self.folder.summary(entry.step), table | {"weight_sample": weight_sample}, summary)
        self.entries[entry.step] = entry
        log.append(self.folder.log, log.encode(entry))
        return means

    def add_predictions(self, step: int, predictions: Mapping[str, Predictions]) -> None:
        """For a step that exists, and that was scored on its probes alone. Its scores then rest on these."""
        if self._write_predictions(step, predictions):
            self._amend(step)

    def add_reliance(self, step: int, reliance: Reliance) -> None:
        hdf5.write(self.folder.step(step) / RELIANCE, {}, reliance)
        self._amend(step)

    def add_memorisation(self, step: int, memorisation: Memorisation) -> None:
        hdf5.write(self.folder.step(step) / MEMORISATION, {}, memorisation)
        self._amend(step)

    def add_audit(self, audit: Audit) -> None:
        hdf5.write(self.folder.audit, {}, audit)

    def _amend(self, step: int) -> None:
        self.entries[step] = history.entry_from_files(self.folder, step)
        log.append(self.folder.log, log.encode(self.entries[step], amended=True))

    def close(self, ending: log.Ending | None = None) -> None:
        """With an `ending`, the run is marked as finished."""
        try:
            if ending:
                ending = replace(ending, has_audit=self.folder.audit.exists())
                log.append(self.folder.log, log.encode(ending, event="finished"))
        finally:
            self._lock.release()
