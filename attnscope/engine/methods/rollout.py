"""Following attention back from the last layer to the image.

One row of the product of the layers' matrices is all that a map needs, so a vector is carried backwards and no
two matrices are ever multiplied.
"""

import torch
from torch import Tensor

from attnscope.engine.devices import transfer
from attnscope.engine.forward import Pass
from attnscope.engine.reduction import Weights, reader
from attnscope.engine.tracing.layout import Size, Tokens


def _overlaps(before: int, after: int, like: Tensor) -> Tensor:
    """[before, after]: the share of each old cell that lies in each new one."""
    old, new = torch.arange(before, device=like.device)[:, None], torch.arange(after, device=like.device)
    ends = torch.minimum((old + 1) * after, (new + 1) * before)
    return (ends - torch.maximum(old * after, new * before)).clamp(min=0) / after


def _move(mass: Tensor, source: Tokens, prefix: int, grid: Size | None) -> Tensor:
    """[..., slot] onto other tokens. Cells keep their total; prefix tokens keep theirs by position."""
    if (source.prefix, source.grid) == (prefix, grid):
        return mass
    moved = mass.new_zeros(*mass.shape[:-1], prefix + (grid[0] * grid[1] if grid else 0))
    shared = min(prefix, source.prefix)
    moved[..., :shared] = mass[..., :shared]
    if grid and source.grid:
        rows, columns = (_overlaps(before, after, mass) for before, after in zip(source.grid, grid, strict=True))
        moved[..., prefix:] = (rows.T @ mass[..., source.prefix :].unflatten(-1, source.grid) @ columns).flatten(-2)
    return moved


def propagate(layers: list[Weights], matrices: list[Tensor], class_token: bool, keep: float) -> Tensor:
    """The read-out row of the product over layers of `keep` * (I + matrix), as [image, 2, y, x].

    The first part never passed through a matrix, and the second did. Matrices are [image, window, query, key].
    """
    tokens = layers[-1].layout.queries
    start = torch.zeros(tokens.count + 1).index_add_(0, tokens.slots.flatten(), reader(tokens, class_token).flatten())
    mass = matrices[0].new_zeros(len(matrices[0]), 2, tokens.count)
    mass[:, 0] = transfer.upload(start[:-1], mass.device)
    for weights, matrix in zip(reversed(layers), reversed(matrices), strict=True):
        queries, keys, slots = weights.layout.queries, weights.layout.keys, weights.query_slots
        asked = torch.nn.functional.pad(_move(mass.sum(1), tokens, queries.prefix, queries.grid), (0, 1))
        through = weights.to_slots(((asked[:, slots] * weights.query_weight).unsqueeze(2) @ matrix).squeeze(2))
        finest = max((tokens.grid, queries.grid, keys.grid), key=lambda grid: grid[0] * grid[1] if grid else 0)
        prefix = max(tokens.prefix, keys.prefix)
        mass = _move(mass, tokens, prefix, finest)
        mass[:, 1] += _move(through, keys, prefix, finest)
        mass, tokens = mass * keep, Tokens(keys.slots, prefix, finest)
    return mass[..., tokens.prefix :].unflatten(-1, tokens.grid)


def attention_rollout(done: Pass) -> Tensor:
    """Abnar and Zuidema, 2020."""
    return propagate(done.layers, done.head_means, done.plan.has_class_token, keep=0.5).sum(1)
