# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False, always_allow_keywords=False
# cython: optimize.unpack_method_calls=False
"""The two ends of an mrjob mapper, combiner or reducer: a source of pairs or groups, and a sink. See native.pyi."""

cimport cython
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from mapfold.kernel.headers cimport Buffer, Heap, Span, Value, add_overflows, import_datetime, product_overflows
from mapfold.kernel.native cimport (
    END, GroupSource, RecordSource, Sink, Stream, append_bytes, call_user, mark_user_code, to_bytes,
)

from pickle import dumps as plain_pickle, loads as plain_unpickle

cdef extern from "protocols.hpp" namespace "mapfold::protocols":
    cdef enum Notation:
        kCustom, kBytes, kText, kJson, kRepr, kPickle

    cdef cppclass LineCursor:
        Span line, key, value
        bint is_at_end()
        void start(Heap&, Value) except +
        void clear()
        void advance()
        bint cut_key()
        bint has_new_key() except +
        void forget_key()
        bint is_ascii()
        uint32_t count_repeats()
        void skip(uint32_t)

    cdef cppclass Decoder:
        Value unboxed(Heap&, Notation, Span) except +
        object boxed(Heap&, Notation, Span, object) except +
        bint integer(Heap&, Notation, Span, int64_t&) except +

    Value make_pair(Heap&, object, Value) except +
    bint append_pair(Heap&, Buffer&, Notation, bint, Value) except +
    bint append_objects(Heap&, Buffer&, Notation, bint, object, object) except +

cdef tuple NOTATIONS = (None, "bytes", "text", "json", "repr", "pickle")
cdef size_t BLOCK_SIZE = 16 << 10

import_datetime()


cdef inline str decode_text(Span text):
    try:
        return (<const char*>text.data)[:text.size].decode("utf-8")
    except UnicodeDecodeError:
        return (<const char*>text.data)[:text.size].decode("latin-1")


@cython.final
cdef class PairWriter(Sink):
    cdef object function
    cdef Notation notation
    cdef bint has_key
    cdef Heap heap

    def __init__(self, function, notation, bint has_key):
        self.function, self.notation, self.has_key = function, <Notation><int>NOTATIONS.index(notation), has_key
        self.flush_size, self.takes_unboxed = BLOCK_SIZE, True

    def write(self, bytes data not None):
        append_bytes(&self.staged, data)

    cdef bint stage_unboxed(self, Heap* heap, Value record) except -1:
        return append_pair(heap[0], self.staged, self.notation, self.has_key, record)

    cdef int stage(self, record) except -1:
        key, value = record
        if append_objects(self.heap, self.staged, self.notation, self.has_key, key, value):
            return 0
        mark_user_code(True)
        if self.notation == kRepr or self.notation == kPickle:
            line = self.dump(key) + b"\t" + self.dump(value) if self.has_key else self.dump(value)
        else:
            line = self.function(key, value)
        mark_user_code(False)
        append_bytes(&self.staged, line if type(line) is bytes else bytes(memoryview(line)))
        self.staged.push(c'\n')
        return 0

    cdef bytes dump(self, item):
        if self.notation == kRepr:
            return repr(item).encode("utf-8")
        return (<bytes>plain_pickle(item)).decode("latin-1").encode("unicode_escape")

    cdef int flush(self) except -1:
        """Stops the drain, so that the phase can pass the lines on."""
        self.limit = 0
        return 0

    cdef inline bint has_whole_lines(self) noexcept:
        return self.staged.size and self.staged.data[self.staged.size - 1] == c'\n'


