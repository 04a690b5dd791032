"""What a page is given: the selection, and the run, step and split that it names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from attnscope.diagnosis.evidence import Evidence
from attnscope.drawing.split_images import SplitImages, StepImages
from attnscope.reporting.markup import Cell
from attnscope.schema.capture import Capture
from attnscope.store.reader import Run
from attnscope.viewer import runs
from attnscope.viewer.controls import Controls
from attnscope.viewer.selection import Selection


@dataclass
class View:
    controls: Controls
    paths: dict[str, Path]
    """Of every run that is listed, by name."""
    run: Run
    steps: list[int]
    step: int
    split: str

    @property
    def selection(self) -> Selection:
        return self.controls.selection

    @cached_property
    def capture(self) -> Capture:
        return self.run.load(self.step, self.split)

    @cached_property
    def step_images(self) -> StepImages:
        return runs.images_at(self.run, self.step)

    @property
    def images(self) -> SplitImages:
        return self.step_images[self.split]

    @cached_property
    def evidence(self) -> Evidence:
        return runs.evidence_at(self.run, self.step)

    @property
    def at_step(self) -> str:
        """For the end of a sentence, in a run that has several steps."""
        return f" at step {self.step}" if len(self.steps) > 1 else ""

    def to_last_step(self) -> Cell:
        """A link to the same page there."""
        return Cell("Go to the last step", self.selection.link(step=None))

    @property
    def method(self) -> str | None:
        """The chosen map, on a page that has no box for it."""
        return self.controls.value("map", list(self.capture.maps) or [None], self.capture.primary_method)

    def choose_method(self, default: str | None = None) -> str | None:
        """The chosen map, with a box to choose another."""
        if not (methods := list(self.capture.maps)):
            return None
        return self.controls.box("Map", "map", methods, default or self.capture.primary_method)
