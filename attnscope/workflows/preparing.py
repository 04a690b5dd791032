"""From a model and images in any form to a module on its device, and the images as it is to get them."""

import copy
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from attnscope.data import ids
from attnscope.engine import guard
from attnscope.engine.devices import ranks
from attnscope.engine.inputs.opening import open_source
from attnscope.engine.inputs.source import Source
from attnscope.engine.several_inputs import ONE_IMAGE, Parameters
from attnscope.engine.tracing import model_output
from attnscope.engine.tracing.trace import Focus, plan_for
from attnscope.errors import InputError, ModelError, first_line
from attnscope.models import search
from attnscope.models.loaded import Loaded, Request
from attnscope.models.published import describe
from attnscope.models.remembering import remembered
from attnscope.schema.run_info import RunInfo
from attnscope.workflows import identity
from attnscope.workflows.labelling import TaskHints, class_count

Model = nn.Module | Loaded | str | os.PathLike[str]


@dataclass(frozen=True)
class Prepared:
    loaded: Loaded
    source: Source
    hints: TaskHints
    info: RunInfo


def _loaded(model: Model, request: Request) -> Loaded:
    if isinstance(model, nn.Module | Loaded):
        return describe(model, request)
    from attnscope.models.loading import load  # timm and torchvision take seconds to import

    return load(model, request)


def _scored_output(loaded: Loaded, source: Source, focus: Focus) -> model_output.Output:
    """What the search for the preprocessing is to score. It runs before the engine has found the model's head."""
    if focus.output is not None or not source.is_files or loaded.is_published:
        return focus.output
    shape = (len(loaded.preprocess.mean), *loaded.preprocess.size)
    # At a size that the model does not take, the search still has to find one that it does.
    failures = RuntimeError, AssertionError, ValueError, TypeError, ModelError
    with guard.borrowed(loaded.model), torch.no_grad(), suppress(*failures):
        output = model_output.call(loaded.model, torch.zeros(1, *shape).to(*guard.placement(loaded.model)))
        if len(model_output.tensors(output)) > 1:
            head = plan_for(loaded.model, shape, label_classes=class_count(source.manifest)).logits
            return head.output if head else None
    return None


def _failure(loaded: Loaded, source: Source, focus: Focus) -> str:
    """Why the model cannot be traced on the first image, or nothing."""
    example = source.using(loaded.preprocess, loaded.processor).first()
    try:
        with guard.borrowed(loaded.model):
            plan_for(loaded.model, tuple(example.values.shape), focus, example, class_count(source.manifest))
    except (ModelError, InputError) as error:
        return first_line(error.__cause__ or error)
    return ""


def _placed(
    loaded: Loaded, source: Source, focus: Focus, device: str | torch.device | None, has_users_code: bool
) -> tuple[Loaded, list[str]]:
    """The model on its device, and a note if it stays off a GPU. A user's code may hold tensors that do not move."""
    current = guard.placement(loaded.model)[0]
    if (chosen := ranks.choose_device(device, current)) == current:
        return loaded, []
    moved = replace(loaded, model=(copy.deepcopy(loaded.model) if has_users_code else loaded.model).to(chosen))
    failure = _failure(moved, source, focus) if has_users_code and device is None else ""
    if failure and not _failure(loaded, source, focus):
        return loaded, [f"The model ran on the processor, since it or its output function fails on {chosen}: {failure}"]
    return moved, []


def prepare(
    model: Model,
    images: Any,
    masks: Any,
    request: Request,
    hints: TaskHints,
    focus: Focus,
    device: str | torch.device | None,
    progress: bool,
) -> Prepared:
    """Call it under `guard.own_randomness`. A model of the user's is copied if it has to move."""
    module = model.model if isinstance(model, Loaded) else model
    takes = Parameters.of(guard.unwrap(module)) if isinstance(module, nn.Module) else ONE_IMAGE
    source = open_source(images, masks, takes)
    levels = source.levels()
    source = source.using(replace(source.preprocess, levels=levels))
    if not (is_the_users := isinstance(model, nn.Module | Loaded)):
        source = replace(source, manifest=ids.identified(source.manifest))
    loaded = _loaded(model, replace(request, images=source, levels=levels))
    has_users_code = is_the_users or ":" in (request.arch or "") or callable(focus.output)
    loaded, notes = _placed(loaded, source, focus, device, has_users_code)
    hints = replace(hints, name=hints.name or loaded.task, classes=hints.classes or loaded.classes)
    loaded = replace(loaded, classes=list(hints.classes), output=_scored_output(loaded, source, focus))
    settle = partial(search.settle, loaded, source, hints.name, not isinstance(model, nn.Module), progress)
    if has_users_code or loaded.is_published:
        outcome = settle()  # The user's own code may have changed since the last time.
    else:
        facts = identity.of_weights(loaded.model), replace(loaded, processor=None), hints.name, focus.output
        outcome = remembered(settle, search.Outcome, source, facts)
    loaded = outcome.applied_to(loaded)
    info = replace(
        loaded.info().of_images(source.manifest),
        reads_files=source.needs_preprocessing,
        is_input_confirmed=outcome.is_confirmed,
        rivals=list(outcome.rivals),
    )
    info = replace(info, notes=info.notes + notes)
    return Prepared(loaded, source.using(loaded.preprocess, loaded.processor), hints, info)
