"""Mimetic initialisation. It only touches weights, so a user's own loop can apply it as `train` does."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from timm.layers import build_sincos2d_pos_embed
from torch import Tensor, nn

from attnscope.engine import guard
from attnscope.errors import ModelError

FUSED = ("qkv.weight", "to_qkv.weight", "in_proj_weight")
SEPARATE = (("query", "key", "value"), ("q_proj", "k_proj", "v_proj"))
OUTPUTS = ("proj", "out_proj", "o_proj", "to_out.0")
HEAD_COUNTS = ("num_heads", "num_attention_heads", "heads")
POSITIONS = ("pos_embed", "pos_embedding", "position_embeddings")
QUERY_KEY, VALUE_OUTPUT = 0.7, 0.4
"""The scales of the two products, from Trockman and Kolter, "Mimetic initialization of self-attention layers"."""


class _Projections(NamedTuple):
    """An attention layer's weights, each [output, input]."""

    query: Tensor
    key: Tensor
    value: Tensor
    output: Tensor
    heads: int


def _projections(model: nn.Module) -> Iterator[_Projections]:
    """Of the layers that are written as in timm, torchvision, torch.nn, transformers or vit-pytorch."""
    weights = {name: weight.detach() for name, weight in model.named_parameters() if weight.ndim == 2}
    for name, module in model.named_modules():
        inputs = [weights[path].chunk(3) for part in FUSED if (path := f"{name}.{part}") in weights]
        for parts in SEPARATE:
            if all(f"{name}.{part}.weight" in weights for part in parts):
                inputs.append(tuple(weights[f"{name}.{part}.weight"] for part in parts))
        places = [*(f"{name}.{part}" for part in OUTPUTS), f"{name.rpartition('.')[0]}.output.dense"]
        outputs = [weights[path] for place in places if (path := f"{place}.weight") in weights]
        heads = [count for attribute in HEAD_COUNTS if isinstance(count := getattr(module, attribute, None), int)]
        if inputs and outputs and heads:
            query, key, value = inputs[0]
            yield _Projections(query, key, value, outputs[0], heads[0])


def _factors(width: int, rank: int, scale: float, identity: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """[rank, width] each. The first's transpose times the second is nearest to scale × (noise + identity × I)."""
    wanted = scale * (torch.randn(width, width, generator=random) / width**0.5 + identity * torch.eye(width))
    left, values, right = torch.linalg.svd(wanted)
    factors = torch.zeros(2, max(rank, width), width)
    factors[:, :width] = values.sqrt()[:, None] * torch.stack([left.T, right])
    return factors[0, :rank], factors[1, :rank]


def _set_positions(model: nn.Module) -> None:
    """Sines and cosines, where a learned table covers a grid after at most a few prefix tokens."""
    for name, table in model.named_parameters():
        if name.rpartition(".")[2] in POSITIONS:
            tokens, width = table.shape[-2:]
            grid = getattr(getattr(model, "patch_embed", None), "grid_size", None) or (math.isqrt(tokens),) * 2
            if not 0 <= (prefix := tokens - math.prod(grid)) <= 8 or width % 4:
                raise ModelError(f"The {tokens} positions of {name} do not lie on a known grid.")
            table.detach()[..., prefix:, :] = build_sincos2d_pos_embed(list(grid), width)


def mimetic_init(model: nn.Module, seed: int = 0) -> None:
    """Initialise an untrained ViT so that each patch starts by attending to its neighbours. No shape changes.

    Args:
        model: Its attention weights and position embeddings are replaced.
        seed: For the random part of the weights. No other random state is touched.
    """
    model, random = guard.unwrap(model), torch.Generator().manual_seed(seed)
    if not (layers := list(_projections(model))):
        raise ModelError("Mimetic initialisation found no attention layer with linear queries, keys and values.")
    _set_positions(model)
    for layer in layers:
        rank, width = layer.query.shape
        for query, key in zip(layer.query.chunk(layer.heads), layer.key.chunk(layer.heads), strict=True):
            for weight, factor in zip(
                (query, key), _factors(width, rank // layer.heads, QUERY_KEY, 1, random), strict=True
            ):
                weight.copy_(factor)
        value, output = _factors(width, len(layer.value), VALUE_OUTPUT, -1, random)
        layer.value.copy_(value)
        layer.output.copy_(output.T)
