"""DICOM files, through pydicom. Only the tags that describe pixels are read, and no message quotes one."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from attnscope.data import formats
from attnscope.data.file_cache import per_file
from attnscope.data.frames import Frame
from attnscope.schema.planes import WINDOW, Window, float_planes

TAGS = (
    *range(0x00280002, 0x00280012),  # samples, colour model, frames, rows and columns
    *range(0x00280100, 0x00280104),  # bits and sign
    *range(0x00281050, 0x00281057),  # window and rescale
    *range(0x00281101, 0x00281105),  # the palette's description,
    *range(0x00281201, 0x00281205),  # its colours,
    *range(0x00281221, 0x00281225),  # and their segments
    "ModalityLUTSequence",
    "VOILUTSequence",
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
)
DEFLATED = "1.2.840.10008.1.2.1.99"
SIGMOID_REACH, SIGMOID_STEPS = 3, 1 << 15
"""A sigmoid is tabulated this many widths to each side of its centre."""
DAMAGED = "its DICOM header is damaged"


def _pydicom() -> Any:
    return formats.from_extra("pydicom", "dicom", "reading DICOM")


@contextmanager
def _failing_as(cause: str) -> Iterator[None]:
    """pydicom's errors and warnings quote the file, and in a damaged one any bytes may be a patient's name."""
    warnings.filterwarnings("ignore", module="pydicom")
    try:
        yield
    except Exception:
        raise ValueError(cause) from None


@per_file
def _header(path: Path) -> Any:
    pydicom = _pydicom()
    with _failing_as(DAMAGED):
        is_deflated = pydicom.filereader.read_file_meta_info(path).TransferSyntaxUID == DEFLATED
    if is_deflated:  # pydicom would unpack all of it, to any size, before the limits could be checked.
        raise ValueError("it is deflated as a whole; unpack it with dcmconv +te")
    with _failing_as(DAMAGED):
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(TAGS))
        width, height, frames = (int(header.get(name) or 0) for name in ("Columns", "Rows", "NumberOfFrames"))
    if not width or not height:
        raise ValueError("it is a DICOM file with no image, such as a report or a plan")
    formats.check_size(width, height)
    formats.check_frames(frames)
    return header


def frame_count(path: Path) -> int:
    return max(int(_header(path).get("NumberOfFrames") or 1), 1)


def _tags_of_frame(header: Any, index: int, sequence: str) -> Any:
    """Enhanced files keep the rescale and the window in a `sequence`, for each frame or for all."""
    own = header.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
    groups = (*own, *header.get("SharedFunctionalGroupsSequence", []))
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), header)


def _rescaled(stored: np.ndarray, header: Any, index: int) -> np.ndarray:
    if header.get("ModalityLUTSequence"):
        return _pydicom().pixels.apply_modality_lut(stored, header).astype(float)
    tags = _tags_of_frame(header, index, "PixelValueTransformationSequence")
    return stored * float(tags.get("RescaleSlope") or 1) + float(tags.get("RescaleIntercept") or 0)


def _window(header: Any, index: int) -> Window | None:
    """The first that the file offers. A table comes before a centre and a width."""
    tags = _tags_of_frame(header, index, "FrameVOILUTSequence")
    if tags.get("VOILUTSequence"):
        count, first, bits = tags.VOILUTSequence[0].LUTDescriptor
        inputs = first + np.arange(count or 1 << 16)
        table = _pydicom().pixels.apply_voi(inputs, tags) / (2**bits - 1)
        return Window(float(inputs[0]), float(inputs[-1]), table.astype(np.float32))
    stated = [tags.get("WindowCenter"), tags.get("WindowWidth")]
    if any(value in (None, "") for value in stated):
        return None
    centre, width = (float(np.ravel(value)[0]) for value in stated)
    if not (width > 0 and np.isfinite(centre + width)):
        return None
    if tags.get("VOILUTFunction") == "SIGMOID":
        table = 1 / (1 + np.exp(-4 * np.linspace(-SIGMOID_REACH, SIGMOID_REACH, SIGMOID_STEPS, dtype=np.float32)))
        return Window(centre - SIGMOID_REACH * width, centre + SIGMOID_REACH * width, table)
    is_exact = tags.get("VOILUTFunction") == "LINEAR_EXACT" or width <= 1
    return Window(centre - width / 2, centre + width / 2 - (0 if is_exact else 1))


def has_window(path: Path) -> bool:
    header = _header(path)
    with _failing_as(DAMAGED):
        return header.PhotometricInterpretation.startswith("MONOCHROME") and _window(header, 0) is not None


def _grey(stored: np.ndarray, header: Any, index: int) -> list[Image.Image]:
    values, window = _rescaled(stored, header, index), _window(header, index)
    if header.PhotometricInterpretation == "MONOCHROME1":  # Its lowest value is white.
        lowest = -(2 ** (header.BitsStored - 1)) * header.PixelRepresentation
        ends = float(_rescaled(np.array([lowest, lowest + 2**header.BitsStored - 1]), header, index).sum())
        values, window = ends - values, window and window.mirrored(ends)
    planes = float_planes(values[None])
    planes[0].info[WINDOW] = window
    return planes


def _stored(path: Path, header: Any, index: int) -> np.ndarray:
    """[y, x], or [y, x, 3] in RGB."""
    pixels = _pydicom().pixels
    with _failing_as("it is a video, or is compressed in a way that pydicom does not know"):
        decoder = pixels.get_decoder(header.file_meta.TransferSyntaxUID)
    if decoder.is_encapsulated:
        formats.from_extra("pylibjpeg", "dicom", "its compression")
    with _failing_as("its DICOM pixels are damaged or missing"):
        return pixels.pixel_array(path, index=index)


def read(frame: Frame) -> list[Image.Image]:
    """Grey is rescaled, to Hounsfield units for one, with high values bright. It carries the file's window."""
    header, index = _header(frame.file), frame.among(frame_count(frame.file))
    values = _stored(frame.file, header, index)
    with _failing_as(DAMAGED):
        if header.PhotometricInterpretation == "PALETTE COLOR":
            colours = _pydicom().pixels.apply_color_lut(values, header)[..., :3]
            values = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        if values.ndim == 2:
            return _grey(values, header, index)
        return [Image.fromarray(values)] if values.dtype == np.uint8 else float_planes(np.moveaxis(values, 2, 0))
