"""Fitting weights to an architecture: exactly, or not at all."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from attnscope.errors import ModelError, some
from attnscope.models import architectures, heads
from attnscope.models.fingerprint import HEAD
from attnscope.models.state_dicts import Weights

# Counters and index tables, which some library versions store and others work out.
DERIVED = ("num_batches_tracked", "relative_position_index", "attn_mask", "attention_bias_idxs", "position_ids")


def _head(weights: Weights) -> str | None:
    names = [k for k, v in weights.items() if HEAD.match(k) and v.ndim >= 2 and not k.lower().startswith("aux")]
    return names[-1].rpartition(".")[0] if names else None


def aligned(weights: Weights, model: nn.Module) -> Weights:
    """`weights` as `model` names them. A lone linear head may sit in a Sequential, behind a dropout."""
    expected = model.state_dict()
    weights = {key: value for key, value in weights.items() if key in expected or not key.endswith(DERIVED)}
    ours, theirs = _head(expected), _head({k: v for k, v in weights.items() if k not in expected})
    if ours and theirs and f"{ours}.weight" not in weights:
        weights = {ours + k[len(theirs) :] if k.startswith(theirs + ".") else k: v for k, v in weights.items()}
    return weights


def misfit(weights: Weights, model: nn.Module) -> str:
    """How the weights and the model differ, or nothing."""
    expected, weights = model.state_dict(), aligned(weights, model)
    kinds = {
        "lacks": [key for key in expected if key not in weights and not key.endswith(DERIVED)],
        "has no place for": [key for key in weights if key not in expected],
        "has other shapes for": [
            key for key in expected if key in weights and weights[key].shape != expected[key].shape
        ],
    }
    subjects = ("the checkpoint", "the model", "the checkpoint")
    return "; ".join(
        f"{who} {what} {some(keys, 3)}" for who, (what, keys) in zip(subjects, kinds.items(), strict=True) if keys
    )


def fill(model: nn.Module, weights: Weights) -> nn.Module:
    floats = {k: v.float() if v.is_floating_point() else v for k, v in aligned(weights, model).items()}
    model.load_state_dict(floats, strict=False, assign=True)
    return model.eval()


def _guesses(name: str, weights: Weights, stated: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The class count, channels, image size and pooling that the weights' shapes imply."""
    plain = architectures.outline(name, {})
    expected, weights, arguments = plain.state_dict(), aligned(weights, plain), dict[str, Any]()
    stem = next((key for key, value in expected.items() if value.ndim == 4 and key.endswith("weight")), "")
    if stem in weights and weights[stem].ndim == 4 and weights[stem].shape[1] != expected[stem].shape[1]:
        arguments["in_chans"] = weights[stem].shape[1]
    for key in expected.keys() & weights.keys() & {"pos_embed", "encoder.pos_embedding"}:
        if weights[key].shape != expected[key].shape and weights[key].ndim == 3 and stem in weights:
            side = architectures.described(plain, name).preprocess.size[0]
            arguments["img_size"] = side // math.isqrt(expected[key].shape[1]) * math.isqrt(weights[key].shape[1])
    if "fc_norm.weight" in weights.keys() - expected.keys():
        arguments["global_pool"] = "avg"
    if name.endswith(("/googlenet", "/inception_v3")):
        arguments["aux_logits"] = any(key.lower().startswith("aux") for key in weights)
    head = weights.get(f"{_head(expected)}.weight")
    classes = {"num_classes": 0 if head is None else len(head)}
    # Not every constructor takes what a script states.
    for said in (stated, *({key: value} for key, value in stated.items() if len(stated) > 1), {}) if stated else ({},):
        yield arguments | said | classes
    yield arguments


def _made(make: Any, name: str, arguments: dict[str, Any]) -> nn.Module:
    if not name.startswith(architectures.TORCHVISION) or arguments.get("num_classes") != 0:
        return make(name, arguments)
    model = make(name, arguments | {"num_classes": 1})
    model.set_submodule(_head(model.state_dict()), nn.Identity())
    model.num_classes = 0
    return model


def _exactly(name: str, weights: Weights, options: Iterable[dict[str, Any]]) -> nn.Module:
    """Shapes are compared before any memory is taken."""
    problems = []
    for guess in options:
        try:
            model = _made(architectures.outline, name, guess)
        except (TypeError, ValueError, AssertionError, RuntimeError):
            problems.append(f"it cannot be built with {guess}")
            continue
        if problem := misfit(weights, model):
            problems.append(problem)
            continue
        fill(model, weights)
        loose: list[Any] = [
            x for m in model.modules() for x in (*vars(m).values(), *m._buffers.values()) if hasattr(x, "is_meta")
        ]
        return fill(_made(architectures.build, name, guess), weights) if any(x.is_meta for x in loose) else model
    raise ModelError(f"The weights do not fit {name}: {problems[0]}.")


def with_arguments(name: str, weights: Weights, arguments: dict[str, Any]) -> nn.Module:
    """The architecture `name`, built with `arguments`, with all of `weights` in it."""
    return _exactly(name, weights, [arguments])


def assemble(name: str, weights: Weights, stated: dict[str, Any] | None = None) -> nn.Module:
    """The architecture `name` with all of `weights` in it, and with the `stated` arguments where it takes them.

    A head of several layers may stand where the architecture has one.
    """
    try:
        return _exactly(name, weights, _guesses(name, weights, stated or {}))
    except ModelError:
        expected = architectures.outline(name, {}).state_dict()
        slot = _head(expected)
        own = {k: v for k, v in weights.items() if HEAD.match(k) and (k not in expected or k.startswith(f"{slot}."))}
        if not slot or not (head := heads.rebuilt(own)) or len(head) == 1:
            raise
    width = next(layer.in_features for layer in head if isinstance(layer, nn.Linear))
    plain = {k: v for k, v in weights.items() if k not in own}
    plain |= {f"{slot}.weight": torch.zeros(1, width), f"{slot}.bias": torch.zeros(1)}
    model = _exactly(name, plain, _guesses(name, plain, stated or {}))
    model.set_submodule(slot, head)
    model.num_classes = head[-1].weight.shape[0]  # type: ignore[assignment, index]
    model.has_guessed_head = heads.is_guessed(head)  # type: ignore[assignment]
    return model
