"""The image files in a folder, and the classes and splits that their places give them."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from attnscope.data.decode import SUFFIXES
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Sample

MAX_IMAGES = 5_000_000
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation", "dev", "eval"), "val"
)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def _walk(folder: Path, above: frozenset[str] = frozenset()) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in above:  # a link that leads back up
        return
    try:
        found = sorted(os.scandir(folder), key=lambda item: item.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from error
    for item in found:
        if is_hidden(item.name):
            continue
        if item.is_dir():
            yield from _walk(folder / item.name, above | {real})
        elif (path := folder / item.name).suffix.lower() in SUFFIXES and (item.is_file() or item.is_symlink()):
            yield path


def image_files(folder: Path) -> list[Path]:
    files = list(islice(_walk(folder), MAX_IMAGES + 1))
    if len(files) > MAX_IMAGES:
        raise InputError(f"{folder} holds more than {MAX_IMAGES:,} images. Capture its parts one by one.")
    if not files:
        raise InputError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))}).")
    return files


def read(folder: Path) -> Manifest:
    """Loose images, class folders, or splits of class folders."""
    files = image_files(folder)
    depth = len(folder.parts)
    tops = {path.parts[depth].lower() for path in files if len(path.parts) > depth + 1}
    # One folder called "train" among others is a class of vehicles.
    has_splits = len(tops & set(SPLIT_NAMES)) >= 2 or tops <= set(SPLIT_NAMES)
    samples = []
    for path in files:
        parents, split = list(path.parts[depth:-1]), "all"
        if has_splits and tops:
            split = SPLIT_NAMES.get(parents.pop(0).lower(), "other") if parents else "other"
        parents = [name for name in parents if name.lower() != "images"]
        samples.append(Sample(str(path), parents[0] if parents else None, split))
    return Manifest(samples)
