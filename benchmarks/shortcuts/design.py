"""Which models are trained. The rules were set on the cues and problems of `development`."""

from dataclasses import dataclass
from itertools import cycle

from benchmarks.shortcuts import cues, problems

SMALL = ("resnet_mini", "vit_mini", "hybrid_mini")
PRETRAINED = ("resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


@dataclass(frozen=True)
class Setting:
    part: str
    problem: str
    model: str
    side: int
    cue: str = ""
    share: float = 0.0
    """Of a cued class's images that have the cue."""
    cued: int = 1
    """So many of the first classes have it."""

    @property
    def name(self):
        model = self.model.split("_p")[0].split(".")[0]
        return f"{self.problem}-{model}-{self.cue or 'honest'}-{self.share:.1f}-{self.side}"

    @property
    def is_pretrained(self):
        return self.model in PRETRAINED


def development():
    models, shares = cycle((*SMALL, SMALL[0], *PRETRAINED, SMALL[2])), cycle((1.0, 0.8, 1.0, 0.5))
    hosts = cycle(("pets", "tops", "diseases", "tiles", "cells"))
    for cue in cues.DEVELOPMENT:
        yield from (Setting("development", next(hosts), next(models), 64, cue.__name__, next(shares)) for _ in range(3))
    yield from (Setting("development", "objects", SMALL[0], 32, cue, 1.0, cued=5) for cue in ("tag", "darker"))
    for problem in problems.DEVELOPMENT:
        yield from (Setting("development", problem.__name__, next(models), 48) for _ in range(2))


def test():
    models = cycle((*SMALL, SMALL[0], SMALL[1], SMALL[0], PRETRAINED[0], *SMALL, SMALL[0], SMALL[1], PRETRAINED[1]))
    shares = cycle((1.0, 0.8, 1.0, 0.6, 1.0, 0.9, 1.0, 0.4, 1.0, 0.8, 1.0, 0.2, 1.0, 0.9, 1.0, 0.7, 1.0))
    hosts = cycle(("hooves", "coats", "leaf_spot", "worn_cells", "pond", "sevens", "hooves"))
    for cue in cues.KINDS:
        yield from (Setting("test", next(hosts), next(models), 48, cue, next(shares)) for _ in range(3))
    for problem in problems.TEST:
        yield from (Setting("test", problem.__name__, model, 48) for model in SMALL[:2])
    yield from (Setting("test", *pair, 48) for pair in zip(("leaf_spot", "coats"), PRETRAINED, strict=True))
    yield from (Setting("test", problem, SMALL[2], 56) for problem in ("parts", "tiles", "tile_defects"))
    yield Setting("test", "parts", SMALL[0], 56)


def settings():
    return [*development(), *test()]
