"""Steps that the planner adds to a task."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from mapfold.kernel import native
from mapfold.plan.program import Joining, Step

_INVERT = bytes(range(255, -1, -1))


def first_step(count: int) -> Step:
    return Step("map_partitions", partial(_first, count), f"stop after {count:,} records")


def _first(count: int, records: Iterator[Any]) -> Iterator[Any]:
    return islice(records, count)


def best_steps(count: int, key: Callable[[Any], Any] | None, reverse: bool) -> list[Step]:
    """Of a task's records, these leave the first `count` in that order."""
    return [
        Step("map", partial(_ranked, key, reverse), "rank each record"),
        Step("map_partitions", partial(_best, count), f"keep each task's best {count:,}"),
    ]


def _ranked(key: Callable[[Any], Any] | None, reverse: bool, record: Any) -> tuple[bytes, Any]:
    rank = native.encode_key(record if key is None else key(record))
    return rank if reverse else rank.translate(_INVERT), record


def _best(count: int, ranked: Iterator[tuple[bytes, Any]]) -> Iterable[Any]:
    heap: list[tuple[bytes, int, bytes]] = []  # The worst comes first. Of equal ones, that is the latest.
    for place, (rank, record) in enumerate(ranked if count else ()):
        if len(heap) < count:
            heapq.heappush(heap, (rank, -place, native.encode_values((record,))))
        elif rank > heap[0][0]:
            heapq.heapreplace(heap, (rank, -place, native.encode_values((record,))))
    return native.decode_values(b"".join(captured for _, _, captured in sorted(heap, reverse=True)))


def probe_step(table: Any, joining: Joining, feeders: str) -> Step:
    """The step that joins pairs with a broadcast JoinTable, which is None in a plan that is only explained."""
    return Step("probe", partial(_matches, table, joining), f"{joining.how} join with a table of {feeders}")


def _matches(table: Any, joining: Joining, _: None) -> native.Matches:
    assert table is not None
    return native.Matches(table.read_with(native.JoinTable), *joining)


def survey_step(aggregator: Any) -> Step:
    """The step that gives a task's one accumulator."""
    return Step("map_partitions", partial(_survey, aggregator), "infer the schema")


def _survey(aggregator: Any, records: Iterator[Any]) -> list[Any]:
    state = aggregator.create()
    for record in records:
        state = aggregator.add(state, record)
    return [state]
