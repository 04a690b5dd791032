"""What the user has chosen. It lives in the URL alone, so it survives a new step, a reload and a shared link."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import streamlit as st

from attnscope.schema.capture import Capture
from attnscope.store.folder import Folder
from attnscope.store.reader import Run

T = TypeVar("T")
RECHECK_SECONDS = 10
"""How soon the viewer notices that a file has been damaged, or mended."""


def go(**changes: object) -> None:
    """None drops a choice."""
    wanted = st.query_params.to_dict() | changes
    st.query_params.from_dict({key: str(value) for key, value in wanted.items() if value is not None})


def chosen(key: str, options: Sequence[T], default: T | None = None) -> T:
    wanted = st.query_params.get(key)
    return next((x for x in options if str(x) == wanted), options[0] if default is None else default)


def preset(key: str, value: object) -> None:
    """Make a widget show what the URL says."""
    if st.session_state.get(key) != value:  # Setting it anyway would undo a click that is under way.
        st.session_state[key] = value


def choose(
    widget: Callable[..., Any],
    label: str,
    key: str,
    options: Sequence[T],
    default: T | None = None,
    resets: Sequence[str] = ("sheet",),
    **settings: Any,
) -> T:
    """A widget for one of `options`. The default is left out of the URL, so it may move, as the last step does."""
    value = chosen(key, options, default)
    preset(key, value)

    def changed() -> None:
        if (new := st.session_state[key]) != value:
            go(**{key: None if new == default else new}, **dict.fromkeys(name for name in resets if name != key))

    widget(label, options, key=key, on_change=changed, **settings)
    return value


class _Remembering(Run):
    """Reads a step once, and again only if its file changes. It does not check every file at every click."""

    def _load(self, step: int, split: str) -> Capture:
        stamp = 0
        with suppress(OSError):  # Reading it will name the cause.
            stamp = self.folder.summary(step).stat().st_mtime_ns
        return _loaded(self, str(self.path), step, split, stamp)

    def whole_steps(self) -> list[int]:
        whole, damaged = _checked(self, str(self.path), self.steps)
        self.damaged |= damaged
        return whole


@st.cache_resource(max_entries=16, ttl=RECHECK_SECONDS, show_spinner=False)
def _checked(_run: Run, path: str, steps: list[int]) -> tuple[list[int], dict[str, str]]:
    _run.damaged.clear()
    return Run.whole_steps(_run), dict(_run.damaged)


@st.cache_resource(max_entries=32, show_spinner=False)
def _loaded(_run: Run, path: str, step: int, split: str, written: int) -> Capture:
    return Run._load(_run, step, split)


@st.cache_resource(max_entries=16, show_spinner=False)
def _opened(path: Path, made: int) -> Run:
    return _Remembering(path)


def opened(path: Path) -> Run:
    run_file = Folder.at(path).run_file
    return _opened(path, run_file.stat().st_mtime_ns if run_file.exists() else 0)


@dataclass
class View:
    runs: dict[str, Path]
    name: str
    run: Run
    steps: list[int]
    step: int
    split: str

    @cached_property
    def capture(self) -> Capture:
        return self.run.load(self.step, self.split)
