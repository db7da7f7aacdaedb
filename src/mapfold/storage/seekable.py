"""What mapfold's own read-only streams share."""

from __future__ import annotations

import io
from abc import abstractmethod
from typing import Any


class SeekableReader(io.RawIOBase):
    """A subclass has `seek`, and a `read` that is never short before the end."""

    @abstractmethod
    def read(self, size: int | None = -1) -> bytes: ...

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
