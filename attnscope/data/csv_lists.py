"""CSV lists of images, as spreadsheets and people save them."""

import csv
import io
import os
import re
from pathlib import Path

from bs4.dammit import UnicodeDammit

from attnscope.data import folders
from attnscope.data.decode import SUFFIXES
from attnscope.errors import InputError, some
from attnscope.schema.manifest import Manifest, Sample

MAX_BYTES = 500_000_000
LABEL_NAMES = (
    "label",
    "class",
    "classname",
    "labelname",
    "category",
    "classindex",
    "classid",
    "labelid",
    "target",
    "y",
)
SPLIT_NAMES = ("split", "set", "subset")
NO_LABEL = ("na", "n/a", "#n/a", "nan", "null", "-")

Cells = list[str]


def _is_image(cell: str) -> bool:
    return "." + cell.rpartition(".")[2].lower() in SUFFIXES


def _locate(table: Path, cell: str) -> Path:
    """A cell's file: beside the table, in its images/ folder, or under the working directory."""
    name = cell.replace("\\", "/")
    places = (table.parent / name, table.parent / "images" / name, Path(name))
    return next((place for place in places if os.path.isfile(place)), places[0])  # noqa: PTH113 (never raises)


def _rows(text: str, separator: str) -> list[Cells]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = ([cell.strip() for cell in row] for row in reader)
    return [row for row in rows if any(row) and not (row[0].startswith("#") and row[0][1:2] == " ")]


def _split_cells(path: Path) -> list[Cells]:
    """The separator is the one under which the first cells name files that exist."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB for a list of images.")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8"]).unicode_markup or ""

    def found(separator: str) -> int:
        cells = (cell for row in _rows(text[:20_000], separator) for cell in row if _is_image(cell))
        return sum(os.path.isfile(_locate(path, cell)) for cell in cells)  # noqa: PTH113

    try:
        separator = max(",;\t| ", key=found)
        if not found(separator):
            raise InputError(f"{path} names no image file that exists. Paths start from the list's own folder.")
        return _rows(text, separator)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from error


def _label_column(path: Path, names: Cells, others: list[int]) -> int | None:
    named = [column for wanted in LABEL_NAMES for column in others if names[column] == wanted]
    if named and names.count(names[named[0]]) == 1:
        return named[0]
    if len(others) > 1:
        listed = some([names[column] or f"column {column + 1}" for column in others])
        raise InputError(f"{path}: the class could be in any of {listed}. Head one column, and only one, 'label'.")
    return others[0] if others else None


def read(path: Path) -> Manifest:
    rows = _split_cells(path)
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    counts = [sum(_is_image(row[column]) for row in rows) for column in range(width)]
    start = next(n for n, row in enumerate(rows) if any(map(_is_image, row)))
    # Titles above the header and units below it fill fewer cells than the header does.
    header = max(reversed(rows[:start]), key=lambda row: sum(map(bool, row)), default=[""] * width)
    known = [row for row in rows[:start] if any(cell.lower() in LABEL_NAMES for cell in row)]
    header = known[-1] if known else header
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    files = max(range(width), key=lambda column: counts[column] * (0.1 if "mask" in names[column] else 1))
    body = [row for row in rows[start:] if row != header and "." in row[files]]  # not a footer or a total
    split = next((column for column in range(width) if names[column] in SPLIT_NAMES), None)
    others = [
        column
        for column in range(width)
        if column not in (files, split)
        and not counts[column]
        and any(row[column] for row in body)
        and (names[column] not in ("", "id", "index") or not any(names))
    ]
    label = _label_column(path, names, others)

    spellings: dict[str, str] = {}

    def class_of(row: Cells) -> str:
        text = "" if label is None or row[label].lower() in NO_LABEL else row[label]
        text = re.sub(r"^(\d+)[.,]0+$", r"\1", text)
        return spellings.setdefault(text.casefold(), text)

    splits = ["" if split is None else row[split] for row in body]
    if unknown := sorted({name for name in splits if name and name.lower() not in folders.SPLIT_NAMES}):
        raise InputError(f"{path}: the split column holds {some(unknown)}. Use train, val or test.")
    rest = "other" if any(splits) else "all"
    return Manifest(
        [
            Sample(str(_locate(path, row[files])), class_of(row) or None, folders.SPLIT_NAMES.get(name.lower(), rest))
            for row, name in zip(body, splits, strict=True)
        ]
    )
