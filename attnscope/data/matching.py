"""Which images two runs share."""

from collections import defaultdict

import numpy as np

from attnscope.data import similarity
from attnscope.schema.capture import Capture
from attnscope.schema.image_table import ImageTable

MOST_THUMBNAILS = 256


def _by_key(first: list[str] | list[int], second: list[str] | list[int]) -> np.ndarray:
    """[pair, 2]. A key that stands twice on both sides gives two pairs."""
    rows: dict[object, list[int]] = defaultdict(list)
    for row, key in reversed(list(enumerate(second))):
        rows[key].append(row)
    pairs = [(row, rows[key].pop()) for row, key in enumerate(first) if key != "" and rows[key]]
    return np.array(pairs, int).reshape(-1, 2)


def _by_position(first: ImageTable, second: ImageTable) -> np.ndarray:
    return _by_key(first.arrays["positions"].tolist(), second.arrays["positions"].tolist())


def are_one_data_set(first: Capture, second: Capture) -> bool:
    """Whether two splits hold the same images in the same order, by their length and their thumbnails.

    This is for images whose ids cannot tell: tensors that were resized before attnscope saw them, and old runs.
    """
    lengths = {capture.info.splits.get(capture.split) for capture in (first, second)}
    has_file_ids = all(capture.files and all(capture.ids) for capture in (first, second))
    if has_file_ids or len(lengths) > 1 or not len(pairs := _by_position(first, second)):
        return False
    ours, theirs = pairs[:: len(pairs) // MOST_THUMBNAILS + 1].T
    scores = similarity.correlations(first.arrays["signatures"][ours], second.arrays["signatures"][theirs])
    own, shortfall = scores.diagonal(), scores.max(1) - scores.diagonal()
    return bool(np.median(own) > 0.8 and shortfall.max() < 0.1 and np.mean(shortfall < 1e-3) >= 0.9)


def shared_rows(first: ImageTable, second: ImageTable, is_one_data_set: bool = False) -> np.ndarray:
    """[pair, 2]: the rows of `first` and of `second` that are the same image."""
    return _by_position(first, second) if is_one_data_set else _by_key(first.ids, second.ids)
