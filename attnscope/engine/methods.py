"""The maps that can be asked for. A new method is a function here and a row in METHODS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from attnscope.engine import package_cams
from attnscope.engine.forward import Pass, block_names
from attnscope.engine.plan import Plan
from attnscope.engine.reduce import Weights
from attnscope.engine.rollout import propagate
from attnscope.errors import InputError, ModelError


def _layers(done: Pass) -> list[Weights]:
    return [weights for weights in done.weights if weights]


def _gradients(score: Tensor, inputs: list[Tensor], seed: Tensor | None = None) -> tuple[Tensor, ...]:
    if not score.requires_grad:
        raise ModelError("No gradient reaches the model's layers from its output. Does forward() detach them?")
    return torch.autograd.grad(score, inputs, seed, retain_graph=True, materialize_grads=True)


def _head_mean(values: Tensor, weights: Weights, batch: int) -> Tensor:
    """[..., query, key] as [image, window, query, key]."""
    places = weights.batch(batch)
    return places.head_mean(places.head_sum(values.flatten(0, -3).float()))


def rollout(done: Pass) -> Tensor:
    """Abnar and Zuidema, 2020."""
    return propagate(_layers(done), done.head_means, done.plan.has_class_token, keep=0.5).sum(1)


def gradcam(done: Pass) -> Tensor:
    """Selvaraju et al., 2017."""
    (gradient,) = _gradients(done.score, [done.features])
    grids = [done.spot.layout.gather(x, len(done.images)).float() for x in (done.features.detach(), gradient)]
    return torch.einsum("iyxc,ic->iyx", grids[0], grids[1].mean((1, 2))).relu()


def chefer(done: Pass) -> Tensor:
    """Gradient-weighted rollout: Chefer, Gur and Wolf, 2021."""
    gradients = _gradients(done.score, [matrix for matrix, _ in done.attention])
    relevance = [
        _head_mean(arrange(gradient * matrix.detach()).relu_(), weights, len(done.images))
        for (matrix, arrange), gradient, weights in zip(done.attention, gradients, _layers(done), strict=True)
    ]
    return propagate(_layers(done), relevance, done.plan.head_reads_prefix, keep=1.0)[:, 1]


def legrad(done: Pass) -> Tensor:
    """Bousselham et al., 2025."""
    seeds = _gradients(done.block_score, done.block_means)
    maps = []
    for (matrix, arrange), tokens, seed, weights in zip(
        done.attention, done.block_outputs, seeds, _layers(done), strict=True
    ):
        (gradient,) = _gradients(tokens, [matrix], (seed / tokens.shape[1])[:, None].expand_as(tokens))
        by_key = _head_mean(arrange(gradient).relu().mean(-2, keepdim=True), weights, len(done.images))
        maps.append(weights.to_grid(weights.to_slots(by_key[:, :, 0])))
    return torch.stack(maps).mean(0)


def _without_head(plan: Plan) -> str:
    return "the model has no classification head" if plan.logits is None else ""


def _without_features(plan: Plan) -> str:
    return _without_head(plan) or ("" if plan.spot else "no layer holds features on a grid")


def _without_chain(plan: Plan) -> str:
    return plan.why_no_chain() or _without_head(plan)


def _without_plain_blocks(plan: Plan) -> str:
    if reason := _without_chain(plan):
        return reason
    shapes = {
        (t.grid, t.prefix, len(t.slots)) for layout in plan.layers.values() for t in (layout.queries, layout.keys)
    }
    is_plain = len(shapes) == 1 and shapes.pop()[2] == 1 and all(block_names(plan))
    return "" if is_plain else "it needs a plain stack of equal transformer blocks (try chefer)"


@dataclass(frozen=True)
class Method:
    compute: Callable[[Pass], Tensor]
    needs: tuple[str, ...]
    obstacle: Callable[[Plan], str]
    """Why a model cannot give this map, or nothing."""


METHODS = {
    "rollout": Method(rollout, ("head_means",), Plan.why_no_chain),
    "gradcam": Method(gradcam, ("features",), _without_features),
    "chefer": Method(chefer, ("attention_gradient",), _without_chain),
    "legrad": Method(legrad, ("attention_gradient", "blocks"), _without_plain_blocks),
} | {name: Method(partial(package_cams.compute, name), (), _without_features) for name in package_cams.CLASSES}


def normalised(asked: Sequence[str] | str | None) -> list[str]:
    given = [asked] if isinstance(asked, str) else asked or []
    names = [name.lower().replace("-", "").replace("_", "").replace("++", "plusplus") for name in given]
    for name in names:
        if name not in METHODS:
            raise InputError(f"There is no method '{name}'. Choose from {', '.join(METHODS)}.")
    return names


def choose(plan: Plan, asked: Sequence[str] | str | None) -> tuple[list[str], list[str]]:
    """The model's default map followed by those asked for, and notes on a default that could not be given."""
    names, notes = normalised(asked), list[str]()
    for name in names:
        if reason := METHODS[name].obstacle(plan):
            raise ModelError(f"{name} cannot be given for this model: {reason}.")
    for default in ("rollout", "gradcam") if plan.sites else ("gradcam",):
        if not (reason := METHODS[default].obstacle(plan)):
            return list(dict.fromkeys([default, *names])), notes
        notes.append(f"No {default}: {reason}.")
    if not plan.layers and plan.logits is None:
        raise ModelError("There is nothing to capture: the model has no attention and no classification head.")
    return names, notes
