"""From provenance codes to layouts: which image, window, head and grid cell each row of a tensor is."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attnscope.engine.devices.transfer import upload
from attnscope.engine.tracing.provenance import PAD, UNKNOWN, corners, is_box, reach
from attnscope.engine.tracing.spans import WHOLE, Interval, Span, snapped, within

type Size = tuple[int, int]


class NoLayout(Exception):
    """Carries the reason, worded for the user."""


class ImagesMix(NoLayout):
    pass


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows that are flattened as [outer, image, inner]. `order` picks and arranges one image's rows."""

    inner: int
    order: Tensor

    def index(self, batch: int) -> Tensor:
        """[image, *order.shape]"""
        images = torch.arange(batch).view(-1, *[1] * self.order.ndim)
        return (self.order // self.inner * batch + images) * self.inner + self.order % self.inner


@dataclass(frozen=True, eq=False)
class Tokens:
    slots: Tensor
    """[window, token]: prefix tokens first, then the grid row by row, then one slot for all padding."""
    prefix: int
    grid: Size | None
    span: Span = WHOLE

    @property
    def count(self) -> int:
        return self.prefix + (self.grid[0] * self.grid[1] if self.grid else 0)

    @property
    def on_grid(self) -> Tensor:
        return (self.slots >= self.prefix) & (self.slots < self.count)

    def centres(self) -> Tensor:
        """[window, token, 2], in shares of the image's height and width."""
        height, width = self.grid or (1, 1)
        cells = self.slots - self.prefix
        return torch.stack([(cells // width + 0.5) / height, (cells % width + 0.5) / width], -1)


@dataclass(frozen=True, eq=False)
class Layout:
    """One attention layer, whose matrices come as [group, query, key]."""

    groups: Rows
    """Its order is [window, head]."""
    queries: Tokens
    keys: Tokens
    allowed: Tensor | None
    """[window, query, key], where a mask rules keys out."""
    unmapped: str = ""
    """Why the keys have no place in the image, if they have none."""


def split_images(codes: Tensor, size: Size) -> tuple[int, Tensor]:
    """For [row, token] codes of two images: the `inner` of Rows, and the first image's rows."""
    first, last = (corner // (size[0] * size[1]) for corner in corners(codes))
    seen = [(is_box(codes) & ((first == image) | (last == image))).any(1) for image in (0, 1)]
    if (seen[0] & seen[1]).any():
        raise ImagesMix("its tokens come from several images")
    half, rows = len(codes) // 2, torch.arange(len(codes))
    for inner in (n for n in range(half, 0, -1) if half % n == 0 and len(codes) % 2 == 0):
        is_second = rows // inner % 2 == 1
        if not (seen[0] & is_second).any() and not (seen[1] & ~is_second).any():
            return inner, rows[~is_second]
    raise NoLayout("its rows cannot be told apart by image")


def _ranks(begin: Tensor, end: Tensor, side: int) -> tuple[Tensor, int, Interval]:
    starts, ranks = begin.unique(return_inverse=True)
    ends = torch.zeros_like(starts).scatter_reduce(0, ranks, end, "amax")
    low, high = int(starts[0]), int(reach(starts[0], starts[-1], ends[-1], len(starts), side)) + 1
    cell = (high - low) / len(starts)
    if (ends[:-1] >= starts[1:]).any() or ((starts - low - torch.arange(len(starts)) * cell).abs() >= cell + 1).any():
        raise NoLayout("its tokens do not tile the image evenly")
    return ranks, len(starts), (low / side, high / side)


def place(codes: Tensor, size: Size, frame: Span) -> Tokens:
    """Give a slot to each of one image's [window, token] codes."""
    if (codes == UNKNOWN).any():
        raise NoLayout("its tokens went through an operation that cannot be traced back to the image")
    first, last = corners(codes)
    top, left, bottom, right = first // size[1], first % size[1], last // size[1], last % size[1]
    area = (bottom - top + 1) * (right - left + 1)
    local = is_box(codes) & (area > 0) & (area < 0.6 * size[0] * size[1])
    if local.any():
        local &= area < 3 * area[local].median()
    is_prefix = ~local & (codes != PAD)
    prefix = int(is_prefix[0].sum())
    if (is_prefix.sum(1) != prefix).any():
        raise NoLayout("its windows hold different numbers of extra tokens")
    slots, grid, span = is_prefix.cumsum(1) - 1, None, WHOLE
    if local.any():
        (y, height, rows), (x, width, columns) = (
            _ranks(top[local], bottom[local], size[0]),
            _ranks(left[local], right[local], size[1]),
        )
        if len((y * width + x).unique()) != height * width or height * width == 1:
            raise NoLayout("its tokens do not cover the image")
        slots[local], grid = prefix + y * width + x, (height, width)
        span = snapped(within(frame, (rows, columns)), grid)
    tokens = Tokens(slots, prefix, grid, span)
    slots[codes == PAD] = tokens.count
    return tokens


def _unplaced(windows: int, count: int) -> Tokens:
    return Tokens(torch.arange(windows * count).view(windows, count), windows * count, None)


def attention_layout(queries: Tensor, keys: Tensor, allowed: Tensor | None, size: Size, frame: Span) -> Layout:
    """From codes [..., query] and [..., key], and a mask [..., query, key], of a batch of two images."""
    heads = queries.shape[-2] if queries.ndim > 2 else 1
    queries, keys = queries.flatten(0, -2), keys.flatten(0, -2)
    codes = torch.cat([queries, keys], 1)
    inner, mine = split_images(codes, size)
    if is_box(codes).any():  # The heads of a window are the groups that hold the same tokens.
        _, window, counts = codes[mine].unique(dim=0, return_inverse=True, return_counts=True)
        if (counts != counts[0]).any():
            raise NoLayout("its heads cannot be told from its windows")
        order = window.argsort(stable=True).view(len(counts), -1)
    else:
        order = torch.arange(len(mine)).view(-1, heads if len(mine) % heads == 0 else 1)
    leaders = mine[order[:, 0]]
    allowed = None if allowed is None or allowed.all() else allowed.flatten(0, -3)[leaders]
    try:
        placed = place(queries[leaders], size, frame), place(keys[leaders], size, frame)
        if not placed[1].grid:
            raise NoLayout("its keys are channels or whole-image summaries, not places")
        if any(tokens.span != WHOLE for tokens in placed):
            raise NoLayout("the model crops or pads the image, so its tokens do not tile it (do that in the transform)")
    except NoLayout as reason:
        unplaced = (_unplaced(len(order), side.shape[1]) for side in (queries, keys))
        return Layout(Rows(inner, order), next(unplaced), next(unplaced), allowed, str(reason))
    return Layout(Rows(inner, order), *placed, allowed)


@dataclass(frozen=True, eq=False)
class FeatureLayout:
    """A tensor that holds one feature vector for each cell of a grid."""

    channel_axis: int
    cells: Rows
    """Its order is [y, x]."""
    span: Span

    def gather(self, features: Tensor, batch: int) -> Tensor:
        """[image, y, x, channel]"""
        return features.movedim(self.channel_axis, -1).flatten(0, -2)[upload(self.cells.index(batch), features.device)]

    def put_back(self, features: Tensor, grid: Tensor) -> Tensor:
        moved = features.movedim(self.channel_axis, -1)
        flat = moved.flatten(0, -2).index_put((upload(self.cells.index(len(grid)), grid.device),), grid)
        return flat.view(moved.shape).movedim(-1, self.channel_axis).contiguous()


def channel_axis(codes: Tensor) -> int | None:
    """The one axis along which the place does not change, apart from a volume's depth."""
    constant = [
        axis
        for axis, length in enumerate(codes.shape)
        if length > 1 and all(torch.equal(codes.select(axis, 0), codes.select(axis, n)) for n in (1, length // 2, -1))
    ]
    is_volume = codes.ndim == 5 and constant == [1, 2]
    return constant[0] if len(constant) == 1 or is_volume else None


def _grids(codes: Tensor, size: Size, frame: Span, repeats: tuple[int, ...]) -> list[tuple[Tensor, Span]]:
    """Among one image's codes, the [y, x] positions of each grid. There may be any of `repeats` grids."""
    tokens = place(codes[None], size, frame)
    if not tokens.grid:
        raise NoLayout("it is no grid")
    counts = tokens.slots[tokens.on_grid].bincount()[tokens.prefix :]
    if (counts != counts[0]).any() or counts[0] not in repeats:
        raise NoLayout("it is no grid")
    order = tokens.slots[0].argsort(stable=True)[tokens.prefix :][: counts.sum()]
    return [(cells, tokens.span) for cells in order.view(*tokens.grid, -1).unbind(2)]


def feature_layouts(codes: Tensor, axis: int, size: Size, frame: Span) -> list[FeatureLayout]:
    """From the codes of one channel. There are several for the views, crops, frames or slices of each image."""
    inner, mine = split_images(codes.reshape(-1, 1), size)
    own = codes.flatten()[mine]
    try:
        grids = _grids(own, size, frame, (1, len(codes) // 2, codes.shape[1] if codes.ndim == 4 else 1))
    except NoLayout:
        if codes.ndim != 3 or len(codes) <= 2:
            raise
        count = codes[0].numel()
        crops = enumerate(own.split(count))
        grids = [(n * count + cells, span) for n, crop in crops for cells, span in _grids(crop, size, frame, (1,))]
    return [FeatureLayout(axis, Rows(inner, cells), span) for cells, span in grids]
