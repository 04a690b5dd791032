"""One writer for a run, and telling whether there is one."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from attnscope.errors import RunError
from attnscope.store import atomic

if TYPE_CHECKING:
    from filelock import BaseFileLock

WRITER, READERS = ".attnscope-writer.lock", ".attnscope-readers.lock"


def _is_held(path: Path) -> bool:
    import filelock

    try:
        with filelock.FileLock(path, blocking=False):
            return False
    except filelock.Timeout:
        return True


def _version_1_lock(run: Path) -> list[Path]:
    """An earlier release may be writing the run. A file of that name with something in it is the user's."""
    path = run / ".lock"
    return [path] if (run / "run.h5").exists() and path.is_file() and not path.stat().st_size else []


def acquire(run: Path) -> "BaseFileLock":
    import filelock

    lock = filelock.FileLock(run / WRITER, timeout=1, thread_local=False)
    with atomic.writing(run), suppress(filelock.Timeout):
        run.mkdir(parents=True, exist_ok=True)
        (run / READERS).touch()  # so that reading never adds a file
        if not any(map(_is_held, _version_1_lock(run))):
            lock.acquire()
    if not lock.is_locked:
        raise RunError(f"Another process is writing to {run}. Choose another folder.")
    return lock


def has_writer(run: Path) -> bool:
    if not (locks := [path for path in (run / WRITER, *_version_1_lock(run)) if path.exists()]):
        return False
    import filelock

    # Readers try the writer's lock one at a time, or each would take the other for a writer.
    # A folder that we may not write to has no writer of ours.
    with suppress(OSError), filelock.FileLock(run / READERS, timeout=10, poll_interval=0.002):
        return any(map(_is_held, locks))
    return False
