"""Writes records into a table, in one transaction of the driver, once every task has succeeded.

No task touches the database, so retries, backups and killed workers cannot leave a row twice or a table half full.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

from mapfold.errors import OutputError, RecordError, UsageError
from mapfold.formats.database.base import Row, TableName
from mapfold.formats.database.urls import database_at
from mapfold.formats.schema.converting import RowConverter
from mapfold.formats.schema.declaring import Schema, declared
from mapfold.formats.schema.inferring import Survey
from mapfold.formats.schema.types import Type
from mapfold.kernel.misuse import preview


class TableOutput:
    def __init__(
        self, url: str, table: TableName, schema: Schema | None = None, overwrite: bool = False, append: bool = False
    ) -> None:
        if overwrite and append:
            raise UsageError("give either overwrite or append, not both")
        self._database = database_at(url)
        self._table = table
        self._quoted = self._database.quote_table(table)
        self._name = f"the table {self._quoted} of {self._database.name}"
        self._declared = declared(schema)
        self._overwrite = overwrite
        self._append = append

    def check(self) -> None:
        """Refuses before the job what would be refused after it."""
        with self._database.explaining(OutputError, f"write {self._name}"):
            if self._database.exists(to_write=True):
                with self._database.connect(writable=False) as connection:
                    self._existing_columns(connection)

    def record_check(self) -> RecordCheck:
        return RecordCheck(self._declared)

    def write(self, records: Iterable[Any]) -> None:
        """Walks the records twice, unless the schema is complete."""
        convert = RowConverter(self._declared, positional=True)
        if not self._declared.is_complete:
            survey = Survey(self._declared, lambda convert: convert)
            convert = survey.finish(reduce(survey.add, records, survey.create()))
        database, row = self._database, convert.row
        if not row.children:
            if self._append:
                return
            raise OutputError(f"there are no records to infer the columns of {self._name} from; give schema=")
        with database.explaining(OutputError, f"write {self._name}"), database.connect(writable=True) as connection:
            existing = self._existing_columns(connection)
            rows = self._rows(records, convert)
            if existing and self._append:
                self._add(connection, existing, row, rows)
            else:
                if existing:
                    connection.execute(f"DROP TABLE {self._quoted}")
                connection.execute(f"CREATE TABLE {self._quoted} ({self._definitions(row)})")
                database.insert(connection, self._quoted, row, rows)
            connection.execute("COMMIT")

    def _existing_columns(self, connection: Any) -> dict[str, str] | None:
        columns = self._database.column_types(connection, self._table)
        if columns and not (self._overwrite or self._append):
            raise OutputError(f"{self._name} already exists; use overwrite to replace it, or append to add to it")
        return columns

    def _definitions(self, row: Type) -> str:
        return ", ".join(
            f"{self._database.quote(name)} {self._database.sql_type(column)}{' NOT NULL' * (not column.nullable)}"
            for name, column in row.children.items()
        )

    def _rows(self, records: Iterable[Any], convert: RowConverter) -> Iterator[Row]:
        columns = enumerate(convert.row.children.items())
        adapters = [(index, name, adapt) for index, (name, type) in columns if (adapt := self._database.adapter(type))]
        for record in records:
            values = list(convert(record))
            for index, name, adapt in adapters:
                try:
                    if values[index] is not None:
                        values[index] = adapt(values[index])
                except (ValueError, TypeError, RecordError) as error:
                    raise RecordError(f"cannot write the field {name!r} of {preview(record)}: {error}") from None
            yield tuple(values)

    def _add(self, connection: Any, existing: dict[str, str], row: Type, rows: Iterable[Row]) -> None:
        """Databases round and cut values to fit a column. So the rows wait in a table of their own types first."""
        database = self._database
        for name in row.children:
            if name not in existing:
                raise OutputError(f"{self._name} has no column {name!r}; it has {', '.join(existing)}")
        staging = f"mapfold_{os.urandom(8).hex()}"  # A temporary table hides any other of its name.
        connection.execute(f"CREATE TEMPORARY TABLE {staging} ({self._definitions(row)})")
        database.insert(connection, staging, row, rows)
        for name, column in row.children.items():
            quoted = database.quote(name)
            is_changed = database.is_changed_by(quoted, column, existing[name])
            if found := connection.execute(f"SELECT {quoted} FROM {staging} WHERE {is_changed} LIMIT 1").fetchall():
                raise OutputError(
                    f"the column {name!r} of {self._name} is {existing[name]}, which would not keep "
                    f"{preview(found[0][0])} as it is; convert the value, or change the column"
                )
        names = ", ".join(map(database.quote, row.children))
        values = ", ".join(database.cast(database.quote(name), existing[name]) for name in row.children)
        connection.execute(f"INSERT INTO {self._quoted} ({names}) SELECT {values} FROM {staging}")


class RecordCheck:
    """A step for the tasks. An error there names the record's file and line, which the driver no longer knows."""

    __name__ = "check_columns"

    def __init__(self, declared: Type) -> None:
        self._survey = Survey(declared, lambda convert: convert)
        self._seen = declared

    def __call__(self, record: Any) -> Any:
        self._seen = self._survey.add(self._seen, record)
        return record
