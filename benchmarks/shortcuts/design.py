"""Which models are trained. The rules were set on all but the third test."""

from dataclasses import dataclass
from itertools import cycle

from benchmarks.shortcuts import cues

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
    models = cycle(SMALL)
    for cue in cues.DEVELOPMENT:
        for problem, side, share in (("pets", 48, 1.0), ("pets", 32, 0.5), ("tops", 32, 1.0)):
            yield Setting("development", problem, next(models), side, cue.__name__, share)
        next(models)
    for problem, side in (("outdoors", 32), ("wardrobe", 32), ("tops", 32), ("pits", 48), ("scratches", 48)):
        yield from (Setting("development", problem, model, side) for model in SMALL[:2])
    for problem, side in (("trousers", 32), ("shoes", 32), ("pits", 64), ("specks", 64), ("scratches", 64)):
        yield Setting("development", problem, SMALL[2], side)
    for problem, side in (("trousers", 32), ("specks", 64)):
        yield Setting("development", problem, SMALL[0], side)
    yield Setting("development", "pets", SMALL[0], 64, "ticks", 1.0)
    for cue, model in zip(("tag", "crosses", "darker"), cycle(PRETRAINED), strict=False):
        yield Setting("development", "pets", model, 64, cue, 1.0)


def first_test():
    models = cycle((*SMALL, SMALL[0], *PRETRAINED, SMALL[2]))
    shares = cycle((1.0, 0.6, 1.0, 0.8, 0.4, 1.0, 0.8, 1.0, 0.2, 1.0, 0.6))
    for cue in cues.FIRST_TEST:
        for problem in ("diseases", "tiles", "cells", "beans", "diseases"):
            yield Setting("first", problem, next(models), 64, cue.__name__, next(shares))
    for problem in ("beans", "tiles", "tile_defects", "cells", "parts"):
        yield from (Setting("first", problem, model, 64) for model in (*SMALL, *PRETRAINED))


def second_test():
    models = cycle((*SMALL, PRETRAINED[0], SMALL[0], SMALL[2], PRETRAINED[1]))
    shares = cycle((1.0, 0.8, 1.0, 0.5, 1.0, 0.7, 1.0, 0.2, 1.0))
    for cue in cues.SECOND_TEST:
        for problem in ("vehicles", "diseases", "tiles", "cells"):
            yield Setting("second", problem, next(models), 64, cue.__name__, next(shares))
    for problem in ("vehicles", "wildlife", "digits", "diseases"):
        yield from (Setting("second", problem, model, 48) for model in (*SMALL[:2], PRETRAINED[0]))
    for problem in ("tiles", "tile_defects", "cells", "parts"):
        yield from (Setting("second", problem, model, 80) for model in (SMALL[0], PRETRAINED[0]))


def third_test():
    models = cycle((*SMALL, SMALL[0], SMALL[2], PRETRAINED[0], SMALL[0], PRETRAINED[1]))
    shares = cycle((1.0, 0.8, 1.0, 0.6, 1.0))
    for cue in cues.THIRD_TEST:
        for problem in ("transport", "rust", "tiles", "cells"):
            yield Setting("third", problem, next(models), 64, cue.__name__, next(shares))
    for problem in ("transport", "rust", "accessories", "other_digits", "tiles", "tile_defects", "cells", "parts"):
        yield from (Setting("third", problem, model, 56) for model in (SMALL[0], SMALL[2]))
    yield from (Setting("third", problem, PRETRAINED[0], 56) for problem in ("transport", "rust", "tiles", "parts"))


def shared():
    for cue, cued in (("tag", 5), ("watermark", 3), ("darker", 5)):
        yield Setting("development", "objects", SMALL[0], 32, cue, 1.0, cued)
    yield Setting("development", "objects", SMALL[0], 32)


def settings():
    return [*development(), *shared(), *first_test(), *second_test(), *third_test()]
