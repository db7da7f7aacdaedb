# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False, always_allow_keywords=False
# cython: optimize.unpack_method_calls=False
"""Reads and writes the framing of Hadoop's SequenceFile, and the Writables that hold one value.

The bytes come from users' files, so every length is checked against what is there. Damage is a ValueError.
"""

cimport cython
from cpython.bytes cimport PyBytes_GET_SIZE
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy
from libcpp.vector cimport vector

from mapfold.kernel.headers cimport Buffer, Heap, Span, Value, kBytesKind, kTextKind
from mapfold.kernel.native cimport LentBatch, bytes_of, to_bytes

from operator import index as as_index

cdef extern from "Python.h":
    object PyUnicode_DecodeUTF8(const char*, Py_ssize_t, const char*)
    const char* PyUnicode_AsUTF8AndSize(object, Py_ssize_t*) except NULL

cdef extern from "mapfold/kernel/heap.hpp" namespace "mapfold::vm":
    const size_t kLongest
    Value none()
    Value boolean(bint)
    Value integer(int64_t)
    Value real(double)

cdef extern from "mapfold/kernel/utf8_validation.hpp" namespace "mapfold::utf8":
    cdef enum Verdict:
        kInvalid, kAscii

    Verdict check_utf8 "mapfold::utf8::check"(Span)

cdef enum:
    SYNC_POINT_SIZE = 20

# In the order of SCALAR_WRITABLES.
cdef enum:
    W_NULL, W_BOOLEAN, W_BYTE, W_SHORT, W_INT, W_LONG, W_VINT, W_VLONG, W_FLOAT, W_DOUBLE, W_TEXT, W_BYTES

SCALAR_WRITABLES = (
    "NullWritable", "BooleanWritable", "ByteWritable", "ShortWritable", "IntWritable", "LongWritable",
    "VIntWritable", "VLongWritable", "FloatWritable", "DoubleWritable", "Text", "BytesWritable",
)


cdef struct Cursor:
    const uint8_t* at
    const uint8_t* end


cdef inline Cursor cursor_at(bytes data, size_t offset) noexcept:
    cdef size_t size = PyBytes_GET_SIZE(data)
    return Cursor(bytes_of(data) + min(offset, size), bytes_of(data) + size)


cdef inline const uint8_t* take_span(Cursor* cursor, int64_t size) except NULL:
    if size < 0 or size > cursor.end - cursor.at:
        raise ValueError("a length does not fit the data")
    cursor.at += size
    return cursor.at - size


cdef inline uint64_t big_endian(const uint8_t* at, int size) noexcept:
    cdef uint64_t value = 0
    cdef int index
    for index in range(size):
        value = value << 8 | at[index]
    return value


cdef inline int64_t take_vlong(Cursor* cursor) except? -1:
    cdef int first = <int8_t>take_span(cursor, 1)[0]
    if first >= -112:
        return first
    cdef int size = -120 - first if first < -120 else -112 - first
    cdef uint64_t magnitude = big_endian(take_span(cursor, size), size)
    return <int64_t>(~magnitude if first < -120 else magnitude)


cdef inline int put_big_endian(Buffer* out, uint64_t value, int size) except -1:
    while size:
        size -= 1
        out.push(<uint8_t>(value >> 8 * size))
    return 0


cdef inline int put_vlong(Buffer* out, int64_t value) except -1:
    if -112 <= value <= 127:
        return put_big_endian(out, value, 1)
    cdef uint64_t magnitude = ~value if value < 0 else value
    cdef int size = 1
    while size < 8 and magnitude >> 8 * size:
        size += 1
    out.push(<uint8_t>((-120 if value < 0 else -112) - size))
    return put_big_endian(out, magnitude, size)


cdef struct Scalar:
    int64_t integer  # For text, whether it is known to be ASCII.
    double real
    Span span


cdef inline int take_scalar(int kind, Cursor* cursor, Scalar* scalar) except -1:
    cdef int64_t size
    cdef uint32_t narrow_bits
    cdef uint64_t wide_bits
    cdef float narrow
    if kind == W_TEXT or kind == W_BYTES:
        size = take_vlong(cursor) if kind == W_TEXT else <int64_t>big_endian(take_span(cursor, 4), 4)
        scalar.span, scalar.integer = Span(take_span(cursor, size), size), False
    elif kind == W_LONG:
        scalar.integer = <int64_t>big_endian(take_span(cursor, 8), 8)
    elif kind == W_INT:
        scalar.integer = <int32_t>big_endian(take_span(cursor, 4), 4)
    elif kind == W_SHORT:
        scalar.integer = <int16_t>big_endian(take_span(cursor, 2), 2)
    elif kind == W_BYTE or kind == W_BOOLEAN:
        scalar.integer = <int8_t>take_span(cursor, 1)[0]
    elif kind == W_VINT or kind == W_VLONG:
        scalar.integer = take_vlong(cursor)
    elif kind == W_DOUBLE:
        wide_bits = big_endian(take_span(cursor, 8), 8)
        memcpy(&scalar.real, &wide_bits, 8)
    elif kind == W_FLOAT:
        narrow_bits = big_endian(take_span(cursor, 4), 4)
        memcpy(&narrow, &narrow_bits, 4)
        scalar.real = narrow
    return 0


