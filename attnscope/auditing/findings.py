"""From a survey of images and their families to an `Audit`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from attnscope.auditing import give_aways
from attnscope.auditing.duplicates import Families
from attnscope.auditing.thumbnails import Survey
from attnscope.errors import some
from attnscope.schema.audit import Audit, AuditedImage, GiveAway
from attnscope.schema.findings import Finding
from attnscope.schema.manifest import Manifest, short_name

type Rows = list[int]
SHOWN_GROUPS, SHOWN_IMAGES = 20, 4
AGAINST_LEAKS = "Keep all shots of one object in one split. attnscope audit --out split.csv writes such a split."
ORDER = ("train", "all", "val", "test")
"""An image leaks if it has a relative in a split before its own."""


def labels_of(manifest: Manifest) -> list[str]:
    """[image]: its label in words, or nothing. Data sets mark an unknown class by a negative number."""
    names = {x: "" if isinstance(x, int) and x < 0 else manifest.target_name(x) for x in set(manifest.targets)}
    return [names[target] for target in manifest.targets]


def sets_of(keys: Iterable[object]) -> list[Rows]:
    """The rows that share each of `keys` that occurs twice or more, the largest set first. "" is no key."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return sorted((found for key, found in rows.items() if len(found) > 1 and key != ""), key=len, reverse=True)


def mixed(sets: list[Rows], values: Sequence[object]) -> list[Rows]:
    """Those of `sets` whose rows have several different `values`, other than ""."""
    return [rows for rows in sets if len({values[row] for row in rows} - {""}) > 1]


