"""Cues of the whole image. A new one is a row in PROPERTIES."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance.examples import Examples
from attnscope.reliance.properties import axes, details, framing, tones
from attnscope.reliance.trials import Candidate, Edit
from attnscope.schema.reliance import Cue, CueKind

MARGIN = 1 / 6
ALIKE = 0.65
"""A property that tells no class with this accuracy is not tested."""
TOGETHER = 0.8
"""Properties that each tell the same classes with this accuracy are also tested together."""
IN_THE_MARGIN, IN_THE_BULK = 0.7, 0.55
"""What the camera or an edit did shows in the margin and in most pixels too, with these shares of its lead on chance."""
PLAIN = 0.15
TEXTURE = 0.3
"""Less than this share of a texture's variance is between its sixteenths."""


@dataclass(frozen=True)
class Property:
    measure: Callable[[Examples], Tensor]
    """[image, value]"""
    change: Callable[[Tensor, Tensor], Tensor]
    """Pixels whose measure has moved by about [image, value]."""
    noun: str
    words: tuple[str, ...] = ()
    """For images that have less of it, and more."""
    where: Literal["scene", "colours", "frame", "file"] = "scene"
    """What has it. An object's outline on a plain background changes what the frame seems to have."""
    bulk: Callable[[Examples], Tensor] | None = None
    """A duller measure that no small defect can sway, where one can sway `measure`."""

    @property
    def is_of_the_scene(self) -> bool:
        return self.where in ("scene", "colours")


PROPERTIES = {
    "sharpness": Property(details.sharpness, details.with_sharpness, "sharpness", ("more blurred", "sharper")),
    "noise": Property(details.noise, details.with_noise, "noise", ("smoother", "noisier")),
    "saturation": Property(
        tones.saturation, tones.with_saturation, "saturation", ("greyer", "more colourful"), "colours"
    ),
    "contrast": Property(tones.contrast, tones.with_contrast, "contrast", ("flatter", "harder")),
    "colour": Property(tones.cast, tones.with_cast, "colour cast", where="colours", bulk=partial(tones.cast, ranks=tones.BULK)),
    "brightness": Property(tones.brightness, tones.with_brightness, "brightness", ("darker", "brighter"), bulk=partial(tones.brightness, ranks=tones.BULK)),
    "vignette": Property(framing.vignette, framing.with_vignette, "light towards the edges", where="frame"),
    "border": Property(framing.border, framing.with_border, "border", ("darker there", "brighter there"), "frame"),
    "padding": Property(framing.padding, framing.with_padding, "padding", where="file"),
    "size": Property(framing.source_size, framing.with_source_size, "size as files", ("smaller", "larger"), "file"),
    "shape": Property(framing.source_shape, framing.with_source_shape, "shape as files", ("taller", "wider"), "file"),
}


class _Difference(NamedTuple):
    """A property in which some classes differ from the others."""

    cue: Cue
    one: Property
    axis: axes.Axis
    swaps: Tensor
    """[held-out image, value]: the change that gives it the value of its own rank on the other side."""


def _in_the_margin(one: Property, examples: Examples) -> Tensor:
    """The mean of its measures on the top and bottom edges, side by side, and on the left and right ones."""
    pixels, depth = examples.pixels, max(round(MARGIN * min(examples.pixels.shape[2:])), 2)
    flat, upright = (torch.cat([x[:, :, :depth], x[:, :, -depth:].flip(2)], 3) for x in (pixels, pixels.mT))
    return (one.measure(replace(examples, pixels=flat)) + one.measure(replace(examples, pixels=upright.mT))) / 2


def _is_texture(pixels: Tensor) -> bool:
    grey = pixels.mean(1)
    return bool((F.adaptive_avg_pool2d(grey, 4).var((1, 2)) < TEXTURE * grey.var((1, 2))).float().mean() > 0.5)


def _has_a_plain_background(pixels: Tensor) -> bool:
    """Whether most images have much of the level that their corners usually have."""
    grey = pixels.mean(1)
    is_plain = (grey - grey[:, [0, 0, -1, -1], [0, -1, 0, -1]].median()).abs() < 5 * tones.FLOOR
    return bool((is_plain.float().mean((1, 2)) > PLAIN).float().mean() > 0.8)


def _is_grey_on_one_side(known: Examples, sides: np.ndarray) -> bool:
    is_grey = tones.is_grey(known.pixels).float()
    return bool((is_grey[sides == 1].mean() - is_grey[sides == 0].mean()).abs() > 0.5)