@cython.final
cdef class PairReader(Stream):
    cdef Stream upstream
    cdef PairWriter writer
    cdef object function
    cdef Notation notation
    cdef bint has_key, has_ended
    cdef Heap heap  # Holds the block. Its epoch is not 0 if Python code has run since a value was last lent.
    cdef LineCursor cursor
    cdef Decoder decoder
    cdef object key, value  # Of the latest line. The value is END if it is still to be decoded.
    cdef object failure  # Upstream's.

    def __init__(self, Stream upstream not None):
        self.upstream = upstream

    def has_input(self):
        return self.fill()

    @property
    def line(self):
        return to_bytes(self.cursor.line.data, self.cursor.line.size) if self.cursor.line.data else None

    def abandon_record(self):
        self.cursor.clear()
        self.cursor.forget_key()
        self.upstream.abandon_record()

    cdef object pull(self):
        return (self.key, self.boxed_value()) if not self.pause() and self.next_line() else END

    cdef bint lend(self, Heap* heap, Value* record) except -1:
        cdef bint found = not self.pause() and self.next_line()
        if found:
            record[0] = make_pair(heap[0], self.key, self.unboxed_value(heap))
            if not record.head:
                record[0] = heap.share((self.key, self.boxed_value()))
        self.pass_epoch(heap)
        return found

    cdef inline void pass_epoch(self, Heap* heap) noexcept:
        heap.epoch += self.heap.epoch
        self.heap.epoch = 0

    cdef inline bint pause(self) except -1:
        """Between records, stops the drain if much was printed, or if the task may take back a record's output."""
        cdef bint is_due = self.writer.staged.size >= BLOCK_SIZE or (self.cursor.is_at_end() and self.is_watched())
        if is_due and self.writer.has_whole_lines():
            self.writer.flush()
        return not self.writer.limit

    cdef inline bint is_watched(self) noexcept:
        return isinstance(self.upstream, RecordSource) and (<RecordSource>self.upstream).on_record is not None

    cdef inline bint fill(self) except -1:
        cdef Value block
        while self.cursor.is_at_end() and not self.has_ended:
            self.cursor.clear()
            self.heap.clear()
            try:
                self.has_ended = not self.upstream.lend(&self.heap, &block)
            except BaseException as error:
                self.failure = error
                raise
            if not self.has_ended:
                self.cursor.start(self.heap, block)
        return not self.has_ended

    cdef inline bint next_line(self) except -1:
        if not self.fill():
            return False
        self.cursor.advance()
        self.value = END
        if self.notation == kCustom or (self.has_key and not self.cursor.cut_key()):
            self.heap.epoch += 1
            self.cursor.forget_key()
            self.key, self.value = call_user(self.function, to_bytes(self.cursor.value.data, self.cursor.value.size))
        elif self.has_key and self.notation == kText and not self.cursor.is_ascii():
            self.cursor.forget_key()
            self.key, self.value = decode_text(self.cursor.line).rstrip("\r").split("\t", 1)  # In one encoding.
        elif self.has_key and self.cursor.has_new_key():  # As in mrjob, neighbours with the same key share one object.
            self.key = self.load(self.cursor.key)
        return True

    cdef inline Value unboxed_value(self, Heap* heap) except *:
        """Absent if only an object can hold it."""
        cdef Value absent
        return self.decoder.unboxed(heap[0], self.notation, self.cursor.value) if self.value is END else absent

    cdef inline object boxed_value(self):
        return self.load(self.cursor.value) if self.value is END else self.value

    cdef object load(self, Span text):
        if self.notation == kText:
            return decode_text(text)
        item = self.decoder.boxed(self.heap, self.notation, text, END)
        if item is not END:
            return item
        self.heap.epoch += 1
        cdef bytes encoded = to_bytes(text.data, text.size)
        if self.notation == kPickle:
            return plain_unpickle(encoded.decode("unicode_escape").encode("latin-1"))
        return self.function.__self__._loads(encoded) if self.has_key else self.function(encoded)[1]


@cython.final
@cython.freelist(4)
cdef class GroupValues:
    """Gives a key's values. Like mrjob's generator, it is empty once it has been walked, or its key has passed."""

    cdef KeyGroups groups
    cdef uint64_t generation

    def __iter__(self):
        return self

    def __next__(self):
        if self.groups is None or self.generation != self.groups.generation:
            raise StopIteration
        mark_user_code(False)
        value = self.groups.next_value()
        mark_user_code(True)
        if value is END:
            raise StopIteration
        return value


