"""Which runs are made. Fixed before any of them was."""

import random
from dataclasses import dataclass

from benchmarks.verdicts.problems import PROBLEMS

BATCH, RECORDED_STEPS = 32, 10
FROM_SCRATCH, FINE_TUNINGS = 6, 12
PRETRAINED = ("resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "efficientnet_b0.ra_in1k")


@dataclass(frozen=True)
class Setting:
    name: str
    problem: str
    model: str
    side: int
    train_images: int
    held_out_images: int
    steps: int
    rate: float
    augment: bool

    @property
    def is_pretrained(self):
        return self.model in PRETRAINED


def _dealt(draw, count, *columns):
    """`count` rows, in which each column has its values about equally often, in random order."""
    return zip(*(draw.sample((values * count)[:count], count) for values in columns), strict=True)


def _sizes(problem, is_small):
    """Training and held-out images."""
    if problem.startswith("cells"):
        return (200, 200) if is_small else (1000, 400)
    return (250, 250) if is_small else (6000, 1000)


def settings():
    found = []
    for problem in PROBLEMS:
        models, steps, rates = ("resnet_mini", "vit_mini", "hybrid_mini"), (600, 100, 300), (1e-3, 3e-4, 3e-3)
        rows = _dealt(random.Random(problem), FROM_SCRATCH, models, (False, False, True), steps, rates, (True, False))
        for number, (model, is_small, *rest) in enumerate(rows):
            found.append(Setting(f"{problem}-{number}", problem, model, 32, *_sizes(problem, is_small), *rest))
    columns = (tuple(PROBLEMS), PRETRAINED, (False, False, True), (60, 150), (3e-4, 1e-4), (True, False))
    for number, (problem, model, is_small, *rest) in enumerate(_dealt(random.Random(0), FINE_TUNINGS, *columns)):
        found.append(Setting(f"{problem}-tuned-{number}", problem, model, 64, *_sizes(problem, is_small), *rest))
    return found
