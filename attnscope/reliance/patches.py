"""The few kinds of patch that a class's maps peak on."""

from collections.abc import Iterator

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.reliance.trials import LocalCue, Located
from attnscope.schema.reliance import Cue, CueKind

SIDE = 1 / 4
"""Of a patch, as a share of the image's."""
KINDS, FEWEST = 2, 6
ONE_PLACE, MOST_PLACES = 0.7, 2
PLACES = (("top left", "top", "top right"), ("left", "centre", "right"), ("bottom left", "bottom", "bottom right"))


def _ninth(mask: np.ndarray) -> str:
    down, right = (3 * (np.argwhere(mask).mean(0) + 0.5) / mask.shape).astype(int)
    return PLACES[down][right]


def place_of(masks: Tensor) -> str:
    """Where most of the [image, y, x] masks lie, in words, if they keep their place."""
    shared = (masks.float().mean(0) >= ONE_PLACE).numpy()
    if shared.sum() <= masks.sum() / len(masks) / 4:
        return ""
    numbers, count = scipy.ndimage.label(shared)
    ninths = dict.fromkeys(_ninth(numbers == number) for number in range(1, count + 1))
    if len(ninths) > MOST_PLACES:
        return "in several places"
    if count == 1 and min(shared.any(axis).mean() for axis in (0, 1)) > 0.9:
        return "all over the image" if shared[len(shared) // 2, shared.shape[1] // 2] else "at the border"
    return "at the " + " and the ".join(ninths)


def around_peaks(maps: Tensor) -> Tensor:
    """[image, y, x]: the patch that holds the most of each map, which has the image's size. None in an empty map."""
    height, width = (max(round(side * SIDE), 1) for side in maps.shape[1:])
    sums = F.avg_pool2d(F.avg_pool2d(maps[:, None], (height, 1), 1), (1, width), 1)[:, 0]
    masks = torch.zeros_like(maps, dtype=torch.bool)
    for mask, heat in zip(masks, sums, strict=True):
        top, left = divmod(int(heat.argmax()), heat.shape[1])
        mask[top : top + height, left : left + width] = heat.max() > 0
    return masks


def _looks(patches: Located) -> Tensor:
    """[image, value]: each patch's colour, its lightest and darkest parts, and its place."""
    looks = []
    for pixels, mask in zip(patches.pixels, patches.masks, strict=True):
        inside, place = pixels[:, mask], (mask.nonzero() / torch.tensor(mask.shape)).mean(0)
        looks.append(torch.cat([inside.mean(1), inside.amin(1), inside.amax(1), place / 2]))
    return torch.stack(looks)


def _centres(looks: Tensor) -> Tensor:
    """Of up to KINDS clusters by k-means, the largest first."""
    centres = looks[looks[:, 0].argsort()[torch.linspace(0, len(looks) - 1, 2 * KINDS + 1).long()[1::2]]]
    for _ in range(10):
        found, counts = (nearest := torch.cdist(looks, centres).argmin(1)).unique(return_counts=True)
        kept = found[counts.argsort(descending=True)][: max(int((counts >= FEWEST).sum()), 1)]
        centres = torch.stack([looks[nearest == kind].mean(0) for kind in kept])
    return centres


def _of_kind(patches: Located, centres: Tensor, kind: int) -> Located:
    masks, present = patches.masks.clone(), patches.present()
    if len(present.rows):
        is_other = (torch.cdist(_looks(present), centres).argmin(1) != kind).numpy()
        masks[torch.from_numpy(np.isin(patches.rows, present.rows[is_other]))] = False
    return Located(patches.examples, patches.rows, masks)


def kinds(known: Located, held_out: Located, label: int, name: str) -> Iterator[LocalCue]:
    """The kinds are found among the `known` patches of the class that is called `name`."""
    if len((known := known.present()).rows) < FEWEST:
        return
    centres = _centres(_looks(known))
    for kind in range(len(centres)):
        donors = _of_kind(known, centres, kind).present()
        place = place_of(donors.masks)
        description = "a patch that its maps peak on" + (f", {place}" if place else "")
        cue = Cue(name=f"patch{kind + 1}:{name}", kind=CueKind.PATCH, label=label, description=description)
        yield LocalCue(cue, donors, _of_kind(held_out, centres, kind))
