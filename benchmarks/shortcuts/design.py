"""Which models are trained. The rules were set on the cues and problems of all parts but `test`."""

from dataclasses import dataclass
from itertools import cycle, islice

from benchmarks.shortcuts import cues, held_out_cues, held_out_problems, problems
from benchmarks.shortcuts.blind import cues as blind_cues
from benchmarks.shortcuts.blind import problems as blind_problems
from benchmarks.shortcuts.final import cues as final_cues
from benchmarks.shortcuts.final import problems as final_problems
from benchmarks.shortcuts.fresh import cues as fresh_cues
from benchmarks.shortcuts.fresh import problems as fresh_problems

SMALL = ("resnet_mini", "vit_mini", "hybrid_mini")
PRETRAINED = ("resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")
MODEL_MIX = (*SMALL, SMALL[0], SMALL[1], SMALL[0], PRETRAINED[0], *SMALL, SMALL[0], SMALL[1], PRETRAINED[1])
_BY_KIND = (held_out_cues.BY_KIND, blind_cues.BY_KIND, fresh_cues.BY_KIND, final_cues.BY_KIND)
_WITH_KINDS = [(cue, kind) for x in _BY_KIND for kind, group in x.items() for cue in group]
CUES = cues.CUES | {cue.__name__: cue for cue, _ in _WITH_KINDS}
KINDS = {cue.__name__: kind for cue, kind in _WITH_KINDS}
PROBLEMS = problems.PROBLEMS | held_out_problems.PROBLEMS | blind_problems.PROBLEMS | fresh_problems.PROBLEMS
PROBLEMS |= final_problems.PROBLEMS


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


def _first_round():
    models, shares = cycle((*SMALL, SMALL[0], *PRETRAINED, SMALL[2])), cycle((1.0, 0.8, 1.0, 0.5))
    hosts = cycle(("pets", "tops", "diseases", "tiles", "cells"))
    for cue in cues.FIRST_ROUND:
        yield from (Setting("development", next(hosts), next(models), 64, cue.__name__, next(shares)) for _ in range(3))
    yield from (Setting("development", "objects", SMALL[0], 32, cue, 1.0, cued=5) for cue in ("tag", "darker"))
    for problem in problems.FIRST_ROUND:
        yield from (Setting("development", problem.__name__, next(models), 48) for _ in range(2))


def _second_round():
    models = cycle(MODEL_MIX)
    shares = cycle((1.0, 0.8, 1.0, 0.6, 1.0, 0.9, 1.0, 0.4, 1.0, 0.8, 1.0, 0.2, 1.0, 0.9, 1.0, 0.7, 1.0))
    hosts = cycle(("hooves", "coats", "leaf_spot", "worn_cells", "pond", "sevens", "hooves"))
    for cue in cues.SECOND_ROUND:
        yield from (Setting("development", next(hosts), next(models), 48, cue.__name__, next(shares)) for _ in range(3))
    for problem in problems.SECOND_ROUND:
        yield from (Setting("development", problem.__name__, model, 48) for model in SMALL[:2])
    yield from (Setting("development", *pair, 48) for pair in zip(("leaf_spot", "coats"), PRETRAINED, strict=True))
    yield from (Setting("development", problem, SMALL[2], 56) for problem in ("parts", "tiles", "tile_defects"))
    yield Setting("development", "parts", SMALL[0], 56)


def development():
    return [*_first_round(), *_second_round()]


def _top_up():
    """More of the kinds on which too few models cheated. They were added before any verdict was seen."""
    models, hosts = cycle((SMALL[0], SMALL[2], SMALL[0], PRETRAINED[1], SMALL[2])), cycle(held_out_problems.HARDEST)
    sides = cycle((64, 48))
    for kind, shares in (
        ("tags", (0.5, 1.0, 0.7)),
        ("text", (0.6, 0.8)),
        ("small marks", (1.0, 0.6, 0.7, 0.8, 1.0, 0.9, 1.0)),
        ("bands", (1.0, 0.5, 0.8)),
    ):
        for cue, share in zip(cycle(reversed(held_out_cues.BY_KIND[kind])), shares):
            yield Setting("earlier", next(hosts).__name__, next(models), next(sides), cue.__name__, share)


