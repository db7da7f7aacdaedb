"""What stands between a task and a job's methods for each record. It is compiled together with them."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mapfold.extension import Link, Reporter

Method = Callable[[Any, Any], Any]


def link_for(method: Method, groups: bool) -> Link:
    """A step that calls the method as mrjob does: it may return any iterable or nothing, and a generator any value."""
    results = method if inspect.isgeneratorfunction(method) else partial(_or_nothing, method)
    return Link("reduce", partial(_reduce, results)) if groups else Link("flat_map", partial(_map, results))


def _or_nothing(method: Method, key: Any, argument: Any) -> Any:
    return method(key, argument) or ()


def _map(mapper: Method, pair: tuple[Any, Any]) -> Iterator[Any]:
    key, value = pair
    yield from mapper(key, value)


def _reduce(reducer: Method, key: Any, values: Iterator[Any]) -> Iterator[Any]:
    yield from reducer(key, values)


def counting_directly(write_line: Callable[..., None], reporter: Reporter, stderr: object) -> Callable[..., None]:
    """Makes an `increment_counter` that skips the line on standard error, if that would only reach the reporter."""

    def increment_counter(self: Any, group: Any, counter: Any, amount: Any = 1) -> None:
        is_ours = self._stderr is None and sys.stderr is stderr
        if not (is_ours and reporter.count_again(group, counter, amount)):
            operator.call(write_line, self, group, counter, amount)  # A plain call would be compiled in place.

    return increment_counter
