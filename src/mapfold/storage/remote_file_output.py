"""Commits one object. It is staged under `.NAME.mapfold/` beside its place, and a store's copy is atomic."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from mapfold.errors import OutputError
from mapfold.storage.output import EXTRAS, Output, Part, beside, check_file_replaceable
from mapfold.storage.remote import Store
from mapfold.storage.urls import canonical, display_name


class RemoteFileOutput(Output):
    def __init__(self, url: str, overwrite: bool) -> None:
        self._store = Store(url)
        self._store.check_writable()
        self._overwrite = overwrite
        folder, _, name = self._store.path.rpartition("/")
        self._work = f"{folder}/.{name}.mapfold"
        self._attempts = f"{self._work}/{os.urandom(6).hex()}"
        self._to_clear: str | None = None
        self.name = display_name(url)
        self.location = canonical(url)
        self.staging = self._store.url(self._attempts)

    def extra_path(self, name: str) -> str:
        return beside(self.name, name)

    def open(self, keep_staged: bool) -> None:
        with self._store.writing():
            self._check_target()
            self._to_clear = self._attempts
            self._store.put(f"{self._attempts}/pending", b"")  # Fail now if the store cannot be written.

    def commit(self, parts: Sequence[Part], extras: Mapping[str, bytes]) -> None:
        (part,) = parts
        store, staged = self._store, Store(part.staged_at).path
        with store.writing():
            for name, content in extras.items():
                store.put(f"{self._attempts}/{name}", content)
            self._check_target()
            self._check_staged(part)
            store.publish(staged, store.path)
            self._to_clear = self._work  # With what earlier jobs left.
            for name in extras:
                store.publish(f"{self._attempts}/{name}", beside(store.path, name))
            store.remove(beside(store.path, name) for name in EXTRAS if name not in extras)

    def close(self, keep_staged: bool) -> None:
        if self._to_clear and not keep_staged:
            with suppress(Exception):  # The next commit removes what is left.
                self._store.remove(f"{self._to_clear}/{name}" for name in self._store.files_below(self._to_clear))
                self._store.remove_empty_folders(self._work)

    def _check_staged(self, part: Part) -> None:
        if (self._store.details(Store(part.staged_at).path) or {}).get("size") != part.size:
            raise OutputError(
                f"the file staged for {self.name} is missing; "
                "another job wrote that output in the meantime, or a worker reaches another store"
            )

    def _claimed_paths(self) -> list[str]:
        return [self.location, *map(self.extra_path, EXTRAS)]

    def _check_target(self, suffix: str = "") -> None:
        if details := self._store.details(self._store.path + suffix):
            check_file_replaceable(self.name + suffix, details["type"] == "file", self._overwrite)
