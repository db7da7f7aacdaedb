"""Aggregators for `Dataset.fold`. Each gives the same result however a key's values are divided between tasks."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Iterable
from itertools import islice
from typing import Any, Protocol, TypeVar

from mapfold.errors import RecordError
from mapfold.kernel.misuse import preview
from mapfold.kernel.native import encode_key

A = TypeVar("A")
R_co = TypeVar("R_co", covariant=True)

_CHUNK = 4096
# NumPy adds booleans with `or`, and lets these integers wrap around.
_NARROW = ("bool", "int8", "int16", "int32", "uint8", "uint16", "uint32")


class Aggregator(Protocol[A, R_co]):
    """`add` and `merge` return the accumulator, which may be their first argument, changed. It must be picklable.

    An aggregator may also have `add_all(accumulator, values)`, which is then used in place of `add`.
    """

    def create(self) -> A: ...
    def add(self, accumulator: A, value: Any, /) -> A: ...
    def merge(self, earlier: A, later: A, /) -> A: ...
    def finish(self, accumulator: A, /) -> R_co: ...


class Count:
    """The number of values."""

    def create(self) -> int:
        return 0

    def add(self, count: int, value: Any) -> int:
        return count + 1

    def add_all(self, count: int, values: Iterable[Any]) -> int:
        return count + sum(1 for _ in values)

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later

    def finish(self, count: int) -> int:
        return count


class Collect:
    """A list of the values, in input order. It is held in memory, outside the budget."""

    def create(self) -> list[Any]:
        return []

    def add(self, values: list[Any], value: Any) -> list[Any]:
        values.append(value)
        return values

    def merge(self, earlier: list[Any], later: list[Any]) -> list[Any]:
        earlier += later
        return earlier

    def finish(self, values: list[Any]) -> list[Any]:
        return values


class Min:
    """The least value, in the order that keys have. Of equal ones, the first."""

    _choose: Any = staticmethod(min)

    def create(self) -> tuple[Any, ...]:
        return ()

    def add(self, best: tuple[Any, ...], value: Any) -> tuple[Any, ...]:
        return self.add_all(best, (value,))

    def add_all(self, best: tuple[Any, ...], values: Iterable[Any]) -> tuple[Any, ...]:
        return self.merge(best, (self._choose(values, key=encode_key),))

    def merge(self, earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
        both = earlier + later
        return both if len(both) < 2 else (self._choose(both, key=encode_key),)

    def finish(self, best: tuple[Any, ...]) -> Any:
        return best[0]


class Max(Min):
    """The greatest value, in the order that keys have. Of equal ones, the first."""

    _choose = staticmethod(max)


# A sum without rounding: the finite floats as a numerator and a power-of-two denominator (0 if there were none),
# the infinities and NaNs as a float, and everything else in its own type.
_Total = tuple[Any, int, int, float]


class Sum:
    """The sum of numbers, durations or arrays. Floats are added exactly, and rounded once."""

    def create(self) -> _Total:
        return 0, 0, 0, 0.0

    def add(self, total: _Total, value: Any) -> _Total:
        if isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational):
            value = float(value)
            numerator, denominator = value.as_integer_ratio() if math.isfinite(value) else (0, 1)
            return self.merge(total, (0, numerator, denominator, 0.0 if math.isfinite(value) else value))
        if isinstance(value, str | bytes | list | tuple | dict | None):
            raise RecordError(f"Sum and Mean add numbers, not {preview(value)}; convert it with int() or float()")
        if getattr(value, "dtype", None) in _NARROW:
            value = value.astype("int64")
        if isinstance(value, numbers.Integral) and hasattr(value, "__index__"):
            value = operator.index(value)  # NumPy's integers would overflow.
        return _add_exactly(total[0], value), *total[1:]

    def add_all(self, total: _Total, values: Iterable[Any]) -> _Total:
        values = iter(values)
        while chunk := list(islice(values, _CHUNK)):
            kinds = set(map(type, chunk))
            if kinds == {int}:
                total = _add_exactly(total[0], sum(chunk)), *total[1:]
                continue
            for value in _fewer_floats(chunk) if kinds == {float} else chunk:
                total = self.add(total, value)
        return total

    def merge(self, earlier: _Total, later: _Total) -> _Total:
        denominator = max(earlier[2], later[2])
        numerator = (
            sum(part[1] * (denominator // part[2]) for part in (earlier, later) if part[2]) if denominator else 0
        )
        return _add_exactly(earlier[0], later[0]), numerator, denominator, earlier[3] + later[3]

    def finish(self, total: _Total) -> Any:
        return _divide(total, 1) if total[2] else total[0]


class Mean:
    """The exact sum divided by the count, rounded once."""

    _sum = Sum()

    def create(self) -> tuple[_Total, int]:
        return self._sum.create(), 0

    def add(self, state: tuple[_Total, int], value: Any) -> tuple[_Total, int]:
        return self.add_all(state, (value,))

    def add_all(self, state: tuple[_Total, int], values: Iterable[Any]) -> tuple[_Total, int]:
        values = iter(values)
        while chunk := list(islice(values, _CHUNK)):
            state = self._sum.add_all(state[0], chunk), state[1] + len(chunk)
        return state

    def merge(self, earlier: tuple[_Total, int], later: tuple[_Total, int]) -> tuple[_Total, int]:
        return self._sum.merge(earlier[0], later[0]), earlier[1] + later[1]

    def finish(self, state: tuple[_Total, int]) -> Any:
        total, count = state
        return _divide(total, count) if total[2] else total[0] / count


def _add_exactly(first: Any, second: Any) -> Any:
    if type(first) is int and (type(second) is int or not first):
        return first + second if first else second  # A duration cannot be added to 0.
    if type(second) is int and not second:
        return first
    decimal = sys.modules.get("decimal")
    if decimal and decimal.Decimal in (type(first), type(second)):
        return decimal.Context(prec=decimal.MAX_PREC).add(first, second)
    return first + second


def _fewer_floats(floats: list[float]) -> list[float]:
    """A few floats with the same exact sum: each is the rounded remainder after those before it."""
    parts: list[float] = []
    try:
        while math.isfinite(rest := math.fsum([*floats, *map(operator.neg, parts)])):
            if not rest:
                return parts or [0.0]
            parts.append(rest)
    except (OverflowError, ValueError):
        pass
    return floats


def _divide(total: _Total, count: int) -> float:
    other, numerator, denominator, not_finite = total
    if not isinstance(other, numbers.Rational):
        raise RecordError(f"floats cannot be added to {preview(other)}; convert the values to one type")
    if not_finite:
        return not_finite
    top, bottom = int(other.numerator), int(other.denominator)
    numerator = numerator * bottom + top * denominator
    try:
        return numerator / (denominator * bottom * count)  # Python rounds this correctly.
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf
