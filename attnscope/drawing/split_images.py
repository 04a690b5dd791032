"""All the images that a step scored, with or without a map: how they are found, named and drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from attnscope.data import frames, pictures, sampling
from attnscope.diagnosis import evaluation
from attnscope.drawing import captions, originals, overlays
from attnscope.drawing.series import SPLIT_NAMES
from attnscope.schema.capture import Capture
from attnscope.schema.image_table import ImageTable
from attnscope.schema.manifest import short_name
from attnscope.schema.predictions import Predictions
from attnscope.store.reader import Run
from attnscope.tasks import Task

type Rows = Sequence[int] | np.ndarray


@dataclass(frozen=True, eq=False)
class SplitImages:
    """One split at one step. A row is one of the scored images, of which the capture often holds only a sample."""

    capture: Capture
    predictions: Predictions | None = None
    folder: Path = Path()
    """Where relative paths start from."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def table(self) -> ImageTable:
        return self.predictions or self.capture

    @cached_property
    def task(self) -> Task:
        return self.capture.info.task.with_known_names()

    @cached_property
    def capture_rows(self) -> np.ndarray:
        """[image]: its row in the capture, or -1 where it has no map."""
        places = {position: row for row, position in enumerate(self.capture.arrays["positions"].tolist())}
        return np.array([places.get(position, -1) for position in self.table.arrays["positions"].tolist()], int)

    @cached_property
    def mapped(self) -> np.ndarray:
        """The rows that have maps, in the capture's order."""
        rows = np.flatnonzero(self.capture_rows >= 0)
        return rows[np.argsort(self.capture_rows[rows])]

    @cached_property
    def ids(self) -> np.ndarray:
        return np.array(self.table.ids)

    @cached_property
    def _paths(self) -> np.ndarray:
        return np.array([file.lower() for file in self.table.texts("files", "replace")])

    @cached_property
    def _names(self) -> np.ndarray:
        return np.array([short_name(x) or self.table.image_name(row) for row, x in enumerate(self._paths.tolist())])

    @cached_property
    def rows_by_file(self) -> dict[str, int]:
        """An image that is no file goes by its name."""
        return {file or self.table.image_name(row): row for row, file in enumerate(self.table.texts("files"))}

    def key(self, row: int) -> str:
        """What a link calls an image: its id, with its position where it has an exact copy before it, or no id."""
        own, position = str(self.ids[row]), self.table.arrays["positions"][row]
        return own if own and not (self.ids[:row] == own).any() else f"{own}-{position}".removeprefix("-")

    def row_of(self, key: str) -> int | None:
        own, _, position = key.rpartition("-")
        at_position = np.asarray(self.table.arrays["positions"]).astype(str) == position
        rows = [*np.flatnonzero(self.ids == key), *np.flatnonzero(at_position & ((self.ids == own) | (not own)))]
        return int(rows[0]) if rows else None

    def spread(self, of_capture: np.ndarray, missing: object = np.nan) -> np.ndarray:
        """[image], from an array with the capture's rows."""
        return np.where(self.capture_rows >= 0, np.asarray(of_capture)[self.capture_rows], np.asarray(missing))

    def values(self, metric: str) -> np.ndarray:
        """[image]: NaN where it is undefined, or needs a map that the image lacks."""
        own = self.table.metrics
        return np.asarray(own[metric]) if metric in own else self.spread(self.capture.metrics[metric])

    @cached_property
    def _unknown_classes(self) -> np.ndarray:
        """[image]: the name of its class where the model has no output for that."""
        labels = self.capture.labels
        is_unknown = (labels < 0) if labels.dtype.kind == "i" else np.zeros(len(labels), bool)
        return self.spread(np.where(is_unknown, self.capture.texts("groups", "replace"), ""), "")

    @cached_property
    def _true(self) -> np.ndarray:
        return self.task.membership(self.table.labels)

    @cached_property
    def _said(self) -> np.ndarray:
        return self.task.membership(self.predictions.predicted) if self.predictions else np.zeros(self._true.shape)

    def _columns(self, name: str) -> list[int]:
        return [number for number in range(self._true.shape[1]) if self.task.classes[number] == name]

    @cached_property
    def classes(self) -> list[str]:
        """Those that an image has or that the model gave. Empty for values."""
        present = np.flatnonzero((self._true == 1).any(0) | (self._said == 1).any(0)).tolist()
        names = [*(self.task.classes[number] for number in present), *np.unique(self._unknown_classes).tolist()]
        return list(dict.fromkeys(filter(None, names)))

    @cached_property
    def true_classes(self) -> list[str]:
        """`classes`, to choose images by their labels. Empty where no image has one."""
        return self.classes if (self._true == 1).any() or (self._unknown_classes != "").any() else []

    def matching(self, label: str = "", said: str = "", outcome: str = "", search: str = "") -> np.ndarray:
        """[image]: whether it meets every condition that is given.

        Args:
            label: A class that it has.
            said: A class that the model gave it.
            outcome: "right" or "wrong": about those classes, or else in its whole answer.
            search: A part of its name, or of its path if that has a slash.
        """
        kept = np.ones(len(self), bool)
        if label:
            kept &= (self._true[:, self._columns(label)] == 1).any(1) | (self._unknown_classes == label)
        if said:
            kept &= (self._said[:, self._columns(said)] == 1).any(1)
        if outcome:
            is_right = self.values("correct")
            if columns := self._columns(label) + self._columns(said):
                true = self._true[:, columns]
                is_known = np.isfinite(is_right) & np.isfinite(true).all(1)
                is_right = np.where(is_known, (true == self._said[:, columns]).all(1), np.nan)
            kept &= is_right == (outcome == "right")
        if search := search.strip().lower():
            kept &= np.strings.find(self._paths if "/" in search else self._names, search) >= 0
        return kept

    def by_name(self) -> np.ndarray:
        """All rows, in the order of their paths. Images that are no files stay in theirs."""
        keys = list(map(frames.in_order, self._paths.tolist()))
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), int)

    def examples(self, count: int, kept: np.ndarray | None = None) -> np.ndarray:
        """Rows that have maps, from every class alike and class by class. With `kept`, of those images only."""
        rows = self.mapped if kept is None else self.mapped[kept[self.mapped]]
        classes = np.asarray(self.capture.arrays["groups"])[self.capture_rows[rows]]
        return rows[sorted(sampling.balanced(classes, count), key=classes.__getitem__)] if len(rows) else rows

    def worst(self, count: int, label: str = "") -> np.ndarray:
        """The mistakes with the highest loss. Of values, the largest errors."""
        if self.predictions is None:
            return np.zeros(0, int)
        losses = self.values("loss")
        kept = self.matching(label, outcome="wrong" if "correct" in self.table.metrics else "") & (losses > 0)
        return np.flatnonzero(kept)[np.argsort(-losses[kept], kind="stable")[:count]]

    def caption(self, row: int) -> str:
        return captions.caption(self.table, self.task, row, str(self._unknown_classes[row]))

    def explained(self, row: int, method: str | None) -> str:
        place = self.capture_rows[row]
        return captions.explained(self.capture, self.task, place, method) if place >= 0 else ""

    def map_remark(self, row: int, shown: overlays.Shown) -> str:
        """Where the image lacks the map that is `shown`, or that explains something other than the model's answer."""
        if shown and self.capture_rows[row] < 0:
            return "no map"
        if not isinstance(shown, str):
            return ""
        if shown not in self.capture.maps:
            return f"no {shown} map"
        name = self.explained(row, shown)
        return f"map for {name}" if name and name != self.task.in_words(self.table.arrays["predicted"][row]) else ""

    def noun(self) -> str:
        """As in "held-out images"."""
        return f"{SPLIT_NAMES[self.capture.split]} images".removeprefix("all ")

    def _extent(self, count: int, is_sample: bool) -> str:
        total = self.capture.info.splits.get(self.capture.split, count)
        return f"a sample of {count:,} of the {total:,} {self.noun()}" if is_sample else f"all {count:,} {self.noun()}"

    def scored_extent(self) -> str:
        """As in "all 269 held-out images", or "a sample of 96 of the 269 held-out images"."""
        return self._extent(len(self), (self.predictions or self.capture).is_sample)

    def mapped_extent(self) -> str:
        return self._extent(len(self.capture), self.capture.is_sample)

    def file(self, row: int) -> str:
        return bytes(self.table.arrays["files"][row]).decode(errors="surrogateescape")

    def _original(self, row: int, side: int) -> Image.Image | None:
        info = self.capture.info
        found = originals.read(
            self.file(row), self.ids[row], self.folder, info.preprocess if info.reads_files else None
        )
        return overlays.picture(found, side) if found else None

    def draw(self, rows: Rows, shown: overlays.Shown = None, side: int = pictures.SIDE) -> list[Image.Image | None]:
        """Under the map that is `shown`, where an image has one. None for one with no map whose file is not at hand."""
        places = self.capture_rows[np.asarray(rows, int)]
        is_lacking = isinstance(shown, str) and shown not in self.capture.maps
        stored = iter(overlays.draw(self.capture, places[places >= 0], None if is_lacking else shown, side))
        return [next(stored) if x >= 0 else self._original(row, side) for row, x in zip(rows, places, strict=True)]


