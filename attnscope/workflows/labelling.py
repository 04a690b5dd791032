"""The task of a model on some images, and which of its outputs each of the user's class names stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from attnscope import tasks
from attnscope.engine.inputs.source import LoadedImage, Source
from attnscope.engine.runner import Engine
from attnscope.engine.several_inputs import stacked
from attnscope.errors import InputError
from attnscope.intervals import is_clearly_lower
from attnscope.models import class_order
from attnscope.schema.manifest import Manifest
from attnscope.schema.run_info import AS_GIVEN, AS_STATED, Choice, SettingSource
from attnscope.tasks import Target, Task, task_for
from attnscope.tasks.classification import SIGNS, Binary, MultiClass, are_signs, class_number
from attnscope.tasks.multilabel import MultiLabel
from attnscope.tasks.regression import Regression
from attnscope.tasks.segmentation import Segmentation

FIRST_LOOK, PER_CLASS, MOST_IMAGES = 32, 10, 512
SPARE_OUTPUTS, IMAGENETS = 8, (1000, 1001, 11821, 21841, 21843)
"""With this many outputs for each class of the labels, a model may give an embedding, unless it has ImageNet's."""
IN_SORTED_ORDER = Choice(SettingSource.DEFAULT, "in sorted order, as training scripts usually number them")
BORNE_OUT = Choice(SettingSource.EVIDENCE, "in sorted order, which the model's answers bear out")
LEARNED = Choice(SettingSource.EVIDENCE, "the order that the model's answers follow")


@dataclass(frozen=True)
class TaskHints:
    """What is known of the task beforehand."""

    name: str | None = None
    classes: Sequence[str] = ()
    """The model's own names for its outputs."""
    are_classes_given: bool = False

    @classmethod
    def given(cls, task: str | None, classes: Sequence[str] | str | None) -> "TaskHints":
        """By the user."""
        names = classes.split(",") if isinstance(classes, str) else list(map(str, classes or ()))
        return cls(task and tasks.named(task).name, [name.strip() for name in names], bool(names))


def class_count(manifest: Manifest) -> int:
    """How many classes the targets have. 0 where they are not one class each."""
    targets = set(manifest.targets) - {None}
    if all(isinstance(target, str) for target in targets):
        return len(targets)
    numbers = list(map(class_number, targets))
    return max(max(numbers) + 1, len(manifest.classes)) if min(numbers) >= 0 else 0


def logits_of(engine: Engine, images: Sequence[LoadedImage]) -> np.ndarray:
    """[image, output]"""
    return engine.logits(torch.stack([x.values for x in images]), stacked([x.beside for x in images]))


