"""Taking a source of images through an engine. Captures, the Recorder and training all come this way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor, nn

from attnscope.data import pictures, sampling
from attnscope.engine import faithfulness, view_stability
from attnscope.engine import methods as map_methods
from attnscope.engine.devices import transfer
from attnscope.engine.inputs import feed, items
from attnscope.engine.inputs.source import LoadedImage, Source
from attnscope.engine.runner import Engine, Waiting
from attnscope.engine.several_inputs import Beside, Parameters, stacked
from attnscope.engine.tracing.trace import Focus
from attnscope.errors import InputError, ModelError, no_usable_image, some
from attnscope.intervals import metric_interval
from attnscope.metrics import table
from attnscope.schema.image_table import Arrays, under
from attnscope.schema.manifest import Manifest
from attnscope.schema.predictions import Predictions
from attnscope.schema.run_info import LayerInfo, RunInfo
from attnscope.store.codec import text_array
from attnscope.version import VERSION
from attnscope.workflows.labelling import class_count

SUBSAMPLE = 64
"""How many images of a split get the extra passes for view stability and faithfulness."""
type Shard = tuple[Arrays, dict[str, str]]
"""The arrays of some images, and the files among them that were skipped."""
ClassChoice = int | str | Sequence[int] | Tensor | np.ndarray | None
type Started = Iterator[tuple[feed.Chunk, Waiting]]
KNOWN_WITHIN = 0.15
"""A mean view stability is known well enough once its 95% interval reaches no further than this."""


class Views(NamedTuple):
    """On how many images of a split view stability is measured."""

    fewest: int
    most: int

    @classmethod
    def asked(cls, stability: bool | Literal["quick"]) -> "Views":
        return cls(8, SUBSAMPLE) if stability == "quick" else cls(SUBSAMPLE, SUBSAMPLE) if stability else NO_VIEWS

    def first(self, images: int) -> int:
        """How many of that many images come before the first look at the interval: at least a twentieth more passes."""
        return min(max(self.fewest, images // (20 * view_stability.VIEWS)), self.most, images)


NO_VIEWS = Views(0, 0)


class Subsample(NamedTuple):
    """Some of a split's images, for extra passes."""

    images: Tensor
    maps: Arrays
    targets: Tensor | None
    """The classes that the maps explain."""
    beside: Beside


def _check_no_input_is_left_out(engine: Engine, manifest: Manifest) -> None:
    """As one may be where the rows that were taken for targets fit no output, and the model has an input to spare."""
    plan, rows = engine.plan, (x for x in manifest.targets if isinstance(x, tuple))
    has_misfits = plan.logits and not plan.form and any(len(x) != plan.outputs for x in rows)
    if has_misfits and items.spare_input(takes := Parameters.of(engine.model)):
        raise items.unclear_input(takes)


@dataclass(frozen=True)
class JobOptions:
    """What is captured, and how the model is run."""

    methods: Sequence[str] | None = None
    full_attention: bool = False
    target: ClassChoice = None
    faithfulness: bool = False
    precision: str = "float32"
    batch_size: int | None = None
    focus: Focus = field(default_factory=Focus)
    class_map: bool = True
    """Whether the best map that explains a class is made too, where no `methods` are named."""

    def __post_init__(self) -> None:
        map_methods.normalised(self.methods)
        if self.batch_size is not None and self.batch_size < 1:
            raise InputError("The batch size must be at least 1.")

    def engine(self, model: nn.Module, example: LoadedImage, targets: Manifest, has_regions: bool = False) -> Engine:
        """For items like `example`, with the targets of that manifest."""
        settings = (self.methods, self.full_attention, self.precision, self.batch_size)
        engine = Engine(model, tuple(example.values.shape), *settings, self.focus, example, class_count(targets))
        if has_regions or (self.class_map and not self.methods and not self.focus.layer):
            engine.add_class_map()
        _check_no_input_is_left_out(engine, targets)
        if engine.plan.image_count > 1:
            engine.notes.append("View stability is not measured, since the model takes several images.")
        return engine

    def focus_settings(self) -> dict[str, str]:
        """For a run's identity. Nothing tells whether two functions are the same, so with one a run never resumes."""
        output = uuid4().hex if callable(self.focus.output) else self.focus.output_name
        return {name: value for name, value in (("output", output), ("layer", self.focus.layer)) if value}

    def job(self, engine: Engine) -> "Job":
        """Once the engine knows its task."""
        return Job(engine, self.target, self.faithfulness)