def named_evaluation(step: int, scored: Predictions) -> evaluation.Evaluation:
    """With the classes named as the captions name them."""
    return evaluation.of_predictions(step, replace(scored, task=scored.task.with_known_names()))


class StepImages:
    """Every split of one step. Each is read when it is first asked for."""

    def __init__(self, run: Run, step: int) -> None:
        self.run, self.step = run, step
        self._splits: dict[str, SplitImages] = {}
        self._evaluations: dict[str, evaluation.Evaluation | None] = {}

    @cached_property
    def folder(self) -> Path:
        with self.run.noting_damage():
            return self.run.working_folder()
        return Path()

    def __getitem__(self, split: str) -> SplitImages:
        if split not in self._splits:
            capture = self.run.load(self.step, split)
            scored = self.run.predictions_for(capture)
            if scored and not np.isin(capture.arrays["positions"], scored.arrays["positions"]).all():
                scored = capture.predictions  # A file was lost between its map and the scoring of all images.
            self._splits[split] = SplitImages(capture, scored, self.folder)
        return self._splits[split]

    def with_id(self, image_id: str) -> list[tuple[SplitImages, int]]:
        """The split and row of each scored image that has this content."""
        splits = map(self.__getitem__, self.run.splits if image_id else ())
        return [(images, int(row)) for images in splits for row in np.flatnonzero(images.ids == image_id)]

    def named(self, file: str) -> tuple[SplitImages, int] | None:
        """The split and row of the scored image that has this path or, if it is no file, this name."""
        for images in map(self.__getitem__, self.run.splits):
            if (row := images.rows_by_file.get(file)) is not None:
                return images, row
        return None

    def evaluation(self, split: str) -> evaluation.Evaluation | None:
        """None where no image has a label."""
        if split not in self._evaluations:
            scored = self[split].predictions
            self._evaluations[split] = named_evaluation(self.step, scored) if scored and scored.counted.any() else None
        return self._evaluations[split]
