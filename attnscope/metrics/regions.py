"""How much of a map lies on the images' regions, corrected for chance: 0 is chance, and 1 is all of it."""

from dataclasses import dataclass

import numpy as np

from attnscope.intervals import Estimate, finite_mean, mean_interval
from attnscope.schema.capture import Capture

MAX_AREA = 0.9
"""A larger region leaves too little background: one miss would outweigh ten hits."""


def corrected(scores: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """NaN for a region past MAX_AREA."""
    return (scores - areas) / np.where(areas <= MAX_AREA, 1 - areas, np.nan)


@dataclass(frozen=True)
class RegionScores:
    """One map against the regions. Each array is [image], and not yet corrected."""

    method: str
    shares: np.ndarray
    peaks: np.ndarray
    areas: np.ndarray
    """NaN where an image has no region, or its map is empty."""
    has_region: np.ndarray

    @classmethod
    def of(cls, capture: Capture) -> "RegionScores | None":
        """Of the capture's best class map. Runs of every format version hold what this needs."""
        method, metrics = capture.primary_method, capture.metrics
        if method is None or f"{method}.mask_share" not in metrics:
            return None
        shares, peaks, areas = (np.asarray(metrics[f"{method}.mask_{x}"], float) for x in ("share", "peak", "area"))
        return cls(method, shares, peaks, areas, np.asarray(metrics.get("has_region", np.isfinite(areas))) > 0)

    def take(self, rows: np.ndarray) -> "RegionScores":
        return RegionScores(self.method, self.shares[rows], self.peaks[rows], self.areas[rows], self.has_region[rows])

    @property
    def is_scored(self) -> np.ndarray:
        return self.areas <= MAX_AREA

    def area(self) -> float:
        return float(finite_mean(self.areas[self.is_scored]))

    def share(self) -> Estimate:
        return mean_interval(corrected(self.shares, self.areas))

    def peak(self) -> Estimate:
        """The interval is at least as wide as Wilson's for the hits. A bootstrap would be sure of 0 hits in 5."""
        found, hits = mean_interval(corrected(self.peaks, self.areas)), mean_interval(self.peaks[self.is_scored])
        if found.images < 2:
            return found
        low, high = (found.mean + (end - hits.mean) / (1 - self.area()) for end in (hits.low, hits.high))
        return found._replace(low=min(found.low, low), high=min(max(found.high, high), 1.0))
