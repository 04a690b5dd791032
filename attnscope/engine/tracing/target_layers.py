"""Where Grad-CAM goes: the last feature grid on each branch that the scores depend on."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from attnscope.engine.tracing.flow import Node, ancestors
from attnscope.engine.tracing.layout import FeatureLayout, NoLayout, Size, feature_layouts
from attnscope.engine.tracing.places import Place
from attnscope.errors import InputError, some

WRAPPERS = re.compile(r"^((module|_orig_mod|vision_model)\.)+")
"""What `guard.unwrap` takes off the names of a model's modules."""


@dataclass(frozen=True)
class TargetLayer:
    place: Place
    layout: FeatureLayout
    feeds: tuple[Place, ...] = ()
    """The other branches' grids that are made of this one. Its own part of the score is what goes past them."""

    @property
    def module(self) -> str:
        return self.place.module


@dataclass(eq=False)
class Features:
    """A tensor that may be a grid of features."""

    place: Place
    node: Node
    seen_at: int
    """How many operations had run by then."""
    channel_axis: int
    codes: Tensor
    """Of one channel."""
    size: Size
    is_handed_on: bool = False
    """Whether the module only returns what it was given, as dropout does."""

    @cached_property
    def targets(self) -> list[TargetLayer]:
        try:
            layouts = feature_layouts(self.codes, self.channel_axis, self.size, self.node.frame)
        except NoLayout:
            return []
        return [TargetLayer(self.place, layout) for layout in layouts]

    @property
    def grid(self) -> tuple[int, ...]:
        """Rows and columns, or nothing."""
        return tuple(self.targets[0].layout.cells.order.shape) if self.targets else ()


class Branches(NamedTuple):
    layers: list[TargetLayer]
    """The last grid of each."""
    is_partial: bool
    """Whether some branch has no grid."""
    bypass_attention: bool
    """Whether some branch neither leads to attention nor comes from it."""


class _Step(NamedTuple):
    """How a way back from the scores has come to a node."""

    node: Node
    is_off_grid: bool = False
    """Whether only the class token, or its like, is read here."""
    attention: Node | None = None
    """The last attention that was passed."""
    is_direct: bool = True
    """Whether the way has been on the grid throughout."""


def _before_projection(values: Node) -> Node:
    """What an attention's values are a linear map of, if they are."""
    node = values
    while len(node.parents) == 1 and node.op in ("clone", "_to_copy", "add", "_softmax"):
        node = node.parents[0]
    return node.parents[0] if node.op in ("mm", "addmm", "linear") and node.parents[0].parents else values


def _earlier(step: _Step, skips_projections: bool) -> list[_Step]:
    node = step.node
    is_off_grid = step.is_off_grid
    if node.values or (is_off_grid and node.is_product and len(node.parents) > 1):  # The latter is linear attention.
        mixed = [node.values] if node.values else node.parents
        return [_Step(_before_projection(x) if skips_projections else x, False, node, False) for x in mixed]
    return [
        _Step(parent, is_off_grid or parent in node.off_grid, step.attention, step.is_direct and not is_off_grid)
        for parent in node.parents
    ]


def _walk(start: Node, earlier: Callable[[_Step], Iterable[_Step]]) -> set[_Step]:
    found, queue = set[_Step](), [_Step(start)]
    while queue:
        if (step := queue.pop()) not in found:
            found.add(step)
            queue += earlier(step)
    return found


def _is_inside(features: Features, attention: Node | None) -> bool:
    """Whether it is a part of that attention's own work. A norm of its input is not."""
    if attention is None or not attention.module or re.search("(layer|rms)_norm", features.node.op):
        return False
    name = features.place.module
    return name.startswith(attention.module + ".") or (name == attention.module and features.place.merge is not None)


def _targets(found: Iterable[Features]) -> list[TargetLayer]:
    in_order = sorted(found, key=lambda x: x.node.index)
    before = {x.place: ancestors(x.node.parents) for x in in_order[1:]}
    return [
        replace(target, feeds=tuple(place for place, nodes in before.items() if x.node in nodes))
        for x in in_order
        for target in x.targets
    ]


