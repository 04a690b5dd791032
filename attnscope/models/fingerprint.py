"""A digest of an architecture's weights that ignores its class count, input channels and image size."""

import hashlib
import re
from collections.abc import Mapping

from torch import Tensor

HEAD = re.compile(r"(heads?|head_dist|fc|classifier|classif|last_linear|AuxLogits|aux\d|aux_head)\.")


def fingerprint(weights: Mapping[str, Tensor]) -> str:
    body = sorted(
        f"{name} {tensor.shape[0]} {tuple(tensor.shape[2:])}"
        for name, tensor in weights.items()
        if tensor.ndim >= 2 and name.endswith("weight") and not HEAD.match(name)
    )
    return hashlib.sha256("\n".join(body).encode(errors="replace")).hexdigest()[:10]
