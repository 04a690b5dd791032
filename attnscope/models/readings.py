"""How well a model fits the user's images under each way of reading them."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from attnscope.data import decode, sampling
from attnscope.engine import guard
from attnscope.engine.backends import BACKENDS
from attnscope.engine.inputs.source import Source
from attnscope.engine.tracing import model_output
from attnscope.errors import InputError
from attnscope.intervals import is_clearly_lower
from attnscope.models import class_order
from attnscope.models.loaded import Loaded
from attnscope.schema.manifest import Manifest
from attnscope.schema.preprocess import Preprocess
from attnscope.tasks import Task, task_for
from attnscope.tasks.classification import MultiClass
from attnscope.tasks.multilabel import MultiLabel

IMAGES = 96
GLANCE = 4
"""A challenger that is no better on this many images is not tried on more."""
KEPT_PIXELS = 1 << 21
"""A larger image is held reduced."""
BATCH_PIXELS = 8 * 224 * 224
NORM_BATCH = 16
FEWEST_LABELLED = 8
SCALE, PLAIN_SHARE = 2.0, 0.3


class Examples:
    """Some of a manifest's files, decoded once. Any number of the first ones holds the classes alike.

    Files whose bands do not suit `preprocess` are left out.
    """

    def __init__(self, manifest: Manifest, preprocess: Preprocess, count: int = IMAGES) -> None:
        self._preprocess = preprocess
        rows = sampling.in_turn(manifest.target_names)[:count]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            decoded = list(pool.map(self._decoded, (manifest.samples[row].path for row in rows)))
        self.manifest = manifest.take(row for row, planes in zip(rows, decoded, strict=True) if planes)
        self._counts = Counter(manifest.target_names)
        self._upright = list(filter(None, decoded))
        self._as_stored: dict[int, list[Image.Image]] = {}

    def _decoded(self, path: str, upright: bool = True) -> list[Image.Image]:
        try:
            planes = decode.read(Path(path), upright)
            self._preprocess.chosen(planes)
        except InputError:  # The capture lists it.
            return []
        factor = int((planes[0].width * planes[0].height * max(len(planes) / 3, 1) / KEPT_PIXELS) ** 0.5)
        return [plane.reduce(factor) for plane in planes] if factor > 1 else planes

    def __len__(self) -> int:
        return len(self._upright)

    def weights(self, count: int) -> np.ndarray:
        """For the first examples, summing to 1: what gives them the class mix of all the files."""
        names = self.manifest.target_names[:count]
        weights = np.array([self._counts[name] / names.count(name) for name in names])
        return weights / weights.sum()

    def planes(self, row: int, upright: bool = True) -> list[Image.Image]:
        if upright:
            return self._upright[row]
        if row not in self._as_stored:
            self._as_stored[row] = self._decoded(self.manifest.samples[row].path, upright=False)
        return self._as_stored[row]

    def values(self, reading: Loaded, rows: range) -> Tensor:
        def one(row: int) -> np.ndarray:
            planes = self.planes(row, reading.preprocess.upright)
            if reading.processor and planes[0].mode != "F":
                return reading.processor(planes[0].convert("RGB"))
            return reading.preprocess.normalise(reading.preprocess.pixels(planes))

        return torch.from_numpy(np.stack(list(map(one, rows))))


def _batch_size(reading: Loaded) -> int:
    return max(BATCH_PIXELS // int(np.prod(reading.preprocess.size)), 2)


class _Enough(Exception):
    """Ends a forward pass once the layers that matter have run."""


class Fits:
    """One model on some examples. Use it inside `guard.borrowed`. Each image is run once under each reading."""

    def __init__(
        self, loaded: Loaded, examples: Examples, targets: Sequence[Any], task_name: str | None = None
    ) -> None:
        self.model, self.examples, self._classes = loaded.model, examples, loaded.classes
        self._targets, self._task_name, self._output = targets, task_name or loaded.task, loaded.output
        self._logits: dict[tuple[Preprocess, bool], np.ndarray] = {}
        self._distances: dict[tuple[Preprocess, int, int], float] = {}
        self._called: list[Any] = []
        """The batch norms of the last pass, in the order in which they ran."""
        self._backend: AbstractContextManager[object] | None = None
        self.norms = [
            x
            for x in self.model.modules()
            if isinstance(x, nn.BatchNorm2d) and x.running_mean is not None and x.running_mean.any()
        ]

    def _call(self, images: Tensor) -> Tensor:
        output = model_output.call(self.model, images.to(*guard.placement(self.model)))
        return model_output.pick(output, self._output)

    def _fastest(self, images: Tensor) -> AbstractContextManager[object]:
        for backend in BACKENDS:
            with suppress(Exception):  # Whatever the model does that a backend cannot, the plain path still can.
                if backend.suits(self.model, guard.placement(self.model)[0], IMAGES):
                    expected = self._call(images)
                    with (made := backend.make()):
                        if (self._call(images) - expected).abs().max() <= 1e-3 * expected.abs().max():
                            return made
        return nullcontext()

    def _outputs(self, reading: Loaded, done: int, count: int) -> Tensor:
        """Of the next batch after the first `done` examples, where `count` are wanted in all."""
        images = self.examples.values(reading, range(done, min(done + _batch_size(reading), count)))
        self._backend = self._backend or self._fastest(images[:2])
        with self._backend, torch.no_grad():
            return self._call(images)

    def logits(self, reading: Loaded, count: int) -> np.ndarray | None:
        """[image, output] of the first `count` examples. None where the model does not take such input."""
        key, count = (reading.preprocess, reading.processor is None), min(count, len(self.examples))
        while (done := len(self._logits.get(key, ()))) < count:
            try:
                output = self._outputs(reading, done, count)
            except (RuntimeError, AssertionError, ValueError):
                return None
            if output.ndim != 2:
                return None
            values = output.float().cpu().numpy()
            self._logits[key] = np.concatenate([self._logits[key], values]) if done else values
        return self._logits[key][:count]

    def task(self, logits: np.ndarray) -> Task:
        """With the class order that fits `logits` best, among those that the model may have."""
        task = task_for(logits.shape[1], self._targets, self._task_name)(logits.shape[1])
        names, seen = task.names_in(self._targets), np.array(self.examples.manifest.target_names[: len(logits)])
        classes = self._classes if len(self._classes) == task.class_count else []
        if order := class_order.declared_order(names, classes, task.class_count):
            return replace(task, class_order=order)
        orders = class_order.usual_orders(names, bool(classes), task.class_count)
        is_learnable = isinstance(task, MultiClass) and class_order.can_be_learned(names, task.class_count)
        if is_learnable and len(logits) >= 2 * len(names):
            orders.append(class_order.best_order(task.strength(logits)[seen != ""], seen[seen != ""]))
        if isinstance(task, MultiLabel) and len(names) == task.outputs:
            in_turn = replace(task, class_order={name: n for n, name in enumerate(names)})
            labels = in_turn.labels(self.examples.manifest.targets[: len(logits)])
            orders.append(class_order.best_label_order(task.strength(logits), labels, names))
        options = [replace(task, class_order=order) for order in orders]
        return min(options, key=lambda option: np.nan_to_num(self._losses(option, logits), nan=1.0).mean())

    def _losses(self, task: Task, logits: np.ndarray) -> np.ndarray:
        labels = task.labels(self.examples.manifest.targets[: len(logits)])
        known = task.is_labelled(labels)
        losses = np.nan_to_num(task.per_image(logits, labels)["metrics/loss"].astype(float), nan=1e6)
        return (
            np.where(known, losses / (task.blind_loss(labels[known]) or 1.0), np.nan)
            if known.any()
            else np.full(len(labels), np.nan)
        )

    def losses(self, reading: Loaded, count: int) -> np.ndarray | None:
        """[image], over the loss of a blind guess, for those of the first `count` examples that have a label."""
        if not any(target is not None for target in self._targets) or (logits := self.logits(reading, count)) is None:
            return None
        losses = self._losses(self.task(logits), logits)
        return (
            losses[~np.isnan(losses)]
            if (~np.isnan(losses)).sum() >= min(FEWEST_LABELLED, max(len(losses), 4))
            else None
        )

    def misfit(self, reading: Loaded, count: int) -> float:
        """The logarithm of the loss, mostly with the logits brought to one scale.

        Zooming in or sharpening makes a model surer, which lowers its plain loss without making it any more right.
        """
        if (losses := self.losses(reading, count)) is None or (logits := self.logits(reading, count)) is None:
            return np.inf
        plain, task = np.log(losses.mean() + 1e-6), self.task(logits)
        if (
            not isinstance(task, MultiClass)
            or not (spread := (logits - (logits.mean(1, keepdims=True) if task.outputs > 1 else 0)).std()) > 0
        ):
            return float(plain)
        scaled = np.nanmean(self._losses(task, logits * (SCALE / spread)))
        return float(PLAIN_SHARE * plain + (1 - PLAIN_SHARE) * np.log(scaled + 1e-6))

    def _moments(self, images: Tensor, layers: int) -> list[Tensor]:
        """For each of the first batch norms, its input's mean and mean square as [image, 2, channel]."""
        found: list[Tensor] = []

        def measure(norm: Any, inputs: Any) -> None:
            values = inputs[0].float()  # torch.var_mean would take longer than the model.
            found.append(torch.stack([values.mean((2, 3)), values.square().mean((2, 3))], 1))
            self._called.append(norm)
            if len(found) == layers:
                raise _Enough

        self._called = []
        with ExitStack() as undo, suppress(_Enough), torch.no_grad():
            for norm in self.norms:
                undo.enter_context(norm.register_forward_pre_hook(measure))
            self._call(images.contiguous(memory_format=torch.channels_last))
        return found

    def norm_distance(self, reading: Loaded, count: int, layers: int | None = None) -> float:
        """How far the input of the first batch norms is from the statistics that they stored, in deviations."""
        count, layers = min(count, len(self.examples)), layers or len(self.norms)
        if (key := (reading.preprocess, count, layers)) not in self._distances and self.norms:
            batch, weights = _batch_size(reading), torch.tensor(self.examples.weights(count)).float()
            rows = (range(start, min(start + batch, count)) for start in range(0, count, batch))
            with suppress(RuntimeError, AssertionError, ValueError):
                parts = [self._moments(self.examples.values(reading, x), layers) for x in rows]
                gaps = []
                for norm, *moments in zip(self._called, *parts, strict=True):
                    mean, square = torch.tensordot(weights.to(moments[0].device), torch.cat(moments), 1)
                    stored, variance = norm.running_var + norm.eps, (square - mean**2).clamp(min=0) + norm.eps
                    gaps.append(
                        float(
                            (
                                (mean - norm.running_mean).abs() / stored.sqrt() + (variance / stored).log().abs() / 2
                            ).mean()
                        )
                    )
                self._distances[key] = float(np.nan_to_num(np.mean(gaps), nan=np.inf))
        return self._distances.get(key, np.inf)


