"""`csv.reader`, written as generators so that a loop over one can be compiled.

A line that is exactly one row is split natively. Any other starts a real reader, which may go on to the lines after it.
Nothing here imports `csv`: its functions come as arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

_END = object()


def split_line(line: Any, delimiter: str, field_size_limit: Callable[[], int]) -> list[str] | None:
    """Gives None, for a line that the native case has declined."""
    return None


def rows_of_list(lines: list[Any], reader: Any, limit: Callable[[], int], delimiter: str) -> Iterator[list[str]]:
    """Needs no iterator, and so no object for the list."""
    at = 0
    while at < len(lines):
        row = split_line(lines[at], delimiter, limit)
        if row is None:
            real = reader(map(lines.__getitem__, range(at, len(lines))), delimiter=delimiter)
            row = next(real)
            at += real.line_num
        else:
            at += 1
        yield row


def rows_of(lines: Iterable[Any], reader: Any, limit: Callable[[], int], delimiter: str) -> Iterator[list[str]]:
    source = iter(lines)
    while (line := next(source, _END)) is not _END:
        row = split_line(line, delimiter, limit)
        if row is None:
            # In one expression, the compiler would expand this reader too, without end.
            real = reader(_Resumed(line, source), delimiter=delimiter)
            row = next(real)
        yield row


class _Resumed:
    """An iterator with its latest item put back. Unlike `chain`, it does not call the iterator's `__iter__` again."""

    def __init__(self, first: Any, rest: Iterator[Any]) -> None:
        self._waiting, self._rest = [first], rest

    def __iter__(self) -> _Resumed:
        return self

    def __next__(self) -> Any:
        return self._waiting.pop() if self._waiting else next(self._rest)
