"""Compressed files, known by their suffix. Every member is read, and a truncated one is an error."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from mapfold.errors import DamagedFile, UsageError

# Only for choosing splits and partitions: about what text gains.
TYPICAL_RATIO = 4


class Codec(NamedTuple):
    name: str
    suffix: str
    # Gives the decompressed stream, and the errors by which it reports damage.
    open: Callable[[BinaryIO], tuple[BinaryIO, tuple[type[Exception], ...]]]
    # Gives a stream to write to. Closing it finishes the data, and leaves the file open.
    compress: Callable[[BinaryIO], BinaryIO]


def _open_gzip(stream: BinaryIO) -> tuple[BinaryIO, tuple[type[Exception], ...]]:
    from isal import igzip, isal_zlib

    return igzip.IGzipFile(fileobj=stream, mode="rb"), (EOFError, igzip.BadGzipFile, isal_zlib.error)  # type: ignore


def _compress_gzip(file: BinaryIO) -> BinaryIO:
    from isal import igzip

    return igzip.IGzipFile("", "wb", fileobj=file, mtime=0)  # type: ignore


_CODECS = [Codec("gzip", ".gz", _open_gzip, _compress_gzip)]
_BY_SUFFIX = {codec.suffix: codec for codec in _CODECS}


def codec_named(name: str) -> Codec:
    for codec in _CODECS:
        if codec.name == name:
            return codec
    raise UsageError(f"there is no compression called {name!r}; choose from {', '.join(c.name for c in _CODECS)}")


def codec_for(name: str) -> Codec | None:
    return _BY_SUFFIX.get(os.path.splitext(name)[1].lower())


@contextmanager
def decompressing(stream: BinaryIO, codec: Codec, name: str) -> Iterator[BinaryIO]:
    decompressed, damage = codec.open(stream)
    try:
        with decompressed:
            yield decompressed
    except damage as error:
        raise DamagedFile(
            f"{name} is truncated, damaged or not {codec.name} ({error}); "
            "fetch it again, or leave such files out with --skip-damaged-files"
        ) from None
