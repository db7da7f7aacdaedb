from typing import final

from mapfold.compiler.code import Program
from mapfold.kernel.native import Sink, Stream

OPERATIONS: dict[str, int]
"""The number of each operation in machine/operations.hpp."""

class Abandoned(BaseException): ...

@final
class Compiled(Stream):
    """Runs a program over the records that `upstream` lends.

    With a sink, the program fills it, and the stream itself ends at the sink's limit without giving a record.
    `uncompiled` does the same work over the same `upstream`, and takes over if the program would be slower.
    `collects_always` is for tests: it moves every live value at every loop.
    """

    def __init__(
        self,
        program: Program,
        upstream: Stream,
        sink: Sink | None,
        uncompiled: Stream | None,
        collects_always: bool = False,
    ) -> None: ...
    @property
    def has_given_up(self) -> bool: ...
    def close(self) -> None:
        """Closes the generators that are suspended in the middle of a record."""

    def fallback_counts(self) -> list[int]:
        """How often each instruction has called its fallback."""
