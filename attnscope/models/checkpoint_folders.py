"""The checkpoints that one training left in a folder."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from attnscope.data.folders import is_hidden
from attnscope.errors import ModelError, some
from attnscope.models import adapters, checkpoint_order, checkpoints, state_dicts
from attnscope.models.checkpoint_order import Checkpoint

DEPTH = 4
MODEL_KEYS = ('"model_type"', '"pretrained_cfg"')
"""One of these is in the config.json of a transformers or timm model, and not in a script's own."""
TRAINER_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
TRAINER_FILES = ("training_args.bin", "trainer_state.json", "all_results.json", "runs/*/events.out.*", "checkpoint-*")


@dataclass(frozen=True)
class Found:
    folder: Path
    by_step: dict[int, Path]
    """In order."""
    skipped: dict[str, str]

    @property
    def names(self) -> dict[int, str]:
        return {step: path.relative_to(self.folder).as_posix() for step, path in self.by_step.items()}


def is_numbered(folder: Path) -> bool:
    """Whether it is named as a Trainer names its checkpoints."""
    return bool(re.fullmatch(r"checkpoint-\d+", folder.resolve().name))


def bare_weights(folder: Path) -> Path | None:
    """What a Trainer saves, with no config.json, of a model that is not of the transformers library."""
    is_of_trainer = (folder / "training_args.bin").is_file() or (folder / "trainer_state.json").is_file()
    return next(filter(Path.is_file, (folder / name for name in TRAINER_WEIGHTS)), None) if is_of_trainer else None


def why_no_model(folder: Path) -> str:
    if any(any(folder.glob(pattern)) for pattern in TRAINER_FILES):
        return (
            f"{folder} was written by a Trainer, and holds no weights that can be opened. "
            "Call trainer.save_model(), or train with save_strategy='epoch'."
        )
    return f"{folder} is a folder with no checkpoint that can be opened. MODEL comes first, then IMAGES."


def _is_model_folder(path: Path) -> bool:
    if (path / adapters.CONFIG).is_file() or bare_weights(path):
        return True
    config = path / "config.json"
    return config.is_file() and any(map(config.read_text(errors="replace").__contains__, MODEL_KEYS))


def _candidates(folder: Path, depth: int = DEPTH) -> list[Path]:
    """Checkpoint files, and model folders such as a Trainer's checkpoint-N."""
    found = []
    for path in sorted(x for x in folder.iterdir() if not is_hidden(x.name)):
        if _is_model_folder(path) or (path.is_file() and path.suffix.lower() in checkpoints.SUFFIXES):
            found.append(path)
        elif path.is_dir() and depth > 1 and not (path / "run.h5").exists():
            found += _candidates(path, depth - 1)
    return [path for path in found if path.is_dir()] if _is_model_folder(folder) else found


def holds_checkpoints(folder: Path) -> bool:
    """Whether it is a folder of checkpoints, and not one model's folder or a run."""
    if not folder.is_dir() or (folder / "run.h5").exists():
        return False
    return len(_candidates(folder)) > (1 if _is_model_folder(folder) or (folder / "best.pt").is_file() else 0)


def _read(path: Path, name: str) -> Checkpoint:
    files = [x for x in sorted(path.glob("*model*")) if x.suffix in checkpoints.SUFFIXES] if path.is_dir() else [path]
    content = checkpoints.read(files[0]) if files else None
    if not (sets := state_dicts.weight_sets(content)):
        raise ModelError("it holds no model weights")
    said = state_dicts.statements(content)
    epoch, step = said.epoch, said.global_step
    with suppress(OSError, ValueError, TypeError, KeyError):
        state = json.loads((path / "trainer_state.json").read_text())
        is_whole = abs(state["epoch"] - round(state["epoch"])) < 1e-3
        epoch, step = round(state["epoch"]) if is_whole else None, int(state["global_step"])
    return Checkpoint(name, epoch, step, checkpoint_order.weight_sample(next(iter(sets.values()))))


def find(folder: Path) -> Found:
    read, skipped = [], {}
    for path in _candidates(folder):
        try:
            read.append(_read(path, path.relative_to(folder).as_posix()))
        except ModelError as error:
            skipped[str(path)] = str(error).removeprefix(f"{path} ").rstrip(".")
    if not read:
        causes = "".join(f" {name}: {cause}." for name, cause in list(skipped.items())[:1])
        raise ModelError(why_no_model(folder) + causes)
    homes = [(folder / checkpoint.name).parent for checkpoint in read]
    if len(crowded := sorted({str(home) for home in homes if homes.count(home) > 1})) > 1:
        raise ModelError(f"{folder} has checkpoints in {some(crowded)}. Give the folder of one training.")
    try:
        ordered = checkpoint_order.in_order(read) if len(read) > 1 else {0: read[0]}
    except ModelError as error:
        raise ModelError(f"{folder}: {error}") from error
    for left in (checkpoint for checkpoint in read if checkpoint not in ordered.values()):
        twin = next(filter(left.is_copy_of, ordered.values()), None)
        cause = f"it is a copy of {twin.name}" if twin else "neither it nor its name tells its epoch"
        skipped[str(folder / left.name)] = cause
    return Found(folder, {step: folder / checkpoint.name for step, checkpoint in ordered.items()}, skipped)
