"""Lines of text. A record belongs to the piece that holds its first byte."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from mapfold.errors import DamagedFile, UsageError
from mapfold.formats.base import Batch, Unreadable
from mapfold.formats.files import InputFormat
from mapfold.formats.output import LineFormat
from mapfold.kernel.native import LineSink, Sink, encode_line, split_lines
from mapfold.sizes import KB, MB

MAX_LINE_LENGTH = 16 * MB

_BLOCK = 64 * KB  # Its lines are still in the cache when the mapper gets them.
_LINE_END = re.compile(rb"\r\n|\n|\r(?=[^\n])")
_UNDECODED = re.compile("[\udc80-\udcff]")
# In these a delimiter's bytes mean the delimiter wherever they stand, so reading can start anywhere.
_SPLITTABLE_ENCODING = re.compile(r"utf-8|ascii|iso8859-\d+|cp125\d")


class TextInput(InputFormat):
    name = "text"

    def __init__(self, delimiter: str | None, encoding: str, max_line_length: int) -> None:
        if delimiter is not None and not (isinstance(delimiter, str) and delimiter):
            raise UsageError(f"the delimiter must be some text, not {delimiter!r}")
        try:
            self._encoding = codecs.lookup(encoding).name.removesuffix("-sig")
            encoded = (delimiter or "\n").encode(self._encoding)
        except (LookupError, UnicodeError) as error:
            raise UsageError(f"cannot read text in the encoding {encoding!r}: {error}") from None
        self._delimiter = delimiter
        self._terminator = _LINE_END if delimiter is None else re.compile(re.escape(encoded))
        self._terminator_size = len(encoded)
        self._max_line_length = max_line_length
        self._block_size = min(_BLOCK, max(1, max_line_length // 2))
        overlaps_itself = any(encoded.startswith(encoded[skip:]) for skip in range(1, len(encoded)))
        ascii_like = bool(_SPLITTABLE_ENCODING.fullmatch(self._encoding))
        self.splittable = ascii_like and not overlaps_itself
        self.one_record_per_line = self.lines_stand_alone = ascii_like and delimiter is None
        self.unit = "line" if delimiter is None else "record"

    def read(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[Batch | Unreadable]:
        decoder = _Decoder(self._encoding, translate_newlines=self._delimiter is None, at_file_start=not start)
        position = 0
        for lines in self._lines(decoder.decode(self._own_bytes(stream, start, end))):
            if isinstance(lines, str):
                reason = (
                    f"the {self.unit} is longer than the limit of {self._max_line_length:,} characters; "
                    "check the delimiter, or raise --max-line-length"
                )
                yield Unreadable(position, lines, reason)
                position += 1
                continue
            positions = range(position, position + len(lines))
            position = positions.stop
            if decoder.has_failed:
                yield from self._without_undecoded(lines, positions)
            else:
                yield Batch(lines, positions, position)
        yield Batch([], (), position)

    def _without_undecoded(self, lines: list[str], positions: range) -> Iterator[Batch | Unreadable]:
        start = 0
        for index, line in enumerate(lines):
            if match := _UNDECODED.search(line):
                yield Batch(lines[start:index], positions[start:index], positions[index])
                reason = (
                    f"the byte 0x{ord(match[0]) - 0xDC00:02x} is not valid {self._encoding}; name the file's encoding, "
                    "such as --encoding cp1252 or utf-16, or end its name in .gz if it is compressed"
                )
                yield Unreadable(positions[index], line, reason)
                start = index + 1
        yield Batch(lines[start:], positions[start:], positions.stop)

    def _lines(self, texts: Iterable[str]) -> Iterator[list[str] | str]:
        """Lists of whole lines. In place of a line over the limit comes its start, as soon as that is known."""
        delimiter, limit = self._delimiter, self._max_line_length
        begun: list[str] = []  # The line that is not finished yet.
        length = 0
        held = ""  # Its last characters, which may be the start of a delimiter.
        for text in chain(texts, [None]):
            if text is None:
                if not (length or held):
                    return
                lines, held = [held, ""], ""
            elif delimiter is None:
                lines = split_lines(text)
            else:
                lines = (held + text).split(delimiter)
                cut = max(0, len(lines[-1]) - len(delimiter) + 1)
                lines[-1], held = lines[-1][:cut], lines[-1][cut:]
            if length <= limit:
                begun.append(lines[0])
                length += len(lines[0])
                if length > limit:
                    yield "".join(begun[:2])[:KB]
                    begun = []
            if len(lines) > 1:
                rest = lines.pop()
                if length > limit:
                    del lines[0]
                else:
                    lines[0] = "".join(begun)
                begun, length = [rest], len(rest)
                yield lines

    def _own_bytes(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[bytes]:
        position = start
        for block in self._rest_of_record(stream, start) if start else ():
            position += len(block)
            if end is not None and position >= end:
                return
        if start:
            stream.seek(position)
        while block := stream.read(self._block_size if end is None else min(self._block_size, end - position)):
            position += len(block)
            yield block
        if position == end:
            yield from self._rest_of_record(stream, position)

    def _rest_of_record(self, stream: BinaryIO, offset: int) -> Iterator[bytes]:
        """The bytes from `offset` to the start of the first record at or after it."""
        behind = min(offset, self._terminator_size)
        stream.seek(offset - behind)
        seen = stream.read(behind)
        while block := stream.read(min(4 * KB, self._block_size)):
            if match := self._terminator.search(seen + block):
                yield block[: match.end() - len(seen)]
                return
            yield block
            seen = (seen + block)[-self._terminator_size :]


class _Decoder:
    """After the first bad byte it keeps such bytes as surrogates, so that the lines they are in can be named."""

    def __init__(self, encoding: str, translate_newlines: bool, at_file_start: bool) -> None:
        self.has_failed = False
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True) if translate_newlines else None
        self._at_file_start = at_file_start

    def decode(self, blocks: Iterable[bytes]) -> Iterator[str]:
        for block in blocks:
            yield self._decode(block, False)
        yield self._decode(b"", True)

    def _decode(self, block: bytes, final: bool) -> str:
        state = self._decoder.getstate()
        try:
            text = self._decoder.decode(block, final)
        except UnicodeError as error:
            if self.has_failed:
                raise DamagedFile(f"the text is not valid {self._encoding} ({error}); check --encoding") from None
            self.has_failed = True
            self._decoder.setstate(state)
            self._decoder.errors = "surrogateescape"
            return self._decode(block, final)
        if text and self._at_file_start:
            self._at_file_start = False
            text = text.removeprefix("\ufeff")
        return self._newlines.decode(text, final) if self._newlines else text


class TextOutput(LineFormat):
    name = "text"

    def encode(self, record: Any) -> bytes:
        return encode_line(record)

    def sink(self, write: Callable[[list[Any]], None], batch_size: int) -> Sink:
        return LineSink(lambda lines: write([lines]), batch_size)
