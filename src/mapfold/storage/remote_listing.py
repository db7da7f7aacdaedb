"""Lists the files behind a URL. A folder with a manifest is read through it, and so is never seen half written."""

from __future__ import annotations

import glob
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from mapfold.errors import InputError
from mapfold.storage.input_file import InputFile, is_hidden, visible_matches
from mapfold.storage.manifest import ATTEMPTS, latest_generation, read_manifest
from mapfold.storage.remote import Store, version_of
from mapfold.storage.urls import display_name

Listing = Mapping[str, Mapping[str, Any]]


def list_url(url: str) -> list[InputFile]:
    store = Store(url)
    with store.reading():
        if url.startswith("http") or not glob.has_magic(store.path) or store.fs.exists(store.path):
            return list(_walk(store, store.path, store.fs.info(store.path)))
        found = store.fs.glob(store.path, detail=True)
        matches = [match for match in visible_matches(store.path, found) if not match.endswith("/")]
        if not matches:
            raise InputError(
                f"no file matches {display_name(url)}; check the pattern, which skips names with . or _ first"
            )
        for folder in {posixpath.dirname(match) for match in matches if posixpath.basename(match).startswith("part-")}:
            _check_published(store, folder)
        return list({file.name: file for match in matches for file in _walk(store, match, found[match])}.values())


def _file(store: Store, shown: str, stored: str, details: Mapping[str, Any]) -> InputFile:
    name = display_name(store.url(shown))
    if details["size"] is None:
        raise InputError(f"the server does not give the size of {name}; download it, or pipe it to standard input")
    return InputFile(name, store.url(stored), details["size"], version_of(details))


def _walk(store: Store, path: str, details: Mapping[str, Any]) -> Iterator[InputFile]:
    if details["type"] == "file":
        yield _file(store, path, path, details)
    else:
        yield from _folder(store, path, store.files_below(path))


def _folder(store: Store, path: str, listing: Listing) -> Iterator[InputFile]:
    if generation := latest_generation(listing):
        for entry in read_manifest(store, path, generation):
            name = entry.current_name(listing)
            if name not in listing or listing[name]["size"] != entry.size:
                raise InputError(f"{display_name(store.url(path))} is incomplete: {entry.name} is missing or changed")
            if not is_hidden(entry.name):
                yield _file(store, f"{path}/{entry.name}", f"{path}/{name}", listing[name])
        return
    if listing and all(name.startswith(ATTEMPTS) for name in listing):
        raise InputError(f"{display_name(store.url(path))} is the output of a job that has not finished")
    children: dict[str, dict[str, Mapping[str, Any]]] = {}
    for name, details in listing.items():
        child, _, rest = name.partition("/")
        children.setdefault(child, {})[rest] = details
    for child, below in sorted(children.items()):
        if is_hidden(child):
            continue
        if "" in below:
            yield _file(store, f"{path}/{child}", f"{path}/{child}", below.pop(""))
        yield from _folder(store, f"{path}/{child}", below)


def _check_published(store: Store, folder: str) -> None:
    """A glob sees parts under their final names, which are a mix of old and new while they are being copied."""
    listing = store.files_below(folder)
    generation = latest_generation(listing)
    if generation and any(entry.staged in listing for entry in read_manifest(store, folder, generation)):
        raise InputError(f"{display_name(store.url(folder))} is still being published; name the folder, not its parts")
