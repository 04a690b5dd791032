"""The task of a model on some images, and which of its outputs each of the user's class names stands for."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from attnscope.data.class_order import label_orders
from attnscope.engine.inputs.source import Source
from attnscope.engine.runner import Engine
from attnscope.intervals import is_clearly_lower
from attnscope.schema.manifest import Manifest
from attnscope.tasks import Task, task_for

IMAGES = 64


def _learned(engine: Engine, source: Source, usual: Task, other: Task) -> Task:
    """Of two class orders, `other` only if the model's loss is clearly lower under it."""
    images = [image for image in source.balanced(IMAGES) if image.sample.target in usual.class_order]
    if len(images) < 2:
        return usual
    logits, targets = engine.logits(torch.stack([x.values for x in images])), [x.sample.target for x in images]
    losses = (task.per_image(logits, task.labels(targets))["metrics/loss"] for task in (other, usual))
    return other if is_clearly_lower(*losses) else usual


def find_task(engine: Engine, manifest: Manifest, declared: Sequence[str], evidence: Source) -> Task:
    """`declared` are the model's own names for its classes, and `evidence` the images to try a guess on."""
    targets = manifest.targets
    task = task_for(engine.plan.outputs, targets)(engine.plan.outputs)
    classes = next((list(x) for x in (declared, manifest.classes) if len(x) == task.class_count), [])
    if engine.plan.logits is None:
        return replace(task, classes=classes)
    names = [target for target in targets if isinstance(target, str)]
    if (
        not names and list(declared) == classes
    ):  # A data set's numbers may stand for the model's classes in another order.
        names = [name for name in manifest.classes if name in classes]
    task, *others = (replace(task, class_order=order) for order in label_orders(names, classes, task.class_count))
    task = _learned(engine, evidence, task, *others) if others else task
    in_order = sorted(task.class_order, key=task.class_order.__getitem__)
    return replace(task, classes=classes or (in_order if len(in_order) == task.class_count else []))
