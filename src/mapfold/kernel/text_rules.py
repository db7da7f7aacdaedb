"""Gives a text form to the fields that lines.hpp does not write itself."""

from __future__ import annotations

import datetime as dt
import json
import numbers
import sys
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from typing import Any

from mapfold.kernel.misuse import preview, type_name
from mapfold.kernel.plain_values import built_in
from mapfold.support.errors import RecordError

_MOST_ZEROS = 100
_OTHER_FORMAT = "write JSON Lines instead, with write_jsonl() or --output-format jsonl"
_TIMES = frozenset({dt.date, dt.datetime, dt.time})


def encode_field(field: Any) -> bytes:
    try:
        encoded = text_form(field)
    except UnicodeEncodeError:
        raise RecordError(f"{preview(field)} holds a lone surrogate, which UTF-8 cannot; {_OTHER_FORMAT}") from None
    for byte, name in ((b"\t", "a tab"), (b"\n", "a line break"), (b"\r", "a line break")):
        if byte in encoded:
            raise RecordError(
                f"the field {preview(field)} holds {name}, which text output cannot keep; {_OTHER_FORMAT}"
            )
    return encoded


def text_form(field: Any) -> bytes:
    value = built_in(field)
    if value is None:
        return b""
    if type(value) is str:
        return value.encode()
    if type(value) is bytes:
        return value
    if type(value) is float and not isinstance(field, float | Enum):
        return str(field).encode()  # A narrow float of NumPy's, with only the digits that it has.
    if type(value) in (int, float, bool):
        return str(value).encode()
    if type(value) in (list, dict):
        try:
            # A named tuple is an array, as it is at any depth of JSON.
            return json_text(_encode_json, field if isinstance(field, tuple) else value).encode()
        except (TypeError, ValueError, RecursionError) as error:
            if isinstance(error, UnicodeError):
                raise
            raise RecordError(f"the field {preview(field)} cannot be written as JSON: {error}") from None
    return text_form(plain_form(value))


def field_text(field: Any) -> str:
    """Gives a field as the text of a cell."""
    if type(field) in _TIMES or type(field) is Decimal:
        return str(plain_form(field))
    try:
        return text_form(field).decode()
    except UnicodeError:
        raise RecordError(f"the field {preview(field)} is not UTF-8 text; write its hex() instead") from None


def json_text(encode: Callable[[Any], str], value: Any) -> str:
    """Calls an encoder of the `json` module, which asks its `default` about values but not keys."""
    try:
        return encode(value)
    except TypeError:
        return encode(_with_plain_keys(value))


def _with_plain_keys(value: Any) -> Any:
    value = list(value) if isinstance(value, tuple) else built_in(value)
    if type(value) is list:
        return list(map(_with_plain_keys, value))
    if type(value) is not dict:
        return value
    members = {_plain_key(key): _with_plain_keys(member) for key, member in value.items()}
    if len(members) < len(value):
        raise ValueError("two keys of a dictionary have the same text")
    return members


def _plain_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return key  # For `json` to refuse.
    key = built_in(key)
    return key if key is None or isinstance(key, str | int | float) else plain_form(key)


def plain_form(value: Any) -> Any:
    """Gives what stands for a value that JSON has no type for."""
    if type(value) in _TIMES:
        return value.isoformat()
    if type(value) is Decimal:
        return _decimal_text(value)
    if isinstance(value, tuple):
        return list(value)
    value = built_in(value)
    if value is None or type(value) in (str, int, float, bool, list, dict):
        return value
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.datetime64):
        return str(value)
    if (tree := sys.modules.get("xml.etree.ElementTree")) and isinstance(value, tree.Element):
        return tree.tostring(value, encoding="unicode")
    if isinstance(value, Decimal):
        return _decimal_text(value)
    uuid = sys.modules.get("uuid")
    if isinstance(value, numbers.Number | dt.timedelta) or (uuid and isinstance(value, uuid.UUID)):
        return str(value)
    if isinstance(value, set | frozenset):
        fix = "use sorted(...)"
    elif isinstance(value, bytes | bytearray):
        fix = "inside JSON, use its decode() or hex()"
    elif hasattr(value, "__next__") or hasattr(value, "__iter__"):
        fix = "use list(...)"
    else:
        fix = "turn it into text, numbers, lists or dictionaries, which text and JSON Lines can hold"
    raise RecordError(f"a value of type {type_name(value)} has no text form; {fix}")


def _decimal_text(number: Decimal) -> str:
    """Avoids an exponent, as in 0E-10, which other programs would read as a float or as text."""
    return f"{number:f}" if abs(number.adjusted()) < _MOST_ZEROS else str(number)


_encode_json = json.JSONEncoder(ensure_ascii=False, default=plain_form).encode
