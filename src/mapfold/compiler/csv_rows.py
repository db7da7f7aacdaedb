"""`csv.reader`, written as generators so that a loop over one can be compiled.

A line that is exactly one row is split natively. Any other starts a real reader, which may go on to the lines after it.
Nothing here imports `csv`: its functions come as arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

_END = object()


def rows_of_list(lines: list[Any], reader: Any, limit: Callable[[], int], delimiter: str) -> Iterator[list[str]]:
    """Needs no iterator, and so no object for the list."""
    at = 0
    while at < len(lines):
        row, taken = read_row(lines[at], delimiter, limit, reader, lines, at + 1)
        at += taken
        yield row


def rows_of(lines: Iterable[Any], reader: Any, limit: Callable[[], int], delimiter: str) -> Iterator[list[str]]:
    source = iter(lines)
    while (line := next(source, _END)) is not _END:
        row, _ = read_row(line, delimiter, limit, reader, source, None)
        yield row


def read_row(
    line: Any, delimiter: str, limit: Callable[[], int], reader: Any, rest: Any, start: int | None
) -> tuple[list[str], int]:
    """The row that begins with the line, and how many lines it took.

    The later lines are those of the list `rest` from `start` on, or with no start, those of the iterator `rest`.
    `limit` is `csv.field_size_limit`, which only the native case needs.
    """
    later = rest if start is None else map(rest.__getitem__, range(start, len(rest)))
    real = reader(_Resumed(line, later), delimiter=delimiter)
    return next(real), real.line_num


class _Resumed:
    """An iterator with its latest item put back. Unlike `chain`, it does not call the iterator's `__iter__` again."""

    def __init__(self, first: Any, rest: Iterator[Any]) -> None:
        self._waiting, self._rest = [first], rest

    def __iter__(self) -> _Resumed:
        return self

    def __next__(self) -> Any:
        return self._waiting.pop() if self._waiting else next(self._rest)
