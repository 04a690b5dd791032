"""What a run's files say of one step."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from attnscope.intervals import finite_mean
from attnscope.schema.capture import HeadMeans
from attnscope.schema.image_table import Arrays, under
from attnscope.schema.predictions import Predictions, like_for_like
from attnscope.schema.run_info import RunInfo

LOGGED_HEAD_METRICS = ("scatter", "collapse", "locality")


@dataclass(frozen=True)
class StepEntry:
    """A step's line in the log. Its summary holds a copy."""

    step: int
    scalars: dict[str, float | None] = field(default_factory=dict)
    heads: dict[str, list[float | None]] = field(default_factory=dict)
    """By metric, the mean on held-out images of every head, layer after layer."""
    previous: int | None = None
    """The step before it, by which a reader notices that one is gone."""
    id: str = ""
    """Drawn at random. With `previous_id` it tells this run's steps from another's that were copied among them."""
    previous_id: str = ""
    files: list[str] = field(default_factory=list)
    """The names in the step's folder, besides the summary. Version 1 lists none."""


@dataclass(frozen=True)
class SplitContents:
    counts: list[int]
    """How many images each shard has."""
    shapes: dict[str, list[int]]
    """Of one row of each array."""
    skipped: dict[str, str]
    head_means: HeadMeans
    table: list[str]
    """The arrays that the summary itself holds."""


@dataclass(frozen=True)
class StepSummary:
    info: RunInfo
    splits: dict[str, SplitContents]
    entry: StepEntry | None = None
    """None in version 1."""


def curves(entries: Mapping[int, StepEntry]) -> dict[str, np.ndarray]:
    """[step], by name: "step" and every scalar. NaN where a step lacks one."""
    rows = [entry.scalars for entry in entries.values()]
    names = dict.fromkeys(name for row in rows for name in row if name != "step")
    return {"step": np.array(list(entries), int)} | {n: np.array([row.get(n) for row in rows], float) for n in names}


def rounded(value: float) -> float | None:
    """As the log holds it."""
    return float(f"{value:.6g}") if math.isfinite(value) else None


def metric_means(split: str, table: Arrays) -> dict[str, float]:
    """Each metric's mean, as SPLIT/METRIC."""
    means = {name: float(finite_mean(values)) for name, values in under(table, "metrics").items()}
    return {f"{split}/{'accuracy' if name == 'correct' else name}": mean for name, mean in means.items()}


def score_scalars(predictions: dict[str, Predictions]) -> dict[str, float]:
    """Each split's score and loss, as the verdict sees them, and how many images they rest on."""
    scalars = {}
    for split, found in like_for_like(predictions).items():
        scalars[f"{split}/{found.task.score_key}"] = found.score().mean
        scalars[f"{split}/loss"] = found.loss()
        scalars[f"{split}/images"] = len(found)
    return scalars


def logged_heads(held_out: SplitContents) -> dict[str, list[float | None]]:
    means = {name: held_out.head_means[name] for name in LOGGED_HEAD_METRICS if held_out.head_means.get(name)}
    return {name: [value for layer in layers.values() for value in layer] for name, layers in means.items()}
