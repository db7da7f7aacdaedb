"""Reads Parquet files as dictionaries. A piece is some whole row groups, which it streams a page at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, BinaryIO

from mapfold.errors import DamagedFile, InputError
from mapfold.extras import require
from mapfold.formats.base import Batch, Unreadable
from mapfold.formats.files import FilePiece, InputFormat
from mapfold.formats.parquet.hive import folder_columns
from mapfold.formats.schema.columns import check_columns, column_list
from mapfold.redaction import quoted
from mapfold.sizes import KB, MB
from mapfold.storage.input_file import InputFile
from mapfold.storage.reading import open_input

_BUFFERS = 4 * MB  # Shared between the columns.
_BATCH_BYTES = 256 * KB
_FIRST_BATCH, _LARGEST_BATCH = 16, 2048


class ParquetInput(InputFormat):
    """A row group's offset is taken to be the stored size of those before it."""

    name = "Parquet"
    unit = "row"
    splittable = finds_damage = True

    def __init__(self, columns: Sequence[str] | None = None, nanoseconds: bool = False) -> None:
        require("pyarrow", "tables")
        self.columns = column_list(columns)
        self.nanoseconds = nanoseconds

    def select(self, files: list[InputFile]) -> list[InputFile]:
        """A name such as x.parquet.gz tells of the compression inside the file."""
        return [file._replace(is_plain=True) for file in files]

    def cut(self, file: InputFile, split_size: int) -> Sequence[FilePiece]:
        if file.size <= split_size:
            return [FilePiece(self, file)]
        try:
            with open_input(file) as stream, noticing_damage(file.name):
                offsets = _offsets(require("pyarrow.parquet", "tables").read_metadata(stream))
        except DamagedFile:
            return [FilePiece(self, file)]  # Its task reports it, or skips it.
        starts = [0]
        for start, end in pairwise(offsets[1:]):
            if end - starts[-1] > split_size:
                starts.append(start)
        pieces = [FilePiece(self, file, start, end) for start, end in zip(starts, [*starts[1:], None], strict=True)]
        for piece in pieces:
            piece.continues = False  # Its positions count from the start of the file.
        return pieces

    def read(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[Batch | Unreadable]:
        with noticing_damage(stream.name):
            file = self._open(stream)
            stored, folders = file.schema_arrow.names, folder_columns(stream.name)
            folders = {column: value for column, value in folders.items() if column not in stored}
            columns = check_columns(self.columns, [*stored, *folders], stream.name)
            decode = _Decoder(columns, folders, self.nanoseconds)
            position = 0
            for group, offset in enumerate(_offsets(file.metadata)[:-1]):
                last = position + file.metadata.row_group(group).num_rows
                if start <= offset and (end is None or offset < end):
                    for batch in _batches(file, group, [column for column in columns if column not in folders]):
                        yield from decode(batch, position)
                        position += batch.num_rows
                    if position != last:
                        raise ValueError(f"row group {group + 1} does not have the rows that the footer says")
                position = last
            if position != file.metadata.num_rows:
                raise ValueError("its row groups do not have the rows that the footer says")

    def _open(self, stream: BinaryIO) -> Any:
        parquet = require("pyarrow.parquet", "tables")
        metadata = parquet.read_metadata(stream)
        return parquet.ParquetFile(
            stream,
            metadata=metadata,
            buffer_size=max(16 * KB, _BUFFERS // max(1, metadata.num_columns)),
            pre_buffer=False,
            page_checksum_verification=True,
            # Spark's timestamps. As nanoseconds, those after the year 2262 would wrap around.
            coerce_int96_timestamp_unit="us",
        )


def _offsets(metadata: Any) -> list[int]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    sizes = (sum(group.column(index).total_compressed_size for index in range(group.num_columns)) for group in groups)
    return list(accumulate((max(1, size) for size in sizes), initial=0))


def _batches(file: Any, group: int, columns: list[str]) -> Iterator[Any]:
    """Stored sizes say little about a row's, since one dictionary entry can serve them all. So batches adapt."""
    for batch in file.iter_batches(_FIRST_BATCH, [group], columns, use_threads=False):
        file.reader.set_batch_size(max(1, min(_LARGEST_BATCH, batch.num_rows * _BATCH_BYTES // (batch.nbytes + 1))))
        yield batch


class _Decoder:
    def __init__(self, columns: list[str], folders: dict[str, str | None], nanoseconds: bool) -> None:
        self._columns = columns
        self._folders = folders
        self._nanoseconds = nanoseconds

    def __call__(self, batch: Any, position: int) -> Iterator[Batch | Unreadable]:
        end = position + batch.num_rows
        try:
            columns = [self._values(batch, name) for name in self._columns]
        except InputError as error:
            if batch.num_rows == 1:
                yield Unreadable(position, "", str(error))
                return
            for index in range(batch.num_rows):
                yield from self(batch.slice(index, 1), position + index)
        else:
            rows = [dict(zip(self._columns, row, strict=True)) for row in zip(*columns, strict=True)]
            yield Batch(rows, range(position, end), end)

    def _values(self, batch: Any, name: str) -> list[Any]:
        from mapfold.formats.schema.arrow import pa, with_leaves

        if name in self._folders:
            return [self._folders[name]] * int(batch.num_rows)
        array = batch.column(name)
        if (wanted := with_leaves(array.type, self._python_type)) != array.type:
            try:
                array = pa.concat_arrays([array]).cast(wanted)  # A slice of a list would cast the other rows too.
            except pa.ArrowInvalid:
                raise InputError(
                    f"the column {name!r} has nanoseconds, which Python's times cannot hold; "
                    "pass nanoseconds=True to read such columns as integers"
                ) from None
        try:
            # The option makes pyarrow several times slower, even where there is no map.
            return list(array.to_pylist(maps_as_pydicts="strict" if "map<" in str(array.type) else None))
        except (ValueError, OverflowError, KeyError, TypeError) as error:
            raise InputError(
                f"the column {name!r} has a value that Python cannot hold ({error}); leave it out with columns="
            ) from None

    def _python_type(self, leaf: Any) -> Any:
        """Left to itself, pyarrow cuts nanoseconds off, or gives pandas objects where pandas is installed."""
        from mapfold.formats.schema.arrow import pa

        if getattr(leaf, "unit", None) != "ns":
            return leaf
        if self._nanoseconds:
            return pa.int64()
        if pa.types.is_timestamp(leaf):
            return pa.timestamp("us", leaf.tz)
        return pa.time64("us") if pa.types.is_time(leaf) else pa.duration("us")


@contextmanager
def noticing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (require("pyarrow", "tables").ArrowException, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # The disk's fault, and not the file's.
            raise
        reason = quoted(" ".join(str(error).split()))
        raise DamagedFile(f"{name} is damaged, or is not a Parquet file: {reason}") from None
