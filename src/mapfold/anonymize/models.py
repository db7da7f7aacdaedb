"""The privacy models, measured for many classes at once.

A class's sensitive values are held as (class, value, count) for the values that it has, so a column with a million
different values costs no more than one with two.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mapfold.anonymize.counting import Rows, Vector, highest, pairs, running_totals, starts_of, totals

_TOLERANCE = 1e-9  # A class of l equally frequent values is exactly on the bound of entropy, and passes.


class Distribution(NamedTuple):
    """Of a sensitive column over the whole input, by code."""

    shares: Vector
    is_ordered: bool


class Tally:
    """One sensitive column's values in each class. No class is empty."""

    def __init__(self, classes: Vector, count: int, values: Vector, weights: Vector) -> None:
        self._classes, self._values, places = pairs(classes, values)
        self._counts = totals(places, weights, len(self._values))
        self._count = count
        self._sizes = totals(self._classes, self._counts, count)
        self._shares = self._counts / self._sizes[self._classes]

    def distinct(self) -> Vector:
        return np.bincount(self._classes, minlength=self._count)

    def entropy(self) -> Vector:
        return self._sum(-self._shares * np.log(self._shares))

    def commonest(self) -> Vector:
        return highest(self._classes, self._counts, self._count)

    def rarer(self, rank: int) -> Vector:
        """The rows that have the value of this rank in their class, where the commonest is 1, or a rarer one."""
        order = np.lexsort((-self._counts, self._classes))
        is_rarer = running_totals(self._classes, np.ones_like(order), self._count) >= rank
        return self._sum(self._counts[order] * is_rarer)

    def distance(self, whole: Distribution) -> Vector:
        """The earth mover's distance from the whole."""
        if not whole.is_ordered:
            return self._sum(np.maximum(self._shares - whole.shares[self._values], 0))
        # A class's cumulative share is flat from one of its values to the next, and the whole's crosses it once.
        curve, size = np.cumsum(whole.shares), len(whole.shares)
        area = np.concatenate([[0], np.cumsum(curve)])
        heights = running_totals(self._classes, self._counts, self._count) / self._sizes[self._classes]
        edges = starts_of(self._classes, self._count)
        start, end = self._values, np.roll(self._values, -1)
        end[edges[1:] - 1] = size
        crossing = np.clip(np.searchsorted(curve, heights), start, end)
        between = heights * (2 * crossing - start - end) + area[start] + area[end] - 2 * area[crossing]
        found: Vector = (self._sum(between) + area[start[edges[:-1]]]) / max(size - 1, 1)
        return found

    def _sum(self, values: Vector) -> Vector:
        return np.bincount(self._classes, values, self._count)


class Models(NamedTuple):
    k: int
    l: int = 1
    entropy_l: float | None = None
    recursive: tuple[float, int] | None = None  # c and l.
    t: float | None = None
    distributions: Sequence[Distribution] = ()

    @property
    def look_at_values(self) -> bool:
        return self.l > 1 or any(model is not None for model in (self.entropy_l, self.recursive, self.t))

    def verdicts(self, classes: Vector, count: int, rows: Rows) -> dict[str, Vector]:
        """For each model, by its name, which classes meet it in every sensitive column."""
        found = {f"k = {self.k}": totals(classes, rows.weights, count) >= self.k}
        for place, values in enumerate(rows.sensitive if self.look_at_values else ()):
            for name, passes in self._of_values(Tally(classes, count, values, rows.weights), place).items():
                found[name] = found.get(name, True) & passes
        return found

    def passes(self, classes: Vector, count: int, rows: Rows) -> Vector:
        found: Vector = np.logical_and.reduce(list(self.verdicts(classes, count, rows).values()))
        return found

    def _of_values(self, tally: Tally, place: int) -> dict[str, Vector]:
        found = {}
        if self.l > 1:
            found[f"l = {self.l}"] = tally.distinct() >= self.l
        if self.entropy_l is not None:
            found[f"entropy l = {self.entropy_l:g}"] = tally.entropy() >= math.log(self.entropy_l) - _TOLERANCE
        if self.recursive is not None:
            c, rank = self.recursive
            found[f"recursive ({c:g}, {rank})"] = tally.commonest() < c * tally.rarer(rank) - _TOLERANCE
        if self.t is not None:
            found[f"t = {self.t:g}"] = tally.distance(self.distributions[place]) <= self.t + _TOLERANCE
        return found
