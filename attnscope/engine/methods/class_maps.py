"""Maps that explain one class, from the gradient of its score."""

from contextlib import ExitStack
from functools import cache

import torch
from torch import Tensor

from attnscope.engine.forward import Pass
from attnscope.engine.methods import branches
from attnscope.engine.methods.rollout import propagate
from attnscope.engine.reduction import Weights
from attnscope.engine.tracing.places import Place
from attnscope.engine.tracing.target_layers import TargetLayer
from attnscope.errors import ModelError


def _gradients(score: Tensor, inputs: list[Tensor], seed: Tensor | None = None) -> tuple[Tensor, ...]:
    if not score.requires_grad:
        raise ModelError("No gradient reaches the model's layers from its output. Does forward() detach them?")
    return torch.autograd.grad(score, inputs, seed, retain_graph=True, materialize_grads=True)


def _head_mean(values: Tensor, weights: Weights, batch: int) -> Tensor:
    """[..., query, key] as [image, window, query, key]."""
    places = weights.batch(batch)
    return places.head_mean(places.head_sum(values.flatten(0, -3).float()))


def gradcam(done: Pass) -> Tensor:
    """Selvaraju et al., 2017."""

    @cache
    def gradients(held: tuple[Place, ...]) -> dict[Place, Tensor]:
        with ExitStack() as undo:
            for place in held:
                undo.enter_context(done.features[place].register_hook(torch.zeros_like))
            return dict(zip(done.features, _gradients(done.score, list(done.features.values())), strict=True))

    def signed_map(layer: TargetLayer) -> Tensor:
        pair = done.features[layer.place].detach(), gradients(layer.feeds)[layer.place]
        features, gradient = (layer.layout.gather(x, len(done.images)).float() for x in pair)
        return torch.einsum("iyxc,ic->iyx", features, gradient.mean((1, 2)))

    return branches.combined(done.plan, signed_map)


def chefer(done: Pass) -> Tensor:
    """Gradient-weighted rollout: Chefer, Gur and Wolf, 2021."""
    gradients = _gradients(done.score, [matrix for matrix, _ in done.attention])
    relevance = [
        _head_mean(arrange(gradient * matrix.detach()).relu_(), weights, len(done.images))
        for (matrix, arrange), gradient, weights in zip(done.attention, gradients, done.layers, strict=True)
    ]
    return propagate(done.layers, relevance, done.plan.head_reads_prefix, keep=1.0)[:, 1]


def legrad(done: Pass) -> Tensor:
    """Bousselham et al., 2025."""
    if not done.block_means:
        raise ModelError("legrad needs modules that return each block's output, and this model has none (try chefer).")
    seeds = _gradients(done.block_score, done.block_means)
    maps = []
    for (matrix, arrange), tokens, seed, weights in zip(
        done.attention, done.block_outputs, seeds, done.layers, strict=True
    ):
        (gradient,) = _gradients(tokens, [matrix], (seed / tokens.shape[1])[:, None].expand_as(tokens))
        by_key = _head_mean(arrange(gradient).relu().mean(-2, keepdim=True), weights, len(done.images))
        maps.append(weights.to_grid(weights.to_slots(by_key[:, :, 0])))
    return torch.stack(maps).mean(0)
