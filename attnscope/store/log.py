"""A run's log: a line of JSON for each step and event, so that curves are quick to read."""

import json
import os
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from attnscope.errors import DamagedFile
from attnscope.store import atomic
from attnscope.store.steps import StepEntry

MAX_BYTES = 1 << 30
CHECKSUM = re.compile(rb',"crc":(\d+)}$')


@dataclass(frozen=True)
class Ending:
    """What is known once a run has finished."""

    seconds: float | None = None
    peak_bytes: int | None = None
    latency_ms: float | None = None
    device: str | None = None
    divergence: str | None = None
    """How training failed, where its loss stopped being finite."""
    has_audit: bool = False
    """By which a reader notices that the audit's file is gone."""


@dataclass
class Log:
    entries: dict[int, StepEntry] = field(default_factory=dict)
    """In the order of the steps."""
    ending: Ending | None = None
    branch_start: int | None = None
    """In a run that was set aside: its first step. The ones before stayed with the run that went on."""
    bad_lines: int = 0
    """How many whole lines could not be read."""
    is_cut: bool = False
    """Whether it ends in the middle of a line."""

    def drop_from(self, step: int) -> None:
        while self.entries and next(reversed(self.entries)) >= step:
            self.entries.popitem()

    def take(self, line: dict[str, Any]) -> None:
        if (event := line.get("event")) == "finished":
            self.ending = msgspec.convert(line, Ending)
        elif event == "branch":
            self.branch_start = int(line["from"])
        elif event == "set_aside":
            self.drop_from(int(line["from"]))
            self.ending = None
        else:
            entry = msgspec.convert(line, StepEntry)
            if not line.get("amended"):
                self.drop_from(entry.step)
            self.entries[entry.step], self.ending = entry, None


def encode(line: Any, **more: Any) -> bytes:
    """A line, from a dict or a dataclass, that ends in its own checksum."""
    text = json.dumps(more | msgspec.to_builtins(line), separators=(",", ":")).encode()[:-1]
    return text + b',"crc":%d}\n' % zlib.crc32(text)


def _decode(text: bytes) -> dict[str, Any]:
    checksum = CHECKSUM.search(text, max(len(text) - 20, 0))
    line = dict(json.loads(text))
    is_version_1 = line.keys() <= {"step", "scalars", "heads"} or (line.get("event") and "crc" not in line)
    if not is_version_1 and (not checksum or int(checksum[1]) != zlib.crc32(text[: checksum.start()])):
        raise ValueError("the checksum differs")
    return line


def read(path: Path) -> Log:
    log = Log()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DamagedFile(path, "is past the limit of 1 GiB")
        *lines, rest = path.read_bytes().split(b"\n")
    except OSError as error:
        raise DamagedFile(path, f"cannot be read: {error.strerror}") from error
    for number, text in enumerate([*lines, rest]):
        try:
            if text := text.strip():
                log.take(_decode(text))
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            log.bad_lines += number < len(lines)
            log.is_cut = number == len(lines)
    return log


def append(path: Path, line: bytes) -> None:
    with atomic.writing(path), path.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
        is_cut = file.read(1) not in (b"", b"\n")
        file.write(b"\n" + line if is_cut else line)
        file.flush()
        os.fsync(file.fileno())
