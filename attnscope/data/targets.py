"""What the targets of a set of images tell before there is a model."""

from collections import Counter
from pathlib import Path

import numpy as np

from attnscope.errors import InputError, some
from attnscope.schema.manifest import Manifest
from attnscope.tasks import Task, task_for
from attnscope.tasks.classification import Binary, MultiClass
from attnscope.tasks.multilabel import MultiLabel
from attnscope.tasks.regression import MOST_NUMBERED_CLASSES
from attnscope.tasks.task import as_number


def _is_a_numbering(numbers: list[float], manifest: Manifest) -> bool:
    """Class numbers count up from 0 or 1 without a gap, and each has several images."""
    is_unbroken = min(numbers) in (0, 1) and max(numbers) - min(numbers) + 1 == len(numbers)
    return is_unbroken and min(Counter(manifest.targets).values()) >= 5


def task_of(manifest: Manifest, name: str | None) -> Task:
    """That of a model which is still to be built for the targets of `manifest`, or else the task called `name`."""
    targets = list(dict.fromkeys(manifest.targets))
    kind = task_for(None, targets, name)
    names = list(manifest.classes) or kind.names_in(targets)
    numbers = [as_number(x) for x in targets if isinstance(x, str)]
    are_many_numbers = len(numbers) > MOST_NUMBERED_CLASSES and np.isfinite(numbers).all()
    are_folders = all(Path(sample.path).parent.name == sample.target for sample in manifest)
    if (
        name is None
        and kind is MultiClass
        and are_many_numbers
        and not are_folders
        and not _is_a_numbering(numbers, manifest)
    ):
        raise InputError(
            f"The labels are {len(numbers)} different numbers, which may be classes or values. "
            "Say which with --task multiclass or --task regression."
        )
    if kind is Binary and len(names) != 2:
        raise InputError(f"A binary task has two classes, and the images have {len(names)}: {some(names)}.")
    outputs = 1 if kind is Binary else len(names) or 1
    return kind(outputs, names, {} if manifest.classes else {name: number for number, name in enumerate(names)})


def strata(task: Task, labels: np.ndarray) -> np.ndarray:
    """[image]: its class, its rarest label, or the fifth of all values that it lies in, by `task` and its `labels`."""
    if isinstance(task, MultiClass):
        return labels
    if isinstance(task, MultiLabel):
        present = labels == 1
        kinds = np.where(present.any(1), np.where(present, present.sum(0), np.inf).argmin(1), -1)
    else:
        first = labels.reshape(len(labels), -1)[:, 0]
        kinds = np.searchsorted(np.quantile(first, [0.2, 0.4, 0.6, 0.8]), first)
    return np.unique(kinds, return_inverse=True)[1]
