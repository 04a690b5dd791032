"""Finding a mark that recurs in a class's images, in one place or with the same pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance import editing, patches, stamps
from attnscope.reliance.examples import Examples
from attnscope.reliance.stamps import NOISE, PLAIN, Views, joined_to, pixel_size, unsteadiness
from attnscope.reliance.trials import LocalCue, Located
from attnscope.schema.reliance import Cue, CueKind

FEWEST, LEAST_SHARE = 6, 0.15
"""A mark is in at least this many of the class's images, and in this share more of them than of the others."""
SEEDED_IMAGES, REFINED_SEEDS = 16, 2
STEADY = 0.5
"""A pixel is steady if it varies among the carriers by less than this share of how far it stands out."""
STRONG = 0.5
"""A steady pixel also differs from the other classes by this share of what the strongest does."""
OPAQUE_SHARE = 0.75
"""So many of a mark's carriers have the very same colour where it is opaque."""
LARGEST = 0.4
"""As a share of the image."""


class Sighting(NamedTuple):
    masks: Tensor
    """[image, y, x]: wherever the mark is."""
    aligned: Views
    """The images that have it, shifted so that it is in one place."""
    offset: Tensor
    """Where the corner of those usually lies in an image."""
    drift: float
    """How far most of them were shifted, as a share of the image's side."""


def _reach(pixels: Tensor) -> int:
    """Of a window, from its centre."""
    return min(max(round(min(pixels.shape[2:]) / 14), 3), 7)


def _around(pixels: Tensor, places: Tensor, reach: int) -> Tensor:
    """[image, channel, y, x]: what lies around each image's place. Past an edge, the edge goes on."""
    offsets = torch.arange(-reach, reach + 1)
    down, right = ((places[:, axis, None] + offsets).clamp(0, pixels.shape[2 + axis] - 1) for axis in (0, 1))
    return pixels[torch.arange(len(pixels))[:, None, None], :, down[:, :, None], right[:, None]].permute(0, 3, 1, 2)


def _aligned(images: Views, places: Tensor, reach: int) -> Views:
    return Views(_around(images.pixels, places, reach), _around(images.details, places, reach), images.classes)


def _peaks(scores: Tensor) -> Tensor:
    """[image, 2], of [image, y, x]."""
    return torch.stack(torch.unravel_index(scores.flatten(1).argmax(1), scores.shape[1:]), 1)


