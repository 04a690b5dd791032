"""Leaving the user's random generators as they were found. Some libraries draw from them when they are imported."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def preserved() -> Iterator[None]:
    """Undo all draws from the global generators of Python, NumPy and torch. It is a decorator too.

    A library that the user has not imported has no state of theirs, and is not imported here.
    """
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            undo.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
        yield
