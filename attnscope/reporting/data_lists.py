"""Copies, conflicting labels, leaks and likely wrong labels, as pictures and as CSV."""

import csv
import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup
from PIL import Image

from attnscope.diagnosis.data_checks import suspect_labels
from attnscope.diagnosis.evidence import Evidence
from attnscope.drawing import originals
from attnscope.drawing.series import SPLIT_NAMES
from attnscope.drawing.split_images import StepImages
from attnscope.reporting.markup import Link, Tile, no_link, parts
from attnscope.schema.audit import Audit, AuditedImage
from attnscope.schema.manifest import short_name

KINDS = {
    "duplicates": ("Duplicates", "Copies of one picture: as it is, re-encoded, resized, flipped, rotated or cropped."),
    "conflicts": ("Conflicting labels", "Copies of one picture whose labels disagree."),
    "leaks": ("Leaks", "Copies or shots in several splits or groups, and groups that are in several splits."),
    "shots": ("Repeated shots", "Different pictures that seem to show one and the same thing."),
}
"""By the field of an `Audit`, a title and an explanation."""
OF_FINDINGS = {
    "duplicates": "duplicates",
    "conflicting_labels": "conflicts",
    "near_duplicates": "leaks",
    "split_groups": "leaks",
    "copies_across_groups": "leaks",
    "wrong_labels": "wrong_labels",
}
"""The list that holds all of a finding's images."""
MOST_IN_A_SET, TILE = 6, 104


class Listed(NamedTuple):
    file: str
    """Or the name of an image that is no file."""
    about: AuditedImage
    looks_like: str = ""


@dataclass(frozen=True)
class DataList:
    title: str
    explanation: str
    sets: list[list[Listed]]
    """Images that belong together. A likely wrong label stands alone."""
    if_empty: str = "none"

    def extent(self) -> str:
        if not self.sets:
            return self.if_empty
        count = sum(map(len, self.sets))
        images = f"{count:,} image{'s' * (count != 1)}"
        return images if count == len(self.sets) else f"{images} in {len(self.sets):,} set{'s' * (len(self.sets) > 1)}"

    def narrowed(self, label: str, search: str) -> "DataList":
        """The sets in which an image has the class `label` and has `search` in its name. Either may be empty."""

        def fits(image: Listed) -> bool:
            name = image.file if "/" in search else short_name(image.file)
            return label in ("", image.about.label) and search.strip().lower() in name.lower()

        return replace(self, sets=[images for images in self.sets if any(map(fits, images))])

    def as_csv(self) -> bytes:
        from attnscope.data.csv_lists import (
            as_text,  # It brings an HTML parser, which the first page need not wait for.
        )

        writer = csv.writer(text := io.StringIO())
        writer.writerow(["set", "file", "label", "split", "group", "looks_like"])
        for number, images in enumerate(self.sets, 1):
            for file, about, looks_like in images:
                writer.writerow([number, *map(as_text, (file, about.label, about.split, about.group, looks_like))])
        return text.getvalue().encode("utf-8-sig", "replace")


def of_audit(audit: Audit) -> dict[str, DataList]:
    def listed(sets: list[list[str]]) -> list[list[Listed]]:
        return [[Listed(name, audit.images.get(name, AuditedImage())) for name in names] for names in sets]

    return {kind: DataList(*words, listed(getattr(audit, kind))) for kind, words in KINDS.items()}


def wrong_labels(evidence: Evidence) -> DataList:
    task, sets = evidence.info.task.with_known_names(), []
    for _, found, row in suspect_labels(evidence):
        file, image_id = (bytes(found.arrays[name][row]).decode(errors="surrogateescape") for name in ("files", "ids"))
        about = AuditedImage(image_id, task.in_words(found.labels[row]), found.split)
        sets.append([Listed(file or found.image_name(row), about, task.in_words(found.predicted[row]))])
    explanation = (
        "Images that the model stays sure belong to another class, the surest first. Each is a wrong label or a hard "
        "case. Only a model with one class for each image, which is accurate and not overconfident, can tell."
    )
    return DataList("Possibly wrong labels", explanation, sets, "none that this model can tell")


def tile(image: Listed, folder: Path, step: StepImages | None, link: Link = no_link) -> Tile:
    """The whole file where it is at hand, and else the run's own copy. Relative paths start from `folder`."""
    about, href = image.about, ""
    picture: Image.Image | bytes | None = originals.read(image.file, about.id, folder)
    if step and (place := step.named(image.file)):
        images, row = place
        picture = picture or images.draw([row])[0]
        href = link(page="Images", split=images.capture.split, image=images.key(row))
    split = "" if about.split == "all" else SPLIT_NAMES.get(about.split, "")
    facts = (about.label, image.looks_like and f"looks like {image.looks_like}", split, about.group)
    return Tile(picture, ", ".join(filter(None, facts)), short_name(image.file), href)


def side_by_side(sets: list[list[Listed]], folder: Path, step: StepImages | None, link: Link = no_link) -> Markup:
    """Each set in a box of its own. Of a large one, the images that differ in label, split or group come first."""
    boxes = []
    for images in sets:
        firsts = {(x.about.label, x.about.split, x.about.group): x for x in reversed(images)}.values()
        shown = sorted(images, key=lambda image: image not in firsts)[:MOST_IN_A_SET]
        rest = f"{len(shown)} of {len(images):,} images" if len(shown) < len(images) else ""
        boxes.append((len(shown) * (TILE + 6), parts.row([tile(x, folder, step, link) for x in shown], TILE, rest)))
    return parts.boxes(boxes)
