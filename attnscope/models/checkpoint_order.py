"""The order of one training's checkpoints: by what they state and their names hold, and tested on their weights."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from attnscope.errors import ModelError, some
from attnscope.models.state_dicts import Weights

NAMED_EPOCHS = (
    re.compile(r"(?<![a-z\d.])(\d+)epochs?(?![a-z\d])"),
    re.compile(r"(?<![a-z])(?:epoch|ep|(?<!\d)e)[ _=.-]?(\d+)(?!\.?\d)"),
    re.compile(r"(?<![\d.])(\d+)[ _-]?(?:epochs?|ep)(?![a-z])"),
)
"""As in 12epoch_64acc, epoch_12 and 12_epochs."""
NAMED_STEP = re.compile(r"(?<![a-z])(?:step|iter|iteration|checkpoint|ckpt)[ _=.-]?(\d+)")
OF_A_TRAINING = re.compile(r"(?<![a-z])(?:k?fold|seed|trial|run|version|split)[ _=.-]?(\d+)")
NO_COUNTERS = re.compile(r"\d+\.\d+|\de-\d+|(?:acc|accuracy|loss|auc|f1|score|lr)[ _=-]?[\d.]+")
VALUES_PER_TENSOR = 256
TURNS_BACK, EQUALLY_FAR = 0.9, 0.85
"""Ratios of distances between weights: below which a course has turned back, and above which there is none."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    name: str
    """Its path within the folder."""
    epoch: int | None
    step: int | None
    sample: np.ndarray
    """From `weight_sample`."""

    def is_copy_of(self, other: "Checkpoint") -> bool:
        return np.array_equal(self.sample, other.sample, equal_nan=True)

    def distance(self, other: "Checkpoint") -> float:
        """NaN between two architectures."""
        return float(np.linalg.norm(self.sample - other.sample)) if len(self.sample) == len(other.sample) else np.nan


def weight_sample(weights: Weights) -> np.ndarray:
    """Some values of each matrix and kernel, at unit length, since weight decay shrinks what training has grown."""
    spread = (x.flatten()[:: (x.numel() // VALUES_PER_TENSOR) | 1] for x in weights.values() if x.ndim >= 2)
    parts = [values.detach().double().numpy() for values in spread]
    with np.errstate(invalid="ignore"):
        return np.concatenate([part / (np.linalg.norm(part) or 1) for part in parts])


def _named(pattern: re.Pattern[str], checkpoint: Checkpoint) -> int | None:
    return int(found[1]) if (found := pattern.search(checkpoint.name.lower())) else None


def _varying_numbers(read: list[Checkpoint]) -> list[int | None]:
    """The one whole number in which the names differ, as in resnet18_5.pt and resnet18_10.pt."""
    numbers = [list(map(int, re.findall(r"\d+", NO_COUNTERS.sub(" ", x.name.lower())))) for x in read]
    width = max(map(len, numbers))
    varying = [n for n in range(width) if len({row[n] for row in numbers if len(row) == width}) > 1]
    return [row[varying[0]] if len(varying) == 1 and len(row) == width else None for row in numbers]


def _objection(ordered: list[Checkpoint], is_labelled: bool) -> str:
    """Why weights cannot have come from one training in this order. A bare number must prove more than an epoch."""
    for first, second, third in zip(ordered, ordered[1:], ordered[2:], strict=False):
        if first.distance(third) < TURNS_BACK * max(first.distance(second), second.distance(third)):
            return f"the weights of {first.name}, {second.name} and {third.name} do not follow each other in that order"
    distances = [first.distance(second) for first, second in combinations(ordered, 2)]
    if len(ordered) > 2 and not is_labelled and min(distances) > EQUALLY_FAR * max(distances):
        return f"the weights of {some([x.name for x in ordered], 3)} are all as far apart as those of several trainings"
    return ""


def _tested(read: list[Checkpoint], numbers: list[int | None], is_labelled: bool) -> tuple[dict[int, Checkpoint], str]:
    """The checkpoints by their numbers, and what speaks against those."""
    by_number = defaultdict(list)
    for checkpoint, number in zip(read, numbers, strict=True):
        if number is not None:
            by_number[number].append(checkpoint)
    ordered = {number: by_number[number][0] for number in sorted(by_number)}
    if clash := next((same for same in by_number.values() if not all(map(same[0].is_copy_of, same))), None):
        return ordered, f"{some([x.name for x in clash])} are of one epoch and differ, so of several trainings"
    return ordered, _objection(list(ordered.values()), is_labelled)


def _with_later_ones(ordered: dict[int, Checkpoint], read: list[Checkpoint]) -> dict[int, Checkpoint]:
    """One with no number, such as final.pt, comes last if its weights have gone on from the last one's."""
    first, last = ordered[min(ordered)], ordered[max(ordered)]
    for checkpoint in sorted(read, key=first.distance):
        is_nearest = checkpoint.distance(last) <= min(map(checkpoint.distance, ordered.values()))
        if len(ordered) > 1 and is_nearest and checkpoint.distance(first) > last.distance(first):
            ordered, last = ordered | {max(ordered) + 1: checkpoint}, checkpoint
    return ordered


def in_order(read: list[Checkpoint]) -> dict[int, Checkpoint]:
    """By epoch, or else by step. Of the numberings that the weights bear out, the one that places most wins."""
    if len(trainings := {_named(OF_A_TRAINING, x): x.name for x in read if _named(OF_A_TRAINING, x) is not None}) > 1:
        raise ModelError(f"{some(list(trainings.values()))} are of several trainings. Give the checkpoints of one.")
    labelled = (
        [x.epoch for x in read],
        *([_named(pattern, x) for x in read] for pattern in NAMED_EPOCHS),
        [x.step for x in read],
        [_named(NAMED_STEP, x) for x in read],
    )
    tested = [*(_tested(read, numbers, True) for numbers in labelled), _tested(read, _varying_numbers(read), False)]
    best, objection = max(tested, key=lambda pair: (len(pair[0]), not pair[1]))
    if objection or not best:
        cause = objection or f"neither {some([x.name for x in read])} nor their names tell an epoch"
        raise ModelError(f"{cause}. Give one of them, or those of one training, named epoch1.pt, epoch2.pt and so on.")
    return _with_later_ones(best, [x for x in read if x not in best.values()])
