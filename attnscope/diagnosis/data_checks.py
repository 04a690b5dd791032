"""Faults of the images and their labels. A new one is a function here, named in CHECKS."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from attnscope.auditing import duplicates, findings
from attnscope.auditing.thumbnails import SIDE
from attnscope.diagnosis.checks import Check
from attnscope.diagnosis.evidence import Evidence, showing
from attnscope.intervals import wilson
from attnscope.schema.findings import Finding
from attnscope.schema.manifest import HELD_OUT
from attnscope.schema.predictions import Predictions
from attnscope.tasks.classification import MultiClass

LEAKED, COPIED = 0.02, 0.02
MOST_PROBES = {"train": 4000, "held out": 1000}
ACCURATE, OVERCONFIDENT, SURE = 0.7, 0.15, 0.9
KNOWN = 0.65
"""A class's recall must be shown to reach this, or a miss says nothing of the label."""
RARE = 1 / 3
"""A class with less than this share of another's images is easily taken for that one."""
OF_IMAGES, OF_ERRORS = 0.02, 2 / 3
"""Every model is sure of a few hard cases. Suspects are reported from either of these shares."""
STEPS = 8
"""At most this many earlier steps are read."""
SHOWN = 20


def _audited(name: str, least: float, evidence: Evidence) -> Finding | None:
    """The audit's finding of that name, if its value is at `least` that."""
    found = next((x for x in evidence.audit.findings if x.name == name), None) if evidence.audit else None
    return replace(found, threshold=max(found.threshold, least)) if found and found.value >= least else None


@lru_cache(maxsize=2)
def _shots(signatures: bytes) -> list[list[int]]:
    """The sets of rows that show one thing. They are cached, since every step of a run has the same images."""
    return findings.sets_of(
        duplicates.search(np.frombuffer(signatures, np.uint8).reshape(-1, SIDE, SIDE)).shots.tolist()
    )