class FitsInBatches(Fits):
    """With each batch norm using its batch's own statistics, as in training.

    Stored statistics lag behind weights that were still changing fast, and a wrong reading may happen to suit them.
    """

    @override
    def _outputs(self, reading: Loaded, done: int, count: int) -> Tensor:
        end = min(done + NORM_BATCH, len(self.examples))
        images = self.examples.values(reading, range(max(end - NORM_BATCH, 0), end))
        with ExitStack() as undo, torch.no_grad():
            for norm in self.norms:
                undo.callback(vars(norm).update, training=norm.training, track_running_stats=True)
                vars(norm).update(training=True, track_running_stats=False)
            return self._call(images)[done - end :]


def evidence_in(manifest: Manifest) -> Manifest:
    """The training images where there are some, since a model's loss is sharpest on those."""
    return manifest.take(rows) if (rows := manifest.rows_by_split().get("train")) else manifest


def _measured(option: Loaded, examples: Examples, images: Source, count: int) -> tuple[np.ndarray | None, float]:
    """The losses on twice `count` examples, and the distance from the batch norms' statistics on `count`."""
    option = option.trying(levels=images.preprocess.levels)
    with guard.borrowed(option.model):
        fits = Fits(option, examples, list(dict.fromkeys(images.manifest.targets)))
        return fits.losses(option, 2 * count), fits.norm_distance(option, count)


