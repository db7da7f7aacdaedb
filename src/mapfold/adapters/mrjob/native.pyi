from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias, final

from mapfold.kernel.native import GroupSource, Sink, Stream

# A stock protocol has a notation, and its method is then called only for rare cases.
_Notation: TypeAlias = Literal["bytes", "text", "json", "repr", "pickle"] | None

@final
class PairWriter(Sink):
    """Writes pairs as lines, for a JobPhase to pass on."""

    def __init__(self, function: Callable[..., Any], notation: _Notation, has_key: bool) -> None: ...
    def write(self, data: bytes, /) -> None:
        """Adds what the job printed."""

@final
class PairReader(Stream):
    """Reads blocks of lines as pairs, once a JobPhase has given it a protocol."""

    def __init__(self, upstream: Stream) -> None: ...
    def has_input(self) -> bool: ...
    @property
    def line(self) -> bytes | None:
        """The line that was read last."""

@final
class KeyGroups(GroupSource):
    """Groups adjacent pairs whose keys are equal. Its `failure` is a line's or upstream's, never the reducer's."""

    def __init__(self, reader: PairReader) -> None: ...
    @property
    def key(self) -> Any: ...

@final
class JobPhase(Stream):
    """Drains each stream of pairs in turn into the writer, and gives the lines in blocks.

    `explain` gives what to raise for an error that did not come from the reader's upstream.
    """

    def __init__(
        self,
        reader: PairReader,
        read: tuple[Callable[..., Any], _Notation, bool],
        writer: PairWriter,
        streams: Iterable[Stream],
        explain: Callable[[Exception], BaseException],
    ) -> None: ...
