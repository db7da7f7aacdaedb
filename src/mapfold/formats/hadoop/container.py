"""The layout of a SequenceFile, version 6: a header, then records or blocks of records, with sync points between.

A range of a file owns the records that follow the sync points that start in it. The first range also owns those
before any sync point.
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from hashlib import blake2b
from typing import BinaryIO, NamedTuple

from mapfold.formats.hadoop.native import BlockColumn, RecordBuffer, cut_records
from mapfold.formats.hadoop.writables import INT, TEXT, VLONG
from mapfold.formats.output import PartWriter
from mapfold.storage.compression import Codec, Corrupt, codec_named
from mapfold.storage.compression.streams import read_exactly
from mapfold.support.errors import InputError, RecordError
from mapfold.support.sizes import KB, MB

MAGIC = b"SEQ\x06"
MAX_RECORD_SIZE = 64 * MB

_CODEC_PACKAGE = "org.apache.hadoop.io.compress."
CODEC_CLASSES = {
    "deflate": "DefaultCodec",
    "gzip": "GzipCodec",
    "bzip2": "BZip2Codec",
    "snappy": "SnappyCodec",
    "lz4": "Lz4Codec",
    "zstd": "ZStandardCodec",
}
CODEC_NAMES = {"DeflateCodec": "deflate"} | {java: name for name, java in CODEC_CLASSES.items()}
_SYNC_PREFIX = b"\xff" * 4
_READ_SIZE = 64 * KB
_BATCH_RECORDS = 1024
_LARGEST_HEADER = 16 * MB
_SYNC_INTERVAL, _BLOCK_SIZE = 102_400, 1_000_000  # Hadoop's.

Columns = tuple[Sequence[bytes], Sequence[bytes]]  # Serialized keys, and their values.


class ContainerHeader(NamedTuple):
    key_class: str
    value_class: str
    codec: Codec | None
    in_blocks: bool
    metadata: Mapping[str, str]

    def to_bytes(self) -> bytes:
        """Encodes the header, up to the sync marker."""
        parts = [MAGIC, TEXT.write(self.key_class), TEXT.write(self.value_class)]
        parts.append(bytes([self.codec is not None, self.in_blocks]))
        if self.codec:
            parts.append(TEXT.write(_CODEC_PACKAGE + CODEC_CLASSES[self.codec.name]))
        parts.append(INT.write(len(self.metadata)))
        return b"".join(parts + [TEXT.write(text) for item in sorted(self.metadata.items()) for text in item])


class ContainerReader:
    """Reads serialized pairs. Damage is Corrupt or ValueError, and what is sound but unreadable is InputError."""

    def __init__(self, stream: BinaryIO, max_size: int) -> None:
        self._stream = stream
        self._max_size = max_size
        self._exactly = partial(read_exactly, stream.read)
        self.header = self._read_header()
        self._sync_point = _SYNC_PREFIX + self._exactly(16)
        self._body = stream.tell()

    def read_range(self, start: int, end: int | None) -> Iterator[Columns]:
        first = self._body if start <= self._body else self._find_sync(start, end)
        if first is not None and (end is None or first < end):
            yield from self.read_from(first, end)

    def read_from(self, position: int, end: int | None = None) -> Iterator[Columns]:
        """Reads from a `position`, which is that of a record or a sync point."""
        self._stream.seek(position)
        stop = 1 << 62 if end is None else end
        return self._read_blocks(stop) if self.header.in_blocks else self._read_records(position, stop)

    def _read_header(self) -> ContainerHeader:
        magic = self._stream.read(4)
        if len(magic) < 4 or magic[:3] != MAGIC[:3]:
            raise Corrupt("it does not start with SEQ")
        if magic != MAGIC:
            raise InputError(f"it is a SequenceFile of version {magic[3]}, and only version 6 can be read")
        key_class, value_class = self._header_text(), self._header_text()
        is_compressed, in_blocks = self._exactly(2)
        codec = None
        if is_compressed:
            java_class = self._header_text()
            if not (name := CODEC_NAMES.get(java_class.removeprefix(_CODEC_PACKAGE))):
                raise InputError(f"its codec is {java_class[:200]!r}; mapfold reads {', '.join(CODEC_NAMES)}")
            codec = codec_named(name)
        elif in_blocks:
            raise Corrupt("it has blocks but no codec")
        metadata = {self._header_text(): self._header_text() for _ in range(int.from_bytes(self._exactly(4)))}
        return ContainerHeader(key_class, value_class, codec, bool(in_blocks), metadata)

    def _header_text(self) -> str:
        size = self._size()
        if self._stream.tell() + size > _LARGEST_HEADER:
            raise Corrupt("its header does not end")
        return self._exactly(size).decode(errors="replace")

    def _size(self) -> int:
        first = self._exactly(1)
        if first[0] < 0x80:
            return first[0]
        if not 0x8C <= first[0] <= 0x8F:
            raise Corrupt(f"a length before byte {self._stream.tell():,} is not valid")
        return int.from_bytes(self._exactly(0x90 - first[0]))

    def _within_limit(self, size: int) -> int:
        if size > self._max_size:
            raise InputError(
                f"a record or block near byte {self._stream.tell():,} is larger than the limit of "
                f"{self._max_size:,} bytes; raise max_record_size"
            )
        return size

    def _stored(self, size: int) -> bytes:
        """Reads a record or a block. A length that reaches past the end is damage, however large."""
        if size > self._max_size:
            position = self._stream.tell()
            if self._stream.seek(0, io.SEEK_END) < position + size:
                raise Corrupt(f"a length before byte {position:,} reaches past the end")
            self._stream.seek(position)
        return self._exactly(self._within_limit(size))

    def _unpack(self, data: bytes) -> bytes:
        assert self.header.codec
        plain = self.header.codec.unpack(data, self._max_size)
        self._within_limit(len(plain))
        return plain

    def _find_sync(self, position: int, end: int | None) -> int | None:
        self._stream.seek(position)
        data = b""
        while (end is None or position < end) and (more := self._stream.read(_READ_SIZE)):
            data += more
            if (found := data.find(self._sync_point)) >= 0:
                return position + found
            kept = data[1 - len(self._sync_point) :]
            position, data = position + len(data) - len(kept), kept
        return None

    def _read_records(self, position: int, stop: int) -> Iterator[Columns]:
        data, needed = b"", 0
        while more := self._stored(needed - len(data)) if needed > _READ_SIZE else self._stream.read(_READ_SIZE):
            data += more
            keys, values, used, needed = cut_records(data, self._sync_point, stop - position)
            position, data = position + used, data[used:]
            yield from self._unpack_values(keys, values) if self.header.codec else [(keys, values)]
            if needed < 0:
                raise Corrupt(f"there is neither a record nor a sync point at byte {position:,}")
            if not needed:
                return
        if data:
            raise Corrupt("it ends in the middle of a record")

    def _unpack_values(self, keys: Sequence[bytes], packed: Sequence[bytes]) -> Iterator[Columns]:
        values: list[bytes] = []
        start = size = 0
        for end, data in enumerate(packed, 1):
            values.append(self._unpack(data))
            size += len(values[-1])
            if size >= MB or end == len(packed):
                yield keys[start:end], values
                values, start, size = [], end, 0

    def _read_blocks(self, stop: int) -> Iterator[Columns]:
        while (position := self._stream.tell()) < stop and (sync_point := self._stream.read(len(self._sync_point))):
            if sync_point != self._sync_point:
                raise Corrupt(f"there is no sync point at byte {position:,}")
            left = self._size()
            sections = [self._unpack(self._stored(self._size())) for _ in range(4)]
            keys, values = BlockColumn(*sections[:2]), BlockColumn(*sections[2:])
            while count := min(left, _BATCH_RECORDS):
                yield keys.take(count), values.take(count)
                left -= count
            if not (keys.is_used_up() and values.is_used_up()):
                raise Corrupt(f"the block at byte {position:,} holds more than its records")


class ContainerWriter(PartWriter):
    """Writes serialized pairs. The same rows give the same bytes, however they are batched."""

    def __init__(self, file: BinaryIO, header: ContainerHeader) -> None:
        self._file = file
        self._header = header
        self._buffer = RecordBuffer(header.in_blocks)
        self._full_size = _BLOCK_SIZE if header.in_blocks else _SYNC_INTERVAL
        self._sync_point = b""
        self._written = len(header.to_bytes()) + 16

    def position(self) -> int:
        """Where a reader can start in order to meet the next row."""
        return self._written + (0 if self._header.in_blocks else self._buffer.size)

    def write(self, rows: list[tuple[bytes, bytes]]) -> None:
        if rows and not self._sync_point:
            self._begin(b"".join(rows[0]))
        if (codec := self._header.codec) and not self._header.in_blocks:
            rows = [(key, _pack(codec, value)) for key, value in rows]
        start = 0
        while start < len(rows):
            start = self._buffer.fill(rows, start, self._full_size)
            if self._buffer.size >= self._full_size:
                self._flush()

    def close(self) -> None:
        if not self._sync_point:
            self._begin(b"")
        if self._buffer.count:
            self._flush()

    def _begin(self, first_row: bytes) -> None:
        """Writes the header. Its marker follows from the data, unlike Hadoop's, so a task's bytes are repeatable."""
        header = self._header.to_bytes()
        marker = blake2b(header + first_row, digest_size=16).digest()
        self._sync_point = _SYNC_PREFIX + marker
        self._file.write(header + marker)

    def _flush(self) -> None:
        count, is_full, sections = self._buffer.count, self._buffer.size >= self._full_size, self._buffer.take()
        if (codec := self._header.codec) and self._header.in_blocks:
            packed = [_pack(codec, section) for section in sections]
            data = VLONG.write(count) + b"".join(VLONG.write(len(section)) + section for section in packed)
            before, after = self._sync_point, b""
        else:
            data, before, after = sections[0], b"", self._sync_point * is_full
        if self._sync_point in data:
            raise RecordError(
                "a record holds a SequenceFile with the sync marker of the one being written, which would mislead "
                "readers; give this one a different marker by setting any metadata"
            )
        self._file.write(before + data + after)
        self._written += len(before) + len(data) + len(after)


def _pack(codec: Codec, data: bytes) -> bytes:
    return codec.pack(data) or bytes(4)  # For no data, Snappy and LZ4 need an empty frame here.
