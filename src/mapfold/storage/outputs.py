"""Chooses the kind of output folder from its path."""

from __future__ import annotations

from contextlib import suppress

from mapfold.errors import UsageError
from mapfold.storage import local_output
from mapfold.storage.output import Output


def output_at(path: str, overwrite: bool) -> Output:
    if not path:
        raise UsageError("the output path is empty; name a folder")
    return local_output.LocalOutput(path, overwrite)


def clear_abandoned_work(location: str) -> None:
    with suppress(OSError):
        local_output.clear_abandoned_work(location)
