"""A mark that keeps its very place, as a tag, a caption, a watermark, a frame or a band does."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance import editing
from attnscope.reliance.marks import scenes, shapes
from attnscope.reliance.marks.views import (
    LARGEST,
    NOISE,
    Views,
    busy,
    difference,
    length,
    median,
    pixel_size,
    scatter,
    some_pixels,
)
from attnscope.reliance.properties import tones
from attnscope.reliance.separation import is_clear_cut, threshold_between

SEEDS, FEW = 3, 25
EDGE, EDGE_PIXELS, SOFT = 0.04, 12, 1.5
"""An edge is a step of this much, and so many of its pixels stand for a mark. Soft ones are seen through this blur."""
SHARED = 0.35
"""An edge is not the mark's if the other classes have this share of it."""
ONLY_STRONGER = 0.75
"""Detail that is so like the other classes' is the scene's own, with more contrast."""
EXACT, CRISP, STEADY, LOOSE = 0.1, 0.35, 0.65, 0.85
"""The wobble of a mark's edges. An outline has more than EXACT, and a busy image behind an overlay adds more.
A thing that is laid down by hand has the most."""
OPAQUE_SHARE, OPAQUE_AREA = 0.75, 0.005
"""So many of a mark's carriers have the very same colour where it is opaque, on this share of the image."""
SMALL = 0.2
"""The share of the image that a thing which is put beside the subject may cover."""
ENCLOSED = 0.2
"""What an outline encloses belongs to the mark, up to this share of the image."""


def _features(images: Views, usual: Tensor) -> Tensor:
    """[image, feature, y, x]: which way the detail points, however strong it is, and whether the colour is `usual`."""
    directions = images.details / (images.details.square().sum(1, keepdim=True) + (3 * NOISE) ** 2).sqrt()
    is_usual = (images.pixels - usual).square().sum(1, keepdim=True) < (2 * NOISE) ** 2
    return torch.cat([directions, is_usual], 1)


def _opaque(carriers: Views, others: Views) -> Tensor:
    """[y, x]: where the carriers have one colour that the others lack, and that is no plain background's."""
    colours = median(carriers.pixels)
    ours, theirs = (((x.pixels - colours).abs().amax(1) < NOISE).float().mean(0) for x in (carriers, others))
    distances = torch.cdist(colours.flatten(1).T, some_pixels(others.pixels))
    is_rare = (distances < NOISE).float().mean(1) < scenes.PLAIN
    return (ours >= OPAQUE_SHARE) & (theirs < OPAQUE_SHARE / 3) & is_rare.view_as(ours)


def _slopes(pixels: Tensor, blur: float) -> Tensor:
    """[image, channel and direction, y, x], of the first few images. A `blur` brings out soft edges."""
    step, few = pixel_size(pixels), pixels[:FEW]
    padded = F.pad(few := editing.smoothed(few, blur * step) if blur else few, (0, step, 0, step), "replicate")
    return (1 + blur) * torch.cat([padded[..., step:, :-step] - few, padded[..., :-step, step:] - few], 1)


def _wobble(slopes: Tensor, typical: Tensor, usual: Tensor) -> Tensor:
    """[y, x]: how far the images are from each `typical` edge, over its strength.

    It is infinite where there is no edge, or where the `usual` one is much the same, as on an outline that all share.
    """
    strength = length(typical)
    is_own = (strength > EDGE) & ((typical * usual).sum(0) < SHARED * strength.square())
    return (median(length(slopes - typical)) / strength).where(is_own, torch.inf)