cdef inline int take_whole(int kind, Span serialized, Scalar* scalar) except -1:
    cdef Cursor cursor = Cursor(serialized.data, serialized.data + serialized.size)
    take_scalar(kind, &cursor, scalar)
    if cursor.at != cursor.end:
        raise ValueError("bytes are left over")
    return 0


cdef object object_of(int kind, const Scalar* scalar):
    if kind == W_TEXT:
        return PyUnicode_DecodeUTF8(<const char*>scalar.span.data, scalar.span.size, NULL)
    if kind == W_BYTES:
        return to_bytes(scalar.span.data, scalar.span.size)
    if kind == W_DOUBLE or kind == W_FLOAT:
        return scalar.real
    if kind == W_BOOLEAN:
        return scalar.integer != 0
    return None if kind == W_NULL else scalar.integer


cdef inline Value unboxed(int kind, const Scalar* scalar, Heap* heap) except *:
    """Absent for a NaN."""
    if kind == W_TEXT or kind == W_BYTES:
        return heap.copy(kTextKind if kind == W_TEXT else kBytesKind, scalar.span, scalar.integer)
    if kind == W_DOUBLE or kind == W_FLOAT:
        return real(scalar.real)
    if kind == W_BOOLEAN:
        return boolean(scalar.integer != 0)
    return none() if kind == W_NULL else integer(scalar.integer)


def read_scalar(int kind, bytes data not None, size_t offset):
    cdef Cursor cursor = cursor_at(data, offset)
    cdef Scalar scalar
    take_scalar(kind, &cursor, &scalar)
    return object_of(kind, &scalar), cursor.at - bytes_of(data)


def read_scalars(int kind, column):
    cdef Serialized serialized = as_serialized(column)
    cdef list values = []
    cdef Scalar scalar
    for span in serialized.spans:
        take_whole(kind, span, &scalar)
        values.append(object_of(kind, &scalar))
    return values


@cython.final
cdef class Serialized(LentBatch):
    """Serialized keys or values, which stay within the bytes that were read."""

    cdef object owner
    cdef vector[Span] spans

    cdef int add(self, const uint8_t* data, size_t size) except -1:
        self.spans.push_back(Span(data, size))
        self.count += 1
        return 0

    cdef object record(self, Py_ssize_t place):
        return to_bytes(self.spans[place].data, self.spans[place].size)

    def part(self, size_t start, size_t count):
        cdef Serialized some = serialized_in(self.owner)
        cdef size_t place
        for place in range(start, start + count):
            some.add(self.spans[place].data, self.spans[place].size)
        return some


cdef Serialized serialized_in(owner):
    cdef Serialized column = Serialized.__new__(Serialized)
    column.owner = owner
    return column


cdef Serialized as_serialized(column):
    if type(column) is Serialized:
        return column
    cdef Serialized made = serialized_in(tuple(column))
    for data in made.owner:
        made.add(bytes_of(<bytes?>data), len(data))
    return made


@cython.final
cdef class ScalarPairs(LentBatch):
    cdef tuple owners
    cdef int key_kind, value_kind
    cdef vector[Scalar] keys, values

    cdef object record(self, Py_ssize_t place):
        return object_of(self.key_kind, &self.keys[place]), object_of(self.value_kind, &self.values[place])

    cdef bint unboxed_record(self, Py_ssize_t place, Heap* heap, Value* record) except -1:
        cdef Value key = unboxed(self.key_kind, &self.keys[place], heap)
        cdef Value value = unboxed(self.value_kind, &self.values[place], heap)
        if key.head and value.head:
            record[0] = heap.tuple(key, value)
        return key.head != 0 and value.head != 0

    def part(self, size_t start, size_t count):
        return [self.record(place) for place in range(start, start + count)]


cdef bint take_all(int kind, Serialized column, vector[Scalar]& scalars) except -1:
    cdef Scalar scalar = Scalar(0, 0, Span(NULL, 0))
    cdef Verdict verdict
    scalars.reserve(column.count)
    for span in column.spans:
        take_whole(kind, span, &scalar)
        if scalar.span.size >= kLongest:
            return False
        if kind == W_TEXT:
            verdict = check_utf8(scalar.span)
            if verdict == kInvalid:
                return False
            scalar.integer = verdict == kAscii
        scalars.push_back(scalar)
    return True


def scalar_pairs(int key_kind, keys, int value_kind, values):
    cdef ScalarPairs pairs = ScalarPairs.__new__(ScalarPairs)
    pairs.owners = keys, values = as_serialized(keys), as_serialized(values)
    pairs.key_kind, pairs.value_kind, pairs.count = key_kind, value_kind, min(len(keys), len(values))
    try:
        return pairs if take_all(key_kind, keys, pairs.keys) and take_all(value_kind, values, pairs.values) else None
    except ValueError:
        return None


