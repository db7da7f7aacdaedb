# cython: language_level=3, auto_pickle=False
"""Lets the usual values past inference.py and converter.py, which hold the rules and see whatever is in doubt."""

cimport cython
from cpython.datetime cimport datetime_tzinfo, import_datetime
from cpython.dict cimport PyDict_GetItemWithError
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject

import datetime as dt
from decimal import Decimal

from mapfold.formats.schema.types import FLOAT_INTEGERS, INT64, MAX_DEPTH
from mapfold.formats.schema.values import KINDS, decimal_digits, fields_of

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object)

import_datetime()

cdef object DATETIME = dt.datetime, UTC = dt.UTC, DECIMAL = Decimal
cdef dict TYPES = {kind: python_type for python_type, kind in KINDS.items()}


cdef struct Bounds:
    long long least, greatest


cdef Bounds bounds_of(integers) except *:
    """The 64-bit part of a range."""
    return Bounds(max(integers.start, INT64.start), min(integers.stop, INT64.stop) - 1)


cdef inline bint is_within(number, Bounds bounds) except -1:
    cdef int overflow
    cdef long long value = PyLong_AsLongLongAndOverflow(number, &overflow)
    return not overflow and bounds.least <= value <= bounds.greatest


cdef inline bint is_unicode(str text) noexcept:
    cdef Py_UCS4 character
    if not PyUnicode_IS_ASCII(text):
        for character in text:
            if 0xD800 <= <unsigned int>character <= 0xDFFF:
                return False
    return True


@cython.final
cdef class Screen:
    cdef readonly object column
    cdef object python_type
    cdef Bounds integers
    cdef bint is_fixed
    cdef int depth
    cdef list numbered  # The children for the latest length of tuple.
    cdef dict children  # Made on first use, since a wide type may be replaced before most of them are needed.

    def __init__(self, column, int depth=0):
        self.column, self.depth, self.children = column, depth, {}
        self.is_fixed = column.settled and not column.children
        self.python_type = TYPES.get(column.kind) if column.kind != "time" and depth <= MAX_DEPTH else None
        integers = FLOAT_INTEGERS if column.kind == "float" else range(0)
        if column.kind in ("int", "decimal") and column.whole_digits > 0:
            limit = 10**column.whole_digits
            integers = range(max(1 - limit, column.integers.start), min(limit, column.integers.stop))
        self.integers = bounds_of(integers)

    cpdef bint holds(self, value) except -1:
        if value is None or self.is_fixed:
            return True
        if type(value) is int:
            return is_within(value, self.integers)
        if type(value) is not self.python_type:
            return False
        if type(value) is str:
            return is_unicode(value)
        if type(value) is dict:
            return self.holds_fields(value)
        if type(value) is list:
            return self.holds_items(value)
        if self.python_type is DATETIME:
            return self.column.aware is (<object>datetime_tzinfo(value) is UTC or value.utcoffset() is not None)
        if self.python_type is DECIMAL:
            return value.is_finite() and self.holds_digits(decimal_digits(value, ""))
        return True

    cdef bint holds_fields(self, dict fields) except -1:
        cdef Screen child
        for name, value in fields.items():
            child = self.child(name) if type(name) is str else None
            if child is None or not child.holds(value):
                return False
        return True

    def holds_numbered(self, tuple fields not None):
        cdef Screen child
        cdef Py_ssize_t place
        if self.numbered is None or len(self.numbered) != len(fields):
            self.numbered = [self.child(name) for name in fields_of(fields)]
        for place in range(len(fields)):
            child = self.numbered[place]
            if child is None or not child.holds(fields[place]):
                return False
        return self.python_type is dict and len(fields) > 0

    cdef bint holds_items(self, list items) except -1:
        cdef Screen child = self.child("item")
        for item in items:
            if not child.holds(item):
                return False
        return True

    cdef bint holds_digits(self, tuple digits) except -1:
        return digits[0] <= self.column.whole_digits and digits[1] <= self.column.scale

    cdef Screen child(self, name):
        child = self.children.get(name)
        if child is None and name in self.column.children:
            child = self.children[name] = Screen(self.column.children[name], self.depth + 1)
        return child


@cython.final
cdef class Shortcut:
    cdef object python_type, convert
    cdef Bounds integers
    cdef bint nullable

    def __init__(self, column, convert):
        is_plain = column.kind in ("str", "int", "bool", "date", "uuid") or (column.kind, column.bits) == ("float", 64)
        self.python_type = TYPES[column.kind] if is_plain else None
        self.integers, self.nullable, self.convert = bounds_of(column.integers), column.nullable, convert

    def __call__(self, value):
        return self.apply(value)

    cdef inline object apply(self, value):
        if type(value) is self.python_type:
            if is_within(value, self.integers) if type(value) is int else type(value) is not str or is_unicode(value):
                return value
        elif value is None and self.nullable:
            return None
        return self.convert(value)


def convert_fields(dict converters not None, fields):
    cdef Py_ssize_t found = 0
    cdef PyObject* field
    cdef list values = []
    for name in converters:
        field = PyDict_GetItemWithError(fields, name)
        found += field != NULL
        values.append(<object>field if field else None)
    return None if found < len(fields) else converted(converters, values)


def convert_in_order(dict converters not None, tuple fields not None):
    return converted(converters, list(fields))


cdef tuple converted(dict converters, list values):
    cdef Py_ssize_t place = 0
    for convert in converters.values():
        value = values[place]
        values[place] = (<Shortcut>convert).apply(value) if type(convert) is Shortcut else convert(value)
        place += 1
    return tuple(values)
