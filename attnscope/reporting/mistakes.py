"""The confusion matrix and the figures by class, as tables whose counts lead to their images."""

import numpy as np
from markupsafe import Markup

from attnscope.diagnosis.evaluation import ClassFigures, Evaluation
from attnscope.drawing.evaluation_panels import LONGEST_NAME, MOST_NAMED
from attnscope.drawing.names import shortened
from attnscope.reporting.markup import Cell, Link, parts
from attnscope.reporting.performance import MOST_CLASSES


def _count(count: int, link: Link, **filters: str) -> Cell:
    return Cell(f"{count:,}", link(page="Images", **filters) if count else "")


def _tint(share: float) -> str:
    """See-through, so that a small share is faint on both themes."""
    return f"background: rgb(59 130 196 / {0.08 + 0.77 * share:.2f})"


def _commonest(counts: np.ndarray, names: list[str], link: Link, chosen: str) -> Markup:
    """Of the class that is `chosen`, both its misses and its false alarms."""
    is_chosen = np.array([chosen in ("", name) for name in names])
    mistakes = (counts - np.diag(counts.diagonal())) * (is_chosen | is_chosen[:, None])
    cells = sorted(np.argwhere(mistakes).tolist(), key=lambda cell: -mistakes[cell[0], cell[1]])[:MOST_NAMED]
    rows = [[names[a], names[b], _count(mistakes[a, b], link, label=names[a], said=names[b])] for a, b in cells]
    title = "The commonest mistakes" + (f" with '{chosen}'" if chosen else "")
    heading = parts.heading(title, f"A matrix of {len(names):,} classes would be too large to read.")
    body = parts.table(["True class", "The model's answer", "Images"], rows) if rows else parts.text("There are none.")
    return heading + body


def confusion(found: Evaluation, link: Link, chosen: str = "") -> Markup:
    """Nothing where an image may have several classes, or none."""
    if (counts := found.confusion) is None:
        return Markup()
    names = [figures.name for figures in found.classes]
    if len(names) > MOST_NAMED:
        return _commonest(counts, names, link, chosen)
    headers = [
        Cell(short, hint=name, is_chosen=name == chosen)
        for name, short in zip(names, shortened(names, LONGEST_NAME), strict=True)
    ]
    rows = [
        [header]
        + [
            _count(count, link, label=true, said=said)._replace(
                hint=f"{true}, taken for {said}", style=_tint(count / row.sum()) if count else ""
            )
            for said, count in zip(names, row.tolist(), strict=True)
        ]
        for header, true, row in zip(headers, names, counts, strict=True)
    ]
    explanation = "Each row is a true class, shaded by its shares. Click a count for its images."
    return parts.heading("Confusion matrix", explanation) + parts.grid("true ↓ said →", headers, rows)


def _class_row(figures: ClassFigures, link: Link) -> list[Cell | str]:
    name, recall, precision = figures.name, figures.recall, figures.precision
    found = round(recall.mean * recall.images) if recall.images else 0
    return [
        name,
        _count(recall.images, link, label=name),
        _count(found, link, label=name, outcome="right"),
        _count(recall.images - found, link, label=name, outcome="wrong"),
        _count(precision.images - found, link, said=name, outcome="wrong"),
        *(f"{share:.0%}" if share.images else "–" for share in (recall, precision)),
    ]


def by_class(found: Evaluation, link: Link, chosen: str = "") -> Markup:
    """Of the class that is `chosen`, or else of all. Of very many, those with the lowest recall."""
    shown, heading = [x for x in found.classes if chosen in ("", x.name)], "Class"
    if len(shown) > MOST_CLASSES:
        heading = f"The weakest {MOST_CLASSES} of {len(shown):,} classes"
        shown = sorted(shown, key=lambda x: np.nan_to_num(x.recall.mean, nan=2))[:MOST_CLASSES]
    columns = [heading, "Images", "Found", "Missed", "False alarms", "Recall", "Precision"]
    return parts.table(columns, [_class_row(figures, link) for figures in shown]) if shown else Markup()
