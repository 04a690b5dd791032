"""Which runs' scores against regions can stand side by side, and on which images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from attnscope.data import matching, pictures
from attnscope.metrics.regions import RegionScores
from attnscope.schema.capture import Capture
from attnscope.schema.manifest import Region

FEWEST_SHARED = 5
MOST_MASKS, SIDE = 256, 16
SAME_OVERLAP = 0.8
"""Of two runs' pictures of one region, which rounding at other input sizes keeps below 1."""


@dataclass(frozen=True)
class ScoredRun:
    name: str
    capture: Capture
    scores: RegionScores
    regions: Mapping[str, Region | None]
    """By image id, where the run keeps a manifest."""

    def region(self, image_id: str) -> Region | None:
        """With the path of its mask in one spelling."""
        found = self.regions.get(image_id)
        return replace(found, mask=str(Path(found.mask).absolute())) if found and found.mask else found


def _explained(capture: Capture) -> set[str]:
    """Which classes the maps may have been asked for. For a model that is always right, both."""
    if capture.labels.dtype.kind != "i":
        return {"predicted"}
    targets = np.asarray(capture.arrays["targets"])
    kinds = {"predicted": capture.arrays["predicted"], "true": capture.labels}
    return {kind for kind, classes in kinds.items() if np.array_equal(targets, classes)} or {str(np.unique(targets))}


def _coarse_masks(capture: Capture, rows: np.ndarray) -> np.ndarray:
    """[image, cell]"""
    masks = map(pictures.decode, capture.arrays["masks"][rows.tolist()])
    return np.array([np.array(x.convert("F").resize((SIDE, SIDE), Image.Resampling.BOX)).ravel() for x in masks])


def _have_same_regions(first: ScoredRun, second: ScoredRun, pairs: np.ndarray) -> bool:
    """By the pictures that the runs keep or, where they crop differently, by what their manifests list."""
    ours, theirs = pairs[:: len(pairs) // MOST_MASKS + 1].T
    masks = _coarse_masks(first.capture, ours), _coarse_masks(second.capture, theirs)
    if np.mean(np.minimum(*masks).sum(1) / np.maximum(*masks).sum(1)) >= SAME_OVERLAP:
        return True
    reading, other = (run.capture.info.preprocess for run in (first, second))
    if not {"resize", "crop", "orientation"} & {*reading.differences(other)} and (
        reading.squash or reading.size[0] * other.size[1] == reading.size[1] * other.size[0]
    ):
        return False
    ids = np.array(first.capture.ids)[ours].tolist()
    return all(first.region(key) and first.region(key) == second.region(key) for key in ids)


def _shared(first: ScoredRun, second: ScoredRun) -> dict[int, int] | str:
    """By row of `first`, the row in `second` of each image that both scored. Or why the scores do not compare."""
    for run in (first, second):
        if run.scores.method == "rollout":
            return f"{run.name} has no class map, only {run.scores.method}"
    if not _explained(first.capture) & _explained(second.capture):
        return "their maps explain different classes (see --target)"
    pairs = matching.shared_rows(
        first.capture, second.capture, matching.are_one_data_set(first.capture, second.capture)
    )
    here, there = pairs.T
    are_scored = first.scores.is_scored[here] & second.scores.is_scored[there]
    pairs = pairs[are_scored]
    if len(pairs) < FEWEST_SHARED:
        return f"it takes {FEWEST_SHARED} images with a region and a map in both, and they have {len(pairs)}"
    return dict(pairs.tolist()) if _have_same_regions(first, second, pairs) else "their regions differ"


def side_by_side(runs: Sequence[ScoredRun]) -> tuple[dict[str, RegionScores], list[str]]:
    """By name, the scores of the most runs that compare, on the same images in one order. Then why others do not."""
    best: dict[str, RegionScores] = {}
    reasons: list[str] = []
    for first in runs:
        rows = {first.name: {row: row for row in range(len(first.capture))}}
        common, refusals = set(rows[first.name]), []
        for other in (run for run in runs if run is not first):
            shared = _shared(first, other)
            if not isinstance(shared, str) and len(common & shared.keys()) < FEWEST_SHARED:
                shared = "too few of their images are in the other runs too"
            if isinstance(shared, str):
                refusals.append(f"{first.name} and {other.name} are not compared on the regions: {shared}.")
            else:
                rows[other.name], common = shared, common & shared.keys()
        if len(rows) > max(len(best), 1):
            kept, reasons = [run for run in runs if run.name in rows], refusals
            best = {x.name: x.scores.take(np.array([rows[x.name][row] for row in sorted(common)])) for x in kept}
        elif first is runs[0]:
            reasons = refusals
        if len(best) == len(runs):
            break
    return best, reasons
