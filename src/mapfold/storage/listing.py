"""Turns the paths that a user gave into a fixed list of files. This happens once, in the driver."""

from __future__ import annotations

import glob
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from operator import attrgetter

from mapfold.errors import InputError
from mapfold.storage.input_file import InputFile, is_hidden, visible_matches
from mapfold.storage.urls import as_local_path, is_url

STANDARD_INPUT = "-"


def _refuse_stream(path: str) -> InputFile:
    raise InputError(f"{path} is a stream, but a file or a folder is needed here")


def list_files(paths: Iterable[str], spool: Callable[[str], InputFile] = _refuse_stream) -> list[InputFile]:
    """Files in the order named, and by name within a folder or glob. Streams go through `spool`."""
    files: list[InputFile] = []
    resolve = _Resolver()
    for path in map(as_local_path, paths):
        try:
            files += _expand(path, spool, resolve)
        except OSError as error:
            raise InputError(f"cannot read the input {error.filename or path}: {error.strerror}") from None
    return files


def folders_among(paths: Iterable[str]) -> list[str]:
    """In the form that an output is compared with. A URL may be a folder, so each is included."""
    named = [os.path.expanduser(as_local_path(path)) for path in paths]
    return [path if is_url(path) else os.path.realpath(path) for path in named if is_url(path) or os.path.isdir(path)]


def _expand(path: str, spool: Callable[[str], InputFile], resolve: _Resolver) -> Iterable[InputFile]:
    if path == STANDARD_INPUT:
        return [spool(path)]
    if is_url(path):
        from mapfold.storage.remote_listing import list_url

        return list_url(path)
    path = os.path.expanduser(path)
    if os.path.lexists(path):
        return [spool(path)] if _is_stream(path) else _walk(path, resolve(path))
    if not glob.has_magic(path):
        raise InputError(f"the input {path} does not exist; check the path, which is taken from {os.getcwd()}")
    matches = visible_matches(path, glob.glob(path, recursive=True))
    if not matches:
        raise InputError(f"no file matches {path}; check the pattern, which skips names that start with . or _")
    # `**` matches both a folder and the files inside it.
    return {file.name: file for match in matches for file in _walk(match, resolve(match))}.values()


def _is_stream(path: str) -> bool:
    """Pipes, devices and the files of /proc, none of which tell their size."""
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode) and not status.st_size:
        with open(path, "rb") as file:
            return bool(file.read(1))
    return not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode)


def _walk(path: str, real_path: str, ancestors: frozenset[tuple[int, int]] = frozenset()) -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        yield InputFile(path, real_path, status.st_size, status.st_mtime_ns)
    elif not stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a pipe, socket or device; name it on its own to read it, or move it away")
    elif (identity := (status.st_dev, status.st_ino)) not in ancestors:  # A link back to a parent adds nothing new.
        ancestors |= {identity}
        real_folder = os.path.join(real_path, "")
        for entry in sorted(os.scandir(path), key=attrgetter("name")):
            if not is_hidden(entry.name):
                real = os.path.realpath(entry.path) if entry.is_symlink() else real_folder + entry.name
                yield from _walk(entry.path, real, ancestors)


class _Resolver:
    """Like os.path.realpath, which looks at every part of a path, but it resolves each folder only once."""

    def __init__(self) -> None:
        self._real_folder = cache(os.path.realpath)

    def __call__(self, path: str) -> str:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return os.path.join(self._real_folder(folder), name)
