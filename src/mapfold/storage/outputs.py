"""Chooses the kind of output folder from its path."""

from __future__ import annotations

from contextlib import suppress

from mapfold.errors import UsageError
from mapfold.storage import local_output
from mapfold.storage.output import Output
from mapfold.storage.urls import as_local_path, is_url


def output_at(path: str, overwrite: bool) -> Output:
    if not path:
        raise UsageError("the output path is empty; name a folder")
    path = as_local_path(path)
    if is_url(path):
        from mapfold.storage.remote_output import RemoteOutput

        return RemoteOutput(path, overwrite)
    return local_output.LocalOutput(path, overwrite)


def clear_abandoned_work(location: str) -> None:
    """On an object store, the next commit to the same output does this."""
    if not is_url(location):
        with suppress(OSError):
            local_output.clear_abandoned_work(location)
