"""Taking a source of images through an engine. Captures, the Recorder and training all come this way."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

import attnscope
from attnscope.engine import faithfulness, feed, transfer, views
from attnscope.engine.runner import Engine, Waiting
from attnscope.engine.sources import Item, Source
from attnscope.errors import InputError, ModelError, some
from attnscope.images import pictures, sampling
from attnscope.metrics import table
from attnscope.records import Arrays, under

SUBSAMPLE = 64
Shard = tuple[Arrays, dict[str, str]]
Target = int | str | Sequence[int] | Tensor | np.ndarray | None


@dataclass
class Job:
    engine: Engine
    classes: list[str]
    labels: dict[str, int]
    """The output that each of the user's class names stands for."""
    target: Target = None
    views: int = 0
    """How many images of a split get the extra passes for view stability."""
    faithfulness: bool = False
    tick: Callable[[int], None] = field(default=lambda images: None)

    def __post_init__(self) -> None:
        if self.engine.plan.logits is None and (self.target is not None or self.faithfulness):
            raise ModelError("A target or a faithfulness score needs a model with a classification head.")
        if isinstance(self.target, str) and (self.target != "label" or "label" in self.classes):
            names = {name.casefold(): n for n, name in enumerate(self.classes)}
            names |= {name.casefold(): n for name, n in self.labels.items()}
            if self.target.casefold() not in names and not self.target.isdecimal():
                raise InputError(f"There is no class '{self.target}'. Give a number, or one of {some(list(names))}.")
            self.target = names[key] if (key := self.target.casefold()) in names else int(key)

    def info(self) -> dict[str, Any]:
        engine = self.engine
        return {
            "classes": self.classes,
            "layers": {
                name: {
                    "heads": layout.groups.order.shape[1],
                    "windows": layout.groups.order.shape[0],
                    "query_prefix": layout.queries.prefix,
                    "query_grid": layout.queries.grid,
                    "key_prefix": layout.keys.prefix,
                    "key_grid": layout.keys.grid,
                }
                for name, layout in engine.plan.layers.items()
            },
            "gradcam_layer": engine.plan.spot and engine.plan.spot.module,
            "images_mix": engine.plan.images_mix,
            "notes": engine.notes,
            "parameters": sum(parameter.numel() for parameter in engine.model.parameters()),
            "precision": engine.precision if engine.dtype == torch.float32 else str(engine.dtype).split(".")[1],
            "device": str(engine.device),
            "fast_path": engine.is_fast,
            "versions": {"attnscope": attnscope.__version__, "torch": str(torch.__version__)},
        }

    def _label(self, item: Item) -> int:
        label = self.labels.get(item.group, -1 if self.labels else item.label)
        return label if label < self.engine.plan.outputs else -1

    def _targets(self, source: Source, items: dict[int, Item]) -> Tensor | None:
        if self.target is None:
            return None
        if isinstance(self.target, str):
            chosen = torch.tensor([self._label(item) for item in items.values()])
            if (chosen < 0).any():
                raise InputError("The target 'label' needs a class, known to the model, for every image.")
            return chosen
        given = torch.as_tensor(self.target).cpu().long()
        if given.ndim and given.shape != (source.count,):
            raise InputError(f"There are {source.count} images and {given.numel()} targets.")
        if given.min() < 0 or given.max() >= self.engine.plan.outputs:
            raise InputError(f"A target must be a class from 0 to {self.engine.plan.outputs - 1}.")
        return given.expand(source.count)[list(items)]

    def _started(self, source: Source, shards: Sequence[range]) -> Iterator[tuple[feed.Chunk, Waiting]]:
        for chunk in feed.chunks(source, shards, self.engine.shape, self.engine.device, lambda: self.engine.batch_size):
            targets = self._targets(source, chunk.items)
            yield chunk, self.engine.start(chunk.images, targets, tick=self.tick)

    def _about(self, source: Source, items: dict[int, Item]) -> Arrays:
        return {
            "positions": np.array(list(items)),
            "labels": np.array([self._label(item) for item in items.values()], np.int32),
            "files": np.array([os.fsencode(item.file) for item in items.values()]),
            "groups": np.array([os.fsencode(item.group) for item in items.values()]),
            "signatures": np.stack([item.signature for item in items.values()]),
        } | ({"masks": np.array([item.mask for item in items.values()])} if source.has_masks else {})

    def _collect(self, source: Source, count: int, started: Iterator[tuple[feed.Chunk, Waiting]]) -> Shard:
        arrays, skipped, parts, filled, seen = Arrays(), dict[str, str](), list[Arrays](), 0, 0
        shown: list[bytes | np.ndarray] = []
        while seen < count:
            chunk, waiting = next(started)
            attempts = chunk.finish()
            items = {position: item for position, item in attempts.items() if isinstance(item, Item)}
            for position in sorted(attempts.keys() - items.keys()):
                if not source.entries:
                    raise InputError(f"{source.name(position).capitalize()} cannot be used: {attempts[position]}.")
                skipped[source.name(position)] = str(attempts[position])
            self.tick(len(attempts) - len(chunk.items))
            seen += len(attempts)
            if not items:
                continue
            rows = slice(None) if len(items) == len(chunk.items) else [position in items for position in chunk.items]
            found = {name: values[rows] for name, values in waiting().items()}
            parts.append(self._about(source, items))
            # Pixels take a quarter of the memory of a tensor that the user holds, but far more than a Dataset does.
            shown += [x.picture if source.tensor is not None else pictures.jpeg(x.picture) for x in items.values()]
            found |= table.per_image(found | parts[-1], list(self.engine.plan.layers))
            arrays = arrays or {name: np.empty((count, *x.shape[1:]), x.dtype) for name, x in found.items()}
            for name, values in found.items():
                arrays[name][filled : filled + len(items)] = values
            filled += len(items)
        if not parts:
            return {}, skipped
        about: Arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        about["pictures"] = np.array(shown) if source.tensor is None else pictures.Unencoded(shown)
        return about | {name: values[:filled] for name, values in arrays.items()}, skipped

    def shards(self, source: Source, shards: Sequence[range]) -> Iterator[Shard]:
        """For each range of images, all that does not depend on other images, and the files that were skipped."""
        started = transfer.one_ahead(self._started(source, shards), self.engine.device)
        return (self._collect(source, len(shard), started) for shard in shards)

    def extra_passes(self, images: int) -> int:
        """How many more images `finish` will send through the model."""
        scored = min(images, SUBSAMPLE) * (len(self.engine.methods) + 1) * faithfulness.PASSES * self.faithfulness
        return (min(images, self.views) * views.VIEWS + scored) * bool(self.engine.methods)

    def finish(self, source: Source, arrays: Arrays) -> Arrays:
        """What needs a whole split: neighbours, and the extra passes on a fixed subsample."""
        found = table.across_images(arrays)
        for count, is_views in ((self.views, True), (SUBSAMPLE * self.faithfulness, False)):
            if not count or not self.engine.methods:
                continue
            rows = sampling.balanced(arrays["groups"], count)
            images = torch.stack([source.item(int(position)).values for position in arrays["positions"][rows]])
            maps = {method: heat[rows] for method, heat in under(arrays, "maps").items()}
            targets = torch.as_tensor(arrays["targets"][rows]) if "targets" in arrays else None
            if is_views:
                scores = views.view_stability(self.engine, images, maps, targets)
                self.tick(len(rows) * views.VIEWS)
            else:
                assert targets is not None
                scores = faithfulness.faithfulness(self.engine, images, maps, targets, self.tick)
            for name, values in scores.items():
                found[f"metrics/{name}"] = np.full(len(arrays["labels"]), np.nan, np.float32)
                found[f"metrics/{name}"][rows] = values
        return found
