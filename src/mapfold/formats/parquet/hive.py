"""The columns that Hive, Spark, DuckDB and pyarrow keep in the names of folders: `day=2024-01-31/`."""

from __future__ import annotations

from urllib.parse import unquote

from mapfold.formats.folders import NULL


def folder_columns(path: str) -> dict[str, str | None]:
    """The values are text, since a name does not say whether `00123` is a number."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(name): None if value == NULL else unquote(value, errors="surrogateescape")
        for name, equals, value in pairs
        if name and equals
    }
