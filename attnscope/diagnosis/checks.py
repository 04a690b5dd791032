"""Faults that pass for overfitting, or hide it. A new one is a function here under `@check`."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from attnscope.diagnosis import remedies
from attnscope.diagnosis.evidence import Evidence, showing, showing_heads
from attnscope.intervals import mean_interval
from attnscope.metrics.stability import unit
from attnscope.schema.findings import Finding
from attnscope.schema.run_info import SettingSource
from attnscope.tasks.classification import UNKNOWN, MultiClass
from attnscope.tasks.task import Answers

UNIFORM, TWINS = 0.999, 0.999
BORDER, ON_MASK = 1.5, 1.25
FLATTERY = 0.10
IMAGES_MIX = "Images in a batch attend to each other, so each prediction depends on the rest of its batch."
AGAINST_MIXING = "Fix the model: most often nn.TransformerEncoderLayer or nn.MultiheadAttention lacks batch_first=True."


type Check = Callable[[Evidence], Finding | None]
CHECKS: list[Check] = []
"""In the order in which their findings are listed."""


def check(function: Check) -> Check:
    CHECKS.append(function)
    return function


@check
def mixing(evidence: Evidence) -> Finding | None:
    return Finding("images_mix", IMAGES_MIX, 1, 0, AGAINST_MIXING) if evidence.info.images_mix else None


@check
def missing_classes(evidence: Evidence) -> Finding | None:
    if not (train := evidence.train) or not (held_out := evidence.held_out) or train.is_sample or held_out.is_sample:
        return None
    task = train.task
    ours, theirs = (task.recalls(Answers(x.labels, x.predicted)).keys() - {UNKNOWN} for x in (train, held_out))
    lines = [f"{task.class_name(n)}: no {'held-out' if n in ours else 'training'} image" for n in sorted(ours ^ theirs)]
    message = f"Classes that only one split has, and that are left out of every score: {len(lines)}."
    step = "Put images of each class in both splits."
    return Finding("missing_classes", message, len(lines), 1, step, tuple(lines[:20])) if lines else None


@check
def normalisation(evidence: Evidence) -> Finding | None:
    inputs, expected = evidence.info.inputs, evidence.info.preprocess
    raw = [split for split, values in inputs.items() if values.low >= 0 and values.high <= 1]
    step = "Scale to 0..1, then apply one Normalize to both splits"
    if (highest := max((values.high for values in inputs.values()), default=0)) > 20:
        message = f"Input values reach {highest:.0f}: they look like raw pixels."
        return Finding("not_normalised", message, highest, 20, f"{step}.")
    if raw and (lowest := min(values.low for values in inputs.values())) < -0.5:
        message = f"Only one split is normalised; {raw[0]} lies in 0..1."
        return Finding("not_normalised", message, lowest, -0.5, f"{step}.")
    if raw and evidence.info.choices["normalisation"].source == SettingSource.PUBLISHED and any(expected.mean):
        message = "The input lies in 0..1, and this architecture is published for normalised input."
        step += f": mean {list(expected.mean)}, std {list(expected.std)}."
        return Finding("not_normalised", message, inputs[raw[0]].low, 0, step)
    return None


@check
def dead_heads(evidence: Evidence) -> Finding | None:
    """Uniform on every image, in a layer whose other heads have learned something."""
    dead = []
    for name, layer in evidence.main.layers.items():
        scatter = layer.scatter[:64]
        if scatter.mean(0).min() < 0.95:
            dead += [(name, int(head)) for head in np.flatnonzero(scatter.min(0) > UNIFORM)]
    step = "They only average the image. If many do, lower the weight decay or use a smaller model."
    message = f"Heads that attend uniformly on every image: {len(dead)}."
    return Finding("dead_heads", message, len(dead), 1, step, **showing_heads(dead)) if dead else None


@check
def duplicate_heads(evidence: Evidence) -> Finding | None:
    twins = []
    for name, layer in evidence.main.layers.items():
        if layer.maps is not None:
            maps, entropy = layer.maps[:16], layer.entropy[:16]
            units = unit(maps.reshape(-1, *maps.shape[2:])).reshape(*maps.shape[:2], -1)
            alike = (units @ units.transpose(0, 2, 1)).min(0) > TWINS
            alike &= np.abs(entropy[:, :, None] - entropy[:, None]).max(0) < 1e-3
            alike &= layer.collapse[:16].mean(0) < 0.9  # heads that collapsed on one token are named as such
            twins += [(name, a, b) for a, b in np.argwhere(np.triu(alike, 1)).tolist()]
    step = "Check that the heads are initialised apart, or use fewer."
    message = f"Pairs of heads that draw the same map on every image: {len(twins)}."
    pairs = tuple(f"{name} heads {a} and {b}" for name, a, b in twins)
    heads = tuple(dict.fromkeys((name, head) for name, *pair in twins for head in pair))
    return Finding("duplicate_heads", message, len(twins), 1, step, pairs, heads=heads) if twins else None


@check
def border(evidence: Evidence) -> Finding | None:
    method = evidence.main.primary_method
    values = np.asarray(evidence.main.metrics.get(f"{method}.border", []))
    if evidence.is_untrained or not (ratio := mean_interval(values)).low > BORDER:
        return None
    message = f"The image's border gets {ratio.mean:.1f} times its share of the {method} map."
    step = "Look for frames, labels or padding that give the class away, and crop them off."
    shown = showing(evidence.main, np.argsort(-values)[:5])
    return Finding("on_border", message, ratio.mean, BORDER, step, **shown, is_urgent=False)


@check
def background(evidence: Evidence) -> Finding | None:
    method, metrics = evidence.main.primary_method, evidence.main.metrics
    if evidence.is_untrained or f"{method}.mask_share" not in metrics:
        return None
    share, area = (np.asarray(metrics[f"{method}.mask_{name}"]) for name in ("share", "area"))
    inside, chance = mean_interval(share), mean_interval(area)
    if inside.images < 10 or inside.mean >= ON_MASK * chance.mean or chance.mean > 0.5:
        return None
    message = f"{inside.mean:.1%} of the {method} map is on the regions, which cover {chance.mean:.1%} of the image."
    step = "Check the map with --faithfulness. If it beats a random order, the model uses the background: crop closer."
    shown = showing(evidence.main, np.argsort(share / area)[:5])
    return Finding("on_background", message, inside.mean / chance.mean, ON_MASK, step, **shown, is_urgent=False)


@check
def majority(evidence: Evidence) -> Finding | None:
    predictions = evidence.predictions.get(evidence.split)
    if (
        not predictions
        or not isinstance(predictions.task, MultiClass)
        or not predictions.counted.any()
        or evidence.is_untrained
    ):
        return None
    labels, predicted = predictions.answers
    recall = {predictions.task.in_words(x): float(np.mean(predicted[labels == x] == x)) for x in np.unique(labels)}
    counts: dict[str, int] = Counter(map(predictions.task.in_words, labels))
    if predictions.is_sample and counts.keys() <= (whole := evidence.info.class_counts.get(evidence.split, {})).keys():
        counts = {name: whole[name] for name in counts}
    plain = np.average(list(recall.values()), weights=[counts[name] for name in recall])
    balanced, largest = np.mean(list(recall.values())), max(counts, key=counts.__getitem__)
    if plain - balanced < FLATTERY or counts[largest] < 0.5 * sum(counts.values()):
        return None
    message = (
        f"'{largest}' is {counts[largest] / sum(counts.values()):.0%} of the images and flatters accuracy: "
        f"{plain:.0%} overall, {balanced:.0%} with every class weighed alike."
    )
    weakest = tuple(f"{name}: {recall[name]:.0%} right" for name in sorted(recall, key=recall.__getitem__)[:5])
    step = "Judge by balanced accuracy, and sample or weigh the rare classes more."
    remedy = remedies.class_balance(evidence)
    return Finding(
        "majority_class", message, float(plain - balanced), FLATTERY, step, weakest, (), remedy, is_urgent=False
    )


@check
def augmented_probes(evidence: Evidence) -> Finding | None:
    if not (splits := evidence.info.augmented):
        return None
    message = (
        f"The {splits[0]} data set augments its images in a way that could not be turned off, which biases the gap."
    )
    return Finding("augmented_probes", message, 1, 0, "Give the Recorder the same images without augmentation.")
