"""Digests of weights: of their architecture, and of their values."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from torch import Tensor

from attnscope.data import ids

HEAD = re.compile(r"(heads?|head_dist|fc|classifier|classif|last_linear|AuxLogits|aux\d|aux_head)\.")
VALUES_PER_TENSOR = 32


def fingerprint(weights: Mapping[str, Tensor]) -> str:
    """It ignores the class count, the input channels and the image size."""
    body = sorted(
        f"{name} {tensor.shape[0]} {tuple(tensor.shape[2:])}"
        for name, tensor in weights.items()
        if tensor.ndim >= 2 and name.endswith("weight") and not HEAD.match(name)
    )
    return hashlib.sha256("\n".join(body).encode(errors="replace")).hexdigest()[:10]


def spread(tensor: Tensor) -> Tensor:
    """A few values from all over a tensor, as floats."""
    return tensor.detach().flatten()[:: (tensor.numel() // VALUES_PER_TENSOR) | 1][:VALUES_PER_TENSOR].float()


def of_values(state: Iterable[object]) -> str:
    """A digest of a state dict's values, which changes when the model is trained."""
    return ids.of_facts([spread(x).tolist() for x in state if isinstance(x, Tensor) and not x.is_quantized])
