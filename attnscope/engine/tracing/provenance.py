"""Which part of which image each value in a forward pass stands for.

Every tensor that depends on the input gets a shadow of integer codes, each naming a box of pixels. Operations
that only move values are applied to the shadow too, so windows, shifts and prefix tokens need no special case.
An operation with no rule gives UNKNOWN, and an unknown layout is refused, never guessed.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from attnscope.engine.tracing.flow import Flow, ancestors
from attnscope.engine.tracing.spans import WHOLE, Span

# A box is (last - first) << 31 | first, for the raster indices of its corners. So the smaller of two codes is
# the finer box, and every box wins over the marks below except BLOCKED.
BLOCKED = -1
"""An attention score that a mask rules out."""
UNKNOWN = 1 << 61
PAD = UNKNOWN + 1
NONE = UNKNOWN + 2
"""Does not come from a place in the image: a weight, or a class token."""
MASKED_BELOW = -50.0
APART = 0.1
"""Grids whose edges differ by more than this share of the image's side have no one place once they are merged."""
POINTS = 4
"""Boxes are measured in this many points to a pixel's side, so a grid may be finer than the image."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVES = _names(
    "cat stack roll flip rot90 repeat index index_select gather pixel_shuffle pixel_unshuffle channel_shuffle "
    "slice_scatter select_scatter _unsafe_index"
)
PADS = _names("constant_pad_nd reflection_pad2d replication_pad2d")
KEEPS = _names(
    "_to_copy clone native_layer_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
    "cudnn_batch_norm miopen_batch_norm native_group_norm _fused_rms_norm _softmax _safe_softmax _log_softmax "
    "_prelu_kernel hardswish hardsigmoid hardtanh leaky_relu elu celu mish softplus log_sigmoid_forward gelu silu "
    "rrelu_with_noise threshold native_dropout"
)
REDUCES = _names("sum mean amax amin max min var std var_mean std_mean linalg_vector_norm norm logsumexp prod")
INDEXING = _names("index index_select gather _unsafe_index stack")
DRAWS = _names("rand randn randint randperm rand_like randn_like")
PRODUCTS = _names("mm bmm addmm baddbmm")


def is_box(codes: Tensor) -> Tensor:
    return (codes >= 0) & (codes < UNKNOWN)


def corners(codes: Tensor) -> tuple[Tensor, Tensor]:
    first = codes & ((1 << 31) - 1)
    return first, first + (codes >> 31)


def _box(first: Tensor, last: Tensor) -> Tensor:
    return (last - first) << 31 | first


def union(codes: Tensor, dims: list[int]) -> Tensor:
    """The box around all boxes along `dims`, which are kept with size 1."""
    least = codes.amin(dims, keepdim=True)
    if torch.equal(least, codes.amax(dims, keepdim=True)):
        return least
    boxes, (first, last) = is_box(codes), corners(codes)
    first, last = (first.where(boxes, 1 << 30).amin(dims, keepdim=True), last.where(boxes, -1).amax(dims, keepdim=True))
    marks = codes.where(codes >= UNKNOWN, NONE).amin(dims, keepdim=True)
    return _box(first, last).where((last >= 0) & (marks != UNKNOWN), marks)


def _varies(codes: Tensor, dim: int) -> bool:
    return not torch.equal(codes.amin(dim), codes.amax(dim))


def reach(first: Tensor, last_start: Tensor, last: Tensor, count: int, side: int) -> Tensor:
    """Where a line of `count` cells ends. Where only every n-th was kept, each stands for the gap after it too."""
    by_pitch = last_start + (last_start - first) // max(count - 1, 1) - 1
    return last.maximum(by_pitch.minimum((first // side + 1) * side - 1))


def _unpadded(codes: Tensor) -> Tensor:
    """[image, 1, y, x] without the rows and columns that hold nothing of an image."""
    filled = codes <= UNKNOWN
    if codes.ndim != 4 or filled.all() or not filled.any():
        return codes
    return codes[:, :, filled.any(3).any(0)[0]][..., filled.any(2).any(0)[0]]


def _arguments(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs


def _own_padding(given: dict[str, Any]) -> list[int]:
    """How many rows and columns of padding a convolution or pooling uses up. Below 0, it adds that many."""
    kernel = given["weight"].shape[2:] if "weight" in given else given.get("kernel_size", [1])
    dilation, padding = given.get("dilation", [1]), given.get("padding", [0])
    return [dilation[axis] * (kernel[axis] - 1) - 2 * padding[axis] for axis in (0, -1)]


class Provenance(TorchDispatchMode):
    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.size = (POINTS * images.shape[2], POINTS * images.shape[3])
        self.paused = False
        self.flow = Flow(images)
        self.has_left_torch = False
        """Whether values that depend on the image have gone to NumPy or Python, and so may come back as an order."""
        # By storage, so that views need no work and writes through a view are seen.
        self._shadows = WeakIdKeyDictionary()
        self._depths = WeakIdKeyDictionary()
        rows = torch.arange(0, len(images) * self.size[0], POINTS).view(len(images), 1, -1, 1)
        first = rows * self.size[1] + torch.arange(0, self.size[1], POINTS)
        self.assign(images, _box(first, first + (POINTS - 1) * (self.size[1] + 1)), 0)

    def follows(self, tensor: Any) -> bool:
        return isinstance(tensor, Tensor) and tensor.untyped_storage() in self._shadows

    def codes(self, tensor: Tensor) -> Tensor:
        if not self.follows(tensor):
            return torch.tensor(NONE).expand(tensor.shape)
        shadow = self._shadows[tensor.untyped_storage()]
        return shadow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def depth(self, *tensors: Tensor) -> int:
        """The most attention layers on any path from the images to `tensors`."""
        return max(self._depths.get(tensor.untyped_storage(), 0) for tensor in tensors)

    def deepen(self, tensor: Tensor, depth: int) -> None:
        self._depths[tensor.untyped_storage()] = depth

    def assign(self, tensor: Tensor, codes: Tensor, depth: int) -> None:
        storage = tensor.untyped_storage()
        count = storage.nbytes() // tensor.element_size()
        if codes._base is not None and codes._base.shape == (count,) == (tensor.numel(),) and (
            (codes.shape, codes.stride(), codes.storage_offset()) == (tensor.shape, tensor.stride(), 0)
        ):  # fmt: skip
            shadow = codes._base  # Shadows are never written to again, so they can be shared.
        else:
            if tensor.numel() == count:
                shadow = torch.empty(count, dtype=torch.int64)
            else:
                shadow = self._shadows[storage].clone() if storage in self._shadows else torch.full((count,), NONE)
            shadow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(codes)
        self._shadows[storage], self._depths[storage] = shadow, depth

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        inputs = [] if self.paused else [x for x in tree_leaves((args, kwargs)) if self.follows(x)]
        name = func.overloadpacket.__name__.removesuffix("_")
        if name in DRAWS and not self.paused:  # so that an order which is made of it counts as unknown
            with torch._C.DisableTorchFunction():
                self.assign(result, torch.tensor(NONE), 0)
        if not inputs or name.startswith("new_") or name.endswith("_like") or torch.Tag.inplace_view in func.tags:
            return result
        storages = [tensor.untyped_storage() for tensor in inputs]
        outputs = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
        if not func._schema.is_mutable:
            outputs = [x for x in outputs if not any(x.untyped_storage() is storage for storage in storages)]
        with torch._C.DisableTorchFunction():
            read = [x for x in inputs if name != "copy" or x is not args[0]]
            off_grid = [x for x in read if self._is_off_grid(self.codes(x), x)]
            for output in outputs[:1] if name in KEEPS else outputs:
                frame = WHOLE
                try:
                    if "convolution" in name or "pool" in name or name.startswith(("upsample", "_upsample")):
                        codes, frame = self._resampled(args[0], _arguments(func, args, kwargs), output.shape[2:])
                    else:
                        codes = self._rule(name, func, args, kwargs, output)
                    codes = codes.expand(output.shape)
                except (RuntimeError, IndexError, TypeError, AttributeError):  # a form that its rule does not know
                    codes = torch.tensor(UNKNOWN)
                picked = inputs[:1] if name in MOVES and self._is_off_grid(codes, inputs[0]) else []
                # Boxes and sampling grids say where to read, and hold no features.
                is_sampling = "roi_" in name or "grid_sampler" in name
                self.flow.add(name, inputs[:1] if is_sampling else inputs, output, off_grid + picked, frame)
                self.assign(output, codes, self.depth(*inputs))
        return result

    def _are_summaries(self, codes: Tensor) -> bool:
        """Whether each stands for no place, or for a whole image."""
        first, last = corners(codes)
        is_whole = is_box(codes) & (last - first + 1 >= self.size[0] * self.size[1])
        return bool((is_whole | (codes > UNKNOWN)).all())

    def _is_off_grid(self, part: Tensor, tensor: Tensor) -> bool:
        """Whether the codes `part` are a few tokens that are no cells, out of a storage that has cells."""
        whole = self._shadows[tensor.untyped_storage()]
        return 0 < 3 * part.numel() < len(whole) and self._are_summaries(part) and not self._are_summaries(whole)

    def _rule(self, name: str, func: Any, args: Any, kwargs: dict[str, Any], output: Tensor) -> Tensor:
        if name in KEEPS:
            return self.codes(args[0])
        if name == "copy":
            # Circular padding fills a tensor's empty edges from its own middle.
            is_wrap = args[0].untyped_storage() is args[1].untyped_storage() and (self.codes(args[0]) > UNKNOWN).all()
            return torch.tensor(PAD) if is_wrap else self.codes(args[1])
        if name in PADS:
            return torch.constant_pad_nd(self.codes(args[0]) - PAD, args[1], 0) + PAD
        if name == "im2col":  # only defined for floats, so it moves positions
            codes = self.codes(args[0])
            places = func(torch.arange(1, codes.numel() + 1, dtype=torch.float64).view(codes.shape), *args[1:])
            return torch.cat([torch.tensor([PAD]), codes.flatten()])[places.long()]
        if name in INDEXING and self.has_left_torch:
            return torch.tensor(UNKNOWN)
        if name in MOVES:
            return self._moved(func, args, kwargs)
        if name == "masked_fill" and not self.follows(args[1]) and args[2] <= MASKED_BELOW:
            return self.codes(args[0]).masked_fill(args[1].cpu(), BLOCKED)
        if torch.Tag.pointwise in func.tags or name in ("masked_fill", "where", "floor_divide"):
            return self._finest(name, [x for x in args if isinstance(x, Tensor)])
        if name in REDUCES:
            dims = _arguments(func, args, kwargs).get("dim")
            dims = [dims] if isinstance(dims, int) else dims or list(range(args[0].ndim))
            return union(self.codes(args[0]), dims).reshape(output.shape)
        if name == "linear":  # which MPS runs whole, where other devices make a product of it
            return union(self.codes(args[0]), [-1])
        if name in PRODUCTS:
            return self._product(*args[-2:])
        return torch.tensor(UNKNOWN)

    def _moved(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        def stand_in(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            if value.is_floating_point():
                return self.codes(value)
            if self.follows(value):
                raise IndexError("which token goes where depends on the image")
            return value.cpu()

        return func(*tree_map(stand_in, args), **tree_map(stand_in, kwargs))

    def _lie_apart(self, one: Tensor, other: Tensor) -> bool:
        """Whether they are grids over different parts of the image: edges differ by over a cell, and by over APART."""
        if one.ndim != 4 or one.shape != other.shape or not one.numel() or torch.equal(one, other):
            return False
        both = torch.stack([one[0], other[0]]).flatten(1)
        if not is_box(both).all() or (both.amin(1) == both.amax(1)).any():
            return False
        height, width = self.size
        begin, end = (torch.stack([x // width % height, x % width]) for x in corners(both))
        gap = torch.maximum(begin.amin(2).diff().abs(), end.amax(2).diff().abs())[:, 0]
        return bool(((gap > (end - begin + 1).amax((1, 2))) & (gap > APART * torch.tensor(self.size))).any())

    def _finest(self, name: str, operands: list[Tensor]) -> Tensor:
        codes, *others = (self.codes(x) for x in operands if self.follows(x))
        for other in others:
            codes = torch.tensor(UNKNOWN) if self._lie_apart(codes, other) else torch.minimum(codes, other)
        for constant in operands if name == "add" else ():
            if not self.follows(constant) and constant.ndim >= 2 and constant.min() <= MASKED_BELOW:
                codes = codes.where(constant.cpu() > MASKED_BELOW, BLOCKED)
        return codes

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        if not self.follows(right):
            return union(self.codes(left), [-1])
        rows, columns = union(self.codes(left), [-1]), union(self.codes(right), [-2])
        if _varies(rows, -2):  # in a product of queries and keys, a row belongs to its query
            return rows
        return columns if _varies(columns, -1) else torch.minimum(rows, columns)

    def _resampled(self, tensor: Tensor, given: dict[str, Any], size: torch.Size) -> tuple[Tensor, Span]:
        """The codes of a new grid, and the frame in which they hold, where it takes in more padding than its own."""
        codes, frame = union(self.codes(tensor), [1]), WHOLE
        if codes.ndim == 4 and not given.get("transposed", True):
            rows, columns = (max(-used, 0) // 2 for used in _own_padding(given))
            codes = torch.constant_pad_nd(codes - PAD, [columns, columns, rows, rows], 0) + PAD
        inner = _unpadded(codes)
        if inner is not codes and (node := self.flow.node(tensor)):
            # Features that are padded and keep their size, as for windows, are cut back afterwards.
            if codes.shape[2:] != size or not any(x.is_product for x in ancestors([node])):
                frame = self._frame(codes[is_box(codes).flatten(1).any(1)][0, 0], _own_padding(given))
            if codes.shape[2:] != size or frame is not WHOLE:
                codes = inner
        return self._resized(codes, size), frame

    def _frame(self, codes: Tensor, own_padding: list[int]) -> Span:
        """What the image's edges become, once the boxes among [y, x] `codes` are stretched over their padding."""
        rows, columns = kept = [is_box(codes).any(other).nonzero()[:, 0] for other in (1, 0)]
        padded = [axis for axis in (0, 1) if codes.shape[axis] - len(kept[axis]) > max(own_padding[axis], 0)]
        if not padded:
            return WHOLE
        (height, width), frame = self.size, list(WHOLE)
        begin, end = (torch.stack([x // width % height, x % width]) for x in corners(codes[rows][:, columns]))
        for axis in padded:  # The tensor may be mirrored or turned.
            moves = (begin.select(1 + axis, -1) - begin.select(1 + axis, 0))[:, 0]
            side = int(moves.abs().argmax()) if moves.any() else axis
            before = int(kept[axis][0] if moves[side] >= 0 else codes.shape[axis] - 1 - kept[axis][-1])
            low, high = int(begin[side].min()) / self.size[side], int(end[side].max() + 1) / self.size[side]
            scale = codes.shape[axis] / len(kept[axis])
            start = low * (1 - scale) - before * (high - low) / len(kept[axis])
            frame[side] = (start, start + scale)
        return frame[0], frame[1]

    def _resized(self, codes: Tensor, size: torch.Size) -> Tensor:
        """A batch that the model put together may hold mirrored images, or others than the one that is followed."""
        if codes.ndim == 5 and size[1:].numel() > 1 and not _varies(codes, 2):  # slices of one view, as in a scan
            return self._resized(codes[:, :, 0], size[1:]).expand(len(codes), 1, *size[1:])[:, :, None]
        found = self._divided(codes, size)
        if found.ndim or codes.ndim != 4:
            return found
        if any(_unpadded(row) is not row for row in codes.split(1)):  # One frame cannot hold for them all.
            return torch.tensor(UNKNOWN)
        rows = (torch.tensor(NONE) if (row > UNKNOWN).all() else self._divided(row, size) for row in codes.split(1))
        return torch.cat([row.expand(1, 1, *size) for row in rows])

    def _divided(self, codes: Tensor, size: torch.Size) -> Tensor:
        """A new grid divides the old one's area evenly, so equal grids get equal codes on every branch."""
        if codes.shape[2:] == size:
            return codes
        if (codes := _unpadded(codes)).shape[2:] == size:
            return codes
        whole = union(codes, list(range(2, codes.ndim)))
        if size.numel() == 1:
            return whole
        if codes.ndim != 4 or not is_box(codes).all():
            return torch.tensor(UNKNOWN)
        width, start = self.size[1], corners(codes)[0]
        y, x = start // width, start % width
        if _varies(y, 3) or _varies(x, 2):
            is_transposed = not (_varies(y, 2) or _varies(x, 3))
            return self._divided(codes.mT, size[::-1]).mT if is_transposed else torch.tensor(UNKNOWN)
        for axis, steps in ((2, y.diff(dim=2)), (3, x.diff(dim=3))):
            if (steps < 0).any():
                found = self._divided(codes.flip(axis), size) if (steps < 0).all() else torch.tensor(UNKNOWN)
                return found.flip(axis) if found.ndim else found
        first, last = corners(whole)
        is_whole = self._are_summaries(whole)

        def edges(axis: int, low: Tensor, high: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
            count, steps = size[axis], torch.arange(size[axis]).view(-1, *[1] * (1 - axis))
            if not is_whole:
                high = reach(low, starts[..., -1:, -1:], high, codes.shape[2 + axis], self.size[axis])
            begin = low + steps * (high - low + 1) // count
            return begin, torch.maximum(begin, low + (steps + 1) * (high - low + 1) // count - 1)

        top, bottom = edges(0, first // width, last // width, y)
        left, right = edges(1, first % width, last % width, x)
        return _box(top * width + left, bottom * width + right)
