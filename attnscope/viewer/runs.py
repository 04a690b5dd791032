"""Finding and opening runs, keeping what was read of them, and noticing when they grow."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import override

import numpy as np
import streamlit as st

from attnscope.diagnosis import whole_evidence
from attnscope.diagnosis.evidence import Evidence
from attnscope.drawing.split_images import StepImages
from attnscope.schema.capture import Capture
from attnscope.store import locks
from attnscope.store.folder import Folder, find_runs
from attnscope.store.improvements import ImprovementFolder
from attnscope.store.reader import Run

POLL_SECONDS = 2
RECHECK_SECONDS = 10
"""How soon the viewer notices that a file has been damaged, or mended."""


def listed(root: Path) -> dict[str, Path]:
    """By name. The one to open comes first. A single run is listed with those beside it, for comparing."""
    is_run = Folder.at(root).is_run()
    home = root.parent if is_run else root
    found = [*([root] if is_run else []), *find_runs(home, deep=not is_run)]
    for pattern in ("*",) if is_run else ("*", "*/*"):
        for record in sorted(home.glob(str(ImprovementFolder(Path(pattern)).record))):
            found += find_runs(ImprovementFolder(record.parent).trials, deep=False)
    return {str(path.relative_to(home)).encode(errors="replace").decode(): path for path in found}


def _written(*paths: Path) -> list[int]:
    times = []
    for path in paths:
        with suppress(OSError):  # Reading it will name the cause.
            status = path.stat()
            times += [status.st_mtime_ns, status.st_size]
    return times


def stamp(path: Path) -> str:
    """Changes whenever the run at `path`, or the folder of `improve`, has something new to show."""
    folder = Folder.at(path)
    files = (folder.run_file, folder.log, folder.steps_home, folder.audit, folder.subject, folder.held_out)
    return repr((str(path), _written(*files, ImprovementFolder(path).record), locks.has_writer(path)))


def step_stamp(run: Run, step: int) -> str:
    return repr((stamp(run.path), step, _written(run.folder.summary(step)), sorted(run.damaged)))


class _RememberingFolder(Folder):
    """A page asks for the steps dozens of times, and to list 500 takes milliseconds."""

    @override
    def steps(self) -> list[int]:
        return list(_steps(self, *_written(self.log, self.steps_home), time.monotonic() // POLL_SECONDS))


@lru_cache(maxsize=64)
def _steps(folder: Folder, *stamp: float) -> list[int]:
    return Folder.steps(folder)


class _Remembering(Run):
    """Reads a step once, and again only if its file changes. It does not check every file at every click."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.folder = _RememberingFolder.at(path)
        self._curves: tuple[object, dict[str, np.ndarray]] = (None, {})

    @override
    def curves(self) -> dict[str, np.ndarray]:
        if (history := self.read_history()) is not self._curves[0]:
            self._curves = (history, super().curves())
        return self._curves[1]

    @override
    def _load(self, step: int, split: str) -> Capture:
        return _loaded(self, str(self.path), step, split, _written(self.folder.summary(step)))

    @override
    def whole_steps(self) -> list[int]:
        whole, damaged = _checked(self, str(self.path), hash(tuple(self.steps)))
        self.damaged |= damaged
        return whole


@st.cache_resource(max_entries=16, ttl=RECHECK_SECONDS, show_spinner=False)
def _checked(_run: Run, path: str, steps: int) -> tuple[list[int], dict[str, str]]:
    _run.damaged.clear()
    return Run.whole_steps(_run), dict(_run.damaged)


@st.cache_resource(max_entries=64, show_spinner=False)
def _loaded(_run: Run, path: str, step: int, split: str, written: list[int]) -> Capture:
    return Run._load(_run, step, split)


@st.cache_resource(max_entries=32, show_spinner=False)
def _opened(path: str, made: list[int]) -> Run:
    return _Remembering(Path(path))


def watch(path: Path) -> None:
    """Have the page drawn again when what lies at `path` changes."""
    st.session_state["watched"][path] = stamp(path)


def opened(path: Path) -> Run:
    watch(path)
    return _opened(str(path), _written(Folder.at(path).run_file))


@st.cache_resource(max_entries=16, show_spinner=False)
def _images(_run: Run, step: int, stamp: str) -> StepImages:
    return StepImages(_run, step)


def images_at(run: Run, step: int) -> StepImages:
    return _images(run, step, step_stamp(run, step))


@st.cache_resource(max_entries=16, show_spinner=False)
def _evidence(_run: Run, step: int, stamp: str) -> Evidence:
    return whole_evidence(_run, step)


def evidence_at(run: Run, step: int) -> Evidence:
    return _evidence(run, step, step_stamp(run, step))


@st.fragment(run_every=POLL_SECONDS)
def _poll(root: Path, names: list[str]) -> None:
    watched = st.session_state["watched"]
    if any(stamp(path) != seen for path, seen in watched.items()) or sorted(listed(root)) != names:
        st.rerun()


def follow(root: Path) -> dict[str, Path]:
    """The runs under `root`. The page is drawn again when one comes or goes, or one that it opens changes."""
    st.session_state["watched"] = {}
    runs = listed(root)
    _poll(root, sorted(runs))
    return runs
