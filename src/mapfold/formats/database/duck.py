"""DuckDB database files."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from mapfold.extras import require
from mapfold.formats.database.base import FileDatabase, Row, TableName, standard_type
from mapfold.formats.schema.types import NESTED, Type
from mapfold.sizes import MB

_SETTINGS = {"threads": 1, "autoinstall_known_extensions": False}
_READER_MEMORY, _WRITER_MEMORY = "128MB", "512MB"  # Beyond these it spills.
_INSERT_WEIGHT = 2 * MB
_COLUMNS = """
    SELECT column_name, data_type FROM duckdb_columns() WHERE database_name = current_database()
    AND lower(schema_name) = lower($1) AND lower(table_name) = lower($2)
"""


class DuckDB(FileDatabase):
    log_suffix = ".wal"

    @contextmanager
    def connect(self, writable: bool) -> Iterator[Any]:
        self.check_path(writable)
        with tempfile.TemporaryDirectory(prefix="mapfold-duckdb-") as spills:
            memory = _WRITER_MEMORY if writable else _READER_MEMORY
            settings = {**_SETTINGS, "temp_directory": spills, "memory_limit": memory}
            with closing(require("duckdb", "tables").connect(self.path, not writable, settings)) as connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; BEGIN")
                yield connection

    def error_type(self) -> type[Exception]:
        kind: type[Exception] = require("duckdb", "tables").Error
        return kind

    def bound_edge(self, column: str, number: int) -> str:
        return f"cast_to_type(${number}, {column})"

    def column_types(self, connection: Any, table: TableName) -> dict[str, str] | None:
        *schema, name = self.table_parts(table)[-2:]
        return dict(connection.execute(_COLUMNS, [schema[0] if schema else "main", name]).fetchall()) or None

    def sql_type(self, column: Type) -> str:
        return standard_type(column, "JSON")

    def insert(self, connection: Any, table: str, row: Type, rows: Iterable[Row]) -> None:
        """Through Arrow, since DuckDB is very slow to take rows one by one."""
        from mapfold.formats.schema.arrow import pa, record_batch, to_arrow

        types = [pa.string() if column.kind in NESTED else to_arrow(column) for column in row.children.values()]
        schema = pa.schema((f"c{index}", type) for index, type in enumerate(types))
        for chunk in _chunks(rows):
            connection.register("mapfold_rows", pa.Table.from_batches([record_batch(chunk, schema)]))
            connection.execute(f"INSERT INTO {table} SELECT * FROM mapfold_rows")


def _chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk, weight = [], 0
    for row in rows:
        chunk.append(row)
        weight += sum(len(value) + 8 if type(value) in (str, bytes) else 8 for value in row)
        if weight >= _INSERT_WEIGHT:
            yield chunk
            chunk, weight = [], 0
    if chunk:
        yield chunk