class Grids:
    """The `features` of one pass, in the order in which they were seen, on the way to its `scores`."""

    def __init__(self, features: Sequence[Features], scores: Node) -> None:
        self._features, self._scores = features, scores
        first_read: dict[Node, int] = {}
        self._readers = readers = Counter[Node]()
        for node in sorted(ancestors([scores]), key=lambda node: -node.index):
            readers.update(node.parents)
            first_read |= dict.fromkeys(node.parents, node.index)
        self._by_node: dict[Node, list[Features]] = {}
        # What is handed on may reach only one of several readers, so there its maker comes first.
        ranked = sorted(features, key=lambda x: not x.is_handed_on or readers[x.node] < 2)
        for found in reversed(ranked):
            # A module may hand back a tensor that the head has read already, and no gradient would come through that.
            if found.node.parents and found.seen_at <= first_read.get(found.node, 0):
                self._by_node.setdefault(found.node, []).append(found)

    def _is_pooled(self, features: Features) -> bool:
        """Whether a head has pooled it from a grid: to a set size, as a level of a pyramid, or into stripes."""
        node = features.node
        is_level = "pool" in node.op and ("adaptive" in node.op or self._readers[node.parents[0]] > 1)
        if not is_level and min(features.grid) > 1:
            return False

        def full_grids(node: Node) -> list[tuple[int, ...]]:
            return [x.grid for x in self._by_node.get(node, []) if x.grid and min(x.grid) > 1]

        sources = (grid for x in ancestors(node.parents, lambda x: bool(full_grids(x))) for grid in full_grids(x))
        # A trunk's own strides leave one row of two, where the image is a strip.
        return any(is_level or grid[features.grid.index(1)] > 2 for grid in sources)

    def last(self, excluded: set[Node]) -> Branches:

        def grid(step: _Step) -> Features | None:
            here = [] if step.is_off_grid or step.node in excluded else self._by_node.get(step.node, [])
            usable = (x for x in here if not _is_inside(x, step.attention) and x.targets)
            return next((x for x in usable if not self._is_pooled(x)), None)

        def walk(skips_projections: bool, ends: set[Node]) -> set[_Step]:
            return _walk(self._scores, lambda x: [] if grid(x) or x.node in ends else _earlier(x, skips_projections))

        # Where a head reads both the cells and the class token of one tensor, that tensor stands for both.
        direct = {step.node for step in walk(True, set()) if step.is_direct and grid(step)}
        steps = walk(True, direct)
        steps = steps if any(map(grid, steps)) else walk(False, direct)
        found = {step: features for step in steps if (features := grid(step))}
        # The class token has passed through every block, and only the last of those stands for its branch.
        before = ancestors(parent for step in found if not step.is_direct for parent in step.node.parents)
        kept = {features for step, features in found.items() if step.is_direct or step.node not in before}
        is_partial = any(not step.node.parents and step.is_direct and not step.is_off_grid for step in steps)
        attended = ancestors(node for node in ancestors([self._scores]) if node.values)
        is_beside = any(x.node not in attended and not any(y.values for y in ancestors([x.node])) for x in kept)
        return Branches(_targets(kept), is_partial, is_beside)

    def _read(self) -> list[Features]:
        """The modules' outputs whose cells the scores depend on."""

        def earlier(step: _Step) -> list[_Step]:
            steps = list(map(_Step, step.node.parents)) if step.node.values else _earlier(step, False)
            return [_Step(x.node, x.is_off_grid) for x in steps]

        read = {step.node for step in _walk(self._scores, earlier) if not step.is_off_grid}
        return [
            x for x in self._features if x.place.merge is None and x.node in read and x in self._by_node.get(x.node, ())
        ]

    def named(self, name: str) -> list[TargetLayer]:
        """The last call of that module on each branch."""
        read = self._read()
        name = name if any(x.place.module == name for x in self._features) else WRAPPERS.sub("", name)
        calls = [x for x in read if x.place.module == name and x.targets]
        before = ancestors(parent for x in calls for parent in x.node.parents)
        return _targets(x for x in calls if x.node not in before)

    def refusal(self, name: str, modules: Iterable[str]) -> InputError:
        """For a name that `named` found nothing for."""
        why = "The model has no layer"
        if {name, WRAPPERS.sub("", name)} & set(modules):
            why = "The output depends on no grid of features from the layer"
        usable = {x.place.module: x for x in reversed(self._read())}
        alike = difflib.get_close_matches(name, usable, 3)
        outermost = sorted(usable, key=lambda module: module.count("."))
        names = [module for module in dict.fromkeys([*alike, *outermost[:40]]) if usable[module].targets]
        return InputError(f"{why} '{name}'. " + (f"Choose from {some(names, 15)}." if names else "No layer has one."))
