"""Hadoop's Writable classes as Python values. Bytes that do not fit their class are a ValueError."""

from __future__ import annotations

import numbers
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from mapfold.formats.hadoop.native import SCALAR_WRITABLES, ScalarWriter, read_scalar, read_scalars
from mapfold.kernel.plain_values import built_in, named_fields
from mapfold.support.errors import UsageError

PACKAGE = "org.apache.hadoop.io."
MAX_DEPTH = 50


class Writable(ABC):
    def __init__(self, name: str) -> None:
        self.name = name  # As a schema spells it.
        self.java_class = PACKAGE + name

    def __reduce__(self) -> tuple[Any, ...]:
        return writable_named, (self.name,)

    @abstractmethod
    def take(self, data: bytes, offset: int, depth: int = 0) -> tuple[Any, int]:
        """The value, and the offset after it."""

    @abstractmethod
    def write(self, value: Any) -> bytes:
        """Serializes a value. Raises TypeError, ValueError or OverflowError for one that the class cannot hold."""

    def read(self, column: Sequence[bytes]) -> list[Any]:
        values = []
        for data in column:
            value, end = self.take(data, 0)
            if end != len(data):
                raise ValueError("bytes are left over")
            values.append(value)
        return values


class Unsupported(ValueError):
    """The bytes may well be right, but they do not say enough to be read."""


class Scalar(Writable):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.kind = SCALAR_WRITABLES.index(name)
        self._writer = ScalarWriter(self.kind)

    def take(self, data: bytes, offset: int, depth: int = 0) -> tuple[Any, int]:
        return read_scalar(self.kind, data, offset)

    def write(self, value: Any) -> bytes:
        try:
            return self._writer(value)
        except TypeError:
            return self._writer(built_in(value))

    def read(self, column: Sequence[bytes]) -> list[Any]:
        return read_scalars(self.kind, column)


INT, LONG, VLONG, TEXT = map(Scalar, ("IntWritable", "LongWritable", "VLongWritable", "Text"))


def _take_bytes(data: bytes, offset: int, size: int) -> tuple[bytes, int]:
    if offset + size > len(data):
        raise ValueError("a length does not fit the data")
    return data[offset : offset + size], offset + size


def _take_count(data: bytes, offset: int) -> tuple[int, int]:
    count, offset = INT.take(data, offset)
    if not 0 <= count <= len(data) - offset:
        raise ValueError("a count does not fit the data")
    return count, offset


class Opaque(Writable):
    """A class that mapfold does not know. Its values are their serialized bytes."""

    def __init__(self, name: str) -> None:
        self.name = self.java_class = name

    def take(self, data: bytes, offset: int, depth: int = 0) -> tuple[Any, int]:
        raise Unsupported(f"{self.name} cannot be decoded")

    def write(self, value: Any) -> bytes:
        return bytes(memoryview(value))


class _MD5Hash(Writable):
    def take(self, data: bytes, offset: int, depth: int = 0) -> tuple[Any, int]:
        return _take_bytes(data, offset, 16)

    def write(self, value: Any) -> bytes:
        if len(digest := bytes(memoryview(value))) != 16:
            raise ValueError("it is not 16 bytes")
        return digest


class _UTF8(Writable):
    """Hadoop's old short string, in which each UTF-16 unit is encoded by itself."""

    def take(self, data: bytes, offset: int, depth: int = 0) -> tuple[Any, int]:
        size, offset = _take_bytes(data, offset, 2)
        encoded, offset = _take_bytes(data, offset, int.from_bytes(size))
        return encoded.decode("utf-8", "surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16"), offset

    def write(self, value: Any) -> bytes:
        wide = str.encode(value, "utf-16-be")
        units = "".join(chr(int.from_bytes(wide[at : at + 2])) for at in range(0, len(wide), 2))
        encoded = units.encode("utf-8", "surrogatepass")
        return len(encoded).to_bytes(2) + encoded


_SHORT_STRING = _UTF8("UTF8")


class WritableArray(Writable):
    """An ArrayWritable. A file does not record the class of the elements, so the schema does."""

    def __init__(self, name: str, java_class: str, element: Writable) -> None:
        self.name, self.java_class, self.element = name, java_class, element

    def take(self, data: bytes, offset: int, depth: int = 0) -> tuple[Any, int]:
        count, offset = _take_count(data, offset)
        values = []
        for _ in range(count):
            value, offset = self.element.take(data, offset, depth + 1)
            values.append(value)
        return values, offset

    def write(self, value: Any) -> bytes:
        if isinstance(value, str | bytes | Mapping):
            raise TypeError
        return INT.write(len(value)) + b"".join(map(self.element.write, value))


class _PrimitiveArray(Writable):
    _ELEMENTS = ("boolean", "byte", "short", "int", "long", "float", "double")

    def take(self, data: bytes, offset: int, depth: int = 0) -> tuple[Any, int]:
        element, offset = _SHORT_STRING.take(data, offset)
        if element not in self._ELEMENTS:
            raise Unsupported(f"an array of {element!r} cannot be decoded")
        return writable_named(f"ArrayWritable[{element.title()}Writable]").take(data, offset)

    def write(self, value: Any) -> bytes:
        if isinstance(value, bytes | Mapping):
            raise TypeError
        found = {infer(item) for item in value} or {"LongWritable"}
        if "DoubleWritable" in found:
            found.discard("LongWritable")
        element = found.pop()
        name = (element or "").removesuffix("Writable").lower()
        if found or name not in self._ELEMENTS:
            raise ValueError("its items must be all numbers or all booleans, unlike those of an ArrayWritable[Text]")
        return _SHORT_STRING.write(name) + writable_named(f"ArrayWritable[{element}]").write(value)