def _answers(engine: Engine, task: Task, source: Source, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The logits and the targets of some images."""
    images = [x for x in replace(source, keeps_pictures=False).balanced(count) if isinstance(x.sample.target, str)]
    if not images:
        return np.zeros((0, task.outputs)), np.array([], str)
    return logits_of(engine, images), np.array([image.sample.target for image in images])


def _tested_label_order(engine: Engine, usual: MultiLabel, source: Source) -> tuple[class_order.Order, Choice]:
    logits, seen = _answers(engine, usual, source, min(2 * PER_CLASS * usual.outputs, MOST_IMAGES))
    order, targets = dict(usual.class_order), seen.tolist()
    if len(targets) < 2:
        return order, IN_SORTED_ORDER
    best = class_order.best_label_order(
        usual.strength(logits), usual.labels(targets), sorted(order, key=order.__getitem__)
    )
    if best == order:
        return order, BORNE_OUT
    ours, theirs = (
        x.per_image(logits, x.labels(targets))["metrics/loss"] for x in (replace(usual, class_order=best), usual)
    )
    return (best, LEARNED) if is_clearly_lower(ours, theirs) else (order, IN_SORTED_ORDER)


def _tested_order(engine: Engine, task: Task, names: list[str], source: Source) -> tuple[class_order.Order, Choice]:
    """For a model that does not name its classes as the images do."""
    usual, *others = class_order.usual_orders(names, bool(task.classes), task.class_count)
    if isinstance(task, MultiLabel) and len(usual) == task.outputs:
        return _tested_label_order(engine, replace(task, class_order=usual), source)
    can_be_learned = class_order.can_be_learned(names, task.class_count)
    if not isinstance(task, MultiClass) or not (can_be_learned or others):
        return usual, IN_SORTED_ORDER
    logits, seen = _answers(engine, task, source, max(FIRST_LOOK, min(3 * len(names), MOST_IMAGES)))
    chances = task.strength(logits)
    if len(seen) < 2:
        return usual, IN_SORTED_ORDER

    def losses(order: class_order.Order) -> np.ndarray:
        return -np.log(chances[np.arange(len(seen)), [order.get(name, 0) for name in seen]].clip(1e-30))

    if others and is_clearly_lower(losses(others[0]), losses(usual)):
        usual = others[0]
    if class_order.best_order(chances, seen).items() <= usual.items():
        return usual, BORNE_OUT
    if can_be_learned:
        more = min(max(PER_CLASS * len(names), 2 * FIRST_LOOK), MOST_IMAGES)
        logits, seen = _answers(engine, task, source, more)
        if learned := class_order.learned_order(task.strength(logits), seen, usual):
            return learned, LEARNED
    return usual, IN_SORTED_ORDER


def _kind(engine: Engine, targets: list[Target], name: str | None) -> type[Task]:
    head = engine.plan.logits
    is_dense = bool(head and head.is_dense)
    if name and head and is_dense != (name == Segmentation.name):
        scored = "each pixel" if is_dense else "whole images"
        raise InputError(f"The task cannot be {name}, since the model's output scores {scored}. See --output.")
    if is_dense:
        return Segmentation
    # One score of the user's own making, such as a similarity, has no other side to explain.
    is_a_value = callable(engine.focus.output) and engine.plan.outputs == 1 and len(set(targets) - {None}) != 2
    return Regression if is_a_value and not name else task_for(engine.plan.outputs, targets, name)


def _refuse_embedding(engine: Engine, task: Task, manifest: Manifest, evidence: Source) -> None:
    """Many outputs, of which the largest is hardly ever one of the labels' few classes, are no class scores."""
    least = SPARE_OUTPUTS * max(class_count(manifest), 2)
    if type(task) is not MultiClass or task.classes or task.outputs in IMAGENETS or task.outputs < least:
        return
    images = replace(evidence, keeps_pictures=False).balanced(FIRST_LOOK)
    labels = task.labels([*set(manifest.targets), *(image.sample.target for image in images)])
    known = np.unique(labels[labels >= 0])
    is_few = len(known) >= 2 and (known.max() + 1) * SPARE_OUTPUTS <= task.outputs
    if is_few and np.isin(logits_of(engine, images).argmax(1), known).mean() < 0.5:
        raise InputError(
            f"The model gives {task.outputs} values for an image, and the largest is seldom one of the labels' "
            f"{len(known)} classes. If they are an embedding, give a function that makes scores of it as output. "
            "If they are class scores, give --task multiclass."
        )


def _ordered(
    engine: Engine, task: Task, manifest: Manifest, hints: TaskHints, evidence: Source
) -> tuple[Task, Choice | None]:
    names, classes = task.names_in(list(dict.fromkeys(manifest.targets))), list(task.classes)
    if isinstance(task, Binary) and are_signs(manifest.targets) and not manifest.classes:
        return replace(task, class_order=SIGNS, classes=classes or list(SIGNS)), None
    # A data set's numbers may stand for the model's own classes in another order.
    named = names or (list(manifest.classes) if isinstance(task, MultiClass) and list(hints.classes) == classes else [])
    if order := class_order.declared_order(named, classes, task.class_count):
        return replace(task, class_order=order), AS_GIVEN if hints.are_classes_given else AS_STATED
    if not names:
        return task, None
    order, choice = _tested_order(engine, task, names, evidence)
    in_order = sorted(order, key=order.__getitem__) if len(order) == task.class_count else []
    return replace(task, class_order=order, classes=classes or in_order), choice if order else None


def find_task(engine: Engine, manifest: Manifest, hints: TaskHints, evidence: Source) -> tuple[Task, Choice | None]:
    """The task, and where its class order came from if the targets are names. `evidence` is for trying a guess."""
    targets = list(dict.fromkeys(manifest.targets))
    task = _kind(engine, targets, hints.name)(engine.plan.outputs)
    if hints.are_classes_given and not len(set(hints.classes)) == len(hints.classes) == task.class_count:
        raise InputError(f"--classes needs {task.class_count} different names, one for each of the model's classes.")
    classes = next((list(x) for x in (hints.classes, manifest.classes) if len(x) == task.class_count), [])
    task = replace(task, classes=classes)
    if engine.plan.logits is None or isinstance(task, Segmentation):
        return task, None
    task, choice = _ordered(engine, task, manifest, hints, evidence)
    if not hints.name and engine.focus.output is None:
        _refuse_embedding(engine, task, manifest, evidence)
    return task, choice
