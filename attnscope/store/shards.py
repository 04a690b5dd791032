"""One split of one step, written in shards. Several processes may each write their own."""

from typing import Any

import numpy as np

from attnscope.schema.capture import HEAD_METRICS
from attnscope.schema.image_table import Arrays
from attnscope.schema.run_info import RunInfo
from attnscope.store import codec, hdf5
from attnscope.store.folder import IMAGE_ARRAYS, Folder, is_table
from attnscope.store.steps import SplitContents, rounded


class Shards:
    def __init__(self, folder: Folder, step: int, split: str, count: int, info: RunInfo) -> None:
        self.folder, self.step, self.split, self.count, self.info = folder, step, split, count, info
        self._only: tuple[Arrays, dict[str, Any]] | None = None
        """Where there is just one shard, it is kept and need not be read again."""

    def has(self, shard: int) -> bool:
        return not any(hdf5.defect(self.folder.shard(home, self.split, shard)) for home in (self.step, None))

    def write(self, shard: int, arrays: Arrays, skipped: dict[str, str]) -> None:
        shared = self.folder.shard(None, self.split, shard)
        if hdf5.defect(shared, verify_checksum=False):
            hdf5.write(shared, {k: np.asarray(v) for k, v in arrays.items() if k in IMAGE_ARRAYS}, {"info": self.info})
        shapes = {name: list(array.shape[1:]) for name, array in arrays.items()}
        about = {"info": self.info, "count": len(arrays.get("labels", ())), "shapes": shapes, "skipped": skipped}
        own = {name: array for name, array in arrays.items() if name not in IMAGE_ARRAYS}
        hdf5.write(self.folder.shard(self.step, self.split, shard), own, about)
        self._only = (arrays, about) if self.count == 1 else None

    def _read(self, shard: int, heads: list[str]) -> tuple[Arrays, dict[str, Any]]:
        with hdf5.read(self.folder.shard(self.step, self.split, shard)) as file:
            about = file.about()
            return {name: file.dataset(name)[:] for name in about["shapes"] if is_table(name) or name in heads}, about

    def gather(self) -> tuple[Arrays, SplitContents]:
        """All the split's arrays, with the per-image table in memory, and what a summary says of them."""
        heads = [f"layers/{layer}/{metric}" for layer in self.info.layers for metric in HEAD_METRICS]
        sums, finite = Arrays(dict.fromkeys(heads, 0.0)), Arrays(dict.fromkeys(heads, 0))
        counts, shapes, skipped, columns = list[int](), Arrays(), Arrays(), dict[str, list[np.ndarray]]()
        for shard in range(self.count):
            arrays, about = self._only or self._read(shard, heads)
            for name in filter(is_table, arrays):
                columns.setdefault(name, []).append(arrays[name])
            for name in heads if arrays else ():
                is_finite = np.isfinite(arrays[name])
                sums[name] += arrays[name].sum(0, np.float64, where=is_finite)
                finite[name] += is_finite.sum(0)
            counts.append(about["count"])
            shapes |= about["shapes"]
            skipped |= about["skipped"]
        with np.errstate(invalid="ignore"):
            means = {name: list(map(rounded, sums[name] / finite[name])) for name in heads}
        by_metric = {m: {layer: means[f"layers/{layer}/{m}"] for layer in self.info.layers} for m in HEAD_METRICS}
        contents = SplitContents(counts, shapes, skipped, by_metric, list(columns))
        if self._only:
            return self._only[0], contents
        table = {name: np.concatenate(parts) for name, parts in columns.items()}
        return codec.stacked(self.folder, self.step, self.split, contents) | table, contents
