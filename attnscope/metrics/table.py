"""The per-image table. A new metric is added here, with its explanation."""

import numpy as np

from attnscope.data import pictures, similarity
from attnscope.intervals import finite_mean
from attnscope.metrics import maps, regions, stability
from attnscope.schema.capture import HEAD_METRICS, Capture
from attnscope.schema.image_table import Arrays, under
from attnscope.tasks import Task

EXPLANATIONS = {
    "correct": "Share of labelled images that the model gets right.",
    "accuracy": "The share that the model gets right, with every class weighed alike.",
    "r2": "The share of the labels' variance that the model explains: 1 is perfect, 0 is their mean.",
    "error": "The absolute error, in the labels' own unit.",
    "probe_loss": "The loss on the probes alone.",
    "images": "How many images the score and the loss rest on.",
    "loss": "Cross-entropy, or the squared error of values, in evaluation mode, with no smoothing or augmentation.",
    "confidence": "Probability of the predicted class. For a segmentation, its share of the pixels.",
    "entropy": "How widely a query spreads its attention, in nats.",
    "scatter": "1 means that every query looks everywhere.",
    "collapse": "1 means that every query looks at the same token.",
    "selectivity": "1 means that each query looks at a place of its own.",
    "distance": "How far attention reaches, as a share of the image's side.",
    "locality": "1 means that each patch looks only at itself; 0 that near patches get no more than far ones.",
    "prefix_share": "Attention that goes to class and register tokens.",
    "sink": "Attention that goes to the one most-attended token.",
    "max_logit": "The largest score before the softmax.",
    "spread": "Entropy of the map: 1 is flat, 0 is one cell.",
    "concentration": "Share of the map in its strongest tenth of the image; a flat map has 0.1.",
    "border": "Share of the map on the outermost cells, as a multiple of a flat map's.",
    "empty": "Share of maps with no positive part. They are left out of other means.",
    "view_stability": "1 means the same map after a flip, shift, brightening or noise; 0 is chance.",
    "neighbour_stability": "1 means the same map on the most similar other image; 0 is chance.",
    "mask_share": "Share of the map on the mask. The rest is on the background.",
    "mask_peak": "How often the map's peak is on the mask.",
    "mask_area": "The mask's share of the image: what a map scores by chance.",
    "mask_share_above_chance": "Share of the map on the region: 0 is chance, 1 is all of it.",
    "mask_peak_above_chance": "How often the map's peak is on the region: 0 is chance, 1 is always.",
    "has_region": "Share of images with a region in what the model sees.",
    "deletion": "Mean probability as the strongest cells are removed first; lower is better.",
    "insertion": "Mean probability as the strongest cells are put back first; higher is better.",
}


def explain(metric: str) -> str:
    """Metrics of a map are named METHOD.METRIC."""
    return EXPLANATIONS.get(metric.rpartition(".")[2], "")


def title(metric: str) -> str:
    method, _, name = metric.rpartition(".")
    words = {"correct": "accuracy", "accuracy": "balanced accuracy", "r2": "R²"}.get(name, name.replace("_", " "))
    return words.capitalize() + (f" ({method})" if method else "")


def headline(capture: Capture) -> list[str]:
    """The few metrics that a summary shows, of those that have a value."""
    of_maps = ("concentration", "view_stability", "neighbour_stability")
    names = ["correct", "error", "confidence", "scatter", "collapse", "selectivity", "locality"]
    names += [f"{method}.{name}" for name in of_maps for method in capture.maps]
    scored = [method for method in capture.maps if method == capture.primary_method or method != "rollout"]
    names += [f"{method}.{name}" for name in ("mask_share", "mask_peak") for method in scored]
    names += [f"{capture.primary_method}.mask_area"]
    names += [f"{method}.empty" for method in capture.maps if np.any(capture.metrics[f"{method}.empty"])]
    return [name for name in names if np.isfinite(capture.metrics.get(name, np.nan)).any()]


def per_image(arrays: Arrays, layers: list[str], task: Task) -> Arrays:
    """What can be said of each image without the others."""
    found = task.per_image(arrays["logits"], arrays["labels"]) if "logits" in arrays else {}
    table = {}
    for name in HEAD_METRICS if layers else ():
        heads = [arrays[f"layers/{layer}/{name}"] for layer in layers]
        if name == "max_logit":
            table[name] = np.fmax.reduce(np.concatenate(heads, 1), 1)
        else:
            table[name] = finite_mean(np.stack([values.mean(1) for values in heads]), 0)
    masks = [pictures.decode(data) if data else None for data in arrays.get("masks", ())]
    if masks:
        table["has_region"] = np.array([mask is not None and mask.getbbox() is not None for mask in masks])
    for method, heat in under(arrays, "maps").items():
        table[f"{method}.empty"] = ~(heat.sum((1, 2)) > 0)
        for measure in (maps.spread, maps.concentration, maps.border):
            table[f"{method}.{measure.__name__}"] = measure(heat)
        if masks:
            scores = [maps.against_mask(h, m) if m else (np.nan,) * 3 for h, m in zip(heat, masks, strict=True)]
            share, peak, area = np.array(scores, np.float32).T
            table[f"{method}.mask_area"] = area
            for name, values in (("mask_share", share), ("mask_peak", peak)):
                table[f"{method}.{name}"] = values
                table[f"{method}.{name}_above_chance"] = regions.corrected(values, area)
    return found | {f"metrics/{name}": values.astype(np.float32) for name, values in table.items()}


def across_images(arrays: Arrays, neighbours: np.ndarray | None = None) -> Arrays:
    """What needs the whole set: each image's neighbour, unless those are given, and how well their maps agree."""
    found = {"neighbours": similarity.neighbours(arrays["signatures"]) if neighbours is None else neighbours}
    for method, heat in under(arrays, "maps").items():
        values = stability.across_neighbours(np.asarray(heat), found["neighbours"])
        found[f"metrics/{method}.neighbour_stability"] = values.astype(np.float32)
    return found
