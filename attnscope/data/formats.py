"""Which files are images, which library reads each, and how large one may be."""

import importlib
from pathlib import Path
from typing import Any

TIFF_SUFFIXES = {".tif", ".tiff"}
DICOM_SUFFIXES = {".dcm", ".dicom", ".dic", ".ima"}
DEEP_SUFFIXES = TIFF_SUFFIXES | DICOM_SUFFIXES | {".png", ".pgm", ".ppm", ".jp2"}
ANIMATION_SUFFIXES = {".gif", ".webp", ".avif", ".heic", ".heif"}
SUFFIXES = DEEP_SUFFIXES | ANIMATION_SUFFIXES | {".jpg", ".jpeg", ".jpe", ".jfif", ".bmp"}
SIGNATURES = {
    "DICOM": (128, (b"DICM",)),
    "TIFF": (0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    "HEIC": (4, (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftyphevc", b"ftypmif1\0\0\0\0mif1heic")),
}
"""Where in a file each format's mark is, and its spellings. A DICOM file may begin as a TIFF does."""
MAX_PIXELS = 160_000_000
MAX_BANDS = 512
MAX_FRAMES = 10_000


def kind(path: Path) -> str:
    """One of SIGNATURES, or nothing for a file that is left to Pillow. Phones save HEIC under names in .jpg too."""
    with path.open("rb") as file:
        head = file.read(132)
    return next((name for name, (start, marks) in SIGNATURES.items() if head.startswith(marks, start)), "")


def is_bare_dicom(path: Path) -> bool:
    """Whether it is a DICOM file as scanners name them: IM0001, or 1.2.840.113619.2. A DICOMDIR is an index."""
    if any(map(str.isalpha, path.suffix)) or path.name.upper() == "DICOMDIR":
        return False
    try:
        return path.is_file() and kind(path) == "DICOM"
    except OSError:
        return False


def stem(path: Path) -> str:
    """A file's name without the suffix of an image format."""
    return path.stem if path.suffix.lower() in SUFFIXES else path.name


def check_size(width: int, height: int, bands: int = 1) -> None:
    """Call it before any pixel is decoded. Three bands count as one, as a photograph's colours do."""
    if bands > MAX_BANDS:
        raise ValueError(f"{bands:,} bands or pages are past the limit of {MAX_BANDS}")
    if width * height * max(bands / 3, 1) > MAX_PIXELS:
        size = f"{width}×{height}" + (f" in {bands} bands" if bands > 3 else "")
        raise ValueError(f"{size} is past the limit of {MAX_PIXELS:,} pixels; tile it first")


def check_frames(count: int) -> None:
    if count > MAX_FRAMES:
        raise ValueError(f"its frames are past the limit of {MAX_FRAMES:,}")


def from_extra(module: str, extra: str, purpose: str) -> Any:
    """A module that one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"{purpose} needs the {extra} extra: pip install 'attnscope[{extra}]'") from error
