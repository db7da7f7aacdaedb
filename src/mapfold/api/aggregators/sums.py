"""Sums and means, without rounding along the way."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Iterable
from functools import reduce
from typing import Any

from mapfold.api.aggregators.arrays import add_arrays, holds_only, is_narrow, narrowed, widened
from mapfold.api.aggregators.base import AddsInBulk, chunks
from mapfold.api.aggregators.exact import rounded
from mapfold.kernel.misuse import preview
from mapfold.support.errors import RecordError

# A sum without rounding: the finite floats as a numerator and a power-of-two denominator (0 if there were none),
# the infinities and NaNs as a float, and everything else in its own type.
_Total = tuple[Any, int, int, float]


class Sum:
    """The sum of numbers, durations or arrays. Floats are added exactly, and rounded once."""

    kernel_total = "sum"  # kernel/totals.hpp reads and writes these accumulators too.

    def create(self) -> _Total:
        return 0, 0, 0, 0.0

    def add(self, total: _Total, value: Any) -> _Total:
        if isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational):
            value = float(value)
            numerator, denominator = value.as_integer_ratio() if math.isfinite(value) else (0, 1)
            return self.merge(total, (0, numerator, denominator, 0.0 if math.isfinite(value) else value))
        if isinstance(value, str | bytes | list | tuple | dict | None):
            raise RecordError(f"Sum and Mean add numbers, not {preview(value)}; convert it with int() or float()")
        if hasattr(value, "dtype") and not isinstance(value, numbers.Integral):
            value = widened(value)
        if isinstance(value, numbers.Integral) and hasattr(value, "__index__"):
            value = operator.index(value)  # NumPy's integers would overflow.
        return _add_exactly(total[0], value), *total[1:]

    def add_all(self, total: _Total, values: Iterable[Any]) -> _Total:
        for chunk in chunks(values):
            kinds = set(map(type, chunk))
            if kinds == {int}:
                total = _add_exactly(total[0], sum(chunk)), *total[1:]
                continue
            if all(map(is_narrow, chunk)):  # Only their sum needs the check that it still fits.
                chunk = [reduce(operator.add, map(widened, chunk))]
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
        return _divide(total, 1) if total[2] else narrowed(total[0])


class Mean(AddsInBulk):
    """The exact sum divided by the count, rounded once."""

    kernel_total = "mean"
    _sum = Sum()

    def create(self) -> tuple[_Total, int]:
        return self._sum.create(), 0

    def add_all(self, state: tuple[_Total, int], values: Iterable[Any]) -> tuple[_Total, int]:
        for chunk in chunks(values):
            state = self._sum.add_all(state[0], chunk), state[1] + len(chunk)
        return state

    def merge(self, earlier: tuple[_Total, int], later: tuple[_Total, int]) -> tuple[_Total, int]:
        return self._sum.merge(earlier[0], later[0]), earlier[1] + later[1]

    def finish(self, state: tuple[_Total, int]) -> Any:
        total, count = state
        if total[2]:
            return _divide(total, count)
        mean = narrowed(total[0]) / count
        return mean.astype(float) if holds_only(mean, float) else mean


def _add_exactly(first: Any, second: Any) -> Any:
    if type(first) is int and (type(second) is int or not first):
        return first + second if first else second  # A duration cannot be added to 0.
    if type(second) is int and not second:
        return first
    decimal = sys.modules.get("decimal")
    if decimal and decimal.Decimal in (type(first), type(second)):
        return decimal.Context(prec=decimal.MAX_PREC).add(first, second)
    return add_arrays(first, second) if hasattr(first, "dtype") or hasattr(second, "dtype") else first + second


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
    return rounded(numerator, denominator * bottom * count)
