"""What a model is asked to predict. A new task is a subclass of `Task` and an entry in TASKS."""

from collections.abc import Sequence

from attnscope.errors import InputError
from attnscope.tasks.classification import Binary, MultiClass
from attnscope.tasks.multilabel import MultiLabel
from attnscope.tasks.regression import Regression
from attnscope.tasks.segmentation import Segmentation
from attnscope.tasks.task import Target, Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (MultiLabel, Regression, Binary, MultiClass, Segmentation)}
"""The first that fits is taken."""


def named(name: str) -> type[Task]:
    """In any common spelling."""
    key = name.lower().replace("-", "").replace("_", "")
    if (key := "multiclass" if key == "classification" else key) not in TASKS:
        raise InputError(f"There is no task '{name}'. Choose from {', '.join(TASKS)}.")
    return TASKS[key]


def task_for(outputs: int | None, targets: Sequence[Target] = (), name: str | None = None) -> type[Task]:
    """The task called `name`, or else that of a model with `outputs` values for each image on such `targets`.

    `outputs` is None for a model that is still to be built.
    """
    if name is None:
        return next(task for task in TASKS.values() if task.fits(outputs, targets))
    task = named(name)
    if task in (Binary, MultiClass) and outputs:  # Two classes may have one logit or two.
        if task is Binary and outputs > 2:
            raise InputError(f"A binary task has one output or two, and this model has {outputs}.")
        return Binary if outputs == 1 else MultiClass
    return task


__all__ = ["TASKS", "Target", "Task", "named", "task_for"]
