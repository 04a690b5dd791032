"""What a model is asked to predict. A new task is a subclass of `Task` and an entry in TASKS."""

from collections.abc import Sequence

from attnscope.tasks.classification import Binary, MultiClass
from attnscope.tasks.task import Target, Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Binary, MultiClass)}
"""The first that fits is taken."""


def task_for(outputs: int, targets: Sequence[Target] = ()) -> type[Task]:
    """The task that a model with `outputs` values for each image has on such `targets`."""
    return next(task for task in TASKS.values() if task.fits(outputs, targets))


__all__ = ["TASKS", "Target", "Task", "task_for"]
