"""Reading image and mask files as a person would see them."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageOps

from attnscope.data import dicom, formats, shapes, tiff
from attnscope.data.formats import DEEP_SUFFIXES, SUFFIXES
from attnscope.data.frames import Frame
from attnscope.errors import InputError, first_line
from attnscope.schema.manifest import Region
from attnscope.schema.planes import float_planes
from attnscope.schema.preprocess import Levels, Preprocess

# Pillow hands some other formats to outside programs, EPS to Ghostscript for one.
FORMATS = ["JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "AVIF", "JPEG2000"]
HOT_PIXELS = 1e-4
"""This share of a file's pixels, and at least four, may be stuck at any value without moving the levels."""
SHAPE_TOLERANCE = 0.03
TURNS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_LEFT_RIGHT),
    3: (Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_180),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_TOP_BOTTOM),
    5: (Image.Transpose.TRANSPOSE, Image.Transpose.TRANSPOSE),
    6: (Image.Transpose.ROTATE_270, Image.Transpose.ROTATE_90),
    7: (Image.Transpose.TRANSVERSE, Image.Transpose.TRANSVERSE),
    8: (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270),
}
"""By EXIF orientation: from the stored pixels to the upright image, and back."""

# Our own limit is checked before any pixel is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _whole_file(path: Path, kind: str) -> Image.Image:
    if kind == "HEIC":
        return formats.from_extra("pillow_heif", "heic", "reading HEIC").HeifImageFile(path)
    return Image.open(path, formats=FORMATS)


def _frames_in(image: Image.Image) -> int:
    """A camera's JPEG may carry previews and depth maps, which are no frames."""
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    formats.check_frames(count)
    return count


def frame_count(path: Path, kind: str) -> int:
    """Of an animation, or of a HEIC file with several photos."""
    with _whole_file(path, kind) as image:
        return _frames_in(image)


def _pillow_image(frame: Frame, kind: str) -> Image.Image | None:
    if kind == "DICOM":
        return None
    if kind == "TIFF":
        layout = tiff.pages_of(frame.file)
        page, *others = layout.of(frame)
        if others or page not in layout.pictures:
            return None
        (image := _whole_file(frame.file, kind)).seek(page)
        return image
    with ExitStack() as on_failure:
        image = on_failure.enter_context(_whole_file(frame.file, kind))
        if (place := frame.among(_frames_in(image))) != image.tell():
            formats.check_size(*image.size)  # Seeking decodes the frames before it.
            image.seek(place)
        on_failure.pop_all()
    return image


def opened(path: str | Path) -> Image.Image | None:
    """A file with no pixel decoded yet. None for one that only `read` reads: DICOM, and a TIFF with bands."""
    frame = Frame.named(path)
    if image := _pillow_image(frame, formats.kind(frame.file)):
        try:
            formats.check_size(*image.size)
        except ValueError:
            image.close()
            raise
    return image


def _other_planes(path: Path) -> list[Image.Image]:
    frame = Frame.named(path)
    return dicom.read(frame) if formats.kind(frame.file) == "DICOM" else tiff.read(frame)


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _may_be_deep_colour(image: Image.Image) -> bool:
    """Pillow would keep only the top 8 bits of such a file. Of JPEG 2000 it does not tell the depth."""
    settings = next((tile[3] for tile in getattr(image, "tile", [])), "")
    is_deep_ppm = image.format == "PPM" and isinstance(settings, tuple) and settings[1] > 255
    return image.mode[:3] == "RGB" and (";16" in str(settings) or is_deep_ppm or image.format == "JPEG2000")


def is_turned(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation, 1) != 1


def planes(image: Image.Image, upright: bool = True) -> list[Image.Image]:
    """One RGB or RGBA image, or one float plane where there are more than 8 bits."""
    image = ImageOps.exif_transpose(image) if upright and is_turned(image) else image
    if _is_deep_grey(image):
        return float_planes(np.asarray(image)[None])
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return [image if image.mode == mode else image.convert(mode)]


