"""The image files in a folder, and the classes and splits that their places give them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from attnscope.data import split_names
from attnscope.data.formats import SUFFIXES, is_bare_dicom
from attnscope.data.split_names import GivenSplits
from attnscope.errors import InputError, some
from attnscope.schema.manifest import Manifest, Sample

MAX_FILES = 5_000_000
CONTAINERS = ("images", "imgs")
"""Folders of these names say nothing of what is in them."""
UNREAD_FORMATS = {".nii": "NIfTI"}
LIST_SUFFIXES = (".csv", ".tsv")
type Place = tuple[str, ...]
"""The folders between the root and a file."""


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini")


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
        if not item.is_dir():
            yield from [folder / item.name] if item.is_file() or item.is_symlink() else []
        elif not os.path.exists(os.path.join(item.path, "run.h5")):  # noqa: PTH110, PTH118 (a run's pictures are no data)
            yield from _walk(folder / item.name, above | {real})


def why_not_an_image(path: Path) -> str:
    if path.suffix.lower() in SUFFIXES or is_bare_dicom(path):
        return ""
    if name := UNREAD_FORMATS.get(path.suffix.lower()):
        return f"{name} files cannot be read; convert them to PNG"
    if path.suffix.lower() in LIST_SUFFIXES:
        return "it is not named as an image file; if it lists the images, give it in place of the folder"
    return "it is not named as an image file"


def all_files(folder: Path) -> list[Path]:
    """All but the hidden ones, in order."""
    files = list(islice(_walk(folder), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"{folder} holds more than {MAX_FILES:,} files. Capture its parts one by one.")
    return files


def images_among(files: list[Path], folder: Path) -> list[Path]:
    if images := [path for path in files if not why_not_an_image(path)]:
        return images
    cause = next((f" {why_not_an_image(path)}." for path in files if path.suffix.lower() in UNREAD_FORMATS), "")
    raise InputError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))}).{cause}")


def _inner_folders(places: set[Place], level: int) -> dict[str, set[str]]:
    """For each folder name at `level`, the names of the folders in it."""
    inner = defaultdict[str, set[str]](set)
    for place in places:
        if len(place) > level:
            inner[place[level]].update(place[level + 1 : level + 2])
    return inner


def _recognised_splits(inner: dict[str, set[str]], level: int) -> dict[str, str]:
    """By name, if these folders are splits. A "train" among vehicles, or a "test_tube" among tools, is a class."""
    splits = split_names.by_kind(inner)
    remainders = set(map(split_names.remainder, splits))
    if len(set(splits.values())) >= 2 and (len(remainders) == 1 or all(inner[name] for name in splits)):
        return splits
    return splits if level == 0 and splits.keys() == inner.keys() and remainders == {""} else {}


def _refuse_unnamed_splits(folder: Path, inner: dict[str, set[str]]) -> None:
    """Folders that all hold the same folders may be splits of classes, or classes with a like inner order."""
    shared = set.intersection(*inner.values()) if len(inner) > 1 else set()
    is_alike = 2 * len(shared) > len(set().union(*inner.values())) and len(shared) >= 2
    training = [name for name in inner if split_names.kind(name) == "train" and len(inner[name]) >= 2]
    is_beside_training = bool(training) and 1 < len(inner) <= 4
    if (is_alike and len(inner) <= 10) or is_beside_training:
        first, second = sorted(inner, key=lambda name: (name not in training, name))[:2]
        raise InputError(
            f"{folder}: {some(sorted(inner))} may be splits or classes. Say which with "
            f"--splits train={first},val={second}, or with --splits none if they are classes."
        )


def _refuse_several_sets(folder: Path, places: set[Place], level: int, splits: dict[str, str]) -> None:
    """Two folders of one split, or splits of classes in each of several folders, may overlap or be meant apart."""
    for split in sorted(set(splits.values())):
        if len(names := sorted(name for name in splits if splits[name] == split)) > 1:
            chosen = ",".join(
                f"{kind}={name}" for kind, name in {x: n for n, x in sorted(splits.items())[::-1]}.items()
            )
            raise InputError(
                f"{folder}: {some(names)} could each be the {split} split. Choose, as in --splits {chosen}."
            )
    homes = Counter(
        home for home, _ in {(x[:level], x[level]) for x in places if x[level + 1 :] and x[level] in splits}
    )
    if len(sets := sorted("/".join(home) for home, count in homes.items() if count > 1)) > 1:
        raise InputError(f"{folder}: {some(sets)} each have splits of their own. Give one of those folders.")


def _split_level(folder: Path, places: set[Place], given: GivenSplits | None) -> tuple[int, dict[str, str]]:
    """How many folders down the splits are, and the split of each name there. Nothing, where there are no splits."""
    levels = [_inner_folders(places, level) for level in range(min(max(map(len, places)), 4))]
    if given is not None:
        if not given.by_name:
            return 0, {}
        level = next((n for n, x in enumerate(levels) if given.by_name.keys() <= set(map(str.casefold, x))), 0)
        return level, given.assign(levels[level] if levels else [])
    for level, inner in enumerate(levels):
        if splits := _recognised_splits(inner, level):
            _refuse_several_sets(folder, {place[: level + 2] for place in places}, level, splits)
            return level, splits
    _refuse_unnamed_splits(folder, next((inner for inner in levels if len(inner) > 1), {}))
    return 0, {}


def _classes(places: dict[Place, Place]) -> dict[Place, str | None]:
    """By place. `places` has, for those of one split, the folders that are not the split's."""
    rests = {rest for rest in places.values() if rest}
    level = 0
    # An archive that was unpacked often has one folder around its classes.
    while len(inner := _inner_folders(rests, level)) == 1 and len(next(iter(inner.values()))) >= 2:
        level += 1
    return {place: rest[level] if len(rest) > level else None for place, rest in places.items()}


def arrange(folder: Path, images: list[Path], given: GivenSplits | None = None) -> Manifest:
    """Loose images, class folders, splits of class folders, or classes of split folders."""
    depth = len(folder.parts)
    place_of = [tuple(name for name in path.parts[depth:-1] if name.lower() not in CONTAINERS) for path in images]
    level, splits = _split_level(folder, places := set(place_of), given)
    above = {place[:level] for place in places if len(place) > level and place[level] in splits}
    split_of, rests = dict.fromkeys(places, "all"), {place: place for place in places}
    for place in places if splits else ():
        split_of[place] = splits.get(place[level], "other") if len(place) > level else "other"
        below = place[level + 1 :]
        below = below[1:] if below[:1] == place[level : level + 1] else below  # train/train/
        rests[place] = below if below or len(above) == 1 else place[:level]
    classes = _classes(rests)
    return Manifest([Sample(str(path), classes[x], split_of[x]) for path, x in zip(images, place_of, strict=True)])
