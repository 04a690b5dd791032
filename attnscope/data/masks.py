"""Pairing mask files with images."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from attnscope.data.folders import image_files
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Region


def _folder_names(path: Path) -> frozenset[str]:
    return frozenset(part.lower() for part in path.parts[:-1])


def attach(manifest: Manifest, folder: Path) -> Manifest:
    """Pair by file name, and among equal names by the folders that both the images and the masks use."""
    if not folder.is_dir():
        raise InputError(f"The mask folder {folder} does not exist.")
    images = {sample.path: Path(sample.path) for sample in manifest}
    masks = {path: _folder_names(path.relative_to(folder)) for path in image_files(folder)}
    shared = frozenset().union(*masks.values()) & frozenset().union(*map(_folder_names, images.values()))
    by_place: dict[str, dict[frozenset[str], Path]] = defaultdict(dict)
    for path, folders in masks.items():
        by_place[path.stem.lower().removesuffix("_mask").removesuffix("-mask")].setdefault(folders & shared, path)

    def mask_of(image: Path) -> Path | None:
        namesakes = by_place.get(image.stem.lower(), {})
        return namesakes.get(_folder_names(image) & shared) or namesakes.get(frozenset())

    paired = {name: mask for name, path in images.items() if (mask := mask_of(path))}
    if not paired:
        raise InputError(f"No mask in {folder} is named like an image, such as {next(iter(images.values())).name}.")
    ((busiest, uses),) = Counter(paired.values()).most_common(1)
    if uses > 1:
        raise InputError(f"The mask {busiest} fits several images. Lay the masks out in the images' folders.")
    samples = [replace(x, region=Region(str(paired[x.path]))) if x.path in paired else x for x in manifest]
    return replace(manifest, samples=samples)
