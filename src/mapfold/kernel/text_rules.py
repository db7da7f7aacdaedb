"""The text form of the fields that lines.hpp does not write itself."""

from __future__ import annotations

import datetime as dt
import json
import numbers
import os
import sys
from enum import Enum
from typing import Any

from mapfold.errors import RecordError
from mapfold.kernel.misuse import preview, type_name

_OTHER_FORMAT = "write JSON Lines instead, with write_jsonl() or --output-format jsonl"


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
    if isinstance(field, Enum):
        return text_form(field.value)
    if field is None:
        return b""
    if isinstance(field, bytes | bytearray):
        return bytes(field)
    if isinstance(field, str):
        return field.encode()
    if isinstance(field, numbers.Number):
        return str(field).encode()
    if isinstance(field, tuple | list | dict):
        try:
            text = json.dumps(field, ensure_ascii=False, default=plain_form)
        except (TypeError, ValueError) as error:
            raise RecordError(f"the field {preview(field)} cannot be written as JSON: {error}") from None
        return text.encode()
    return text_form(plain_form(field))


def plain_form(value: Any) -> Any:
    """What stands for a value that JSON has no type for."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if numpy := sys.modules.get("numpy"):
        if isinstance(value, numpy.datetime64 | numpy.timedelta64 | numpy.longdouble):
            return str(value)
        if isinstance(value, numpy.generic | numpy.ndarray):
            return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if (tree := sys.modules.get("xml.etree.ElementTree")) and isinstance(value, tree.Element):
        return tree.tostring(value, encoding="unicode")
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
