"""Opening a run."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from attnscope import random_state
from attnscope.errors import DamagedFile, DamageWarning, RunError, some
from attnscope.schema.audit import Audit
from attnscope.schema.capture import Capture
from attnscope.schema.display import ShownInNotebooks
from attnscope.schema.manifest import SPLITS, Manifest
from attnscope.schema.memorisation import Memorisation
from attnscope.schema.predictions import Predictions
from attnscope.schema.reliance import Reliance
from attnscope.schema.run_info import RunInfo
from attnscope.store import codec, history, locks
from attnscope.store.folder import MEMORISATION, RELIANCE, Folder, predictions_name
from attnscope.store.log import Ending
from attnscope.store.steps import curves

if TYPE_CHECKING:
    import pandas as pd


class Run(ShownInNotebooks):
    """A run folder. It may still be growing: `steps` and `history` always tell its present state."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, Folder.at(path)
        self.damaged: dict[str, str] = {}
        """The files that were found damaged or missing so far, each with a sentence that says so."""
        self._history: tuple[object, history.History] | None = None
        self.info = self._read_info()
        if not self.info.outputs and (steps := self.folder.steps()):  # A Recorder learns its task at its first step.
            with suppress(DamagedFile):
                self.info = codec.read_summary(self.folder.summary(steps[-1])).info

    def _read_info(self) -> RunInfo:
        try:
            return codec.read_info(self.folder.run_file)
        except DamagedFile as problem:
            for step in reversed(self.folder.steps()):  # Every summary holds a copy.
                with suppress(DamagedFile):
                    info = codec.read_summary(self.folder.summary(step)).info
                    self._note(problem)
                    return info
            raise

    def _note(self, problem: DamagedFile) -> None:
        if problem.path not in self.damaged:
            self.damaged[problem.path] = str(problem)
            warnings.warn(str(problem), DamageWarning, stacklevel=3)

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        """End the block at the first damaged file, and add that to `damaged` where it would be raised."""
        try:
            yield
        except DamagedFile as problem:
            self._note(problem)

    @property
    def steps(self) -> list[int]:
        return sorted(set(self.folder.steps()) - set(self._cached_history().foreign))

    @property
    def splits(self) -> list[str]:
        """Held-out images first."""
        return [split for split in SPLITS if split in self.info.splits]

    @property
    def ending(self) -> Ending | None:
        """How long the run took and the like, if it finished."""
        return self.read_history().ending

    @property
    def state(self) -> str:
        """One of "live", "finished" and "stopped"."""
        return "live" if locks.has_writer(self.path) else "finished" if self.ending else "stopped"

    def _cached_history(self) -> history.History:
        """The files are read again only when they change."""
        stamp: object = self.folder.steps()
        with suppress(OSError):
            status = self.folder.log.stat()
            stamp = (stamp, status.st_size, status.st_mtime_ns)
        if self._history is None or self._history[0] != stamp:
            self._history = (stamp, history.read(self.folder))
        return self._history[1]

    def read_history(self) -> history.History:
        """Every step's entry. What is wrong with the log goes into `damaged`."""
        for problem in (found := self._cached_history()).problems:
            self._note(problem)
        return found

    def whole_steps(self) -> list[int]:
        """The steps none of whose files is damaged. All damage that is found on the way goes into `damaged`."""
        steps = self.steps
        found = history.damaged_files(self.folder, self.read_history(), self.info)
        for problems in found.values():
            for problem in problems:
                self._note(problem)
        return [step for step in steps if step not in found]

    def curves(self) -> dict[str, np.ndarray]:
        """[step], by name: "step", the user's scalars, and each metric as SPLIT/METRIC. NaN where it is not known."""
        return curves(self.read_history().entries)

    @random_state.preserved()
    def history(self) -> "pd.DataFrame":
        """`curves` as a table."""
        import pandas as pd

        return pd.DataFrame(self.curves()).set_index("step")

    def head_paths(self) -> dict[int, dict[str, np.ndarray]]:
        """By step and metric, the mean on held-out images of every head, layer after layer."""
        return {
            step: {name: np.array(values, float) for name, values in entry.heads.items()}
            for step, entry in self.read_history().entries.items()
            if entry.heads
        }

    def manifest(self) -> Manifest:
        """Every image of the run, with its id, target and split."""
        if self.info.identity is None:
            raise RunError(f"{self.path} is of format version 1, which keeps no manifest.")
        return codec.read_manifest(self.folder.manifest)

    def working_folder(self) -> Path:
        """Where the relative paths of the run's images start from. Version 1 did not keep it."""
        return codec.read_working_folder(self.folder.manifest) if self.info.identity else Path()

    def load(self, step: int | None = None, split: str | None = None) -> Capture:
        """The maps and metrics of `split` at `step`: by default the held-out images, and the last whole step."""
        steps = self.steps
        if not steps:
            self.read_history()
            raise RunError(" ".join([f"{self.path} holds no finished step yet.", *self.damaged.values()]))
        if split is not None and split not in self.splits:
            raise RunError(f"{self.path} has no split '{split}', only {some(self.splits)}.")
        if step is not None and step not in steps:
            raise RunError(f"{self.path} has no step {step}. Its steps run from {steps[0]} to {steps[-1]}.")
        *earlier, first = reversed([step] if step is not None else self.whole_steps() or steps)
        for candidate in earlier:
            with self.noting_damage():
                return self._load(candidate, split or self.splits[0])
        return self._load(first, split or self.splits[0])

    def _load(self, step: int, split: str) -> Capture:
        entry = self._cached_history().entries.get(step)
        return codec.read_capture(self.folder, step, split, entry.id if entry else "")

    def predictions(self, step: int | None = None, split: str | None = None) -> Predictions | None:
        """The model's answer on every image of `split` that was scored at `step`, with the defaults of `load`.

        That is often more images than have maps. None for a model with no head.
        """
        return self.predictions_for(self.load(step, split))

    def predictions_for(self, capture: Capture) -> Predictions | None:
        """`predictions` at the step and in the split of a `capture` that is loaded already."""
        entry, name = self.read_history().entries.get(capture.step), predictions_name(capture.split)
        if entry and name in entry.files:
            return codec.read_predictions(self.folder.step(capture.step) / name, capture.info)[1]
        return capture.predictions

    def checkpoint_predictions(self) -> tuple[int, Predictions] | None:
        """The step of `best.pt` and its answers on all held-out images, where `train` made the run."""
        with self.noting_damage():
            if self.info.train_config and self.folder.held_out.exists():
                return codec.read_predictions(self.folder.held_out, self.info)
        return None

    def _closing_record[T](self, step: int | None, name: str, kind: type[T]) -> T | None:
        entries = self.read_history().entries
        entry = entries.get(max(entries, default=0) if step is None else step)
        return codec.read_record(self.folder.step(entry.step) / name, kind) if entry and name in entry.files else None

    def reliance(self, step: int | None = None) -> Reliance | None:
        """What the model relies on, where that was measured at `step`, by default the last."""
        return self._closing_record(step, RELIANCE, Reliance)

    def memorisation(self, step: int | None = None) -> Memorisation | None:
        """What freezing attention costs, where that was measured at `step`, by default the last."""
        return self._closing_record(step, MEMORISATION, Memorisation)

    def audit(self) -> Audit | None:
        """The duplicates, leaks and give-aways among all the run's images. None until they have been sought."""
        with self.noting_damage():
            if self.folder.audit.exists():
                return codec.read_record(self.folder.audit, Audit)
            if self.info.identity is None:
                return codec.read_audit_of_version_1(self.folder.run_file)
        return None

    def subject(self) -> list[str]:
        """The cues that were declared to be the subject, and so no shortcut."""
        with self.noting_damage():
            if self.folder.subject.exists():
                return codec.read_subject(self.folder.subject)
        return []

    def __repr__(self) -> str:
        return f"<Run {self.path}: {len(self.steps)} steps, splits {self.splits}>"


def open_run(path: "str | os.PathLike[str] | Run") -> Run:
    """Open the run folder at `path`, finished or still being written. A `Run` is returned as it is."""
    if isinstance(path, Run):
        return path
    folder = Path(path).expanduser()
    if not folder.exists():
        raise RunError(f"{folder} does not exist.")
    if not Folder.at(folder).is_run():
        raise RunError(f"{folder} is not a run: it has no run.h5. Make one with attnscope capture or train.")
    return Run(folder)
