"""Training the trials in rounds, after each of which the worse half is dropped."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from attnscope.engine.devices import transfer
from attnscope.errors import ModelError, first_line
from attnscope.improving import planning
from attnscope.progress import console, counting
from attnscope.schema.improvement import Improvement, Trial, TrialState
from attnscope.store.improvements import ImprovementFolder
from attnscope.store.reader import Run
from attnscope.training import command
from attnscope.training.dataset import TrainingImages
from attnscope.training.saving import TrainingState
from attnscope.training.session import Session, run_training

IN_THE_RACE = (TrialState.RUNNING, TrialState.FINISHED)
LONGER = (1.5, 4)
"""The time that is left goes to the best trial, if it buys this many times its epochs, and up to so many."""


class Race:
    """It writes `record` after every epoch, and goes on from whatever that holds."""

    def __init__(
        self,
        folder: ImprovementFolder,
        record: Improvement,
        images: TrainingImages,
        device: torch.device,
        deadline: float,
        progress: bool,
    ) -> None:
        self._folder, self._record, self._deadline, self._progress = folder, record, deadline, progress
        self._session, self._saved_at = Session(device, images=images), time.monotonic()
        self._tick: Callable[[int], None] = lambda seconds: None

    def _save(self, trial: Trial) -> None:
        seconds, self._saved_at = time.monotonic() - self._saved_at, time.monotonic()
        trial.seconds += seconds
        self._record.seconds += seconds
        self._folder.write(self._record)
        self._tick(round(self._record.seconds) - round(self._record.seconds - seconds))

    def _seconds_for(self, trial: Trial) -> float:
        """What is left, less what the best trial needs to finish."""
        best, left = self._record.ranked()[0], self._deadline - time.monotonic()
        is_waiting = best is not trial and best.state == TrialState.RUNNING
        return left - is_waiting * best.pace * (best.config.epochs - best.epoch)

    def _train(self, trial: Trial, until: int) -> None:
        def goes_on(state: TrainingState) -> bool:
            if state.epoch and math.isfinite(state.best[0]):
                trial.score, trial.loss = state.best[0], -state.best[1]
            trial.epoch = state.epoch
            self._save(trial)
            return state.epoch < until and (not state.epoch or self._seconds_for(trial) >= trial.pace)

        # Only the search for shortcuts can tell whether painting over one has worked.
        session = replace(self._session, goes_on=goes_on, ends_with_checks=bool(trial.config.blank))
        run_training(trial.config, self._folder.trials / trial.name, session)

    def _advance(self, trial: Trial, share: float) -> None:
        until, path = math.ceil(share * trial.config.epochs), self._folder.trials / trial.name
        if trial.epoch >= until and trial.epoch < trial.config.epochs:
            return
        has_time = self._seconds_for(trial) > trial.pace or not any(x.epoch for x in self._record.trials)
        try:
            if has_time and not (trial.epoch == until and Run(path).ending):
                self._train(trial, until)
        except (ModelError, RuntimeError) as error:
            if not isinstance(error, ModelError) and not transfer.is_out_of_memory(error):
                raise
            trial.state, trial.note = TrialState.FAILED, first_line(error)
        else:
            if trial.epoch == trial.config.epochs:
                trial.state = TrialState.FINISHED
            elif trial.epoch < until:
                trial.state = TrialState.DROPPED if trial.epoch else TrialState.SKIPPED
        self._save(trial)
        if self._progress and (trial.note or trial.score is not None):
            outcome = trial.note or f"{trial.score:.0%} after {trial.epoch} of {trial.config.epochs} epochs"
            console.print(f"{trial.name}: {outcome}")

    def _follow_up(self) -> None:
        trials, best = self._record.trials, self._record.ranked()[0]
        if best.state != TrialState.FINISHED or any(trial.follows for trial in trials):
            return
        epochs = min(int(self._seconds_for(best) / best.pace / 1.1), LONGER[1] * best.config.epochs)
        if epochs >= LONGER[0] * best.config.epochs:
            config = replace(best.config, epochs=epochs)
            trials.append(Trial(f"{best.name}-longer", config, command.of(config), follows=best.name))

    def _rounds(self) -> None:
        entrants = [x for x in self._record.trials if not x.follows and x.state != TrialState.SKIPPED]
        for share, count in zip(planning.ROUNDS, planning.survivors(len(entrants)), strict=True):
            left = [x for x in self._record.ranked() if x in entrants and x.state in IN_THE_RACE]
            for place, trial in enumerate(left):
                if trial.state == TrialState.RUNNING and place >= count:
                    trial.state = TrialState.DROPPED
            for trial in (x for x in left if x.state == TrialState.RUNNING):
                self._advance(trial, share)

    def run(self) -> None:
        with counting("Trials, in seconds", round(self._deadline - time.monotonic()), self._progress) as self._tick:
            self._rounds()
            self._follow_up()
            for trial in (x for x in self._record.trials if x.state == TrialState.RUNNING):
                self._advance(trial, 1)
