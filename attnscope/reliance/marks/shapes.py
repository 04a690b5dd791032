"""The shapes of marks: their parts, their form and their place."""

from typing import Literal

import numpy as np
import scipy
import torch
from torch import Tensor

from attnscope.reliance import editing

MARGIN = 0.25
"""Of each side. What recurs further in is more often the subject."""
THIN_STROKES = 0.48
"""The share of a mark's detail that is in its strokes. An edge or a spot has less."""
ONE_WAY, MANY_WAYS = 0.15, 0.35
"""A mark's slopes in its weakest direction over those in its strongest. A scratch or a seam runs one way."""
SIMPLE, STRAY = 0.8, 0.1
Form = Literal["writing", "scratch", "shape"]


def parts(mask: Tensor) -> Tensor:
    """[y, x]: a number from 1 for each connected part of a mask, and 0 elsewhere."""
    return torch.from_numpy(scipy.ndimage.label(mask.numpy(), np.ones((3, 3)))[0]).long()


def joined_to(core: Tensor, mask: Tensor, gap: int = 0) -> Tensor:
    """The parts of a [y, x] mask that reach `core`, also over small gaps."""
    numbers = parts(editing.dilated(mask, gap))
    return mask & torch.isin(numbers, numbers[core & mask])


def main_parts(mask: Tensor, weights: Tensor, gap: int) -> Tensor:
    """A [y, x] mask without the parts that weigh little beside its heaviest."""
    numbers = parts(editing.dilated(mask, gap))
    totals = numbers.flatten().bincount((weights * mask).flatten())
    return mask & (totals >= STRAY * totals.max())[numbers]


def is_simple(shape: Tensor) -> bool:
    """Whether a [y, x] mask nearly fills the ellipse with its own second moments, as a spot or a straight line does."""
    if (area := int(shape.sum())) < 3:
        return True
    moments = shape.nonzero().float().T.cov(correction=0) + torch.eye(2) / 12
    return bool(area > SIMPLE * 4 * torch.pi * moments.det().sqrt())


def _filled(shape: Tensor) -> Tensor:
    return torch.from_numpy(scipy.ndimage.binary_fill_holes(shape.numpy()))


def is_a_loop(shape: Tensor) -> bool:
    return bool(_filled(shape).sum() > 1.5 * shape.sum())


def form(template: Tensor, near: Tensor, pixel_size: int) -> Form:
    """Of [channel, y, x] fine detail within a mask. Writing is thin strokes that run many ways."""
    slopes = torch.stack([x[:, near].flatten() for x in torch.gradient(template, dim=(1, 2))])
    weakest, strongest = torch.linalg.eigvalsh(slopes @ slopes.T)
    if weakest < MANY_WAYS * strongest:
        return "scratch" if weakest < ONE_WAY * strongest else "shape"
    strokes = editing.detail(template, 0.8 * pixel_size) * near
    ink = strokes.permute(1, 2, 0) @ strokes.flatten(1)[:, strokes.norm(dim=0).argmax()]
    is_thin = strokes.norm() >= THIN_STROKES * template[:, near].norm()
    return "writing" if is_thin and not is_simple(ink > 0.3 * ink.max()) else "shape"


def is_in_margin(places: Tensor, images: Tensor) -> bool:
    """Whether most of a mark's [pixel, 2] places are in the margin of these images."""
    shares = (places + 0.5) / torch.tensor(images.shape[-2:])
    return bool(((shares - 0.5).abs().amax(1) > 0.5 - MARGIN).float().mean() >= 0.7)


def drift(places: Tensor, images: Tensor) -> float:
    """The share of the side within which most of a mark's [image, 2] places are of their usual one."""
    distances = (places - places.median(0).values).abs().amax(1)
    return float((distances / min(images.shape[-2:])).quantile(0.8))


def between(edges: Tensor) -> Tensor:
    """[..., y, x]: what has an edge on both sides of it, along its row or its column."""
    rows, columns = ((edges.cumsum(n) > 0) & (edges.flip(n).cumsum(n) > 0).flip(n) for n in (-1, -2))
    return rows | columns


def covers_the_middle(masks: Tensor) -> Tensor:
    """[...]: whether each [..., y, x] mask is on the image's centre, or on both sides of it."""
    return between(masks)[..., masks.shape[-2] // 2, masks.shape[-1] // 2]


def is_a_ring(mask: Tensor) -> bool:
    """Whether a [y, x] mask goes widely round the middle and keeps out of the corners, as a round object's rim does."""
    down, right = (side // 8 for side in mask.shape)
    corners = mask[[*range(down), *range(-down, 0)]][:, [*range(right), *range(-right, 0)]]
    hole = _filled(closed := editing.dilated(mask, 1)) & ~closed
    return bool(not corners.any() and hole.float().mean() > MARGIN / 2)


def is_a_strip(mask: Tensor) -> bool:
    """Whether most of a [y, x] mask keeps to a few rows or columns, as a caption does and an outline does not."""
    places = mask.nonzero() / torch.tensor(mask.shape)
    return bool(places.quantile(torch.tensor([0.1, 0.9]), 0).diff(dim=0).min() <= MARGIN)


def touches_an_edge(mask: Tensor) -> bool:
    return bool(mask.sum() > mask[1:-1, 1:-1].sum())


def runs_through(masks: Tensor) -> Tensor:
    """[...]: whether each [..., y, x] mask has something in nearly every row, or column."""
    return torch.maximum(*(masks.any(axis).float().mean(-1) for axis in (-1, -2))) >= 0.9
