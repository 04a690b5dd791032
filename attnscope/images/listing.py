"""Which image files there are, and each one's class, split and mask."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from attnscope.errors import InputError, some
from attnscope.images import tables
from attnscope.images.decode import SUFFIXES

MAX_IMAGES = 5_000_000
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation", "dev", "eval"), "val"
)


@dataclass(frozen=True, slots=True)
class Entry:
    path: Path
    group: str = ""
    """The class as the user named it, or nothing."""
    split: str = "all"
    mask: Path | None = None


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


def _files(folder: Path) -> list[Path]:
    files = [path for path, _ in zip(_walk(folder), range(MAX_IMAGES + 1), strict=False)]
    if len(files) > MAX_IMAGES:
        raise InputError(f"{folder} holds more than {MAX_IMAGES:,} images. Capture its parts one by one.")
    if not files:
        raise InputError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))}).")
    return files


def _from_folder(folder: Path) -> list[Entry]:
    files = _files(folder)
    depth = len(folder.parts)
    tops = {path.parts[depth].lower() for path in files if len(path.parts) > depth + 1}
    # One folder called "train" among others is a class of vehicles.
    has_splits = len(tops & set(SPLITS)) >= 2 or tops <= set(SPLITS)
    entries = []
    for path in files:
        parents, split = list(path.parts[depth:-1]), "all"
        if has_splits and tops:
            split = SPLITS.get(parents.pop(0).lower(), "other") if parents else "other"
        parents = [name for name in parents if name.lower() != "images"]
        entries.append(Entry(path, parents[0] if parents else "", split))
    return entries


def _from_table(path: Path) -> list[Entry]:
    rows = tables.read(path)
    unknown = sorted({row.split for row in rows if row.split and row.split.lower() not in SPLITS})
    if unknown:
        raise InputError(f"{path}: the split column holds {some(unknown)}. Use train, val or test.")
    rest = "other" if any(row.split for row in rows) else "all"
    return [Entry(row.path, row.label, SPLITS.get(row.split.lower(), rest)) for row in rows]


def _with_masks(entries: list[Entry], folder: Path) -> list[Entry]:
    """Pair by file name. Among equal names, the mask whose folders agree furthest with the image's wins."""
    if not folder.is_dir():
        raise InputError(f"The mask folder {folder} does not exist.")
    by_name = defaultdict(list)
    for path in _files(folder):
        by_name[path.stem.lower().removesuffix("_mask").removesuffix("-mask")].append(path)
    namesakes = defaultdict(list)
    for entry in entries:
        namesakes[entry.path.stem.lower()].append(entry.path)

    def agreement(image: Path, mask: Path) -> int:
        return len({part.lower() for part in image.parts[:-1]} & {p.lower() for p in mask.relative_to(folder).parts})

    def mask_of(image: Path) -> Path | None:
        name = image.stem.lower()
        mine = [
            mask
            for mask in by_name.get(name, [])
            if agreement(image, mask) == max(agreement(other, mask) for other in namesakes[name])
        ]
        best = max(mine, key=lambda mask: agreement(image, mask), default=None)
        if best and sum(agreement(other, best) == agreement(image, best) for other in set(namesakes[name])) > 1:
            raise InputError(f"The mask {best} fits several images. Lay the masks out in the images' folders.")
        return best

    paired = [replace(entry, mask=mask_of(entry.path)) for entry in entries]
    if not any(entry.mask for entry in paired):
        raise InputError(f"No mask in {folder} is named like an image, such as {entries[0].path.name}.")
    return paired


def find(source: str | os.PathLike[str], masks: str | os.PathLike[str] | None = None) -> list[Entry]:
    """List a file, a CSV, a folder, class folders, or splits of class folders."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        if masks is None and (path / "masks").is_dir() and (path / "images").is_dir():
            masks = path / "masks"
        if (path / "labels.csv").is_file():
            entries = _from_table(path / "labels.csv")
        else:
            entries = _from_folder(path / "images" if masks and (path / "images").is_dir() else path)
    elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
        entries = _from_table(path)
    elif path.suffix.lower() in SUFFIXES:
        entries = [Entry(path)]
    else:
        raise InputError(f"{path} is not an image, a folder or a CSV list of images.")
    if masks is None:
        return entries
    folder = Path(masks).expanduser()
    if path.resolve() == folder.resolve():
        raise InputError(f"{folder} is the image folder itself. Keep the masks in a folder of their own.")
    inside = folder.absolute()
    return _with_masks([e for e in entries if not e.path.absolute().is_relative_to(inside)] or entries, folder)


def by_split(entries: list[Entry]) -> dict[str, list[Entry]]:
    splits = defaultdict(list)
    for entry in entries:
        splits[entry.split].append(entry)
    return dict(splits)
