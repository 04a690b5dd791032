"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attnscope.errors import RunError

DRAFT_SUFFIX = ".attnscope-draft"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror or error}.") from error


def write(path: Path, *parts: bytes | memoryview, durable: bool = True) -> None:
    """Build a file beside `path`, flush it to the disk if it must be `durable`, and rename it into place."""
    draft = path.with_name(f".{path.name[:100]}.{os.getpid()}{DRAFT_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.writelines(parts)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
