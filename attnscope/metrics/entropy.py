"""Shannon entropy, for NumPy arrays and torch tensors alike."""

from typing import Any

import numpy as np


def entropy(shares: Any, xp: Any = np) -> Any:
    """In nats, along the last axis. `xp` is the module that `shares` comes from."""
    terms = xp.log(shares + 1e-30)
    terms *= shares
    return -terms.sum(-1)
