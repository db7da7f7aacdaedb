"""Writes rows as Parquet.

Pages and row groups end where the rows' own count and weight say so, and never where a batch from the engine ends.
That keeps the bytes the same under every memory budget.
"""

from __future__ import annotations

import copy
from typing import Any, BinaryIO

from mapfold.errors import UsageError
from mapfold.extras import require
from mapfold.formats.output import Create, OutputFormat, PartWriter
from mapfold.formats.schema.converting import RowConverter
from mapfold.formats.schema.declaring import Schema, declared
from mapfold.formats.schema.inferring import Survey
from mapfold.formats.schema.types import NESTED, Type
from mapfold.sizes import KB, MB

COMPRESSIONS = ("zstd", "snappy", "gzip", "brotli", "lz4", "none")
ROW_GROUP_WEIGHT = 8 * MB
_CHUNK_WEIGHT = 128 * KB  # Until there is this much, rows wait as Python objects, which take ten times the space.
_VALUE_WEIGHT = 8


class ParquetOutput(OutputFormat):
    name = "Parquet"

    def __init__(self, schema: Schema | None = None, compression: str | None = "zstd") -> None:
        require("pyarrow", "tables")
        self.compression = str(compression).lower()
        if self.compression not in COMPRESSIONS:
            raise UsageError(f"Parquet has no compression {compression!r}; use one of {', '.join(COMPRESSIONS)}")
        self._convert = RowConverter(declared(schema), positional=True)
        self._arrow_schema = schema if hasattr(schema, "with_metadata") else None

    def survey(self) -> Survey[OutputFormat] | None:
        return None if self._convert.row.is_complete else Survey(self._convert.row, self._with_converter)

    def encode(self, record: Any) -> tuple[Any, ...]:
        return self._convert(record)

    def open(self, create: Create, memory: int) -> PartWriter:
        from mapfold.formats.schema.arrow import arrow_schema

        row = self._convert.row
        return _ParquetWriter(create(".parquet"), row, self._arrow_schema or arrow_schema(row), self.compression)

    def _with_converter(self, convert: RowConverter) -> OutputFormat:
        complete = copy.copy(self)
        complete._convert = convert
        return complete


class _ParquetWriter(PartWriter):
    def __init__(self, file: BinaryIO, row: Type, schema: Any, compression: str) -> None:
        self._file = file
        self._schema = schema
        self.compression = compression
        self._writer: Any = None
        kinds = [column.kind for column in row.children.values()]
        self._least_weight = _VALUE_WEIGHT * len(kinds)
        self._flat = [index for index, kind in enumerate(kinds) if kind in ("str", "bytes")]
        self._nested = [index for index, kind in enumerate(kinds) if kind in NESTED]
        self._rows: list[tuple[Any, ...]] = []
        self._chunks: list[Any] = []
        self._rows_weight = self._chunks_weight = 0

    def write(self, rows: list[tuple[Any, ...]]) -> None:
        for row in rows:
            weight = self._least_weight
            for index in self._flat:
                weight += len(row[index] or "")
            for index in self._nested:
                weight += _weight(row[index])
            self._rows.append(row)
            self._rows_weight += weight
            if self._rows_weight >= _CHUNK_WEIGHT:
                self._end_chunk()
                if self._chunks_weight >= ROW_GROUP_WEIGHT:
                    self._end_row_group()

    def close(self) -> None:
        if self._rows:
            self._end_chunk()
        self._end_row_group()
        self._writer.close()

    def _end_chunk(self) -> None:
        from mapfold.formats.schema.arrow import record_batch

        self._chunks.append(record_batch(self._rows, self._schema))
        self._chunks_weight += self._rows_weight
        self._rows, self._rows_weight = [], 0

    def _end_row_group(self) -> None:
        if self._writer is None:
            self._writer = require("pyarrow.parquet", "tables").ParquetWriter(
                self._file, self._schema, compression=self.compression, write_page_checksum=True
            )
        if self._chunks:
            table = require("pyarrow", "tables").Table.from_batches(self._chunks)
            self._writer.write_table(table, row_group_size=table.num_rows)
        self._chunks, self._chunks_weight = [], 0


def _weight(value: Any) -> int:
    if type(value) is dict:
        return _VALUE_WEIGHT + sum(map(_weight, value)) + sum(map(_weight, value.values()))
    if type(value) is list:
        return _VALUE_WEIGHT + sum(map(_weight, value))
    return _VALUE_WEIGHT + (len(value) if type(value) in (str, bytes) else 0)
