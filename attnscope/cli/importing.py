"""Importing torch and its kin in less time."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    """Imports make a million objects that stay to the end. Seeking garbage among them takes a third of their time.

    They are freed when the process ends, since Triton would otherwise print a page of leaks.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)
