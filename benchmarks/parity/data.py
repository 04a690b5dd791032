"""Small, fixed data sets for the parity scripts, each laid out as NAME/{train,val}/CLASS/FILE."""

import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

Item = tuple[str, str, Path]  # split, class folder, source file

# Training and held-out images of each class.
TILES = {"blowhole": (48, 24), "break": (24, 12), "crack": (24, 12), "free": (90, 44), "uneven": (42, 24)}
TWO = {
    "angular_leaf_spot": ("malignant", 40, 35),
    "bean_rust": ("malignant", 40, 35),
    "healthy": ("other", 110, 42),
}


def prepare(source: Path, work: Path) -> None:
    """Build each data set that `work` lacks from the beans, cifar10 and magnetic_tile folders of `source`."""
    beans, cifar, tiles = source / "beans", source / "cifar10", source / "magnetic_tile" / "images"
    _build(work / "beans", _balanced(beans, 60, 40), shutil.copyfile)
    _build(work / "wide", _balanced(beans, 60, 40), _write_cropped)
    _build(work / "two", _two(beans), shutil.copyfile)
    _build(work / "cifar", _balanced(cifar, 30, 12), shutil.copyfile)
    _build(work / "numbered", _numbered(cifar), shutil.copyfile)
    _build(work / "tiles", _tiles(tiles), shutil.copyfile)
    _build(work / "tiles16", _tiles(tiles), _write_12_bit, finish=_add_hot_pixel)


def _build(
    folder: Path,
    items: Iterator[Item],
    write: Callable[[Path, Path], object],
    finish: Callable[[Path], None] | None = None,
) -> None:
    """Write under another name first, so that an interrupted build is never taken for a whole one."""
    if folder.exists():
        return
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    for split, name, file in items:
        target = partial / split / name / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        write(file, target)
    if finish:
        finish(partial)
    partial.rename(folder)


def _spread(files: list[Path], count: int) -> list[Path]:
    if len(files) < count:
        raise ValueError(f"A source class has {len(files)} images where {count} are needed")
    return [files[i * len(files) // count] for i in range(count)]


def _balanced(root: Path, train: int, val: int) -> Iterator[Item]:
    for split, count in (("train", train), ("val", val)):
        for folder in sorted((root / split).iterdir()):
            for file in _spread(sorted(folder.glob("*.jpg")), count):
                yield split, folder.name, file


def _two(root: Path) -> Iterator[Item]:
    for original, (name, train, val) in TWO.items():
        for split, count in (("train", train), ("val", val)):
            for file in _spread(sorted((root / split / original).glob("*.jpg")), count):
                yield split, name, file


def _numbered(root: Path) -> Iterator[Item]:
    names = sorted(folder.name for folder in (root / "train").iterdir())
    for split, name, file in _balanced(root, 30, 12):
        yield split, str(names.index(name) + 1), file


def _tiles(root: Path) -> Iterator[Item]:
    """Shots of one tile have close numbers, so the splits take separate ranges with a gap between them."""
    for name, (train, val) in TILES.items():
        files = sorted((root / name).glob("*.jpg"), key=lambda file: (int(file.stem.split("_")[-1]), file.name))
        low, high = files[: len(files) * 6 // 10], files[len(files) * 7 // 10 + 1 :]
        yield from (("train", name, file) for file in _spread(low, train))
        yield from (("val", name, file) for file in _spread(high, val))


def _random(file: Path) -> np.random.RandomState:
    return np.random.RandomState(zlib.crc32(file.name.encode()))  # NumPy never changes this generator's stream


def _write_cropped(file: Path, target: Path) -> None:
    """Keep a band of 55 to 85% of the image: mostly a wide one, and one time in four a tall one."""
    random = _random(file)
    share, offset, tall = random.uniform(0.55, 0.85), random.uniform(), random.uniform() < 0.25
    with Image.open(file) as image:
        side = image.width if tall else image.height
        kept = round(side * share)
        start = round((side - kept) * offset)
        box = (start, 0, start + kept, image.height) if tall else (0, start, image.width, start + kept)
        image.crop(box).save(target, quality=95)


def _write_12_bit(file: Path, target: Path) -> None:
    """Fill the four low bits with noise, as a sensor would, so that the file is not 8-bit in disguise."""
    with Image.open(file) as image:
        grey = np.asarray(image.convert("L"), dtype=np.uint16)
    noise = _random(file).randint(0, 16, grey.shape, dtype=np.uint16)
    Image.fromarray(grey * 16 + noise).save(target.with_suffix(".png"))


def _add_hot_pixel(folder: Path) -> None:
    file = min(folder.glob("train/free/*.png"))
    with Image.open(file) as image:
        pixels = np.array(image)
    pixels[pixels.shape[0] // 2, pixels.shape[1] // 2] = 65535
    Image.fromarray(pixels).save(file)
