"""From a model and images in any form to a module on its device, and the images as it is to get them."""

import copy
import os
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from attnscope.engine import guard
from attnscope.engine.devices import ranks
from attnscope.engine.inputs.opening import open_source
from attnscope.engine.inputs.source import Source
from attnscope.models import search
from attnscope.models.loaded import Loaded, Request
from attnscope.models.published import describe
from attnscope.schema.run_info import RunInfo
from attnscope.workflows.labelling import TaskHints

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


def prepare(
    model: Model,
    images: Any,
    masks: Any,
    request: Request,
    hints: TaskHints,
    device: str | torch.device | None,
    progress: bool,
) -> Prepared:
    """Call it under `guard.own_randomness`. A model of the user's is copied if it has to move."""
    source = open_source(images, masks)
    levels = source.levels()
    source = source.using(replace(source.preprocess, levels=levels))
    loaded = _loaded(model, replace(request, images=source, levels=levels))
    is_the_users = isinstance(model, nn.Module | Loaded)
    current = guard.placement(loaded.model)[0]
    if (chosen := ranks.choose_device(device, current)) != current:
        loaded = replace(loaded, model=(copy.deepcopy(loaded.model) if is_the_users else loaded.model).to(chosen))
    hints = replace(hints, name=hints.name or loaded.task, classes=hints.classes or loaded.classes)
    outcome = search.settle(
        replace(loaded, classes=list(hints.classes)), source, hints.name, not isinstance(model, nn.Module), progress
    )
    loaded = outcome.loaded
    info = replace(
        loaded.info().of_images(source.manifest),
        reads_files=source.needs_preprocessing,
        is_input_confirmed=outcome.is_confirmed,
        rivals=list(outcome.rivals),
    )
    return Prepared(loaded, source.using(loaded.preprocess, loaded.processor), hints, info)
