"""Whether a property in which classes differ is the whole image's, or may be that of the subject or of a defect."""

from dataclasses import replace
from itertools import product
from statistics import mean

import torch
from torch import Tensor

from attnscope.reliance.examples import Examples
from attnscope.reliance.properties import axes, tones
from attnscope.reliance.properties.table import Property

CORNER = 1 / 6
IN_A_CORNER = IN_THE_BULK = 0.5
"""What the camera or an edit did shows in any corner, and in most pixels, with this share of its lead over chance."""
IN_MOST_CORNERS = 0.75
"""Or with this share in the median of the four, where one corner alone shows too little of a busy scene."""
CAST_IN_A_CORNER, CAST_IN_THE_MEDIAN = 0.75, 0.7
"""A cast is even, and so shows better than that. Coloured things that are strewn over the image do not."""
PLAIN = 0.15
SCENE = 0.07
"""The deviation between the sixteenths of a scene. A surface has less."""


def _lead(measures: Tensor, known: Examples, whole: axes.Axis) -> float:
    """With which other measures tell the same classes, as a share of the `whole` image's."""
    axis = axes.of(measures, known, whole.label, whole.sharers)
    return (axis.accuracy - 0.5) / max(whole.accuracy - 0.5, 1e-6) if axis else 0.0


def borne_out(one: Property, known: Examples, labels: list[int]) -> tuple[Property, Tensor, axes.Axis | None]:
    """A property, its measures and their best axis. It takes its duller measure unless that bears out the keener."""
    measures = one.measure(known)
    axis = axes.best(measures, known, labels)
    if not one.bulk or not axis:
        return one, measures, axis
    dull = one.bulk(known)
    if _lead(dull, known, axis) >= IN_THE_BULK:
        return one, measures, axis
    return replace(one, measure=one.bulk), dull, axes.best(dull, known, labels)


def _has_a_plain_background(pixels: Tensor) -> bool:
    """Whether most images have much of the level that their corners usually have."""
    grey = tones.grey(pixels)
    is_plain = (grey - tones.corner_colour(grey)).abs() < 5 * tones.FLOOR
    return bool((is_plain.float().mean((1, 2, 3)) > PLAIN).float().mean() > 0.8)


def is_in_a_part(one: Property, known: Examples, axis: axes.Axis) -> bool:
    """Whether a property of the scene is seen only in some of each image, as that of an object or a defect is."""
    if not one.is_of_the_scene:
        return False
    is_colour = one.where == "colours"
    if is_colour and one.bulk and _lead(tones.medians(known.pixels), known, axis) < CAST_IN_THE_MEDIAN:
        return True
    depth = max(round(CORNER * min(known.pixels.shape[2:])), 2)
    corners = (known.pixels[:, :, y, x] for y, x in product((slice(depth), slice(-depth, None)), repeat=2))
    measures = torch.stack([one.measure(replace(known, pixels=x)) for x in corners])
    lead = mean(_lead(x, known, axis) for x in measures)
    if is_colour:
        return lead < CAST_IN_A_CORNER
    return lead < IN_A_CORNER and _lead(measures.quantile(0.5, 0), known, axis) < IN_MOST_CORNERS


def _is_usual(has_it: Tensor, known: Examples, axis: axes.Axis) -> list[bool]:
    """For each side, whether most of its images have it."""
    sides = axis.sides(known)
    return [bool(has_it[sides == side].float().mean() > 0.5) for side in (0, 1)]


def _is_a_texture(known: Examples, axis: axes.Axis) -> bool:
    """Whether most images of either side are."""
    return any(_is_usual(tones.is_a_texture(known.pixels), known, axis))


def are_scenes(known: Examples, axis: axes.Axis) -> bool:
    """Whether the images of both sides show more than a surface or one object, whose own pattern it may be."""
    if _is_a_texture(known, axis) or _has_a_plain_background(known.pixels):
        return False
    return all(_is_usual(tones.coarse_deviation(known.pixels) >= SCENE, known, axis))


def is_all_subject(one: Property, known: Examples, axis: axes.Axis) -> bool:
    """Whether only the subject has the property: a texture that fills the frame, or an object on a plain ground."""
    if one.is_of_the_scene and _is_a_texture(known, axis):
        return True
    return one.where != "file" and _has_a_plain_background(known.pixels)


def is_processed_on_one_side(one: Property, known: Examples, axis: axes.Axis) -> bool:
    """Whether most images of one side bear each trace of software that the property has, and the other's do not."""
    if not one.processing:
        return False
    sides, traces = axis.sides(known), one.processing.traces(known.pixels).float()
    return bool(((traces[sides == 1].mean(0) - traces[sides == 0].mean(0)).abs() > 0.5).all())
