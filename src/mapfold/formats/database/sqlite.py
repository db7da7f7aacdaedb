"""SQLite, through the standard library."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mapfold.formats.database.base import FileDatabase, Row, TableName
from mapfold.formats.schema.types import INT64, Type

_LOCK_WAIT_SECONDS = 30
# The rest are text. A column declared as a decimal would turn its values into floats.
_TYPES = {"bool": "BOOLEAN", "int": "INTEGER", "float": "REAL", "bytes": "BLOB"}


class SQLite(FileDatabase):
    log_suffix = "-wal"

    @contextmanager
    def connect(self, writable: bool) -> Iterator[Any]:
        self.check_path(writable)
        uri = f"{Path(self.path).as_uri()}?mode={'rwc' if writable else 'ro'}"
        with closing(sqlite3.connect(uri, timeout=_LOCK_WAIT_SECONDS, uri=True, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE" if writable else "BEGIN")
            yield connection

    def error_type(self) -> type[Exception]:
        return sqlite3.Error

    def table_parts(self, table: TableName) -> tuple[str, ...]:
        return table if isinstance(table, tuple) else (table,)  # There are no schemas for a dot to set apart.

    def edge(self, column: str) -> str:
        return column

    def bound_edge(self, column: str, number: int) -> str:
        return f"?{number}"

    def tie_breakers(self, columns: Sequence[str]) -> Sequence[str]:
        return [f"{column} COLLATE BINARY" for column in columns]

    def column_types(self, connection: Any, table: TableName) -> dict[str, str] | None:
        found = connection.execute("SELECT name, type FROM pragma_table_info(?)", self.table_parts(table)[-1:])
        return dict(found) or None

    def sql_type(self, column: Type) -> str:
        return _TYPES.get(column.kind, "TEXT")

    def adapter(self, column: Type) -> Callable[[Any], Any] | None:
        match column.kind:
            case "float":
                return _not_nan
            case "int" if column.integers.stop > INT64.stop:
                return _signed
            case "decimal":
                return "{:f}".format
            case "date" | "time" | "datetime" | "uuid":
                return str
            case "timedelta":
                return _no_durations
        return super().adapter(column)

    def insert(self, connection: Any, table: str, row: Type, rows: Iterable[Row]) -> None:
        connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row.children))})", rows)

    def cast(self, column: str, sql_type: str) -> str:
        return column

    def is_changed_by(self, column: str, type: Type, sql_type: str) -> str:
        """A column converts values to its affinity, which follows from words in its type, tried in this order."""
        words = {"INT": "NUMERIC", "CHAR": "TEXT", "CLOB": "TEXT", "TEXT": "TEXT", "BLOB": ""}
        words |= {"REAL": "REAL", "FLOA": "REAL", "DOUB": "REAL"}
        affinity = next((words[word] for word in words if word in sql_type.upper()), sql_type and "NUMERIC")
        own = self.sql_type(type)
        if not affinity or own == "BLOB":
            return "0"
        back = f"CAST(CAST({column} AS {affinity}) AS {own})"
        if own != "TEXT" or affinity == "TEXT":
            return f"{back} <> {column}"
        looks_like_number = f"{column} = CAST({column} AS NUMERIC)"
        if type.kind == "decimal":  # Zeros at the end of a fraction are no loss.
            return f"rtrim({back}, '0.') <> rtrim({column}, '0.')"
        return f"{looks_like_number} AND {back} <> {column}"


def _not_nan(value: float) -> float:
    if value != value:
        raise ValueError("SQLite would store NaN as NULL; use None")
    return value


def _signed(value: int) -> int:
    if value not in INT64:
        raise ValueError("SQLite's integers are signed and have 64 bits; store it as text")
    return value


def _no_durations(value: Any) -> Any:
    raise ValueError("SQLite has no type for a duration; use total_seconds()")
