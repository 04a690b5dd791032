"""Keeping what was worked out for a checkpoint and its images, so that the next command need not do it again."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs

from attnscope.data import ids
from attnscope.engine.inputs.source import Source
from attnscope.errors import InputError, RunError
from attnscope.store import atomic
from attnscope.version import VERSION


def remembered[T](work: Callable[[], T], kind: type[T], images: Source | None, *facts: object) -> T:
    """The result of `work`, which must depend on nothing but the files of `images` and the `facts`.

    A result that cannot be stored or read back is worked out again.
    """
    if images is None or not images.is_files:
        return work()
    key = ascii((VERSION, ids.identified(images.manifest).digest(), images.preprocess.levels, facts))
    folder = os.environ.get("ATTNSCOPE_CACHE") or platformdirs.user_cache_dir("attnscope")
    path = Path(folder, f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json")
    with suppress(OSError, msgspec.DecodeError, InputError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    result = work()
    with suppress(RunError):
        atomic.write(path, msgspec.json.encode(result), durable=False)
    return result
