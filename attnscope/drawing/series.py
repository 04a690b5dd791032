"""What each chart and caption shows, as plain data. The figures and the viewer both draw from here."""

from typing import Any, NamedTuple

import numpy as np

from attnscope.data import sampling
from attnscope.drawing import captions
from attnscope.metrics.table import explain, title
from attnscope.schema.capture import Capture
from attnscope.schema.findings import Diagnosis
from attnscope.store.reader import Run
from attnscope.tasks import TASKS

SPLIT_NAMES = {"train": "training", "val": "held-out", "test": "test", "all": "all", "other": "other"}
LINE_NAMES = SPLIT_NAMES | {"all_val": "all held-out"}
"""Version 1 logged all held-out images beside the probes."""
SPLIT_COLOURS = {"training": "#3b82c4", "held-out": "#e07b00", "all held-out": "#9a8f85"}
CORNERS = {"scatter": (0.0, 0.0), "collapse": (1.0, 0.0), "selectivity": (0.5, 0.75**0.5)}


class Panel(NamedTuple):
    title: str
    explanation: str
    lines: dict[str, np.ndarray]
    of_all: dict[str, np.ndarray] = {}  # noqa: RUF012 (never changed)
    """For a line that is mostly of a sample, [step]: whether that step was scored on more images."""


def panel(curves: dict[str, np.ndarray], metric: str) -> Panel:
    """One metric in every split."""
    lines = {name: curves[f"{split}/{metric}"] for split, name in LINE_NAMES.items() if f"{split}/{metric}" in curves}
    lines = {name: x for name, x in lines.items() if np.isfinite(x).any()}
    counts = {name: curves[f"{split}/images"] for split, name in LINE_NAMES.items() if f"{split}/images" in curves}
    is_score = metric == "loss" or any(metric == task.score_key for task in TASKS.values())
    of_all = {name: x > np.fmin.reduce(x) for name, x in counts.items() if is_score and (x > np.fmin.reduce(x)).any()}
    sampled = f" {' and '.join(of_all).capitalize()}: a sample at most steps." if of_all else ""
    return Panel(title(metric), explain(metric) + sampled, lines, of_all)


def every_panel(curves: dict[str, np.ndarray]) -> dict[str, Panel]:
    """By name, each metric and each of the user's own scalars. Those are marked, as they may have a metric's name."""
    found: dict[str, Panel] = {}
    for name, values in curves.items():
        split, _, metric = name.partition("/")
        if split not in LINE_NAMES and name != "step":
            found[f"{name} (logged)"] = Panel(name, "Logged by the training loop.", {"logged": values})
        elif metric and metric not in found:
            found[metric] = panel(curves, metric)
    return {name: x for name, x in found.items() if x.lines}


def _has_map(curves: dict[str, np.ndarray], split: str, method: str | None) -> np.ndarray:
    """[step]: not every step need hold the same maps."""
    return np.isfinite(curves.get(f"{split}/{method}.empty", np.full(len(curves["step"]), np.nan)))


def method_over_steps(curves: dict[str, np.ndarray], capture: Capture) -> str | None:
    """The map to follow through training: the default one, unless more steps hold another of the capture's."""
    methods = dict.fromkeys([capture.primary_method, *capture.maps])
    return max(methods, key=lambda method: _has_map(curves, capture.split, method).sum())


def panels(curves: dict[str, np.ndarray], capture: Capture) -> list[Panel]:
    method = method_over_steps(curves, capture)
    names = [
        "loss",
        capture.info.task.score_key,
        "scatter",
        "collapse",
        f"{method}.view_stability",
        f"{capture.primary_method}.mask_share",
    ]
    names += ["confidence", f"{method}.concentration", f"{method}.neighbour_stability"]
    return [found for name in names if (found := panel(curves, name)).lines][:6]


def milestones(diagnosis: Diagnosis) -> dict[str, int]:
    steps = {"overfit begins": diagnosis.onset_step, "best step": diagnosis.best_step}
    return {name: step for name, step in steps.items() if step is not None}


def spaced(steps: list[int], count: int) -> list[int]:
    """At most `count` of the steps, with the first and the last."""
    return [steps[n] for n in np.unique(np.linspace(0, len(steps) - 1, min(count, len(steps))).round().astype(int))]


def with_map(run: Run, steps: list[int], split: str, method: str | None, count: int) -> list[Capture]:
    """At most `count` of the `steps`, evenly spaced among those that hold the map."""
    curves = run.curves()
    has_map = set(curves["step"][_has_map(curves, split, method)].tolist())
    captures = []
    for step in spaced([step for step in steps if step in has_map], count):
        with run.noting_damage():
            captures.append(run.load(step, split))
    return [capture for capture in captures if method in capture.maps]


def head_paths(run: Run, capture: Capture, most_steps: int = 12) -> list[dict[str, Any]]:
    """Each head's place in the triangle, in the capture's split and at some steps up to the capture's."""
    points = []
    for step in spaced([step for step in run.steps if step <= capture.step], most_steps):
        with run.noting_damage():
            scatters, collapses = map(run.load(step, capture.split).head_means, ("scatter", "collapse"))
            for depth, layer in enumerate(scatters):
                shares = np.stack([scatters[layer], collapses[layer], 1 - scatters[layer] - collapses[layer]], 1)
                rows = np.hstack([shares, shares @ np.array(list(CORNERS.values()))])
                points += [
                    {"step": step, "depth": depth, "layer": layer, "head": head}
                    | dict(zip((*CORNERS, "x", "y"), values.tolist(), strict=True))
                    for head, values in enumerate(rows)
                    if np.isfinite(values).all()
                ]
    return points


def examples(capture: Capture, count: int) -> list[int]:
    """Rows from every class alike, class by class."""
    names = np.asarray(capture.arrays["groups"])
    return sorted(sampling.balanced(names, count), key=names.__getitem__)


def caption(capture: Capture, row: int) -> str:
    """The image's class, and what the model said."""
    name = bytes(capture.arrays["groups"][row]).decode(errors="replace")
    return captions.caption(capture, capture.info.task.with_known_names(), row, name)
