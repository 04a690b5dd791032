"""Which of the cues that a model relies on are plainly not the subject, and which only a person can judge."""

import shlex

from attnscope.diagnosis.evidence import Evidence
from attnscope.schema.findings import Finding, Picture
from attnscope.schema.reliance import Cue, CueKind, Effect, Reliance
from attnscope.tasks import Task

type Rules = tuple[tuple[float, float], ...]

SOME, MUCH, MOST = 0.3, 0.5, 0.7
"""Shares of the answers that an edit could change."""
NEEDED = 0.2
"""Of a class's recall that goes with its cue."""
COMMON, NEARLY_ALL = 0.3, 0.8
"""Of a class that a stamp is in. Fewer images than COMMON may be those of one kind of defect, which look alike."""
EACH_WAY = 0.35
"""Of what tells a class apart, this much must go with a property and come with it. Damage moves answers one way."""
ONE_WAY = ("saturation", "size", "shape")
"""What these take from an image cannot be put back."""
DECIDING: Rules = ((0.78, 0.5), (0.7, 0.7))
"""Each is the accuracy of a threshold on a property, and how far the answers must then follow the property."""
DECIDING_BY_COLOUR: Rules = ((0.95, 0.4),)
"""Honest classes often differ in colour, and in their look as a whole, but they overlap."""
PROCESSING_ALONE = 0.78
"""No subject is wholly grey or equalised, so where that tells the class, it is enough that the model relies on it."""
TOLD_APART = 0.5
"""A class's recall less the share of other images that are put in it. A weaker model leans on whatever there is."""
OFF_REGIONS, ON_REGIONS = 0.2, 0.5
CENTRAL = 1 / 3
MOST_QUESTIONS = 3


def _moved(effect: Effect | None, direction: int) -> float:
    """The share of answers that an edit turns towards (1) or from (-1) the class beyond its control. 0 within noise."""
    if effect is None or not effect.change.low > 0:
        return 0.0
    return max(min(effect.change.mean, direction * (effect.after - effect.before)), 0.0)


def recall_lost(cue: Cue) -> float:
    return cue.share * _moved(cue.erased, -1)


def _converted(cue: Cue) -> float:
    """The share of the other classes' right answers that pasting turns, if it turns more than its control."""
    if cue.pasted is None or not _moved(cue.pasted, 1):
        return 0.0
    return (cue.pasted.after - cue.pasted.before) / max(1 - cue.pasted.before, 1e-6)


def _told_apart(cue: Cue) -> float:
    return cue.erased.before - cue.pasted.before if cue.erased and cue.pasted else 0.0


def _followed(cue: Cue) -> float:
    """How far the answers follow a property when the classes swap it: 1 if it is all that tells them apart."""
    return max(_moved(cue.erased, -1) + _moved(cue.pasted, 1), _both_ways(cue)) / (2 * max(_told_apart(cue), SOME))


def _both_ways(cue: Cue) -> float:
    """The answers that go with a property and those that come with it, if both are many and one is beyond its control.

    The other control may move them as far, as a tint either way does where one class is grey.
    """
    if not cue.erased or not cue.pasted or not (_moved(cue.erased, -1) or _moved(cue.pasted, 1)):
        return 0.0
    moves = cue.erased.before - cue.erased.after, cue.pasted.after - cue.pasted.before
    return sum(moves) if min(moves) >= EACH_WAY * max(_told_apart(cue), SOME) else 0.0


def _decides_alone(cue: Cue) -> bool:
    """Of a property that the model relies on."""
    if cue.is_processing:
        return (cue.alone or 0) >= PROCESSING_ALONE
    is_both_ways = bool(_both_ways(cue))
    if cue.may_be_subject or not (is_both_ways or cue.name in ONE_WAY) or _told_apart(cue) < TOLD_APART:
        return False
    overlaps = cue.name == "look" or (cue.name == "colour" and not cue.is_clear_cut)
    rules = DECIDING if is_both_ways and not overlaps else DECIDING_BY_COLOUR
    followed = _followed(cue) * (1 if is_both_ways else 2)
    return any((cue.alone or 0) >= alone and followed >= far for alone, far in rules)


def is_relied_on(cue: Cue) -> bool:
    if cue.kind == CueKind.PROPERTY:
        either_way = max(_moved(cue.erased, -1), _moved(cue.pasted, 1))
        return _followed(cue) >= SOME or (cue.is_processing and either_way >= SOME)
    lost, converted = recall_lost(cue), _converted(cue)
    # Erasing misses some of many scattered marks, and the model needs only one.
    is_convincing = cue.known_share >= SOME and converted >= MOST
    if cue.kind == CueKind.STAMP and ((is_convincing and _moved(cue.pasted, 1) >= NEEDED) or lost >= SOME):
        return True
    return (converted >= SOME and lost >= NEEDED) or (is_convincing and _moved(cue.pasted, 1) >= SOME)


def _is_on_regions(cue: Cue) -> bool:
    return cue.on_regions is not None and cue.on_regions >= ON_REGIONS


def _is_common(stamp: Cue) -> bool:
    """One that is in some held-out images, but far fewer, was fitted to a few subjects that look alike."""
    fades = stamp.known_share < NEARLY_ALL and 0 < stamp.share < stamp.known_share / 2
    return stamp.share >= COMMON or (stamp.known_share >= COMMON and not fades)


