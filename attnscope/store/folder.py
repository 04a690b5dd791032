"""Where each file of a run lies."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

IMAGE_ARRAYS = ("pictures", "masks", "signatures")
"""Stored once for the run, where the rest is stored for each step."""
SUMMARY = "summary.h5"
CLOSING_FILES = RELIANCE, MEMORISATION = "reliance.h5", "memorisation.h5"
"""The checks at a run's end add them to the last step."""
SHARD_NAME = re.compile(r"[a-z]+-\d{5}\.h5")


def is_table(name: str) -> bool:
    """Whether an array is one of the small ones that a step's summary repeats for quick sorting."""
    plain = ("ids", "files", "groups", "labels", "positions", "predicted", "targets", "neighbours")
    return name in plain or name.startswith("metrics/")


def shard_name(split: str, shard: int) -> str:
    return f"{split}-{shard:05d}.h5"


def predictions_name(split: str) -> str:
    return f"{split}-predictions.h5"


@dataclass(frozen=True)
class Folder:
    path: Path
    borrows_from: Path | None = None
    """Version 1 set steps aside as bare folders, which use the images and the description of the run above."""

    @classmethod
    def at(cls, path: Path) -> "Folder":
        parent = path.resolve().parent
        borrows = parent.name == "earlier" and not cls(path).run_file.exists() and cls(parent.parent).run_file.exists()
        return cls(path, parent.parent if borrows else None)

    @property
    def run_file(self) -> Path:
        return (self.borrows_from or self.path) / "run.h5"

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.h5"

    @property
    def images(self) -> Path:
        return (self.borrows_from or self.path) / "images"

    @property
    def log(self) -> Path:
        return self.path / "scalars.jsonl"

    @property
    def audit(self) -> Path:
        """What is wrong with the run's images."""
        return self.path / "audit.h5"

    @property
    def subject(self) -> Path:
        """The cues that the user declared to be the subject."""
        return self.path / "subject.h5"

    @property
    def held_out(self) -> Path:
        """The predictions of `best.pt`, where `train` made the run."""
        return self.path / "held_out.h5"

    @property
    def best_checkpoint(self) -> Path:
        return self.path / "best.pt"

    @property
    def last_checkpoint(self) -> Path:
        return self.path / "last.pt"

    @property
    def earlier(self) -> Path:
        return self.path / "earlier"

    @property
    def steps_home(self) -> Path:
        return self.path if self.borrows_from else self.path / "steps"

    def step(self, step: int) -> Path:
        return self.steps_home / f"{step:08d}"

    def summary(self, step: int) -> Path:
        return self.step(step) / SUMMARY

    def shard(self, step: int | None, split: str, shard: int) -> Path:
        """With no step, the shard that holds the images."""
        return (self.images if step is None else self.step(step)) / shard_name(split, shard)

    def image_shards(self) -> list[Path]:
        return sorted(path for path in self.images.glob("*.h5") if SHARD_NAME.fullmatch(path.name))

    def shared_by_steps(self) -> list[Path]:
        """The files that go with the steps when those are set aside."""
        return [self.audit, self.subject, *self.image_shards()]

    def steps(self) -> list[int]:
        """A step exists from the moment that its summary does."""
        home = self.steps_home
        # Not by glob, which is several times slower, and the viewer asks at every click.
        names = (name for name in os.listdir(home) if name.removeprefix("-").isdecimal()) if home.is_dir() else ()  # noqa: PTH208
        return sorted(int(name) for name in names if os.access(f"{home}/{name}/{SUMMARY}", os.F_OK))

    def is_run(self) -> bool:
        return self.run_file.is_file() or bool(self.steps())


def first_free(wanted: Path, can_resume: Callable[[Path], bool] = lambda path: False) -> Path:
    """The first of NAME, NAME-2, NAME-3... that is free, or that holds this very job unfinished."""
    paths = (wanted if n == 1 else wanted.parent / f"{wanted.name or 'run'}-{n}" for n in count(1))
    return next(path for path in paths if not path.exists() or can_resume(path))


def default_place(name: str, can_resume: Callable[[Path], bool] = lambda path: False) -> Path:
    """`first_free` under runs/."""
    return first_free(Path("runs", re.sub(r"[^\w.-]+", "-", name).strip(".-") or "run"), can_resume)


def find_runs(root: Path, deep: bool = True) -> list[Path]:
    """The runs in `root` and, if `deep`, in its folders. The last written comes first, and those set aside last."""
    homes = ("*", "*/*", "*/trials/*") if deep else ("*",)
    found = {path.parent for home in homes for name in ("run.h5", "steps") for path in root.glob(f"{home}/{name}")}
    runs = [folder for folder in map(Folder, found) if folder.is_run()]
    runs.sort(key=lambda run: (run.log if run.log.exists() else run.path).stat().st_mtime, reverse=True)
    aside = (path for run in runs for path in sorted(run.earlier.glob("*")) if Folder.at(path).steps())
    return [*(run.path for run in runs), *aside]
