"""Decides which classes have a compact encoding as values, and how a record names them.

An instance is encoded compactly only if that gives back what pickle would, so a class that takes any part in its own
pickling is left to pickle.

Records are merged as opaque bytes across tasks, machines and runs, so each carries a label that needs no table:

    s, shape, 6 bytes       A shipped class, by a digest of its name. Every reader has the job's shipped classes.
    i, shape, module:name   A class that can be imported.
    z, key                  A ZoneInfo.
    d, u, c or f            Decimal, UUID, Counter or defaultdict. The value's tag implies these, so no record has them.

The shape is a 4-byte digest of the class's kind and field names. Fields are written by position, so a reader whose
class has other fields must refuse them.
"""

from __future__ import annotations

import copyreg
import math
import sys
from enum import Enum, EnumType, IntEnum
from functools import reduce
from importlib import import_module
from pickle import PicklingError
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from mapfold.kernel import layout_tables, pickling
from mapfold.kernel.layout_tables import Layout, entry_reference, loaded
from mapfold.support.errors import MapfoldError


class Kind(IntEnum):
    """As in layouts.hpp."""

    PICKLED = 0
    DECIMAL = 1
    UUID = 2  # The detail is SafeUUID.unknown.
    COUNTER = 3
    DEFAULTDICT = 4
    ZONE = 5  # The class ZoneInfo, and each of its cached instances, which is its own detail for a reader.
    REDUCED = 6  # An immutable native type, which is called with the arguments that its `__reduce__` gives.
    ENUM = 7
    NAMED_TUPLE = 8
    DATACLASS = 9
    SLOTTED_DATACLASS = 10
    MODEL = 11  # The detail has the descriptors of `_MODEL_SLOTS`.


_STANDARD = {
    b"d": (Kind.DECIMAL, "_decimal", "Decimal"),
    b"u": (Kind.UUID, "uuid", "UUID"),
    b"c": (Kind.COUNTER, "collections", "Counter"),
    b"f": (Kind.DEFAULTDICT, "collections", "defaultdict"),
}
_SHAPE_SIZE, _NAME_SIZE = 4, 6
_HOOKS = (
    *("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs_ex__", "__getnewargs__"),
    *("__new__", "__getattribute__", "__getattr__", "__class__"),
)
_MODEL_SLOTS = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


def learn_to_write(subject: Any) -> None:
    """Enters a class, or an instance of ZoneInfo, in the table for writing."""
    table = layout_tables.for_writing.get()
    found = _class_entry(subject) if isinstance(subject, type) else _zone_entry(subject)
    table[id(subject)] = Layout(found[0], entry_reference(table, id(subject), subject), *found[1:])


def learn_to_read(label: bytes) -> Layout:
    """Enters what a label stands for in the table for reading."""
    fields: tuple[str, ...] = ()
    if label in _STANDARD:
        kind, module, name = _STANDARD[label]
        subject = getattr(import_module(module), name)
    elif label.startswith(b"z"):
        kind, subject = Kind.ZONE, import_module("zoneinfo").ZoneInfo(label[1:].decode(errors="surrogatepass"))
    else:
        subject = _labelled_class(label)
        kind, fields = _shape(subject)
        if not label.startswith(_shape_digest(kind, fields), 1):
            raise MapfoldError(
                f"the class {subject.__module__}.{subject.__qualname__} had other fields where a record was written; "
                "give every machine the same version of it, and remove work that was kept from another version"
            )
    table = layout_tables.for_reading
    layout = Layout(kind, entry_reference(table, label, subject), label, fields, _detail(subject, kind, fields))
    table[label] = layout
    return layout


def _zone_entry(zone: Any) -> tuple[Any, ...]:
    try:
        _, (key, is_cached) = zone.__reduce__()
    except PicklingError:  # It was read from a file.
        return (Kind.PICKLED,)
    return (Kind.ZONE, b"z" + key.encode(errors="surrogatepass")) if is_cached else (Kind.PICKLED,)


def _class_entry(cls: type) -> tuple[Any, ...]:
    if cls in copyreg.dispatch_table:
        return (Kind.PICKLED,)
    for standard, (kind, module, name) in _STANDARD.items():
        if cls is loaded(module, name):
            return kind, standard, (), _detail(cls, kind, ())
    if cls is loaded("_zoneinfo", "ZoneInfo"):
        return (Kind.ZONE,)
    kind, fields = _shape(cls)
    if _pickles_plainly(cls, kind, fields) and (label := _label(cls, _shape_digest(kind, fields))):
        return kind, label, fields, _detail(cls, kind, fields)
    return (Kind.PICKLED,)


def _shape(cls: Any) -> tuple[Kind, tuple[str, ...]]:
    """A class's kind and fields, which are the same for the original and for a copy that was shipped."""
    if issubclass(cls, Enum):
        return Kind.ENUM, ()
    if issubclass(cls, tuple):
        names = _inherited(cls, "_fields")
        is_named = type(names) is tuple and all(type(name) is str for name in names)
        return (Kind.NAMED_TUPLE, names) if is_named else (Kind.PICKLED, ())
    if loaded("pydantic.main", "BaseModel") in cls.__mro__:
        is_known = _has_only_slots(cls, _MODEL_SLOTS)  # The kernel reads and writes them in place.
        return (Kind.MODEL, tuple(map(sys.intern, cls.model_fields))) if is_known else (Kind.PICKLED, ())
    if _inherited(cls, "__dataclass_fields__") is not None:
        names = tuple(sys.intern(field.name) for field in import_module("dataclasses").fields(cls))
        return Kind.SLOTTED_DATACLASS if _slots(cls) else Kind.DATACLASS, names
    return Kind.REDUCED if cls is loaded("pydantic_core", "TzInfo") else Kind.PICKLED, ()