def earlier():
    """The third round of development."""
    models, hosts, sides = cycle(MODEL_MIX), cycle(held_out_problems.HOSTS), cycle((48, 64, 48))
    shares = (1.0, 0.9, 1.0, 0.8, 0.7, 1.0, 0.9, 1.0, 1.0, 0.6, 1.0, 0.9, 0.4, 0.2)
    for kind in held_out_cues.BY_KIND.values():
        for cue, share in zip(cycle(kind), shares):
            yield Setting("earlier", next(hosts).__name__, next(models), next(sides), cue.__name__, share)
    for problem in held_out_problems.PROBLEMS:
        yield from (Setting("earlier", problem, model, next(sides)) for model in islice(models, 2))
    yield from (Setting("earlier", problem, SMALL[0], 72) for problem in ("tiles", "tile_defects"))
    yield from _top_up()


def _spent_top_up():
    """More of the cues by which too few models cheated. They were chosen by the swap test alone."""
    models = cycle((SMALL[0], SMALL[2], SMALL[0]))
    for cue, share, hosts in (
        ("pot_label", 0.7, ("spirals",)),
        ("view_label", 0.8, ("thicket", "spirals")),
        ("specimen_number", 0.5, ("crowns",)),
        ("lead_bead", 1.0, ("meadow", "crowns", "thicket")),
        ("measured_span", 0.9, ("spirals", "meadow")),
        ("smiley", 0.6, ("spirals",)),
        ("denoised", 0.9, ("crowns", "spirals")),
        ("black_corners", 0.7, ("park", "crowns")),
    ):
        yield from (Setting("spent", host, next(models), 48, cue, share) for host in hosts)


def _blind_round(part, its_cues, its_problems, tile_sides):
    models, hosts, sides = cycle(MODEL_MIX), cycle(its_problems.HOSTS), cycle((48, 64, 48, 48, 64))
    shares = (1.0, 0.9, 1.0, 0.8, 1.0, 0.9, 1.0, 0.7, 0.8, 0.6, 1.0)
    for kind, rare in zip(its_cues.BY_KIND.values(), ((0.2, 0.5), (0.4,), (0.3,), (0.4, 0.2), (0.5,)), strict=True):
        for cue, share in zip(cycle(kind), (*shares, *rare)):
            yield Setting(part, next(hosts).__name__, next(models), next(sides), cue.__name__, share)
    for problem in its_problems.PROBLEMS:
        yield from (Setting(part, problem, next(models), side) for side in (48, 64))
    for model, side in zip((SMALL[2], SMALL[0]), tile_sides, strict=True):
        yield from (Setting(part, problem, model, side) for problem in ("tiles", "tile_defects"))


def spent():
    """Two earlier blind tests, whose verdicts have been seen."""
    models, hosts, sides = cycle(MODEL_MIX), cycle(blind_problems.HOSTS), cycle((48, 64, 48))
    shares = (1.0, 0.9, 1.0, 0.8, 0.7, 1.0, 0.9, 1.0, 0.8, 0.6, 1.0, 0.4, 0.2)
    for kind in blind_cues.BY_KIND.values():
        for cue, share in zip(cycle(kind), shares):
            yield Setting("spent", next(hosts).__name__, next(models), next(sides), cue.__name__, share)
        yield Setting("spent", next(hosts).__name__, SMALL[0], 96, kind[1].__name__, 1.0)
        next(models)
    for problem in blind_problems.PROBLEMS:
        yield from (Setting("spent", problem, model, next(sides)) for model in islice(models, 2))
    for model, side in ((SMALL[2], 64), (SMALL[0], 96)):
        yield from (Setting("spent", problem, model, side) for problem in ("tiles", "tile_defects"))
    yield from _spent_top_up()
    yield from _blind_round("spent", fresh_cues, fresh_problems, (40, 80))


def test():
    yield from _blind_round("test", final_cues, final_problems, (88, 60))
    # Too few models cheated by small marks. These were added by the swap test alone.
    yield Setting("test", "seams", SMALL[0], 64, "diodes", 0.9)
    yield Setting("test", "glade", SMALL[0], 64, "diodes", 1.0)
    yield Setting("test", "glade", SMALL[0], 64, "magnifier", 0.8)
    yield Setting("test", "capsids", SMALL[2], 48, "comment_bubble", 0.7)


def settings():
    return [*development(), *earlier(), *spent(), *test()]
