# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""Lines of JSON as rows that are lent to compiled code. See native.pyi."""

cimport cython

from mapfold.kernel.headers cimport Heap, Value, import_datetime
from mapfold.kernel.native cimport LentBatch


cdef extern from "rows.hpp" namespace "mapfold::json":
    cdef cppclass Scanner:
        Scanner(size_t) except +

    cdef cppclass ParsedLines:
        Heap heap
        void reserve(size_t) except +
        bint add(Scanner&, Value) except +
        bint add_text(Scanner&, object) except +
        Value lend(Scanner&, size_t, Heap&) except +
        object boxed(Scanner&, size_t) except +

    bint set_default(Heap&, Value, object, object) except +


import_datetime()


@cython.final
cdef class LineParser:
    cdef Scanner* scanner
    cdef tuple defaults

    def __cinit__(self, size_t most_levels, defaults=()):
        self.scanner = new Scanner(most_levels)
        self.defaults = tuple(defaults)

    def __dealloc__(self):
        del self.scanner

    def parse(self, lines):
        cdef Parsed parsed = Parsed.__new__(Parsed)
        cdef LentBatch lent = lines if isinstance(lines, LentBatch) else None
        cdef Py_ssize_t place, count = len(lines)
        cdef Value line
        cdef bint is_parsed
        parsed.parser, parsed.lines = self, lines
        parsed.values.reserve(count)
        declined = []
        for place in range(count):
            if lent is not None and lent.unboxed_record(place, &parsed.values.heap, &line):
                is_parsed = parsed.values.add(self.scanner[0], line)
            else:
                is_parsed = parsed.values.add_text(self.scanner[0], lines[place])
            if not is_parsed:
                declined.append(place)
        return rows_within(parsed, 0, count), declined

    cpdef add_defaults(self, record):
        if self.defaults and type(record) is dict:
            for name, text in self.defaults:
                (<dict>record).setdefault(name, text)
        return record


@cython.final
@cython.no_gc
cdef class Parsed:
    cdef ParsedLines values
    cdef LineParser parser  # The values point into these two.
    cdef object lines


@cython.final
cdef class Rows(LentBatch):
    cdef Parsed parsed
    cdef Py_ssize_t first

    cdef object record(self, Py_ssize_t place):
        cdef LineParser parser = self.parsed.parser
        return parser.add_defaults(self.parsed.values.boxed(parser.scanner[0], self.first + place))

    cdef bint unboxed_record(self, Py_ssize_t place, Heap* heap, Value* record) except -1:
        record[0] = self.parsed.values.lend(self.parsed.parser.scanner[0], self.first + place, heap[0])
        for name, text in self.parsed.parser.defaults:
            if not set_default(heap[0], record[0], name, text):
                return False
        return record.head != 0

    def part(self, size_t start, size_t count):
        return rows_within(self.parsed, self.first + start, count)


cdef Rows rows_within(Parsed parsed, size_t first, size_t count):
    cdef Rows rows = Rows.__new__(Rows)
    rows.parsed, rows.first, rows.count = parsed, first, count
    return rows
