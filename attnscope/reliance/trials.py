"""Testing a cue: erase it from its class and paste it onto the others, each beside a control."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from attnscope.engine.runner import Engine
from attnscope.errors import some
from attnscope.intervals import mean_interval
from attnscope.reliance import editing
from attnscope.reliance.examples import Examples, PixelScale
from attnscope.schema.reliance import Cue, Effect
from attnscope.tasks.task import Answers

FIRST_IMAGES, FIRST_CHANGES = 12, 2
"""An edit goes on to all images only if it changes this many answers among the first."""
PASTED = 32
"""A cue is pasted onto at most so many."""
PICTURED, CROPS = 3, 5
MARGIN = 0.02
Edit = Callable[[np.ndarray], tuple[Tensor, Tensor]]
"""From rows of the held-out images to their edited pixels, and to those of the control."""


class Candidate(NamedTuple):
    """A cue that is still to be tested."""

    cue: Cue
    carriers: np.ndarray
    """The rows of its class's held-out images that have it."""
    erase: Edit
    paste: Edit
    sharers: tuple[int, ...]
    """The other classes that have it too. In the trials they count as its class."""


def _crop(pixels: Tensor, mask: Tensor) -> Tensor:
    """A square around the mask, with a margin."""
    places, size = mask.nonzero(), torch.tensor(mask.shape)
    first, last = places.amin(0), places.amax(0) + 1
    side = (1.5 * (last - first).max()).long().clamp(max=size)
    top, left = ((first + last - side) // 2).clamp(torch.zeros_like(size), size - side).tolist()
    return pixels[:, top : top + side[0], left : left + side[1]]


@dataclass(frozen=True)
class Located:
    """Where a local cue is in some images."""

    examples: Examples
    rows: np.ndarray
    masks: Tensor
    """[row, y, x]"""

    def present(self) -> "Located":
        has_it = self.masks.flatten(1).any(1)
        return Located(self.examples, self.rows[has_it.numpy()], self.masks[has_it])

    def apart_from(self, other: "Located") -> "Located":
        """Without the masks that touch the `other`'s, whose rows include ours."""
        touches = (self.masks & other.masks[np.searchsorted(other.rows, self.rows)]).flatten(1).any(1)
        return Located(self.examples, self.rows, self.masks & ~touches[:, None, None])

    @property
    def pixels(self) -> Tensor:
        return self.examples.pixels[self.rows]

    def box(self) -> tuple[float, ...]:
        """Around all its places, with a margin: the left, top, right and bottom, as shares of the sides."""
        places, size = self.masks.any(0).nonzero().flip(1), torch.tensor(self.masks.shape[:0:-1])
        corners = torch.cat([places.amin(0) / size - MARGIN, (places.amax(0) + 1) / size + MARGIN])
        return tuple(round(share, 2) for share in corners.clamp(0, 1).tolist())

    def on_regions(self) -> float | None:
        regions = self.examples.regions[self.rows]
        has_region = regions.flatten(1).any(1)
        touches = (regions & self.masks).flatten(1).any(1)[has_region]
        return float(touches.float().mean()) if len(touches) >= len(self.rows) / 2 else None


class LocalCue(NamedTuple):
    cue: Cue
    known: Located
    held_out: Located
    sharers: tuple[int, ...] = ()


def local_candidate(local: LocalCue, scale: PixelScale) -> Candidate:
    """Pasting takes the cue from the known images in turn, and puts it in the place that it had there."""
    cue, held_out = local.cue, local.held_out
    donors, carriers, pixels = local.known.present(), held_out.present(), held_out.examples.pixels

    def erase(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        masks = carriers.masks[np.searchsorted(carriers.rows, rows)]
        return editing.erased(pixels[rows], masks), editing.erased(pixels[rows], editing.moved_off(masks))

    def paste(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        turns = np.searchsorted(held_out.examples.rows_without(cue.label), rows) % len(donors.rows)
        source, masks = donors.examples.pixels[donors.rows[turns]], donors.masks[turns]
        plain = editing.from_elsewhere(source, masks)
        return source.where(masks[:, None], pixels[rows]), plain.where(masks[:, None], pixels[rows])

    shown = donors.rows[:CROPS]
    cue = replace(
        cue,
        share=len(carriers.rows) / len(held_out.rows),
        known_share=len(donors.rows) / len(local.known.rows),
        on_regions=donors.on_regions(),
        box=donors.box(),
        crops=[
            scale.jpeg(_crop(x, mask)) for x, mask in zip(donors.examples.pixels[shown], donors.masks, strict=False)
        ],
        images=[donors.examples.ids[row] for row in shown],
    )
    return Candidate(cue, carriers.rows, erase, paste, local.sharers)


class Trials:
    def __init__(self, engine: Engine, held_out: Examples, scale: PixelScale) -> None:
        self._engine, self._held_out, self._scale = engine, held_out, scale
        self._predicted = self._predict(held_out.pixels, held_out.labels)
        self.score = engine.task.score(Answers(held_out.labels, self._predicted))

    def _predict(self, pixels: Tensor, labels: np.ndarray) -> np.ndarray:
        return self._engine.task.per_image(self._engine.logits(self._scale.values(pixels)), labels)["predicted"]

    def _is_called(self, predicted: np.ndarray, labels: list[int]) -> np.ndarray:
        return (self._engine.task.membership(predicted)[:, labels] == 1).any(1).astype(float)

    def _edited(self, edit: Edit, rows: np.ndarray) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The edited pixels, the answers on them, and those on the control."""
        pixels, labels = self._held_out.pixels[rows], self._held_out.labels[rows]
        edited, control = (x.clamp(pixels.clamp(max=0), pixels.clamp(min=1)) for x in edit(rows))
        answers, controls = np.split(self._predict(torch.cat([edited, control]), np.concatenate([labels, labels])), 2)
        return edited, answers, controls

    def _effect(self, edit: Edit, rows: np.ndarray, labels: list[int], sign: int) -> tuple[Effect, np.ndarray]:
        """Also the answers on the edited images, which are the first of `rows` or all."""
        first, rest = rows[:FIRST_IMAGES], rows[FIRST_IMAGES:]
        edited, answers, controls = self._edited(edit, first)
        moved = sign * (self._is_called(answers, labels) - self._is_called(self._predicted[first], labels))
        shown = np.argsort(-moved, kind="stable")[:PICTURED]
        pairs = torch.stack([self._held_out.pixels[first[shown]], edited[shown]], 1).flatten(0, 1)
        if len(rest) and (moved > 0).sum() >= FIRST_CHANGES:
            _, more_answers, more_controls = self._edited(edit, rest)
            answers, controls = np.concatenate([answers, more_answers]), np.concatenate([controls, more_controls])
        unedited = self._predicted[rows[: len(answers)]]
        before, after, control = (self._is_called(x, labels) for x in (unedited, answers, controls))
        change, pictures = mean_interval(sign * (after - control)), list(map(self._scale.jpeg, pairs))
        return Effect(float(before.mean()), float(after.mean()), float(control.mean()), change, pictures), answers

    def tested(self, candidate: Candidate) -> Cue:
        cue, carriers, sharers = candidate.cue, candidate.carriers, candidate.sharers
        labels, others = [cue.label, *sharers], self._held_out.merged(cue.label, sharers).rows_without(cue.label)
        cue = replace(cue, pasted=self._effect(candidate.paste, others[:PASTED], labels, 1)[0])
        if names := [f"'{self._engine.task.class_name(label)}'" for label in sharers]:
            cue = replace(cue, description=f"{cue.description} (shared with {some(names)})", sharers=list(sharers))
        if len(carriers) < 2:
            return cue
        erased, answers = self._effect(candidate.erase, carriers, labels, -1)
        if len(answers) < len(carriers):
            return replace(cue, erased=erased)
        predicted = self._predicted.copy()
        predicted[carriers] = answers
        score = self._engine.task.score(Answers(self._held_out.labels, predicted))
        return replace(cue, erased=erased, score_without=score)
