"""Pickles the values that have no compact encoding.

A class defined in a script or a job file cannot be imported by a worker, so it travels with the job, by value.
Pickling it again with each instance would be slow and large. Instead both sides know it by a name.
"""

from __future__ import annotations

import copyreg
import functools
import io
import pickle
import struct
import sys
import typing
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, ClassVar

import cloudpickle

from mapfold.kernel import layout_tables
from mapfold.kernel.misuse import type_name
from mapfold.support.errors import MapfoldError, RecordError

_class_by_name: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_name_by_class: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_adopted: list[type] = []
_newly_named: ContextVar[list[type] | None] = ContextVar("newly_named", default=None)
_references: ContextVar[Callable[[Any], Any] | None] = ContextVar("references", default=None)

loads = pickle.loads
CACHED_FUNCTION = type(functools.cache(len))


def name_class(cls: type) -> str:
    """Gives the name that a shipped class goes by. Running the same program again gives the same names."""
    if cls not in _name_by_class:
        name = f"{cls.__module__}.{cls.__qualname__}"
        while name in _class_by_name:
            name += "'"
        _register(name, cls)
        layout_tables.forget_layouts()
    return _name_by_class[cls]


def shipped_name(cls: type) -> str | None:
    """Gives the name of a class that a record holds, or None if it is not shipped. `naming_classes` hears of it."""
    named = _newly_named.get()
    if named is not None and cls not in named and cls.__module__ != "builtins":
        named.append(cls)
        if travels_by_value(cls):
            name_class(cls)
    return _name_by_class.get(cls)


def adopt_classes(classes: dict[str, type]) -> None:
    """Registers a task's shipped classes, and keeps alive those that only the records mention."""
    _adopted[:] = classes.values()
    for name, cls in classes.items():
        _register(name, cls)
    layout_tables.forget_layouts()


def _register(name: str, cls: type) -> None:
    _class_by_name[name] = cls
    _name_by_class[cls] = name


def named_classes() -> list[type]:
    return list(_name_by_class)


def classes_by_name() -> dict[str, type]:
    return dict(_class_by_name)


@contextmanager
def naming_classes() -> Iterator[list[type]]:
    """Pickles every by-value class by name, and lists all the classes met, so that the driver can ship them."""
    classes: list[type] = []
    token, layouts_token = _newly_named.set(classes), layout_tables.for_writing.set({})
    try:
        yield classes
    finally:
        layout_tables.for_writing.reset(layouts_token)
        _newly_named.reset(token)


@contextmanager
def referring_to(reference: Callable[[Any], Any]) -> Iterator[None]:
    """In the block, `dumps` asks `reference` about each instance, and writes any reduction that it gives instead."""
    token = _references.set(reference)
    try:
        yield
    finally:
        _references.reset(token)


def travels_by_value(code: Any) -> bool:
    """Says whether a class, a function or another named object is pickled whole, rather than by its name."""
    if isinstance(code, type | FunctionType):
        is_built_in = isinstance(code, type) and code.__module__ == "builtins"
        return not is_built_in and cloudpickle.Pickler(io.BytesIO()).reducer_override(code) is not NotImplemented
    if code.__module__ in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
        return True
    return not is_at_its_name(code)


def is_at_its_name(code: Any) -> bool:
    """Says whether an object's module and qualified name lead to that object."""
    try:
        name = getattr(code, "__qualname__", None) or code.__name__
        return attrgetter(name)(sys.modules[code.__module__]) is code
    except (AttributeError, KeyError):
        return False


def _reduce_cached_function(function: Any) -> Any:
    """Pickles a cached function without the contents of its cache."""
    if not travels_by_value(function):
        return function.__qualname__
    state = {name: value for name, value in vars(function).items() if name != "cache_parameters"}
    return _cached_function, (function.__wrapped__, function.cache_parameters()), state


def _cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _by_name_or_from(*attributes: str) -> Callable[[Any], Any]:
    def reduce(value: Any) -> Any:
        if not travels_by_value(value):
            return value.__reduce__()
        return type(value), tuple(getattr(value, name) for name in attributes)

    return reduce


def _reduce_method(method: Any) -> Any:
    """Pickles a method, by name if it is a global random generator's, since a copy would repeat its numbers."""
    name = getattr(method, "__name__", "")
    for module in ("random", "numpy.random"):
        if getattr(sys.modules.get(module), "__dict__", {}).get(name) is method:
            return getattr, (sys.modules[module], name)
    usual = cloudpickle.Pickler.dispatch_table.get(type(method))
    return usual(method) if usual else method.__reduce__()


_METHOD_REDUCERS = dict.fromkeys([MethodType, BuiltinMethodType], _reduce_method)
_REDUCERS: dict[type, Callable[[Any], Any]] = {
    CACHED_FUNCTION: _reduce_cached_function,
    functools.cached_property: lambda value: (type(value), (value.func,), {"attrname": value.attrname}),
    struct.Struct: lambda value: (struct.Struct, (value.format,)),
    weakref.WeakKeyDictionary: lambda value: (type(value), (dict(value),)),  # `functools.singledispatch` holds one.
    weakref.WeakValueDictionary: lambda value: (type(value), (dict(value),)),
    typing.NewType: _by_name_or_from("__name__", "__supertype__"),
    typing.ParamSpec: _by_name_or_from("__name__"),
    typing.TypeVarTuple: _by_name_or_from("__name__"),
}
if sys.version_info >= (3, 12):
    _REDUCERS[typing.TypeAliasType] = _by_name_or_from("__name__", "__value__")


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Extends cloudpickle to the standard library's wrappers that it would refuse, or look up in a script by name."""

    dispatch_table: ClassVar = ChainMap(
        _REDUCERS | cloudpickle.Pickler.dispatch_table.maps[0] | _METHOD_REDUCERS, copyreg.dispatch_table
    )


def _named_class(name: str) -> type:
    return _class_by_name[name]


class _ValuePickler(CodePickler):
    def __init__(self) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer, pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            if name := shipped_name(value):
                return _named_class, (name,)
        elif (reference := _references.get()) and (reduction := reference(value)):
            return reduction
        return super().reducer_override(value)


# Making a pickler costs more than most values do. A list, because threads and nested calls each need their own.
_idle_picklers: list[_ValuePickler] = []
_LARGEST_BEFORE_REUSE = 16_384  # A memo never shrinks, and clearing a large one would slow every later value.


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
    if len(pickled) > _LARGEST_BEFORE_REUSE:
        return pickled
    pickler.buffer.seek(0)
    pickler.buffer.truncate()
    pickler.clear_memo()
    pickler.globals_ref.clear()
    _idle_picklers.append(pickler)
    return pickled
