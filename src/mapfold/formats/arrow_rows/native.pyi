from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

from mapfold.formats.arrow import Array, RecordBatch
from mapfold.kernel.native import Stream

KINDS: tuple[str, ...]

class LentColumn:
    def __len__(self) -> int: ...

def lent_column(array: Array, kind: str, width: int, scale: int) -> LentColumn | None:
    """The array's values, left in its buffers. None if one of them needs more than the simple conversion.

    `width` is the bytes of a value or of a string's offset. `scale` is a decimal's places, or a timestamp's ticks in a
    second.
    """

class ArrowRows(Sequence[dict[str, Any]]):
    """Lent rows. It takes over the lists, which must not change."""

    def __init__(self, columns: dict[str, LentColumn | list[Any]]) -> None: ...
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[dict[str, Any]]: ...

class RowStream(Stream):
    """As a flat_map, for a function that gives each batch's rows in runs, which may be lent."""

    def __init__(self, upstream: Stream, function: Callable[[RecordBatch], Iterable[Sequence[Any]]]) -> None: ...
