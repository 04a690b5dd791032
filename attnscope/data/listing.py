"""From a path to a manifest. A new input layout is a row in LAYOUTS."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from attnscope.data import csv_lists, folders
from attnscope.data import masks as mask_files
from attnscope.data.decode import SUFFIXES
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Sample


class Layout(NamedTuple):
    fits: Callable[[Path], bool]
    read: Callable[[Path], Manifest]


def _has_masks_beside_images(path: Path) -> bool:
    return (path / "images").is_dir() and (path / "masks").is_dir()


LAYOUTS = (
    Layout(lambda path: (path / "labels.csv").is_file(), lambda path: csv_lists.read(path / "labels.csv")),
    Layout(_has_masks_beside_images, lambda path: folders.read(path / "images")),
    Layout(Path.is_dir, folders.read),
    Layout(lambda path: path.suffix.lower() in (".csv", ".tsv", ".txt"), csv_lists.read),
    Layout(lambda path: path.suffix.lower() in SUFFIXES, lambda path: Manifest([Sample(str(path))])),
)
"""The first that fits is taken."""


def find(source: str | os.PathLike[str], masks: str | os.PathLike[str] | None = None) -> Manifest:
    """List a file, a CSV, a folder, class folders, or splits of class folders, with the masks in the folder `masks`."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if masks is None and _has_masks_beside_images(path):
        masks = path / "masks"
    elif masks is not None and (path / "images").is_dir() and not (path / "labels.csv").is_file():
        path = path / "images"
    layout = next((layout for layout in LAYOUTS if layout.fits(path)), None)
    if layout is None:
        raise InputError(f"{path} is not an image, a folder or a CSV list of images.")
    manifest = layout.read(path)
    if masks is None:
        return manifest
    folder = Path(masks).expanduser()
    if path.resolve() == folder.resolve():
        raise InputError(f"{folder} is the image folder itself. Keep the masks in a folder of their own.")
    inside = folder.absolute()
    outside = [sample for sample in manifest if not Path(sample.path).absolute().is_relative_to(inside)]
    return mask_files.attach(replace(manifest, samples=outside or manifest.samples), folder)
