"""The folder that `improve` fills."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from attnscope.errors import InputError, RunError
from attnscope.schema.improvement import Improvement
from attnscope.store import atomic


@dataclass(frozen=True)
class ImprovementFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "improve.json"

    @property
    def split(self) -> Path:
        """The list that all trials read. Its `val` images choose the winner, and its `test` images report."""
        return self.path / "split.csv"

    @property
    def best_checkpoint(self) -> Path:
        return self.path / "best.pt"

    @property
    def trials(self) -> Path:
        """Each is a run in here, under its name."""
        return self.path / "trials"

    def read(self) -> Improvement | None:
        """None where `improve` has not begun."""
        if not self.record.is_file():
            return None
        try:
            found = msgspec.json.decode(self.record.read_bytes(), type=Improvement)
        except (OSError, msgspec.DecodeError, InputError) as error:
            raise RunError(f"{self.record} is damaged, or was not written by attnscope improve: {error}") from error
        if not all(trial.name.replace("-", "").isalnum() for trial in found.trials):
            raise RunError(f"{self.record} is damaged: a trial's name is no plain folder name.")
        return found

    def write(self, improvement: Improvement) -> None:
        atomic.write(self.record, msgspec.json.format(msgspec.json.encode(improvement)))
