"""Commits an object with a companion, such as an index NAME and its data NAME.dat.

Readers find the pair by NAME, so that leaves first and arrives last: they see the old pair, the new one or none.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mapfold.storage.output import Part
from mapfold.storage.remote import Store
from mapfold.storage.remote_file_output import RemoteFileOutput


class RemotePairOutput(RemoteFileOutput):
    def __init__(self, url: str, overwrite: bool, companion: str) -> None:
        super().__init__(url, overwrite)
        self._suffix = companion

    def open(self, keep_staged: bool) -> None:
        with self._store.writing():
            self._check_pair()
        super().open(keep_staged)

    def commit(self, parts: Sequence[Part], extras: Mapping[str, bytes]) -> None:
        """The companion is the second part."""
        first, second = parts
        with self._store.writing():
            self._check_pair()
            for part in parts:
                self._check_staged(part)
            self._store.remove([self._store.path])
            self._store.publish(Store(second.staged_at).path, self._store.path + self._suffix)
        super().commit([first], extras)

    def _claimed_paths(self) -> list[str]:
        return [*super()._claimed_paths(), self.location + self._suffix]

    def _check_pair(self) -> None:
        self._check_target()
        self._check_target(self._suffix)
