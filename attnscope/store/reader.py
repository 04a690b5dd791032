"""Opening a run."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from attnscope.errors import RunError, some
from attnscope.records import Arrays, Capture
from attnscope.store import files
from attnscope.store.folder import IMAGE_ARRAYS, Folder, is_table
from attnscope.store.stacked import Stacked

if TYPE_CHECKING:
    import pandas as pd

SPLIT_ORDER = ("val", "test", "all", "train", "other")
MAX_LOG_BYTES = 1 << 30


def stacked(folder: Folder, step: int, split: str, contents: dict[str, Any]) -> Arrays:
    """Every array of a split's shards, unread."""
    paths = {
        shared: [folder.shard(None if shared else step, split, n) for n in range(len(contents["counts"]))]
        for shared in (True, False)
    }
    return {
        name: Stacked(name, paths[name in IMAGE_ARRAYS], contents["counts"], shape)
        for name, shape in contents["shapes"].items()
    }


class Run:
    """A run folder. It may still be growing: `steps` and `history` always tell its present state."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, Folder(path)
        with files.read(self.folder.manifest) as file:
            self.info = file.about()
        self.damaged: dict[str, str] = {}
        """Files that were passed over while reading, with the cause."""
        self._log: tuple[object, list[dict[str, Any]]] = (None, [])

    @property
    def steps(self) -> list[int]:
        return self.folder.steps()

    @property
    def splits(self) -> list[str]:
        """Held-out images first."""
        return [split for split in SPLIT_ORDER if split in self.info.get("splits", {})]

    @property
    def state(self) -> str:
        """One of "live", "finished" and "stopped"."""
        import filelock

        with suppress(PermissionError, OSError):  # a folder that we may not write to has no writer of ours
            try:
                if self.folder.lock.exists():
                    with filelock.FileLock(self.folder.lock, blocking=False):
                        pass
            except filelock.Timeout:
                return "live"
        lines = self.lines()
        return "finished" if lines and lines[-1].get("event") == "finished" else "stopped"

    def lines(self) -> list[dict[str, Any]]:
        """The log. A line that a kill cut short is passed over."""
        if not self.folder.log.is_file():
            return []
        status = self.folder.log.stat()
        if status.st_size > MAX_LOG_BYTES:
            raise RunError(f"{self.folder.log} is past the limit of 1 GiB.")
        if self._log[0] != (stamp := (status.st_size, status.st_mtime_ns)):
            lines = []
            for text in self.folder.log.read_bytes().splitlines():
                with suppress(ValueError, RecursionError):
                    if isinstance(line := json.loads(text), dict):
                        lines.append(line)
            self._log = (stamp, lines)
        return self._log[1]

    def _by_step(self) -> dict[int, dict[str, Any]]:
        latest = {line["step"]: line for line in self.lines() if isinstance(line.get("step"), int)}
        return {step: latest.get(step, {}) for step in self.steps}

    def curves(self) -> dict[str, np.ndarray]:
        """[step], by name: "step", the user's scalars, and each metric's mean as SPLIT/METRIC."""
        lines = self._by_step()
        rows = [line.get("scalars", {}) for line in lines.values()]
        try:
            names = dict.fromkeys(name for row in rows for name in row)
            found = {name: np.array([row.get(name) for row in rows], float) for name in names}
        except (TypeError, ValueError, AttributeError) as error:
            raise RunError(f"{self.folder.log} is damaged: it holds a scalar that is no number.") from error
        return {"step": np.array(list(lines), int)} | {k: v for k, v in found.items() if k != "step"}

    def history(self) -> "pd.DataFrame":
        """`curves` as a table."""
        import pandas as pd

        return pd.DataFrame(self.curves()).set_index("step")

    def head_paths(self) -> dict[int, dict[str, np.ndarray]]:
        """By step and metric, the mean on held-out images of every head, layer after layer."""
        return {
            step: {name: np.array(values, float) for name, values in line["heads"].items()}
            for step, line in self._by_step().items()
            if line.get("heads")
        }

    def load(self, step: int | None = None, split: str | None = None) -> Capture:
        """By default the last step that opens, and the held-out images."""
        steps = self.steps
        if not steps:
            raise RunError(f"{self.path} holds no finished step yet.")
        if split is not None and split not in self.splits:
            raise RunError(f"{self.path} has no split '{split}', only {some(self.splits)}.")
        if step is not None and step not in steps:
            raise RunError(f"{self.path} has no step {step}. Its steps run from {steps[0]} to {steps[-1]}.")
        for candidate in reversed(steps[1:]) if step is None else ():
            try:
                return self._load(candidate, split)
            except RunError as error:
                self.damaged[str(self.folder.summary(candidate))] = str(error)
        return self._load(steps[0] if step is None else step, split)

    def _load(self, step: int, split: str | None) -> Capture:
        with files.read(self.folder.summary(step)) as file:
            split = split or self.splits[0]
            about = file.about()
            contents = about["splits"][split]
            count = sum(contents["counts"])
            table = {name: file.dataset(f"{split}/{name}")[:] for name in contents["table"]}
            if any(values.shape != (count,) for values in table.values()) or "labels" not in table:
                raise ValueError("its columns differ in length")
            stored = stacked(self.folder, step, split, contents)
            arrays = {name: array for name, array in stored.items() if not is_table(name)} | table
            info = about["info"] | {"step": step, "split": split, "head_means": contents["head_means"]}
            if any(x["heads"] != arrays[f"layers/{k}/scatter"].shape[1] for k, x in info.get("layers", {}).items()):
                raise ValueError("its layers and its arrays differ in their number of heads")
            if table["labels"].max(initial=0) >= max(arrays["logits"].shape[1] if "logits" in arrays else 0, 2):
                raise ValueError("it holds a label that the model has no output for")
            return Capture(arrays, info.get("classes", []), info, contents["skipped"])

    def __repr__(self) -> str:
        return f"<Run {self.path}: {len(self.steps)} steps, splits {self.splits}>"

    def _repr_html_(self) -> str:
        from attnscope.sharing.report import run_html

        return run_html(self)


def open_run(path: "str | os.PathLike[str] | Run") -> Run:
    """Open a run folder, finished or still being written."""
    if isinstance(path, Run):
        return path
    folder = Path(path).expanduser()
    if not folder.exists():
        raise RunError(f"{folder} does not exist.")
    if not Folder(folder).manifest.exists():
        raise RunError(f"{folder} is not a run: it has no run.h5. Make one with attnscope capture or train.")
    return Run(folder)
