"""A table or a query as a source, cut into ranges of one column.

The database itself picks the edges, as every nth value in its own order, so ranges are even whatever the column's
type, collation or skew. The first and last range are open-ended, and the last has the NULLs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from mapfold.errors import InputError, UsageError
from mapfold.formats.base import Batch, Piece, Source, SplitOptions, Splits, default_split_size
from mapfold.formats.database.base import Database, TableName
from mapfold.formats.database.urls import database_at
from mapfold.formats.schema.columns import check_columns, column_list
from mapfold.sizes import KB

_ALIAS = "mapfold_source"
_SAMPLE_ROWS = 32
_BATCH_BYTES, _LARGEST_BATCH = 256 * KB, 2048


class _Reading(NamedTuple):
    """What all pieces of one job share."""

    database: Database
    name: str
    columns: list[str]
    row_size: int
    snapshot: Any
    is_split: bool


class DatabasePiece(Piece):
    unit = "row"

    def __init__(self, reading: _Reading, query: str, parameters: Sequence[Any], rows: int, index: int) -> None:
        self._reading = reading
        self._query = query
        self._parameters = parameters
        self.name = reading.name
        self.size = rows * reading.row_size
        self.continues = index > 0

    def read(self, on_read: Callable[[int], None]) -> Iterator[Batch]:
        database, name, columns, row_size, snapshot, is_split = self._reading
        batch_size = max(1, min(_LARGEST_BATCH, _BATCH_BYTES // row_size))
        position = 0
        with (
            database.explaining(InputError, f"read {name}"),
            database.stream(snapshot if is_split else None, self._query, self._parameters) as cursor,
        ):
            while rows := cursor.fetchmany(batch_size):
                on_read(len(rows) * row_size)
                start, position = position, position + len(rows)
                yield Batch([dict(zip(columns, row, strict=True)) for row in rows], range(start, position), position)


class DatabaseSource(Source):
    def __init__(
        self,
        url: str,
        table: TableName | None = None,
        split_by: str | None = None,
        query: str | None = None,
        columns: Sequence[str] | None = None,
        parameters: Sequence[Any] = (),
    ) -> None:
        self._database = database = database_at(url)
        if table is not None and query is None:
            self._name = f"the table {database.quote_table(table)} of {database.name}"
            self._from = f"FROM {database.quote_table(table)} AS {_ALIAS}"
        elif table is None and isinstance(query, str):
            self._name = f"a query of {database.name}"
            # The line break ends any comment.
            self._from = f"FROM ({query.strip().rstrip(';')}\n) AS {_ALIAS}"
        else:
            raise UsageError("to read a database, give either table= or query=")
        if not isinstance(parameters, list | tuple) or (parameters and query is None):
            raise UsageError("parameters must be a list with a value for each placeholder in query=")
        if not isinstance(split_by, str | None):
            raise UsageError(f"split_by must be the name of one column, not {split_by!r}")
        self._split_by = split_by
        self._columns = column_list(columns)
        self._parameters = list(parameters)

    def describe(self) -> str:
        return f"read {self._name}" + (f", in ranges of {self._split_by}" if self._split_by else "")

    def split(self, options: SplitOptions) -> Splits:
        database = self._database
        with database.explaining(InputError, f"read {self._name}"), database.snapshot() as (connection, snapshot):
            present = [column[0] for column in self._run(connection, "*", "LIMIT 0").description]
            columns = check_columns(self._columns, present, self._name)
            sample = self._run(connection, ", ".join(map(self._column, columns)), f"LIMIT {_SAMPLE_ROWS}").fetchall()
            row_size = max(1, len(repr(sample)) // max(1, len(sample)))
            (count,) = self._run(connection, "count(*)").fetchone()
            split_size = options.split_size or default_split_size(count * row_size)
            edges = []
            if self._split_by is not None:
                check_columns([self._split_by], present, self._name)
                edges = self._edges(connection, self._column(self._split_by), count, math.ceil(split_size / row_size))
        reading = _Reading(database, self._name, columns, row_size, snapshot, is_split=bool(edges))
        pieces = [
            DatabasePiece(reading, *self._range_query(columns, low, high), count // (len(edges) + 1), index)
            for index, (low, high) in enumerate(pairwise([None, *edges, None]))
        ]
        return Splits([(piece,) for piece in pieces], count * row_size, database.paths)

    def _column(self, name: str) -> str:
        return f"{_ALIAS}.{self._database.quote(name)}"

    def _run(self, connection: Any, selected: str, rest: str = "") -> Any:
        return connection.execute(f"SELECT {selected} {self._from} {rest}", self._parameters)

    def _edges(self, connection: Any, key: str, count: int, rows_each: int) -> list[Any]:
        if count <= rows_each:
            return []
        found = connection.execute(
            f"SELECT {self._database.edge('edge')} FROM ("
            f"SELECT {key} AS edge, row_number() OVER (ORDER BY {key}) - 1 AS place {self._from} "
            f"WHERE {key} IS NOT NULL) AS ranked WHERE place % {rows_each} = 0 ORDER BY place",
            self._parameters,
        )
        return [edge for (edge,), _ in groupby(found.fetchall())][1:]

    def _range_query(self, columns: list[str], low: Any, high: Any) -> tuple[str, list[Any]]:
        selected = list(map(self._column, columns))
        query, parameters = f"SELECT {', '.join(selected)} {self._from}", list(self._parameters)
        if self._split_by is None:
            return query, parameters
        key, conditions = self._column(self._split_by), []
        for operator, edge in ((">=", low), ("<", high)):
            if edge is not None:
                parameters.append(edge)
                conditions.append(f"{key} {operator} {self._database.bound_edge(key, len(parameters))}")
        if conditions:
            query += f" WHERE {' AND '.join(conditions)}" + f" OR {key} IS NULL" * (high is None)
        # A database orders ties as its plan happens to, and plans differ between ranges and between runs.
        order = ", ".join([f"{key} NULLS LAST", *self._database.tie_breakers(selected)])
        return f"{query} ORDER BY {order}", parameters
