"""What a diagnosis is made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attnscope.schema.capture import Capture
from attnscope.schema.image_table import ImageTable
from attnscope.schema.manifest import HELD_OUT
from attnscope.schema.predictions import Predictions, like_for_like, merit
from attnscope.schema.run_info import RunInfo
from attnscope.store.reader import Run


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

    @classmethod
    def of(cls, run: Run, step: int | None = None) -> "Evidence":
        """By default at the last whole step."""
        step = run.load(step).step
        captures = {split: run.load(step, split) for split in run.splits}
        predictions = {split: found for split, x in captures.items() if (found := run.predictions_for(x))}
        curves, best = run.curves(), run.checkpoint_predictions()
        until = curves["step"] <= step
        checkpoint_step = best[0] if best and best[0] <= step else None
        return cls({k: v[until] for k, v in curves.items()}, captures, like_for_like(predictions), checkpoint_step)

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

    def curve(self, metric: str, split: str | None = None) -> np.ndarray:
        """[step]: NaN where it is not known."""
        return self.curves.get(f"{split or self.split}/{metric}", np.full(len(self.steps), np.nan))

    def scores(self, split: str | None = None) -> np.ndarray:
        return self.curve(self.info.task.score_key, split)

    def best_step(self) -> int | None:
        """The step after 0 with the highest held-out score. None if a lost step may be that one."""
        if self.checkpoint_step is not None:
            return self.checkpoint_step
        scores, losses = self.scores(), self.curve("loss")
        if not self.held_out or len(scores) < 2 or np.isnan(scores).any():
            return None
        rows = np.flatnonzero(self.steps > 0) if self.steps[-1] > 0 else np.arange(len(scores))
        return int(self.steps[max(rows, key=lambda row: merit(scores[row], losses[row]))])


def showing(table: ImageTable, rows: np.ndarray) -> dict[str, Any]:
    """The `evidence` and the `images` of a finding about some rows."""
    ids = (bytes(table.arrays["ids"][row]).decode() for row in rows)
    return {"evidence": tuple(map(table.image_name, rows)), "images": tuple(filter(None, ids))}
