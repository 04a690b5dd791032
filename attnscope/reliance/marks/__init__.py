"""Finding a mark that recurs in a class's images, and whether it was laid over them."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance import editing, patches
from attnscope.reliance.examples import Examples
from attnscope.reliance.marks import bands, fixed, inks, moving, scenes
from attnscope.reliance.marks.views import LARGEST, Mark, Views, pixel_size
from attnscope.reliance.separation import FEWEST, LEAST_SHARE
from attnscope.reliance.trials import LocalCue, Located
from attnscope.schema.reliance import Cue, CueKind

FEW_HELD_OUT, ONLY_KNOWN = 0.3, 0.6
"""A mark that is judged on the known images must be a stamp, and be in this share of them: where too few are held out,
and where those lack it. The search can fit one to a few known images that merely look alike."""
COMMON, MORE_COMMON = 0.8, 1.2
"""A stamp in this share of a class ends the search. A later find must be so much more common than an earlier one."""
ABSENT = 3
"""Where a class only lacks something, the mean of the others has so many times the detail of its own."""


class _Side(NamedTuple):
    own: Views
    others: Views


class _Found(NamedTuple):
    is_stamp: bool
    lead: float
    """The share of the class that has it, less that of the other class that has it least."""
    mark: Mark


def _has(masks: Tensor) -> Tensor:
    return masks.flatten(1).any(1)


def _is_an_absence(carriers: Views, masks: Tensor, lacking: Views) -> bool:
    """Whether it is the others that share something in that place, as where all classes but this one have a tag."""
    place = masks.float().mean(0) > 0.5
    ours, theirs = (x.details.mean(0)[:, place].square().sum() for x in (carriers, lacking))
    return bool(theirs > ABSENT * ours)


def _judged(mark: Mark, known: _Side, held_out: _Side) -> _Found | None:
    """On the held-out images where they have it, since the known ones were chosen for being alike."""
    (own, others), masks, least = held_out, mark.masks(held_out.own), LEAST_SHARE
    if _has(masks).sum() < FEWEST:
        least = FEW_HELD_OUT if _has(masks).float().mean() >= LEAST_SHARE else ONLY_KNOWN
        (own, others), masks = known, mark.masks(known.own)
    has_it, elsewhere = _has(masks), _has(mark.masks(others))
    chance = min(elsewhere[others.classes == label].float().mean() for label in others.classes.unique())
    lead = float(has_it.float().mean() - chance)
    carriers, masks, lacking = own[has_it], masks[has_it], others[~elsewhere]
    if lead < least + chance or min(len(carriers), len(lacking)) < FEWEST or masks.float().mean() > LARGEST:
        return None
    if _is_an_absence(carriers, masks, lacking):
        return None
    is_stamp = mark.is_stamp(carriers, masks, lacking) and not scenes.is_part_of_an_object(carriers, masks, lacking)
    return _Found(is_stamp, lead, mark) if is_stamp or own is held_out.own else None


def _best(known: _Side, held_out: _Side, heat: Tensor | None) -> _Found | None:
    """A stamp, or else the commonest mark. The dearest search comes last."""
    best = None
    for mark in chain[Mark](fixed.marks(*known), bands.marks(*known), inks.marks(*known), moving.marks(*known, heat)):
        found = _judged(mark, known, held_out)
        if found and (best is None or found[:2] > (best.is_stamp, MORE_COMMON * best.lead)):
            best = found
        if best and best.is_stamp and best.lead >= COMMON:
            break
    return best


def _sharers(has_it: np.ndarray, known: Examples, label: int) -> tuple[int, ...]:
    """The other classes in which a mark is at least half as common as in this one."""
    elsewhere, common = known.membership[:, label] == 0, has_it[known.rows_of(label)].mean() / 2
    by_class = (has_it[elsewhere & (column == 1)] for column in known.membership.T)
    return tuple(other for other, x in enumerate(by_class) if x.sum() >= max(FEWEST, common * len(x)))


class Search:
    """In `known` images, for marks that are then located in `held_out` ones too."""

    def __init__(self, known: Examples, held_out: Examples) -> None:
        self._sides, self._views = (known, held_out), (Views.of(known), Views.of(held_out))

    def _located(self, mark: Mark, side: int, label: int, sharers: tuple[int, ...]) -> Located:
        examples = self._sides[side].merged(label, sharers)
        masks = mark.masks(self._views[side][rows := examples.rows_of(label)])
        masks = F.interpolate(editing.dilated(masks, pixel_size(masks))[:, None].byte(), examples.pixels.shape[2:])
        return Located(examples, rows, masks[:, 0].bool())

    def find(self, label: int, name: str, heat: Tensor | None) -> LocalCue | None:
        """`heat` has the class's maps of its first known images."""
        known, known_views = self._sides[0], self._views[0]
        sought, tested = (
            _Side(views[x.rows_of(label)], views[x.rows_without(label)])
            for views, x in zip(self._views, self._sides, strict=True)
        )
        if not (found := _best(sought, tested, heat)):
            return None
        may_be_shared = found.is_stamp and not known.is_multi_label
        sharers = _sharers(_has(found.mark.masks(known_views)).numpy(), known, label) if may_be_shared else ()
        if any(len(x.merged(label, sharers).rows_without(label)) < FEWEST for x in self._sides):
            sharers = ()
        donors, carriers = (self._located(found.mark, side, label, sharers) for side in (0, 1))
        place = patches.place_of(editing.dilated(donors.present().masks, 2 * pixel_size(known.pixels)))
        what = "a recurring mark" if found.is_stamp else "a shape that recurs"
        cue = Cue(
            name=f"mark:{name}",
            kind=CueKind.STAMP if found.is_stamp else CueKind.PATCH,
            label=label,
            description=f"{what}, {place or 'in changing places'}",
        )
        return LocalCue(cue, donors, carriers, sharers)
