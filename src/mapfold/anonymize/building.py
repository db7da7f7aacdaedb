"""Builds a hierarchy for a column that has no file. A rule gives each value's ancestors, so later values fit in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import MAX_PREC, Decimal, localcontext
from fractions import Fraction
from itertools import cycle
from typing import NamedTuple

from mapfold.anonymize.domains import EVERYTHING, ordered_values, set_label
from mapfold.anonymize.hierarchy import Lineage, with_missing
from mapfold.anonymize.kinds import Kind, Value, cleaned, sort_key

_MOST_BANDS = 6  # Levels of a hierarchy of numbers.
_SET_SIZES = (4, 16)


class Rule(NamedTuple):
    kind: Kind
    steps: Sequence[str]  # For numbers, the bands' widths; for codes, the characters kept; for categories, set sizes.
    is_whole: bool = False

    def lineage(self, value: str) -> Lineage:
        inner: Sequence[Value]
        if self.kind == "number":
            inner = [self._band(sort_key("number", value), Decimal(width)) for width in self.steps]
        elif self.kind == "date":
            year, quarter = int(value[:4]), f"{value[:4]}-Q{(int(value[5:7]) + 2) // 3}"
            spans = [f"[{year - year % span}, {year - year % span + span - 1}]" for span in (5, 10, 20)]
            inner = [value[:7], quarter, value[:4], *spans]
        elif self.kind == "code":
            inner = [value[: int(kept)] + EVERYTHING * (len(value) > int(kept)) for kept in self.steps]
        else:
            inner = [value] * len(self.steps)
        return [value, *inner, EVERYTHING]

    def _band(self, number: Decimal, width: Decimal) -> str:
        with localcontext(prec=MAX_PREC):
            start = (Fraction(number) // Fraction(width)) * width
            end, last = start + width, start + width - 1
        # A later batch may bring 24.5 to a column of whole numbers, and [20, 24] is not true of it.
        return f"[{start:f}, {last:f}]" if self.is_whole and number <= last else f"[{start:f}, {end:f})"


def built(kind: Kind, counts: Mapping[Value, int]) -> tuple[Rule, list[Lineage]]:
    values = [value for value in ordered_values(kind, counts) if value is not None]
    if kind == "category":
        return _by_frequency(values, counts)
    rule = Rule(kind, ())
    if kind == "number" and values:
        rule = _bands([sort_key(kind, value) for value in values])
    elif kind == "code":
        rule = Rule(kind, [str(kept) for kept in range(max(map(len, values), default=1) - 1, 0, -1)])
    return rule, extended(rule, [], list(counts))


def extended(rule: Rule, lineages: Sequence[Lineage], spellings: Sequence[Value]) -> list[Lineage]:
    """With the values that it lacks. No label changes its meaning."""
    known = {sort_key(rule.kind, lineage[0]) for lineage in lineages if lineage[0] is not None}
    values = ordered_values(rule.kind, spellings)
    found = [*lineages, *(rule.lineage(value) for value in values if value and sort_key(rule.kind, value) not in known)]
    if not found:
        return [[*[None] * (len(rule.lineage("2000-01-01" if rule.kind == "date" else "0")) - 1), EVERYTHING]]
    return with_missing(found) if None in values else found


def _bands(numbers: Sequence[Decimal]) -> Rule:
    """Round widths, each a multiple of the one before: 5, 10, 20, 100, 200, 1000 and so on."""
    is_whole = all(number == number.to_integral_value() for number in numbers)
    spread = numbers[-1] - numbers[0]
    # Outliers must not make the narrowest band wide, so it follows from the middle half of the values.
    middle = numbers[len(numbers) * 3 // 4] - numbers[len(numbers) // 4]
    power = (middle or spread or Decimal(1)).adjusted() - 2
    width = Decimal(10) ** (max(power, 0) if is_whole else power)
    widths = [width * 5]
    width *= 10
    for factor in cycle((2, 5)):
        if width >= spread or len(widths) == _MOST_BANDS:
            break
        widths.append(width)
        width *= factor
    return Rule("number", [f"{width.normalize():f}" for width in widths], is_whole)


def _by_frequency(values: Sequence[str], counts: Mapping[Value, int]) -> tuple[Rule, list[Lineage]]:
    """Rare values go together, so that they do not cost the common ones their detail."""
    frequency: Counter[Value] = Counter()
    for spelling, count in counts.items():
        frequency[cleaned(spelling)] += count
    ranked = sorted(values, key=frequency.__getitem__)
    sizes = [size for size in _SET_SIZES if size < len(ranked)]
    sets = {
        (size, start): set_label([*sorted(ranked[start : start + size])])
        for size in sizes
        for start in range(0, len(ranked), size)
    }
    lineages: list[Lineage] = [
        [value, *(sets[size, place - place % size] for size in sizes), EVERYTHING] for place, value in enumerate(ranked)
    ]
    rule = Rule("category", list(map(str, sizes)))
    return rule, extended(rule, lineages, list(counts))
