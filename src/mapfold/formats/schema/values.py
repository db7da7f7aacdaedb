"""Which Python objects are rows and values, and the plain object that each stands for."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from mapfold.formats.schema.types import Kind
from mapfold.kernel.misuse import preview, type_name
from mapfold.kernel.plain_values import built_in, named_fields
from mapfold.support.errors import RecordError
from mapfold.support.redaction import quoted

KINDS: dict[type, Kind] = {
    type(None): "null",
    bool: "bool",
    int: "int",
    float: "float",
    Decimal: "decimal",
    str: "str",
    bytes: "bytes",
    dt.datetime: "datetime",
    dt.date: "date",
    dt.time: "time",
    dt.timedelta: "timedelta",
    UUID: "uuid",
    list: "list",
    dict: "struct",
}


def bad_value(path: str, value: Any, problem: str) -> RecordError:
    return RecordError(f"the field {path!r} holds {quoted(preview(value))}, {problem}")


def fields_of(record: Any, positions: Sequence[str] | None = None) -> dict[Any, Any]:
    """A row by column name. A plain tuple takes its names from `positions`, or else is numbered."""
    if type(record) is dict:
        return record
    if type(record) is not tuple and (fields := named_fields(record)) is not None:
        return fields
    if not isinstance(record, (tuple, list)):
        raise RecordError(
            f"a row must be a dictionary, a tuple, a dataclass or a pydantic model, not {quoted(preview(record))}; "
            "for one column, write {'name': value}"
        )
    if positions is None:
        positions = _numbered_columns(len(record))
    elif len(record) != len(positions):
        raise RecordError(f"the row has {len(record)} fields, but the schema has {preview(list(positions))}")
    return dict(zip(positions, record))  # noqa: B905  # The lengths are equal, and a keyword makes `zip` slow.


@lru_cache(maxsize=64)
def _numbered_columns(count: int) -> tuple[str, ...]:
    return tuple(f"column{number}" for number in range(1, count + 1))


def plain(value: Any, path: str) -> Any:
    """An equal value whose exact type is in KINDS."""
    if type(value) in KINDS:
        return value
    if type(value := built_in(value)) in KINDS:
        return value
    if isinstance(value, UUID):
        return UUID(int=value.int)
    if isinstance(value, dt.datetime | dt.timedelta) or type(value).__name__ in ("datetime64", "timedelta64"):
        raise bad_value(
            path, value, "but times are whole microseconds of the years 1 to 9999; round it, or store an int"
        )
    fix = "use sorted(...)" if isinstance(value, set | frozenset) else "turn it into text, numbers, a list or a dict"
    raise bad_value(path, value, f"and no column holds a {type_name(value)}; {fix}")


def decimal_digits(value: Decimal, path: str) -> tuple[int, int]:
    """Counts the digits before and after the point."""
    _, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        raise bad_value(path, value, "but a decimal column holds only finite numbers; use None or a float")
    return max(0, len(digits) + exponent) if value else 0, max(0, -exponent)


def check_text(value: str, path: str) -> None:
    try:
        value.isascii() or value.encode()
    except UnicodeEncodeError:
        raise bad_value(path, value, "whose lone surrogate UTF-8 cannot hold; store it as bytes") from None


def check_time(value: dt.time, path: str) -> None:
    if value.tzinfo is not None:
        raise bad_value(path, value, "but a time of day is stored without a time zone; use a datetime or text")
