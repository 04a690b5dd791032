"""What each chart and caption shows, as plain data. The figures and the viewer both draw from here."""

from typing import Any, NamedTuple

import numpy as np

from attnscope.data import sampling
from attnscope.metrics.table import explain, title
from attnscope.schema.capture import Capture
from attnscope.schema.findings import Diagnosis
from attnscope.store.reader import Run
from attnscope.tasks import TASKS

SPLIT_NAMES = {"train": "training", "val": "held-out", "test": "test", "all": "all", "other": "other"}
SPLIT_COLOURS = {"training": "#3b82c4", "held-out": "#e07b00", "all held-out": "#9a8f85"}
CORNERS = {"scatter": (0.0, 0.0), "collapse": (1.0, 0.0), "selectivity": (0.5, 0.75**0.5)}


class Panel(NamedTuple):
    title: str
    explanation: str
    lines: dict[str, np.ndarray]
    of_all: dict[str, np.ndarray] = {}  # noqa: RUF012 (never changed)
    """For a line that is mostly of a sample, [step]: whether that step was scored on more images."""


def panel(curves: dict[str, np.ndarray], metric: str) -> Panel:
    """One metric in every split, or one of the user's own scalars."""
    names = SPLIT_NAMES | {"all_val": "all held-out"}  # which version 1 logged beside the probes
    lines = {name: curves[f"{split}/{metric}"] for split, name in names.items() if f"{split}/{metric}" in curves}
    if not lines:
        return Panel(metric, "Logged by the training loop.", {"logged": curves[metric]} if metric in curves else {})
    lines = {name: x for name, x in lines.items() if np.isfinite(x).any()}
    counts = {name: curves[f"{split}/images"] for split, name in names.items() if f"{split}/images" in curves}
    is_score = metric == "loss" or any(metric == task.score_key for task in TASKS.values())
    of_all = {name: x > np.fmin.reduce(x) for name, x in counts.items() if is_score and (x > np.fmin.reduce(x)).any()}
    sampled = f" {' and '.join(of_all).capitalize()}: a sample at most steps." if of_all else ""
    return Panel(title(metric), explain(metric) + sampled, lines, of_all)


def panels(curves: dict[str, np.ndarray], capture: Capture) -> list[Panel]:
    method = capture.primary_method
    names = [
        "loss",
        capture.info.task.score_key,
        "scatter",
        "collapse",
        f"{method}.view_stability",
        f"{capture.region_method}.mask_share",
    ]
    names += ["confidence", f"{method}.concentration", f"{method}.neighbour_stability"]
    return [found for name in names if (found := panel(curves, name)).lines][:6]


def milestones(diagnosis: Diagnosis) -> dict[str, int]:
    steps = {"overfit begins": diagnosis.onset_step, "best step": diagnosis.best_step}
    return {name: step for name, step in steps.items() if step is not None}


def spaced(steps: list[int], count: int) -> list[int]:
    """At most `count` of the steps, with the first and the last."""
    return [steps[n] for n in np.unique(np.linspace(0, len(steps) - 1, min(count, len(steps))).round().astype(int))]


def head_paths(run: Run, capture: Capture, most_steps: int = 16) -> list[dict[str, Any]]:
    """Each head's place in the triangle, at some steps up to the capture's."""
    heads = [(depth, name, n) for depth, (name, x) in enumerate(capture.info.layers.items()) for n in range(x.heads)]
    paths = {step: path for step, path in run.head_paths().items() if step <= capture.step}
    points = []
    for step in spaced(list(paths), most_steps):
        for (depth, layer, head), scatter, collapse in zip(heads, *paths[step].values(), strict=False):
            if np.isfinite(scatter + collapse):
                x, y = np.dot([scatter, collapse, 1 - scatter - collapse], list(CORNERS.values()))
                place = {"scatter": scatter, "collapse": collapse, "x": x, "y": y}
                points.append({"step": step, "depth": depth, "layer": layer, "head": head} | place)
    return points


def examples(capture: Capture, count: int) -> list[int]:
    """Rows from every class alike, class by class."""
    names = np.asarray(capture.arrays["groups"])
    return sorted(sampling.balanced(names, count), key=names.__getitem__)


def caption(capture: Capture, row: int) -> str:
    """The image's class, and what the model said."""
    task, name = capture.info.task, bytes(capture.arrays["groups"][row]).decode(errors="replace")
    name = (task.in_words(capture.labels[row]) or name) if name.isdecimal() else name
    if "predicted" not in capture.arrays:
        return name
    metrics, predicted = capture.metrics, np.asarray(capture.arrays["predicted"][row : row + 1])
    if task.is_finite(predicted)[0]:
        is_right = "correct" in metrics and metrics["correct"][row] == 1
        answer = "right" if is_right else f"said {task.in_words(predicted[0])}"
        answer += f", {metrics['confidence'][row]:.0%}" if "confidence" in metrics else ""
    else:
        answer = "the output is not finite"
    return f"{name}: {answer}" if name else answer
