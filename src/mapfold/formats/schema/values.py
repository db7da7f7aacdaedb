"""Which Python objects are rows and values, and the plain object that each stands for."""

from __future__ import annotations

import dataclasses
import datetime as dt
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from mapfold.errors import RecordError
from mapfold.formats.schema.types import Kind
from mapfold.kernel.misuse import preview, type_name
from mapfold.redaction import quoted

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
_BASES: list[tuple[Any, type]] = [
    (tuple | list, list),
    (bytes | bytearray | memoryview, bytes),
    (int, int),
    (float, float),
    (Decimal, Decimal),
]


def bad_value(path: str, value: Any, problem: str) -> RecordError:
    return RecordError(f"the field {path!r} holds {quoted(preview(value))}, {problem}")


def fields_of(record: Any, positions: Sequence[str] | None = None) -> dict[Any, Any]:
    """A row by column name. A plain tuple takes its names from `positions`, or else is numbered."""
    if type(record) is dict:
        return record
    if (fields := named_fields(record)) is not None:
        return fields
    if not isinstance(record, tuple | list):
        raise RecordError(
            f"a row must be a dictionary, a tuple or a dataclass, not {quoted(preview(record))}; "
            "for one column, write {'name': value}"
        )
    if positions is None:
        return {f"column{number}": value for number, value in enumerate(record, 1)}
    if len(record) != len(positions):
        raise RecordError(f"the row has {len(record)} fields, but the schema has {preview(list(positions))}")
    return dict(zip(positions, record, strict=True))


def plain(value: Any, path: str) -> Any:
    """An equal value whose exact type is in KINDS."""
    if type(value) in KINDS:
        return value
    if isinstance(value, Enum):
        return plain(value.value, path)
    if (fields := named_fields(value)) is not None:
        return fields
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        return _from_numpy(value, path)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if pandas and isinstance(value, pandas.Timestamp | pandas.Timedelta):
        if value.nanosecond if isinstance(value, pandas.Timestamp) else value.nanoseconds:
            raise _too_fine(path, value)
        return value.to_pydatetime() if isinstance(value, pandas.Timestamp) else value.to_pytimedelta()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, dt.datetime):
        return dt.datetime.combine(value.date(), value.timetz())
    if isinstance(value, dt.date):
        return dt.date(value.year, value.month, value.day)
    for kinds, base in _BASES:
        if isinstance(value, kinds):
            return base(value)
    fix = "use sorted(...)" if isinstance(value, set | frozenset) else "turn it into text, numbers, a list or a dict"
    raise bad_value(path, value, f"and no column holds a {type_name(value)}; {fix}")


def decimal_digits(value: Decimal, path: str) -> tuple[int, int]:
    """Before and after the point."""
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


def named_fields(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _from_numpy(value: Any, path: str) -> Any:
    if value.ndim:
        return list(value) if value.dtype.kind in "mM" else value.tolist()
    item = value.item()
    if value.dtype.kind in "mM" and type(item) is int:  # NumPy's answer for a time that Python has no object for.
        rounded = value.astype(f"{value.dtype.kind}8[us]")
        if rounded != value or type(item := rounded.item()) is int:
            raise _too_fine(path, value)
    if type(item) not in KINDS:
        raise bad_value(path, value, f"and no column holds a {type_name(value)}; turn it into a float or text")
    return item


def _too_fine(path: str, value: Any) -> RecordError:
    return bad_value(path, value, "but times are whole microseconds of the years 1 to 9999; round it, or store an int")
