"""Reports, tables and pictures, which go among the user's own files and never take the place of one."""

import hashlib
from itertools import count
from pathlib import Path

from attnscope.errors import RunError
from attnscope.store import atomic

LEDGER = ".attnscope-exports"
"""A digest of the name and bytes of each file that attnscope has put in a folder."""


class ExportFolder:
    """A file here is replaced only if attnscope wrote it, and nobody has changed it since."""

    def __init__(self, path: Path) -> None:
        self.path, self._ledger = path, path / LEDGER
        with atomic.writing(path):
            self._written = set(self._ledger.read_bytes().split()) if self._ledger.is_file() else set()

    @staticmethod
    def _entry(name: str, content_digest: bytes) -> bytes:
        return hashlib.sha256(ascii(name).encode() + content_digest).hexdigest()[:32].encode()

    def is_free(self, name: str) -> bool:
        with atomic.writing(path := self.path / name):
            if not path.is_file():
                return not (path.exists() or path.is_symlink())
            if not path.stat().st_size:  # as mktemp leaves it
                return True
            with path.open("rb") as file:
                return self._entry(name, hashlib.file_digest(file, "sha256").digest()) in self._written

    def require_free(self, name: str) -> None:
        if not self.is_free(name):
            raise RunError(
                f"{self.path / name} is already there, and is not as attnscope wrote it. Move it or give another name."
            )

    def write(self, name: str, data: bytes, durable: bool = True) -> Path:
        self.require_free(name)
        with atomic.writing(self.path / name):
            self.path.mkdir(parents=True, exist_ok=True)
            with self._ledger.open("ab") as ledger:
                ledger.write((entry := self._entry(name, hashlib.sha256(data).digest())) + b"\n")
        self._written.add(entry)
        atomic.write(self.path / name, data, durable=durable)
        return self.path / name


def write(data: bytes, out: Path, default_name: str) -> Path:
    """Write to the file `out`. In a folder, the file gets `default_name`, with a number if that is the user's."""
    if not (out := out.expanduser()).is_dir():
        return ExportFolder(out.parent).write(out.name, data)
    folder, name = ExportFolder(out), Path(default_name)
    names = (default_name if n == 1 else f"{name.stem}-{n}{name.suffix}" for n in count(1))
    return folder.write(next(filter(folder.is_free, names)), data)
