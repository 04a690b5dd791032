"""One writer for a run, and telling whether there is one."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from attnscope.errors import RunError
from attnscope.store import atomic

if TYPE_CHECKING:
    from filelock import BaseFileLock

WRITER, READERS = ".attnscope-writer.lock", ".attnscope-readers.lock"


def acquire(run: Path) -> "BaseFileLock":
    import filelock

    lock = filelock.FileLock(run / WRITER, timeout=1, thread_local=False)
    with atomic.writing(run):
        run.mkdir(parents=True, exist_ok=True)
        (run / READERS).touch()  # so that reading never adds a file
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise RunError(f"Another process is writing to {run}. Choose another folder.") from error
    return lock


def has_writer(run: Path) -> bool:
    if not (run / WRITER).exists():
        return False
    import filelock

    # Readers try the writer's lock one at a time, or each would take the other for a writer.
    # A folder that we may not write to has no writer of ours.
    with suppress(OSError), filelock.FileLock(run / READERS, timeout=10, poll_interval=0.002):
        try:
            with filelock.FileLock(run / WRITER, blocking=False):
                pass
        except filelock.Timeout:
            return True
    return False
