"""What `improve` tried, and what came of it."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from attnscope.intervals import Estimate
from attnscope.schema.train_config import TrainConfig


class TrialState(StrEnum):
    RUNNING = "running"
    """Or waiting for its turn."""
    DROPPED = "dropped"
    FINISHED = "finished"
    FAILED = "failed"
    SKIPPED = "skipped"
    """For lack of time."""


@dataclass
class Trial:
    """One remedy. Its run is FOLDER/trials/NAME."""

    name: str
    config: TrainConfig
    command: str = ""
    """The call of `attnscope train` that gives the same weights."""
    follows: str = ""
    """The trial that it trains for longer, in the time that the others left."""
    state: TrialState = TrialState.RUNNING
    epoch: int = 0
    """How many it has had."""
    seconds: float = 0.0
    score: float | None = None
    """Its best so far, on the images that choose."""
    loss: float | None = None
    note: str = ""

    @property
    def pace(self) -> float:
        """Seconds for an epoch, or 0 before the first."""
        return self.seconds / self.epoch if self.epoch else 0.0

    @property
    def merit(self) -> tuple[float, float]:
        return (-math.inf, -math.inf) if self.score is None or self.loss is None else (self.score, -self.loss)


@dataclass
class Improvement:
    """Half of the run's held-out images choose the winner. The other half only report its gain."""

    run: str
    """The folder of the run that is to be improved."""
    identity: str
    """A digest of that run and of the options, which a call must share to resume."""
    score_name: str
    choosing_images: int
    reporting_images: int
    to_beat: float
    """The run's score on the images that choose."""
    before: Estimate
    """Its score on those that report."""
    trials: list[Trial] = field(default_factory=list)
    seconds: float = 0.0
    """Of all calls together."""
    winner: str | None = None
    """The name of the trial that best.pt comes from. None if nothing helped."""
    after: Estimate | None = None
    """The best trial's score on the images that report."""
    gain: Estimate | None = None
    summary: str = ""
    """Empty until all is done."""
    notes: list[str] = field(default_factory=list)
    checkpoint: str = ""
    """The path of best.pt, in what `improve` returns."""

    def ranked(self) -> list[Trial]:
        """The best first."""
        return sorted(self.trials, key=lambda trial: trial.merit, reverse=True)

    @property
    def command(self) -> str | None:
        """That made the winner."""
        return next((trial.command for trial in self.trials if trial.name == self.winner), None)
