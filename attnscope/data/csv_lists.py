"""CSV lists of images, as spreadsheets and people save them."""

import csv
import io
import math
import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from bs4.dammit import UnicodeDammit

from attnscope.data import csv_columns, folders, split_names
from attnscope.data.csv_columns import LABEL_NAMES, ROW_NUMBER_NAMES, TRUTH, GivenColumns, Table
from attnscope.data.formats import SUFFIXES, is_bare_dicom, stem
from attnscope.data.frames import NUMBERED
from attnscope.data.split_names import GivenSplits
from attnscope.errors import InputError, some
from attnscope.schema.manifest import Manifest, Sample
from attnscope.tasks import Target
from attnscope.tasks.task import as_number

MAX_BYTES = 500_000_000
SEPARATORS = ",;\t| "
NO_LABEL = ("", "#n/a")
"""An empty cell, and a spreadsheet's failed look-up. NA or a dash may be a class."""
ROWS_SAMPLED = 200
FORMULA = re.compile(r"(?!-\d+(\.\d+)?(e[+-]?\d+)?\Z)'*\s*[=+\-@]")
"""How a cell begins that a spreadsheet would run. A plain negative number is none."""
type Cells = list[str]


def as_text(cell: str) -> str:
    """`cell`, with an apostrophe in front if a spreadsheet would run it. Reading a list takes that off again."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def _without_apostrophe(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and FORMULA.match(cell[1:]) else cell


def _file_and_frame(cell: str) -> tuple[str, str]:
    """ "scan.dcm" and "#3", or else `cell` and nothing."""
    match = NUMBERED.fullmatch(cell)
    return (match[1], f"#{match[2]}") if match else (cell, "")


def _is_image(cell: str) -> bool:
    return "." + _file_and_frame(cell)[0].rpartition(".")[2].lower() in SUFFIXES


class _Finder:
    """Finds the file that a cell names: by its path, or else by its name, with or without its ending."""

    def __init__(self, table: Path) -> None:
        self._table = table
        self.goes_by_name = False
        """Whether the list's folder is searched. It is only where no path in the list leads to a file."""

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in folders.all_files(self._table.parent):
            for name in {path.name, stem(path)} if not folders.why_not_an_image(path) else ():
                found[name].append(path)
        return found

    def by_path(self, cell: str) -> Path | None:
        (name, frame), home = _file_and_frame(cell.replace("\\", "/")), self._table.parent
        homes = ("", f"{self._table.stem}_images", self._table.stem, "images")
        file = next(filter(os.path.isfile, (*(home / inner / name for inner in homes), Path(name))), None)
        return file.with_name(file.name + frame) if file and frame else file

    def matches(self, cell: str) -> list[Path]:
        if path := self.by_path(cell):
            return [path]
        if not self.goes_by_name:
            return []
        *homes, name = cell.replace("\\", "/").removeprefix("./").split("/")
        found = [path for path in self._by_name.get(name, []) if path.parts[-len(homes) - 1 : -1] == tuple(homes)]
        # train.csv lists the files of train/, where test/ may use the same names.
        return [path for path in found if path.parent.name.startswith(self._table.stem)] or found


def _rows(text: str, separator: str) -> list[Cells]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = ([_without_apostrophe(cell.strip()) for cell in row] for row in reader)
    return [
        row
        for row in rows
        if any(row) and not (row[0].startswith("#") and row[0][1:2] == " " and not _is_image(row[0]))
    ]


