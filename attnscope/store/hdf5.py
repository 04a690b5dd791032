"""Single HDF5 files: written with checksums, and read without trusting them."""

import io
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from attnscope.errors import DamagedFile, RunError
from attnscope.store import atomic

FORMAT_VERSION = 2
CHUNK_BYTES = 1 << 17
SIGNATURE = b"\x89HDF\r\n\x1a\n"
LENGTH_FIELD = slice(28, 36)
"""Where the header of an HDF5 1.10 file states the file's length."""
CRC_BYTES = 4
CHANGED = "is damaged: its contents have changed since it was written"


class Malformed(Exception):
    """A file opens, and holds something that no run does. Carries the reason, worded for the user."""


def write(path: Path, arrays: Mapping[str, np.ndarray], about: Any) -> None:
    """`about` may hold dataclasses, and is stored as JSON."""
    described = np.array([json.dumps(msgspec.to_builtins(about)).encode()])
    # Built in memory, since HDF5 can crash the process when the disk is full. Format 1.10 has checksums.
    with h5py.File(buffer := io.BytesIO(), "w", libver=("v110", "v110")) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for name, array in {"about": described, **arrays}.items():
            if array.size:
                rows = min(max(CHUNK_BYTES * len(array) // array.nbytes, 1), len(array))
                file.create_dataset(name, data=array, chunks=(rows, *array.shape[1:]), fletcher32=True)
    # HDF5 ignores what follows its end. This checksum is far quicker to verify than all those inside.
    atomic.write(path, buffer.getbuffer(), zlib.crc32(buffer.getbuffer()).to_bytes(CRC_BYTES, "little"))


def defect(path: str | Path, verify_checksum: bool = True) -> str:
    """What is wrong with a file, as the end of a sentence about it, or nothing."""
    try:
        if not os.path.isfile(path):  # noqa: PTH113 (a run has thousands of files, and pathlib is slow)
            return "is missing"
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            header, size = file.read(LENGTH_FIELD.stop), os.fstat(file.fileno()).st_size
            if not header.startswith(SIGNATURE):
                return "is damaged: it is not an HDF5 file" if size else "is damaged: it is empty"
            length = int.from_bytes(header[LENGTH_FIELD], "little")
            if size < length or size < LENGTH_FIELD.stop:
                return f"is damaged: it is cut short, at {size:,} bytes"
            if not verify_checksum or size == length:  # Version 1 has no checksum at the end.
                return ""
            file.seek(0)
            checksum = 0
            for start in range(0, length, 1 << 20):
                checksum = zlib.crc32(file.read(min(1 << 20, length - start)), checksum)
            return "" if file.read(CRC_BYTES + 1) == checksum.to_bytes(CRC_BYTES, "little") else CHANGED
    except OSError as error:
        return f"cannot be read: {error.strerror}"


class Reader:
    def __init__(self, file: h5py.File, size: int) -> None:
        self._file, self._size = file, size
        self.version = int(file.attrs["format_version"])

    def dataset(self, name: str) -> h5py.Dataset:
        """Runs are passed between people, so nothing may lead outside the file or ask for more than it holds."""
        node = self._file
        for part in name.split("/"):
            if node.id.links.get_info(part.encode()).type != h5py.h5l.TYPE_HARD:
                raise Malformed(f"{name} is a link")
            node = node[part]
        layout = node.id.get_create_plist()
        filters = {layout.get_filter(index)[0] for index in range(layout.get_nfilters())}
        if node.is_virtual or layout.get_external_count() or filters - {h5py.h5z.FILTER_FLETCHER32}:
            raise Malformed(f"{name} is stored outside the file or through a filter")
        largest = max(node.size, math.prod(node.chunks or ())) * node.dtype.itemsize
        if node.dtype.kind not in "fiuS" or largest > self._size:
            raise Malformed(f"{name} declares more than the file holds, or a type that runs never use")
        return node

    def about(self) -> dict[str, Any]:
        return dict(json.loads(self.dataset("about")[0]))


@contextmanager
def read(path: Path) -> Iterator[Reader]:
    """Whatever goes wrong while the file is open is raised as a `DamagedFile`, in plain words."""
    try:
        if not path.is_file():
            raise DamagedFile(path, "is missing")
        # Through Python, so that HDF5 takes no lock and does not mind who else has the file open.
        with path.open("rb", buffering=0) as raw, h5py.File(raw, "r") as file:
            reader = Reader(file, path.stat().st_size)
            if reader.version > FORMAT_VERSION:
                raise RunError(
                    f"{path} has format version {reader.version}, and this attnscope reads up to {FORMAT_VERSION}. "
                    "Upgrade attnscope."
                )
            yield reader
    except Malformed as error:
        raise DamagedFile(path, f"is damaged: {error}") from error
    except (OSError, OverflowError, LookupError, ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise DamagedFile(path, defect(path, verify_checksum=False) or CHANGED) from error
