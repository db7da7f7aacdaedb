"""Commits one object. It is staged under `.NAME.mapfold/` beside its place, and a store's copy is atomic."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

from mapfold.storage.output import EXTRAS, Output, Part, already_exists, beside, check_apart, not_a_file
from mapfold.storage.remote import Store
from mapfold.storage.urls import display_name


class RemoteFileOutput(Output):
    def __init__(self, url: str, overwrite: bool) -> None:
        self._store = Store(url)
        self._overwrite = overwrite
        folder, _, name = self._store.path.rpartition("/")
        self._work = f"{folder}/.{name}.mapfold/{os.urandom(6).hex()}"
        self.name = self.location = display_name(url)
        self.staging = self._store.url(self._work)

    def extra_path(self, name: str) -> str:
        return beside(self.name, name)

    def check_apart_from(self, inputs: Iterable[str]) -> None:
        check_apart(self.name, [self.location, *map(self.extra_path, EXTRAS)], inputs)

    def open(self, keep_staged: bool) -> None:
        with self._store.writing():
            if self._store.fs.isdir(self._store.path):
                raise not_a_file(self.name)
            if self._store.fs.exists(self._store.path) and not self._overwrite:
                raise already_exists(self.name)

    def commit(self, parts: Sequence[Part], extras: Mapping[str, bytes]) -> None:
        (part,) = parts
        self.open(keep_staged=True)
        with self._store.writing():
            self._store.fs.cp_file(Store(part.staged_at).path, self._store.path)
            for name, content in extras.items():
                self._store.fs.pipe_file(beside(self._store.path, name), content)

    def close(self, keep_staged: bool) -> None:
        with self._store.writing():
            for name in () if keep_staged else self._store.files_below(self._work):
                self._store.fs.rm_file(f"{self._work}/{name}")
