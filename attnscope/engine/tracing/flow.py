"""Which operation fed which, for all that depends on the image in one forward pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from attnscope.engine.tracing.spans import WHOLE, Span, within

PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "linear", "mv", "addmv", "_cdist_forward", "_euclidean_dist")


@dataclass(eq=False)
class Node:
    """The result of one operation. A view of it is the same node."""

    op: str
    index: int
    shape: tuple[int, ...]
    parents: list["Node"] = field(default_factory=list, repr=False)
    off_grid: list["Node"] = field(default_factory=list, repr=False)
    """The parents that hold a grid, of which it reads only a token that is no cell, such as the class token."""
    values: "Node | None" = field(default=None, repr=False)
    """What an attention matrix multiplied."""
    module: str = ""
    """Which module computed that attention."""
    is_attention: bool = False
    """Whether it is a matrix that multiplied values."""
    is_spread: bool = False
    """Whether it has more values than any of its operands that depend on the image."""
    maker: str = ""
    """The innermost module that was running."""
    frame: Span = WHOLE
    """What its provenance codes take for the image: the image with the padding that the model gave it."""

    @property
    def is_product(self) -> bool:
        return self.op in PRODUCTS or "convolution" in self.op


def ancestors(nodes: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> set[Node]:
    """`nodes` and all that fed them, but nothing beyond a node for which `stop` holds."""
    found, queue = set[Node](), list(nodes)
    while queue:
        if (node := queue.pop()) not in found:
            found.add(node)
            queue += [] if stop(node) else node.parents
    return found


def _value_count(tensor: Tensor) -> int:
    """Without the repeats of an expanded view."""
    return math.prod(length for length, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


class Flow:
    def __init__(self, images: Tensor) -> None:
        self.source = Node("image", 0, tuple(images.shape))
        self.count = 1
        self.running = ""
        self._nodes = WeakIdKeyDictionary({images.untyped_storage(): self.source})

    def node(self, tensor: Any) -> Node | None:
        """None for what does not depend on the image, or does so only through whole numbers."""
        return self._nodes.get(tensor.untyped_storage()) if isinstance(tensor, Tensor) else None

    def add(
        self, op: str, inputs: Sequence[Tensor], output: Tensor, off_grid: Iterable[Tensor] = (), frame: Span = WHOLE
    ) -> None:
        """`frame` is in shares of the largest operand's."""
        parents = list(dict.fromkeys(filter(None, map(self.node, inputs))))
        if parents and (output.is_floating_point() or output.is_complex()):
            node = Node(op, self.count, tuple(output.shape), parents, list(filter(None, map(self.node, off_grid))))
            node.is_spread = all(_value_count(x) < output.numel() for x in inputs if self.node(x))
            node.maker = self.running
            outer = max(parents, key=lambda parent: math.prod(parent.shape)).frame
            node.frame = outer if frame is WHOLE else within(outer, frame)
            self._nodes[output.untyped_storage()] = node
            self.count += 1
