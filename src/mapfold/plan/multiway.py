"""Joins any number of inputs on different keys in one shuffle (the Shares method of Afrati and Ullman).

The partitions form a grid with an axis for each key. A record goes to every cell that agrees with the keys that it
has, so each combination of matching records meets in exactly one. There the inputs are joined one after another,
sorting in between, within the task's memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from mapfold.kernel import native
from mapfold.plan import logical
from mapfold.plan.branches import Branch, Side, merging, size_of
from mapfold.plan.builder import PlanBuilder
from mapfold.plan.program import Grouping, Joining, ReadJoined, ShuffleByKey, Step

BUILD, _, PROBE = native.JOIN_TAGS
_Row = tuple[dict[str, Any], tuple[Any, ...]]  # The keys known so far, and a record of each input so far.


def plan_join_all(planner: PlanBuilder, node: logical.JoinAll, inputs: list[list[Branch]]) -> Branch:
    if planner.hooks.teardown:
        inputs = [planner.keep(branches, "what teardown() yields must be joined too") for branches in inputs]
    sizes = [size_of(branches) for branches in inputs]
    cells = planner.partitions_for(node.partitions, sum(sizes))
    shares = choose_shares(node.keys, sizes, cells)
    # Input N joins those before it on the keys that it has in common with them.
    on = [
        [name for name in keys if any(name in earlier for earlier in node.keys[:place])]
        for place, keys in enumerate(node.keys)
    ]
    on[0] = on[1]
    sides = []
    for place, branches in enumerate(inputs):
        step = Step("flat_map", partial(_keyed, node.keys[place], on[place]), f"take {', '.join(node.keys[place])}")
        grid = _Grid(shares, node.keys[place])
        output = ShuffleByKey(Grouping(), cells, tag=BUILD if place else PROBE, fan_out=grid.cells)
        members = [(branch.then(step).noting(*grid.notes()), output) for branch in branches]
        sides.append(Side.shuffled(planner.add_stages(members)))
    joining = ReadJoined(Joining("inner", build_is_left=False, match_none=True), ())
    branch = merging(joining, sides[:2], cells, sum(sizes))
    for place in range(2, len(inputs)):
        so_far = branch.then(Step("map", partial(_rekeyed, on[place]), f"key by {', '.join(on[place])}"))
        branch = merging(joining, [so_far.as_side(Grouping(), PROBE, None), sides[place]], cells, sum(sizes))
    grid_text = " by ".join(f"{share} for {name}" for name, share in shares.items())
    return branch.then(Step("map", _records, "give the joined records")).noting(
        f"one shuffle, on a grid of {grid_text}"
    )


def choose_shares(keys: Sequence[Mapping[str, Any]], sizes: Sequence[int], cells: int) -> dict[str, int]:
    """The length of each axis. Each prime factor goes where it adds the fewest copied bytes."""
    shares = dict.fromkeys((name for named in keys for name in named), 1)

    def added_bytes(name: str) -> int:
        copies = (
            math.prod(shares[axis] for axis in shares if axis not in named) * (name not in named) for named in keys
        )
        return sum(size * count for size, count in zip(sizes, copies, strict=True))

    while cells > 1:
        factor = next(factor for factor in range(2, cells + 1) if cells % factor == 0)
        shares[min(shares, key=added_bytes)] *= factor
        cells //= factor
    return shares


class _Grid:
    """Finds the cells that one input's records go to."""

    def __init__(self, shares: Mapping[str, int], known: Mapping[str, Any]) -> None:
        self._axes = []
        self._offsets, stride = [0], 1
        for name, share in shares.items():
            if name not in known:
                self._offsets = [offset + stride * step for offset in self._offsets for step in range(share)]
            elif share > 1:
                self._axes.append((name, share, stride))
            stride *= share

    def notes(self) -> list[str]:
        copies = len(self._offsets)
        return [f"each record goes to {copies} cells, along the keys that it lacks"] * (copies > 1)

    def cells(self, key: Any, row: _Row) -> list[int]:
        corner = 0
        for name, share, stride in self._axes:
            # With its name, so that two keys that are often equal still fill the grid.
            corner += stride * native.partition_of(native.encode_key((name, row[0][name]), True), share)
        return [corner + offset for offset in self._offsets]


def _keyed(functions: Mapping[str, Callable[[Any], Any]], on: list[str], record: Any) -> list[tuple[Any, _Row]]:
    keys = {name: function(record) for name, function in functions.items()}
    if any(key is None for key in keys.values()):
        return []
    return [(itemgetter(*on)(keys), (keys, (record,)))]


def _rekeyed(on: list[str], joined: tuple[Any, tuple[_Row, _Row]]) -> tuple[Any, _Row]:
    earlier, later = joined[1]
    keys = later[0] | earlier[0]
    return itemgetter(*on)(keys), (keys, earlier[1] + later[1])


def _records(joined: tuple[Any, tuple[_Row, _Row]]) -> tuple[Any, ...]:
    earlier, later = joined[1]
    return earlier[1] + later[1]