def _examples(survey: Survey, sets: list[Rows], notes: Sequence[str] = ()) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The `evidence` and the `images` of a finding. Images with different `notes` are shown first."""
    lines, ids = [], []
    for rows in sets[:SHOWN_GROUPS]:
        if notes:
            firsts = {notes[row]: row for row in reversed(rows)}.values()
            rows = sorted(rows, key=lambda row: row not in firsts)
        shown = rows[:SHOWN_IMAGES]
        names = (survey.short_names[x] + (f" ({notes[x]})" if notes and notes[x] else "") for x in shown)
        rest = f" and {len(rows) - SHOWN_IMAGES:,} more" if len(rows) > SHOWN_IMAGES else ""
        lines.append(" = ".join(names) + rest)
        ids += [survey.manifest.samples[row].id for row in shown]
    return tuple(lines), tuple(dict.fromkeys(filter(None, ids)))


def _leaked(sets: list[Rows], splits: Sequence[str]) -> tuple[int, int, str]:
    """How many held-out images have a relative in an earlier split, how many there are, and where the relatives are."""
    count, sources = 0, set()
    for rows in sets:
        earliest = min((splits[row] for row in rows if splits[row]), key=ORDER.index)
        count += sum(splits[row] not in ("", earliest) for row in rows)
        sources.add(earliest)
    first = min(filter(None, set(splits)), key=ORDER.index)
    where = "training" if sources == {"train"} else "another split"
    return count, sum(split not in ("", first) for split in splits), where


def _near_duplicates(survey: Survey, sets: list[Rows], splits: Sequence[str]) -> Finding:
    count, among, where = _leaked(sets, splits)
    message = f"{count:,} of {among:,} held-out images have a near-duplicate in {where}, which hides overfitting."
    return Finding("near_duplicates", message, count / among, 0, AGAINST_LEAKS, *_examples(survey, sets, splits))


def _split_groups(survey: Survey, sets: list[Rows], splits: Sequence[str]) -> Finding:
    count, among, where = _leaked(sets, splits)
    names = some([survey.manifest.samples[rows[0]].group for rows in sets])
    message = f"{count:,} of {among:,} held-out images are of a group that is in {where} too: {names}."
    step = "Keep each group in one split. attnscope audit --out split.csv writes such a split."
    return Finding("split_groups", message, count / among, 0, step, *_examples(survey, sets, splits))


def _copies_across_groups(survey: Survey, sets: list[Rows], groups: Sequence[str]) -> Finding:
    message = f"Sets of copies or shots that are filed under several groups: {len(sets):,}."
    step = "Check the group column. A split by group alone would put them on both sides."
    return Finding("copies_across_groups", message, len(sets), 1, step, *_examples(survey, sets, groups))


def _conflicting_labels(survey: Survey, sets: list[Rows], labels: Sequence[str]) -> Finding:
    message = f"Pictures whose copies have different labels: {len(sets):,}, in {sum(map(len, sets)):,} images."
    step = "Give all copies of a picture one label, or remove them."
    return Finding("conflicting_labels", message, len(sets), 1, step, *_examples(survey, sets, labels))


def _duplicates(survey: Survey, sets: list[Rows], notes: Sequence[str]) -> Finding:
    extra, total = sum(map(len, sets)) - len(sets), len(survey.names)
    message = f"{extra:,} of {total:,} images are copies of another, so there are {total - extra:,} different pictures."
    step = "Remove those that are not meant, and keep the rest on one side of any split."
    return Finding("duplicates", message, extra / total, 0, step, *_examples(survey, sets, notes), is_urgent=False)


def _give_away(survey: Survey, found: list[GiveAway], labels: Sequence[str]) -> Finding:
    first = found[0]
    message = f"The {first.property} alone tells '{first.label}' from the rest {first.accuracy:.0%} of the time."
    step = "Unless that is what the class means, collect and save all classes alike: a model can learn it instead."
    lines = tuple(
        f"{x.property} of '{x.label}': {x.inside}, and of the rest {x.outside} ({x.accuracy:.0%} right)" for x in found
    )
    ids = [sample.id for sample, label in zip(survey.manifest, labels, strict=True) if label == first.label]
    threshold = give_aways.PROPERTIES[first.property].threshold
    return Finding(
        "give_away", message, first.accuracy, threshold, step, lines[:SHOWN_GROUPS], tuple(ids[:SHOWN_GROUPS])
    )


def _unreadable(survey: Survey) -> Finding:
    lines = tuple(f"{short_name(name)}: {cause}" for name, cause in survey.unreadable.items())
    message = f"Images that cannot be read: {len(lines):,}."
    return Finding("unreadable_files", message, len(lines), 1, "Repair or remove them.", lines[:SHOWN_GROUPS])


def summarise(survey: Survey, families: Families) -> Audit:
    """All that is wrong with the images of `survey`, whose copies and shots are `families`."""
    manifest = survey.manifest
    labels, groups = labels_of(manifest), [sample.group for sample in manifest]
    splits = [sample.split if sample.split in ORDER else "" for sample in manifest]
    copies, shots = sets_of(families.copies.tolist()), sets_of(families.shots.tolist())
    conflicts, across_splits = mixed(copies, labels), mixed(shots, splits)
    split_groups, across_groups = mixed(sets_of(groups), splits), mixed(shots, groups)
    unrelated = [row for row in np.unique(families.shots, return_index=True)[1] if labels[row]]
    learned = [row for row in unrelated if splits[row] == "train"] or unrelated
    telling = give_aways.find([survey.thumbnails[row] for row in learned], [labels[row] for row in learned])
    reports: list[tuple[Callable[..., Finding], list, Sequence[str]]] = [
        (_near_duplicates, across_splits, splits),
        (_split_groups, split_groups, splits),
        (_copies_across_groups, across_groups, groups),
        (_conflicting_labels, conflicts, labels),
        (_give_away, telling, labels),
        (_duplicates, copies, ()),
    ]
    findings = [report(survey, found, notes) for report, found, notes in reports if found]

    def named(sets: Iterable[Sequence[int]]) -> list[list[str]]:
        return [[survey.names[row] for row in rows] for rows in sets]

    grouped = {row: manifest.samples[row] for rows in copies + shots + split_groups for row in rows}
    return Audit(
        {split: len(rows) for split, rows in manifest.rows_by_split().items()},
        duplicates=named(copies),
        shots=named(mixed(shots, families.copies.tolist())),
        conflicts=named(conflicts),
        leaks=named(dict.fromkeys(map(tuple, across_splits + split_groups + across_groups))),
        give_aways=telling,
        unreadable=survey.unreadable,
        skipped=dict(manifest.skipped),
        findings=[*findings, _unreadable(survey)] if survey.unreadable else findings,
        images={survey.names[row]: AuditedImage(x.id, labels[row], x.split, x.group) for row, x in grouped.items()},
    )
