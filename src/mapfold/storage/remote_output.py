"""Commits an output folder on a store that cannot rename.

Creating the next generation's manifest is the commit. It is create-only, so of two jobs only one succeeds. The
parts are then published, for readers that know nothing of manifests: copied to their usual names, with _SUCCESS
last. Publishing can be repeated, and a later job finishes one that was cut short.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from mapfold.errors import OutputError
from mapfold.storage.manifest import (
    ATTEMPTS,
    Entry,
    encode_manifest,
    generation_of,
    latest_generation,
    manifest_name,
    read_manifest,
)
from mapfold.storage.output import SUCCESS, Output, Part, already_exists, check_apart, check_replaceable
from mapfold.storage.remote import Store
from mapfold.storage.urls import display_name

_COPIES_AT_ONCE = 16
_WITHOUT_FOLDERS = ("s3", "gs", "gcs", "abfs", "az")  # Asking these for a folder would create a mistyped bucket.


class RemoteOutput(Output):
    def __init__(self, url: str, overwrite: bool) -> None:
        self._store = Store(url)
        self._fs, self._root = self._store.fs, self._store.path
        self._overwrite = overwrite
        self._generation = 0
        self._own_attempts: str | None = None
        self.name = display_name(url)
        self.location = self.name.rstrip("/")

    def check_apart_from(self, inputs: Iterable[str]) -> None:
        check_apart(self.name, [self.location], inputs)

    def open(self, keep_staged: bool) -> None:
        with self._store.writing():
            present = self._list()
            if generation := latest_generation(present):
                entries = read_manifest(self._store, self._root, generation)
                if any(entry.staged in present for entry in entries):
                    self._publish(generation, entries)
            self._generation = generation + 1
            self._check_target(self._list())
            self._own_attempts = f"{ATTEMPTS}{self._generation:08}-{os.urandom(6).hex()}"
            self.staging = self._store.url(self._path(self._own_attempts))
            if not self.name.startswith(_WITHOUT_FOLDERS):
                self._fs.makedirs(self._path(self._own_attempts), exist_ok=True)
            self._fs.pipe_file(self._path(f"{self._own_attempts}/started"), b"")  # Fail now if it cannot be written.

    def commit(self, parts: Sequence[Part], extras: Mapping[str, bytes]) -> None:
        entries = [Entry(part.name, ATTEMPTS + part.staged_at.rpartition(ATTEMPTS)[2], part.size) for part in parts]
        with self._store.writing():
            for name, content in extras.items():
                entries.append(Entry(name, f"{self._own_attempts}/{name}", len(content)))
                self._fs.pipe_file(self._path(entries[-1].staged), content)
            present = self._list()
            if latest_generation(present) >= self._generation:
                raise self._beaten()
            self._check_target(present)
            for entry in entries:
                if present.get(entry.staged) != entry.size:
                    raise OutputError(
                        f"{entry.name} is missing from {self.name}; every worker must reach the same store"
                    )
            # From here on the attempts may be the only copy, even if the store seems to refuse.
            attempts, self._own_attempts = self._own_attempts, None
            manifest = self._path(manifest_name(self._generation))
            try:
                self._fs.pipe_file(manifest, encode_manifest(entries), mode="create")
            except FileExistsError:
                # The library may have retried a request that had in fact got through.
                if read_manifest(self._store, self._root, self._generation) != entries:
                    self._own_attempts = attempts
                    raise self._beaten() from None
            self._publish(self._generation, entries)

    def close(self, keep_staged: bool) -> None:
        if self._own_attempts and not keep_staged:
            with suppress(Exception):  # The next commit removes what is left.
                self._remove(name for name in self._list() if name.startswith(f"{self._own_attempts}/"))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _list(self) -> dict[str, int]:
        return {name: details["size"] for name, details in self._store.files_below(self._root).items()}

    def _beaten(self) -> OutputError:
        return OutputError(f"another job wrote {self.name} in the meantime; its output was left as it is")

    def _check_target(self, present: Mapping[str, int]) -> None:
        names = [name for name in present if not name.startswith(ATTEMPTS)]
        if names and not self._overwrite:
            raise already_exists(self.name)
        check_replaceable(self.name, [name for name in names if not generation_of(name)])

    def _publish(self, generation: int, entries: Sequence[Entry]) -> None:
        present = self._list()
        if latest_generation(present) != generation:
            raise self._beaten()
        wanted = {entry.name for entry in entries} | {manifest_name(generation)}
        self._remove(name for name in present if name == SUCCESS)
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            staged = [entry for entry in entries if entry.staged in present]
            list(pool.map(lambda entry: self._fs.cp_file(self._path(entry.staged), self._path(entry.name)), staged))
        self._remove(name for name in present if name not in wanted | {SUCCESS} and not name.startswith(ATTEMPTS))
        self._fs.pipe_file(self._path(SUCCESS), b"")
        # Attempts at a later generation belong to a job that started after this commit.
        self._remove(name for name in present if name.startswith(ATTEMPTS) and name < f"{ATTEMPTS}{generation + 1:08}")

    def _remove(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self._fs.rm_file(self._path(name))  # Unlike rm, this takes no name for a glob.

        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            list(pool.map(remove, names))