_NUMBERED = (
    "ArrayWritable BooleanWritable BytesWritable FloatWritable IntWritable LongWritable MapWritable MD5Hash "
    "NullWritable ObjectWritable SortedMapWritable Text TwoDArrayWritable VIntWritable VLongWritable"
)
_CLASS_BY_ID = dict(enumerate(_NUMBERED.split(), 0x81))
_ID_BY_CLASS = {name: number for number, name in _CLASS_BY_ID.items()}


class _Map(Writable):
    """A MapWritable. Each key and value follows the id of its class. Classes without a fixed id are listed first."""

    def take(self, data: bytes, offset: int, depth: int = 0) -> tuple[Any, int]:
        if depth >= MAX_DEPTH:
            raise Unsupported(f"maps are nested more than {MAX_DEPTH} deep")
        classes = _CLASS_BY_ID.copy()
        (extras,), offset = _take_bytes(data, offset, 1)
        for _ in range(extras):
            (number,), offset = _take_bytes(data, offset, 1)
            classes[number], offset = _SHORT_STRING.take(data, offset)
        count, offset = _take_count(data, offset)
        items = []
        for _ in range(2 * count):
            (number,), offset = _take_bytes(data, offset, 1)
            if number not in classes:
                raise ValueError("a map's entry has no class")
            item, offset = writable_of_class(classes[number]).take(data, offset, depth + 1)
            items.append(item)
        try:
            entries = dict(zip(items[::2], items[1::2], strict=True))
        except TypeError:
            raise Unsupported("a map has a map or an array as a key") from None
        if len(entries) < count:
            raise Unsupported("a map has keys of different classes that are equal in Python")
        return entries, offset

    def write(self, value: Any, depth: int = 0) -> bytes:
        if (value := named_fields(built_in(value))) is None:
            raise TypeError
        if depth >= MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        extras: dict[str, int] = {}
        parts = [INT.write(len(value))]
        for key in sorted(value) if self.name == "SortedMapWritable" else value:
            for item in (key, value[key]):
                if (name := infer(item)) is None:
                    raise ValueError(f"it holds a {type(item).__name__}")
                kind = writable_named(name)
                number = _ID_BY_CLASS.get(name) or extras.setdefault(kind.java_class, len(extras) + 1)
                parts += [bytes([number]), kind.write(item, depth + 1) if isinstance(kind, _Map) else kind.write(item)]
        table = [bytes([number]) + _SHORT_STRING.write(name) for name, number in extras.items()]
        return b"".join([bytes([len(table)]), *table, *parts])


_KNOWN = {
    writable.name: writable
    for writable in (
        *map(Scalar, SCALAR_WRITABLES),
        _MD5Hash("MD5Hash"),
        _SHORT_STRING,
        _Map("MapWritable"),
        _Map("SortedMapWritable"),
        _PrimitiveArray("ArrayPrimitiveWritable"),
    )
}
_INFERRED: dict[Any, str] = {
    type(None): "NullWritable",
    bool: "BooleanWritable",
    str: "Text",
    bytes | bytearray: "BytesWritable",
    numbers.Integral: "LongWritable",
    numbers.Real: "DoubleWritable",
    Mapping: "MapWritable",
    list | tuple: "ArrayPrimitiveWritable",
}


def infer(value: Any) -> str | None:
    return infer_from_type(type(value)) or infer_from_type(type(built_in(value)))  # type: ignore[arg-type]


@cache
def infer_from_type(kind: type) -> str | None:
    if (kind.__module__, kind.__name__.rstrip("_")) == ("numpy", "bool"):
        return "BooleanWritable"
    return next((name for base, name in _INFERRED.items() if issubclass(kind, base)), None)


def writable_of_class(java_class: str) -> Writable:
    """The Writable for a Java class that a file names."""
    return _KNOWN.get(java_class.removeprefix(PACKAGE)) or Opaque(java_class)


def writable_named(name: str) -> Writable:
    """The Writable that a user names: `Text`, any class in full, or `ArrayWritable[Text]` or a subclass of it."""
    if array := re.fullmatch(r"([\w.$]+)\[(.+)\]", name):
        java_class = PACKAGE + array[1] if array[1] == "ArrayWritable" else array[1]
        return WritableArray(name, java_class, writable_named(array[2]))
    if name not in _KNOWN and not re.fullmatch(r"[\w$]+(\.[\w$]+)+", name):
        raise UsageError(
            f"there is no Writable called {name!r}; choose from {', '.join(_KNOWN)} and ArrayWritable[ELEMENT], "
            "or give the full name of a Java class"
        )
    return writable_of_class(name)


def parse_schema(schema: Any) -> tuple[Writable | None, Writable | None]:
    """Parses a pair of Writables' names, or "key,value". A name that is None or empty is left open."""
    names = (None, None) if schema is None else schema.split(",") if isinstance(schema, str) else schema
    if not (isinstance(names, tuple | list) and len(names) == 2 and all(isinstance(n, str | None) for n in names)):
        raise UsageError(f"the schema must name two Writables, such as ('Text', 'IntWritable'), not {schema!r}")
    key, value = (writable_named(name.strip()) if name else None for name in names)
    return key, value
