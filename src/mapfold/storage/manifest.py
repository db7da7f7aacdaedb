"""The manifest by which an output on an object store is committed.

    _manifest-00000002.json     {"format": 1, "files": [{"name": ..., "staged": ..., "size": ...}, ...]}
    _attempts/00000002-JOB/...  the objects that tasks wrote

The number is the output's generation, and the highest one counts. Each file is read from its staged path while
that exists, and under its own name afterwards.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from mapfold.errors import InputError
from mapfold.storage.remote import Store
from mapfold.storage.urls import display_name

FORMAT = 1
ATTEMPTS = "_attempts/"
_NAME = re.compile(r"_manifest-(\d{8})\.json")


class Entry(NamedTuple):
    name: str
    staged: str
    size: int

    def current_name(self, present: Collection[str]) -> str:
        return self.staged if self.staged in present else self.name


def manifest_name(generation: int) -> str:
    return f"_manifest-{generation:08}.json"


def generation_of(name: str) -> int:
    """0 for a name that is not a manifest's."""
    match = _NAME.fullmatch(name)
    return int(match[1]) if match else 0


def latest_generation(names: Iterable[str]) -> int:
    return max(map(generation_of, names), default=0)


def encode_manifest(entries: Iterable[Entry]) -> bytes:
    return json.dumps({"format": FORMAT, "files": [entry._asdict() for entry in entries]}).encode()


def read_manifest(store: Store, folder: str, generation: int) -> list[Entry]:
    path = f"{folder}/{manifest_name(generation)}"
    manifest = json.loads(store.fs.cat_file(path))
    if manifest["format"] != FORMAT:
        raise InputError(f"{display_name(store.url(path))} was written by a newer mapfold; upgrade to read it")
    entries = [Entry(entry["name"], entry["staged"], entry["size"]) for entry in manifest["files"]]
    if any(
        ".." in f"{entry.name}/{entry.staged}".split("/") or not entry.staged.startswith(ATTEMPTS) for entry in entries
    ):
        raise InputError(f"{display_name(store.url(path))} is damaged: it names files outside its folder")
    return entries
