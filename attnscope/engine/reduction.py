"""Turning one layer's attention into its maps and metrics while the matrices are on the device."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.engine.devices.transfer import upload
from attnscope.engine.tracing.layout import Layout, Tokens
from attnscope.engine.tracing.plan import Plan
from attnscope.metrics.entropy import entropy


def reader(queries: Tokens, class_token: bool) -> Tensor:
    """[window, query], summing to 1: the class token, or else every query alike."""
    if queries.grid:
        chosen = queries.slots == 0 if queries.prefix and class_token else queries.on_grid
    else:
        chosen = queries.slots < queries.count
    return chosen / chosen.sum()


def _blocks(allowed: Tensor) -> Tensor:
    """[window, block, query]. A mask that cuts a window into parts makes each part a window of its own."""
    first_key = allowed.byte().argmax(2)
    block = torch.stack([row.unique(return_inverse=True)[1] for row in first_key])
    members = F.one_hot(block).mT.float()
    if not torch.equal(members.mT @ (members @ allowed.float()) > 0, allowed):
        return torch.ones_like(members[:, :1])
    return members


@dataclass(frozen=True)
class Batch:
    """Where the matrices of a batch belong."""

    groups: Tensor
    """[image, window, head]: the number of its matrix."""
    homes: Tensor
    """For each matrix, image * windows + window."""
    is_in_order: bool

    def head_sum(self, matrices: Tensor, start: int = 0, total: Tensor | None = None) -> Tensor:
        """[image * window, query, key], from the matrices numbered from `start`, added to `total`."""
        if self.is_in_order and len(matrices) == len(self.homes):
            return matrices.unflatten(0, (-1, self.groups.shape[2])).sum(1)
        total = matrices.new_zeros(self.groups.shape[:2].numel(), *matrices.shape[1:]) if total is None else total
        return total.index_add_(0, self.homes[start : start + len(matrices)], matrices)

    def head_mean(self, head_sum: Tensor) -> Tensor:
        """[image, window, query, key]"""
        return head_sum.unflatten(0, self.groups.shape[:2]).div_(self.groups.shape[2])


class Weights:
    """Everything about a layout that the reduction needs, worked out once and kept on the device."""

    def __init__(self, layout: Layout, class_token: bool, device: torch.device) -> None:
        self.layout, queries, keys = layout, layout.queries, layout.keys
        self.has_empty_rows = layout.allowed is not None and not layout.allowed.any(2).all()
        real = (queries.slots < queries.count).float()
        if layout.allowed is None:
            members, row_keys = real[:, None], torch.full_like(real, keys.slots.shape[1])
            block_keys = row_keys[:, :1]
        else:
            members, row_keys = _blocks(layout.allowed) * real[:, None], layout.allowed.sum(2).float()
            block_keys = (members @ layout.allowed.float() > 0).sum(2).float()
        sizes = members.sum(2)
        on_grid = queries.on_grid.float()
        rows = [members / sizes[..., None].clamp(min=1), reader(queries, class_token)[:, None], on_grid[:, None]]
        distances = torch.cdist(queries.centres(), keys.centres(), compute_mode="donot_use_mm_for_euclid_dist")

        self.query_share = (real / real.sum()).to(device)
        self.row_scale = (1 / row_keys.clamp(min=2).log()).to(device)
        self.block_share = (sizes / sizes.sum()).to(device)
        self.block_scale = (1 / block_keys.clamp(min=2).log()).to(device)
        self.rows = torch.cat(rows, 1).to(device)
        self.is_prefix = (keys.slots < keys.prefix).float().to(device)
        self.on_grid = keys.on_grid.float().to(device)
        self.distances = (distances * on_grid[..., None] * keys.on_grid[:, None]).flatten(1).to(device)
        seen = keys.on_grid[:, None] if layout.allowed is None else keys.on_grid[:, None] & layout.allowed
        uniform = seen * (on_grid / row_keys.clamp(min=1))[..., None]
        self.uniform_distance = ((uniform * distances).sum() / uniform.sum()).to(device)
        """That of queries which look alike at every key that they may see."""
        self.query_slots, self.key_slots = queries.slots.to(device), keys.slots.to(device)
        repeats = torch.bincount(queries.slots.flatten())[queries.slots]
        self.query_weight = (real / repeats).to(device)
        """[window, query]: a token that lies in several windows counts as much as any other, and padding nothing."""
        self._batches: dict[int, Batch] = {}

    def batch(self, images: int) -> Batch:
        if images not in self._batches:
            groups = self.layout.groups.index(images)
            homes = groups.flatten().argsort() // groups.shape[2]
            is_in_order = torch.equal(homes, homes.sort().values)
            groups, homes = (upload(x, self.rows.device) for x in (groups, homes))
            self._batches[images] = Batch(groups, homes, is_in_order)
        return self._batches[images]

    def to_slots(self, values: Tensor) -> Tensor:
        """[..., window, key] summed into [..., slot]."""
        slots = values.new_zeros(*values.shape[:-2], self.layout.keys.count + 1)
        return slots.index_add_(-1, self.key_slots.flatten(), values.flatten(-2))[..., :-1]

    def to_grid(self, slots: Tensor) -> Tensor:
        keys = self.layout.keys
        return slots[..., keys.prefix :].unflatten(-1, keys.grid)


_weights: "WeakKeyDictionary[Plan, dict[tuple[Layout, torch.device], Weights]]" = WeakKeyDictionary()


def weights_for(plan: Plan, device: torch.device) -> list[Weights | None]:
    """For each of the plan's sites. Sites with one layout share theirs, and they last as long as the plan."""
    known = _weights.setdefault(plan, {})
    for layout in plan.layers.values():
        if (layout, device) not in known:
            known[layout, device] = Weights(layout, plan.has_class_token, device)
    return [known[site.layout, device] if site.layout else None for site in plan.sites]


