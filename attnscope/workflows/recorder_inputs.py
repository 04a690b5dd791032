"""From the images that a Recorder is given to the splits that it follows."""

from dataclasses import replace
from typing import Any

from torch import nn

from attnscope.data import listing
from attnscope.engine import guard
from attnscope.engine.inputs.augmentation import unaugmented
from attnscope.engine.inputs.opening import open_sources
from attnscope.engine.inputs.readers import DatasetReader
from attnscope.engine.inputs.source import Source
from attnscope.engine.several_inputs import Parameters
from attnscope.engine.tracing.trace import Focus, plan_for
from attnscope.errors import InputError, ModelError, some
from attnscope.models.loaded import Loaded
from attnscope.tasks import task_for
from attnscope.tasks.classification import MultiClass
from attnscope.workflows.labelling import class_count
from attnscope.workflows.probes import FollowedSplit, check_classes, follow
from attnscope.workflows.tracker import distinct_targets

ITEMS_LOOKED_AT = 24


def followed(given: dict[str, Any], masks: Any, loaded: Loaded, probes: int) -> dict[str, FollowedSplit]:
    """`given` has the held-out images first."""
    listed, takes = listing.sharing_masks(given, masks), Parameters.of(loaded.model)
    parts = {split: open_sources(x, may_cut=True, takes=takes) for split, x in listed.items() if x is not None}
    held_out = None
    joined = {}
    for split, sources in parts.items():
        plain = [unaugmented(source, held_out) for source in sources]
        held_out = plain[0][0] if split == "val" else None
        joined[split] = Source.joined([source for source, _ in plain]), any(is_left for _, is_left in plain)
    # One black and white for all splits: the training images', where they have any.
    levels = loaded.preprocess.levels or next(filter(None, (x.levels() for x, _ in reversed(joined.values()))), None)
    read = replace(loaded.preprocess, levels=levels)
    return {split: follow(x.using(read, loaded.processor), probes, is_left) for split, (x, is_left) in joined.items()}


def has_other_targets(split: FollowedSplit) -> bool:
    read, rows = split.whole.read, range(0, len(split.whole), len(split.whole) // ITEMS_LOOKED_AT + 1)
    return isinstance(read, DatasetReader) and not split.whole.is_sequential and read.has_other_targets(rows)


def outputs_of(model: nn.Module, splits: dict[str, FollowedSplit], focus: Focus) -> int | None:
    """How many scores a whole image gets, if that can be told. An output or layer that cannot be used raises."""
    example, classes = next(iter(splits.values())).probes.load(0), class_count(distinct_targets(splits))
    try:
        with guard.borrowed(model):
            plan = plan_for(model, tuple(example.values.shape), focus, example, classes)
    except ModelError:  # Each record says why.
        return None
    return None if plan.logits and plan.logits.is_dense else plan.outputs


def check(outputs: int | None, train: FollowedSplit, val: FollowedSplit | None, task: str | None) -> None:
    """Refuse splits between which a gap would mean nothing."""
    if val and len(shapes := {split.probes.load(0).values.shape for split in (train, val)}) > 1:
        raise InputError(f"Training and held-out images differ in shape: {[list(shape) for shape in shapes]}.")
    if outputs is None or not issubclass(task_for(outputs, list(set(train.whole.manifest.targets)), task), MultiClass):
        return
    check_classes(train.class_counts, val.class_counts if val else {}, [])
    ours, theirs = train.whole.manifest.classes, val.whole.manifest.classes if val else ()
    if ours and theirs and ours != theirs:
        odd = sorted(set(ours) ^ set(theirs)) or ["their order"]
        raise InputError(f"The classes differ between the splits ({some(odd)}), so their numbers do too.")
