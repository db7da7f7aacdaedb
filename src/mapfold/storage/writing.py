"""The file that one attempt writes for an output."""

from __future__ import annotations

import io
from typing import Any

from isal.isal_zlib import crc32

from mapfold.sizes import MB
from mapfold.storage.output import Part
from mapfold.storage.scratch import writing


class PartFile(io.RawIOBase):
    def __init__(self, staging: str, name: str, attempt: str) -> None:
        self._name = name
        self._path = f"{staging}/{name}.{attempt}"
        self._size = self._checksum = 0
        with writing(self._path):
            self._file = open(self._path, "xb")  # noqa: SIM115

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        with writing(self._path):
            size = self._file.write(data)
        self._size += size
        self._checksum = crc32(data, self._checksum)
        return size

    def finish(self) -> Part:
        with writing(self._path):
            self._file.close()
        return Part(self._name, self._path, self._size, self._checksum)

    def discard(self) -> None:
        """The driver removes the file with the rest of the staging area."""
        self._file.raw.close()


def is_intact(part: Part) -> bool:
    checksum = 0
    try:
        with open(part.staged_at, "rb") as file:
            while data := file.read(MB):
                checksum = crc32(data, checksum)
            return (file.tell(), checksum) == (part.size, part.checksum)
    except OSError:
        return False
