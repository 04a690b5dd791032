"""Single HDF5 files: written whole or not at all, and read without trusting them."""

import io
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from attnscope.errors import RunError, first_line

FORMAT_VERSION = 1
CHUNK_BYTES = 1 << 17


def replace(path: Path, write: Callable[[BinaryIO], object], durable: bool = True) -> None:
    """Build a file beside `path`, flush it to the disk and rename it into place."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                write(file)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror or error}.") from error


def write(path: Path, arrays: Mapping[str, np.ndarray], about: Mapping[str, Any]) -> None:
    # Built in memory, since HDF5 can crash the process when the disk is full. Format 1.10 has checksums.
    with h5py.File(buffer := io.BytesIO(), "w", libver=("v110", "v110")) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for name, array in {"about": np.array([json.dumps(about).encode()]), **arrays}.items():
            if array.size:
                rows = min(max(CHUNK_BYTES * len(array) // array.nbytes, 1), len(array))
                file.create_dataset(name, data=array, chunks=(rows, *array.shape[1:]), fletcher32=True)
    replace(path, lambda out: out.write(buffer.getbuffer()))


class Reader:
    def __init__(self, file: h5py.File, size: int) -> None:
        self._file, self._size = file, size

    def dataset(self, name: str) -> h5py.Dataset:
        """Runs are passed between people, so nothing may lead outside the file or ask for more than it holds."""
        node = self._file
        for part in name.split("/"):
            if node.id.links.get_info(part.encode()).type != h5py.h5l.TYPE_HARD:
                raise ValueError(f"{name} is a link")
            node = node[part]
        layout = node.id.get_create_plist()
        filters = {layout.get_filter(index)[0] for index in range(layout.get_nfilters())}
        if node.is_virtual or layout.get_external_count() or filters - {h5py.h5z.FILTER_FLETCHER32}:
            raise ValueError(f"{name} is stored outside the file or through a filter")
        largest = max(node.size, math.prod(node.chunks or ())) * node.dtype.itemsize
        if node.dtype.kind not in "fiuS" or largest > self._size:
            raise ValueError(f"{name} declares more than the file holds, or a type that runs never use")
        return node

    def about(self) -> dict[str, Any]:
        return dict(json.loads(self.dataset("about")[0]))


@contextmanager
def read(path: Path) -> Iterator[Reader]:
    try:
        if not path.is_file():
            raise RunError(f"{path} is missing.")
        # Through Python, so that HDF5 takes no lock and does not mind who else has the file open.
        with path.open("rb", buffering=0) as raw, h5py.File(raw, "r") as file:
            version = int(file.attrs["format_version"])
            if version > FORMAT_VERSION:
                raise RunError(
                    f"{path} has format version {version}, and this attnscope reads up to {FORMAT_VERSION}. "
                    "Upgrade attnscope."
                )
            yield Reader(file, path.stat().st_size)
    except (OSError, OverflowError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, IndexError) as error:
        raise RunError(f"{path} is damaged: {first_line(error)}") from error
