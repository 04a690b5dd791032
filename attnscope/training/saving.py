"""A training run's two checkpoints. A file under either name that the run did not write is never replaced or used."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from attnscope.errors import ModelError, RunError
from attnscope.models import checkpoints
from attnscope.schema.predictions import Predictions
from attnscope.store import codec
from attnscope.store.folder import Folder
from attnscope.training.learner import Learner

SMALL_BYTES, BYTES_PER_SECOND = 20e6, 10e6
"""A larger checkpoint is written at no more than this rate. A GPU can train an epoch faster than a disk takes it."""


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


def _copied(content: dict[str, Any]) -> dict[str, Any]:
    return tree_map_only(Tensor, lambda tensor: tensor.detach().to("cpu", copy=True), content)


def _not_ours(path: Path, cause: str = "") -> RunError:
    return RunError(f"{path} is not a checkpoint of this run{cause}. Move it away, or choose another folder.")


class RunCheckpoints:
    """`description` says what the model is, and under "run" which run it belongs to."""

    def __init__(self, folder: Folder, description: dict[str, Any], is_version_1: bool) -> None:
        self.best, self.last, self._description = folder.best_checkpoint, folder.last_checkpoint, description
        self._is_version_1, self._held_out = is_version_1, folder.held_out
        self._unwritten_best: tuple[dict[str, Any], Predictions] | None = None
        self._unwritten_last: dict[str, Any] | None = None
        self._written_at = -float("inf")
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
        # Its settings stay this device's own, such as whether it is fused.
        optimiser.load_state_dict(optimiser.state_dict() | {"state": content["training"].pop("optimiser")["state"]})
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
        weights = _copied(dict(learner.model.state_dict())) | learner.objective.final_weights(learner.model)
        return self._description | {"state_dict": weights, "epoch": epoch}

    def keep(self, learner: Learner, state: TrainingState, predictions: Predictions | None) -> None:
        """Copy an epoch for `flush`, with its held-out `predictions` if it is the best, and write it if that is due."""
        content = self._content(learner, state.epoch)
        own = {name: learner.model.get_parameter(name) for name in learner.objective.final_weights(learner.model)}
        training = vars(state) | _copied({"optimiser": learner.optimiser.state_dict(), "weights": own})
        self._unwritten_best = self._unwritten_best if predictions is None else (content, predictions)
        self._unwritten_last = content | {"training": training}
        size = sum(x.nbytes for x in tree_leaves(self._unwritten_last) if isinstance(x, Tensor))
        is_due = size <= max(SMALL_BYTES, BYTES_PER_SECOND * (time.monotonic() - self._written_at))
        if is_due or state.epoch == learner.config.epochs:
            self.flush()

    def flush(self) -> None:
        """Write what was kept. best.pt goes first, since last.pt tells how good that is."""
        if self._unwritten_best:
            content, predictions = self._unwritten_best
            self._write(self.best, content)
            codec.write_predictions(self._held_out, predictions, content["epoch"])
        if self._unwritten_last:
            self._write(self.last, self._unwritten_last)
        self._unwritten_best, self._unwritten_last, self._written_at = None, None, time.monotonic()
