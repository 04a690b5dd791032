"""Telling mask files from images, and pairing them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from attnscope.data import decode, folders, formats
from attnscope.data.frames import Frame
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Region

MASK_ENDING = re.compile(r"[_.-](mask|seg|segmentation|gt)$", re.IGNORECASE)
FURTHER_MASK = re.compile(r"[_.-]mask[_-]?\d+$", re.IGNORECASE)
MASK_FOLDERS = ("masks", "ground_truth")


def _stem(path: Path) -> str:
    return formats.stem(path).lower()


def _folder_names(path: Path) -> frozenset[str]:
    return frozenset(part.lower() for part in path.parts[:-1]) - {*folders.CONTAINERS, *MASK_FOLDERS}


def _is_black_and_white(path: Path) -> bool:
    with suppress(Exception):  # Decoding names what is wrong.
        if image := decode.opened(path):
            with image:
                levels = np.asarray(image.convert("L"))
            return bool(np.mean((levels < 32) | (levels == levels.max())) > 0.95)
    return False


def among(files: list[Path]) -> tuple[list[Path], dict[str, str]]:
    """The masks that lie among some image files, and those of them that cannot be used, with the cause.

    A mask is named after an image beside it, or lies in a folder for masks that stands beside images or splits.
    """
    beside = defaultdict(list)
    for path in files:
        beside[path.parent, _stem(path)].append(path)
    homes = {home for path in {file.parent for file in files} for home in (path, *path.parents)}
    has_images = {home.parent for home in homes if home.name.lower() in (*folders.CONTAINERS, "train", "test")}
    mask_homes = {home for home in homes if home.name.lower() in MASK_FOLDERS and home.parent in has_images}
    inside = {home for home in homes if mask_homes & {home, *home.parents}}
    masks, unused = [], {}
    for path in files:
        stem = _stem(path)
        is_named = (bare := MASK_ENDING.sub("", stem)) != stem and (path.parent, bare) in beside
        is_twin = path.suffix.lower() == ".png" and len(beside[path.parent, stem]) == 2 and _is_black_and_white(path)
        if is_named or is_twin or path.parent in inside:
            masks.append(path)
        elif (bare := FURTHER_MASK.sub("", stem)) != stem and (path.parent, bare) in beside:
            unused[str(path)] = "it is a further mask of an image, which can have only one"
    return masks, unused


def pair(manifest: Manifest, masks: Iterable[Path], root: Path) -> Manifest:
    """By file name, and among equal names by the folders that both the images and the masks under `root` use."""
    images = {sample.path: Frame.named(sample.path).file for sample in manifest}
    places = {path: _folder_names(path.relative_to(root)) for path in masks}
    shared = frozenset().union(*places.values()) & frozenset().union(*map(_folder_names, images.values()))
    by_name: dict[str, dict[frozenset[str], Path]] = defaultdict(dict)
    for path, names in places.items():
        for stem in (_stem(path), MASK_ENDING.sub("", _stem(path))):
            by_name[stem].setdefault(names & shared, path)

    def mask_of(image: Path) -> Path | None:
        namesakes, own = by_name.get(_stem(image), {}), _folder_names(image) & shared
        return namesakes.get(own) or namesakes.get(frozenset())

    paired = {name: mask for name, path in images.items() if (mask := mask_of(path))}
    for mask, uses in Counter({images[name]: mask for name, mask in paired.items()}.values()).most_common(1):
        if uses > 1:
            raise InputError(f"The mask {mask} fits several images. Lay the masks out in the images' folders.")
    samples = [replace(x, region=Region(str(paired[x.path]))) if x.path in paired else x for x in manifest]
    return replace(manifest, samples=samples)


def from_folder(manifest: Manifest, folder: Path) -> Manifest:
    """With the masks of a folder that the user named."""
    files = folders.images_among(folders.all_files(folder), folder)
    paired = pair(manifest, files, folder)
    if not any(sample.region for sample in paired):
        raise InputError(f"No mask in {folder} is named like an image, such as {Path(paired.samples[0].path).name}.")
    if any(x.region and Path(x.region.mask).resolve() == Path(x.path).resolve() for x in paired):
        raise InputError(f"{folder} holds the images themselves and no annotations. Give the folder of the masks.")
    return paired
