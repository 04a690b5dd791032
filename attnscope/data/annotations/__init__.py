"""Regions from annotation files. A new format is a reader in this package and a row in FORMATS."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from attnscope.data import folders
from attnscope.data.annotations import coco, pairing, voc, yolo
from attnscope.data.annotations.files import Annotation, OtherFormat
from attnscope.errors import InputError, some
from attnscope.schema.manifest import Manifest, short_name


class Format(NamedTuple):
    name: str
    read: Callable[[Path], list[Annotation]]


FORMATS = {
    ".xml": Format("Pascal VOC", voc.read),
    ".json": Format("COCO", coco.read),
    ".txt": Format("YOLO", yolo.read),
}
"""By suffix."""


@dataclass(frozen=True)
class Annotations:
    """All that a file or a folder holds."""

    path: Path
    entries: list[Annotation]
    files: list[Path]
    other_formats: dict[Path, str]
    """Files with a format's suffix and other contents, with the cause."""


def _unusable(file: Path, cause: object) -> InputError:
    return InputError(f"The annotation file {file} cannot be used: {cause}.")


def read(path: Path) -> Annotations | None:
    """None for a folder of mask images."""
    if not path.exists():
        raise InputError(f"The mask folder or annotation file {path} does not exist.")
    files = folders.all_files(path) if path.is_dir() else [path]
    entries, others = list[Annotation](), {}
    for file in files:
        if file.suffix.lower() in FORMATS and file.name.lower() != yolo.CLASS_LIST:
            try:
                entries += FORMATS[file.suffix.lower()].read(file)
            except OtherFormat as error:
                others[file] = str(error)
            except (ValueError, OSError) as error:
                raise _unusable(file, getattr(error, "strerror", None) or error) from error
    # An empty text file tells nothing of what its folder is for.
    telling = [x.file for x in entries if x.file.suffix.lower() != ".txt" or x.region.boxes or x.region.polygons]
    if not telling and path.is_dir() and not all(map(folders.why_not_an_image, files)):
        return None
    if not entries:
        causes = "".join(f" {file}: {cause}." for file, cause in list(others.items())[:1])
        raise InputError(f"{path} holds no mask images, and no Pascal VOC, COCO or YOLO annotations.{causes}")
    if len(examples := {file.suffix.lower(): file for file in telling}) > 1:
        kinds = some([f"{FORMATS[suffix].name} ({file})" for suffix, file in examples.items()])
        raise InputError(f"{path} holds annotations in several formats: {kinds}. Give the folder or file of one.")
    return Annotations(path, entries, files, others)


def _unmatched(entries: list[Annotation], images: list[str | None]) -> dict[str, str]:
    """One line for each file, since a COCO file may list a hundred thousand other images."""
    totals, names = Counter(entry.file for entry in entries), defaultdict(list)
    for entry, image in zip(entries, images, strict=True):
        if image is None:
            names[entry.file].append(short_name(entry.names[0]))
    lines = {}
    for file, unmatched in names.items():
        if totals[file] == 1:
            lines[str(file)] = "it is an annotation, and is paired with no image"
        else:
            part = f"{file} ({len(unmatched):,} of its {totals[file]:,} entries)"
            lines[part] = f"they are paired with no image: {some(unmatched)}"
    return lines


def _unused(manifest: Manifest, found: Annotations) -> dict[str, str]:
    """What lies among the annotations and is none. A text file that is named like an image has to be one."""
    stems = {pairing.stem_and_suffix(sample.path)[0] for sample in manifest}
    for file, cause in found.other_formats.items():
        if file.suffix.lower() == found.entries[0].file.suffix.lower() and file.stem.lower() in stems:
            raise _unusable(file, cause)
    unused = {str(file): cause for file, cause in found.other_formats.items()}
    own = {Path(sample.path).name for sample in manifest}
    pictures = (file for file in found.files if not folders.why_not_an_image(file) and file.name not in own)
    cause = "it lies among annotations, and so is not taken for a mask"
    return unused | {str(file): cause for file in pictures if file.stem.lower() in stems}


def attach(manifest: Manifest, found: Annotations) -> Manifest:
    """With each image's region, and with the annotations that fit no image among the skipped files."""
    unused, images = _unused(manifest, found), pairing.pair([sample.path for sample in manifest], found.entries)
    paired: dict[str, Annotation] = {}
    for entry, image in zip(found.entries, images, strict=True):
        if image and (first := paired.setdefault(image, entry)).region != entry.region:
            raise InputError(
                f"{image} is annotated twice, as '{first.names[0]}' in {first.file} and as '{entry.names[0]}' in "
                f"{entry.file}. Give the folder or file that is meant for these images."
            )
    if not paired:
        raise InputError(
            f"No annotation in {found.path} fits an image by name and folder: the first is of "
            f"'{found.entries[0].names[0]}', and the first image is {manifest.samples[0].path}."
        )
    samples = [replace(x, region=paired[x.path].region) if x.path in paired else x for x in manifest]
    read_files = {file.absolute() for file in found.files if file.suffix.lower() in FORMATS}
    skipped = {name: cause for name, cause in manifest.skipped.items() if Path(name).absolute() not in read_files}
    return replace(manifest, samples=samples, skipped=skipped | unused | _unmatched(found.entries, images))
