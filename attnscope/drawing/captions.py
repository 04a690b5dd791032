"""An image's true answer and the model's, in words."""

import numpy as np

from attnscope.schema.capture import Capture
from attnscope.schema.image_table import ImageTable
from attnscope.tasks import Task
from attnscope.tasks.multilabel import MultiLabel
from attnscope.tasks.regression import Regression
from attnscope.tasks.segmentation import Segmentation

OF_NO_CLASS = ("rollout", "eigencam", "kpcacam", "fem")
"""The maps that are the same whichever class is asked about."""


def explained(capture: Capture, task: Task, row: int, method: str | None) -> str:
    """The class or output that an image's map explains. Nothing where there is no choice of one."""
    if method not in capture.maps or method in OF_NO_CLASS or task.class_count < 2 or "targets" not in capture.arrays:
        return ""
    return task.class_name(capture.arrays["targets"][row])


def at_step(capture: Capture, row: int, method: str | None) -> str:
    """For a frame among several steps, over which the class that a map explains may change."""
    name = explained(capture, capture.info.task.with_known_names(), row, method)
    return f"step {capture.step}" + (f", for {name}" if name else "")


def _mistakes(task: MultiLabel, labels: np.ndarray, predicted: np.ndarray) -> str:
    kinds = {"missed": (labels == 1) & (predicted == 0), "added": (labels == 0) & (predicted == 1)}
    return "; ".join(f"{kind} {task.in_words(marks)}" for kind, marks in kinds.items() if marks.any())


def caption(table: ImageTable, task: Task, row: int, unknown_class: str = "") -> str:
    """`unknown_class` is the image's class where the model has no output for it."""
    labels, metrics = table.arrays["labels"][row], table.metrics
    truth = task.in_words(labels) or unknown_class
    if "predicted" not in table.arrays:
        return truth
    predicted = np.asarray(table.arrays["predicted"][row : row + 1])
    answer = f"said {task.in_words(predicted[0])}"
    if not task.is_finite(predicted)[0]:
        answer = "the output is not finite"
    elif isinstance(task, Regression):
        return f"true {truth}; {answer}" if truth else answer
    elif isinstance(task, Segmentation):
        answer += f" on {metrics['confidence'][row]:.0%} of the pixels"
    elif metrics["correct"][row] == 1:
        answer = f"right, {metrics['confidence'][row]:.0%}"
    elif isinstance(task, MultiLabel):
        answer = _mistakes(task, labels, predicted[0]) or answer
    else:
        answer += f", {metrics['confidence'][row]:.0%}"
    return f"{truth}: {answer}" if truth else answer
