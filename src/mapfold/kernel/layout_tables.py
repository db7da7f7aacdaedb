"""The tables in which layouts.hpp looks classes up. They are caches, which layouts.py and key_rules.py fill.

No entry keeps its class alive, since a shipped class's name is free again only once the class is gone.
"""

from __future__ import annotations

import sys
import weakref
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple


class Layout(NamedTuple):
    """How the kernel takes a class's instances apart and puts them together. layouts.hpp reads it by position."""

    kind: int
    subject: weakref.ref[Any]  # The class, or a time zone.
    label: bytes = b""  # What stands for the subject in a record.
    fields: tuple[str, ...] = ()
    detail: Any = None  # It depends on the kind.


_usual_for_writing: dict[int, Layout] = {}
# By the subject's id. A block that must hear of every class that is written sets an empty table of its own.
for_writing: ContextVar[dict[int, Layout]] = ContextVar("for_writing", default=_usual_for_writing)
for_reading: dict[bytes, Layout] = {}  # By label.
for_keys: dict[int, Layout] = {}  # By the class's id.
# A 64-bit number that changes whenever an entry is removed, so that the kernel can remember the ones that it found.
version = bytearray(8)
_versions = count(1)


def entry_reference(table: dict[Any, Layout], key: object, subject: Any) -> weakref.ref[Any]:
    """A weak reference to the subject, which takes its entry out of the table before its id can be used again."""

    def remove(_: object) -> None:
        table.pop(key, None)
        _change_version()

    return weakref.ref(subject, remove)


def forget_layouts() -> None:
    """Empties the tables. It is due whenever a class may have been changed, reloaded or given a name."""
    for table in (_usual_for_writing, for_reading, for_keys):
        table.clear()
    _change_version()


def _change_version() -> None:
    version[:] = next(_versions).to_bytes(8)


def loaded(module: str, name: str) -> Any:
    """A module's attribute, or None. Nothing is imported, since no value comes from a module that is not loaded."""
    return getattr(sys.modules.get(module), name, None)
