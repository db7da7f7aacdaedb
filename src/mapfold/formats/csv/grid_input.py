"""Reads rows of text under a header, for CSV files and sheets alike, as dictionaries or as Arrow's columns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from mapfold.formats.base import Batch, Unreadable
from mapfold.formats.csv.blocks import RowBlock
from mapfold.formats.csv.footer import RowBlocks
from mapfold.formats.csv.header import GridHeader, HeaderOptions
from mapfold.formats.csv.layout import CsvLayout
from mapfold.formats.files import InputFormat
from mapfold.storage.input_file import InputFile, folder_columns
from mapfold.support.errors import UsageError
from mapfold.support.log import log_line
from mapfold.support.redaction import is_withholding
from mapfold.support.settings import whole_number

_ROWS_AT_ONCE = 2048


class GridInput(InputFormat):
    """Reads a grid of text. A subclass decides a file's `layout`, and cuts its rows into `blocks`."""

    def __init__(
        self,
        header: bool | None,
        columns: Sequence[str] | None,
        skip_lines: int | None,
        skip_units: bool | None,
        skip_totals: bool | None,
        ragged: bool,
    ) -> None:
        if columns is not None and (isinstance(columns, str) or not columns or len(set(columns)) < len(columns)):
            raise UsageError(f"columns must be a list of different names, not {columns!r}")
        skip_lines = None if skip_lines is None else whole_number(skip_lines, "skip_lines", 0)
        self._header_options = HeaderOptions(header, columns, skip_lines, skip_units)
        self._skip_totals = skip_totals
        self.ragged = ragged

    @abstractmethod
    def layout(self, file: InputFile) -> CsvLayout:
        """The dialect and the columns that reading this file would use."""

    @abstractmethod
    def blocks(self, file: InputFile, stream: BinaryIO, start: int, end: int | None, size: int = 0) -> RowBlocks:
        """The rows of one piece. `size` asks for blocks of about that many bytes."""

    def read_file(self, file: InputFile, stream: BinaryIO, start: int, end: int | None) -> Iterator[Batch | Unreadable]:
        folders = {name: text or "" for name, text in folder_columns(file).items()}
        for item in self.blocks(file, stream, start, end):
            if isinstance(item, Unreadable):
                yield item
                continue
            if item.notice:
                log_line(f"{file.name}: {item.notice}")
            constants = {name: text for name, text in folders.items() if name not in item.names}
            for first in range(item.start, item.stop + (item.start == item.stop), _ROWS_AT_ONCE):
                part = item.part(first, min(first + _ROWS_AT_ONCE, item.stop))
                yield Batch(part.rows.dicts(part.start, part.stop, part.names, constants), part.positions, part.end)

    def read(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[Batch | Unreadable]:
        return self.read_file(InputFile(stream.name, stream.name, 0, 0), stream, start, end)


def first_block(header: GridHeader) -> RowBlock:
    """The empty block with which a file's first piece starts, so that its columns show even if it has no rows."""
    title = "its first line" if is_withholding() else repr((header.title or "")[:60])
    notice = None if header.title is None else f"took {title} for a title; if it is not, set skip_lines"
    return RowBlock.empty(header.first_line, notice=notice)._replace(names=header.columns)
