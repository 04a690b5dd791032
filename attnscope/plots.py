"""Matplotlib figures of runs and captures, for notebooks and the report."""

import io
import os
import warnings
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator

from attnscope import random_state
from attnscope.diagnosis import whole_evidence
from attnscope.diagnosis.evaluation import Evaluation, evaluate
from attnscope.diagnosis.verdict import judge
from attnscope.drawing import evaluation_panels, series, sheet
from attnscope.errors import InputError
from attnscope.metrics.table import explain, title
from attnscope.schema.capture import HEAD_METRICS, Capture
from attnscope.store.reader import Run, open_run

AnyRun = Run | str | os.PathLike[str]
AS_TEXT: dict[str, Any] = {"parse_math": False}
DPI = 110


class Figure(matplotlib.figure.Figure):
    """Shows itself in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer := io.BytesIO(), format="png", dpi=DPI, bbox_inches="tight")
        return buffer.getvalue()


def _capture(source: Capture | AnyRun) -> Capture:
    return source if isinstance(source, Capture) else open_run(source).load()


def _with_attention(source: Capture | AnyRun) -> Capture:
    if not (capture := _capture(source)).layers:
        raise InputError("This model has no attention layers to plot.")
    return capture


@random_state.preserved()
def overlays(
    source: Capture | AnyRun, rows: Sequence[int] | None = None, methods: Sequence[str] | None = None
) -> Figure:
    """Images above their maps.

    Args:
        source: A capture, a run or a run's folder.
        rows: Which images. By default some of each class.
        methods: Which maps. By default all.
    """
    image = sheet.draw(_capture(source), rows, methods)
    figure = Figure((image.width / DPI, image.height / DPI))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.imshow(image)
    return figure


@random_state.preserved()
def curves(run: AnyRun) -> Figure:
    """A `run`'s loss, score and attention on one step axis, with the onset and the best step."""
    opened = open_run(run)
    history, marks = opened.curves(), series.milestones(judge(whole_evidence(opened)))
    panels = series.panels(history, opened.load())
    figure = Figure((11, 2.7 * -(-len(panels) // 3) + 0.3), layout="constrained")
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(-(-len(panels) // 3), 3, number, xlabel="step")
        axes.set_title(panel.title, loc="left", fontsize=10, **AS_TEXT)
        for name, values in panel.lines.items():
            known = np.isfinite(values)
            style = "-" if known.all() else ".-"  # A map may be stored at some steps only.
            axes.plot(history["step"][known], values[known], style, color=series.SPLIT_COLOURS.get(name), label=name)
        for name, is_of_all in panel.of_all.items():
            axes.plot(
                history["step"][is_of_all], panel.lines[name][is_of_all], "o", color=series.SPLIT_COLOURS.get(name)
            )
        if panel.of_all:
            axes.set_xlabel("step (dots: all images; else a sample)")
        for (name, step), dashes in zip(reversed(marks.items()), ("--", ":"), strict=False):
            axes.axvline(step, color="0.4", linestyle=dashes, linewidth=1, label=f"{name}: {step}")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


@random_state.preserved()
def evaluation(source: Evaluation | AnyRun) -> Figure:
    """The confusion matrix, ROC curve and calibration, or true against predicted values.

    `source` is a run, whose best step is drawn, or what `attnscope.evaluate` returned.
    """
    panels = evaluation_panels.panels(source if isinstance(source, Evaluation) else evaluate(source))
    figure = Figure((min(4.6 * len(panels), 11), 4.4 if len(panels) < 3 else 3.8), layout="constrained")
    for draw, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(axes)
    return figure


@random_state.preserved()
def heads(source: Capture | AnyRun, metrics: Sequence[str] = ("scatter", "collapse", "selectivity")) -> Figure:
    """Layer-by-head heat maps of `metrics`, for a capture or run as `source`. Shares are drawn from 0 to 1."""
    capture = _with_attention(source)
    if unknown := [metric for metric in metrics if metric not in HEAD_METRICS]:
        raise InputError(f"Heads have no metric '{unknown[0]}'. Choose from {', '.join(HEAD_METRICS)}.")
    figure = Figure((1.2 + 3.3 * len(metrics), 1.4 + 0.24 * len(capture.layers)), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], metrics, strict=True):
        means = capture.head_means(metric)
        width = max(map(len, means.values()))
        grid = [np.pad(row, (0, width - len(row)), constant_values=np.nan) for row in means.values()]
        top = None if metric in ("entropy", "max_logit") else 1
        figure.colorbar(axes.imshow(grid, "viridis", aspect="auto", vmin=0, vmax=top))
        axes.set_title(f"{title(metric)}\n{explain(metric)}", fontsize=7.5, loc="left")
        axes.set_yticks(range(len(means)), list(means), fontsize=8, **AS_TEXT)
        axes.set_xlabel("head")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@random_state.preserved()
def triangle(run: AnyRun) -> Figure:
    """Each head's path through a `run`, between scatter, collapse and selectivity. The dot is its last step."""
    opened = open_run(run)
    capture = _with_attention(opened)
    figure = Figure((6, 4.6), layout="constrained")
    axes = figure.add_subplot(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.08, 0.94))
    axes.set_axis_off()
    axes.fill(*zip(*series.CORNERS.values(), strict=True), fill=False, edgecolor="0.6")
    for name, (x, y) in series.CORNERS.items():
        axes.text(x, y + (0.03 if y else -0.06), name, ha="center")
    scale = ScalarMappable(cmap="viridis")
    scale.set_clim(0, max(len(capture.layers) - 1, 1))
    points = sorted(series.head_paths(opened, capture), key=lambda p: (p["depth"], p["head"]))
    for (depth, _), path in groupby(points, lambda p: (p["depth"], p["head"])):
        xs, ys = zip(*((point["x"], point["y"]) for point in path), strict=True)
        axes.plot(xs, ys, "-o", color=scale.to_rgba(depth), linewidth=0.8, markersize=5, markevery=[-1])
    figure.colorbar(scale, ax=axes, label="layer", shrink=0.6, ticks=MaxNLocator(integer=True))
    return figure
