"""Making an image of each frame of a DICOM file or an animation, and of each slice or time point of a TIFF."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from attnscope.data import decode, dicom, formats, ids, tiff
from attnscope.data.folders import MAX_FILES
from attnscope.data.frames import Frame
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Region, Sample

OF_ONE_FRAME = formats.SUFFIXES - formats.TIFF_SUFFIXES - formats.DICOM_SUFFIXES - formats.ANIMATION_SUFFIXES
"""These are not opened to be listed. An animated PNG is refused when it is read, unless a frame is named."""


def _count(path: str, may_be_bands: bool = True) -> int:
    if path[path.rfind(".") :].lower() not in OF_ONE_FRAME:
        with suppress(Exception):  # Decoding names what is wrong.
            kind = formats.kind(Path(path))
            if kind == "DICOM":
                return dicom.frame_count(Path(path))
            if kind == "TIFF":
                pages = tiff.pages_of(Path(path))
                return 1 if pages.may_be_bands and may_be_bands else len(pages.frames)
            return decode.frame_count(Path(path), kind)
    return 1


def _region_of(frame: Frame, region: Region | None) -> Region | None:
    """A mask with frames gives each its own. Any other region holds for them all."""
    if region is None or not region.mask or (theirs := _count(region.mask, may_be_bands=False)) == 1:
        return region
    if theirs != (ours := _count(str(frame.file), may_be_bands=False)):
        raise InputError(f"{frame.file} has {ours} frames, and its mask {region.mask} has {theirs}.")
    return replace(region, mask=str(Frame(Path(region.mask), frame.number)))


def _frames(sample: Sample) -> Iterator[Sample]:
    if "#" in sample.path and (frame := Frame.named(sample.path)).number:
        chosen = [frame]
    elif (count := _count(sample.path)) > 1:
        chosen = [Frame(Path(sample.path), number + 1) for number in range(count)]
    else:
        yield sample
        return
    # Frames of one file are much alike, so they belong on one side of a split.
    group = sample.group or f"{chosen[0].file.name} ({ids.of_stack(chosen[0].file)[:8]})"
    for frame in chosen:
        yield replace(sample, path=str(frame), group=group, region=_region_of(frame, sample.region))


def unstacked(manifest: Manifest) -> Manifest:
    """With a sample for each frame, which has its file's target and split."""
    samples: list[Sample] = []
    for sample in manifest:
        samples += _frames(sample)
        if len(samples) > MAX_FILES:
            raise InputError(f"The files hold more than {MAX_FILES:,} frames. Capture their parts one by one.")
    return replace(manifest, samples=samples)