@dataclass(frozen=True)
class _Edges:
    """The sharp or the soft edges of a mark, as the images in which it was found have them."""

    blur: float
    typical: Tensor
    usual: Tensor
    """Those of the other classes."""
    known: Tensor
    """[y, x]: their wobble in those images."""

    @classmethod
    def of(cls, carriers: Views, blur: float, usual: Tensor) -> "_Edges":
        typical = median(slopes := _slopes(carriers.pixels, blur))
        return cls(blur, typical, usual, _wobble(slopes, typical, usual))

    def steadiest(self) -> Tensor:
        """[y, x]. Soft edges take more pixels, and a small mark has few."""
        count = round(EDGE_PIXELS * (1 + 2 * self.blur)) * pixel_size(self.known) ** 2
        count = max(min(count, int(self.known.isfinite().sum()) // 2), EDGE_PIXELS // 2)
        return self.known <= self.known.flatten().kthvalue(min(count, self.known.numel())).values

    def wobble(self, carriers: Views) -> float:
        found = _wobble(_slopes(carriers.pixels, self.blur), self.typical, self.usual)
        return float(found[self.steadiest()].median())


def _with_what_it_encloses(outline: Tensor) -> Tensor:
    numbers = shapes.parts(~editing.dilated(outline, pixel_size(outline)))
    is_small = numbers.flatten().bincount()[numbers] <= ENCLOSED * outline.numel()
    whole = outline | editing.dilated(is_small & (numbers > 0), pixel_size(outline))
    return whole if whole.float().mean() <= LARGEST else outline


@dataclass(frozen=True)
class FixedMark:
    colours: Tensor
    weights: Tensor
    """[feature, y, x]"""
    threshold: float
    edges: list[_Edges]
    core: Tensor
    """[y, x]: its surest pixels."""
    extent: Tensor

    def _scores(self, images: Views) -> Tensor:
        return _features(images, self.colours).flatten(1) @ self.weights.flatten()

    def masks(self, images: Views) -> Tensor:
        return (self._scores(images) > self.threshold)[:, None, None] & self.extent

    def is_stamp(self, carriers: Views, masks: Tensor, others: Views) -> bool:
        if not is_clear_cut(self._scores(carriers), self._scores(others)):
            return False
        ours, theirs = carriers.details.mean(0), others.details.mean(0)
        likeness = F.cosine_similarity(ours[:, self.extent].flatten(), theirs[:, self.extent].flatten(), 0)
        if shapes.is_a_ring(self.extent) or likeness > ONLY_STRONGER:
            return False
        sharp, soft = (edges.wobble(carriers) for edges in self.edges)
        if (wobble := min(sharp, soft)) <= EXACT:
            return True
        near, is_in_margin = editing.dilated(self.core, 1), shapes.is_in_margin(self.core.nonzero(), self.core)
        is_a_thing = wobble <= LOOSE and self.extent.float().mean() <= SMALL and shapes.is_a_strip(self.extent)
        if is_a_thing and is_in_margin and scenes.is_no_place_for_the_subject(carriers, self.extent, others):
            return True
        template = ours - theirs
        is_writing = shapes.form(template, near, pixel_size(near)) == "writing"
        if is_in_margin and is_writing and shapes.is_a_strip(self.core):
            return wobble < 1
        colour = carriers.pixels.flatten(2)[:, :, (length(template) * near).argmax()].median(0).values
        if scenes.is_part_of_a_silhouette(carriers, others, colour, self.extent, is_in_margin):
            return False
        if sharp <= (STEADY if is_in_margin or is_writing or shapes.runs_through(self.extent) else CRISP):
            return True
        is_even = tones.is_a_texture(others.pixels).float().mean() > 0.5
        if is_even or not is_in_margin or not shapes.touches_an_edge(self.extent):
            return False  # On an even surface it may be a chip or a stain.
        # What has no sharp edge must come in from outside. All round the middle, it may be the subject's outline.
        is_glow = soft <= STEADY and not shapes.covers_the_middle(self.core)
        return is_glow or bool((_opaque(carriers, others) & self.extent).float().mean() >= OPAQUE_AREA)


def _extent(carriers: Views, others: Views, edges: list[_Edges]) -> tuple[Tensor, Tensor]:
    """The steadiest edges and the opaque parts, and those with all that belongs to them, such as changing digits."""
    wobble, opaque = torch.minimum(*(x.known for x in edges)), _opaque(carriers, others)
    least, gap = min(float(x.known[x.steadiest()].max().clamp(max=1)) for x in edges), pixel_size(opaque)
    is_steady = wobble <= min(2 * least + 0.25, 1)
    differs = difference(carriers.pixels, others.pixels)
    is_own = editing.dilated((differs > 0) | (difference(carriers.details, others.details) > 0), gap)
    is_steadiest = is_own & (wobble <= 1.25 * least + 0.05)
    core = is_steadiest | (opaque if least > EXACT else opaque & editing.dilated(is_steady, gap))
    is_busy = busy(carriers, others, gap)
    differs = differs * editing.dilated(core, 4 * gap)
    is_near = differs > differs.max() / 3
    outline = shapes.joined_to(core, core | (is_own & is_steady) | is_busy | opaque | is_near, gap)
    outline = shapes.main_parts(outline, differs.square() + opaque, gap)
    return core & outline, _with_what_it_encloses(outline)


def _grown(seed: Tensor, ours: Tensor, theirs: Tensor, classes: Tensor) -> tuple[Tensor, float] | None:
    """Weights for the features in a [y, x] mask, by finding its carriers and then what those share, and a threshold."""
    weights, found = (ours.mean(0) - (usual := theirs.mean(0))) * seed, None
    for _ in range(2):
        scores = [x.flatten(1) @ weights.flatten() for x in (ours, theirs)]
        if (threshold := threshold_between(scores[0], scores[1], classes)) is None:
            return None
        found, carriers = (weights, threshold), ours[scores[0] > threshold]
        lead = (carriers.mean(0) - usual) * editing.dilated(seed, 4 * pixel_size(seed))
        clarity = lead.square().sum(0) / (scatter(carriers) + 0.05)
        weights = lead * clarity * (clarity > 0.3 * clarity.max())
    return found


def marks(own: Views, others: Views) -> Iterator[FixedMark]:
    """Seeds are the places in which the class differs most surely from the others."""
    colours, gap = median(own.pixels), pixel_size(own.pixels)
    usual = {blur: median(_slopes(others.pixels, blur)) for blur in (0, SOFT)}
    ours, theirs = _features(own, colours), _features(others, colours)
    clarity = (ours.mean(0) - theirs.mean(0)).square().sum(0) / (scatter(ours) + scatter(theirs) + 0.1)
    clarity, seen = editing.smoothed(clarity, 1.5 * gap), list[Tensor]()
    for _ in range(SEEDS):
        seed = editing.dilated(clarity == clarity.max(), 4 * gap)
        clarity = clarity * ~editing.dilated(seed, 6 * gap)
        if not (found := _grown(seed, ours, theirs, others.classes)):
            continue
        has_it, others_have_it = (x.flatten(1) @ found[0].flatten() > found[1] for x in (ours, theirs))
        if any((has_it == x).float().mean() > 0.9 for x in seen):
            continue
        seen.append(has_it)
        edges = [_Edges.of(own[has_it], *kind) for kind in usual.items()]
        core, extent = _extent(own[has_it], others[~others_have_it], edges)
        if core.any():
            yield FixedMark(colours, *found, edges, core, extent)
