"""Lines that are never decoded. A record is a block: `bytes` that hold whole lines, each ended by LF."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from mapfold.formats.base import Batch
from mapfold.formats.output import LineFormat
from mapfold.formats.text.input import TextInput
from mapfold.kernel.native import BlockSink, Sink
from mapfold.support.errors import RecordError
from mapfold.support.sizes import MB, format_size

_LONGEST_LINE = 512 * MB  # A shuffle's record may hold it twice.


def whole_lines(chunks: Iterable[bytes], cr_ends_lines: bool) -> Iterator[bytes]:
    """Cuts a stream into blocks. With `cr_ends_lines`, as in Hadoop, CR and CRLF both become LF."""
    begun: list[bytes] = []
    length, follows_cr = 0, False
    for chunk in filter(None, chunks):
        if cr_ends_lines:
            chunk, follows_cr = chunk.removeprefix(b"\n" * follows_cr), chunk.endswith(b"\r")
            if b"\r" in chunk:
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join([*begun, memoryview(chunk)[:end]])
            begun, length = [], 0
        if end < len(chunk):
            begun.append(chunk[end:])
            if (length := length + len(begun[-1])) > _LONGEST_LINE:
                raise RecordError(f"a line is longer than the limit of {format_size(_LONGEST_LINE)}")
    if begun:
        yield b"".join([*begun, b"\n"])


def lines_in(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The lines of some blocks, without their line ends."""
    return (line for block in blocks for line in block[:-1].split(b"\n"))


class BlockInput(TextInput):
    """Reads blocks. `as_hadoop`, CR ends a line too and a byte order mark is dropped.

    `divide` cuts each into blocks of one line, so that a task can name or skip a line.
    """

    def __init__(self, as_hadoop: bool, divide: Callable[[bytes], Sequence[bytes]] | None = None) -> None:
        super().__init__(None if as_hadoop else "\n", "latin-1")
        self.unit = "line"
        self._as_hadoop = as_hadoop
        self._divide = divide

    def read(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[Batch]:
        position = 0
        for block in whole_lines(self._own_bytes(stream, start, end), self._as_hadoop):
            if self._as_hadoop and not (start or position):
                block = block.removeprefix(codecs.BOM_UTF8)
            records = self._divide(block) if self._divide else [block]
            positions = range(position, position + (len(records) if self._divide else block.count(b"\n")))
            position = positions.stop
            yield Batch(records, positions, position, holds_blocks=True)
        yield Batch([], (), position)


class BlockOutput(LineFormat):
    name = "text"

    def encode(self, record: bytes) -> bytes:
        return record

    def sink(self, write: Callable[[list[Any]], None], batch_size: int) -> Sink:
        return BlockSink(lambda block: write([block]), batch_size)
