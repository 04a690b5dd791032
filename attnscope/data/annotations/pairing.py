"""Which image each annotation is of: by file name and, where names repeat, by the folders that both sides use."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from attnscope.data import folders, split_names
from attnscope.data.annotations.files import Annotation
from attnscope.data.formats import SUFFIXES
from attnscope.errors import InputError, some

TELLING_FOLDERS = 2
"""A split's and a class's. Those further up tell only where the data lies."""


class _Name(NamedTuple):
    stem: str
    suffix: str
    places: frozenset[str]
    """Its folders, and the splits that they stand for."""


def _parts(path: str) -> list[str]:
    return re.split(r"[/\\]", unicodedata.normalize("NFC", path).lower())


def stem_and_suffix(name: str) -> tuple[str, str]:
    last = _parts(name)[-1]
    stem, dot, suffix = last.rpartition(".")
    return (stem, suffix) if dot + suffix in SUFFIXES else (last, "")


def _places(names: Iterable[str]) -> frozenset[str]:
    kept = {name.lower() for name in names} - {"", ".", "..", *folders.CONTAINERS}
    return frozenset(kept | {f"/{kind}" for name in kept if (kind := split_names.kind(name))})


def _homes(files: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """By file, the parts of its folder's absolute path."""
    parts = cache(lambda folder: Path(os.path.abspath(folder)).parts)  # noqa: PTH100 (which also resolves "..")
    return {file: parts(os.path.dirname(file)) for file in files}  # noqa: PTH120 (pathlib is slow)


def _depth(*homes: dict[str, tuple[str, ...]]) -> int:
    """How many leading folders all of them share."""
    levels = zip(*{home for part in homes for home in part.values()}, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _names(images: Sequence[str], annotations: Sequence[Annotation]) -> tuple[list[_Name], list[list[_Name]]]:
    """Of the images and of the annotations, with only the places that both sides know."""
    ours, theirs = _homes(images), _homes({str(one.file) for one in annotations})
    our_start, their_start = (max(_depth(ours, theirs), _depth(side) - TELLING_FOLDERS) for side in (ours, theirs))
    places = cache(_places)
    of_images = [_Name(*stem_and_suffix(path), places(ours[path][our_start:])) for path in images]

    @cache
    def of_file(file: Path) -> frozenset[str]:
        kind = split_names.kind(file.stem) if file.suffix.lower() == ".json" else None  # instances_val2017.json
        return places(theirs[str(file)][their_start:]) | ({f"/{kind}"} if kind else set())

    def of_name(name: str, file: Path) -> _Name:
        stated = [part for part in _parts(name)[:-1] if part not in folders.CONTAINERS][-TELLING_FOLDERS:]
        return _Name(*stem_and_suffix(name), of_file(file) | places(tuple(stated)))

    of_annotations = [[of_name(name, one.file) for name in one.names] for one in annotations]
    known = {place for name in of_images for place in name.places}
    known &= {place for names in of_annotations for name in names for place in name.places}

    def narrowed(names: list[_Name]) -> list[_Name]:
        return [name._replace(places=name.places & known) for name in names]

    return narrowed(of_images), list(map(narrowed, of_annotations))


def pair(images: Sequence[str], annotations: Sequence[Annotation]) -> list[str | None]:
    """The path among `images` for each annotation, or None."""
    images = list(dict.fromkeys(images))
    of_images, of_annotations = _names(images, annotations)
    by_stem: dict[str, list[int]] = defaultdict(list)
    by_place: dict[tuple[str, frozenset[str]], list[int]] = defaultdict(list)
    for row, name in enumerate(of_images):
        by_stem[name.stem].append(row)
        by_place[name.stem, name.places].append(row)
    images_repeat = len(by_stem) < len(images)
    annotations_repeat = max(Counter(names[0].stem for names in of_annotations).values()) > 1

    def rows_for(name: _Name) -> list[int]:
        if rows := by_place.get((name.stem, name.places)):
            return [row for row in rows if of_images[row].suffix == name.suffix] or rows
        rows = by_stem.get(name.stem, [])
        if len(rows) != 1 or annotations_repeat:
            return []
        # Where no name repeats, the images may have been sorted into other folders since they were annotated.
        return rows if not images_repeat or name.places <= of_images[rows[0]].places else []

    def image_of(annotation: Annotation, names: list[_Name]) -> str | None:
        several: list[int] = []
        for rows in map(rows_for, names):
            if len(rows) == 1:
                return images[rows[0]]
            several = several or rows
        if several:
            raise InputError(
                f"{annotation.file} annotates '{annotation.names[0]}', which fits {some([images[n] for n in several])}."
                " Lay the annotations out in the images' folders, or put those folders in the names that they state."
            )
        return None

    return list(map(image_of, annotations, of_annotations))
