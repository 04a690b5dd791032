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
from attnscope.errors import InputError

type Unsquash = Callable[[Tensor], Tensor]
FEATURE_KEY = re.compile(r"embed|feat(ure)?s?(?![a-z])|hidden|poole[dr]", re.IGNORECASE)
SCORES_KEY = re.compile(r"logit|score|pred|prob", re.IGNORECASE)
FEATURE_LAYER = re.compile(r"embed|^emb$|project(or|ion)|^proj_head|neck|latent", re.IGNORECASE)
SEGMENTER_NAME = re.compile(r"(?<![a-z])seg|Seg|^masks?$|[mM]ask_?(head|s?$)|logit|classif|^(n|num)_classes$")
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


def _names_features(name: str, pattern: re.Pattern[str] = FEATURE_KEY) -> bool:
    return bool(pattern.search(name)) and not SCORES_KEY.search(name)


def _is_features(key: str, scores: dict[str, Candidate], side: int) -> bool:
    """Whether one of the `scores` only serves another: as its input, as its gate, or by the name of its layer."""
    found, others = scores[key], [x for other, x in scores.items() if other != key]
    if SCORES_KEY.search(key):
        return False
    is_named = [_names_features(x.layer_name, FEATURE_LAYER) for x in (found, *others)]
    return (is_named[0] and not all(is_named)) or any(found.feeds(x) or found.gates(x, side) for x in others)


def _heads(found: dict[str, Candidate], side: int) -> dict[str, Candidate]:
    """Those that may be heads."""
    found = {key: x for key, x in found.items() if not _names_features(key)}
    scores = _distinct_scores(found, side)
    heads = {key: x for key, x in scores.items() if not _is_features(key, scores, side)} or scores
    if "out" in heads or (not heads and "out" in found and found["out"].fits):
        return {"out": found["out"]}
    if not heads:
        return {key: x for key, x in found.items() if x.width == 1}
    known = list(scores.values())
    return {key: x for key, x in found.items() if key in heads or (x.may_be_scores(side) and x.has_own_layers(known))}


def _may_be_an_image(model: nn.Module, key: str, found: Candidate, channels: int) -> bool:
    """Whether nothing tells it from the output of an autoencoder, a denoiser or their like."""
    if not found.is_dense or found.tensor.shape[1] != channels or found.squash == "_softmax":
        return False
    if found.logits is not found.tensor and channels > 1 and found.squash != "sigmoid":  # a log-softmax
        return False
    names = [key, type(model).__name__, found.last_layer.maker, *vars(model)]
    return key != "out" and not any(map(SEGMENTER_NAME.search, names))


def _by_labels(heads: dict[str, Candidate], classes: int) -> str | None:
    """The one with just so many classes, where each other has too few or is what it reads."""
    able = {key: x for key, x in heads.items() if not x.is_dense and max(x.width, 2) >= classes >= 2}
    exact = [key for key, x in able.items() if max(x.width, 2) == classes and x.fits]
    if len(exact) == 1 and all(key in exact or x.is_read_by(able[exact[0]]) for key, x in able.items()):
        return exact[0]
    return None


def find(model: nn.Module, output: Any, flow: Flow, unsquash: Unsquash, label_classes: int) -> Head | str | None:
    """The model's one head, or of several the one that gives the labels' `label_classes` classes.

    Text says why what might be a head is not taken for one.
    """
    named = model_output.named(output)
    found = {key: x for key, tensor in named.items() if (x := _candidate(tensor, flow, unsquash))}
    if main := next((key for key in model_output.LOGITS_KEYS if key in named), None):
        return _head(found[main], main) if main in found and found[main].fits else None
    heads = _heads(found, flow.source.shape[3])
    if not heads or _says_headless(model, output):
        return None
    if len(heads) == 1:
        ((key, head),) = heads.items()
        if _may_be_an_image(model, key, head, flow.source.shape[1]):
            return (
                f"output {key} has as many channels as the input, so it may be an image (if it is a segmentation, say "
                f"so with --output {key}, or output= in Python; for an autoencoder, give a function as output)"
            )
        return _head(head, key)
    if (settled := _by_labels(heads, label_classes)) is not None:
        note = f"Output {settled} is explained, since no other head gives the labels' {label_classes} classes."
        return _head(heads[settled], settled, note)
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
