"""The ways in which training scripts read images, and how common each is."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from attnscope.data import decode
from attnscope.errors import InputError
from attnscope.models.readings import Examples
from attnscope.schema.manifest import Manifest
from attnscope.schema.planes import WINDOW
from attnscope.schema.preprocess import IMAGENET, Preprocess, per_channel

type Change = dict[str, Any]
"""Fields of a `Preprocess`."""
SMALLEST, LARGEST = 28, 518
COARSE_SIZES = (32, 48, 64, 96, 128, 160, 224, 299)
COMMON_SIZES = (
    28, 32, 48, 64, 80, 96, 100, 112, 120, 128, 144, 150, 160, 176, 180, 192, 200, 224, 227, 240, 250, 256, 260, 288,
    299, 300, 320, 380, 384, 400, 448, 480, 512, 518,
)  # fmt: skip
USUAL_NORMALISATIONS = (IMAGENET, ((0.5,) * 3, (0.5,) * 3), ((0.0,) * 3, (1.0,) * 3))
RARE_NORMALISATIONS = (
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),  # CLIP
    ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),  # CIFAR-10, as most scripts have it
    ((0.5,) * 3, (0.25,) * 3),
    ((0.449,) * 3, (0.226,) * 3),  # ImageNet's, in grey
    ((0.1307,) * 3, (0.3081,) * 3),  # MNIST
    ((0.0,) * 3, (1 / 255,) * 3),  # values left at 0..255
)
FILTERS = ("bilinear", "bicubic", "opencv", "nearest", "lanczos", "opencv-cubic", "opencv-area")
MOST_FOR_STATISTICS = 2000
WHITES = (255.0, 1023.0, 4095.0, 16383.0, 65535.0)
REFLECTANCE = (0.0, 10_000.0)
"""How satellites' bands are scaled."""
CT_WINDOWS = ((-160.0, 240.0), (0.0, 80.0), (-1350.0, 150.0), (-1000.0, 400.0), (-1000.0, 1000.0), (-1024.0, 3071.0))
"""In Hounsfield units: soft tissue, brain, lung, and three wide ranges."""
AIR = -800


@dataclass(frozen=True)
class Traits:
    """What the images are like. A reading that would change none of them need not be tried."""

    size: tuple[int, int] | None
    """Height and width, where all share them."""
    is_square: bool
    is_colour: bool
    is_deep: bool
    has_alpha: bool
    is_turned: bool

    @classmethod
    def of(cls, examples: Examples) -> "Traits":
        images = [examples.planes(row) for row in range(len(examples))]
        sizes = {planes[0].size[::-1] for planes in images}
        thumbnails = (np.asarray(planes[0].resize((16, 16))) for planes in images if planes[0].mode != "F")
        return cls(
            size=next(iter(sizes)) if len(sizes) == 1 else None,
            is_square=all(height == width for height, width in sizes),
            is_colour=any(len(planes) == 3 for planes in images)
            or any(np.ptp(x[..., :3], 2).max() > 2 for x in thumbnails),
            is_deep=any(planes[0].mode == "F" for planes in images),
            has_alpha=any(
                planes[0].mode == "RGBA" and np.asarray(planes[0].getchannel("A")).min() < 255 for planes in images
            ),
            is_turned=any(_is_turned(sample.path) for sample in examples.manifest),
        )

    def idle_settings(self) -> set[str]:
        """Those that would change none of the images."""
        matters = {
            "channels": self.is_colour,
            "levels": self.is_deep,
            "transparency": self.has_alpha,
            "orientation": self.is_turned,
        }
        return {name for name, does in matters.items() if not does}


def _is_turned(path: str) -> bool:
    with suppress(Exception):
        return decode.orientation_of(path) != 1
    return False


def rarity(read: Preprocess, start: Preprocess, traits: Traits) -> float:
    """How much lower, in logarithms, the loss must be under `read` to make up for its being unusual."""
    height, width = read.size
    is_usual_size = read.size in (start.size, traits.size) or (height == width and height in COARSE_SIZES)
    is_common_size = height in COMMON_SIZES and width in COMMON_SIZES
    costs = {
        "size": 0.0 if is_usual_size else (0.06 if height == width else 0.12) if is_common_size else 0.3,
        "crop": 0.02 if read.crop in (1.0, 0.875) else 0.1 if round(height / read.crop) - height == 32 else 0.2,
        "interpolation": 0.0
        if read.interpolation == "bilinear"
        else 0.17
        if read.interpolation in FILTERS[:3]
        else 0.3,
        "channels": 0.1 if read.gray or read.bgr else 0.0,
        "levels": 0.1 if read.levels == "minmax" else 0.0,
        "normalisation": 0.05 if (read.mean, read.std) in USUAL_NORMALISATIONS else 0.17,
    }
    return sum(0.02 + costs.get(name, 0.0) for name in read.differences(start))


def _statistics(read: Preprocess, pixels: Iterable[np.ndarray]) -> tuple[Change, Change]:
    """With the deviation of all pixels, and with the mean of each image's own. Scripts use both."""
    moments = np.array([[x.mean((1, 2), np.float64), x.std((1, 2), np.float64)] for x in pixels])
    means, deviations = moments[:, 0, :: -1 if read.bgr else 1], moments[:, 1, :: -1 if read.bgr else 1]
    overall, own = np.sqrt((deviations**2).mean(0) + means.var(0)), deviations.mean(0)
    first, second = (
        {"mean": tuple(means.mean(0).round(4).tolist()), "std": tuple(x.round(4).clip(1e-4).tolist())}
        for x in (overall, own)
    )
    return first, second


