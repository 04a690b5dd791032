"""Remembering what was worked out about a file, for as long as it is unchanged."""

from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path


def per_file[Result](function: Callable[[Path], Result]) -> Callable[[Path], Result]:
    """A decorator. Without it, a file of a thousand frames would be gone through a thousand times."""
    remembered = lru_cache(256)(lambda path, *version: function(path))

    @wraps(function)
    def call(path: Path) -> Result:
        status = path.stat()
        return remembered(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    return call
