"""Which of a model's outputs holds its scores. Between two heads there is no guess."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from attnscope.engine.tracing import model_output
from attnscope.engine.tracing.flow import Flow, Node, ancestors
from attnscope.engine.tracing.model_output import Output
from attnscope.errors import InputError

Unsquash = Callable[[Tensor], Tensor]
FEATURE_KEY = re.compile(r"embed|feat|hidden|pool", re.IGNORECASE)
ACTIVATIONS = {"relu", "leaky_relu", "gelu", "silu", "hardswish", "hardtanh", "elu", "mish", "tanh", "_prelu_kernel"}
POOLS = {"mean", "avg_pool2d", "_adaptive_avg_pool2d", "adaptive_max_pool2d"}
DENSE_STRIDE = 4
"""A grid with no telling name must be at least this fine to be read as a segmentation."""


@dataclass(frozen=True)
class Head:
    """Where a model's scores are, for each image or for each pixel."""

    output: str | int | Callable[[Any], Tensor]
    width: int
    is_dense: bool = False
    mixes: str = ""
    """For a mean of several probabilities, the operation that made them: _softmax or sigmoid."""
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


def _has_weights(node: Node) -> bool:
    """A batch norm after the pooling only rescales a head's scores."""
    is_norm = re.search(r"(layer|group|rms|batch)_norm", node.op) and ("batch" not in node.op or len(node.shape) > 2)
    return node.is_product or bool(is_norm) or not node.parents or node.values is not None


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A tensor with a row for each of the two images, and the operations since the last weights."""

    tensor: Tensor
    logits: Tensor
    tail: set[Node]

    @property
    def is_dense(self) -> bool:
        return self.tensor.ndim == 4 and self.tensor.shape[2:].numel() > 1

    @property
    def width(self) -> int:
        return max(self.tensor.shape[1], 2) if self.is_dense else self.tensor.numel() // 2

    @property
    def last_layer(self) -> Node:
        return max(filter(_has_weights, self.tail), key=lambda node: node.index)

    @property
    def is_activated(self) -> bool:
        return any(node.op in ACTIVATIONS for node in self.tail)

    def is_scores(self, side: int) -> bool:
        """Whether a linear layer or convolution made it, and it is no embedding of length one."""
        layer = self.last_layer
        if not layer.is_product or layer.values:
            return False
        if self.is_dense:
            return not self.is_activated and self.tensor.shape[3] * DENSE_STRIDE >= side
        if "convolution" in layer.op and self.width > sum(x.shape[1] for x in self.tail if "convolution" in x.op):
            return False
        lengths = self.logits.float().reshape(2, -1).norm(dim=1)
        return self.width == 1 or not torch.allclose(lengths, torch.ones_like(lengths), atol=1e-3)

    def feeds(self, other: "_Candidate") -> bool:
        """Whether it is the features that the head `other` reads."""
        is_before = self.last_layer in ancestors(other.last_layer.parents)
        return is_before and not self.is_dense and (self.is_activated or self.width > other.width)

    def head(self, output: str | int | Callable[[Any], Tensor], note: str = "") -> Head:
        values, ops, mixes = self.tensor.float(), {node.op for node in self.tail}, ""
        if self.logits is self.tensor and not callable(output) and values.min() >= 0 and values.max() <= 1:
            sums_to_one = values.ndim > 1 and bool((values.sum(1) - 1).abs().max() < 0.01)
            mixes = "_softmax" if "_softmax" in ops and sums_to_one else "sigmoid" if "sigmoid" in ops else ""
        return Head(output, self.width, self.is_dense, mixes, note)


def _candidate(tensor: Tensor, flow: Flow, unsquash: Unsquash) -> _Candidate | None:
    node, fits = flow.node(tensor), tensor.shape[:1] == (2,) and (tensor.ndim == 4 or tensor.shape[2:].numel() == 1)
    return _Candidate(tensor, unsquash(tensor), ancestors([node], _has_weights)) if node and fits else None


def _says_headless(model: Any, output: Any) -> bool:
    """timm keeps num_classes at 0 when a head is assigned later, so its classifier has the last word."""
    if getattr(model, "num_classes", None) != 0:
        return hasattr(output, "last_hidden_state")
    try:
        return not list(model.get_classifier().parameters())
    except AttributeError:  # It is not timm's, or its head was replaced whole.
        return not any(isinstance(x, nn.Linear) for x in getattr(model, "head", nn.Identity()).modules())


def _heads(model: nn.Module, output: Any, flow: Flow, unsquash: Unsquash) -> dict[str, _Candidate]:
    named = model_output.named(output)
    found = {key: x for key, tensor in named.items() if (x := _candidate(tensor, flow, unsquash))}
    if main := next((key for key in model_output.MAIN_KEYS if key in named), None):
        return {main: found[main]} if main in found else {}
    if _says_headless(model, output):
        return {}
    found = {key: x for key, x in found.items() if not FEATURE_KEY.search(key)}
    heads: dict[str, _Candidate] = {}
    for key, x in found.items():
        is_repeat = any(torch.equal(x.logits, other.logits) for other in heads.values())
        if x.is_scores(flow.source.shape[3]) and not is_repeat:
            heads[key] = x
    heads = {key: x for key, x in heads.items() if not any(map(x.feeds, heads.values()))}
    return heads or {key: x for key, x in found.items() if x.width == 1}


def find(model: nn.Module, output: Any, flow: Flow, unsquash: Unsquash, label_classes: int) -> Head | None:
    """The model's one head, or of several the only one that can give the labels' `label_classes` classes."""
    heads = _heads(model, output, flow, unsquash)
    if len(heads) <= 1:
        return next((x.head(key) for key, x in heads.items()), None)
    able = [key for key, x in heads.items() if not x.is_dense and max(x.width, 2) >= label_classes]
    if label_classes >= 2 and len(able) == 1 and max(heads[able[0]].width, 2) == label_classes:
        note = f"Output {able[0]} is explained, since no other head can give the labels' {label_classes} classes."
        return heads[able[0]].head(able[0], note)
    listed = model_output.choices({key: x.tensor for key, x in heads.items()})
    raise InputError(f"The model has several heads: {listed}. Choose one with --output, or output= in Python.")


def chosen(scores: Tensor, output: Output, flow: Flow, unsquash: Unsquash) -> Head:
    """For the `scores` that the user's choice of `output` gave on two images."""
    assert output is not None
    if candidate := _candidate(scores, flow, unsquash):
        return candidate.head(output)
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
    return {node for x in dense for node in x.tail if node.is_product or not _has_weights(node)}


def anchor_scores(scores: Node) -> set[Node]:
    """The nodes that hold a detector's scores already: from the convolutions whose probabilities `scores` are."""
    tail = ancestors([scores], _has_weights)
    ops = {node.op for node in tail}
    are_convolutions = all("convolution" in node.op for node in tail if _has_weights(node))
    return tail if are_convolutions and ops & {"sigmoid", "_softmax"} and not ops & (ACTIVATIONS | POOLS) else set()
