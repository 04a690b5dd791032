"""Which classes and images the search for cues takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from attnscope.engine.inputs import feed
from attnscope.engine.inputs.source import LoadedImage, Source
from attnscope.reliance.examples import Examples, PixelScale
from attnscope.schema.predictions import Predictions

MOST_CLASSES = 20
IMAGES, PER_CLASS = 256, (16, 64)
"""Of each side, shared among the classes within these bounds."""


@dataclass(frozen=True)
class Chosen:
    present: list[int]
    """Every class that the images have."""
    labels: list[int]
    """Those that were taken."""
    known: Examples
    """Where cues are sought."""
    held_out: Examples
    """Where they are tested."""
    scale: PixelScale


def _rows(predictions: Predictions, among: np.ndarray, labels: list[int]) -> np.ndarray:
    """Some of each class, and of those that lack it, in the order of `among`."""
    membership, most = (
        predictions.task.membership(predictions.labels[among]),
        np.clip(IMAGES // len(labels), *PER_CLASS),
    )
    is_taken = np.zeros(len(among), bool)
    for side in (1, 0):
        for label in labels:
            is_side = membership[:, label] == side
            is_taken[np.flatnonzero(is_side & ~is_taken)[: max(most - (is_side & is_taken).sum(), 0)]] = True
    return among[is_taken]


def _loaded(source: Source, predictions: Predictions, rows: np.ndarray) -> tuple[list[LoadedImage], np.ndarray]:
    """Those of the predictions' `rows` that can still be read, and their labels.

    Of copies only one is taken: in an oversampled class they would pass for a mark that recurs.
    """
    positions = np.asarray(predictions.arrays["positions"])[rows].tolist()
    attempts = feed.load_all(replace(source, keeps_pictures=True), sorted(positions))
    images = {row: x for row, at in zip(rows, positions, strict=True) if isinstance(x := attempts[at], LoadedImage)}
    distinct = list({hash(x.values.cpu().numpy().tobytes()): row for row, x in images.items()}.values())
    return [images[row] for row in distinct], predictions.labels[distinct]


def choose(sources: Mapping[str, Source], predictions: Mapping[str, Predictions]) -> Chosen:
    """With only one split, each side takes half of it. Of many classes, those that the model knows best are taken."""
    tested = next(iter(sources))
    sought = "train" if "train" in predictions and predictions["train"].counted.any() else tested
    task, recalls = predictions[tested].task, predictions[tested].task.recalls(predictions[tested].answers)
    labels = sorted(sorted(recalls, key=lambda n: -recalls[n][0] / (recalls[n][1] + 2))[:MOST_CLASSES])
    sides = []
    for half, split in enumerate((sought, tested)):
        among = np.random.default_rng(0).permutation(np.flatnonzero(predictions[split].counted))
        among = among[half::2] if sought == tested else among
        sides.append(_loaded(sources[split], predictions[split], _rows(predictions[split], among, labels)))
    scale = PixelScale.of(sides[0][0] + sides[1][0], sources[tested].preprocess, sources[tested].needs_preprocessing)
    known, held_out = (Examples.of(*side, task, scale) for side in sides)
    return Chosen(sorted(recalls), labels, known, held_out, scale)
