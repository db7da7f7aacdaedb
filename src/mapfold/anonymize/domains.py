"""A quasi-identifier's values, and the labels under which groups of them are released.

A value's code is its place in `values`. `Hierarchy` is the third kind of domain.
"""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mapfold.anonymize.counting import Vector, highest, lowest, pairs, starts_of
from mapfold.anonymize.kinds import Kind, Value, cleaned, is_of, sort_key

Runs = list[tuple[int, int]]  # Of codes: the first, and the one after the last. In order, and not touching.

EVERYTHING = "*"
_MISSING = "missing"
_REMEMBERED_LABELS = 50_000
_RANGE = re.compile(rf"(?:\[(.+), (.+)\]|(.+?))( or {_MISSING})?")
_MEMBER = re.compile(r'"(?:[^"\\]|\\.)*"|[^, ][^,]*')


class Domain(ABC):
    values: list[Value]
    kind: Kind = "category"
    has_branches = False  # Whether `branches` can divide a group.
    has_halves = False  # Whether a group may be divided at any code.

    def code(self, spelling: Value) -> int | None:
        value = cleaned(spelling, self.kind)
        return self._codes.get(self._key(value)) if value is None or is_of(self.kind, value) else None

    def cost(self, covered: Any) -> Any:
        """Of a label that covers this many values: 0 for one, and 1 for all."""
        return (covered - 1) / max(len(self.values) - 1, 1)

    def covered(self, groups: Vector, count: int, codes: Vector) -> Vector:
        """How many values each group's label covers."""
        return self._between(lowest(groups, codes, count), highest(groups, codes, count))

    def covered_with(self, groups: Vector, count: int, codes: Vector, newcomers: Vector) -> Vector:
        """The same if one more code joined: by newcomer, then by group."""
        low, high = lowest(groups, codes, count), highest(groups, codes, count)
        return self._between(np.minimum(low, newcomers[:, None]), np.maximum(high, newcomers[:, None]))

    def branches(self, groups: Vector, count: int, codes: Vector) -> Vector:
        """For each row, a number that it shares with those that stay with it if its group is divided."""
        return codes

    @abstractmethod
    def labels(self, groups: Vector, count: int, codes: Vector) -> tuple[list[Value], Vector]:
        """Some labels, and the place of each group's among them."""

    def meaning(self, label: Value) -> Runs:
        """The values that a reader would take a label to cover. It may come from a release of other rows."""
        if (runs := self._meanings.get(label)) is None:
            if len(self._meanings) == _REMEMBERED_LABELS:
                self._meanings.clear()
            runs = self._meanings[label] = self._read(label)
        return runs

    @abstractmethod
    def _read(self, label: Value) -> Runs: ...

    @abstractmethod
    def coordinates(self, codes: Vector) -> Vector:
        """A point for each code, such that far points are costly to release together."""

    def _between(self, low: Vector, high: Vector) -> Vector:
        found: Vector = high - low + 1
        return found

    def _key(self, value: Value) -> Any:
        return value if value is None else sort_key(self.kind, value)

    @cached_property
    def _meanings(self) -> dict[Value, Runs]:
        return {}

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {self._key(value): code for code, value in enumerate(self.values)}


def ordered_values(kind: Kind, spellings: Iterable[Value]) -> list[Value]:
    """One spelling of each value of the kind, in order, with the missing value last."""
    values = {cleaned(spelling, kind) for spelling in spellings}
    present = sorted((value for value in values if value is not None and is_of(kind, value)), reverse=True)
    by_key = {sort_key(kind, value): value for value in present}
    return [*(by_key[key] for key in sorted(by_key)), *[None] * (None in values)]


def runs_of(intervals: Iterable[tuple[int, int]]) -> Runs:
    runs: Runs = []
    for start, end in sorted(intervals):
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(end, runs[-1][1])
        elif start < end:
            runs.append((start, end))
    return runs


def size_of(runs: Runs) -> int:
    return sum(end - start for start, end in runs)