class Reduction:
    """Takes one layer's matrices in pieces of [group, query, key], in order, and keeps what needs them whole."""

    def __init__(self, weights: Weights, batch: int, metrics: bool, head_mean: bool, full: bool) -> None:
        self.weights, self.batch, self._metrics, self._means = weights, weights.batch(batch), metrics, head_mean
        self.parts: list[tuple[Tensor, ...]] = []
        """For each piece: every row's entropy, the rows mixed by `Weights.rows`, the reach and the largest score."""
        self._done = 0
        self._pieces: list[Tensor] | None = [] if full else None
        self._head_sum: Tensor | None = None

    def add(self, attention: Tensor, scores: Tensor | None) -> None:
        w, start = self.weights, self._done
        self._done += len(attention)
        if self._means:
            self._head_sum = self.batch.head_sum(attention, start, self._head_sum)
        if self._pieces is not None:
            self._pieces.append(attention.to("cpu", copy=True))
        if not self._metrics:
            return
        # One pass over the matrix where `entropy` takes three, but on a processor it is not vectorised.
        nats = torch.special.entr(attention).sum(2) if attention.is_cuda else entropy(attention, torch)
        flat = attention.flatten(1)
        if len(w.rows) == 1:
            mixed, reach = w.rows @ attention, flat @ w.distances[0]
        else:
            windows = self.batch.homes[start : self._done] % len(w.rows)
            mixed, reach = w.rows[windows] @ attention, (flat * w.distances[windows]).sum(1)
        largest = torch.full_like(reach, torch.nan) if scores is None else scores.flatten(1).amax(1).float()
        self.parts.append((nats, mixed, reach, largest))

    def head_mean(self) -> Tensor:
        """[image, window, query, key]"""
        assert self._head_sum is not None
        return self.batch.head_mean(self._head_sum)

    def dense(self) -> Tensor:
        """[image, head, query, key], as one matrix over the whole image."""
        assert self._pieces is not None
        windows, self._pieces = torch.cat(self._pieces)[self.batch.groups.cpu()].transpose(1, 2), None
        queries, keys = self.weights.layout.queries, self.weights.layout.keys
        places = queries.slots[:, :, None] * (keys.count + 1) + keys.slots[:, None]
        dense = windows.new_zeros(*windows.shape[:2], (queries.count + 1) * (keys.count + 1))
        dense.index_add_(2, places.flatten(), (windows * self.weights.query_weight.cpu()[..., None]).flatten(2))
        return dense.unflatten(2, (queries.count + 1, -1))[..., :-1, :-1]


def summarise(layers: dict[str, Reduction]) -> dict[tuple[str, ...], Tensor]:
    """The metrics and maps of layers that share a layout, stacked under their paths.

    All at once, since a GPU takes longer to start such small sums than to do them.
    """
    first = next(iter(layers.values()))
    w, parts = first.weights, [part for reduction in layers.values() for part in reduction.parts]
    # Each is [layer, image, head, window, ...].
    nats, mixed, reach, largest = (
        torch.cat(pieces).unflatten(0, (len(layers), -1))[:, first.batch.groups.mT]
        for pieces in zip(*parts, strict=True)
    )
    nats, mean_rows = nats * w.query_share, mixed[..., :-2, :]
    scatter = (nats * w.row_scale).sum((3, 4))
    collapse = (w.block_share * (1 - entropy(mean_rows, torch) * w.block_scale)).sum((3, 4))
    prefix = (w.block_share * (mean_rows * w.is_prefix[:, None]).sum(5)).sum((3, 4))
    distance = reach.sum(3) / (mixed[..., -1, :] * w.on_grid).sum((3, 4))
    metrics = {
        "entropy": nats.sum((3, 4)),
        "scatter": scatter,
        "collapse": collapse,
        "selectivity": 1 - scatter - collapse,
        "distance": distance,
        "locality": 1 - distance / w.uniform_distance,
        "prefix_share": prefix * torch.nan if w.layout.unmapped else prefix,
        "sink": (w.block_share * mean_rows.amax(5)).sum((3, 4)),
        "max_logit": largest.amax(3),
    }
    found = {tuple(f"layers/{name}/{key}" for key in metrics for name in layers): torch.cat(list(metrics.values()))}
    if not w.layout.unmapped:
        found[tuple(f"layers/{name}/maps" for name in layers)] = w.to_grid(w.to_slots(mixed[..., -2, :]))
    return found
