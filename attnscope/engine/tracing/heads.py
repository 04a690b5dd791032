"""Which of a model's outputs holds its scores. Between two heads there is no guess."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from attnscope.engine.tracing import model_output
from attnscope.engine.tracing.candidates import ACTIVATIONS, SQUASHES, Candidate, has_weights
from attnscope.engine.tracing.flow import Flow, Node, ancestors
from attnscope.engine.tracing.model_output import Output
from attnscope.errors import InputError, some

Unsquash = Callable[[Tensor], Tensor]
FEATURE_KEY = re.compile(r"embed|feat(ure)?s?(?![a-z])|hidden|poole[dr]", re.IGNORECASE)
SCORES_KEY = re.compile(r"logit|score|pred|prob", re.IGNORECASE)
POOLS = {"mean", "avg_pool2d", "_adaptive_avg_pool2d", "adaptive_max_pool2d"}


@dataclass(frozen=True)
class Head:
    """Where a model's scores are, for each image or for each pixel."""

    output: str | int | Callable[[Any], Tensor]
    width: int
    is_dense: bool = False
    mixes: str = ""
    """For a mean or a choice of probabilities, what makes them of logits: _softmax or sigmoid."""
    note: str = ""

    def scores(self, output: Any, unsquash: Unsquash | None) -> Tensor:
        """[image, class] or [image, class, y, x]. With `unsquash`, probabilities are taken back to logits."""
        scores = model_output.pick(output, self.output)
        scores = (unsquash(scores).reshape(scores.shape) if unsquash else scores).float()
        if unsquash and self.mixes:
            scores = scores.logit(1e-7) if self.mixes == "sigmoid" else scores.clamp(min=1e-30).log()
        if not self.is_dense:
            return scores.reshape(-1, self.width)
        return torch.cat([-scores, scores], 1) if scores.shape[1] == 1 else scores


def _head(found: Candidate, output: str | int | Callable[[Any], Tensor], note: str = "") -> Head:
    values, mixes = found.tensor.float(), found.squash
    if mixes and values.shape[1:2].numel() == 1:  # One class's probability, against all the others.
        mixes = "sigmoid"
    # A function's zeros, such as a detector's for a class with no box, are no probabilities.
    is_positive = values.min() > 0 if callable(output) else values.min() >= 0
    are_probabilities = found.logits is found.tensor and is_positive and (mixes == "_softmax" or values.max() <= 1)
    return Head(output, found.width, found.is_dense, mixes if are_probabilities else "", note)


def _candidate(tensor: Tensor, flow: Flow, unsquash: Unsquash) -> Candidate | None:
    node = flow.node(tensor)
    return Candidate(tensor, unsquash(tensor), node) if node and tensor.shape[:1] == (2,) else None


def _says_headless(model: Any, output: Any) -> bool:
    """timm keeps num_classes at 0 when a head is assigned later, so its classifier has the last word."""
    if getattr(model, "num_classes", None) != 0:
        return hasattr(output, "last_hidden_state")
    try:
        return not list(model.get_classifier().parameters())
    except AttributeError:  # It is not timm's, or its head was replaced whole.
        return not any(isinstance(x, nn.Linear) for x in getattr(model, "head", nn.Identity()).modules())


def _distinct_scores(found: dict[str, Candidate], side: int) -> dict[str, Candidate]:
    scores: dict[str, Candidate] = {}
    for key, x in found.items():
        if x.is_scores(side) and not any(torch.equal(x.logits, other.logits) for other in scores.values()):
            scores[key] = x
    every = list(scores.values())
    return {key: x for key, x in scores.items() if not any(x.restates(y) or x.is_class_map_of(y, side) for y in every)}


def _heads(found: dict[str, Candidate], side: int) -> tuple[dict[str, Candidate], list[str]]:
    """Those that may be heads, and the keys of a linear layer's outputs that are taken for a head's features."""
    found = {key: x for key, x in found.items() if SCORES_KEY.search(key) or not FEATURE_KEY.search(key)}
    scores = _distinct_scores(found, side)
    fed = [key for key, x in scores.items() if not SCORES_KEY.search(key) and any(map(x.feeds, scores.values()))]
    heads = {key: x for key, x in scores.items() if key not in fed}
    if "out" in heads or (not heads and "out" in found and found["out"].fits):
        return {"out": found["out"]}, []
    if not heads:
        return {key: x for key, x in found.items() if x.width == 1}, []
    known = list(heads.values())
    rivals = {key for key, x in found.items() if x.may_be_scores(side) and x.has_own_layers(known)}
    heads = {key: x for key, x in found.items() if key in heads or key in rivals}
    return heads, [key for key in fed if not found[key].is_features]


def find(model: nn.Module, output: Any, flow: Flow, unsquash: Unsquash, label_classes: int) -> Head | None:
    """The model's one head, or of several the only one that can give the labels' `label_classes` classes."""
    named = model_output.named(output)
    found = {key: x for key, tensor in named.items() if (x := _candidate(tensor, flow, unsquash))}
    if main := next((key for key in model_output.LOGITS_KEYS if key in named), None):
        return _head(found[main], main) if main in found and found[main].fits else None
    heads, features = _heads(found, flow.source.shape[3])
    if not heads or _says_headless(model, output):
        return None
    if len(heads) == 1:
        ((key, head),) = heads.items()
        note = f"Output {key} is explained. What it reads, {some(features)}, is taken for features; --output chooses."
        return _head(head, key, note if features else "")
    able = [key for key, x in heads.items() if not x.is_dense and max(x.width, 2) >= label_classes]
    if label_classes >= 2 and len(able) == 1 and max(heads[able[0]].width, 2) == label_classes and heads[able[0]].fits:
        note = f"Output {able[0]} is explained, since no other head can give the labels' {label_classes} classes."
        return _head(heads[able[0]], able[0], note)
    listed = model_output.choices({key: x.tensor for key, x in heads.items()})
    raise InputError(f"The model has several heads: {listed}. Choose one with --output, or output= in Python.")


def chosen(scores: Tensor, output: Output, flow: Flow, unsquash: Unsquash) -> Head:
    """For the `scores` that the user's choice of `output` gave on two images."""
    assert output is not None
    if (candidate := _candidate(scores, flow, unsquash)) and candidate.fits:
        return _head(candidate, output)
    what = "The output function's result" if callable(output) else f"Output '{output}'"
    if not flow.node(scores):
        raise InputError(f"{what} has no gradient from the image. Keep it in torch and in floats throughout.")
    raise InputError(
        f"{what} has shape {list(scores.shape)} for 2 images. Give a function as output that makes [image], "
        "[image, class] or [image, class, y, x] of it."
    )


def pixel_scores(output: Any, flow: Flow) -> set[Node]:
    """The nodes that hold a segmentation's scores already, and so are no features."""
    found = (_candidate(x, flow, lambda tensor: tensor) for x in model_output.named(output).values())
    dense = [x for x in found if x and x.is_dense and x.last_layer.is_product and not x.is_activated]
    return {node for x in dense for node in x.tail if node.is_product or not has_weights(node)}


def anchor_scores(scores: Node) -> set[Node]:
    """The nodes that hold a detector's scores already: from the convolutions whose probabilities `scores` are."""
    tail = ancestors([scores], has_weights)
    ops = {node.op for node in tail}
    are_convolutions = all("convolution" in node.op for node in tail if has_weights(node))
    return tail if are_convolutions and ops & SQUASHES and not ops & (ACTIVATIONS | POOLS) else set()
