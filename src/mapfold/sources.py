"""The functions that start a Dataset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from mapfold.dataset import Dataset
from mapfold.formats.files import FileSource, Paths
from mapfold.formats.items import ItemSource
from mapfold.formats.text import MAX_LINE_LENGTH, TextInput
from mapfold.plan.logical import Read
from mapfold.sizes import parse_size

T = TypeVar("T")


def from_items(items: Iterable[T]) -> Dataset[T]:
    """Records from the driver's memory. They are copied now, except that a `range` takes no space."""
    return Dataset(Read(ItemSource(items)))


def read_text(
    paths: Paths, delimiter: str | None = None, encoding: str = "utf-8", *, max_line_length: int | str = MAX_LINE_LENGTH
) -> Dataset[str]:
    """The lines of files, without their line ends.

    Args:
        paths: Files, folders, globs, or "-" for standard input. Names such as .gz and .zst are decompressed.
        delimiter: What ends a record. By default LF, CRLF or CR.
        max_line_length: In characters. A longer line is a bad record.
    """
    return Dataset(
        Read(FileSource(paths, TextInput(delimiter, encoding, parse_size(max_line_length, "max_line_length"))))
    )


def read_parquet(
    paths: Paths, columns: Sequence[str] | None = None, *, nanoseconds: bool = False
) -> Dataset[dict[str, Any]]:
    """The rows of Parquet files. A folder named `day=2024-01-31` adds a column of text.

    Args:
        columns: Only these are read.
        nanoseconds: Give columns of times in nanoseconds as integers. Python's own times stop at microseconds.
    """
    from mapfold.formats.parquet.input import ParquetInput

    return Dataset(Read(FileSource(paths, ParquetInput(columns, nanoseconds))))


def read_database(
    url: str,
    table: str | tuple[str, ...] | None = None,
    split_by: str | None = None,
    *,
    query: str | None = None,
    parameters: Sequence[Any] = (),
    columns: Sequence[str] | None = None,
) -> Dataset[dict[str, Any]]:
    """The rows of a table, or of a query, in a SQLite, PostgreSQL or DuckDB database.

    Args:
        url: `sqlite:///file.db`, `duckdb:///file.duckdb` or `postgresql://user@host/name`.
        split_by: Tasks read ranges of this column, in order, with NULLs last. Without it, one task reads all rows.
        parameters: Values for the query's placeholders: `?` in SQLite, and `$1` in the others.
    """
    from mapfold.formats.database.input import DatabaseSource

    return Dataset(Read(DatabaseSource(url, table, split_by, query, columns, parameters)))


def read_sequencefile(
    paths: Paths,
    *,
    form: str | tuple[str, str] = "python",
    schema: tuple[str | None, str | None] | None = None,
    max_record_size: int | str = "64MB",
) -> Dataset[tuple[Any, Any]]:
    """The (key, value) pairs of Hadoop's SequenceFiles.

    Args:
        form: "python" for values, "text" for what Java prints, or "raw" for serialized bytes. A pair sets the key's
            and the value's apart.
        schema: Writables to read in place of those that the files name, such as (None, "ArrayWritable[Text]").
        max_record_size: Also limits a block's keys, and its values, once decompressed.
    """
    from mapfold.formats.hadoop.reading import SequenceFileInput

    return Dataset(Read(FileSource(paths, SequenceFileInput(form, schema, max_record_size))))


def read_mapfile(paths: Paths, **options: Any) -> Dataset[tuple[Any, Any]]:
    """The pairs of Hadoop's MapFiles, or of folders of them, with the options of `read_sequencefile`."""
    return read_sequencefile(paths, **options)
