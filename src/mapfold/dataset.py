"""Dataset: a recipe for a sequence of records. Nothing runs until an action asks for them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO, Generic, Literal, TypeVar

from mapfold.aggregators import Aggregator
from mapfold.driver.events import JobResult
from mapfold.engine import PathName, current_engine
from mapfold.errors import UsageError
from mapfold.formats.output import OutputFormat
from mapfold.formats.text import TextOutput
from mapfold.kernel.native import decode_values
from mapfold.plan import logical
from mapfold.plan.explain import explain
from mapfold.settings import partition_count, whole_number
from mapfold.storage.outputs import output_at
from mapfold.task.combining import Fold
from mapfold.task.program import Combining, CountRecords, Grouping, Hooks, KeepFormatted, KeepRecords, Step, WriteParts

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")


class Dataset(Generic[T_co]):
    """Made by a source such as `read_text`. Each method returns a new Dataset, and leaves this one as it is."""

    def __init__(self, node: logical.Node) -> None:
        self.node = node

    def map(self, function: Callable[[T_co], U]) -> Dataset[U]:
        """One record from each."""
        return self._then("map", function)

    def flat_map(self, function: Callable[[T_co], Iterable[U]]) -> Dataset[U]:
        """Any number of records from each. The function yields them, or returns a list."""
        return self._then("flat_map", function)

    def filter(self, predicate: Callable[[T_co], object]) -> Dataset[T_co]:
        """The records for which the predicate is true."""
        return self._then("filter", predicate)

    def map_partitions(self, function: Callable[[Iterator[T_co]], Iterable[U]]) -> Dataset[U]:
        """Calls the function once in each task, with an iterator over that task's records."""
        return self._then("map_partitions", function)

    def union(self, *others: Dataset[Any]) -> Dataset[Any]:
        """These records, then those of each other Dataset."""
        parents: list[logical.Node] = []
        for dataset in (self, *others):
            if not isinstance(dataset, Dataset):
                raise UsageError(f"union takes Datasets, not {type(dataset).__name__}; wrap a list in from_items()")
            parents += dataset.node.parents if isinstance(dataset.node, logical.Union) else [dataset.node]
        return Dataset(logical.Union(tuple(parents)))

    def reduce(
        self,
        reducer: Callable[[Any, Iterator[Any]], Iterable[U]],
        combiner: Callable[[Any, Iterator[Any]], Iterable[Any]] | None = None,
        sort_values: bool | Callable[[Any], Any] = False,
        partitioner: Callable[[Any, int], int] | None = None,
        partitions: int | None = None,
    ) -> Dataset[U]:
        """Groups `(key, value)` records, and calls `reducer(key, values)`, which yields records, for each key.

        Args:
            combiner: Shrinks a key's values before the shuffle, by yielding `(key, value)` for some of them. It
                may run never or many times, so the reducer must take its results and the original values alike.
            sort_values: True, or a key function, to get the values sorted instead of in input order.
            partitioner: `f(key, n)`, which gives the key's part, from 0 to n - 1. By default, a hash.
            partitions: The number of parts.
        """
        _check_functions(reducer=reducer, combiner=combiner, partitioner=partitioner)
        if not isinstance(sort_values, bool):
            _check_functions(sort_values=sort_values)
        grouping = Grouping(partitioner, sort_values or None)
        combining = None if combiner is None else Combining(combiner, optional=True)
        return Dataset(logical.Reduce((self.node,), grouping, reducer, combining, partition_count(partitions)))

    def fold(self, aggregator: Aggregator[Any, U], partitions: int | None = None) -> Dataset[tuple[Any, U]]:
        """One `(key, result)` for each key of `(key, value)` records, from an aggregator such as `Sum()`."""
        methods = ("create", "add", "merge", "finish")
        if isinstance(aggregator, type) or not all(hasattr(aggregator, method) for method in methods):
            raise UsageError(
                f"fold takes an aggregator, such as Sum(), or an object with {', '.join(methods)}; not {aggregator!r}"
            )
        fold = Fold(aggregator)
        combining = Combining(fold.accumulate, optional=False)
        return Dataset(logical.Reduce((self.node,), Grouping(), fold.finish, combining, partition_count(partitions)))

    def sort(
        self, key: Callable[[T_co], Any] | None = None, reverse: bool = False, partitions: int | None = None
    ) -> Dataset[T_co]:
        """All records in order, across the parts. Ties keep input order."""
        _check_functions(key=key)
        return Dataset(logical.Sort(self.node, key, bool(reverse), partition_count(partitions)))

    def around_tasks(
        self, setup: Callable[[], object] | None = None, teardown: Callable[[], object] | None = None
    ) -> Dataset[T_co]:
        """Calls `setup()` before, and `teardown()` after, every task of any job that uses this Dataset.

        Records that `teardown` yields follow the task's own into its shuffle or its part.
        """
        _check_functions(setup=setup, teardown=teardown)
        return Dataset(logical.WithHooks(self.node, Hooks(setup, teardown)))

    def __iter__(self) -> Iterator[T_co]:
        """Runs the job, then reads its records from disk one by one."""
        return self._records(None)

    def collect(self) -> list[T_co]:
        """All the records, in memory."""
        return list(self)

    def take(self, count: int) -> list[T_co]:
        """The first records."""
        count = whole_number(count, "the number of records to take", 0)
        return list(self._records(count))

    def count(self) -> int:
        """The number of records."""
        with current_engine().execute(self.node, CountRecords()) as (_, result):
            return result.counters["output.records"]

    def explain(self) -> str:
        """The stages that would run, in words."""
        return explain(current_engine().plan(self.node, KeepRecords()))

    def write_text(self, path: PathName, overwrite: bool = False) -> JobResult:
        """Writes a line for each record into a new folder. A tuple's fields are joined by tabs."""
        return self.write(path, TextOutput(), overwrite)

    def write(self, path: PathName, format: OutputFormat, overwrite: bool = False) -> JobResult:
        """Writes the records into a new folder, which appears whole or not at all."""
        output = output_at(os.fspath(path), overwrite)
        with current_engine().execute(self.node, WriteParts(format), output) as (_, result):
            return result

    def write_stream(self, stream: BinaryIO, format: OutputFormat) -> JobResult:
        """Writes the parts one after another to an open binary file, once the whole job has succeeded."""
        with current_engine().execute(self.node, KeepFormatted(format)) as (job, result):
            for frame in job.frames():
                stream.write(frame)
            stream.flush()
            return result

    def __reduce__(self) -> Any:
        raise TypeError("a Dataset cannot be used inside a task; collect() it and pass it in with broadcast()")

    def _records(self, limit: int | None) -> Iterator[T_co]:
        with current_engine().execute(self.node, KeepRecords(limit)) as (job, _):
            yield from islice(chain.from_iterable(map(decode_values, job.frames())), limit)

    def _then(self, kind: Literal["map", "flat_map", "filter", "map_partitions"], function: Any) -> Dataset[Any]:
        if not callable(function):
            raise UsageError(f"{kind} takes a function, not {function!r}")
        return Dataset(logical.PerRecord(self.node, Step(kind, function)))


def _check_functions(**arguments: Any) -> None:
    for name, argument in arguments.items():
        if not callable(argument) and (argument is not None or name == "reducer"):
            raise UsageError(f"{name} must be a function, not {argument!r}")