def exact_statistics(read: Preprocess, manifest: Manifest) -> tuple[Change, Change]:
    """The training images' own mean and deviation, from far more of them than the examples."""

    def pixels() -> Iterator[np.ndarray]:
        for sample in manifest.samples[:: len(manifest) // MOST_FOR_STATISTICS + 1]:
            with suppress(InputError):
                yield read.pixels(decode.read(Path(sample.path), read.upright))

    return _statistics(read, pixels())


def is_listed(read: Preprocess) -> bool:
    """Whether its normalisation is one of the known ones, and not the images' own."""
    known = (*USUAL_NORMALISATIONS, *RARE_NORMALISATIONS)
    return any(read.mean == per_channel(mean, len(read.mean)) for mean, _ in known)


def normalisations(read: Preprocess, examples: Examples, with_rare: bool) -> Iterator[Change]:
    for mean, std in (*USUAL_NORMALISATIONS, *(RARE_NORMALISATIONS if with_rare else ())):
        yield {"mean": per_channel(mean, len(read.mean)), "std": per_channel(std, len(read.mean))}
    if with_rare:
        small = replace(read, size=(64, 64), squash=True, crop=1.0, interpolation="nearest")
        yield from _statistics(read, (small.pixels(examples.planes(row)) for row in range(len(examples))))


def channels(read: Preprocess, traits: Traits) -> Iterator[Change]:
    if traits.is_colour and len(read.mean) == 3:
        yield from ({"gray": gray, "bgr": bgr} for gray, bgr in ((False, False), (True, False), (False, True)))


def levels(read: Preprocess, examples: Examples, traits: Traits) -> Iterator[Change]:
    if traits.is_deep:
        yield from ({"levels": (0.0, white)} for white in WHITES)
        planes = [x for row in range(len(examples)) for x in examples.planes(row) if x.mode == "F"]
        extremes = np.array([plane.getextrema() for plane in planes])
        yield from [{"levels": (float(extremes.min()), float(extremes.max()))}] if np.ptp(extremes) else []
        yield from [{"levels": "window"}] if any(plane.info.get(WINDOW) for plane in planes) else []
        yield from ({"levels": window} for window in CT_WINDOWS if extremes.min() < AIR)
        yield from [{"levels": REFLECTANCE}] if len(examples.planes(0)) > 3 else []
        yield {"levels": "minmax"}


def file_options(traits: Traits) -> Iterator[Change]:
    yield from ({"upright": upright} for upright in (True, False) if traits.is_turned)
    yield from ({"on_white": on_white} for on_white in (True, False) if traits.has_alpha)


def filters() -> Iterator[Change]:
    yield from ({"interpolation": name} for name in FILTERS)


def coarse_sizes(traits: Traits) -> Iterator[Change]:
    sizes = [(side, side) for side in COARSE_SIZES]
    sizes += [traits.size] if traits.size and SMALLEST <= min(traits.size) <= max(traits.size) <= LARGEST else []
    yield from ({"size": size} for size in sizes)


def _near(side: int, reach: float) -> list[int]:
    return [other for other in COMMON_SIZES if side / reach <= other <= side * reach]


def nearby_sizes(read: Preprocess) -> Iterator[Change]:
    yield from ({"size": (side, side)} for side in _near(round(float(np.prod(read.size)) ** 0.5), 1.35))


def framings(read: Preprocess, traits: Traits) -> Iterator[Change]:
    """Squashed or cropped, and how much is kept."""
    side = read.size[0]
    for squash in (read.squash,) if traits.is_square else (True, False):
        yield from ({"squash": squash, "crop": crop} for crop in (1.0, 0.875, side / (side + 32)))
    yield from ({"crop": crop} for crop in (0.9, 0.95, side / (side + 16), side / (side + 8)))


def crops_at_the_same_scale(read: Preprocess) -> Iterator[Change]:
    """A model that saw a crop of a larger image does nearly as well on all of that image, and the other way round."""
    if read.size[0] == read.size[1]:
        resized = round(read.size[0] / read.crop)
        yield from (
            {"size": (side, side), "crop": side / resized}
            for side in _near(resized, 2)
            if side <= resized and side % 16 == 0
        )
        larger = (other for other in _near(read.size[0], 1.35) if other > read.size[0] and other % 16 == 0)
        yield from ({"crop": read.size[0] / other} for other in larger)


def oblong_sizes(read: Preprocess, traits: Traits) -> Iterator[Change]:
    if not traits.is_square:
        height, width = read.size
        sides = [[x for x in _near(side, 1.7) if x % 32 == 0 or x % 50 == 0] for side in read.size]
        yield from ({"size": (other, width), "squash": True} for other in sides[0])
        yield from ({"size": (height, other), "squash": True} for other in sides[1])


def exact_sizes(read: Preprocess) -> Iterator[Change]:
    """A model that has memorised its images tells its size to the pixel."""
    height, width = read.size
    for step in (1, 2, 4, 7):
        for sign in (step, -step):
            if min(height, width) + sign >= SMALLEST and max(height, width) + sign <= LARGEST:
                yield {"size": (height + sign, width + sign)}