def _leaks_among_probes(evidence: Evidence) -> Finding | None:
    """Before a run ends, and in runs that have no audit, only the images with maps can be compared."""
    captures = evidence.captures["train"], evidence.main
    theirs, ours = (np.arange(0, len(x), len(x) // n + 1) for x, n in zip(captures, MOST_PROBES.values(), strict=True))
    signatures = np.concatenate(
        [x.arrays["signatures"][rows] for x, rows in zip(captures, (theirs, ours), strict=True)]
    )
    sets = (rows for rows in _shots(signatures.tobytes()) if rows[0] < len(theirs))
    pairs = [(theirs[rows[0]], ours[row - len(theirs)]) for rows in sets for row in rows if row >= len(theirs)]
    if len(pairs) < max(LEAKED * len(ours), 2):
        return None
    train, held_out = (showing(x, rows) for x, rows in zip(captures, np.array(pairs[:SHOWN]).T, strict=True))
    message = (
        f"{len(pairs)} of {len(ours)} held-out images have a near-duplicate in training, which hides overfitting. "
        "Only images with maps were compared."
    )
    shown = tuple(map(" = ".join, zip(held_out["evidence"], train["evidence"], strict=True)))
    ids = tuple(dict.fromkeys(held_out["images"] + train["images"]))
    # Among so few images, look-alikes pass for shots more easily. The audit at the run's end settles it.
    share = len(pairs) / len(ours)
    return Finding("near_duplicates", message, share, LEAKED, findings.AGAINST_LEAKS, shown, ids, is_urgent=False)


def leaks(evidence: Evidence) -> Finding | None:
    if evidence.audit is None:
        return _leaks_among_probes(evidence) if evidence.has_held_out and "train" in evidence.captures else None
    found = _audited("near_duplicates", LEAKED, evidence)
    held_out = sum(evidence.audit.splits.get(split, 0) for split in HELD_OUT)
    return found if found and round(found.value * held_out) >= 2 else None


def _margins(task: MultiClass, logits: np.ndarray, labels: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """[image]: the probability of its label minus that of its rival class."""
    chances, rows = task.strength(logits), np.arange(len(labels))
    return chances[rows, labels] - chances[rows, rivals]


def _mean_margins(evidence: Evidence, task: MultiClass, last: Predictions, rows: np.ndarray) -> np.ndarray:
    """[len(rows)]: the margin against today's answer, over the steps that scored the image, past the first third."""
    positions = np.asarray(last.arrays["positions"])[rows]
    labels, rivals = last.labels[rows], last.predicted[rows]
    totals, counts = _margins(task, np.asarray(last.logits)[rows], labels, rivals), np.ones(len(rows))
    steps = evidence.steps[evidence.is_trained]
    steps = steps[len(steps) // 3 : -1]
    for step in steps[:: len(steps) // STEPS + 1].tolist():
        if earlier := evidence.predictions_at(step, last.split):
            _, ours, theirs = np.intersect1d(positions, np.asarray(earlier.arrays["positions"]), return_indices=True)
            margins = _margins(task, np.asarray(earlier.logits)[theirs], labels[ours], rivals[ours])
            totals[ours] += np.nan_to_num(margins)
            counts[ours] += 1
    return totals / counts


def _telling_misses(found: Predictions, known: list[int], sizes: Counter[int]) -> np.ndarray:
    """The rows that the model gets wrong, though it knows their class and that is no rare one beside its answer."""
    rows = np.flatnonzero((np.asarray(found.metrics["correct"]) == 0) & np.isin(found.labels, known))
    pairs = zip(found.labels[rows].tolist(), found.predicted[rows].tolist(), strict=True)
    return rows[np.array([answer >= 0 and sizes[label] >= RARE * sizes[answer] for label, answer in pairs], bool)]


def suspect_labels(evidence: Evidence) -> list[tuple[float, Predictions, int]]:
    """The margin, split and row of each image whose label may be wrong, the surest first.

    A model that is right on most held-out images, and not overconfident there, stays sure of another class.
    """
    main = evidence.predictions.get(evidence.split)
    if not main or not isinstance(task := main.task, MultiClass):
        return []
    if (
        not (accuracy := main.score().mean) >= ACCURATE
        or np.mean(main.metrics["confidence"]) - accuracy > OVERCONFIDENT
    ):
        return []
    known = [n for n, (hits, count) in task.recalls(main.answers).items() if wilson(hits / count, count)[0] >= KNOWN]
    counts = evidence.info.class_counts.get("train", {})
    sizes = Counter({n: counts.get(task.class_name(n), 0) for n in range(task.class_count)})
    sizes = sizes if sizes.total() else Counter((evidence.train or main).labels.tolist())
    suspects: list[tuple[float, Predictions, int]] = []
    stands_out = False
    for found in evidence.predictions.values():
        if len(rows := _telling_misses(found, known, sizes)):
            margins = _mean_margins(evidence, task, found, rows)
            is_suspect = margins <= 1 - 2 * SURE
            suspects += [(x, found, row) for x, row in zip(margins[is_suspect], rows[is_suspect], strict=True)]
            errors = np.sum(np.asarray(found.metrics["correct"]) == 0)
            enough = min(OF_IMAGES * np.isin(found.labels, known).sum(), OF_ERRORS * errors)
            stands_out |= bool(is_suspect.sum() >= enough)
    return sorted(suspects, key=lambda suspect: suspect[0]) if stands_out else []


def wrong_labels(evidence: Evidence) -> Finding | None:
    if not (suspects := suspect_labels(evidence)):
        return None
    shown = suspects[:SHOWN]
    lines = tuple(f"{x.image_name(int(row))}: looks like {x.task.in_words(x.predicted[row])}" for _, x, row in shown)
    ids = tuple(name for _, x, row in shown for name in showing(x, np.array([row]))["images"])
    message = f"Labels that may be wrong, since the model is sure of another class, the surest first: {len(suspects)}."
    step = "Look at each before you change it. Hard cases with the right label are listed too."
    return Finding("wrong_labels", message, len(suspects), 1, step, lines, ids, is_urgent=False)


CHECKS: tuple[Check, ...] = (
    leaks,
    partial(_audited, "split_groups", 0),
    partial(_audited, "copies_across_groups", 0),
    partial(_audited, "conflicting_labels", 0),
    partial(_audited, "give_away", 0),
    partial(_audited, "duplicates", COPIED),
    partial(_audited, "not_audited", 0),
    wrong_labels,
)
"""In the order in which their findings are listed."""