@dataclass
class Job:
    engine: Engine
    target: ClassChoice = None
    """The class that maps explain."""
    faithfulness: bool = False
    tick: Callable[[int], None] = field(default=lambda images: None)
    makes_added_maps: bool = True

    def __post_init__(self) -> None:
        task = self.engine.task
        if self.engine.plan.logits is None and (self.target is not None or self.faithfulness):
            raise ModelError(f"A target or a faithfulness score needs scores, and {self.engine.plan.why_no_head()}.")
        if isinstance(self.target, str) and (self.target != "label" or "label" in task.classes):
            names = {name.casefold(): n for n, name in enumerate(task.classes)}
            names |= {name.casefold(): n for name, n in task.class_order.items()}
            if self.target.casefold() not in names and not self.target.isdecimal():
                raise InputError(f"There is no class '{self.target}'. Give a number, or one of {some(list(names))}.")
            self.target = names[key] if (key := self.target.casefold()) in names else int(key)

    def described(self, info: RunInfo) -> RunInfo:
        """`info` with all that the engine knows."""
        engine, plan = self.engine, self.engine.plan
        layers = {
            name: LayerInfo(
                heads=layout.groups.order.shape[1],
                windows=layout.groups.order.shape[0],
                query_prefix=layout.queries.prefix,
                query_grid=layout.queries.grid,
                key_prefix=layout.keys.prefix,
                key_grid=layout.keys.grid,
            )
            for name, layout in plan.layers.items()
        }
        return replace(
            info,
            task_name=engine.task.name,
            preprocess=info.preprocess if info.reads_files else replace(info.preprocess, size=engine.shape[1:]),  # type: ignore[arg-type]
            outputs=plan.outputs,
            classes=list(engine.task.classes),
            class_order=dict(engine.task.class_order),
            layers=layers,
            gradcam_layer=" + ".join(dict.fromkeys(str(layer.place) for layer in plan.branches)) or None,
            output=engine.focus.output_name,
            image_inputs=list(plan.form.images) if plan.form else [],
            images_mix=plan.images_mix,
            notes=[*info.notes, *engine.notes],
            parameters=sum(parameter.numel() for parameter in engine.model.parameters()),
            convolutions=sum(isinstance(module, nn.Conv2d) for module in engine.model.modules()),
            precision=engine.precision if engine.dtype == torch.float32 else str(engine.dtype).split(".")[1],
            device=str(engine.device),
            fast_path=engine.is_fast,
            fast_path_dropped=engine.fast_path_dropped,
            versions={"attnscope": VERSION, "torch": str(torch.__version__)},
        )

    def _labels(self, source: Source, images: Sequence[LoadedImage]) -> np.ndarray:
        task, targets = self.engine.task, [image.sample.target for image in images]
        name = source.manifest.target_name
        return task.labels([name(x) if task.class_order and isinstance(x, int) else x for x in targets])

    def _explained(self, source: Source, images: dict[int, LoadedImage]) -> Tensor | None:
        """[image]: the class that each one's map explains, or None for the predicted."""
        if self.target is None:
            return None
        if isinstance(self.target, str):
            labels = self._labels(source, list(images.values()))
            if labels.ndim > 1 or labels.dtype.kind != "i" or (labels < 0).any():
                raise InputError("The target 'label' needs one class, known to the model, for every image.")
            return torch.as_tensor(labels).long()
        given, classes = torch.as_tensor(self.target).cpu().long(), self.engine.task.class_count
        if given.ndim and given.shape != (len(source),):
            raise InputError(f"There are {len(source)} images and {given.numel()} targets.")
        if given.min() < 0 or given.max() >= classes:
            raise InputError(f"A target must be a class from 0 to {classes - 1}.")
        return given.expand(len(source))[list(images)]

    def _started(self, source: Source, shards: Sequence[Sequence[int]], with_maps: bool) -> Started:
        engine = self.engine
        names = [name for name in engine.methods if self.makes_added_maps or name not in engine.added]

        def start(chunk: feed.Chunk) -> Waiting:
            beside = stacked([item.beside for item in chunk.items.values()])
            if with_maps:
                targets = self._explained(source, chunk.items)
                return engine.start(chunk.images, targets, names, tick=self.tick, beside=beside)
            return engine.start(chunk.images, names=(), layers=False, tick=self.tick, beside=beside)

        chunks = feed.chunks(source, shards, engine.shape, engine.device, lambda: engine.batch_size)
        return transfer.one_ahead(((chunk, start(chunk)) for chunk in chunks), engine.device)

    def _target_names(self, source: Source, images: list[LoadedImage], labels: np.ndarray) -> list[str]:
        """As the user wrote them. A row of several labels or values is put in the task's words."""
        names = [source.manifest.target_name(image.sample.target) for image in images]
        if labels.ndim == 1:
            return names
        return [self.engine.task.in_words(label) or name for label, name in zip(labels, names, strict=True)]

    def _about(self, source: Source, images: list[LoadedImage], has_masks: bool) -> Arrays:
        about = {
            "ids": text_array([image.sample.id for image in images]),
            "positions": np.array([image.position for image in images]),
            "labels": self._labels(source, images),
            "files": text_array([image.sample.path for image in images]),
        }
        if source.keeps_pictures:
            about["groups"] = text_array(self._target_names(source, images, about["labels"]))
            about["signatures"] = np.stack([image.signature for image in images])
            about |= {"masks": np.array([image.mask for image in images])} if has_masks else {}
        return about

    def _collect(self, source: Source, count: int, started: Started, has_masks: bool) -> Shard:
        arrays, skipped, parts, filled, seen = Arrays(), dict[str, str](), list[Arrays](), 0, 0
        shown: list[bytes | np.ndarray] = []
        while seen < count:
            chunk, waiting = next(started)
            attempts = chunk.finish()
            images = {row: image for row, image in attempts.items() if isinstance(image, LoadedImage)}
            for row in sorted(attempts.keys() - images.keys()):
                if source.keeps_pictures and not source.manifest.samples[row].path:
                    raise InputError(f"{source.name(row).capitalize()} cannot be used: {attempts[row]}.")
                skipped[source.name(row)] = str(attempts[row])
            self.tick(len(attempts) - len(chunk.items))
            seen += len(attempts)
            if not images:
                continue
            usable = slice(None) if len(images) == len(chunk.items) else [row in images for row in chunk.items]
            found = {name: values[usable] for name, values in waiting().items()}
            parts.append(self._about(source, list(images.values()), has_masks))
            # Pixels take a quarter of the memory of a tensor that the user holds, but far more than a Dataset does.
            shown += [x.picture if source.tensor is not None else pictures.jpeg(x.picture) for x in images.values()]
            layers = list(self.engine.plan.layers) if source.keeps_pictures else []
            found |= table.per_image(found | parts[-1], layers, self.engine.task)
            arrays = arrays or {name: np.empty((count, *x.shape[1:]), x.dtype) for name, x in found.items()}
            for name, values in found.items():
                arrays[name][filled : filled + len(images)] = values
            filled += len(images)
        if not parts:
            return {}, skipped
        about: Arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if source.keeps_pictures:
            about["pictures"] = np.array(shown) if source.tensor is None else pictures.Unencoded(shown)
        return about | {name: values[:filled] for name, values in arrays.items()}, skipped

    def shards(self, source: Source, shards: Sequence[range]) -> Iterator[Shard]:
        """For each range of images, all that does not depend on other images."""
        started, has_masks = self._started(source, shards, with_maps=True), any(x.region for x in source.manifest)
        return (self._collect(source, len(shard), started, has_masks) for shard in shards)

    def predict(self, source: Source, split: str, rows: Sequence[int]) -> tuple[Predictions, dict[str, str]]:
        """The model's answer on some rows, by a pass that makes no map, and the files that were skipped."""
        bare = replace(source, keeps_pictures=False)
        arrays, skipped = self._collect(bare, len(rows), self._started(bare, [rows], with_maps=False), False)
        if not arrays:
            raise no_usable_image(skipped)
        del arrays["targets"]
        return Predictions(arrays, split, self.engine.task, len(rows) < len(source)), skipped

    def _first_views(self, images: int, views: Views) -> int:
        """None get views where there is no map, or where the model takes several images."""
        return views.first(images) if self.engine.methods and self.engine.plan.image_count == 1 else 0

    def extra_passes(self, images: int, views: Views) -> int:
        """How many more images `across_split` will send through the model, at least."""
        if not self.engine.methods:
            return 0
        passes = self._first_views(images, views) * view_stability.VIEWS
        if self.faithfulness:
            passes += min(images, SUBSAMPLE) * (len(self.engine.methods) + 1) * faithfulness.PASSES
        return passes

    def _subsample(self, source: Source, arrays: Arrays, rows: list[int]) -> Subsample:
        # Unless files were skipped, a row of the arrays is that row of the source.
        places = rows if len(arrays["labels"]) == len(source) else arrays["positions"][rows].tolist()
        items = list(map(source.load, places))
        images, beside = torch.stack([item.values for item in items]), stacked([item.beside for item in items])
        maps = {method: heat[rows] for method, heat in under(arrays, "maps").items()}
        targets = torch.as_tensor(arrays["targets"][rows]) if "targets" in arrays else None
        return Subsample(images, maps, targets, beside)

    def across_split(self, source: Source, arrays: Arrays, views: Views) -> Arrays:
        """What needs a whole split: neighbours, view stability and faithfulness."""
        found, order = table.across_images(arrays, source.neighbours), sampling.in_turn(arrays["groups"])

        def keep(rows: list[int], scores: Arrays) -> None:
            for name, values in scores.items():
                found.setdefault(f"metrics/{name}", np.full(len(order), np.nan, np.float32))[rows] = values

        done, wanted = 0, self._first_views(len(order), views)
        while rows := sorted(order[done:wanted]):
            scores = view_stability.view_stability(self.engine, *self._subsample(source, arrays, rows))
            keep(rows, scores)
            self.tick(0 if done else len(rows) * view_stability.VIEWS)
            means = [metric_interval(name, found[f"metrics/{name}"]) for name in scores]
            is_known = all(x.high - x.low <= 2 * KNOWN_WITHIN for x in means)
            done, wanted = wanted, wanted if is_known else min(wanted + views.fewest // 2, views.most)
        if self.engine.methods and self.faithfulness:
            images, maps, targets, beside = self._subsample(source, arrays, rows := sorted(order[:SUBSAMPLE]))
            assert targets is not None
            keep(rows, faithfulness.faithfulness(self.engine, images, maps, targets, self.tick, beside))
        return found
