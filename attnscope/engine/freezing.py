"""Replacing attention by its mean over some images, so that it no longer depends on the image."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from attnscope.engine.runner import Engine
from attnscope.engine.tracing.plan import AttentionSite
from attnscope.engine.tracing.tap import Fused, Tap, Written

type Frozen = Mapping[str, Sequence[int]]
"""The heads to freeze by layer."""


def mean_bytes(engine: Engine) -> int:
    """The memory that one image's matrices take, and so their mean."""
    layouts = engine.plan.layers.values()
    return sum(4 * x.groups.order.numel() * x.queries.slots.shape[1] * x.keys.slots.shape[1] for x in layouts)


def _places(site: AttentionSite, shape: torch.Size, device: torch.device) -> Tensor:
    """[axis, image, window, head]: where each matrix is among the leading axes of attention of that `shape`."""
    assert site.layout
    groups, leading = site.layout.groups, shape[:-2]
    return torch.stack(torch.unravel_index(groups.index(leading.numel() // groups.order.numel()), leading)).to(device)


def _matrices(call: Fused) -> Tensor:
    scores, bias = call.spread(call.query).float() @ call.spread(call.key).float().mT * call.score_scale, call.bias()
    return (scores if bias is None else scores + bias).softmax(-1).nan_to_num()


class Freezer:
    """Give all the images of the mean to `observe` first, and then any to `logits`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._sites = engine, iter(engine.plan.sites)
        self.parts = {name: range(layout.groups.order.shape[1]) for name, layout in engine.plan.layers.items()}
        """The heads of each layer."""
        self._sums: dict[str, Tensor] = {}
        """[window, head, query, key] by layer."""
        self._counts = dict.fromkeys(engine.plan.layers, 0)
        self._frozen: Frozen | None = None
        """None while observing."""

    def _start_pass(self, *_: object) -> None:
        self._sites = iter(self._engine.plan.sites)

    def _run(self, images: Tensor, frozen: Frozen | None) -> np.ndarray:
        self._frozen = frozen
        with self._engine.model.register_forward_pre_hook(self._start_pass), Tap(self):
            return self._engine.logits(images)

    def observe(self, images: Tensor) -> np.ndarray:
        """Add their attention to the mean, and return the model's own [image, output]."""
        return self._run(images, None)

    def logits(self, images: Tensor, frozen: Frozen) -> np.ndarray:
        """[image, output]"""
        return self._run(images, frozen)

    def _add(self, site: AttentionSite, matrices: Tensor) -> None:
        by_image = matrices[tuple(_places(site, matrices.shape, matrices.device))].float()
        self._sums[site.name] = by_image.sum(0) + self._sums.get(site.name, 0)
        self._counts[site.name] += len(by_image)

    def _mean(self, site: AttentionSite, heads: Sequence[int], shape: torch.Size) -> tuple[tuple[Tensor, ...], Tensor]:
        """Where the matrices of some heads are, and their mean."""
        mean = self._sums[site.name][:, list(heads)] / self._counts[site.name]
        return tuple(_places(site, shape, mean.device)[..., list(heads)]), mean

    def fused(self, call: Fused, run: Callable[[], Tensor]) -> Tensor:
        site, result = next(self._sites), run()
        if self._frozen is None and site.layout:
            self._add(site, _matrices(call))
        elif self._frozen and (heads := self._frozen.get(site.name)):
            places, mean = self._mean(site, heads, call.shape)
            values = call.spread(call.value)[places].float()
            result[places] = torch.einsum("whqk,iwhkc->iwhqc", mean, values).to(result.dtype)
        return result

    def written(self, call: Written, run: Callable[[], Tensor]) -> Tensor:
        site, matrices = next(self._sites), call.arrange(call.weights)
        if self._frozen is None and site.layout:
            self._add(site, matrices)
        elif self._frozen and (heads := self._frozen.get(site.name)):
            places, mean = self._mean(site, heads, matrices.shape)
            matrices[places] = mean.to(matrices.dtype)  # a view of the weights that `run` multiplies by
        return run()
