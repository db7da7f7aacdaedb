"""Which built-in functions and methods have a native case, and the arguments that it takes."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple, TypeVar

from mapfold.compiler import csv_rows
from mapfold.compiler.frontend import libraries
from mapfold.kernel.native import add_count, encode_key

T = TypeVar("T")
_COUNTER_FLAVOR = 1  # As in kernel/unboxed.hpp, like the order of the kinds.
_KINDS = (None, type(None), bool, int, float, str, bytes, tuple, list, dict, set, re.Match)


class Native(NamedTuple):
    """A native case. It takes `least` to `most` arguments, of which the last ones may be given as `keywords`."""

    operation: str
    least: int
    most: int
    keywords: tuple[str, ...] = ()
    in_registers: int = 3  # How many go in a, b and c. The rest are its operands.
    number: int = 0
    are_keywords_only: bool = False

    def arranged(self, positional: Sequence[T], named: Mapping[str, T], missing: T) -> list[T] | None:
        """The arguments in their places, or None if they do not fit."""
        first = self.most - len(self.keywords)
        if not self.least <= len(positional) <= self.most or not named.keys() <= set(
            self.keywords[max(0, len(positional) - first) :]
        ):
            return None
        if self.are_keywords_only and len(positional) > first:
            return None
        if not named:
            return list(positional)
        return [
            *positional,
            *(
                named.get(self.keywords[place - first], missing) if place >= first else missing
                for place in range(len(positional), self.most)
            ),
        ]


def _each(names: str, least: int, most: int) -> dict[str, Native]:
    return {name: Native(name, least, most) for name in names.split()}


_OF_MATH = (
    "sqrt exp log2 log10 log1p fabs sin cos tan asin acos atan tanh "
    "floor ceil trunc radians degrees isnan isinf isfinite"
)
_FUNCTIONS: dict[Any, Native] = {
    **{function: Native(function.__name__, 1, 1) for function in (len, int, float, bool, abs, ord, chr, type, tuple)},
    **{function: Native(function.__name__, 0, 1) for function in (list, dict)},
    set: Native("set", 0, 0),
    **{function: Native(function.__name__, 2, 2) for function in (divmod, isinstance, math.atan2)},
    **{getattr(math, name): found for name, found in _each(_OF_MATH, 1, 1).items()},
    min: Native("min", 2, 3),
    max: Native("max", 2, 3),
    next: Native("next", 1, 2),
    str: Native("format", 1, 1),
    format: Native("format", 1, 2),
    round: Native("round", 1, 2, ("ndigits",)),
    math.log: Native("log", 1, 2),
    math.pow: Native("math_pow", 2, 2),
    Counter: Native("counter", 0, 0, number=_COUNTER_FLAVOR),
    defaultdict: Native("defaultdict", 1, 1),
    csv_rows.read_row: Native("read_csv_row", 6, 6),
    Decimal: Native("decimal", 1, 1),
    date: Native("date", 3, 3, in_registers=0),
    datetime: Native("datetime", 3, 7, ("hour", "minute", "second", "microsecond"), 0),
    timedelta: Native(
        "timedelta", 0, 7, ("days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks"), 0
    ),
    encode_key: Native("encode_key", 1, 1),
    add_count: Native("add_count", 3, 3),
    **{getattr(re, name): Native(name, 2, 3, ("flags",), 2, 1) for name in ("match", "fullmatch", "search", "findall")},
    re.split: Native("pattern_split", 2, 2, number=1),
    re.sub: Native("substitute", 3, 3, number=1),
}
_BY_IDENTITY = {id(function): found for function, found in _FUNCTIONS.items()}

# The owner counts as the first argument.
_METHODS: dict[str, Native] = {
    **_each("lower upper casefold capitalize title splitlines reverse copy total groups groupdict isoformat", 1, 1),
    **_each("isalpha isalnum isdecimal isdigit isnumeric isspace islower isupper isascii", 1, 1),
    **_each("strip lstrip rstrip most_common start end span", 1, 2),
    **_each("join partition rpartition startswith endswith removeprefix removesuffix rfind count index zfill", 2, 2),
    **_each("append extend update translate match fullmatch search findall strftime fromisoformat", 2, 2),
    **_each("get setdefault find fromkeys", 2, 3),
    "pop": Native("pop", 1, 3),
    **_each("replace insert strptime", 3, 3),
    "rsplit": Native("rsplit", 1, 3, ("sep", "maxsplit")),
    "split": Native("split", 1, 3, ("maxsplit",)),  # A pattern's has no `sep`.
    **{name: Native(name, 1, 2, ("encoding",)) for name in ("encode", "decode")},
    **dict.fromkeys(
        ["date", "weekday", "isoweekday", "isocalendar", "toordinal", "total_seconds", "timestamp"],
        Native("inert_method", 1, 1),
    ),
    "add": Native("set_add", 2, 2),
    "sub": Native("substitute", 3, 3),
    "sort": Native("sort", 1, 1),
    "group": Native("group", 1, 32, (), 0),
    "format": Native("str_format", 1, 32, (), 0),
}


def of_function(function: Any) -> Native | None:
    if libraries.is_json_loads(function):
        return Native("json_loads", 1, 1)
    if libraries.is_json_dumps(function):
        keywords = ("ensure_ascii", "sort_keys", "separators", "default")
        return Native("json_dumps", 1, 5, keywords, in_registers=1, are_keywords_only=True)
    return _BY_IDENTITY.get(id(function))


def of_method(name: str) -> Native | None:
    return _METHODS.get(name)


@cache
def kinds_with(name: str) -> int:
    """A bit for each kind of unboxed value that has an attribute of this name."""
    return sum(
        1 << place for place, kind in enumerate(_KINDS) if kind and any(name in vars(base) for base in kind.__mro__)
    )
