"""Pickles the values that have no compact encoding.

A class defined in a script or a job file cannot be imported by a worker, so it travels with the job, by value.
Pickling it again with each instance would be slow and large. Instead both sides know it by a name.
"""

from __future__ import annotations

import io
import pickle
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import cloudpickle

from mapfold.errors import MapfoldError, RecordError
from mapfold.kernel.misuse import type_name

_class_by_name: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_name_by_class: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_adopted: list[type] = []
_newly_named: ContextVar[list[type] | None] = ContextVar("newly_named", default=None)

loads = pickle.loads


def name_class(cls: type) -> str:
    """The name that a shipped class goes by. Running the same program again gives the same names."""
    if cls not in _name_by_class:
        name = f"{cls.__module__}.{cls.__qualname__}"
        while name in _class_by_name:
            name += "'"
        _register(name, cls)
    return _name_by_class[cls]


def adopt_classes(classes: dict[str, type]) -> None:
    """In a task. A class that only the records mention has nothing else to keep it alive."""
    _adopted[:] = classes.values()
    for name, cls in classes.items():
        _register(name, cls)


def _register(name: str, cls: type) -> None:
    _class_by_name[name] = cls
    _name_by_class[cls] = name


def named_classes() -> list[type]:
    return list(_name_by_class)


@contextmanager
def naming_classes() -> Iterator[list[type]]:
    """In the driver: pickle every by-value class by name, and list them so that they can be shipped."""
    classes: list[type] = []
    token = _newly_named.set(classes)
    try:
        yield classes
    finally:
        _newly_named.reset(token)


def travels_by_value(cls: type) -> bool:
    if cls.__module__ == "builtins":
        return False
    return cloudpickle.Pickler(io.BytesIO()).reducer_override(cls) is not NotImplemented


def _named_class(name: str) -> type:
    return _class_by_name[name]


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer, pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            named = _newly_named.get()
            if named is not None and value not in named and travels_by_value(value):
                named.append(value)
                name_class(value)
            if value in _name_by_class:
                return _named_class, (_name_by_class[value],)
        return super().reducer_override(value)


# Making a pickler costs more than most values do. A list, because threads and nested calls each need their own.
_idle_picklers: list[_ValuePickler] = []


def dumps(value: Any) -> bytes:
    try:
        pickler = _idle_picklers.pop()
    except IndexError:
        pickler = _ValuePickler()
    try:
        pickler.dump(value)
    except (MapfoldError, MemoryError):
        raise
    except Exception as error:
        raise RecordError(
            f"a record of type {type_name(value)} cannot be pickled ({error}); "
            "records may hold data, but not open files, locks or generators"
        ) from None
    pickled = pickler.buffer.getvalue()
    pickler.buffer.seek(0)
    pickler.buffer.truncate()
    pickler.clear_memo()
    pickler.globals_ref.clear()
    _idle_picklers.append(pickler)
    return pickled
