"""Reading single images from data sets and streams, through the user's own transforms and batching code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, override

from attnscope.engine import guard
from attnscope.engine.inputs import transforms
from attnscope.engine.inputs.datasets import private_copy
from attnscope.engine.inputs.items import as_target, further_targets, image_and_label, single_items, unbatched
from attnscope.engine.inputs.loaders import Collate
from attnscope.engine.inputs.source import RawImage
from attnscope.engine.several_inputs import ONE_IMAGE, Parameters
from attnscope.errors import InputError
from attnscope.schema.manifest import Manifest, Sample


@dataclass(frozen=True)
class DatasetReader:
    dataset: Any
    collate: Collate | None = None
    has_files: bool = False
    """Whether the images' ids come from their files, so that their pixels need no digest."""
    unaugmented: bool = False
    stand_in: Any = None
    """The pipeline to use in place of one that augments."""
    takes: Parameters = ONE_IMAGE

    def _item(self, row: int) -> Any:
        return self.dataset[row]

    def _collated(self, item: Any) -> tuple[Any, Any]:
        if image_and_label(item)[0] is None and not isinstance(item, Mapping):
            raise InputError("the data set gives None for it")
        if self.collate is None:
            return image_and_label(item, self.takes)
        try:
            batch = self.collate([item])
        except (AssertionError, ValueError, IndexError):  # MixUp wants pairs.
            batch = self.collate([item, item])
        return next(unbatched(batch, self.takes))

    def watch(self, row: int) -> tuple[RawImage, transforms.Watch]:
        with transforms.watching(self.unaugmented, self.stand_in) as watch:
            image, label = self._collated(self._item(row))
        return RawImage(image, as_target(label), "" if self.has_files else watch.image_id(image)), watch

    def has_other_targets(self, rows: range) -> bool:
        """Whether items hold another column that repeats its values, as labels do and an index does not."""
        columns = zip(*(further_targets(self._item(row), self.takes) for row in rows), strict=False)
        return any(1 < len(set(column)) < len(column) for column in columns)

    def __call__(self, row: int) -> RawImage:
        return self.watch(row)[0]


@dataclass
class _Cursor:
    items: Iterator[Any] = field(default_factory=lambda: iter(()))
    position: float = float("inf")


@dataclass(frozen=True)
class StreamReader(DatasetReader):
    """For a data set that can only be iterated. It holds one image at a time, and starts again to go back."""

    _cursor: _Cursor = field(default_factory=_Cursor, init=False)

    def _items(self) -> Iterator[Any]:
        for item in private_copy(self.dataset):  # so that every pass finds it as it was
            yield from single_items(item, self.takes) if self.collate is None else [item]

    @override
    def _item(self, row: int) -> Any:
        cursor = self._cursor
        if row < cursor.position:
            cursor.items, cursor.position = self._items(), 0
        try:
            while True:
                with guard.own_randomness(seed=int(cursor.position)):  # so that every pass has the same order
                    item = next(cursor.items)
                cursor.position += 1
                if cursor.position > row:
                    return item
        except StopIteration:
            cursor.position = float("inf")
            raise InputError("the data set ended before it") from None

    def scan(self, most: int) -> Manifest:
        """The targets of up to `most` images."""

        def samples() -> Iterator[Sample]:
            for row in range(most):
                try:
                    yield Sample(target=as_target(image_and_label(self._item(row), self.takes)[1]))
                except InputError:
                    return

        with transforms.watching(unaugmented=True):
            return Manifest(list(samples()), list(map(str, getattr(self.dataset, "classes", ()))))