def choose_model(options: Sequence[Loaded], images: Source, has_default: bool) -> tuple[int, str] | None:
    """Which of several models with the same weights the images speak for, and why. The first is the one to beat.

    If it `has_default`, the caller takes the first where nothing is clear, so only another's being better matters.
    """
    if not images.is_files or not len(examples := Examples(evidence_in(images.manifest), options[0].preprocess, 32)):
        return None
    if has_default:
        losses, distances = zip(*(_measured(option, examples, images, GLANCE) for option in options), strict=True)
        means = [np.inf if x is None else x.mean() for x in losses]
        if np.argmin(means) == np.argmin(distances) == 0 and min(means[0], distances[0]) < np.inf:
            return None
    losses, distances = zip(*(_measured(option, examples, images, 16) for option in options), strict=True)

    def is_clear(best: int, beats: Any) -> bool:
        return all(beats(other) for other in ([0] if best else range(1, len(options))))

    def has_lower_loss(best: int, other: int) -> bool:
        ours, theirs = losses[best], losses[other]
        return ours is not None and ours.mean() < 0.8 and (theirs is None or is_clearly_lower(ours, theirs))

    best = int(np.argmin([np.inf if x is None else x.mean() for x in losses]))
    if is_clear(best, lambda other: has_lower_loss(best, other)):
        return best, "lowest loss on the labelled images"
    best = int(np.argmin(distances))
    if distances[best] < 0.5 and is_clear(best, lambda n: distances[best] < 0.6 * distances[n]):
        return best, "closest to the batch norms' stored statistics"
    return None
