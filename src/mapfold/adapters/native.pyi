from collections.abc import Iterable, Sequence
from typing import final, overload

from mapfold.kernel.native import Merge, RecordSource, RunWriter, SamplingCollector

@final
class LineKeys:
    """Says where a line's key ends: at the `key_fields`th separator, which `joiner` then replaces. 0 is the whole line.

    With `pads`, a line that has too few separators gets the joiner at its end. `order` and `partition_by` hold
    Hadoop's -k options, as (first field, first character, last field, last character, numeric, reverse). Without
    `partition_by` the partition is HashPartitioner's, and with it, even if empty, KeyFieldBasedPartitioner's.
    """

    def __init__(
        self,
        separator: bytes,
        key_fields: int,
        joiner: bytes,
        pads: bool,
        *,
        field_separator: bytes = b"\t",
        order: Iterable[tuple[int, int, int, int, bool, bool]] = (),
        partition_by: Iterable[tuple[int, int, int, int, bool, bool]] | None = None,
    ) -> None: ...
    def rejoin(self, block: bytes, /) -> bytes: ...

@final
class SingleLines(Sequence[bytes]):
    """The lines of a block, each as a block of its own."""

    def __init__(self, record: bytes) -> None: ...
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, which: int, /) -> bytes: ...
    @overload
    def __getitem__(self, which: slice, /) -> Sequence[bytes]: ...

@final
class LineCollector(SamplingCollector):
    """Sorts the lines of blocks, stably. While keys repeat it groups them by hash, and stores a repeated line once."""

    def __init__(self, keys: LineKeys, writer: RunWriter, partitions: int, budget: int, frame_size: int) -> None: ...

@final
class MergedLines(RecordSource):
    """Gives blocks of the lines that a LineCollector wrote."""

    def __init__(self, keys: LineKeys, merge: Merge, block_size: int) -> None: ...
