"""The one way that anything is written to a run."""

import hashlib
import itertools
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from attnscope.errors import RunError
from attnscope.metrics.intervals import finite_mean
from attnscope.records import HEAD_METRICS, Arrays, Capture
from attnscope.store import files
from attnscope.store.folder import IMAGE_ARRAYS, Folder, is_table
from attnscope.store.reader import Run, stacked

LOGGED_HEAD_METRICS = ("scatter", "collapse")


def _number(value: Any) -> float | None:
    return float(f"{value:.6g}") if math.isfinite(value) else None


def _row_shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape[1:] for name, array in arrays.items()}


def identity(*facts: object) -> str:
    """What a writer must share with a run to carry it on."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def is_unfinished(path: Path, identity: str) -> bool:
    try:
        run = Run(path)
        return run.info.get("identity") == identity and run.state == "stopped"
    except RunError:
        return False


class Shards:
    """Writes and finds the shards of a run. Several processes may, each its own."""

    def __init__(self, path: Path, info: dict[str, Any]) -> None:
        self.folder, self.info = Folder(path), info

    def has(self, step: int, split: str, shard: int) -> bool:
        return self.folder.shard(step, split, shard).exists()

    def write(self, step: int, split: str, shard: int, arrays: Arrays, skipped: dict[str, str]) -> None:
        shared = self.folder.shard(None, split, shard)
        if not shared.exists():
            files.write(shared, {k: np.asarray(v) for k, v in arrays.items() if k in IMAGE_ARRAYS}, {"info": self.info})
        count = len(arrays.get("labels", ()))
        about = {"info": self.info, "count": count, "shapes": _row_shapes(arrays), "skipped": skipped}
        own = {name: array for name, array in arrays.items() if name not in IMAGE_ARRAYS}
        files.write(self.folder.shard(step, split, shard), own, about)

    def contents(self, arrays: Arrays, skipped: dict[str, str]) -> dict[str, Any]:
        """The list of contents of a split that is one shard, and still in memory."""
        counts, means = [len(arrays["labels"])], self._listed(lambda name: finite_mean(arrays[name], 0))
        return {"counts": counts, "shapes": _row_shapes(arrays), "skipped": skipped, "head_means": means}

    def _listed(self, mean: Callable[[str], np.ndarray]) -> dict[str, Any]:
        """Every head's mean, by metric and layer."""
        layers = self.info.get("layers", ())
        return {m: {name: list(map(_number, mean(f"layers/{name}/{m}"))) for name in layers} for m in HEAD_METRICS}

    def gather(self, step: int, split: str, shards: int) -> tuple[Arrays, dict[str, Any]]:
        """A split's arrays, with the per-image table in memory and the rest unread, and its list of contents."""
        contents: dict[str, Any] = {"counts": [], "shapes": {}, "skipped": {}}
        columns: dict[str, list[np.ndarray]] = {}
        heads = {f"layers/{layer}/{name}": 0 for layer in self.info.get("layers", ()) for name in HEAD_METRICS}
        sums, counts = Arrays(heads), Arrays(heads)
        for shard in range(shards):
            with files.read(self.folder.shard(step, split, shard)) as file:
                about = file.about()
                for name in filter(is_table, about["shapes"]):
                    columns.setdefault(name, []).append(file.dataset(name)[:])
                for name in heads if about["count"] else ():
                    is_finite = np.isfinite(values := file.dataset(name)[:])
                    sums[name] += values.sum(0, np.float64, where=is_finite)
                    counts[name] += is_finite.sum(0)
            contents["counts"].append(about["count"])
            contents["shapes"] |= about["shapes"]
            contents["skipped"] |= about["skipped"]
        with np.errstate(invalid="ignore"):
            means = {name: sums[name] / counts[name] for name in heads}
        contents["head_means"] = self._listed(means.__getitem__)
        table = {name: np.concatenate(parts) for name, parts in columns.items()}
        return stacked(self.folder, step, split, contents) | table, contents


class Writer:
    """Holds a run's lock. A run is carried on only by a writer with the same `identity`."""

    def __init__(self, path: Path, info: dict[str, Any]) -> None:
        self.folder = Folder(path)
        self.check_free(path, info["identity"])
        self._lock = filelock.FileLock(self.folder.lock, timeout=1, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout as error:
            raise RunError(f"Another process is writing to {path}. Choose another folder.") from error
        except OSError as error:
            raise RunError(f"{path} cannot be written: {error.strerror}.") from error
        try:
            self.check_free(path, info["identity"])
            for draft in path.rglob(".*.part"):
                draft.unlink()
            if not self.folder.manifest.exists():
                files.write(self.folder.manifest, {}, info)
        except BaseException:
            self._lock.release()
            raise

    @staticmethod
    def check_free(path: Path, identity: str | None) -> None:
        if Folder(path).manifest.exists() and Run(path).info.get("identity") != identity:
            raise RunError(f"{path} already holds a run of another model, other images or other settings. "
                           "Choose another folder.")  # fmt: skip
        if path.is_file():
            raise RunError(f"{path} is a file. A run needs a folder.")

    def log(self, line: dict[str, Any]) -> None:
        try:
            with self.folder.log.open("a+b") as file:
                if file.tell():
                    file.seek(-1, os.SEEK_END)
                cut_short = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * cut_short + json.dumps(line, separators=(",", ":")).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RunError(f"{self.folder.log} cannot be written: {error.strerror}.") from error

    def set_aside_from(self, step: int) -> Path | None:
        """Training went back to an earlier state: move this step and later ones to earlier/N, with the log."""
        outdated = [later for later in self.folder.steps() if later >= step]
        if not outdated:
            return None
        place = next(p for n in itertools.count(1) if not (p := self.folder.path / "earlier" / str(n)).exists())
        if self.folder.log.exists():
            files.replace(place / self.folder.log.name, lambda out: out.write(self.folder.log.read_bytes()))
        for later in reversed(outdated):
            self.folder.step(later).replace(place / self.folder.step(later).name)
        return place

    def commit(
        self, step: int, splits: dict[str, tuple[Capture, dict[str, Any]]], scalars: dict[str, float]
    ) -> dict[str, float]:
        """Make a step exist, once its shards do. The first split is the held-out one. Returns all its scalars."""
        means, table = dict(scalars), Arrays()
        for split, (capture, contents) in splits.items():
            contents["table"] = list(filter(is_table, capture.arrays))
            table |= {f"{split}/{name}": capture.arrays[name] for name in contents["table"]}
            for name, values in capture.metrics.items():
                means[f"{split}/{'accuracy' if name == 'correct' else name}"] = float(finite_mean(values))
        first, held_out = next(iter(splits.values()))
        heads = {
            name: [value for layer in held_out["head_means"][name].values() for value in layer]
            for name in (LOGGED_HEAD_METRICS if first.layers else ())
        }
        self.log({"step": step, "scalars": {k: _number(v) for k, v in means.items()}, "heads": heads})
        about = {"info": first.info, "splits": {split: contents for split, (_, contents) in splits.items()}}
        files.write(self.folder.summary(step), table, about)
        return means

    def close(self, finished: bool, **facts: Any) -> None:
        try:
            if finished:
                self.log({"event": "finished", **facts})
        finally:
            self._lock.release()
