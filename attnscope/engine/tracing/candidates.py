"""What one of a model's outputs is, by the operations that made it."""

import math
import re
from dataclasses import dataclass

import torch
from torch import Tensor

from attnscope.engine.tracing.flow import PRODUCTS, Node, ancestors

ACTIVATIONS = {"relu", "leaky_relu", "gelu", "silu", "hardswish", "hardtanh", "elu", "mish", "tanh", "_prelu_kernel"}
SQUASHES = {"sigmoid", "_softmax"}
DENSE_STRIDE = 4
"""A grid with no telling name must be at least this fine to be read as a segmentation."""


def _compares(node: Node) -> bool:
    """Whether it sets each image's features against the rows of a table, such as the classes' prototypes."""
    return node.is_spread and node.op in ("sub", "mul", "div") and len(node.shape) == 3


def has_weights(node: Node) -> bool:
    """A batch norm after the pooling only rescales a head's scores."""
    is_norm = re.search(r"(layer|group|rms|batch)_norm", node.op) and ("batch" not in node.op or len(node.shape) > 2)
    return node.is_product or _compares(node) or bool(is_norm) or not node.parents or node.values is not None


def _learned(nodes: set[Node]) -> set[Node]:
    """The linear layers and convolutions among them."""
    return {node for node in nodes if node.is_product and len(node.parents) == 1}


@dataclass(frozen=True, eq=False)
class Candidate:
    """A tensor with a row for each of the two images."""

    tensor: Tensor
    logits: Tensor
    node: Node

    @property
    def tail(self) -> set[Node]:
        """The operations since the last weights."""
        return ancestors([self.node], has_weights)

    @property
    def fits(self) -> bool:
        """Whether it has the shape of scores, for each image or for each pixel."""
        return self.tensor.ndim == 4 or self.tensor.shape[2:].numel() == 1

    @property
    def is_dense(self) -> bool:
        return self.tensor.ndim == 4 and self.tensor.shape[2:].numel() > 1

    @property
    def width(self) -> int:
        return max(self.tensor.shape[1], 2) if self.is_dense else self.tensor.numel() // 2

    @property
    def last_layer(self) -> Node:
        return max(filter(has_weights, self.tail), key=lambda node: node.index)

    @property
    def layer_name(self) -> str:
        """The last layer's own, or that of the sequence in which it has a number."""
        return next((part for part in self.last_layer.maker.split(".")[::-1] if not part.isdecimal()), "")

    @property
    def is_activated(self) -> bool:
        return any(node.op in ACTIVATIONS for node in self.tail)

    @property
    def is_features(self) -> bool:
        """Whether no head would be told it as an answer: it is activated, or has a value for each token."""
        layer = self.last_layer
        return self.is_activated or (layer.op in PRODUCTS and math.prod(layer.shape[:-1]) > 2)

    @property
    def squash(self) -> str:
        """The one of SQUASHES that every way from the last weights leads through, or nothing."""
        since = ancestors([self.node], lambda node: node.op in SQUASHES or has_weights(node))
        ends = {node.op for node in since if node.op in SQUASHES or has_weights(node)}
        return min(ends) if ends <= SQUASHES else ""

    @property
    def is_attention(self) -> bool:
        """Whether it is made of a matrix that multiplied values, or is one that was worked out to be shown."""
        has_rows = self.is_dense and self.squash == "_softmax" and (self.tensor.float().sum(3) - 1).abs().max() < 0.02
        return bool(has_rows) or any(node.is_attention for node in self.tail)

    def may_be_scores(self, side: int) -> bool:
        """Whether it is no coarse grid, no attention and no embedding of length one."""
        if self.is_attention:
            return False
        if self.is_dense:
            return self.tensor.shape[3] * DENSE_STRIDE >= side
        lengths = (self.logits.reshape(2, -1) if self.fits else self.tensor).float().norm(dim=-1)
        return self.width == 1 or not torch.allclose(lengths, torch.ones_like(lengths), atol=1e-3)

    def is_scores(self, side: int) -> bool:
        """Whether it may be scores, and a linear layer, a convolution or a comparison made it."""
        layer = self.last_layer
        if not (self.fits and self.may_be_scores(side)) or layer.values:
            return False
        if self.is_dense:
            return layer.is_product and not self.is_activated
        if "convolution" in layer.op:
            return self.width <= sum(x.shape[1] for x in self.tail if "convolution" in x.op)
        return layer.is_product or (_compares(layer) and self.width == layer.shape[1])

    def restates(self, other: "Candidate") -> bool:
        """Whether it is worked out from the probabilities of all of `other`, as a confidence is."""
        is_whole = other.tensor.numel() == math.prod(other.node.shape)
        own = ancestors([self.node], lambda node: node is other.node or has_weights(node)) - {other.node}
        return is_whole and not any(map(has_weights, own)) and any(node.op in SQUASHES for node in own)

    def is_class_map_of(self, other: "Candidate", side: int) -> bool:
        """Whether it is the grid, coarser than the image, that `other` only pools."""
        is_coarse = self.is_dense and self.tensor.shape[3] < side
        return is_coarse and not other.is_dense and self.last_layer is other.last_layer

    def gates(self, other: "Candidate", side: int) -> bool:
        """Whether it weighs the cells of a coarse grid, or the channels, of the features that `other` is made of."""
        layer = self.last_layer
        if other.is_dense or not (layer.shape[-1] < side if self.is_dense else self.squash):
            return False

        def weighs(node: Node) -> bool:
            if self.is_dense:
                return node.op == "bmm" or (node.op == "mul" and node.shape[2:] == layer.shape[2:])
            return node.op == "mul" and node.shape[1:2] == (self.width,)

        way = ancestors([other.node] if self.is_dense else other.last_layer.parents, lambda node: node is layer)
        return any(layer in ancestors(x.parents, has_weights) for x in way if len(x.parents) > 1 and weighs(x))

    def is_read_by(self, other: "Candidate") -> bool:
        """Whether the head `other` is made of it alone, and not of its probabilities: features, or finer classes."""
        layer = self.last_layer
        way = ancestors(other.last_layer.parents, lambda node: node is layer)
        if layer not in way or self.is_dense:
            return False
        is_bypassed = bool(_learned(way) & ancestors(layer.parents))
        is_squashed = any(node.op in SQUASHES and layer in ancestors([node], has_weights) for node in way | self.tail)
        return self.is_features or not (is_bypassed or is_squashed)

    def feeds(self, other: "Candidate") -> bool:
        """Whether it can only be features of the head `other`. No head tells more classes from fewer scores."""
        return (self.is_features or self.width < other.width) and self.is_read_by(other)

    def has_own_layers(self, others: list["Candidate"]) -> bool:
        """Whether it comes of weights that none of the `others` depends on."""
        return bool(_learned(ancestors([self.node]) - ancestors(other.node for other in others)))
