"""The start of a task: a split to read, or blocks to merge. Each knows where its current record came from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

from mapfold.errors import DamagedFile, InputError
from mapfold.formats.base import Batch, Piece, Split, Unreadable
from mapfold.kernel import native
from mapfold.kernel.misuse import preview
from mapfold.shuffle.blocks import Block
from mapfold.shuffle.merge import BoundedMerge
from mapfold.task.context import Context
from mapfold.task.messages import Failure, Position
from mapfold.task.program import ReadGroups, ReadInOrder

_LONGEST_SAVED_RECORD = 65_536


class Rejected(Exception):
    """Ends a task with a Failure that is already complete."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Input(ABC):
    source: native.Source
    size = 0
    bytes_read = 0
    piece_lengths: Sequence[int] = ()

    def count_read(self, size: int) -> None:
        self.bytes_read += size

    @abstractmethod
    def open(self, none_is_empty: bool) -> native.Stream: ...

    @abstractmethod
    def locate(self, failure: Failure) -> Failure:
        """Add the record in hand."""

    @abstractmethod
    def counters(self) -> dict[str, int]: ...

    @abstractmethod
    def close(self) -> None: ...

    def read_failure(self) -> BaseException | None:
        return None

    def hottest(self) -> list[tuple[int, str]]:
        return []


def record_text(record: Any) -> str:
    """A line in full, so that a skipped one can be repaired; other records in short."""
    return repr(record[:_LONGEST_SAVED_RECORD]) if type(record) is str else preview(record)


class SplitInput(Input):
    def __init__(
        self, split: Split, limit: int | None, context: Context, skip_damaged: bool, skip: Callable[[Failure], None]
    ) -> None:
        self.size = sum(piece.size for piece in split)
        self.piece_lengths: list[int] = []
        self._split = split
        self._left = limit
        self._context = context
        self._skip_damaged = skip_damaged
        self._skip = skip
        self._piece: int | None = None
        self._positions: Sequence[int] = ()
        self._batches = self._read()
        self.source: native.BatchSource = native.BatchSource(self._batches)
        context.input_path = split[0].path if split else None

    def open(self, none_is_empty: bool) -> native.Stream:
        return self.source

    def locate(self, failure: Failure) -> Failure:
        if self._piece is None:
            return failure
        if not self.source.holds_record:
            return failure._replace(position=Position(self._piece, None))
        position = Position(self._piece, self._positions[self.source.taken - 1])
        return failure._replace(position=position, record=record_text(self.source.current))

    def counters(self) -> dict[str, int]:
        finished = self._piece is None and len(self.piece_lengths) == len(self._split)
        size = self.size if finished else min(self.size, self.bytes_read)
        return {"map.records_in": self.source.count, "map.bytes_in": size}

    def close(self) -> None:
        self._batches.close()

    def _read(self) -> Generator[list[Any]]:
        for index, piece in enumerate(self._split):
            self._piece = index
            self._context.input_path = piece.path
            length = 0
            for item in self._read_piece(index, piece):
                if self._left == 0:
                    return
                if isinstance(item, Unreadable):
                    position = Position(index, item.position)
                    self._skip(Failure("record", "Unreadable", item.reason, (), position, record_text(item.text)))
                    continue
                length, self._positions = item.end, item.positions
                records = item.records if self._left is None else item.records[: self._left]
                yield records
                if self._left is not None:
                    self._left -= len(records)
                    if not self._left:
                        return
            self.piece_lengths.append(length)
        self._piece = None

    def _read_piece(self, index: int, piece: Piece) -> Iterable[Batch | Unreadable]:
        try:
            if self._skip_damaged:
                try:
                    # Damage often shows only at the end, and by then the earlier records could not be taken back.
                    deque(piece.read(lambda size: self.count_read(size // 2)), 0)
                except DamagedFile as error:
                    self._skip(Failure("input", type(error).__name__, str(error), position=Position(index, None)))
                    return
            yield from piece.read(lambda size: self.count_read(size // 2 if self._skip_damaged else size))
        except OSError as error:
            raise InputError(f"cannot read the input {piece.name}: {error.strerror or error}") from None


class ShuffleInput(Input):
    def __init__(
        self, reading: ReadGroups | ReadInOrder, blocks: Iterable[Block], merge: Callable[..., BoundedMerge]
    ) -> None:
        self._reading = reading
        self._blocks = list(blocks)
        self._merge = merge(on_read=self.count_read)
        self._groups: native.MergedGroups | None = None
        self._block_bytes = self.size = sum(block.size for block in self._blocks)
        self.source = native.BatchSource(())

    def open(self, none_is_empty: bool) -> native.Stream:
        merged = self._merge.open(self._blocks)
        self.size += self._merge.extra_bytes
        if isinstance(self._reading, ReadInOrder):
            self.source = native.OrderedSource(merged)
            return self.source
        grouping = self._reading.grouping
        self.source = self._groups = native.MergedGroups(
            merged, grouping.keys(), grouping.values(), tagged=grouping.tagged
        )
        return native.Reduce(self._groups, self._reading.reducer, none_is_empty)

    def locate(self, failure: Failure) -> Failure:
        if not self.source.holds_record:
            return failure
        if self._groups is None:
            return failure._replace(record=record_text(self.source.current))
        return failure._replace(key=record_text(self.source.current))

    def read_failure(self) -> BaseException | None:
        return self._groups.failure if self._groups else None

    def hottest(self) -> list[tuple[int, str]]:
        return [(size, preview(key)) for size, key in self._groups.hottest] if self._groups else []

    def counters(self) -> dict[str, int]:
        return {
            "reduce.groups": self._groups.count if self._groups else 0,
            "reduce.records_in": self._groups.value_count if self._groups else self.source.count,
            "reduce.bytes_in": self._block_bytes,
            "merge.extra_merges": self._merge.extra_merges,
            "merge.extra_bytes": self._merge.extra_bytes,
        }

    def close(self) -> None:
        self._merge.close()
