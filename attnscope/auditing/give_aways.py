"""Simple properties of an image or its file that tell its class. A new one is a row in PROPERTIES."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from attnscope.auditing.thumbnails import SIDE, Thumbnail
from attnscope.data.decode import FORMATS
from attnscope.intervals import wilson
from attnscope.schema.audit import GiveAway

BINS = 24
FEWEST = 10
"""A class needs this many unrelated images, and so do the other classes together."""
OF_FILES, OF_CONTENT = 0.9, 0.95
"""The balanced accuracy that is reported. Real classes often differ somewhat in what they show."""
DOUBT = 0.1
"""The lower end of the accuracy's 95% interval may lie this far below those."""


class Property(NamedTuple):
    measure: Callable[[Thumbnail], float]
    threshold: float
    names: Sequence[str] = ()
    """What the values stand for, where they are no quantity."""


def _level(image: Thumbnail, pixels: np.ndarray) -> float:
    return image.black + int(pixels.sum()) / pixels.size * (image.white - image.black) / 255


def _contrast(image: Thumbnail) -> float:
    return float(image.pixels.std()) * (image.white - image.black) / 255


def _corners(image: Thumbnail) -> float:
    return _level(image, image.pixels[:: SIDE - 1, :: SIDE - 1])


def _format(image: Thumbnail) -> float:
    return FORMATS.index(image.file_format) if image.file_format in FORMATS else np.nan


PROPERTIES = {
    "width": Property(lambda x: x.width, OF_FILES),
    "height": Property(lambda x: x.height, OF_FILES),
    "aspect ratio": Property(lambda x: x.width / x.height, OF_FILES),
    "file format": Property(_format, OF_FILES, FORMATS),
    "JPEG quantisation": Property(lambda x: x.jpeg_step, OF_FILES),
    "colour": Property(lambda x: x.tint != 0, OF_FILES, ("grey", "in colour")),
    "bytes per pixel": Property(lambda x: x.file_bytes / (x.width * x.height), OF_CONTENT),
    "brightness": Property(lambda x: _level(x, x.pixels), OF_CONTENT),
    "contrast": Property(_contrast, OF_CONTENT),
    "corner brightness": Property(_corners, OF_CONTENT),
}


def _bins(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """[image]: its bin. Each class has an equal say in where the edges lie, so that a rare one gets bins too."""
    distinct, bins = np.unique(values, return_inverse=True)
    if len(distinct) <= BINS:
        return bins
    weights = np.bincount(bins, 1 / np.bincount(classes)[classes])
    count = min(BINS, max(len(values) // 5, 4))
    return ((weights.cumsum() - weights / 2) / weights.sum() * count).astype(int)[bins]


def _accuracies(bins: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[class] twice: the leave-one-out balanced accuracy against the rest, and its lower bound.

    The rule says yes in the bins that hold a larger share of the class than of the rest.
    """
    inside = np.zeros((classes.max() + 1, bins.max() + 1))
    np.add.at(inside, (classes, bins), 1)
    outside = inside.sum(0) - inside
    ours, theirs = inside.sum(1, keepdims=True), outside.sum(1, keepdims=True).clip(1)
    recall = (inside * ((inside - 1) / ours > outside / theirs)).sum(1, keepdims=True) / ours
    specificity = (outside * ((outside - 1) / theirs >= inside / ours)).sum(1, keepdims=True) / theirs
    return (recall + specificity)[:, 0] / 2, (wilson(recall, ours)[0] + wilson(specificity, theirs)[0])[:, 0] / 2


def _usual(values: np.ndarray, names: Sequence[str]) -> str:
    if not len(known := values[np.isfinite(values)]) or len(known) < len(values) / 2:
        return "none"
    if names:
        return names[Counter(known.astype(int).tolist()).most_common(1)[0][0]]
    ends = np.quantile(known, [0.05, 0.95], method="nearest")
    return " to ".join(dict.fromkeys(f"{x:.0f}" if abs(x) >= 100 else f"{x:.3g}" for x in ends))


def find(thumbnails: Sequence[Thumbnail], labels: Sequence[str]) -> list[GiveAway]:
    """The strongest first.

    Args:
        thumbnails: Of labelled images, no two of which are copies.
        labels: Their classes.
    """
    counts = Counter(labels)
    tested = {x: n for n, x in enumerate(sorted(x for x, n in counts.items() if FEWEST <= n <= len(labels) - FEWEST))}
    if not tested:
        return []
    classes, found = np.array([tested.get(label, len(tested)) for label in labels]), []
    for name, (measure, threshold, names) in PROPERTIES.items():
        values = np.array([measure(thumbnail) for thumbnail in thumbnails], float)
        for label, accuracy, low in zip(tested, *_accuracies(_bins(values, classes), classes), strict=False):
            if accuracy >= threshold and low >= threshold - DOUBT:
                sides = values[classes == tested[label]], values[classes != tested[label]]
                found.append(GiveAway(name, label, float(accuracy), *(_usual(side, names) for side in sides)))
    return sorted(found, key=lambda x: -round(x.accuracy, 2))