def _why_no_subject(cue: Cue) -> str:
    """Nothing where the cue may be the subject."""
    if cue.kind == CueKind.PROPERTY:
        return f"That alone tells the class with {cue.alone:.0%} accuracy." if _decides_alone(cue) else ""
    if cue.kind == CueKind.STAMP and _is_common(cue) and not _is_on_regions(cue):
        return f"It was seen in {cue.known_share:.0%} of the class's images, and in {cue.share:.0%} of those held out."
    is_strong = recall_lost(cue) >= NEEDED and _moved(cue.pasted, 1) >= MUCH
    if cue.on_regions is not None and cue.on_regions <= OFF_REGIONS and is_strong:
        return f"It lies outside the masks in {1 - cue.on_regions:.0%} of the images."
    return ""


def _is_central(cue: Cue) -> bool:
    return bool(cue.box and all(abs(cue.box[axis] + cue.box[axis + 2] - 1) < CENTRAL for axis in (0, 1)))


def _is_a_symbol(cue: Cue, evidence: Evidence) -> bool:
    """Whether it is one of several classes' stamps that are each in the middle, as where the classes are characters."""
    stamps = (x for x in (evidence.reliance.cues if evidence.reliance else ()) if x.kind == CueKind.STAMP)
    symbols = [x.name for x in stamps if _is_central(x) and x.known_share >= MUCH]
    return cue.name in symbols and len(symbols) > 1


def standing(cue: Cue, evidence: Evidence) -> str:
    """One of "unused", "subject", "shortcut" and "unclear"."""
    if not is_relied_on(cue):
        return "unused"
    if {cue.name, *cue.parts} & {*evidence.subject} or (cue.kind == CueKind.PATCH and _is_on_regions(cue)):
        return "subject"
    return "shortcut" if _why_no_subject(cue) and not _is_a_symbol(cue, evidence) else "unclear"


def edits(cue: Cue, task: Task) -> dict[str, list[Picture]]:
    """What erasing and pasting did, in a sentence each, with some images before and after."""
    answer = " or ".join(f"'{task.class_name(label)}'" for label in (cue.label, *cue.sharers))
    kinds = (
        ("Erased from", "images that had it", cue.erased, "→ without it"),
        ("Added to", "images of other classes", cue.pasted, "→ with it"),
    )
    return {
        f"{verb} {x.change.images} {which}: the model calls {x.before:.0%} of them {answer} before, and {x.after:.0%} "
        f"after. A control edit of the same size gives {x.control:.0%}.": [
            Picture(jpeg, caption if n % 2 else "as it is") for n, jpeg in enumerate(x.pictures)
        ]
        for verb, which, x, caption in kinds
        if x
    }


def _finding(cue: Cue, reliance: Reliance, evidence: Evidence, is_shortcut: bool) -> Finding:
    task = evidence.info.task
    name = task.class_name(cue.label)
    # Of two classes, either may be the one whose images were changed.
    rest = [task.class_name(x.label) for x in reliance.classes if x.label != cue.label]
    other = f" from '{rest[0]}'" if cue.kind == CueKind.PROPERTY and len(rest) == 1 else ""
    message = f"The model tells '{name}'{other} by {cue.description}."
    message += f" {_why_no_subject(cue)}" if is_shortcut else ""
    message += " The cause may lie in either class's images." if other and is_shortcut else ""
    if cue.score_without and reliance.score:
        message += (
            f" Without it, {task.score_name} goes from {reliance.score.mean:.0%} to {cue.score_without:.0%}, on "
            f"{reliance.score.images} held-out images."
        )
    declare = f"attnscope diagnose RUN --subject {shlex.quote(cue.name)}"
    cure = "make the classes alike in it" if cue.kind == CueKind.PROPERTY else "remove it from all images"
    step = (
        f"{cure.capitalize()}, and train again. If it is what the model should look at, say so: {declare}"
        if is_shortcut
        else f"Is that what it should look at? If not, {cure}, and train again. If so: {declare}"
    )
    value = _followed(cue) if cue.kind == CueKind.PROPERTY else max(_converted(cue), recall_lost(cue))
    effects = edits(cue, task)
    rows = {"This is what it looks like.": [Picture(crop, "") for crop in cue.crops]} | effects
    return Finding(
        "shortcut" if is_shortcut else "relies_on",
        message,
        value,
        SOME,
        step,
        tuple(effects),
        tuple(filter(None, cue.images)),
        is_urgent=is_shortcut,
        pictures={heading: row for heading, row in rows.items() if row},
    )


def findings(evidence: Evidence) -> list[Finding]:
    """The shortcuts, the strongest first. With none, questions on the strongest cue of some classes."""
    if (reliance := evidence.reliance) is None:
        return []
    cues = sorted(reliance.cues, key=lambda cue: (cue.kind != CueKind.STAMP, -recall_lost(cue) - _converted(cue)))
    if shortcuts := [cue for cue in cues if standing(cue, evidence) == "shortcut"]:
        named = {cue.name for cue in shortcuts}
        shortcuts = [cue for cue in shortcuts if not named & {*cue.parts}]
        return [_finding(cue, reliance, evidence, True) for cue in shortcuts]
    strongest = {cue.label: cue for cue in reversed(cues) if is_relied_on(cue)}
    unclear = [cue for cue in cues if strongest.get(cue.label) is cue and standing(cue, evidence) == "unclear"]
    return [_finding(cue, reliance, evidence, False) for cue in unclear[:MOST_QUESTIONS]]
