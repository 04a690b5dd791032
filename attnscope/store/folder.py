"""Where each file of a run lies."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

IMAGE_ARRAYS = ("pictures", "masks", "signatures")
"""Stored once for the run, where the rest is stored for each step."""


def is_table(name: str) -> bool:
    """Arrays with one value for each image, which a step's summary repeats for quick sorting."""
    plain = ("files", "groups", "labels", "positions", "predicted", "targets", "neighbours")
    return name in plain or name.startswith("metrics/")


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "run.h5"

    @property
    def log(self) -> Path:
        return self.path / "scalars.jsonl"

    @property
    def held_out(self) -> Path:
        """The best checkpoint's logits on all held-out images, where `train` made the run."""
        return self.path / "held_out.h5"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    def step(self, step: int) -> Path:
        return self.path / "steps" / f"{step:08d}"

    def summary(self, step: int) -> Path:
        return self.step(step) / "summary.h5"

    def shard(self, step: int | None, split: str, shard: int) -> Path:
        """With no step, the shard that holds the images."""
        return (self.path / "images" if step is None else self.step(step)) / f"{split}-{shard:05d}.h5"

    def steps(self) -> list[int]:
        """A step exists from the moment that its summary does."""
        home = self.path / "steps"
        # Not by glob, which is several times slower, and the viewer asks at every click.
        names = (name for name in os.listdir(home) if name.removeprefix("-").isdecimal()) if home.is_dir() else ()  # noqa: PTH208
        return sorted(int(name) for name in names if os.access(f"{home}/{name}/summary.h5", os.F_OK))


def default_place(name: str, can_resume: Callable[[Path], bool] = lambda path: False) -> Path:
    """The first of runs/NAME, NAME-2, NAME-3... that is free, or that holds this very job unfinished."""
    name = re.sub(r"[^\w.-]+", "-", name).strip(".-") or "run"
    paths = (Path("runs") / (name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in paths if not path.exists() or can_resume(path))


def find_runs(root: Path, deep: bool = True) -> list[Path]:
    """The runs in `root` and, if `deep`, in its folders. The last written comes first."""
    found = [Folder(path.parent) for pattern in ("*/run.h5", "*/*/run.h5")[: 1 + deep] for path in root.glob(pattern)]
    found.sort(key=lambda run: (run.log if run.log.exists() else run.manifest).stat().st_mtime, reverse=True)
    return [run.path for run in found]
