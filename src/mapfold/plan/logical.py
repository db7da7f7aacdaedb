"""What a Dataset says, as a graph of immutable nodes. Two nodes are the same only if they are one object."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from mapfold.formats.base import Source
from mapfold.task.program import Combining, Grouping, Hooks, Reducer, Step


class Read(NamedTuple):
    source: Source


class PerRecord(NamedTuple):
    parent: Node
    step: Step


class Union(NamedTuple):
    parents: tuple[Node, ...]


class Reduce(NamedTuple):
    parents: tuple[Node, ...]  # More than one needs a tagged grouping.
    grouping: Grouping
    reducer: Reducer
    combining: Combining | None = None
    partitions: int | None = None


class Sort(NamedTuple):
    parent: Node
    key: Callable[[Any], Any] | None
    reverse: bool
    partitions: int | None


class WithHooks(NamedTuple):
    parent: Node
    hooks: Hooks


Node = Read | PerRecord | Union | Reduce | Sort | WithHooks
