"""Which columns of a list hold the labels, the split and the group."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from attnscope.data import split_names
from attnscope.data.split_names import NONE, GivenSplits
from attnscope.errors import InputError, some

LABEL_NAMES = (
    "label", "class", "classname", "labelname", "category", "classindex", "classid", "labelid", "target", "y", "labels",
    "classes", "tags",
)  # fmt: skip
SPLIT_NAMES = ("split", "set", "subset", "partition", "datasplit")
MAYBE_SPLIT_NAME = re.compile(r".*(fold(?!er)|split|(?<!s)train).*|cv(id|idx|index)?|mode|phase|stage|usage|dataset")
MOST_FOLDS = 20
GROUP_NAME = re.compile(r"(group|patient|subject|part|batch|lot|lesion|specimen|slide|study)(id|no|number)?")
ROW_NUMBER_NAMES = ("", "id", "index", "unnamed0")
TRUTH = dict.fromkeys(("1", "true", "yes", "y", "x"), True) | dict.fromkeys(("0", "false", "no", "n", ""), False)


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def whole_number(text: str) -> str:
    """Spreadsheets and pandas write 1 as 1.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)


@dataclass(frozen=True)
class GivenColumns:
    file: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[list[str]]

    @cached_property
    def names(self) -> list[str]:
        return list(map(plain, self.header))

    def values(self, column: int) -> list[str]:
        return [whole_number(row[column]) for row in self.rows]

    def title(self, column: int) -> str:
        return self.header[column] or f"column {column + 1}"

    def named(self, given: str, flag: str) -> int:
        """The column with that name, or with that number from 1."""
        for names, wanted in ((self.header, given.strip()), (self.names, plain(given))):
            if wanted and names.count(wanted) == 1:
                return names.index(wanted)
        if given.strip().isdecimal() and 1 <= int(given) <= len(self.header):
            return int(given) - 1
        titles = some([self.title(column) for column in range(len(self.header))], 12)
        raise InputError(f"{self.path} has no single column '{given}' for {flag}. It has {titles}.")

    def is_yes_or_no(self, column: int) -> bool:
        return {value.lower() for value in self.values(column)} <= TRUTH.keys()


def _flagged_split(table: Table, column: int) -> str | None:
    """The split that a yes-or-no column such as is_valid marks."""
    is_flag = split_names.remainder(table.header[column]) in ("", "is", "in") and table.is_yes_or_no(column)
    return split_names.by_kind([table.header[column]]).get(table.header[column]) if is_flag else None


def _holds_splits(table: Table, column: int) -> bool:
    values = set(table.values(column)) - {""}
    kinds = (
        {split_names.kind(value) for value in values if not split_names.remainder(value)} if len(values) < 20 else ()
    )
    return "train" in kinds and (len(kinds) > 1 or len(values) == 1) and table.names[column] not in LABEL_NAMES


def _may_hold_splits(table: Table, column: int) -> bool:
    return bool(MAYBE_SPLIT_NAME.fullmatch(table.names[column])) and 1 < len(set(table.values(column))) <= MOST_FOLDS


def split_columns(table: Table, free: list[int], given: str | None, splits: GivenSplits | None) -> list[int]:
    """One column of names, or any number of yes-or-no columns."""
    if given is not None or (splits and not splits.by_name):
        return [] if given is None or given.lower() == NONE else [table.named(given, "--split-column")]
    named = [column for column in free if table.names[column] in SPLIT_NAMES]
    named = named or [column for column in free if _holds_splits(table, column)]
    folds = [column for column in free if _may_hold_splits(table, column)] if len(free) > 1 else []
    if len(named) > 1:
        titles = some([table.title(column) for column in named])
        raise InputError(f"{table.path}: the split could be in any of {titles}. Choose with --split-column.")
    found = named or [column for column in free if _flagged_split(table, column)]
    if not found and folds and not splits:
        raise InputError(
            f"{table.path}: its column {table.title(folds[0])} may be a split. Name its held-out value, as in "
            f"--splits val={min(table.values(folds[0]))}, or give --splits none."
        )
    return found or folds[:1]


def splits_of(table: Table, columns: list[int], given: GivenSplits | None) -> list[str]:
    """Each row's split."""
    if not columns:
        if given and given.by_name:
            raise InputError(f"{table.path} has no split column for --splits. Name it with --split-column.")
        return ["all"] * len(table.rows)
    flags = {column: split for column in columns if (split := _flagged_split(table, column))}
    if flags and not given:
        rest = "val" if set(flags.values()) == {"train"} else "other" if "train" in flags.values() else "train"
        marked = ([x for column, x in flags.items() if TRUTH[whole_number(row[column]).lower()]] for row in table.rows)
        return [splits[0] if len(splits) == 1 else "other" if splits else rest for splits in marked]
    values = table.values(columns[0])
    names = set(values) - {""}
    splits = given.assign(names) if given else split_names.by_kind(names)
    if unknown := sorted(names - splits.keys()):
        raise InputError(
            f"{table.path}: its column {table.title(columns[0])} holds {some(unknown)}. Say which split that is, as in "
            f"--splits val={unknown[-1]}, or give --split-column none."
        )
    return [splits.get(value, "other" if names else "all") for value in values]


def _are_alike(table: Table, *columns: int) -> bool:
    """Whether they divide the rows in one way, as a class's name and its number do."""
    values = list(map(table.values, columns))
    return len({len(set(column)) for column in (*values, zip(*values, strict=True))}) == 1


def label_columns(table: Table, free: list[int], given: str | None) -> list[int]:
    """One column, or one for each class."""
    if given is not None:
        names = [given] if given.strip() in table.header else given.split(",")
        return [] if given.lower() == NONE else [table.named(name, "--label-column") for name in names]
    named = [column for wanted in LABEL_NAMES for column in free if table.names[column] == wanted]
    named = [column for column in named if table.names[column] != "y" or "x" not in table.names]  # a coordinate
    is_unique = bool(named) and table.names.count(table.names[named[0]]) == 1
    if is_unique and all(_are_alike(table, other, named[0]) or table.names[named[0]] == "label" for other in named[1:]):
        return named[:1]
    others = [column for column in free if not GROUP_NAME.fullmatch(table.names[column])]
    if len(others) > 1 and not (any(table.header) and all(map(table.is_yes_or_no, others))):
        titles = some([table.title(column) for column in others])
        raise InputError(f"{table.path}: the class could be in any of {titles}. Choose with --label-column.")
    return others


def group_column(table: Table, free: list[int], given: str | None) -> int | None:
    """Of several that are named like one, the one with the fewest groups, which keeps the most together."""
    if given is not None:
        return None if given.lower() == NONE else table.named(given, "--group-column")
    counts = {x: len(set(table.values(x))) for x in free if GROUP_NAME.fullmatch(table.names[x])}
    return min((column for column, count in counts.items() if count >= 5), key=counts.__getitem__, default=None)
