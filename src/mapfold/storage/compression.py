"""Compressed files, known by their suffix. Every member is read, and a truncated one is an error."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from mapfold.errors import DamagedFile

# Only for choosing splits and partitions: about what text gains.
TYPICAL_RATIO = 4


class Codec(NamedTuple):
    name: str
    # Gives the decompressed stream, and the errors by which it reports damage.
    open: Callable[[BinaryIO], tuple[BinaryIO, tuple[type[Exception], ...]]]


def _open_gzip(stream: BinaryIO) -> tuple[BinaryIO, tuple[type[Exception], ...]]:
    from isal import igzip, isal_zlib

    return igzip.IGzipFile(fileobj=stream, mode="rb"), (EOFError, igzip.BadGzipFile, isal_zlib.error)  # type: ignore


_BY_SUFFIX = {".gz": Codec("gzip", _open_gzip)}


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
