"""How records become rows of cells under one header, for CSV files and workbooks."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, Self

from mapfold.formats.output import OutputFormat
from mapfold.formats.schema.declarations import Schema, field_names
from mapfold.formats.schema.values import fields_of
from mapfold.kernel.misuse import preview
from mapfold.kernel.plain_values import named_fields
from mapfold.support.errors import RecordError, UsageError

MAX_COLUMNS = 16_384  # Also the width of a sheet.


class GridOutput(OutputFormat):
    """Writes a grid. Its columns are declared, or else are those of all records in order of first appearance."""

    takes_any_column = True
    _columns: dict[Any, None] | None = None
    _is_inferred = False
    _is_in_order = (
        True  # Unnamed fields fill the columns in order, which are declared or just column1, column2 and so on.
    )

    def survey(self) -> _Columns | None:
        return _Columns(self) if self._columns is None else None

    def fields(self, record: Any) -> dict[Any, Any]:
        if type(record) is dict:
            return record
        return dict(zip(self._columns, self._fields(record), strict=True)) if self._columns else _by_name(record)

    def with_columns(self, names: Collection[Any]) -> Self:
        format = copy.copy(self)
        format._set_columns(names)
        format._is_inferred = True
        format._is_in_order = list(names) == list(_by_name(tuple(names)))
        return format

    def _declare(self, schema: Sequence[str] | Schema | None) -> None:
        if schema is not None:
            names = [] if isinstance(schema, str | int) else field_names(schema)
            if not names or len(set(names)) < len(names):
                raise UsageError(f"schema must be a list of different column names, not {schema!r}")
            self._set_columns(names)

    def _set_columns(self, names: Iterable[Any]) -> None:
        self._columns, self.takes_any_column = dict.fromkeys(names), False

    def _fields(self, record: Any) -> Sequence[Any]:
        """One value for each column."""
        columns = self._columns or {}
        if type(record) is not dict:
            if type(record) is tuple and self._is_in_order and len(record) == len(columns):
                return record
            named = _by_name(record) if self._is_inferred else named_fields(record)
            if named is None:
                return _in_order(record, columns)
            record = named
        if not record.keys() <= columns.keys():
            extra = next(name for name in record if name not in columns)
            raise RecordError(f"the field {preview(extra)} is not in the schema; add it there, or leave it out")
        return list(map(record.get, columns))


class _Columns:
    """An aggregator of every field name, in order of first appearance."""

    def __init__(self, format: GridOutput) -> None:
        self._format = format

    def create(self) -> dict[Any, None]:
        return {}

    def add(self, names: dict[Any, None], record: Any, /) -> dict[Any, None]:
        kind = type(record)
        named = record if kind is dict else _numbered(len(record)) if kind is tuple else _by_name(record)
        return names if named.keys() <= names.keys() else self.merge(names, dict.fromkeys(named))

    def merge(self, earlier: dict[Any, None], later: dict[Any, None], /) -> dict[Any, None]:
        names = earlier | later
        if len(names) > MAX_COLUMNS:
            raise RecordError(f"the records have more than {MAX_COLUMNS:,} different field names; use write_jsonl")
        return names

    def finish(self, names: dict[Any, None], /) -> OutputFormat:
        return self._format.with_columns(names)


@lru_cache(16)
def _numbered(count: int) -> dict[Any, Any]:
    return fields_of((None,) * count)


def _by_name(record: Any) -> dict[Any, Any]:
    """A record by column. Unnamed fields are numbered, since readers would take a first row for the header."""
    if type(record) is tuple:
        return fields_of(record)
    named = named_fields(record)
    return fields_of(tuple(_unnamed(record))) if named is None else named


def _in_order(record: Any, columns: Collection[Any]) -> Sequence[Any]:
    fields = _unnamed(record)
    if len(fields) != len(columns):
        raise RecordError(
            f"the record has {len(fields)} fields, but the columns are {preview(list(columns))}; "
            "give one field for each, or a dictionary"
        )
    return fields


def _unnamed(record: Any) -> Sequence[Any]:
    return record if isinstance(record, tuple | list) else (record,)
