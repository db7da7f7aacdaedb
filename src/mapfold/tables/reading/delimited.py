"""CSV as typed batches. The row reader finds the layout and handles whatever is irregular, and Arrow does the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from typing import Any

from mapfold.engine import current_engine
from mapfold.errors import DamagedFile, InputError
from mapfold.extras import require
from mapfold.formats import formulas
from mapfold.formats.base import Batch, Piece, Splits, Unreadable
from mapfold.formats.csv_input import CsvInput
from mapfold.formats.csv_layout import Layout
from mapfold.kernel.misuse import preview
from mapfold.tables.arrow import RecordBatch, pa
from mapfold.tables.reading.pieces import OnRead, Rows, TablePiece, Target, Wishes, merged
from mapfold.tables.reading.survey import Surveyed, survey
from mapfold.tables.reading.texts import Evidence
from mapfold.tables.stored import Stored

arrow_csv = require("pyarrow.csv", "tables")


class _Block(dict[str, str]):
    """Many rows of text. To the row reader it looks like the last of them."""

    def __init__(self, batch: RecordBatch) -> None:
        super().__init__(batch.slice(batch.num_rows - 1).to_pylist()[0])
        self.batch = batch


class CsvBatches(CsvInput):
    """A Batch's records are either rows, or one block for all its positions."""

    def _regular(self, text: str, layout: Layout, line: int) -> Batch | None:
        batch = _parsed(text, layout) if self._is_plain(text, layout) else None
        if batch is None:
            return super()._regular(text, layout, line)
        return Batch([_Block(batch)], range(line, line + batch.num_rows), line + batch.num_rows)

    def _is_plain(self, text: str, layout: Layout) -> bool:
        """Whether Arrow, which is more lenient, would read it as the row reader does."""
        blank_row = layout.separator * (len(layout.columns) - 1)
        return (
            (layout.separator + layout.quote).isascii()
            and not layout.skip_spaces
            and not text.startswith("\ufeff")
            and not (blank_row and (text.startswith(blank_row) or f"\n{blank_row}" in text))
            and ("\r" not in text or text.count("\r") == text.count("\r\n"))
            and not (self._guard_formulas and "'" in text and formulas.MAYBE_GUARDED.search(text))
            and (not layout.quote or layout.quote not in text or bool(_well_quoted(*layout[:2]).fullmatch(text)))
        )


class TsvBatches(CsvBatches):
    name = "tsv"
    usual_separator = "\t"


@cache
def _well_quoted(separator: str, quote: str) -> re.Pattern[str]:
    q, other = re.escape(quote), f"[^{re.escape(separator)}\r\n]"
    return re.compile(f"(?:[^{q}]*+(?<!{other}){q}[^{q}]*+(?:{q}{q}[^{q}]*+)*+{q}(?!{other}))*+[^{q}]*+")


@cache
def _options(layout: Layout) -> dict[str, Any]:
    return {
        "read_options": arrow_csv.ReadOptions(use_threads=False, block_size=2**30, column_names=layout.columns),
        "parse_options": arrow_csv.ParseOptions(
            delimiter=layout.separator, quote_char=layout.quote or False, newlines_in_values=True
        ),
        "convert_options": arrow_csv.ConvertOptions(column_types=dict.fromkeys(layout.columns, pa.string())),
    }


def _parsed(text: str, layout: Layout) -> RecordBatch | None:
    """None unless every line is one full row."""
    try:
        table = arrow_csv.read_csv(pa.BufferReader(text.encode()), **_options(layout))
    except pa.ArrowInvalid:
        return None
    is_regular = table.num_rows == text.count("\n") + (not text.endswith("\n"))
    return table.combine_chunks().to_batches()[0] if is_regular else None


def _as_rows(item: Batch) -> Rows:
    records = item.records
    if records and isinstance(records[0], _Block):
        return Rows(records[0].batch, item.positions, item.end)
    names = list(dict.fromkeys(chain.from_iterable(records)))
    columns = [pa.array([record.get(name, "") for record in records], pa.string()) for name in names]
    return Rows(pa.RecordBatch.from_arrays(columns, names), item.positions, item.end)


class _TextPiece(TablePiece):
    def __init__(self, piece: Piece, target: Target) -> None:
        super().__init__(piece, target)
        self._piece = piece

    def rows(self, on_read: OnRead) -> Iterator[Rows | Unreadable]:
        return merged(_as_rows(item) if isinstance(item, Batch) else item for item in self._piece.read(on_read))


def _examine(wishes: Wishes, items: Iterator[Batch]) -> dict[str, Evidence]:
    found: dict[str, Evidence] = {}
    for rows in merged(map(_as_rows, items)):
        assert isinstance(rows, Rows)
        for name, column in zip(rows.batch.schema.names, rows.batch.columns, strict=True):
            known = found.setdefault(name, Evidence())
            if wishes.wants(name) and wishes.type_of(name) is None:
                found[name] = wishes.spelling.examine(known, column)
    return found


def open_delimited(name: str, listed: Splits, wishes: Wishes) -> Stored:
    pieces: list[Any] = list(chain.from_iterable(listed.splits))
    if wishes.other_type is not None and not wishes.origin:
        findings: list[dict[str, Evidence]] = [{} for _ in pieces]
        starts = [0] * len(pieces)
    else:
        findings, starts = survey(name, listed, partial(_examine, wishes))
    columns: dict[str, Evidence] = {}
    first: tuple[Any, list[str]] | None = None
    for piece, found in zip(pieces, findings, strict=True):
        if not piece.continues and (names := list(found) or _header(piece)):
            first = first or (piece, names)
            if set(names) != set(first[1]) and not piece.format._ragged:
                raise InputError(
                    f"{piece.name} has the columns {preview(names)}, but {first[0].name} has {preview(first[1])}; "
                    "read them as two tables, or fill in what is missing with -I ragged=true"
                )
            found = found or dict.fromkeys(names, Evidence())
        columns |= {column: columns.get(column, Evidence()).merged(found[column]) for column in found}
    schema = wishes.schema(pa.schema((column, evidence.type) for column, evidence in columns.items()), name)
    commas = frozenset(column for column, evidence in columns.items() if evidence.kind == "float with commas")
    stored = Surveyed(name, listed, starts, Target(schema, wishes.origin, wishes.spelling, commas), _TextPiece)
    if first and first[0].format.unit == "line":
        stored.separator = first[0].format.layout(first[0].file).separator
    return stored


def _header(piece: Any) -> list[str]:
    try:
        return list(piece.format.layout(piece.file).columns)
    except DamagedFile:
        if current_engine().settings.skip_damaged_files:
            return []
        raise
