"""Python objects in the driver as a source."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from mapfold.errors import UsageError
from mapfold.formats.base import Batch, Piece, Source, SplitOptions, Splits, default_split_size
from mapfold.kernel.native import decode_values, encode_values
from mapfold.kernel.pickling import naming_classes
from mapfold.sizes import amount

_BATCH = 1024
_ITEM_SIZE = 8  # What a number in a range is taken to weigh.
_FEWEST_SPLITS = 32  # Each item may stand for a lot of work, such as a file to fetch or a simulation to run.


class ItemPiece(Piece):
    name = "from_items()"
    unit = "item"

    def __init__(self, items: Sequence[Any], first: int, classes: list[type]) -> None:
        self._items = items
        self._classes = classes  # The items know these only by name, so they must travel too.
        self._first = first
        self.size = len(items) * _ITEM_SIZE

    def read(self, on_read: Callable[[int], None]) -> Iterator[Batch]:
        for start in range(0, len(self._items), _BATCH):
            records = self._items[start : start + _BATCH]
            on_read(len(records) * _ITEM_SIZE)
            positions = range(self._first + start, self._first + start + len(records))
            fresh = list(records) if isinstance(records, range) else decode_values(b"".join(records))
            yield Batch(fresh, positions, positions.stop)


class ItemSource(Source):
    """Captures each item as it is given, so that a reused or later changed object cannot alter the dataset."""

    def __init__(self, items: Iterable[Any]) -> None:
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise UsageError(f"from_items takes a list or another iterable of records, not {type(items).__name__}")
        self._items: range | list[bytes]
        with naming_classes() as self._classes:
            self._items = items if isinstance(items, range) else [encode_values((item,)) for item in items]

    def describe(self) -> str:
        return f"read {amount(len(self._items), 'item')}"

    def split(self, options: SplitOptions) -> Splits:
        count = len(self._items)
        size = count * _ITEM_SIZE if isinstance(self._items, range) else sum(map(len, self._items))
        wanted = math.ceil(size / (options.split_size or default_split_size(size)))
        splits = max(1, min(count, wanted if options.split_size else max(wanted, _FEWEST_SPLITS)))
        edges = [count * index // splits for index in range(splits + 1)]
        pieces = [ItemPiece(self._items[start:end], start, self._classes) for start, end in pairwise(edges)]
        return Splits([(piece,) for piece in pieces], size)
