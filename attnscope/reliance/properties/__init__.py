"""Cues of the whole image: the properties in which classes differ, and the edits that swap them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from attnscope.reliance import separation
from attnscope.reliance.examples import Examples
from attnscope.reliance.properties import axes, patterns, subjects
from attnscope.reliance.properties.table import PROPERTIES, Property
from attnscope.reliance.trials import Candidate, Edit
from attnscope.schema.reliance import Cue, CueKind

ALIKE = 0.65
"""A property that tells no class with this accuracy is not tested."""
TOGETHER = 0.8
"""Properties that each tell the same classes with this accuracy are also tested together."""


class _Difference(NamedTuple):
    """A property in which some classes differ from the others."""

    cue: Cue
    one: Property
    axis: axes.Axis
    swaps: Tensor
    """[held-out image, value]: the change that gives it the value of its own rank on the other side."""


def _ranks(values: Tensor) -> Tensor:
    return ((values[:, None] < values).sum(0) + (values[:, None] <= values).sum(0)) / (2 * len(values))


def _alone(values: Tensor, axis: axes.Axis, held_out: Examples) -> float:
    """The accuracy of an axis's threshold on the held-out images' values, or 0 if that cannot be told."""
    sides = axis.sides(held_out)
    if not values.isfinite().all() or (sides == 0).sum() < 2:
        return 0.0
    return float(axes.accuracy(values[sides == 1], values[sides == 0], torch.tensor([axis.threshold])))


def _is_clear_cut(leads: Tensor, sides: np.ndarray) -> bool:
    """Of the images' `leads` over a threshold. Either side may be the one of which only some have the property."""
    ways = (leads[sides == 1], leads[sides == 0]), (-leads[sides == 0], -leads[sides == 1])
    return any((own > 0).any() and separation.is_clear_cut(own[own > 0], others) for own, others in ways)


def _difference(name: str, known: Examples, held_out: Examples, labels: list[int]) -> _Difference | None:
    """For the classes that it tells best among the `known` images."""
    one, measures, axis = subjects.borne_out(PROPERTIES[name], known, labels)
    if not axis or axis.accuracy <= ALIKE:
        return None
    before, values = measures @ axis.weights, one.measure(held_out) @ axis.weights
    sought, tested = axis.sides(known), axis.sides(held_out)
    if (alone := _alone(values, axis, held_out)) <= ALIKE:
        return None
    swapped = values.clone()
    for side in (0, 1):
        swapped[tested == side] = before[sought == 1 - side].quantile(_ranks(values[tested == side]))
    is_processing = subjects.is_processed_on_one_side(one, known, axis)
    is_in_a_part = not is_processing and subjects.is_in_a_part(one, known, axis)
    words = f": they are {one.words[bool(axis.step.sum() > 0)]}" if one.words else ""
    if one.processing and is_processing:
        words = f": those of one side are {one.processing.word}"
    cue = Cue(
        name=name,
        kind=CueKind.PROPERTY,
        label=axis.label,
        description=f"the {one.noun} of a part of each image" if is_in_a_part else f"the images' {one.noun}{words}",
        alone=alone,
        may_be_subject=is_in_a_part or subjects.is_all_subject(one, known, axis),
        is_processing=is_processing,
        is_clear_cut=_is_clear_cut(values - axis.threshold, tested),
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


def _pattern(known: Examples, held_out: Examples, labels: list[int]) -> Iterator[Candidate]:
    """Unlike the other properties, it is taken whole from one image and laid over another."""
    before = patterns.strength(known)
    strongest_first = sorted(labels, key=lambda label: -before[known.rows_of(label)].mean())
    if not (axis := axes.best(before, known, strongest_first)) or axis.accuracy <= ALIKE:
        return
    strengths, side = patterns.strength(held_out), int(axis.step > 0)
    if (alone := _alone(strengths @ axis.weights, axis, held_out)) <= ALIKE:
        return
    donors = known.pixels[(before[:, 0] > patterns.FAINTEST).numpy() & (axis.sides(known) == side)]
    gets_it = torch.from_numpy(axis.sides(held_out) == 1 - side)
    cue = Cue(
        name="pattern",
        kind=CueKind.PROPERTY,
        label=axis.label,
        description="a regular pattern over the whole image" + ("" if side else ", which the other classes have"),
        alone=alone,
        may_be_subject=not subjects.are_scenes(known, axis),
    )
    yield _candidate(
        cue, axis, patterns.swapping(donors, held_out, strengths[:, 0] > patterns.FAINTEST, gets_it), held_out
    )


def _parties(axis: axes.Axis, labels: list[int]) -> set[frozenset[int]]:
    return {ours := frozenset((axis.label, *axis.sharers)), frozenset(labels) - ours}


def candidates(known: Examples, held_out: Examples, labels: list[int]) -> Iterator[Candidate]:
    """Each property in which the classes differ, and then together those that tell the same classes."""
    differences = [x for name in PROPERTIES if (x := _difference(name, known, held_out, labels))]
    yield from (_candidate(x.cue, x.axis, _swapping([x], held_out), held_out) for x in differences)
    yield from _pattern(known, held_out, labels)
    telling = [x for x in differences if (x.cue.alone or 0) >= TOGETHER and x.one.is_of_the_scene]
    if len(telling) < 2:
        return
    best = max(telling, key=lambda x: x.cue.alone or 0)
    if len(parts := [x for x in telling if _parties(x.axis, labels) == _parties(best.axis, labels)]) > 1:
        nouns = ", ".join(x.one.noun for x in parts)
        cue = replace(
            best.cue,
            name="look",
            description=f"the images' look as a whole: their {nouns}",
            may_be_subject=any(x.cue.may_be_subject for x in parts),
            is_processing=any(x.cue.is_processing for x in parts),
            parts=[x.cue.name for x in parts],
        )
        yield _candidate(cue, best.axis, _swapping(parts, held_out), held_out)