def _split_cells(path: Path, finder: _Finder) -> list[Cells]:
    """Rows of one width. The separator is the one under which the first cells name files that exist."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB for a list of images.")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8"]).unicode_markup or ""
    try:
        cells = {x: [cell for row in _rows(text[:20_000], x) for cell in row] for x in SEPARATORS}
        found = {x: sum(bool(finder.by_path(cell)) for cell in cells[x] if _is_image(cell)) for x in SEPARATORS}
        if not any(found.values()):
            finder.goes_by_name = True
            found = {x: sum(bool(finder.matches(cell)) for cell in cells[x]) for x in SEPARATORS}
        if not any(found.values()):
            raise InputError(f"{path} names no image file that exists. Paths start from the list's own folder.")
        rows = _rows(text, max(SEPARATORS, key=found.__getitem__))
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from error
    width = max(map(len, rows))
    return [row + [""] * (width - len(row)) for row in rows]


def _table(path: Path, rows: list[Cells], finder: _Finder, given: str | None) -> tuple[Table, int]:
    """Without titles or repeated headers, and the column of files."""
    has_endings = any(_is_image(cell) for row in rows[:ROWS_SAMPLED] for cell in row)

    def names_a_file(cell: str) -> bool:
        if not has_endings:
            return bool(finder.matches(cell))
        return _is_image(cell) or ((file := finder.by_path(cell)) is not None and is_bare_dicom(file))

    start = next(n for n, row in enumerate(rows) if any(map(names_a_file, row)))
    # Titles above the header and units below it fill fewer cells than the header does.
    header = max(reversed(rows[:start]), key=lambda row: sum(map(bool, row)), default=[""] * len(rows[0]))
    header = next((row for row in reversed(rows[:start]) if any(cell.lower() in LABEL_NAMES for cell in row)), header)
    # Rows whose files are missing may come before the first that exists.
    first = start if has_endings or not any(header) else rows.index(header) + 1
    table = Table(path, header, [row for row in rows[first:] if row != header])

    def fitness(column: int) -> tuple[float, bool]:
        named = {row[column] for row in table.rows[:ROWS_SAMPLED] if names_a_file(row[column])}
        return len(named) * (0.1 if "mask" in table.names[column] else 1), bool(table.names[column])

    return table, table.named(given, "--file-column") if given else max(range(len(header)), key=fitness)


def column_names(path: Path) -> list[str]:
    """Empty for a file that lists no images."""
    try:
        finder = _Finder(path)
        return _table(path, _split_cells(path, finder), finder, None)[0].names
    except InputError:
        return []


def folded(label: str) -> str:
    """Cat and cat are one class, and the letters A and a are two."""
    return label.casefold() if len(label) > 1 else label


def _splits_in(paths: list[Path]) -> list[str]:
    """From folders such as train/ and val/, where each path has one and they are of several kinds."""
    depth = len(Path(os.path.commonpath([path.absolute() for path in paths])).parts)
    names = [next(filter(split_names.kind, path.absolute().parts[depth:-1]), "") for path in paths]
    splits = split_names.by_kind(set(names))
    is_split = all(names) and "train" in splits.values() and len(set(splits.values())) == len(splits) > 1
    return [splits[name] if is_split else "all" for name in names]


def _targets(table: Table, columns: list[int]) -> list[Target]:
    if len(columns) > 1:
        cells = zip(*map(table.values, columns), strict=True)
        is_marks = all(map(table.is_yes_or_no, columns))
        values = [tuple(float(TRUTH[x.lower()]) if is_marks else as_number(x) for x in row) for row in cells]
        if texts := [x for n in columns for x in table.values(n) if x and not is_marks and math.isnan(as_number(x))]:
            raise InputError(f"{table.path}: several label columns must hold numbers, not {some(sorted(set(texts)))}.")
        return list(values)
    spellings: dict[str, str] = {}
    labels = table.values(columns[0]) if columns else [""] * len(table.rows)
    return [None if text.lower() in NO_LABEL else spellings.setdefault(folded(text), text) for text in labels]


def _with_files(table: Table, column: int, finder: _Finder) -> tuple[Table, list[Path], dict[str, str]]:
    """The rows that name one file, those files, and why each other row cannot be used."""
    rows, paths, skipped = [], [], {}
    for row in table.rows:
        found = finder.matches(row[column]) if row[column] else []
        if len(found) == 1:
            rows.append(row)
            paths.append(found[0])
        elif found:
            skipped[row[column]] = f"{len(found)} files have this name; give its folder in {table.path.name}"
        else:
            skipped[row[column] or f"the row {', '.join(filter(None, row))}"] = f"{table.path.name} names no file there"
    if not rows:
        name, cause = next(iter(skipped.items()))
        raise InputError(f"{table.path}: no row of {table.title(column)} can be used. {name}: {cause}.")
    return Table(table.path, table.header, rows), paths, skipped


def read(path: Path, given: GivenColumns, given_splits: GivenSplits | None) -> Manifest:
    finder = _Finder(path)
    table, files = _table(path, _split_cells(path, finder), finder, given.file)
    table, paths, skipped = _with_files(table, files, finder)
    free = [
        column
        for column, name in enumerate(table.names)
        if column != files
        and any(table.values(column))
        and not any(map(_is_image, table.values(column)))
        and (name not in ROW_NUMBER_NAMES or not any(table.names))
    ]
    stated = [*csv_columns.label_columns(table, [], given.label), csv_columns.group_column(table, [], given.group)]
    free = [column for column in free if column not in stated]
    splits = csv_columns.split_columns(table, free, given.split, given_splits)
    free = [x for x in free if x not in splits and "fold" not in table.names[x].replace("folder", "")]
    labels = csv_columns.label_columns(table, free, given.label)
    group = csv_columns.group_column(table, [column for column in free if column not in labels], given.group)
    groups = [""] * len(paths) if group is None else table.values(group)
    is_said = splits or given_splits or given.split
    sides = csv_columns.splits_of(table, splits, given_splits) if is_said else _splits_in(paths)
    columns = zip(paths, _targets(table, labels), sides, groups, strict=True)
    samples = [Sample(str(file), target, split, group) for file, target, split, group in columns]
    return Manifest(samples, [table.title(column) for column in labels] if len(labels) > 1 else (), skipped)
