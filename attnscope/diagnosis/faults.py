"""Faults that pass for overfitting, or hide it. A new one is a function here and an entry in CHECKS."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from attnscope.diagnosis.evidence import Evidence, image_names
from attnscope.images.similarity import SIDE, near_duplicates
from attnscope.metrics.intervals import mean_interval
from attnscope.metrics.stability import unit
from attnscope.records import Finding

LEAKED = 0.02
UNIFORM, TWINS = 0.999, 0.999
BORDER, ON_MASK = 1.5, 1.25
FLATTERY = 0.10
WRONG_LABEL = 0.90
IMAGES_MIX = "Images in a batch attend to each other, so each prediction depends on the rest of its batch."
AGAINST_MIXING = "Fix the model: most often nn.TransformerEncoderLayer or nn.MultiheadAttention lacks batch_first=True."


def _is_untrained(evidence: Evidence) -> bool:
    return evidence.info.get("kind") == "training" and len(evidence.steps) == 1 and evidence.steps[0] <= 0


@lru_cache(maxsize=2)
def _duplicates(*signatures: bytes) -> np.ndarray:
    """Kept, since every step of a run has the same images."""
    held_out, train = (np.frombuffer(data, np.uint8).reshape(-1, SIDE, SIDE) for data in signatures)
    return near_duplicates(held_out, train, most=1)


def leaks(evidence: Evidence) -> Finding | None:
    train, held_out = evidence.train, evidence.held_out
    if not train or not held_out:
        return None
    if "leak_count" in evidence.info:  # `train` has compared every image
        count, among = evidence.info["leak_count"], evidence.info["splits"][evidence.split]
        shown = tuple(f"{Path(a).name} = {Path(b).name}" for a, b in evidence.info["leaks"][:10])
    else:
        rows = [np.arange(len(c))[:: len(c) // most + 1] for c, most in ((held_out, 1000), (train, 8000))]
        pairs = _duplicates(
            *(c.arrays["signatures"][r].tobytes() for c, r in zip((held_out, train), rows, strict=True))
        )
        count, among = len(pairs), len(rows[0])
        names = (image_names(c, r[side]) for c, r, side in zip((held_out, train), rows, pairs.T, strict=True))
        shown = tuple(f"{a} = {b}" for a, b in zip(*names, strict=True))
    if count < max(LEAKED * among, 2):
        return None
    message = f"{count} of {among} held-out images have a near-duplicate in training, which hides overfitting."
    step = "Keep all shots of one object in one split. attnscope train does so for a folder with no split."
    return Finding("near_duplicates", message, count / among, LEAKED, step, shown)


def normalisation(evidence: Evidence) -> Finding | None:
    ranges = {split: values[:2] for split, values in evidence.info.get("inputs", {}).items()}
    raw = [split for split, (low, high) in ranges.items() if low >= 0 and high <= 1]
    expected = evidence.info["preprocess"]
    step = "Scale to 0..1, then apply one Normalize to both splits"
    if (highest := max((high for _, high in ranges.values()), default=0)) > 20:
        return Finding(
            "not_normalised", f"Input values reach {highest:.0f}: they look like raw pixels.", highest, 20, step + "."
        )
    if raw and (lowest := min(low for low, _ in ranges.values())) < -0.5:
        return Finding(
            "not_normalised", f"Only one split is normalised; {raw[0]} lies in 0..1.", lowest, -0.5, step + "."
        )
    if raw and evidence.info["choices"]["normalisation"].startswith("published") and any(expected["mean"]):
        message = "The input lies in 0..1, and this architecture is published for normalised input."
        return Finding(
            "not_normalised", message, ranges[raw[0]][0], 0, f"{step}: mean {expected['mean']}, std {expected['std']}."
        )
    return None


def mixing(evidence: Evidence) -> Finding | None:
    return Finding("images_mix", IMAGES_MIX, 1, 0, AGAINST_MIXING) if evidence.info.get("images_mix") else None


def dead_heads(evidence: Evidence) -> Finding | None:
    """Uniform on every image, in a layer whose other heads have learned something."""
    dead = []
    for name, layer in evidence.main.layers.items():
        scatter = layer.scatter[:64]
        if scatter.mean(0).min() < 0.95:
            dead += [f"{name} head {head}" for head in np.flatnonzero(scatter.min(0) > UNIFORM)]
    step = "They only average the image. If many do, lower the weight decay or use a smaller model."
    message = f"Heads that attend uniformly on every image: {len(dead)}."
    return Finding("dead_heads", message, len(dead), 1, step, tuple(dead)) if dead else None


def duplicate_heads(evidence: Evidence) -> Finding | None:
    twins = []
    for name, layer in evidence.main.layers.items():
        if layer.maps is not None:
            maps, entropy = layer.maps[:16], layer.entropy[:16]
            units = unit(maps.reshape(-1, *maps.shape[2:])).reshape(*maps.shape[:2], -1)
            alike = (units @ units.transpose(0, 2, 1)).min(0) > TWINS
            alike &= np.abs(entropy[:, :, None] - entropy[:, None]).max(0) < 1e-3
            alike &= layer.collapse[:16].mean(0) < 0.9  # heads that collapsed on one token are named as such
            twins += [f"{name} heads {a} and {b}" for a, b in np.argwhere(np.triu(alike, 1))]
    step = "Check that the heads are initialised apart, or use fewer."
    message = f"Pairs of heads that draw the same map on every image: {len(twins)}."
    return Finding("duplicate_heads", message, len(twins), 1, step, tuple(twins)) if twins else None


def border(evidence: Evidence) -> Finding | None:
    method = next(iter(evidence.main.maps), "")
    values = np.asarray(evidence.main.metrics.get(f"{method}.border", []))
    if _is_untrained(evidence) or not (ratio := mean_interval(values)).low > BORDER:
        return None
    message = f"The image's border gets {ratio.mean:.1f} times its share of the {method} map."
    step = "Look for frames, labels or padding that give the class away, and crop them off."
    return Finding("on_border", message, ratio.mean, BORDER, step, image_names(evidence.main, np.argsort(-values), 5))


def background(evidence: Evidence) -> Finding | None:
    method, metrics = next(iter(evidence.main.maps), ""), evidence.main.metrics
    if _is_untrained(evidence) or f"{method}.mask_share" not in metrics:
        return None
    share, area = (np.asarray(metrics[f"{method}.mask_{name}"]) for name in ("share", "area"))
    inside, chance = mean_interval(share), mean_interval(area)
    if inside.images < 10 or inside.mean >= ON_MASK * chance.mean or chance.mean > 0.5:
        return None
    message = f"{inside.mean:.1%} of the {method} map is on the masks, which cover {chance.mean:.1%} of the image."
    step = "Check with --method gradcam and --faithfulness. If they agree, the model uses the background: crop closer."
    names = image_names(evidence.main, np.argsort(share / area), 5)
    return Finding("on_background", message, inside.mean / chance.mean, ON_MASK, step, names)


def majority(evidence: Evidence) -> Finding | None:
    capture = evidence.main
    correct, groups = np.asarray(capture.metrics.get("correct", np.nan)), np.array(capture.groups)
    if not np.isfinite(correct).any() or _is_untrained(evidence):
        return None
    present = Counter(groups[np.isfinite(correct)].tolist())
    counts = {
        name: evidence.info.get("class_counts", {}).get(evidence.split, {}).get(name, n) for name, n in present.items()
    }
    recall = {name: float(np.nanmean(correct[groups == name])) for name in counts}
    plain, balanced = (np.average(list(recall.values()), weights=list(counts.values())), np.mean(list(recall.values())))
    largest = max(counts, key=counts.__getitem__)
    if plain - balanced < FLATTERY or counts[largest] < 0.5 * sum(counts.values()):
        return None
    message = (
        f"'{largest}' is {counts[largest] / sum(counts.values()):.0%} of the images and flatters accuracy: "
        f"{plain:.0%} overall, {balanced:.0%} with every class weighed alike."
    )
    weakest = tuple(f"{name}: {recall[name]:.0%} right" for name in sorted(recall, key=recall.__getitem__)[:5])
    step = "Judge by balanced accuracy, and sample or weigh the rare classes more."
    return Finding("majority_class", message, float(plain - balanced), FLATTERY, step, weakest)


def wrong_labels(evidence: Evidence) -> Finding | None:
    """A model that is right on most held-out images, and not overconfident there, is sure of another class."""
    metrics = evidence.main.metrics
    accuracy = mean_interval(np.asarray(metrics.get("correct", []))).mean
    if not accuracy >= 0.75 or np.mean(metrics["confidence"]) - accuracy > 0.15:
        return None
    suspects = []
    for capture in evidence.captures.values():
        rows = np.flatnonzero((capture.metrics["correct"] == 0) & (capture.metrics["confidence"] >= WRONG_LABEL))
        rows = rows[np.argsort(-capture.metrics["loss"][rows])]
        said = (capture.class_name(index) for index in capture.arrays["predicted"][rows])
        suspects += [
            f"{name}: looks like {other}"
            for name, other in zip(image_names(capture, rows, len(rows)), said, strict=True)
        ]
    message = f"Images that the model puts in another class, at least {WRONG_LABEL:.0%} sure: {len(suspects)}."
    step = "Look at them: each is a wrong label or a hard case."
    return Finding("wrong_labels", message, len(suspects), 1, step, tuple(suspects[:20])) if suspects else None


def augmented_probes(evidence: Evidence) -> Finding | None:
    if not (splits := evidence.info.get("augmented")):
        return None
    message = (
        f"The {splits[0]} data set augments its images in a way that could not be turned off, which biases the gap."
    )
    return Finding("augmented_probes", message, 1, 0, "Give the Recorder the same images without augmentation.")


CHECKS: tuple[Callable[[Evidence], Finding | None], ...] = (
    mixing, normalisation, leaks, augmented_probes, majority, wrong_labels, dead_heads, duplicate_heads, border,
    background,
)  # fmt: skip
