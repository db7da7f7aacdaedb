"""Bytes to text, for every format that is text. An encoding is named, never guessed."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from mapfold.kernel.native import valid_utf8_size
from mapfold.support.errors import DamagedFile, UsageError
from mapfold.support.redaction import quoted
from mapfold.support.sizes import KB, MB

MAX_RECORD_LENGTH = 16 * MB
MAX_NESTING = 200
BLOCK = 64 * KB  # Its records are still in the cache when the mapper gets them.
_LENT_BLOCK = 256 * KB

_UNDECODED = re.compile("[\udc80-\udcff]")
_ASCII_LIKE = re.compile(r"utf-8|ascii|iso8859-\d+|cp125\d")


class Encoding(NamedTuple):
    """The name of a text codec, and how it handles errors."""

    name: str = "utf-8"
    errors: str = "strict"

    @classmethod
    def named(cls, name: str, errors: str = "strict") -> Encoding:
        try:
            "".encode(name)
            codecs.lookup_error(errors)
            return cls(codecs.lookup(name).name.removesuffix("-sig"), errors)
        except (LookupError, UnicodeError) as error:
            raise UsageError(f"cannot read text in the encoding {name!r}: {error}") from None

    @property
    def is_ascii_like(self) -> bool:
        """Whether a delimiter's bytes mean the delimiter wherever they stand, so that reading can start anywhere."""
        return bool(_ASCII_LIKE.fullmatch(self.name))


def blocks(stream: BinaryIO, start: int = 0, end: int | None = None, size: int = BLOCK) -> Iterator[bytes]:
    """Reads a range of a stream in pieces of at most `size` bytes."""
    if start:
        stream.seek(start)
    yield from _read(stream, start, end, size, size)


def growing_blocks(stream: BinaryIO, position: int, end: int | None, most: int = _LENT_BLOCK) -> Iterator[bytes]:
    """Reads on from `position`, where the stream is, for a reader that lends its records and so affords larger blocks.

    Those at a file's start stay small, since a job may want only its first records.
    """
    return _read(stream, position, end, min(BLOCK, most), min(_LENT_BLOCK, most))


def _read(stream: BinaryIO, position: int, end: int | None, first_size: int, later_size: int) -> Iterator[bytes]:
    while True:
        size = first_size if position < MB else later_size
        if not (block := stream.read(size if end is None else max(0, min(size, end - position)))):
            return
        position += len(block)
        yield block


class Decoder:
    """Decodes blocks. Bytes that the codec refuses are kept as surrogates, so that their lines can be named."""

    def __init__(self, encoding: Encoding, translate_newlines: bool = False, at_file_start: bool = True) -> None:
        self.has_failed = False
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding.name)(encoding.errors)
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True) if translate_newlines else None
        self._at_file_start = at_file_start

    def decode(self, blocks: Iterable[bytes]) -> Iterator[str]:
        for block in blocks:
            yield self._decode(block, False)
        yield self._decode(b"", True)

    def recode(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Gives what `decode` does as UTF-8, with any surrogates passed. Valid UTF-8 is only checked."""
        is_unchanged = self._encoding.name == "utf-8" and not self._newlines
        for block in blocks:
            if is_unchanged and not self._at_file_start:
                data = self._decoder.getstate()[0] + block
                if (size := valid_utf8_size(data)) is not None:
                    self._decoder.setstate((data[size:], 0))
                    yield data[:size]
                    continue
            yield self._decode(block, False).encode(errors="surrogatepass")
        yield self._decode(b"", True).encode(errors="surrogatepass")

    def problem_in(self, text: str) -> str | None:
        """Explains the first byte in the text that could not be decoded, if there is one."""
        match = _UNDECODED.search(text) if self._encoding.errors == "strict" else None
        return match and (
            f"the byte 0x{ord(match[0]) - 0xDC00:02x} is not valid {self._encoding.name}; name the file's encoding, "
            "such as --encoding cp1252 or utf-16, or end its name in .gz if it is compressed. "
            "To read a stray byte as U+FFFD, use -I errors=replace"
        )

    def _decode(self, block: bytes, final: bool) -> str:
        state = self._decoder.getstate()
        try:
            text = self._decoder.decode(block, final)
        except UnicodeError as error:
            if self.has_failed or self._encoding.errors != "strict":
                message = f"the text is not valid {self._encoding.name} ({quoted(error)}); check --encoding"
                raise DamagedFile(message) from None
            self.has_failed = True
            self._decoder.setstate(state)
            self._decoder.errors = "surrogateescape"
            return self._decode(block, final)
        if text and self._at_file_start:
            self._at_file_start = False
            text = text.removeprefix("\ufeff")
        return self._newlines.decode(text, final) if self._newlines else text
