"""What a diagnosis is made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from attnscope.schema.audit import Audit
from attnscope.schema.capture import Capture
from attnscope.schema.image_table import ImageTable
from attnscope.schema.manifest import HELD_OUT
from attnscope.schema.memorisation import Memorisation
from attnscope.schema.predictions import Predictions, like_for_like, merit
from attnscope.schema.reliance import Reliance
from attnscope.schema.run_info import RunInfo, RunKind
from attnscope.store.reader import Run


def _predictions_at(run: Run, step: int, split: str) -> Predictions | None:
    with run.noting_damage():
        return run.predictions(step, split) if step in run.steps else None
    return None


@dataclass(frozen=True)
class Evidence:
    """A run up to one step."""

    curves: dict[str, np.ndarray]
    captures: dict[str, Capture]
    """That step's maps by split, held-out images first."""
    predictions: dict[str, Predictions]
    """That step's answers by split. Empty for a model with no head."""
    checkpoint_step: int | None = None
    """The step of best.pt, where the run has one."""
    divergence: str | None = None
    """How training failed after this step, if it did."""
    reliance: Reliance | None = None
    """Measured only at the step that a run ends with."""
    subject: Sequence[str] = ()
    """The cues that the user declared to be no shortcut."""
    audit: Audit | None = None
    """Of all the images. `train` has it from the start, and other runs once they end."""
    memorisation: Memorisation | None = None
    """Measured only at the step that an overfitting run ends with."""
    predictions_at: Callable[[int, str], Predictions | None] = lambda step, split: None
    """The answers at an earlier step and in a split, where they can be read."""

    @classmethod
    def of(cls, run: Run, step: int | None = None) -> "Evidence":
        """By default at the last whole step."""
        step = run.load(step).step
        captures = {split: run.load(step, split) for split in run.splits}
        predictions = {split: found for split, x in captures.items() if (found := run.predictions_for(x))}
        curves, best = run.curves(), run.checkpoint_predictions()
        until = curves["step"] <= step
        checkpoint_step = best[0] if best and best[0] <= step else None
        divergence = run.ending.divergence if run.ending and until.all() else None
        curves = {name: values[until] for name, values in curves.items()}
        scored = like_for_like(predictions)
        evidence = cls(curves, captures, scored, checkpoint_step, divergence, run.reliance(step), run.subject())
        evidence = replace(evidence, audit=run.audit(), memorisation=run.memorisation(step))
        return replace(evidence, predictions_at=partial(_predictions_at, run))

    @property
    def split(self) -> str:
        """The held-out one, where there is one."""
        return next(iter(self.captures))

    @property
    def main(self) -> Capture:
        return self.captures[self.split]

    @property
    def info(self) -> RunInfo:
        return self.main.info

    @property
    def has_held_out(self) -> bool:
        return self.split in HELD_OUT

    @property
    def train(self) -> Predictions | None:
        return self.predictions.get("train")

    @property
    def held_out(self) -> Predictions | None:
        return self.predictions.get(self.split) if self.has_held_out else None

    @property
    def steps(self) -> np.ndarray:
        return self.curves["step"]

    @property
    def is_trained(self) -> np.ndarray:
        """[step]: a loop's step 0 comes before training, where a checkpoint's epoch 0 comes after some."""
        return (self.steps > 0) | (self.info.kind == RunKind.CAPTURE or bool(self.info.checkpoints))

    @property
    def is_untrained(self) -> bool:
        return len(self.steps) == 1 and not self.is_trained[0]

    def curve(self, metric: str, split: str | None = None) -> np.ndarray:
        """[step]: NaN where it is not known."""
        return self.curves.get(f"{split or self.split}/{metric}", np.full(len(self.steps), np.nan))

    def scores(self, split: str | None = None) -> np.ndarray:
        return self.curve(self.info.task.score_key, split)

    def steady_losses(self, split: str | None = None) -> np.ndarray:
        """[step]: the loss on the same images at every step, which are the probes if some steps scored more."""
        counts, on_probes = self.curve("images", split), self.curve("probe_loss", split)
        return on_probes if len(set(counts)) > 1 and not np.isnan(on_probes).all() else self.curve("loss", split)

    def best_step(self) -> int | None:
        """The trained step with the highest held-out score. None if a lost step may be that one.

        Once the last step is scored on all images, steps that were scored on a sample do not compete.
        """
        if self.checkpoint_step is not None:
            return self.checkpoint_step
        scores, losses = self.scores(), self.curve("loss")
        if not self.held_out or len(scores) < 2 or np.isnan(scores).any():
            return None
        competes = self.is_trained | ~self.is_trained.any()
        if not self.held_out.is_sample:
            competes &= ~(self.curve("images") <= len(self.main)) | (len(self.held_out) == len(self.main))
        merits = {int(self.steps[row]): merit(scores[row], losses[row]) for row in np.flatnonzero(competes).tolist()}
        return max(merits, key=merits.__getitem__)

    def sample_size(self) -> int | None:
        """The fewest images that a step was scored on, in a split that the last step has more of."""
        counts = (self.curve("images", split) for split in self.predictions)
        return min((int(np.nanmin(x)) for x in counts if (x < x[-1]).any()), default=None)

    def best_checkpoint(self) -> str | None:
        """The name of the best step's file."""
        if self.checkpoint_step is not None:
            return "best.pt"
        return None if (best := self.best_step()) is None else self.info.checkpoints.get(best)


def showing(table: ImageTable, rows: np.ndarray) -> dict[str, Any]:
    """The `evidence` and the `images` of a finding about some rows."""
    ids = (bytes(table.arrays["ids"][row]).decode() for row in rows)
    return {"evidence": tuple(map(table.image_name, rows)), "images": tuple(filter(None, ids))}


def showing_heads(heads: Sequence[tuple[str, int]]) -> dict[str, Any]:
    """The `evidence` and the `heads` of a finding about some heads, each given by its layer and number."""
    return {"evidence": tuple(f"{layer} head {n}" for layer, n in heads), "heads": tuple(heads)}