def _may_be_subject(one: Property, known: Examples, axis: axes.Axis) -> bool:
    """A subject has its own tone, colour and grain. So these are plainly not the subject's only if seen beside it."""
    if one.where == "file":
        return False
    if one.where == "frame":
        return _has_a_plain_background(known.pixels)
    beside = axes.of(_in_the_margin(one, known), known, axis.label, axis.sharers)
    return not beside or beside.accuracy - 0.5 < IN_THE_MARGIN * (axis.accuracy - 0.5)


def _ranks(values: Tensor) -> Tensor:
    return ((values[:, None] < values).sum(0) + (values[:, None] <= values).sum(0)) / (2 * len(values))


def _borne_out(one: Property, known: Examples, labels: list[int]) -> Property:
    """With its duller measure, unless that bears out what the keener one tells."""
    if not one.bulk or not (keen := axes.best(one.measure(known), known, labels)):
        return one
    dull = axes.of(one.bulk(known), known, keen.label, keen.sharers)
    return one if dull and dull.accuracy - 0.5 >= IN_THE_BULK * (keen.accuracy - 0.5) else replace(one, measure=one.bulk)


def _difference(name: str, known: Examples, held_out: Examples, labels: list[int]) -> _Difference | None:
    """For the classes that it tells best among the `known` images."""
    one = _borne_out(PROPERTIES[name], known, labels)
    if not (axis := axes.best(measures := one.measure(known), known, labels)) or axis.accuracy <= ALIKE:
        return None
    before, values = measures @ axis.weights, one.measure(held_out) @ axis.weights
    sought, tested = (x.merged(axis.label, axis.sharers).membership[:, axis.label] for x in (known, held_out))
    if not values.isfinite().all() or (tested == 0).sum() < 2:
        return None
    alone = float(axes.accuracy(values[tested == 1], values[tested == 0], torch.tensor([axis.threshold])))
    if alone <= ALIKE:
        return None
    swapped = values.clone()
    for side in (0, 1):
        swapped[tested == side] = before[sought == 1 - side].quantile(_ranks(values[tested == side]))
    words = f": they are {one.words[bool(axis.step.sum() > 0)]}" if one.words else ""
    cue = Cue(
        name=name,
        kind=CueKind.PROPERTY,
        label=axis.label,
        description=f"the images' {one.noun}{words}",
        alone=alone,
        may_be_subject=_may_be_subject(one, known, axis),
        is_of_texture=one.is_of_the_scene and _is_texture(known.pixels),
        is_grey_or_not=one.where == "colours" and _is_grey_on_one_side(known, sought),
    )
    return _Difference(cue, one, axis, (swapped - values)[:, None] * axis.step)


def _swapping(differences: list[_Difference], held_out: Examples) -> Edit:
    """Each change makes up what the earlier ones left to do. The control goes as far the other way."""

    def edited(rows: np.ndarray, sign: int) -> Tensor:
        examples = now = held_out.only(rows)
        for found in differences:
            one, change = found.one, sign * found.swaps[rows]
            if now is not examples:
                change = change - (one.measure(now) - one.measure(examples))
            now = replace(now, pixels=one.change(now.pixels, change))
        return now.pixels

    return lambda rows: (edited(rows, 1), edited(rows, -1))


def _candidate(cue: Cue, axis: axes.Axis, swap: Edit, held_out: Examples) -> Candidate:
    return Candidate(cue, held_out.merged(axis.label, axis.sharers).rows_of(axis.label), swap, swap, axis.sharers)


def _sides(axis: axes.Axis, labels: list[int]) -> set[frozenset[int]]:
    return {ours := frozenset((axis.label, *axis.sharers)), frozenset(labels) - ours}


def candidates(known: Examples, held_out: Examples, labels: list[int]) -> Iterator[Candidate]:
    """Each property in which the classes differ, and then together those that tell the same classes."""
    differences = [x for name in PROPERTIES if (x := _difference(name, known, held_out, labels))]
    yield from (_candidate(x.cue, x.axis, _swapping([x], held_out), held_out) for x in differences)
    telling = [x for x in differences if (x.cue.alone or 0) >= TOGETHER and x.one.is_of_the_scene]
    if len(telling) < 2:
        return
    best = max(telling, key=lambda x: x.cue.alone or 0)
    if len(parts := [x for x in telling if _sides(x.axis, labels) == _sides(best.axis, labels)]) > 1:
        nouns = ", ".join(x.one.noun for x in parts)
        cue = replace(
            best.cue,
            name="look",
            description=f"the images' look as a whole: their {nouns}",
            is_grey_or_not=any(x.cue.is_grey_or_not for x in parts),
            parts=[x.cue.name for x in parts],
        )
        yield _candidate(cue, best.axis, _swapping(parts, held_out), held_out)