@cython.final
cdef class ScalarWriter:
    cdef int kind
    cdef Buffer out

    def __init__(self, int kind):
        self.kind = kind

    def __call__(self, value):
        self.out.size = 0
        self.put(value)
        return to_bytes(self.out.data, self.out.size)

    cdef int put(self, value) except -1:
        cdef Py_ssize_t size
        cdef const char* text
        cdef uint32_t narrow_bits
        cdef uint64_t wide_bits
        cdef float narrow
        cdef double wide
        cdef int kind = self.kind
        if kind == W_TEXT:
            text = PyUnicode_AsUTF8AndSize(value, &size)
            put_vlong(&self.out, size)
            self.out.append(text, size)
        elif kind == W_BYTES:
            data = value if type(value) is bytes else bytes(memoryview(value))
            put_big_endian(&self.out, len(data), 4)
            self.out.append(bytes_of(data), len(data))
        elif kind == W_LONG:
            put_big_endian(&self.out, <int64_t>as_index(value), 8)
        elif kind == W_INT:
            put_big_endian(&self.out, <int32_t>as_index(value), 4)
        elif kind == W_SHORT:
            put_big_endian(&self.out, <int16_t>as_index(value), 2)
        elif kind == W_BYTE:
            put_big_endian(&self.out, <int8_t>as_index(value), 1)
        elif kind == W_VINT:
            put_vlong(&self.out, <int32_t>as_index(value))
        elif kind == W_VLONG:
            put_vlong(&self.out, <int64_t>as_index(value))
        elif kind == W_DOUBLE:
            wide = value
            if wide == wide and float(wide) != value:
                raise OverflowError("it would lose digits")
            memcpy(&wide_bits, &wide, 8)
            put_big_endian(&self.out, wide_bits, 8)
        elif kind == W_FLOAT:
            wide = value
            narrow = <float>wide
            if narrow - narrow != 0 and wide - wide == 0:
                raise OverflowError("it is too large")
            memcpy(&narrow_bits, &narrow, 4)
            put_big_endian(&self.out, narrow_bits, 4)
        elif kind == W_BOOLEAN and value in (False, True):
            self.out.push(1 if value else 0)
        elif kind != W_NULL or value is not None:
            raise TypeError
        return 0


def cut_records(bytes data not None, bytes sync_point not None, int64_t stop):
    cdef Cursor cursor = cursor_at(data, 0)
    cdef Serialized keys = serialized_in(data), values = serialized_in(data)
    cdef int64_t needed, size, key_size
    while True:
        needed = 8
        if cursor.end - cursor.at < needed:
            break
        size = <int32_t>big_endian(cursor.at, 4)
        key_size = <int32_t>big_endian(cursor.at + 4, 4)
        if size == -1:
            needed = 0 if cursor.at - bytes_of(data) >= stop else SYNC_POINT_SIZE
        else:
            needed = 8 + size if 0 <= key_size <= size else -1
        if needed <= 0 or cursor.end - cursor.at < needed:
            break
        if size != -1:
            keys.add(cursor.at + 8, key_size)
            values.add(cursor.at + 8 + key_size, size - key_size)
        elif len(sync_point) != SYNC_POINT_SIZE or memcmp(cursor.at, bytes_of(sync_point), SYNC_POINT_SIZE):
            needed = -1
            break
        cursor.at += needed
    return keys, values, cursor.at - bytes_of(data), needed


@cython.final
cdef class BlockColumn:
    cdef bytes lengths, contents
    cdef Cursor next_length, next_content

    def __cinit__(self, bytes lengths not None, bytes contents not None):
        self.lengths, self.contents = lengths, contents
        self.next_length, self.next_content = cursor_at(lengths, 0), cursor_at(contents, 0)

    def take(self, size_t count):
        cdef Serialized column = serialized_in(self.contents)
        cdef int64_t size
        cdef size_t index
        for index in range(count):
            size = take_vlong(&self.next_length)
            column.add(take_span(&self.next_content, size), size)
        return column

    def is_used_up(self):
        return self.next_length.at == self.next_length.end and self.next_content.at == self.next_content.end


@cython.final
cdef class RecordBuffer:
    cdef Buffer sections[4]
    cdef bint in_columns
    cdef readonly size_t count, size

    def __init__(self, bint in_columns):
        self.in_columns = in_columns

    def fill(self, list rows not None, size_t start, size_t full_size):
        cdef bytes key, value
        while start < <size_t>len(rows) and self.size < full_size:
            key, value = rows[start]
            if self.in_columns:
                put_vlong(&self.sections[0], len(key))
                put_vlong(&self.sections[2], len(value))
            else:
                put_big_endian(&self.sections[1], len(key) + len(value), 4)
                put_big_endian(&self.sections[1], len(key), 4)
            self.sections[1].append(bytes_of(key), len(key))
            self.sections[3 if self.in_columns else 1].append(bytes_of(value), len(value))
            self.size += len(key) + len(value) + (2 if self.in_columns else 8)
            self.count += 1
            start += 1
        return start

    def take(self):
        cdef list taken = []
        cdef int index
        for index in range(4):
            if self.in_columns or index == 1:
                taken.append(to_bytes(self.sections[index].data, self.sections[index].size))
            self.sections[index].size = 0
        self.count = self.size = 0
        return taken
