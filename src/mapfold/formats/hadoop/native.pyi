from collections.abc import Sequence
from typing import Any

SCALAR_WRITABLES: tuple[str, ...]  # A `kind` is an index into these.

def read_scalar(kind: int, data: bytes, offset: int) -> tuple[Any, int]:
    """Reads one value, and gives it with the offset after it."""

def read_scalars(kind: int, column: Sequence[bytes]) -> list[Any]: ...
def scalar_pairs(
    key_kind: int, keys: Sequence[bytes], value_kind: int, values: Sequence[bytes]
) -> Sequence[tuple[Any, Any]] | None:
    """The pairs, lent: each is made when it is asked for. None if any of them cannot be read."""

def cut_records(data: bytes, sync_point: bytes, stop: int) -> tuple[Sequence[bytes], Sequence[bytes], int, int]:
    """Cuts the whole records out of `data`.

    It gives their keys, their values, the bytes that they took, and the bytes that the next one needs.
    The last number is 0 at a sync point from offset `stop` on, and -1 at damage.
    """

class ScalarWriter:
    def __init__(self, kind: int) -> None: ...
    def __call__(self, value: Any) -> bytes: ...

class BlockColumn:
    """Reads the keys, or the values, of a SequenceFile's block."""

    def __init__(self, lengths: bytes, contents: bytes) -> None: ...
    def take(self, count: int) -> Sequence[bytes]: ...
    def is_used_up(self) -> bool: ...

class RecordBuffer:
    """Frames serialized pairs, one after another or as the four sections of a block."""

    count: int
    size: int
    def __init__(self, in_columns: bool) -> None: ...
    def fill(self, rows: list[tuple[bytes, bytes]], start: int, full_size: int) -> int:
        """Adds rows from `start` on until it is full, and gives the index of the first one left."""
    def take(self) -> list[bytes]: ...
