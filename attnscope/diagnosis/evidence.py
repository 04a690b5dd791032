"""What a diagnosis is made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attnscope.records import Capture
from attnscope.store.reader import Run


@dataclass(frozen=True)
class Evidence:
    curves: dict[str, np.ndarray]
    captures: dict[str, Capture]
    """The last step, by split, held-out images first."""

    @classmethod
    def of(cls, run: Run, step: int | None = None) -> "Evidence":
        step = run.load(step).info["step"]
        curves = run.curves()
        until = curves["step"] <= step
        return cls({k: v[until] for k, v in curves.items()}, {split: run.load(step, split) for split in run.splits})

    @property
    def split(self) -> str:
        return next(iter(self.captures))

    @property
    def main(self) -> Capture:
        return self.captures[self.split]

    @property
    def info(self) -> dict[str, Any]:
        return self.main.info

    @property
    def train(self) -> Capture | None:
        return self.captures.get("train")

    @property
    def held_out(self) -> Capture | None:
        return self.main if self.split in ("val", "test") else None

    @property
    def steps(self) -> np.ndarray:
        return self.curves["step"]

    def curve(self, metric: str, split: str | None = None) -> np.ndarray:
        return self.curves.get(f"{split or self.split}/{metric}", np.full(len(self.steps), np.nan))


def image_names(capture: Capture, rows: np.ndarray, most: int = 10) -> tuple[str, ...]:
    return tuple(map(capture.image_name, rows[:most]))