@cython.final
cdef class KeyGroups(GroupSource):
    # The key is always an object, since the reducer may change it, and mrjob then compares the next line's with that.
    cdef readonly object key
    cdef PairReader reader
    cdef bint in_group
    cdef bint holds_line  # The reader's line has not been taken.

    def __init__(self, PairReader reader not None):
        self.reader = reader

    cdef bint advance(self) except -1:
        self.repeats = 0
        while self.next_value() is not END:  # A line that does not parse is an error, even if nothing asks for it.
            self.repeats = 0
        if self.failure is not None:
            raise self.failure
        self.generation += 1
        try:
            if self.reader.pause() or not (self.holds_line or self.reader.next_line()):
                return False
        except BaseException as error:
            self.fail(error)
        self.key, self.holds_line, self.in_group = self.reader.key, True, True
        return True

    cdef object record(self):
        return self.key

    cdef bint unboxed_record(self, Heap* heap, Value* record) except -1:
        record[0] = heap.share(self.key)
        self.reader.pass_epoch(heap)
        return True

    cdef inline bint take_line(self) except -1:
        if self.in_group and not self.holds_line:
            self.holds_line = self.reader.next_line()
            self.in_group = self.holds_line and PyObject_RichCompareBool(self.key, self.reader.key, Py_EQ)
        if self.in_group:
            self.holds_line = False
        return self.in_group

    cdef int fail(self, error) except -1:
        """The reducer sees the error, and may swallow it."""
        self.failure, self.in_group = error, False
        raise error

    cdef object next_value(self):
        if self.repeats:
            self.repeats -= 1
            return self.repeated
        try:
            value = self.reader.boxed_value() if self.take_line() else END
        except BaseException as error:
            self.fail(error)
        if type(value) is int and self.reader.value is END and self.reader.notation != kPickle:
            self.repeated, self.repeats = value, self.reader.cursor.count_repeats()
            self.reader.cursor.skip(self.repeats)
        return value

    cdef bint lend_value(self, Heap* heap, Value* value) except -1:
        cdef bint found = False
        if self.repeats:
            return GroupSource.lend_value(self, heap, value)
        try:
            found = self.take_line()
            if found:
                value[0] = self.reader.unboxed_value(heap)
                if not value.head:
                    value[0] = heap.share(self.reader.boxed_value())
        except BaseException as error:
            self.fail(error)
        self.reader.pass_epoch(heap)
        return found

    cdef int add_integers(self, int64_t* total) except -1:
        cdef PairReader reader = self.reader
        cdef int64_t term = 0
        cdef uint32_t repeats
        try:
            while not self.repeats and self.take_line():
                self.holds_line = True
                if reader.value is not END or not reader.decoder.integer(reader.heap, reader.notation, reader.cursor.value, term):
                    break
                repeats = reader.cursor.count_repeats()
                if product_overflows(term, <int64_t>repeats + 1, &term) or add_overflows(total[0], term, &term):
                    break
                reader.cursor.skip(repeats)
                total[0], self.holds_line = term, False
        except BaseException as error:
            self.fail(error)
        return 0

    cdef int begin_walk(self, uint64_t generation) except -1:
        return 0

    cdef object lazy_values(self, uint64_t generation):
        cdef GroupValues values = GroupValues.__new__(GroupValues)
        values.groups, values.generation = self, generation
        return values


@cython.final
cdef class JobPhase(Stream):
    cdef PairReader reader
    cdef PairWriter writer
    cdef object streams, explain
    cdef Stream stream

    def __init__(self, PairReader reader not None, read, PairWriter writer not None, streams, explain):
        self.reader, self.writer, self.streams, self.explain = reader, writer, iter(streams), explain
        reader.function, notation, reader.has_key = read
        reader.notation, reader.writer = <Notation><int>NOTATIONS.index(notation), writer

    def abandon_record(self):
        (self.reader if self.stream is None else self.stream).abandon_record()
        self.writer.staged.size = 0

    cdef object pull(self):
        cdef Buffer* lines = &self.writer.staged
        try:
            while not self.writer.has_whole_lines() and self.drain_next():
                pass
        except Exception as error:
            if self.reader.failure is not None:
                raise self.reader.failure
            raise self.explain(error)
        if not lines.size:
            return END
        if not self.writer.has_whole_lines():
            lines.push(c'\n')
        block, lines.size = to_bytes(lines.data, lines.size), 0
        return block

    cdef bint drain_next(self) except -1:
        if self.stream is None:
            self.stream = next(self.streams, None)
            if self.stream is None:
                return False
        self.writer.drain(self.stream)
        if self.writer.limit:  # Nothing stopped it.
            self.stream = None
        return True
