"""From a path to a manifest. A new input layout is a row in LAYOUTS."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from attnscope import random_state
from attnscope.data import annotations, csv_lists, folders, split_lists, stacks
from attnscope.data import masks as mask_files
from attnscope.data.csv_columns import GivenColumns
from attnscope.data.frames import Frame
from attnscope.data.split_names import GivenSplits
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Sample


@dataclass(frozen=True)
class Given:
    """What the user said of a layout."""

    columns: GivenColumns
    splits: GivenSplits | None
    masks: Path | annotations.Annotations | None
    """A folder of mask images, or annotations."""


class Layout(NamedTuple):
    fits: Callable[[Path], bool]
    read: Callable[[Path, Given], Manifest]


def _arranged(path: Path, given: Given) -> Manifest:
    files = folders.all_files(path)
    if isinstance(given.masks, Path):
        inside = given.masks.absolute()
        files = [file for file in files if not file.absolute().is_relative_to(inside)] or files
    images = folders.images_among(files, path)
    masks, unused = mask_files.among(images)
    unused |= {str(file): cause for file in files if (cause := folders.why_not_an_image(file))}
    not_images = {*map(str, masks), *unused}
    manifest = folders.arrange(path, [file for file in images if str(file) not in not_images] or images, given.splits)
    manifest = mask_files.pair(manifest, masks, path) if masks and not given.masks else manifest
    used = {sample.region.mask for sample in manifest if sample.region}
    unused |= {str(mask): "it is a mask, and is paired with no image" for mask in masks if str(mask) not in used}
    return replace(manifest, skipped=unused)


def _list(path: Path, given: Given) -> Manifest:
    return csv_lists.read(path, given.columns, given.splits)


def _as_listed(path: Path, lists: Mapping[str, Path], given: Given) -> Manifest:
    manifest = split_lists.read(lists, given.columns, given.splits)
    listed = {os.path.abspath(Frame.named(x.path).file) for x in manifest}  # noqa: PTH100 (which also resolves "..")
    images = [file for file in folders.all_files(path) if not folders.why_not_an_image(file)]
    masks = mask_files.among(images)[0]
    others = (file for file in {*images} - {*masks} if os.path.abspath(file) not in listed)  # noqa: PTH100
    names = [file.name for file in lists.values()]
    cause = f"{' and '.join(names)} {'do' if names[1:] else 'does'} not list it"
    unlisted = dict.fromkeys(sorted(map(str, others)), cause)
    manifest = mask_files.pair(manifest, masks, path) if masks and not given.masks else manifest
    return replace(manifest, skipped=dict(manifest.skipped) | unlisted)


def _folder(path: Path, given: Given) -> Manifest:
    """By its labels.csv, or else by its class folders, or else by lists such as train.csv."""
    if (path / "labels.csv").is_file():
        return _as_listed(path, {"train": path / "labels.csv"}, given)
    if given.columns != GivenColumns():
        if not (lists := split_lists.find(path)):
            raise InputError(f"Columns are named for a CSV list, and {path} has no labels.csv or train.csv.")
        return _as_listed(path, lists, given)
    arranged = _arranged(path, given)
    if len(set(arranged.targets) - {None}) < 2 and (lists := split_lists.find(path)):
        return _as_listed(path, lists, given)
    return arranged


def _is_image(path: Path) -> bool:
    return not folders.why_not_an_image(Frame.named(path).file)


LAYOUTS = (
    Layout(Path.is_dir, _folder),
    Layout(lambda path: path.suffix.lower() in (*folders.LIST_SUFFIXES, ".txt"), _list),
    Layout(_is_image, lambda path, _: Manifest([Sample(str(path))])),
)
"""The first that fits is taken."""


def _regions(masks: str | os.PathLike[str]) -> Path | annotations.Annotations:
    path = Path(masks).expanduser()
    return annotations.read(path) or path


def _with_regions(manifest: Manifest, regions: Path | annotations.Annotations) -> Manifest:
    if isinstance(regions, Path):
        return mask_files.from_folder(manifest, regions)
    return annotations.attach(manifest, regions)


def _listed(path: Path, given: Given) -> Manifest:
    if not path.exists() and not Frame.named(path).file.is_file():
        raise InputError(f"{path} does not exist.")
    if isinstance(given.masks, Path) and path.resolve() == given.masks.resolve():
        raise InputError(f"{path} is the image folder itself. Masks beside their images are found with no flag.")
    layout = next((layout for layout in LAYOUTS if layout.fits(path)), None)
    if layout is None:
        cause = f" {folders.why_not_an_image(path)}." if path.suffix.lower() in folders.UNREAD_FORMATS else ""
        raise InputError(f"{path} is not an image, a folder or a CSV list of images.{cause}")
    manifest = replace(layout.read(path, given), name=path.resolve().stem)
    if given.splits and given.splits.of_all:
        manifest = replace(manifest, samples=[replace(sample, split=given.splits.of_all) for sample in manifest])
    return manifest


def sharing_masks(splits: Mapping[str, Any], masks: str | os.PathLike[str] | None) -> Mapping[str, Any]:
    """A manifest for each split's path, or without `masks` the splits as they are.

    They are paired together, so that one split's annotations are neither missed nor taken by another.
    """
    if masks is None:
        return splits
    paths = {name: source for name, source in splits.items() if source is not None}
    if not all(isinstance(source, str | os.PathLike) for source in paths.values()):
        raise InputError("Masks are matched by file name, so the images must be given as a path.")
    regions = _regions(masks)
    parts = {name: _listed(Path(x).expanduser(), Given(GivenColumns(), None, regions)) for name, x in paths.items()}
    skipped = {file: cause for part in parts.values() for file, cause in part.skipped.items()}
    whole = _with_regions(Manifest([x for part in parts.values() for x in part], skipped=skipped), regions)
    paired = iter(whole)
    parts = {name: replace(x, samples=[next(paired) for _ in x], skipped=whole.skipped) for name, x in parts.items()}
    return {name: stacks.unstacked(part) for name, part in parts.items()}


@random_state.preserved()
def list_images(
    source: str | os.PathLike[str],
    masks: str | os.PathLike[str] | None = None,
    *,
    splits: str | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
) -> Manifest:
    """The images under a path, with their targets, splits and masks. `capture` and the Recorder take the result.

    A column is given by its name or by its number from 1, and "none" says that there is no such column.

    Args:
        source: A file, a folder, class folders, splits of class folders, or a CSV list.
        masks: A folder of masks named like the images, or Pascal VOC, COCO or YOLO annotations: a folder or a file.
        splits: Which folders, or values of the split column, are which split: "train=A,val=B". Or "none", or
            "val" to say that all the images are held out.
        file_column: The list's column of paths.
        label_column: Its column of labels, or several with commas between them.
        split_column: Its column of splits.
        group_column: Its column of patients, parts or batches, each of which `train` keeps on one side.
    """
    regions = None if masks is None else _regions(masks)
    columns = GivenColumns(file_column, label_column, split_column, group_column)
    manifest = _listed(Path(source).expanduser(), Given(columns, GivenSplits.parse(splits), regions))
    return stacks.unstacked(_with_regions(manifest, regions) if regions else manifest)