class Ranges(Domain):
    """Labels such as `[21, 34]`, which include both ends, and `[21, 34] or missing`."""

    has_halves = True

    def __init__(self, kind: Kind, spellings: Iterable[Value]) -> None:
        self.kind = kind
        self.values = ordered_values(kind, spellings)
        self._present = len(self.values) - (None in self.values[-1:])

    def labels(self, groups: Vector, count: int, codes: Vector) -> tuple[list[Value], Vector]:
        is_missing = codes == self._present
        low = lowest(groups, codes, count)
        high = highest(groups, np.where(is_missing, 0, codes), count).astype(np.int64)
        lows, highs, places = pairs(low, 2 * high + highest(groups, is_missing.astype(np.int64), count))
        return [self._label(a, *divmod(b, 2)) for a, b in zip(lows.tolist(), highs.tolist(), strict=True)], places

    def _label(self, low: int, high: int, has_missing: int) -> Value:
        if low == self._present:
            return None
        span = self.values[low] if low == high else f"[{self.values[low]}, {self.values[high]}]"
        return f"{span} or {_MISSING}" if has_missing else span

    def _read(self, label: Value) -> Runs:
        missing = [(self._present, len(self.values))]
        if label is None or label == EVERYTHING:
            return runs_of(missing if label is None else [(0, len(self.values))])
        match = _RANGE.fullmatch(label)
        if not match or not all(is_of(self.kind, end) for end in match.groups()[:3] if end):
            return []
        start = bisect_left(self._keys, sort_key(self.kind, match[1] or match[3]))
        end = bisect_right(self._keys, sort_key(self.kind, match[2] or match[3]))
        return runs_of([(start, end), *missing * bool(match[4])])

    def coordinates(self, codes: Vector) -> Vector:
        return codes[:, None] / max(len(self.values) - 1, 1)

    @cached_property
    def _keys(self) -> list[Any]:
        return list(map(self._key, self.values[: self._present]))


class Sets(Domain):
    """Labels such as `{Nurse, "Clerk, senior", missing}`."""

    has_branches = has_halves = True

    def __init__(self, spellings: Iterable[Value]) -> None:
        self.values = ordered_values("category", spellings)

    def covered(self, groups: Vector, count: int, codes: Vector) -> Vector:
        return np.bincount(pairs(groups, codes)[0], minlength=count)

    def covered_with(self, groups: Vector, count: int, codes: Vector, newcomers: Vector) -> Vector:
        is_new = np.ones((len(newcomers), count), bool)
        newcomer, row = np.nonzero(newcomers[:, None] == codes)
        is_new[newcomer, groups[row]] = False
        found: Vector = self.covered(groups, count, codes) + is_new
        return found

    def labels(self, groups: Vector, count: int, codes: Vector) -> tuple[list[Value], Vector]:
        owners, held, _ = pairs(groups, codes)
        listed, seen = held.tolist(), dict[tuple[int, ...], int]()
        edges = pairwise(starts_of(owners, count).tolist())
        places = np.array([seen.setdefault(tuple(listed[start:end]), len(seen)) for start, end in edges])
        return [set_label([self.values[code] for code in chosen]) for chosen in seen], places

    def _read(self, label: Value) -> Runs:
        values = [label]
        if label not in self._codes and label == EVERYTHING:
            return [(0, len(self.values))]
        if label and label[0] + label[-1] == "{}" and label not in self._codes:
            values = [_unquoted(member) for member in _MEMBER.findall(label[1:-1])]
        return runs_of((code, code + 1) for value in values if (code := self._codes.get(value)) is not None)

    def coordinates(self, codes: Vector) -> Vector:
        found: Vector = (codes[:, None] == np.unique(codes)) * self.cost(2)
        return found


def set_label(values: list[Value]) -> Value:
    return values[0] if len(values) == 1 else f"{{{', '.join(map(_quoted, values))}}}"


def _quoted(value: Value) -> str:
    if value is None:
        return _MISSING
    return json.dumps(value, ensure_ascii=False) if value == _MISSING or re.search('[,"{}]', value) else value


def _unquoted(member: str) -> Value:
    try:
        return json.loads(member) if member[0] == '"' else None if member == _MISSING else member
    except ValueError:
        return member  # A value that only looks like a set.


def tight_domain(kind: Kind, spellings: Iterable[Value]) -> Domain:
    return Sets(spellings) if kind == "category" else Ranges(kind, spellings)
