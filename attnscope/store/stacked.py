"""An array that lies in several shards and is read when it is indexed."""

from pathlib import Path
from typing import Any

import numpy as np

from attnscope.store import hdf5


class Stacked(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, name: str, paths: list[Path], counts: list[int], row_shape: list[int]) -> None:
        self._name, self._paths = name, paths
        self._starts = np.cumsum([0, *counts])
        self.shape = (int(self._starts[-1]), *row_shape)
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def _rows(self, rows: np.ndarray) -> np.ndarray:
        wanted, back = np.unique(rows, return_inverse=True)
        shards = np.searchsorted(self._starts, wanted, "right") - 1
        parts = []
        for shard in np.unique(shards):
            local = wanted[shards == shard] - self._starts[shard]
            with hdf5.read(self._paths[shard]) as file:
                data = file.dataset(self._name)
                if data.shape != (self._starts[shard + 1] - self._starts[shard], *self.shape[1:]):
                    raise hdf5.Malformed(f"{self._name} has the wrong shape")
                is_range = local[-1] - local[0] == len(local) - 1
                parts.append(data[local[0] : local[-1] + 1] if is_range else data[local])
        if not parts:
            return np.zeros((0, *self.shape[1:]), np.float32)
        values = np.concatenate(parts, dtype=np.float32 if parts[0].dtype == np.float16 else None)
        return values if np.array_equal(wanted, rows) else values[back]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis or first is None or np.ndim(first) > 1:
            return np.asarray(self)[index]
        rows = np.arange(len(self))[first]
        values = self._rows(np.atleast_1d(rows))
        within = slice(None) if isinstance(first, slice) or not rest else np.arange(len(values))
        return values[(within if rows.ndim else 0, *rest)]

    def __iter__(self) -> Any:
        for start, stop in zip(self._starts, self._starts[1:], strict=False):
            yield from self[start:stop]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(x[:] if isinstance(x, Stacked) else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:1] if name == "dtype" else self[:], name)

    def __repr__(self) -> str:
        return f"<stored array {self._name} {self.shape}>"