def _deep_colour(path: Path, upright: bool) -> list[Image.Image]:
    """Its float planes, or nothing if it has only 8 bits."""
    import cv2

    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    if (colour := cv2.imdecode(np.fromfile(Frame.named(path).file, np.uint8), flags)) is None:
        raise ValueError("its pixels are damaged")
    return [Image.fromarray(colour[..., n].astype(np.float32)) for n in (2, 1, 0)] if colour.itemsize > 1 else []


def read(path: Path, upright: bool = True, on_open: Callable[[Image.Image], None] | None = None) -> list[Image.Image]:
    """The planes of a file. Raises InputError, with the cause, for one that cannot be used.

    `on_open` is given a whole file that Pillow reads, before any pixel is decoded.
    """
    try:
        if (image := opened(path)) is None:
            return _other_planes(path)
        with image:
            if on_open and Frame.named(path).number is None:
                on_open(image)
            if _may_be_deep_colour(image) and not image.tell() and (deep := _deep_colour(path, upright)):
                return deep
            image.load()
            return planes(image, upright)
    except Image.UnidentifiedImageError as error:
        raise InputError("not an image that can be read") from error
    except Exception as error:  # Decoders raise a dozen kinds, and each means the same to us.
        raise InputError(getattr(error, "strerror", None) or first_line(error)) from error


def size(path: Path) -> tuple[int, int]:
    """The width and height of the stored pixels. Raises InputError for a file that cannot be used."""
    with suppress(Exception):  # Reading names what is wrong.
        if image := opened(path):
            with image:
                return image.size
    return read(path, upright=False)[0].size


def _extremes(source: Path | Image.Image) -> tuple[float, float, bool] | None:
    """Of a deep image: its lowest and highest value but for hot pixels, and whether all are whole numbers."""
    try:
        if isinstance(source, Path) and (image := opened(source)):
            with image:
                if not (_is_deep_grey(image) or _may_be_deep_colour(image)):
                    return None
        elif isinstance(source, Image.Image) and not _is_deep_grey(source):
            return None
        found = read(source) if isinstance(source, Path) else planes(source)
    except Exception:  # The file is listed as skipped when its turn comes.
        return None
    if found[0].mode != "F":
        return None
    values = np.array(found).ravel()
    hot = min(max(int(HOT_PIXELS * len(values)), 4 * len(found)), len(values) // 100)
    low, high = np.partition(values, (hot, -hot - 1))[[hot, -hot - 1]]
    # A value is stuck only if it lies far outside the rest.
    reach = 0.5 * (high - low)
    inside = values[(values >= low - reach) & (values <= high + reach)] if high > low else values
    return float(inside.min()), float(inside.max()), bool((values == values.round()).all())


def _has_window(path: Path) -> bool:
    file = Frame.named(path).file
    with suppress(OSError, ValueError):  # The file is listed as skipped when its turn comes.
        is_named = file.suffix.lower() not in SUFFIXES - formats.DICOM_SUFFIXES
        return is_named and formats.kind(file) == "DICOM" and dicom.has_window(file)
    return False


def _full_scale(highest: float) -> float:
    """The largest value of the fewest bits, an even number and at least 8, that hold `highest`."""
    bits = int(highest).bit_length()
    return float(2 ** max(8, bits + bits % 2) - 1)


def levels(sources: Iterable[Path | Image.Image]) -> Levels | None:
    """Black and white for the 16-bit and float images of a set, so that they stay comparable with each other.

    Where DICOM files state their own, those are taken.
    """
    shallow = SUFFIXES - DEEP_SUFFIXES
    deep = [s for s in sources if not isinstance(s, Path) or s.suffix.lower() not in shallow]
    if any(_has_window(source) for source in deep if isinstance(source, Path)):
        return "window"
    with ThreadPoolExecutor(4) as pool:
        found = [extremes for extremes in pool.map(_extremes, deep) if extremes]
    if not found:
        return None
    low, high = min(e[0] for e in found), max(e[1] for e in found)
    if low >= 0 and high > 1 and all(e[2] for e in found):
        white = _full_scale(high)
        is_inverted = white == 65535 and white - low < 4096  # as 12 bits are in a 16-bit MONOCHROME1 file
        return (white - _full_scale(white - low) if is_inverted else 0.0), white
    if low >= 0 and 0.25 <= high <= 1:
        return 0.0, 1.0
    return low, high if high > low else low + 1


def _mask_values(path: Path, upright: bool) -> tuple[np.ndarray, bool]:
    """[y, x], and whether they are the numbers of classes and not shades."""
    if (image := opened(path)) is None:
        values = np.max([np.atleast_3d(np.asarray(plane)).max(2) for plane in _other_planes(path)], 0)
        return values, bool(values.max() <= 32 and (values == values.round()).all())
    with image:
        values = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image) if upright else image))
        colours = values[..., : 3 if values.shape[2] > 2 else 1].max(2)
        values = colours if colours.any() or values.shape[2] in (1, 3) or values[..., -1].all() else values[..., -1]
        return values, image.mode == "P" or (values.max() <= 32 and values.dtype.kind != "f")


