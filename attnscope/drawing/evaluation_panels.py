"""The panels of `plots.evaluation`, each drawn on axes that it is given."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from attnscope.diagnosis.evaluation import Evaluation
from attnscope.drawing.names import shortened
from attnscope.metrics.classification import Calibration, Roc

MOST_NAMED, MOST_OUTPUTS, LONGEST_NAME = 20, 3, 18
BLUE = "#3b82c4"


def _confusion(counts: np.ndarray, names: list[str], axes: Axes) -> None:
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.set(title="Confusion matrix", xlabel="the model's answer", ylabel="the true class", xticks=[], yticks=[])
    if len(names) > MOST_NAMED:
        return
    size, names = min(10, 3 + 50 / len(names)), shortened(names, LONGEST_NAME)
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", fontsize=size, parse_math=False)
    axes.set_yticks(range(len(names)), names, fontsize=size, parse_math=False)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=size)


def _shares_on_both_axes(axes: Axes, diagonal: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color="0.5", label=diagonal)
    axes.set(xlim=(-0.02, 1.04), ylim=(-0.02, 1.04), aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)


def _roc(roc: Roc, now: tuple[float, float], axes: Axes) -> None:
    axes.plot(roc.false_positive_rate, roc.true_positive_rate, color=BLUE, label="at any threshold")
    axes.plot(*now, "o", color="#e07b00", label="as it answers now")
    axes.set(title="ROC curve", xlabel="false alarms (1 − specificity)", ylabel="found (sensitivity)")
    _shares_on_both_axes(axes, "guessing")
    axes.legend(frameon=False, loc="lower right", fontsize=9)


def _calibration(bins: Calibration, axes: Axes) -> None:
    sizes = 15 + 300 * bins.counts / bins.counts.sum()
    axes.scatter(bins.confidence, bins.accuracy, sizes, BLUE, alpha=0.8, label="larger for more answers", clip_on=False)
    axes.set(title="Calibration", xlabel="how sure it claims to be", ylabel="how often it is right")
    _shares_on_both_axes(axes, "as sure as it should be")
    axes.legend(frameon=False, loc="best", fontsize=9, markerscale=0.6)


def _values(true: np.ndarray, predicted: np.ndarray, title: str, axes: Axes) -> None:
    axes.scatter(true, predicted, 10, BLUE, alpha=0.5, linewidths=0)
    axes.axline((true[0], true[0]), slope=1, linestyle=":", color="0.5", label="exactly right")
    axes.set(xlabel="the true value", ylabel="the model's answer", box_aspect=1)
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", fontsize=9)


def panels(found: Evaluation) -> list[Callable[[Axes], None]]:
    """Those that the task has."""
    drawers: list[Callable[[Axes], None]] = []
    if found.confusion is not None:
        drawers.append(partial(_confusion, found.confusion, [figures.name for figures in found.classes]))
    if found.roc and found.positive:
        drawers.append(partial(_roc, found.roc, (1 - found.positive.specificity.mean, found.positive.recall.mean)))
    if found.calibration:
        drawers.append(partial(_calibration, found.calibration))
    if found.error:
        task = found.predictions.task
        true, predicted = (x.reshape(len(x), -1).T for x in found.predictions.answers)
        for n in range(min(task.outputs, MOST_OUTPUTS)):
            title = f"Output {task.class_name(n)} (of {task.outputs})" if task.outputs > 1 else "Each image"
            drawers.append(partial(_values, true[n], predicted[n], title))
    return drawers
