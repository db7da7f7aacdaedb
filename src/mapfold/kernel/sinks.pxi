# Where a task's records end. A sink captures each record as bytes at once, and passes them on in batches.
# Until a batch is passed on, its latest records can be taken back, which is how a bad record is skipped.

cdef inline bytes as_bytes(record):
    if type(record) is not bytes:
        raise misuse.not_bytes(record)
    return <bytes>record


cdef bytes as_block(record):
    cdef bytes block = as_bytes(record)
    if block and bytes_of(block)[len(block) - 1] != c'\n':
        raise ValueError("a block of lines must end with a line feed")
    return block


cdef inline int settle(Sink sink) except -1:
    """Makes the records so far safe from `retract`."""
    if sink.staged.size >= sink.batch_size:
        sink.flush()
    sink.settled_size = sink.staged.size
    sink.settled_count = sink.count
    sink.flushed_unsettled = False
    return 0


cdef class Sink:
    def __cinit__(self):
        self.flush_size = 1

    cdef int stage(self, record) except -1:
        return 0

    cdef bint stage_unboxed(self, Heap* heap, Value record) except -1:
        return False

    cdef int begin_record(self) except -1:
        return 0

    cdef int end_record(self) except -1:
        return 0

    cdef int consume(self) except -1:
        return 0

    cdef int flush(self) except -1:
        if self.staged.size:
            self.flushing = self.flushed_unsettled = True
            PyErr_CheckSignals()
            self.consume()
            self.size += self.staged.size
            self.staged.size = 0
            self.flushing = False
        return 0

    def add(self, record):
        self.stage(record)
        count_staged(self)

    def drain(self, Stream stream not None, uint64_t limit=<uint64_t>-1):
        # The commonest job of all is a mapper's plain pairs. Its steps are called directly, so that they are inlined.
        cdef PairEncoder encoder = plain_encoder_of(self) if type(stream) is FlatMap else None
        cdef bint is_direct = encoder is not None
        self.limit = limit
        while self.count < self.limit:
            record = next_output(<FlatMap>stream) if is_direct else stream.pull()
            if record is END:
                return
            if is_direct and is_two_tuple(record):
                stage_plain_pair(self.staged, record, encoder.tag)
            else:
                self.stage(record)
            count_staged(self)

    def hold_up_to(self, size_t size):
        self.flush_size = self.batch_size + size

    def retract(self):
        if self.flushed_unsettled:
            return False
        self.staged.size = self.settled_size
        self.count = self.settled_count
        return True

    def close(self):
        self.flush()


cdef class ByteSink(Sink):
    def __init__(self, write, size_t batch_size, prepare=None):
        self.write = write
        self.prepare = prepare
        self.batch_size = self.flush_size = batch_size

    cdef int stage(self, record) except -1:
        if self.prepare is not None:
            record = self.prepare(record)
        return append_bytes(&self.staged, as_bytes(record))

    cdef int consume(self) except -1:
        self.write(to_bytes(self.staged.data, self.staged.size))
        return 0


@cython.final
cdef class LineSink(ByteSink):
    cdef int stage(self, record) except -1:
        append_line(self.staged, record)
        return 0


@cython.final
cdef class JsonSink(ByteSink):
    pass


@cython.final
cdef class BlockSink(ByteSink):
    cdef int stage(self, record) except -1:
        cdef bytes block = as_block(record)
        cdef const uint8_t* at = bytes_of(block)
        cdef const uint8_t* end = at + len(block)
        self.staged.append(at, len(block))
        while at < end:
            at += line_size(at, end) + 1
            self.count += 1
        self.count -= 1  # `count_staged` adds one.
        return 0


@cython.final
cdef class ValueSink(ByteSink):
    cdef int stage(self, record) except -1:
        append_value(self.staged, record if self.prepare is None else self.prepare(record))
        return 0
