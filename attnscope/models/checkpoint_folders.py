"""The checkpoints that one training left in a folder, in their order."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from attnscope.data.folders import is_hidden
from attnscope.errors import ModelError, some
from attnscope.models import checkpoints, state_dicts

DEPTH = 4
NAMED_EPOCH = re.compile(r"(?<![a-z])(?:epoch|ep|e)[ _=.-]?(\d+)", re.IGNORECASE)
NAMED_STEP = re.compile(r"(?<![a-z])(?:step|iter|iteration|checkpoint|ckpt)[ _=.-]?(\d+)", re.IGNORECASE)
WHOLE_NUMBER = re.compile(r"(?<![\d.])\d+(?!\.?\d)")


@dataclass(frozen=True)
class Found:
    by_step: dict[int, Path]
    """In order."""
    skipped: dict[str, str]


@dataclass(frozen=True)
class _Checkpoint:
    path: Path
    epoch: int | None
    step: int | None
    weights: object
    """Equal for two copies of one checkpoint."""


def _candidates(folder: Path, depth: int = DEPTH) -> list[Path]:
    """Checkpoint files, and model folders such as a Trainer's checkpoint-N."""
    found = []
    for path in sorted(x for x in folder.iterdir() if not is_hidden(x.name)):
        if (path / "config.json").is_file() or (path.is_file() and path.suffix.lower() in checkpoints.SUFFIXES):
            found.append(path)
        elif path.is_dir() and depth > 1 and not (path / "run.h5").exists():
            found += _candidates(path, depth - 1)
    return [path for path in found if path.is_dir()] if (folder / "config.json").is_file() else found


def holds_checkpoints(folder: Path) -> bool:
    """Whether it is a folder of checkpoints, and not one model's folder or a run."""
    if not folder.is_dir() or (folder / "run.h5").exists():
        return False
    return len(_candidates(folder)) > (1 if (folder / "config.json").is_file() or (folder / "best.pt").is_file() else 0)


def _read(path: Path) -> _Checkpoint:
    if path.is_dir():
        with suppress(OSError, ValueError, TypeError, KeyError):
            state = json.loads((path / "trainer_state.json").read_text())
            is_whole = abs(state["epoch"] - round(state["epoch"])) < 1e-3
            return _Checkpoint(path, round(state["epoch"]) if is_whole else None, int(state["global_step"]), path)
        return _Checkpoint(path, None, None, path)
    content = checkpoints.read(path)
    if not (sets := state_dicts.weight_sets(content)):
        raise ModelError("it holds no model weights")
    said = state_dicts.statements(content)
    weights = [float(tensor.double().sum()) for tensor in next(iter(sets.values())).values()]
    return _Checkpoint(path, said.epoch, said.global_step, repr(weights))


def _named(pattern: re.Pattern[str], path: Path) -> int | None:
    return int(found[1]) if (found := pattern.search(path.stem if path.is_file() else path.name)) else None


def _varying_numbers(paths: list[Path]) -> list[int | None]:
    """The one whole number in which the names differ, as in resnet18_5.pt and resnet18_10.pt."""
    numbers = [list(map(int, WHOLE_NUMBER.findall(path.stem))) for path in paths]
    width = max(map(len, numbers))
    varying = [n for n in range(width) if len({row[n] for row in numbers if len(row) == width}) > 1]
    return [row[varying[0]] if len(varying) == 1 and len(row) == width else None for row in numbers]


def _numbered(read: list[_Checkpoint], numbers: list[int | None]) -> dict[int, list[_Checkpoint]]:
    by_number = defaultdict(list)
    for checkpoint, number in zip(read, numbers, strict=True):
        if number is not None:
            by_number[number].append(checkpoint)
    return by_number


def _in_order(folder: Path, read: list[_Checkpoint]) -> dict[int, _Checkpoint]:
    """By the epoch that each states or its name holds, or else by its step. The numbering that places most wins."""
    paths = [checkpoint.path for checkpoint in read]
    numberings = [
        _numbered(read, numbers)
        for numbers in (
            [checkpoint.epoch for checkpoint in read],
            [_named(NAMED_EPOCH, path) for path in paths],
            [checkpoint.step for checkpoint in read],
            [_named(NAMED_STEP, path) for path in paths],
            _varying_numbers(paths),
        )
    ]
    clashes = [[same for same in found.values() if len({x.weights for x in same}) > 1] for found in numberings]
    usable = [found for found, clash in zip(numberings, clashes, strict=True) if found and not clash]
    best = max(usable, key=len, default={})
    if (clash := next((x[0] for x in clashes if x), None)) and len(best) <= max(map(len, numberings)) - 1 + (not best):
        names = some([str(x.path.relative_to(folder)) for x in clash])
        raise ModelError(
            f"{folder}: {names} are of one epoch and differ, so of several trainings. Give a folder of one."
        )
    if not best:
        names = some([path.name for path in paths])
        raise ModelError(f"{folder}: neither {names} nor their names tell an epoch. Name them so, or give one of them.")
    return {number: best[number][0] for number in sorted(best)}


def find(folder: Path) -> Found:
    read, skipped = [], {}
    for path in _candidates(folder):
        try:
            read.append(_read(path))
        except ModelError as error:
            skipped[str(path)] = str(error).removeprefix(f"{path} ").rstrip(".")
    if len(homes := {x.path.parent for x in read}) > 1 and len(homes) < len(read):
        raise ModelError(
            f"{folder} has checkpoints in {some(sorted(map(str, homes)))}. Give the folder of one training."
        )
    if not read:
        raise ModelError(f"{folder} holds no checkpoint that can be opened. MODEL comes first, then IMAGES.")
    ordered = _in_order(folder, read) if len(read) > 1 else {0: read[0]}
    kept = {checkpoint.weights: checkpoint.path for checkpoint in ordered.values()}
    for checkpoint in read:
        if checkpoint not in ordered.values():
            twin = kept.get(checkpoint.weights)
            skipped[str(checkpoint.path)] = (
                f"it is a copy of {twin.name}" if twin else "neither it nor its name tells its epoch"
            )
    return Found({step: checkpoint.path for step, checkpoint in ordered.items()}, skipped)