def _read_mask(path: Path, size: tuple[int, int], upright: bool) -> Image.Image:
    try:
        values, is_index = _mask_values(path, upright)
    except Exception as error:
        raise InputError(f"its mask {path} cannot be read: {first_line(error)}") from error
    mask = Image.fromarray((values > (0 if is_index else values.max() / 2)).astype(np.uint8) * 255)
    if _misfit(mask.size, size) > SHAPE_TOLERANCE:
        raise InputError(f"its mask {path} is {mask.width}×{mask.height}, another shape than {size[0]}×{size[1]}")
    return mask.resize(size, Image.Resampling.NEAREST)


def orientation_of(path: str) -> int:
    """As EXIF numbers it."""
    if not path or (image := opened(path)) is None:
        return 1
    with image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def _misfit(size: tuple[int, int], other: tuple[int, int]) -> float:
    """How far two sizes are from having one shape."""
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1)


def _draw_shapes(region: Region, size: tuple[int, int], orientation: int, upright: bool) -> Image.Image:
    """Shapes are of the upright image, unless the size that they state is that of the pixels as they are stored."""
    turn, turn_back = TURNS.get(orientation, (None, None))
    is_sideways = turn is not None and orientation >= 5
    shown = size[::-1] if is_sideways and not upright else size
    stated = shown if region.size in (None, (1, 1)) else region.size  # Fractions fit any shape.
    is_crosswise = _misfit(stated, shown[::-1]) < SHAPE_TOLERANCE and _misfit(stated, shown) > _misfit(
        stated, shown[::-1]
    )
    if is_crosswise and is_sideways:
        drawn = shapes.draw(region, shown[::-1])
        return drawn.transpose(turn) if upright and turn is not None else drawn
    if _misfit(stated, shown) > SHAPE_TOLERANCE:
        change = "rotated" if is_crosswise else "cropped or stretched"
        raise InputError(
            f"it is {shown[0]}×{shown[1]} and was annotated at {stated[0]}×{stated[1]}, so it has been {change}"
        )
    drawn = shapes.draw(region, shown)
    return drawn if upright or turn_back is None else drawn.transpose(turn_back)


def read_region(region: Region, size: tuple[int, int], preprocess: Preprocess, image_path: str = "") -> Image.Image:
    """A region of an image of `size`, cut as the image is. Grey levels are the share of a pixel that is marked."""
    mask = _read_mask(Path(region.mask), size, preprocess.upright) if region.mask else Image.new("L", size)
    if region.boxes or region.polygons or region.run_lengths:
        mask = ImageChops.lighter(mask, _draw_shapes(region, size, orientation_of(image_path), preprocess.upright))
    return preprocess.fit(mask, Image.Resampling.BOX)
