"""Writes JSON Lines. The standard library takes over wherever orjson would refuse or change a value."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import orjson

from mapfold.formats.output import LineFormat
from mapfold.kernel.misuse import preview
from mapfold.kernel.native import JsonSink, Sink
from mapfold.kernel.plain_values import named_fields
from mapfold.kernel.text_rules import json_text, plain_form
from mapfold.support.errors import RecordError

_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS


class JsonOutput(LineFormat):
    name = "jsonl"
    suffix = ".jsonl"
    takes_any_column = True
    empty_parts_mislead = True

    def fields(self, record: Any) -> dict[Any, Any] | None:
        return record if type(record) is dict else named_fields(record)

    def sink(self, write: Callable[[list[Any]], None], batch_size: int) -> Sink:
        if type(self).encode is not JsonOutput.encode:
            return super().sink(write, batch_size)
        return JsonSink(lambda lines: write([lines]), batch_size, self.encode)

    def encode(self, record: Any) -> bytes:
        try:
            line = orjson.dumps(record, plain_form, _OPTIONS)
            if b"null" not in line or orjson.loads(line) == record:  # orjson writes NaN as null.
                return line
        except (TypeError, ValueError):  # orjson's own errors, and those of comparing arrays.
            pass
        try:
            return f"{json_text(_encode_exactly, record)}\n".encode(errors="backslashreplace")
        except (TypeError, ValueError, RecursionError) as error:
            raise RecordError(f"{preview(record)} cannot be written as JSON: {error}") from None


_encode_exactly = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=plain_form).encode
