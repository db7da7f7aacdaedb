"""Names the folder that a record belongs in, such as `day=2024-01-31/`, as Hive and its successors read them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from mapfold.errors import RecordError, UsageError
from mapfold.kernel.text_rules import text_form

PartitionBy = str | Sequence[str] | Mapping[str, Callable[[Any], Any]]

NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 255  # Bytes, on most file systems.
_SAFE_NAME = re.compile(r"[^\W_][\w -]*")


def check_folder_name(name: str, what: str) -> str:
    if not (isinstance(name, str) and _SAFE_NAME.fullmatch(name)):
        raise UsageError(f"{what} {name!r} must start with a letter or digit, and hold only those, spaces, _ and -")
    return name


class FolderOf:
    def __init__(self, partition_by: PartitionBy) -> None:
        names = [partition_by] if isinstance(partition_by, str) else list(partition_by)
        functions = partition_by if isinstance(partition_by, Mapping) else {}
        if not names or not all(map(callable, functions.values())):
            raise UsageError("partition_by takes names of fields, or a mapping from names to functions of the record")
        self._levels = [(check_folder_name(name, "the folder key"), functions.get(name)) for name in names]

    def __call__(self, record: Any) -> str:
        values = ((name, function(record) if function else _field(record, name)) for name, function in self._levels)
        return "".join([_folder(name, None if value is None else text_form(value)) for name, value in values])


def _field(record: Any, name: str) -> Any:
    try:
        return record[name] if isinstance(record, Mapping) else getattr(record, name)
    except (KeyError, AttributeError):
        raise RecordError(
            f"the record has no field {name!r} to choose its folder by; give partition_by={{{name!r}: function}}"
        ) from None


@lru_cache(4096)
def _folder(name: str, text: bytes | None) -> str:
    value = NULL if text is None else quote(text, safe="")
    if text == NULL.encode():
        value = "%5F" + value[1:]
    if len(f"{name}={value}".encode()) > _LONGEST_NAME:
        from hashlib import blake2b

        # The record itself still holds the whole value.
        start = value[: _LONGEST_NAME - len(name.encode()) - 40]
        value = f"{re.sub('%.?$', '', start)}~{blake2b(value.encode(), digest_size=16).hexdigest()}"
    return f"{name}={value}/"
