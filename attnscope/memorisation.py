"""Memorisation: the training score that is lost when attention is frozen, less the held-out score that is lost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np
from torch import Tensor

from attnscope.data import sampling
from attnscope.engine import freezing
from attnscope.engine.branch_freezing import BranchFreezer
from attnscope.engine.freezing import Freezer, Frozen
from attnscope.engine.inputs import feed
from attnscope.engine.inputs.source import Source
from attnscope.engine.runner import MAX_ATTENTION_BYTES, Engine
from attnscope.intervals import difference, paired_gain
from attnscope.progress import counting
from attnscope.schema.memorisation import Freezing, Memorisation
from attnscope.schema.predictions import Predictions
from attnscope.tasks.classification import MultiClass
from attnscope.tasks.task import Answers

PASSES_PER_TRAINING_IMAGE = 4
"""Training on an image for 30 epochs takes as long as about 100 forward passes."""
OTHER_PASSES = 4
"""Beside those for each layer and head: for the mean, with all frozen, and twice with none."""
IMAGES = (128, 1000)
"""Of each split, within these bounds as many as those passes allow."""
NEARLY = 0.8
"""A layer comes close to the one that memorises most with this share of its figure."""
NOT_MEASURED = "Memorisation was not measured"


@dataclass
class _Side:
    """Some images of one split."""

    engine: Engine
    source: Source
    labels: dict[int, np.ndarray]
    """By position in the source."""
    tick: Callable[[int], None]

    @classmethod
    def of(cls, engine: Engine, source: Source, known: Predictions, count: int, tick: Callable[[int], None]) -> "_Side":
        rows = np.flatnonzero(known.counted)
        classes = known.labels[rows] if isinstance(known.task, MultiClass) else np.zeros(len(rows))
        rows = rows[sampling.balanced(classes, count)]
        positions = np.asarray(known.arrays["positions"])[rows].tolist()
        return cls(engine, source, dict(zip(positions, known.labels[rows], strict=True)), tick)

    def _chunks(self) -> Iterator[feed.Chunk]:
        engine, bare = self.engine, replace(self.source, keeps_pictures=False)
        return feed.chunks(bare, [sorted(self.labels)], engine.shape, engine.device, lambda: engine.batch_size)

    def contributions(self, models: Sequence[Callable[[Tensor], np.ndarray]]) -> np.ndarray:
        """[model, image]: each image's part of the score. The images are read once for all."""
        task, positions, outputs = self.engine.task, list[int](), []
        for chunk in (chunk for chunk in self._chunks() if chunk.items):
            positions += chunk.items
            outputs.append(np.stack([model(chunk.images) for model in models]))
            self.tick(len(models) * len(chunk.items))
        labels = np.array([self.labels[position] for position in positions])
        answers = (Answers(labels, task.per_image(x, labels)["predicted"]) for x in np.concatenate(outputs, 1))
        return np.stack(list(map(task.contributions, answers)))


class _Trials:
    def __init__(self, freezer: Freezer | BranchFreezer, train: _Side, held_out: _Side) -> None:
        self._freezer, self._sides = freezer, (train, held_out)
        train.contributions([freezer.observe])

    def of(self, choices: Sequence[Frozen]) -> list[Freezing]:
        """The model as it is answers again each time, since a data set may draw another augmentation."""
        models = [partial(self._freezer.logits, frozen=frozen) for frozen in ({}, *choices)]
        ours, theirs = (
            [paired_gain(before, after) for after in frozen]
            for before, *frozen in (side.contributions(models) for side in self._sides)
        )
        return [Freezing(x.mean, y.mean, difference(x, y)) for x, y in zip(ours, theirs, strict=True)]

    def by_head(self, heads: Frozen, most: int) -> dict[str, list[Freezing]]:
        """Of the first layer, and of those after it while they have at `most` so many heads together."""
        chosen = list(heads)[: max(sum(total <= most for total in accumulate(map(len, heads.values()))), 1)]
        found = iter(self.of([{name: [head]} for name in chosen for head in heads[name]]))
        return {name: [next(found) for _ in heads[name]] for name in chosen}


def suspects(layers: dict[str, Freezing]) -> list[str]:
    """The last layer that comes close to the largest figure, and then the earlier ones that do.

    Freezing a layer also upsets those after it, so an early one is charged with what a later one memorised.
    """
    figures = {name: x.memorisation.mean for name, x in layers.items() if x.memorisation.low > 0}
    return [name for name in reversed(figures) if figures[name] >= NEARLY * max(figures.values())]


def measure(
    engine: Engine, sources: Mapping[str, Source], train: Predictions, held_out: Predictions, progress: bool = False
) -> Memorisation:
    """`sources` are by split. The predictions tell which of their images count, and the labels."""
    if engine.plan.form:
        return Memorisation(omission=f"{NOT_MEASURED}: the model takes several inputs.")
    if freezing.mean_bytes(engine) > MAX_ATTENTION_BYTES:
        return Memorisation(omission=f"{NOT_MEASURED}: one image's attention is past the limit of 1 GiB.")
    freezer = Freezer(engine) if engine.plan.layers else BranchFreezer(engine)
    if not (heads := freezer.parts):
        return Memorisation(omission=f"{NOT_MEASURED}: the model has no attention, and no residual branch, to freeze.")
    allowed = PASSES_PER_TRAINING_IMAGE * len(sources["train"])
    rounds = OTHER_PASSES + len(heads) + max(map(len, heads.values()))
    count = int(np.clip(allowed // (2 * rounds), *IMAGES))
    images = sum(min(count, int(x.counted.sum())) for x in (train, held_out))
    with counting("Measuring memorisation", rounds * images, progress) as tick:
        sides = [_Side.of(engine, sources[x.split], x, count, tick) for x in (train, held_out)]
        trials = _Trials(freezer, *sides)
        whole, *by_layer = trials.of([heads, *({name: heads[name]} for name in heads)])
        layers = dict(zip(heads, by_layer, strict=True))
        train_images, held_out_images = (len(side.labels) for side in sides)
        found = Memorisation(whole, layers, train_images=train_images, held_out_images=held_out_images)
        if not engine.plan.layers:
            # A frozen stage upsets all the others, so the one that memorised does not stand out.
            return replace(found, is_of_attention=False)
        named = suspects(layers)
        ranked = list(dict.fromkeys(named + sorted(layers, key=lambda name: -layers[name].memorisation.mean)))
        by_head = trials.by_head({name: heads[name] for name in ranked}, allowed // images - OTHER_PASSES - len(heads))
        return replace(found, heads=by_head, named=named)
