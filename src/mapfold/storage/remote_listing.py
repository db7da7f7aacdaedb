"""Lists the files behind a URL. A folder with a manifest is read through it, and so is never seen half written."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from fsspec.utils import glob_translate

from mapfold.errors import InputError
from mapfold.storage.input_file import InputFile, is_hidden, visible_matches
from mapfold.storage.manifest import ATTEMPTS, latest_generation, read_manifest
from mapfold.storage.output import is_job_file
from mapfold.storage.remote import Listing, Store, for_each, parents_of, version_of
from mapfold.storage.urls import display_name

_FOLDER: Mapping[str, Any] = {"type": "directory"}


def list_url(url: str) -> list[InputFile]:
    store = Store(url)
    with store.reading():
        if store.is_http:
            return [_file(store, url, url, store.fs.info(url))]
        matches = _matches(store, display_name(url))
        files = {match: list(_walk(store, match, details)) for match, details in matches.items()}
        with_parts = [match for match in files if any(is_job_file(file.name) for file in files[match])]
        folders = {parent for match in with_parts for parent in parents_of(match)}
        for_each(lambda folder: _check_published(store, folder), folders)
        # `**` matches both a folder and the files inside it.
        return list({file.path: file for found in files.values() for file in found}.values())


def _matches(store: Store, name: str) -> Listing:
    if details := store.details(store.path):
        return {store.path: details}
    if not glob.has_magic(store.path):
        raise InputError(f"the input {name} does not exist; check the URL")
    found = _glob(store)
    if matches := visible_matches(store.path, found):
        return {match: found[match] for match in matches}
    raise InputError(f"no file matches {name}; check the pattern, which skips names that start with . or _")


def _glob(store: Store) -> Listing:
    """One level at a time, so that only the folders that can hold a match are listed."""
    names = store.path.split("/")
    first = next(depth for depth, name in enumerate(names) if glob.has_magic(name))
    found: Listing = {"/".join(names[:first]): _FOLDER}
    for depth in range(first, len(names)):
        folders = [path for path in found if found[path]["type"] == "directory"]
        is_recursive = names[depth] == "**"
        listings = for_each(partial(_descendants, store) if is_recursive else store.children, folders)
        pattern = re.compile(glob_translate(store.path if is_recursive else "/".join(names[: depth + 1])))
        found = {path: listing[path] for listing in listings for path in listing if pattern.match(path)}
        if is_recursive:
            break
    return {path: details for path, details in found.items() if path.count("/") >= first}


def _descendants(store: Store, folder: str) -> Listing:
    prefix = f"{folder}/" if folder or store.path.startswith("/") else ""
    files = {prefix + name: details for name, details in store.files_below(folder).items()}
    return {parent: _FOLDER for path in files for parent in parents_of(path) if len(parent) > len(folder)} | files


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
        manifest = read_manifest(store, path, generation)
        for entry in manifest.files:
            if listing.get(entry.current_name(listing), {}).get("size") != entry.size:
                raise InputError(
                    f"{display_name(store.url(path))} is incomplete: {entry.name} is missing or changed; "
                    "write it again, or remove its manifest to read what is there"
                )
        if manifest.pending in listing:
            for entry in sorted(manifest.files, key=lambda entry: entry.name.split("/")):
                if not any(map(is_hidden, entry.name.split("/"))):
                    stored = entry.current_name(listing)
                    yield _file(store, f"{path}/{entry.name}", f"{path}/{stored}", listing[stored])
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
    """Parts that are named from inside their output are a mix of old and new while they are being published."""
    with suppress(PermissionError):  # A reader may have been given only a folder further down.
        if store.details(f"{folder}/{ATTEMPTS.rstrip('/')}"):
            listing = store.files_below(folder)
            generation = latest_generation(listing)
            if generation and read_manifest(store, folder, generation).pending in listing:
                name = display_name(store.url(folder))
                raise InputError(f"{name} is still being published; name that folder, not its parts")
