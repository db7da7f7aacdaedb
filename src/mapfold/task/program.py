"""What every task of a stage does: an input, some per-record steps and an output. These hold the user's code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from mapfold.formats.output import OutputFormat
from mapfold.kernel.native import Codec, PythonKeys, PythonValues

Reducer = Callable[[Any, Iterator[Any]], Any]


class Step(NamedTuple):
    kind: Literal["map", "flat_map", "filter", "map_partitions"]
    function: Callable[[Any], Any]


class Hooks(NamedTuple):
    setup: Callable[[], Any] | None = None
    teardown: Callable[[], Any] | None = None


class Grouping(NamedTuple):
    """How a shuffle by key treats its pairs. Both sides of the shuffle hold the same one."""

    partitioner: Callable[[Any, int], int] | None = None
    value_order: Callable[[Any], Any] | Literal[True] | None = None
    tagged: bool = False  # Each value reaches the reducer as (the number of its input, value).
    keys: type[Codec] = PythonKeys
    values: type[Codec] = PythonValues


class Combining(NamedTuple):
    combiner: Reducer
    optional: bool  # A user's combiner may be left out. An aggregator's first half may not.


class ReadSplit(NamedTuple):
    limit: int | None = None


class ReadGroups(NamedTuple):
    grouping: Grouping
    reducer: Reducer


class ReadInOrder(NamedTuple):
    pass


class ShuffleByKey(NamedTuple):
    grouping: Grouping
    partitions: int
    combining: Combining | None = None
    tag: int | None = None


class ShuffleInOrder(NamedTuple):
    key: Callable[[Any], Any] | None
    reverse: bool
    sample_size: int


class KeepRecords(NamedTuple):
    """As one unsorted block, for the driver to read."""

    limit: int | None = None


class KeepFormatted(NamedTuple):
    """As one block of the bytes that a part would hold, for the driver to copy to a stream."""

    format: OutputFormat


class CountRecords(NamedTuple):
    pass


class WriteParts(NamedTuple):
    format: OutputFormat


TaskInput = ReadSplit | ReadGroups | ReadInOrder
TaskOutput = ShuffleByKey | ShuffleInOrder | KeepRecords | KeepFormatted | CountRecords | WriteParts


class Program(NamedTuple):
    input: TaskInput
    steps: tuple[Step, ...]
    output: TaskOutput
    hooks: Hooks

    @property
    def phase(self) -> Literal["map", "reduce"]:
        return "map" if isinstance(self.input, ReadSplit) else "reduce"
