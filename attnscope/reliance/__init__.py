"""What a model relies on: cues are sought in training images, and tested by intervention on held-out ones."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.engine import methods
from attnscope.engine.inputs.source import Source
from attnscope.engine.runner import Engine
from attnscope.errors import some
from attnscope.progress import counting
from attnscope.reliance import choosing, marks, patches, properties
from attnscope.reliance.examples import Examples, PixelScale
from attnscope.reliance.trials import LocalCue, Located, Trials, local_candidate
from attnscope.schema.predictions import Predictions
from attnscope.schema.reliance import ClassSummary, CueKind, Reliance

MAPPED = 32
"""So many images of a class get maps, on each side."""
FEWEST = 6
"""A class needs this many images on each side to be tested."""


def _maps(engine: Engine, method: str, examples: Examples, label: int, scale: PixelScale) -> Tensor:
    """[image, y, x]: the class's map of each of its first images, summing to 1 unless it is empty."""
    pixels = examples.pixels[examples.rows_of(label)[:MAPPED]]
    found = engine.start(scale.values(pixels), torch.full((len(pixels),), label), [method], layers=False)()
    maps = torch.from_numpy(np.nan_to_num(found[f"maps/{method}"], posinf=0)).float().clamp(min=0)
    return maps / maps.sum((1, 2), keepdim=True).clamp(min=1e-30)


def _enlarged(maps: Tensor, examples: Examples) -> Tensor:
    return F.interpolate(maps[:, None], examples.pixels.shape[2:], mode="bilinear")[:, 0]


def _local_cues(
    sides: tuple[Examples, Examples],
    search: marks.Search,
    maps: list[Tensor],
    label: int,
    name: str,
    shared: LocalCue | None,
) -> Iterator[LocalCue]:
    """A mark, unless one is `shared` from another class, and the kinds of patch that the `maps` peak on elsewhere."""
    heat = [_enlarged(x, examples) for x, examples in zip(maps, sides, strict=False)]
    mark = shared or search.find(label, name, heat[0] if heat else None)
    if mark and not shared:
        yield mark
    if not heat:
        return
    known, held_out = (
        Located(examples, examples.rows_of(label)[:MAPPED], patches.around_peaks(x))
        for x, examples in zip(heat, sides, strict=True)
    )
    if mark and mark.cue.kind == CueKind.STAMP:
        known, held_out = known.apart_from(mark.known), held_out.apart_from(mark.held_out)
    yield from patches.kinds(known, held_out, label, name)


def _why_not(held_out: Predictions | None, train: Predictions | None) -> str:
    if held_out is None or not held_out.counted.any():
        return "it takes a model with a head, and labelled images"
    if not (task := held_out.task).membership(held_out.labels).shape[1]:
        return f"it takes classes, and the task is {task.name}"
    # A model whose cue is only in the training images is at chance on the others.
    has_learned = any(
        x and x.counted.any() and x.score().low > task.chance(x.answers.labels) for x in (held_out, train)
    )
    return "" if has_learned else "the model is no better than chance"


def measure(
    engine: Engine, sources: Mapping[str, Source], predictions: Mapping[str, Predictions], progress: bool = False
) -> Reliance:
    """`sources` are by split, held-out images first, and `predictions` tell their labels."""
    if reason := _why_not(predictions.get(next(iter(sources))), predictions.get("train")):
        return Reliance(omission=f"Shortcuts were not sought, since {reason}.")
    if not engine.takes_images_alone:
        return Reliance(omission="Shortcuts were not sought, since the model takes other inputs beside its images.")
    task, chosen = engine.task, choosing.choose(sources, predictions)
    sides = chosen.known, chosen.held_out
    labels = [n for n in chosen.labels if min(min(len(x.rows_of(n)), len(x.rows_without(n))) for x in sides) >= FEWEST]
    left_out = [task.class_name(n) for n in chosen.present if n not in labels]
    limit = f"at most {choosing.MOST_CLASSES} classes are tested, and " * (len(chosen.labels) < len(chosen.present))
    cause = f"{limit}a class needs {FEWEST} images to search in and {FEWEST} more to test on"
    omission = f"Shortcuts were not sought in {some(left_out)}: {cause}." if left_out else ""
    if not labels:
        return Reliance(omission=omission)
    trials, method = Trials(engine, chosen.held_out, chosen.scale), methods.class_map(engine.plan)
    if method and (failure := engine.failure_of(method)):
        omission = f"{omission} Patches were not tested, since there is no {method} map: {failure}".strip()
        method = None
    with counting("Seeking shortcuts", 1 + len(labels), progress) as tick:
        classes, cues = [], list(map(trials.tested, properties.candidates(*sides, labels)))
        shared: dict[int, LocalCue] = {}
        search = marks.Search(*sides)
        tick(1)
        for label in labels:
            maps = [_maps(engine, method, examples, label, chosen.scale) for examples in sides] if method else []
            for local in _local_cues(sides, search, maps, label, task.class_name(label), shared.get(label)):
                shared |= dict.fromkeys(local.sharers, local)
                cues.append(trials.tested(local_candidate(local, chosen.scale)))
            mean_map = maps[1].mean(0).double().round(decimals=5).tolist() if maps else []
            picture = chosen.scale.jpeg(chosen.held_out.pixels[chosen.held_out.rows_of(label)].mean(0))
            classes.append(ClassSummary(label, mean_map, picture))
            tick(1)
    return Reliance(method or "", trials.score, classes, cues, omission)
