"""A diagnosis as the answers to three questions: can I trust this model, why not, and what do I do next."""

import shlex
from collections import Counter

from markupsafe import Markup, escape

from attnscope.drawing.overlays import Head
from attnscope.drawing.split_images import SplitImages, StepImages
from attnscope.reporting import data_lists
from attnscope.reporting.markup import Cell, Link, Tile, no_link, parts, picture_rows, tiles
from attnscope.schema.findings import Diagnosis, Finding

TRUST, NEXT = "Can I trust this model?", "What do I do next?"
ANSWERS = {
    "healthy": "Yes, as far as these images show. There is no clear sign that the model does worse on new images than "
    "on those that it learned from.",
    "shortcut": "No. The model cheats: it tells the classes apart by something other than the subject. Its figures "
    "will not hold on images that lack it.",
    "overfitting": "Only as far as its held-out figures go. The model does clearly better on the images that it "
    "learned from than on new ones: in part it has memorised them.",
    "underfitting": "Not yet. The model does poorly even on the images that it learned from.",
    "diverged": "No. Training broke down. Do not use the model as it is at this step.",
    "not_enough_data": "These images do not settle whether the model can be trusted. Read the reason before you quote "
    "any figure.",
}
PAGES = {
    "shortcut": "What it relies on",
    "relies_on": "What it relies on",
    "overfitting": "Errors",
    "error_ratio": "Errors",
    "climbing_loss": "Errors",
    "underfitting": "Errors",
    "majority_class": "Errors",
    "not_local": "Heads",
}
"""The viewer's page that shows more of a finding. Those about the data have a list in `data_lists`."""
IMPROVABLE = ("overfitting", "underfitting", "diverged")
IMAGES, HEADS, LINES, TILE, LARGE_TILE = 6, 6, 3, 110, 150


def why(found: Diagnosis) -> str:
    """The second question."""
    return "What should I look at?" if found.verdict == "healthy" else "Why not?"


def card(found: Diagnosis, has_steps: bool = True) -> Markup:
    answer = ANSWERS[found.verdict]
    if found.verdict == "healthy" and (urgent := [x.title.lower() for x in found.findings if x.is_urgent]):
        answer = f"Perhaps. There is no clear gap, but first look at: {', '.join(dict.fromkeys(urgent))}."
    step = found.best_sentence() or (f"The verdict is of step {found.step}." if has_steps else "")
    forecast = found.forecast.sentence() if found.forecast else ""
    return parts.card(found.verdict, answer, [found.summary, *found.notes], [step, forecast])


def by_key(found: Diagnosis) -> dict[str, Finding]:
    """By name, with a number for the second of a name and later ones."""
    seen: Counter[str] = Counter()
    keyed = {}
    for finding in found.findings:
        seen[finding.name] += 1
        keyed[finding.name + (f"-{seen[finding.name]}" if seen[finding.name] > 1 else "")] = finding
    return keyed


def _image_row(finding: Finding, step: StepImages, link: Link, most: int | None) -> Markup:
    is_of_data = finding.name in data_lists.OF_FINDINGS
    located = [place for image_id in dict.fromkeys(finding.images) for place in step.with_id(image_id)]
    located.sort(key=lambda place: place[0].capture_rows[place[1]] < 0 and not place[0].file(place[1]))  # Blanks last.
    method = None if is_of_data else step[step.run.splits[0]].capture.primary_method

    def tile(images: SplitImages, row: int) -> Tile:
        (found,) = tiles(images, [row], method, link)
        return found._replace(name=f"{found.name} ({images.noun().removesuffix(' images')})") if is_of_data else found

    label = "Images that show it" + (f", under the {method} map" if method else "")
    return parts.row([tile(*place) for place in located[:most]], TILE, label) if located else Markup()


def _head_row(finding: Finding, step: StepImages, link: Link, most: int | None) -> Markup:
    images = step[step.run.splits[0]]
    rows, layers = images.examples(1), images.capture.layers
    drawn = [
        Tile(
            images.draw(rows, head if layers[head.layer].maps is not None else None)[0],
            str(head) + (" (no map)" if layers[head.layer].maps is None else ""),
            href=link(page="Heads", layer=head.layer, head=head.number),
        )
        for head in map(Head._make, finding.heads[:most])
    ]
    return parts.row(drawn, TILE, f"Heads that show it, on {images.table.image_name(rows[0])}") if drawn else Markup()


def finding_body(finding: Finding, step: StepImages | None, link: Link = no_link, is_whole: bool = False) -> Markup:
    """Its figures, and its images or heads: a few of them, unless `is_whole`."""
    pictures = [picture_rows(finding.pictures, LARGE_TILE)]
    if step:
        with step.run.noting_damage():
            if is_whole or not finding.pictures:
                pictures.append(_image_row(finding, step, link, None if is_whole else IMAGES))
            pictures.append(_head_row(finding, step, link, None if is_whole else HEADS))
    drawn = Markup().join(pictures)
    # A tile names itself, and a row of pictures has its sentence.
    lines = [x for x in finding.evidence if f'alt="{escape(x)}"' not in drawn and x not in finding.pictures]
    if not is_whole and len(lines) > LINES and (finding.images or finding.heads):
        lines = [*lines[:LINES], f"and {len(lines) - LINES} more"]
    limit = parts.aside(f"Value {finding.value:.3g}, threshold {finding.threshold:.3g}.") if is_whole else Markup()
    return drawn + parts.bullets(lines) + limit


def _links(key: str, finding: Finding, link: Link) -> Markup:
    cells = []
    if finding.images or finding.heads:
        cells.append(Cell(f"Open its {'images' if finding.images else 'heads'}", link(finding=key)))
    if page := PAGES.get(finding.name):
        cells.append(Cell(f"More under {page}", link(page=page)))
    if name := data_lists.OF_FINDINGS.get(finding.name):
        cells.append(Cell("The whole list under Data", link(page="Data", listing=name)))
    return parts.links(cells)


def findings(found: Diagnosis, step: StepImages | None = None, link: Link = no_link, opened: int = 1000) -> Markup:
    """Each finding with its pictures. Those after the first `opened` are folded."""
    blocks = [
        parts.folded(x.title, x.message, finding_body(x, step, link) + _links(key, x, link), number < opened)
        for number, (key, x) in enumerate(by_key(found).items())
    ]
    return Markup().join(blocks) or parts.text("No check found anything.")


def next_step(finding: Finding, run: str) -> str:
    """With `run` in its command."""
    return finding.next_step.replace(" RUN ", f" {shlex.quote(run)} ")


def next_steps(found: Diagnosis, run: str = "RUN") -> Markup:
    """`run` is what a command calls the run."""
    named: dict[str, dict[str, None]] = {}
    for finding in found.findings:
        named.setdefault(next_step(finding, run), {})[finding.title] = None
    steps = parts.steps(named) if named else parts.text("Nothing needs to change. Quote the held-out figures.")
    if found.verdict in IMPROVABLE:
        steps += parts.text(f"To try the remedies on these images: attnscope improve {shlex.quote(run)}")
    return steps + Markup().join(map(parts.aside, found.advice))