def _detail(subject: Any, kind: Kind, fields: tuple[str, ...]) -> Any:
    match kind:
        case Kind.UUID:
            return import_module("uuid").SafeUUID.unknown
        case Kind.ZONE:
            return subject
        case Kind.MODEL:
            return tuple(_inherited(subject, name) for name in _MODEL_SLOTS)
    return None


def _pickles_plainly(cls: Any, kind: Kind, fields: tuple[str, ...]) -> bool:
    """Whether pickle would only copy an instance's contents, and run none of the class's own code."""
    if not isinstance(_inherited(cls, "__dict__"), GetSetDescriptorType | None):
        return False
    match kind:
        case Kind.ENUM:
            return _is_plain_enum(cls)
        case Kind.NAMED_TUPLE:
            return _is_plain_named_tuple(cls)
        case Kind.MODEL:
            return not _overridden(cls, loaded("pydantic.main", "BaseModel"))
        case Kind.DATACLASS:
            has_setter = any(hasattr(type(_inherited(cls, name)), "__set__") for name in fields)
            return not has_setter and not _overridden(cls, object)
        case Kind.SLOTTED_DATACLASS:
            return _is_plain_slotted_dataclass(cls, fields)
    return kind == Kind.REDUCED


def _is_plain_enum(cls: Any) -> bool:
    if type(cls).__call__ is not EnumType.__call__ or _inherited(cls, "_value_") is not None:
        return False
    if _overridden(cls, Enum) - {"__new__", "__getnewargs__", "__getattribute__"}:  # A mixed-in type has these.
        return False
    return all(_is_found_by_value(cls, member) for member in cls.__members__.values())


def _is_found_by_value(cls: Any, member: Any) -> bool:
    """Some versions of pickle find a member by its name, and so can load one whose value does not lead to it."""
    value = member._value_
    try:
        return cls._value2member_map_.get(value) is member and not (type(value) is float and math.isnan(value))
    except TypeError:  # The class searches for an unhashable value.
        return True


def _is_plain_named_tuple(cls: Any) -> bool:
    if _overridden(cls, tuple) != {"__new__", "__getnewargs__"} or cls.__iter__ is not tuple.__iter__:
        return False
    # The generated methods are told by their code, since a shipped class has copies of them.
    new, arguments = (getattr(method, "__code__", None) for method in (cls.__new__, cls.__getnewargs__))
    if new is None or arguments is None or arguments.co_qualname != "namedtuple.<locals>.__getnewargs__":
        return False
    return bool(new.co_name == "<lambda>" and new.co_names == ("_tuple_new",) and new.co_varnames[1:] == cls._fields)


def _is_plain_slotted_dataclass(cls: Any, fields: tuple[str, ...]) -> bool:
    if not _has_only_slots(cls, fields):
        return False
    if not (overridden := _overridden(cls, object)):
        return bool(cls.__setattr__ is object.__setattr__)  # Pickle sets slots through it.
    return overridden == {"__getstate__", "__setstate__"} and all(
        _inherited(cls, f"__{name}__") is loaded("dataclasses", f"_dataclass_{name}")  # Those of a frozen class.
        for name in ("getstate", "setstate")
    )


def _overridden(cls: type, base: type) -> set[str]:
    return {name for name in _HOOKS if _inherited(cls, name) is not _inherited(base, name)}


def _inherited(cls: type, name: str) -> Any:
    """A class's attribute as it is stored, or None. No descriptor or metaclass is asked."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def _has_only_slots(cls: type, names: tuple[str, ...]) -> bool:
    return _slots(cls) == set(names) and all(isinstance(_inherited(cls, name), MemberDescriptorType) for name in names)


def _slots(cls: type) -> set[str]:
    declared = (vars(base).get("__slots__", ()) for base in cls.__mro__)
    names = {name for slots in declared for name in ([slots] if isinstance(slots, str) else slots)}
    return names - {"__dict__", "__weakref__"}


def _label(cls: type, shape: bytes) -> bytes | None:
    """None for a class that another process can get only by value, such as one that a task made."""
    if name := pickling.shipped_name(cls):
        return b"s" + shape + _digest(name, _NAME_SIZE)
    if pickling.travels_by_value(cls) or not pickling.is_at_its_name(cls):
        return None
    return b"i" + shape + f"{cls.__module__}:{cls.__qualname__}".encode(errors="surrogatepass")


def _labelled_class(label: bytes) -> Any:
    name = label[1 + _SHAPE_SIZE :]
    if label.startswith(b"i"):
        module, _, path = name.decode(errors="surrogatepass").partition(":")
        return reduce(getattr, path.split("."), import_module(module))
    found = {known: cls for known, cls in pickling.classes_by_name().items() if _digest(known, _NAME_SIZE) == name}
    if len(found) > 1:
        raise MapfoldError(f"records cannot tell the classes {' and '.join(sorted(found))} apart; rename one of them")
    if not found:
        raise MapfoldError("a record is of a class that this job does not have; define the class in a module")
    return found.popitem()[1]


def _shape_digest(kind: Kind, fields: tuple[str, ...]) -> bytes:
    return _digest(" ".join([kind.name, *fields]), _SHAPE_SIZE)


def _digest(text: str, size: int) -> bytes:
    from hashlib import blake2b

    return blake2b(text.encode(errors="surrogatepass"), digest_size=size).digest()
