"""A folder whose labels are in a list for each split, such as train.csv and val.csv."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from attnscope.data import csv_lists, folders, split_names
from attnscope.data.csv_columns import GivenColumns
from attnscope.data.split_names import GivenSplits
from attnscope.errors import InputError, some
from attnscope.schema.manifest import Manifest


def find(folder: Path) -> dict[str, Path]:
    """By split, with "train" first. A list with other columns than that one, as a competition's test.csv, is none."""
    tables = (x for x in sorted(folder.iterdir()) if x.suffix.lower() in folders.LIST_SUFFIXES and x.is_file())
    by_stem = {x.stem: x for x in tables if not folders.is_hidden(x.name)}
    splits = {by_stem[stem]: split for stem, split in split_names.by_kind(by_stem).items()}
    columns = {path: names for path in splits if (names := csv_lists.column_names(path))}
    training = [path for path in columns if splits[path] == "train"]
    if not training:
        return {}
    lists = [*training, *(x for x in columns if x not in training and columns[x] == columns[training[0]])]
    if len(by_split := {splits[path]: path for path in lists}) < len(lists):
        named = some([path.name for path in lists])
        raise InputError(f"{folder}: of {named}, several list the same split. Give one list in place of the folder.")
    return by_split


def read(lists: Mapping[str, Path], columns: GivenColumns, splits: GivenSplits | None) -> Manifest:
    """A lone train.csv is not the training split, since scripts hold out a part of it."""
    parts = {split: csv_lists.read(path, columns, splits) for split, path in lists.items()}
    training = parts["train"]
    if len(parts) == 1:
        return training
    samples, files = [], {sample.path for sample in training}
    for split, part in parts.items():
        if split != "train" and all(sample.path in files for sample in part):
            raise InputError(
                f"{lists['train']} also lists every image of {lists[split].name}. Leave out those that were held out "
                "of training, or give one list with a split column."
            )
        samples += [replace(x, split=split) if x.split == "all" and not splits else x for x in part]
    skipped = {file: cause for part in parts.values() for file, cause in part.skipped.items()}
    return Manifest(samples, training.classes, skipped)
