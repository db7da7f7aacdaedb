# cython: optimize.unpack_method_calls=False
# The kernel's interface to other extensions: the classes that they extend or drive, and the helpers that they share.
#
# An extension writes `from mapfold.kernel.native cimport ...`, and takes the C++ types from headers.pxd. If it encodes
# or decodes Python keys, values or lines itself, it must call `import_kernel()` as it loads.

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr
from libcpp.atomic cimport atomic, memory_order_relaxed

from mapfold.kernel.headers cimport (
    Buffer, Merger, Record, Sampler, Sorter, Span,
    field_rules, import_datetime, import_layouts, other_key_rules, pickle_dumps, pickle_loads,
)

cdef extern from "Python.h":
    ctypedef enum PySendResult:
        PYGEN_RETURN
        PYGEN_ERROR
        PYGEN_NEXT
    PySendResult PyIter_Send(object, object, PyObject**) except PYGEN_ERROR
    object take_reference "(PyObject*)"(PyObject*)  # Makes Cython the owner of a new reference.

# Ends a stream without the cost of StopIteration, and without mistaking a user's StopIteration for the end.
cdef object END
cdef tuple CALLBACKS  # The Python rules for uncommon cases. The headers borrow these references.
cdef atomic[bint] in_user_code  # A helper thread samples it, to tell the user's time from the engine's.


cdef inline int import_kernel() except -1:
    """Sets the headers' variables, of which each extension has its own copy."""
    (&other_key_rules)[0] = <PyObject*>CALLBACKS[0]
    (&pickle_dumps)[0] = <PyObject*>CALLBACKS[1]
    (&pickle_loads)[0] = <PyObject*>CALLBACKS[2]
    (&field_rules)[0] = <PyObject*>CALLBACKS[3]
    import_layouts(CALLBACKS[4])
    import_datetime()
    return 0


cdef inline void mark_user_code(bint is_running) noexcept:
    in_user_code.store(is_running, memory_order_relaxed)


cdef inline object call_user(function, argument):
    mark_user_code(True)
    result = function(argument)
    mark_user_code(False)
    return result


cdef inline bint resume(iterator, PyObject** sent) except -1:
    """Runs a user's iterator, and says whether it yielded. `sent` owns what it yielded or returned."""
    mark_user_code(True)
    cdef PySendResult outcome = PyIter_Send(iterator, None, sent)
    mark_user_code(False)
    return outcome == PYGEN_NEXT


cdef inline const uint8_t* bytes_of(bytes data) noexcept:
    return <const uint8_t*>PyBytes_AS_STRING(data)


cdef inline bytes to_bytes(const uint8_t* data, size_t size):
    return PyBytes_FromStringAndSize(<const char*>data, size)


cdef inline int append_bytes(Buffer* out, bytes data) except -1:
    out.append(bytes_of(data), PyBytes_GET_SIZE(data))
    return 0


# Checks that a record is a block: `bytes` of whole lines. Its last LF lets every search for a line end go unchecked.
cdef bytes as_block(record)


cdef inline size_t line_size(const uint8_t* at, const uint8_t* end) noexcept:
    return <const uint8_t*>memchr(at, c'\n', end - at) - at


cdef class Stream:
    cdef object pull(self)  # Gives the next record, or END.


cdef class RecordSource(Stream):
    cdef readonly uint64_t count
    cdef readonly object current
    cdef readonly bint holds_record
    cdef public object on_record
    cdef public int64_t piece

    cdef int64_t position(self) except? -1
    cdef object fetch(self)  # Gives the next record, or END. `pull` calls it, and keeps the fields above.
    # Shows up to `most` next records, if they are ASCII lines that are not yet objects, and returns how many.
    # They lie within a PaddedText, with line feeds between them. `skip` then moves past them.
    cdef Py_ssize_t peek_ascii(self, Span* text, Py_ssize_t most) except -1
    cdef void skip(self, Py_ssize_t peeked) noexcept


cdef class Operator(Stream):
    cdef Stream upstream
    cdef object function


cdef class FlatMap(Operator):
    cdef object results
    cdef bint none_is_empty

    cdef object call(self, record)


cdef class Sink:
    cdef Buffer staged
    cdef size_t batch_size, flush_size
    cdef size_t settled_size
    cdef uint64_t settled_count
    cdef bint flushed_unsettled
    cdef readonly uint64_t count, size
    cdef readonly bint flushing

    cdef int stage(self, record) except -1  # Appends the record's bytes to `staged`.
    cdef int consume(self) except -1  # Passes `staged` on. `flush` calls it, and then empties `staged`.
    cdef int flush(self) except -1


cdef inline int count_staged(Sink sink) except -1:
    """Counts a record that was just staged, and passes the batch on if it is full."""
    sink.count += 1
    if sink.staged.size >= sink.flush_size:
        sink.flush()
    return 0


cdef class ByteSink(Sink):
    cdef object write, prepare


cdef class Codec:
    cdef bint write(self, Buffer* out, item) except -1  # Returns whether `read` gives the item back with its type.
    cdef object read(self, const uint8_t* data, size_t size)


cdef class Encoder:
    cdef readonly uint32_t partitions
    cdef bint needs_headings

    cdef int stage(self, Buffer* out, record) except -1  # Appends staged records, as record.hpp describes them.


@cython.final
cdef class PairEncoder(Encoder):
    cdef Codec keys, values
    cdef object partitioner, value_order, fan_out
    cdef int tag
    cdef bint is_plain  # Python keys and values, and no function to call.


@cython.final
cdef class OrderEncoder(Encoder):
    cdef object key
    cdef bint reverse


cdef class Collector(Sink):
    cdef Encoder encoder
    cdef object writer
    cdef Buffer frame
    cdef size_t frame_size
    cdef readonly uint64_t spills, spilled_records

    cdef size_t hold(self, const uint8_t* staged, size_t size) except? 0  # Returns how many bytes fit the budget.
    cdef int spill(self) except -1  # Writes what is held as one sorted run.
    cdef int write_frame(self, uint32_t partition) except -1


cdef class SamplingCollector(Collector):
    cdef Sampler* sampler  # A subclass points it at the sampler to which it offers its keys.


@cython.final
cdef class SortingCollector(SamplingCollector):
    cdef Sorter sorter


@cython.final
cdef class Merge:
    cdef Merger merger
    cdef list runs
    cdef list frames  # Owns the frame of each run that the merger is reading.
    cdef bint started, head_is_used

    cdef int supply(self, size_t run) except -1
    cdef int start(self) except -1
    cdef int refill(self) except -1

    cdef inline bint has_head(self) except -1:
        # The head is dropped late, so that its bytes stay valid until the next one is wanted.
        if self.head_is_used:
            self.head_is_used = False
            if not self.merger.pop():
                self.refill()
        elif not self.started:
            self.start()
        return not self.merger.ended()


cdef class GroupSource(RecordSource):
    cdef Codec keys, values
    cdef uint64_t generation  # Changes with the group, which expires the Values that were handed out.
    cdef readonly object failure
    cdef object repeated  # An immutable value that is still to come `repeats` times, before `next_value` is due.
    cdef uint32_t repeats

    cdef object next_value(self)  # The source's records are keys. This gives the latest key's values, and then END.


@cython.final
cdef class MergedGroups(GroupSource):
    cdef Merge merge
    cdef Buffer group
    cdef bint tagged, in_group
    cdef uint64_t group_start, hot_threshold
    cdef readonly uint64_t value_count
    cdef readonly list hottest

    cdef const Record* next_in_group(self) except? NULL
    cdef int note_hot_key(self, uint64_t size) except -1
