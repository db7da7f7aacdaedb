"""What a column of text holds, and so how its values are ordered and which spellings are one value."""

from __future__ import annotations

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any, Literal

Kind = Literal["number", "date", "code", "category"]
Value = str | None  # None is missing.

_MISSING = frozenset({"na", "n/a", "#n/a", "null", "nan", "\\n", "?", "-"})  # Only where the others are not text.
# A leading zero marks a code. 1,250 is left as text, since its comma could be either mark.
_NUMBER = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}$)-?(?:(?:0|[1-9]\d*)(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d[\d:.]*(?:Z|[+-][\d:]+)?)?", re.ASCII)
_CODE = re.compile(r"(?=.*\d)[A-Z\d][A-Z\d .-]{1,15}", re.ASCII | re.IGNORECASE)
_PATTERNS: dict[Kind, re.Pattern[str]] = {"number": _NUMBER, "date": _DATE, "code": _CODE}


def kind_of(spellings: Collection[Value]) -> Kind:
    values = [value for spelling in spellings if (value := cleaned(spelling, "number")) is not None]
    return next((kind for kind in _PATTERNS if values and all(is_of(kind, value) for value in values)), "category")


def is_of(kind: Kind, value: str) -> bool:
    return kind == "category" or bool(_PATTERNS[kind].fullmatch(value))


def cleaned(spelling: Value, kind: Kind = "category") -> Value:
    value = (spelling or "").strip()
    return None if not value or (kind != "category" and value.lower() in _MISSING) else value


def sort_key(kind: Kind, value: str) -> Any:
    """Equal for two spellings of one value."""
    return Decimal(value.replace(",", ".")) if kind == "number" else value