def _likeness(details: Tensor, templates: Tensor) -> Tensor:
    """[image, template, y, x]: 1 where the fine detail is a template's, in pattern and in strength."""
    side = templates.shape[2]
    padded = F.pad(details, (side // 2,) * 4, "replicate")
    energy = padded.square().sum(1, keepdim=True).unfold(2, side, 1).sum(-1).unfold(3, side, 1).sum(-1)
    own = templates.square().sum((1, 2, 3))[:, None, None] + NOISE**2 * templates[0].numel()
    return F.conv2d(padded, 2 * templates).div_(energy + own)


def _best_likeness(details: Tensor, templates: Tensor) -> Tensor:
    """[image, template]"""
    return torch.cat([_likeness(part, templates).amax((2, 3)) for part in details.split(8)])


def _lacking(own: Tensor, others: Tensor, classes: Tensor) -> Tensor:
    """The scores of the `others`, without the classes that score as high as this one and so share its mark."""
    medians = torch.stack([others[classes == label].median() for label in classes.unique()])
    is_low = (medians < (own.quantile(0.25) + medians.min()) / 2) | (medians == medians.min())
    return others[torch.isin(classes, classes.unique()[is_low])] if own.quantile(0.25) > medians.min() else others


def _threshold(own: Tensor, others: Tensor, classes: Tensor) -> float | None:
    """The score from which an image has the mark, if enough of the class's `own` stand out. Wide gaps are preferred."""
    others = _lacking(own, others, classes)
    ranked = torch.cat([own, others]).sort().values
    thresholds = (ranked[1:] + ranked[:-1]) / 2
    share, chance = ((x[:, None] > thresholds).float().mean(0) for x in (own, others))
    best = (share - 3 * chance + 0.3 * ranked.diff() / (ranked[-1] - ranked[0] + 1e-9)).argmax()
    is_found = (own > thresholds[best]).sum() >= FEWEST and share[best] - chance[best] >= LEAST_SHARE
    return float(thresholds[best]) if is_found else None


def _difference(ours: Tensor, theirs: Tensor) -> Tensor:
    """[y, x]: between two sets of images, as a share of the largest. 0 where it may be noise."""
    squared = (ours.mean(0) - theirs.mean(0)).square().sum(0)
    variance = (ours.var(0) / len(ours) + theirs.var(0) / len(theirs)).sum(0)
    return (squared / squared.max()).sqrt().where(squared > 9 * variance + (2 * NOISE) ** 2, 0)


def _extent(aligned: Views, beside: Views, others: Views, centre: Tensor) -> tuple[Tensor, Tensor]:
    """The steady pixels around the `centre` mask, and those with the busy ones next to them, such as changing digits.

    `beside` are the `others` in the places of the `aligned` images. An outline that all share is no part of a mark.
    """
    gap = pixel_size(others.pixels)
    varies = torch.stack([unsteadiness(aligned.pixels, others.pixels), unsteadiness(aligned.details, others.details)])
    differs = torch.stack([_difference(aligned.pixels, beside.pixels), _difference(aligned.details, beside.details)])
    steady = joined_to(centre, ((varies < STEADY) & (differs > STRONG)).any(0), gap)
    is_faint_part = ((varies < 1.5 * STEADY) & (differs > STRONG / 2)).any(0)
    ours, theirs = (x.details.square().sum(1).sqrt() for x in (aligned, beside))
    is_busy = ours.median(0).values > 2.5 * editing.smoothed(theirs.mean(0), gap) + NOISE
    return steady, joined_to(steady, is_faint_part | is_busy, 2 * gap)


@dataclass(frozen=True)
class FixedMark:
    template: Tensor
    """[channel, y, x]: its fine detail, and 0 elsewhere."""
    threshold: float
    steady: Tensor
    extent: Tensor

    def seen_in(self, images: Views) -> Sighting:
        has_it = (images.details * self.template).sum((1, 2, 3)) > self.threshold
        return Sighting(has_it[:, None, None] & self.extent, images[has_it], torch.zeros(2), 0.0)


def _grown(seed: Tensor, own: Views, others: Views) -> FixedMark | None:
    """From a [y, x] mask, by finding its carriers and then what those share."""
    ours, theirs, steady, mark = own.details.mean(0), others.details.mean(0), seed, None
    for _ in range(2):
        template = (ours - theirs) * editing.dilated(steady, 1)
        scores = [(x.details * template).sum((1, 2, 3)) for x in (own, others)]
        if (threshold := _threshold(scores[0], scores[1], others.classes)) is None:
            return None
        carriers = own[scores[0] > threshold]
        ours = carriers.details.mean(0)
        steady, extent = _extent(carriers, others, others, steady)
        mark = FixedMark(template, threshold, steady, extent)
    return mark


def _fixed_marks(own: Views, others: Views) -> Iterator[FixedMark | None]:
    """Where the class's mean image has detail that the others' lacks, and where it has the thinnest strokes.

    The mean of things that differ is blurred, so only what is drawn in one place keeps its strokes.
    """
    reach, seeded = _reach(own.pixels), torch.zeros(own.pixels.shape[2:], dtype=torch.bool)
    usual = editing.smoothed(others.details.square().sum(1).sqrt().mean(0), reach)
    means = torch.stack([own.details.mean(0), others.details.mean(0)])
    for ours, theirs in (means, stamps.strokes(stamps.strokes(means, own.pixels), own.pixels)):
        strength = editing.smoothed((ours.square() - theirs.square()).sum(0), reach / 2) / (usual + 3 * NOISE)
        seed = editing.dilated(strength == strength.max(), reach)
        if not (seed & seeded).any():
            seeded = seed
            yield _grown(seed, own, others)


@dataclass(frozen=True)
class MovingMark:
    template: Tensor
    """[channel, y, x]: the fine detail around its centre."""
    threshold: float
    steady: Tensor
    extent: Tensor

    def seen_in(self, images: Views) -> Sighting:
        scores, reach = _likeness(images.details, self.template[None])[:, 0], len(self.extent) // 2
        masks = F.pad(torch.zeros_like(scores, dtype=torch.bool), (reach,) * 4)
        for row, top, left in (
            ((scores > self.threshold) & (scores == F.max_pool2d(scores, 3, 1, 1))).nonzero().tolist()
        ):
            masks[row, top : top + 2 * reach + 1, left : left + 2 * reach + 1] |= self.extent
        has_it = scores.amax((1, 2)) > self.threshold
        places, masks = _peaks(scores), masks[:, reach:-reach, reach:-reach]
        seen = places[has_it] if has_it.any() else places
        usual = seen.median(0).values
        drift = float(((seen - usual).abs().amax(1) / min(scores.shape[1:])).quantile(0.8))
        return Sighting(masks, _aligned(images[has_it], places[has_it], reach), usual - reach, drift)


def _matches(template: Tensor, own: Views, others: Views) -> tuple[float, Views, Tensor] | None:
    """The threshold of likeness to a template, the class's images that pass it, and where."""
    scores = _likeness(own.details, template[None])[:, 0]
    best = scores.amax((1, 2))
    if (threshold := _threshold(best, _best_likeness(others.details, template[None])[:, 0], others.classes)) is None:
        return None
    return threshold, own[best > threshold], _peaks(scores)[best > threshold]


def _refined(seed: Tensor, own: Views, others: Views) -> MovingMark | None:
    """The mean of a seed's matches has the mark without any one image's background."""
    reach = seed.shape[1] // 2
    if not (found := _matches(seed, own, others)):
        return None
    template = _around(found[1].details, found[2], reach).mean(0)
    if not (found := _matches(template, own, others)):
        return None
    threshold, carriers, places = found
    beside = _aligned(others, places[torch.arange(len(others)) % len(places)], 4 * reach)
    centre = F.pad(torch.ones(template.shape[1:], dtype=torch.bool), (3 * reach,) * 4)
    return MovingMark(template, threshold, *_extent(_aligned(carriers, places, 4 * reach), beside, others, centre))


def _moving_marks(own: Views, others: Views, heat: Tensor | None) -> Iterator[MovingMark | None]:
    """Seeds are the windows with the strongest detail in some images, anywhere and where their maps are."""
    details, reach = own.details[:SEEDED_IMAGES], _reach(own.pixels)
    energy = editing.smoothed(details.square().sum(1), reach / 2)
    weighed = [energy] if heat is None else [energy, energy * heat[:SEEDED_IMAGES]]
    seeds = torch.cat([_around(details, _peaks(x), reach) for x in weighed])
    ours, theirs = _best_likeness(own.details, seeds), _best_likeness(others.details[:24], seeds)
    core = ours.topk(max(FEWEST, round(LEAST_SHARE * len(own))) + 1, 0).values[1:].mean(0)  # The best is the seed.
    merits = (1 - theirs.quantile(0.5, 0)) / (1.05 - core)
    for _ in range(REFINED_SEEDS):
        yield _refined(seeds[best := merits.argmax()], own, others)
        merits[merits == merits[best]] = 0


def _is_stamp(mark: FixedMark | MovingMark, known: Sighting, tested: Sighting, others: Views) -> bool:
    """Judged where possible on the held-out images, since the known ones were chosen for being alike."""
    seen = tested if len(tested.aligned) >= FEWEST else known
    return stamps.is_stamp(seen.aligned, others, mark.steady, mark.extent, seen.offset, seen.drift)


def _opaque(carriers: Views, others: Views) -> Tensor:
    """[y, x]: where the carriers have one colour that the others lack, and that is no plain background's."""
    colours = carriers.pixels.median(0).values
    ours, theirs = (((x.pixels - colours).abs().amax(1) < NOISE).float().mean(0) for x in (carriers, others))
    is_rare = (torch.cdist(colours.flatten(1).T, stamps.some_pixels(others.pixels)) < NOISE).float().mean(1) < PLAIN
    return (ours >= OPAQUE_SHARE) & (theirs < OPAQUE_SHARE / 3) & is_rare.view_as(ours)


def _with_all_parts(mark: FixedMark, own: Views, others: Views) -> FixedMark:
    """With what its carriers have elsewhere that is opaque, or is a stamp by itself, as a second bar or label is."""
    seen, gap = mark.seen_in(own), 2 * pixel_size(own.pixels)
    steady, extent = _extent(seen.aligned, others, others, ~mark.extent)
    whole = mark.extent | _opaque(seen.aligned, others)
    while (rest := steady & ~whole).any():
        part = joined_to(rest & (rest.flatten().cumsum(0) == 1).view_as(rest), extent | steady, gap)
        if stamps.is_stamp(seen.aligned, others, steady & part, part, seen.offset, seen.drift):
            whole = whole | part
        steady = steady & ~part
    return replace(mark, extent=whole) if whole.float().mean() <= LARGEST else mark


def _sharers(mark: FixedMark | MovingMark, known: Examples, label: int) -> tuple[int, ...]:
    """The other classes in which the mark is at least half as common as in this one."""
    has_it = mark.seen_in(Views.of(known, np.arange(len(known.pixels)))).masks.flatten(1).any(1).numpy()
    elsewhere, common = known.membership[:, label] == 0, has_it[known.rows_of(label)].mean() / 2
    by_class = (has_it[elsewhere & (column == 1)] for column in known.membership.T)
    return tuple(other for other, x in enumerate(by_class) if x.sum() >= max(FEWEST, common * len(x)))


def _located(mark: FixedMark | MovingMark, examples: Examples, label: int) -> Located:
    masks = mark.seen_in(Views.of(examples, rows := examples.rows_of(label))).masks
    return Located(examples, rows, editing.dilated(masks, pixel_size(masks)))


class _Found(NamedTuple):
    is_stamp: bool
    commonness: float
    mark: FixedMark | MovingMark


def _candidates(own: Views, tested: Views, others: Views, heat: Tensor | None) -> list[_Found]:
    """A stamp in one place of most images saves the dearer search for one that moves."""
    found: list[_Found] = []
    for marks, weight in ((_fixed_marks(own, others), 1.2), (_moving_marks(own, others, heat), 1)):
        for mark in marks:
            if mark and mark.steady.any() and mark.extent.sum() <= LARGEST * own.pixels[0, 0].numel():
                seen = mark.seen_in(own)
                is_stamp = _is_stamp(mark, seen, mark.seen_in(tested), others)
                found.append(_Found(is_stamp, weight * len(seen.aligned), mark))
        if any(x.is_stamp and x.commonness >= len(own) for x in found):
            break
    return found


def find(known: Examples, held_out: Examples, heat: Tensor | None, label: int, name: str) -> LocalCue | None:
    """A stamp, or else the commonest mark. `heat` has the class's maps of its first `known` images."""
    own, tested = (Views.of(examples, examples.rows_of(label)) for examples in (known, held_out))
    others = Views.of(known, known.rows_without(label))
    if not (found := _candidates(own, tested, others, heat)):
        return None
    is_stamp, _, mark = max(found, key=lambda one: one[:2])
    if is_stamp and isinstance(mark, FixedMark):
        mark = _with_all_parts(mark, own, others)
    sharers = _sharers(mark, known, label) if is_stamp else ()
    if any(len(x.merged(label, sharers).rows_without(label)) < FEWEST for x in (known, held_out)):
        sharers = ()
    donors, carriers = (_located(mark, x.merged(label, sharers), label) for x in (known, held_out))
    cores = editing.dilated(replace(mark, extent=mark.steady).seen_in(own).masks, _reach(own.pixels))
    place = patches.place_of(cores[cores.flatten(1).any(1)])
    what = "a mark with the same pixels" if is_stamp else "a shape that recurs"
    cue = Cue(
        name=f"mark:{name}",
        kind=CueKind.STAMP if is_stamp else CueKind.PATCH,
        label=label,
        description=f"{what}, at the {place}" if place else f"{what}, in changing places",
    )
    return LocalCue(cue, donors, carriers, sharers)
