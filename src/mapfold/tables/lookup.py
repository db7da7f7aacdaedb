"""Reads a few row groups of an indexed table in the calling process, for answers that cannot wait for a job."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from mapfold.errors import InputError
from mapfold.extras import require
from mapfold.formats.parquet.input import _noticing_damage
from mapfold.storage.listing import list_files
from mapfold.storage.reading import open_input
from mapfold.storage.urls import display_name
from mapfold.tables.arrow import RecordBatch, pa, pc
from mapfold.tables.manifest import read_manifest

parquet = require("pyarrow.parquet", "tables")


class Lookup:
    """Of a folder that `write_table` wrote. It keeps the footers, so later look-ups are quicker."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.name = display_name(os.fspath(folder))
        self.manifest = read_manifest(folder)
        self._files = list_files([os.fspath(folder)], NotImplemented)
        self._footers: dict[str, Any] = {}
        found = [(file.name.rpartition("/")[2], file.size) for file in self._files]
        if found != [(part.name, part.size) for part in self.manifest.parts]:
            raise InputError(f"the files of {self.name} are not those that its manifest lists")

    def rows(self, key: str, values: Sequence[int], columns: Sequence[str] | None = None) -> Iterator[RecordBatch]:
        """Those with one of these whole numbers in the key column, in stored order."""
        read = list(dict.fromkeys([key, *(self.manifest.schema.names if columns is None else columns)]))
        wanted = pa.concat_arrays([pa.arange(value, value + 1) for value in values])
        for file in self._files:
            with open_input(file, lambda size: None, decompress=False) as stream, _noticing_damage(file.name):
                known = self._footers.get(file.name)
                opened = parquet.ParquetFile(stream, metadata=known, pre_buffer=False, page_checksum_verification=True)
                self._footers[file.name] = footer = opened.metadata
                leaves = [leaf for name in read for leaf in _leaves(opened, name)]
                for number in range(footer.num_row_groups):
                    known = footer.row_group(number).column(leaves[0]).statistics
                    if any(known.min <= value <= known.max for value in values):
                        rows = opened.reader.read_row_group(number, column_indices=leaves, use_threads=False)
                        for batch in rows.to_batches():
                            is_mixed = known.min != known.max
                            yield batch.filter(pc.is_in(batch[key], value_set=wanted)) if is_mixed else batch


def _leaves(file: Any, name: str) -> list[int]:
    """By number, since pyarrow would take a dot in a name for a nested field."""
    return [number for number, path in enumerate(file.reader.column_paths) if path[0] == name]
