"""The functions that start a Dataset."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from mapfold.dataset import Dataset
from mapfold.formats.files import FileSource, Paths
from mapfold.formats.items import ItemSource
from mapfold.formats.text import MAX_LINE_LENGTH, TextInput
from mapfold.plan.logical import Read
from mapfold.sizes import parse_size

T = TypeVar("T")


def from_items(items: Iterable[T]) -> Dataset[T]:
    """Records from the driver's memory. They are copied now, except that a `range` takes no space."""
    return Dataset(Read(ItemSource(items)))


def read_text(
    paths: Paths, delimiter: str | None = None, encoding: str = "utf-8", *, max_line_length: int | str = MAX_LINE_LENGTH
) -> Dataset[str]:
    """The lines of files, without their line ends.

    Args:
        paths: Files, folders, globs, or "-" for standard input. Names that end in .gz are decompressed.
        delimiter: What ends a record. By default LF, CRLF or CR.
        max_line_length: In characters. A longer line is a bad record.
    """
    return Dataset(
        Read(FileSource(paths, TextInput(delimiter, encoding, parse_size(max_line_length, "max_line_length"))))
    )
