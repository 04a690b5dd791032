"""A training run's two checkpoints. A file under either name that the run did not write is never replaced or used."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from attnscope.errors import ModelError, RunError
from attnscope.models import checkpoints
from attnscope.store.folder import Folder
from attnscope.training.learner import Learner


@dataclass
class TrainingState:
    """What `last.pt` holds besides the weights and the optimiser."""

    epoch: int = 0
    best: list[float] = field(default_factory=lambda: [-float("inf")] * 2)
    """The `merit` of best.pt."""
    seconds: float = 0.0
    scalars: dict[str, float] = field(default_factory=dict)


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


def _not_ours(path: Path, cause: str = "") -> RunError:
    return RunError(f"{path} is not a checkpoint of this run{cause}. Move it away, or choose another folder.")


class RunCheckpoints:
    """`description` says what the model is, and under "run" which run it belongs to."""

    def __init__(self, folder: Folder, description: dict[str, Any], is_version_1: bool) -> None:
        self.best, self.last, self._description = folder.best_checkpoint, folder.last_checkpoint, description
        self._is_version_1 = is_version_1
        self._stamps = {path: _stamp(path) for path in (self.best, self.last)}
        if self.best.exists():
            self._read(self.best)

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            content = checkpoints.read(path)
        except ModelError as error:
            raise _not_ours(path, ", or is damaged") from error
        # Version 1 did not name the run, so all that can be checked is the kind of model.
        keys = ("arch", "arguments", "classes") if self._is_version_1 else ("run",)
        if not isinstance(content, dict) or any(content.get(key) != self._description[key] for key in keys):
            raise _not_ours(path)
        return content

    def restore(self, model: nn.Module, optimiser: Any) -> TrainingState:
        """Load `last.pt` if there is one, and return how far training had come."""
        if not self.last.exists():
            return TrainingState()
        content = self._read(self.last)
        if "training" not in content:
            raise _not_ours(self.last, " that training can go on from")
        model.load_state_dict(content["state_dict"] | content["training"].pop("weights", {}))
        optimiser.load_state_dict(content["training"].pop("optimiser"))
        state = TrainingState(**content["training"])
        return state if self.best.exists() else replace(state, best=TrainingState().best)

    def _write(self, path: Path, content: dict[str, Any]) -> None:
        if _stamp(path) not in (None, self._stamps[path]):
            raise _not_ours(path)
        checkpoints.write(path, content)
        self._stamps[path] = _stamp(path)

    def claim_version_1(self) -> None:
        """Name the run in checkpoints that version 1 wrote."""
        for path in filter(Path.exists, (self.best, self.last)):
            self._write(path, self._read(path) | self._description)

    def _content(self, learner: Learner, epoch: int) -> dict[str, Any]:
        weights = {name: tensor.cpu() for name, tensor in learner.model.state_dict().items()}
        return self._description | {
            "state_dict": weights | learner.objective.final_weights(learner.model),
            "epoch": epoch,
        }

    def save_best(self, learner: Learner, epoch: int) -> None:
        self._write(self.best, self._content(learner, epoch))

    def save_last(self, learner: Learner, state: TrainingState) -> None:
        own = {
            name: learner.model.get_parameter(name).detach().cpu()
            for name in learner.objective.final_weights(learner.model)
        }
        training = vars(state) | {"optimiser": learner.optimiser.state_dict(), "weights": own}
        self._write(self.last, self._content(learner, state.epoch) | {"training": training})
