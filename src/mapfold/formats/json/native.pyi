from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")

class LineParser:
    """Parses lines as `json.loads` would. It gets faster as it learns their keys, so one should serve a whole piece."""

    def __init__(self, most_levels: int, defaults: Iterable[tuple[str, str | None]] = ()) -> None: ...
    def parse(self, lines: Sequence[str]) -> tuple[Sequence[Any], list[int]]:
        """Gives a row for each line, and the places of the lines that it declined, whose rows mean nothing.

        The rows are lent to compiled code. Each time that Python asks for one, it gets new objects.
        """

    def add_defaults(self, record: _T) -> _T:
        """Gives a dictionary the default members that it lacks, as the rows have them."""
