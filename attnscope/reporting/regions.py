"""The scores against regions, as a table by class and a remark on the images that they leave out."""

import numpy as np

from attnscope.drawing.series import SPLIT_NAMES
from attnscope.metrics.regions import MAX_AREA, RegionScores
from attnscope.schema.capture import Capture

MOST_CLASSES = 40


def _row(name: str, scores: RegionScores) -> list[str]:
    counted = f"{scores.is_scored.sum():,} of {len(scores.areas):,}"
    if not scores.is_scored.any():
        return [name, counted, "–", "–", "–"]
    return [name, counted, f"{scores.area():.1%}", f"{scores.share():z.2f}", f"{scores.peak():z.2f}"]


def table(capture: Capture) -> tuple[list[str], list[list[str]]] | None:
    """Of more than MOST_CLASSES classes, those with the lowest share."""
    if (scores := RegionScores.of(capture)) is None:
        return None
    targets = np.array(capture.class_names)
    names = np.unique(targets).tolist() if capture.labels.dtype.kind == "i" else []
    classes = {name or "(no class)": scores.take(targets == name) for name in names} if len(names) > 1 else {}
    heading = "Class"
    if len(classes) > MOST_CLASSES:
        lowest = sorted(classes, key=lambda name: np.nan_to_num(classes[name].share().mean, nan=2))[:MOST_CLASSES]
        heading = f"The lowest {MOST_CLASSES} of {len(classes):,} classes"
        classes = {name: classes[name] for name in lowest}
    columns = [f"{part} above chance ({scores.method})" for part in ("Share", "Peak")]
    rows = [_row(name, part) for name, part in (*classes.items(), ("All images", scores))]
    return [heading, "Images scored", "Region's area", *columns], rows


def remarks(capture: Capture) -> list[str]:
    if (scores := RegionScores.of(capture)) is None:
        return []
    left_out = {
        "with no region in what the model sees": ~scores.has_region,
        "with an empty map": scores.has_region & np.isnan(scores.areas),
        f"whose region covers over {MAX_AREA:.0%}": scores.areas > MAX_AREA,
    }
    kind = f"{SPLIT_NAMES.get(capture.split, capture.split)} images".removeprefix("all ")
    line = (
        "Above chance, 0 is a map that ignores the regions and 1 is one that is all on them. Scored: "
        f"{scores.is_scored.sum():,} of the {len(capture):,} {kind} with maps."
    )
    if counts := [f"{rows.sum():,} {cause}" for cause, rows in left_out.items() if rows.any()]:
        line += f" Left out: {'; '.join(counts)}."
    if scores.method == "rollout":
        line += f" There is no class map here, so these are of {scores.method}."
    return [line]
