"""Reads and writes one file behind a URL."""

from __future__ import annotations

import io
from contextlib import suppress
from typing import Any

from mapfold.sizes import MB
from mapfold.storage.remote import Store, version_of

_READ_AHEAD = 4 * MB
_UPLOAD_CHUNK = 16 * MB  # S3 takes 10,000 of them, so a part can reach 160 GB.


class RemoteReader(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._store = store = Store(url)
        self._position = 0
        with store.reading():
            self._file = store.fs.open(store.path, "rb", block_size=_READ_AHEAD)
            details = store.fs.info(store.path)
        self.size, self.version = details["size"], version_of(details)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        with self._store.reading():
            try:
                self._file.seek(self._position)
                data = bytes(self._file.read(size))
            except ValueError:
                if not self._store.is_http:
                    raise
                data = self._read_without_ranges(size)
        self._position += len(data)
        return data

    def _read_without_ranges(self, size: int) -> bytes:
        """For a server that sends only whole files, as Python's own does."""
        self._file.close()
        self._file = self._store.fs.open(self._store.path, "rb", block_size=0)
        while (left := self._position - self._file.tell()) and self._file.read(min(left, MB)):
            pass
        return bytes(self._file.read(size))

    def close(self) -> None:
        with suppress(AttributeError):
            self._file.close()
        super().close()


class RemoteWriter:
    def __init__(self, url: str) -> None:
        self._store = store = Store(url)
        with store.writing():
            store.make_parent(store.path)
            self._file = store.fs.open(store.path, "wb", block_size=_UPLOAD_CHUNK)

    def write(self, data: Any) -> None:
        with self._store.writing():
            self._file.write(data)

    def finish(self) -> None:
        with self._store.writing():
            self._file.close()

    def discard(self) -> None:
        """Closing would publish what has been written so far."""
        with suppress(Exception):
            self._file.discard()
        with suppress(AttributeError):
            self._file.closed = True
