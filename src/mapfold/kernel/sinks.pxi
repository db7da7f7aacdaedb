# Where a task's records end. A sink captures each record as bytes at once, and passes them on in batches.
# Until a batch is passed on, its latest records can be taken back, which is how a bad record is skipped.

cdef class Sink:
    cdef Buffer staged
    cdef size_t batch_size, flush_size
    cdef size_t settled_size
    cdef uint64_t settled_count
    cdef bint flushed_unsettled
    cdef readonly uint64_t count, size
    cdef readonly bint flushing

    cdef int stage(self, record) except -1:
        return 0

    cdef int consume(self) except -1:
        return 0

    cdef inline int push(self, record) except -1:
        self.stage(record)
        return self.note_staged()

    cdef inline int note_staged(self) except -1:
        self.count += 1
        if self.staged.size >= self.flush_size:
            self.flush()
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
        self.push(record)

    def drain(self, Stream stream not None, uint64_t limit=<uint64_t>-1):
        while self.count < limit:
            record = stream.pull()
            if record is END:
                return
            self.push(record)

    def hold_up_to(self, size_t size):
        self.flush_size = self.batch_size + size

    def settle(self):
        if self.staged.size >= self.batch_size:
            self.flush()
        self.settled_size = self.staged.size
        self.settled_count = self.count
        self.flushed_unsettled = False

    def retract(self):
        if self.flushed_unsettled:
            return False
        self.staged.size = self.settled_size
        self.count = self.settled_count
        return True

    def close(self):
        self.flush()


cdef class ByteSink(Sink):
    cdef object write, prepare

    def __init__(self, write, size_t batch_size, prepare=None):
        self.write = write
        self.prepare = prepare
        self.batch_size = self.flush_size = batch_size

    cdef int stage(self, record) except -1:
        if self.prepare is not None:
            record = self.prepare(record)
        if type(record) is not bytes:
            raise misuse.not_bytes(record)
        self.staged.append(bytes_of(record), PyBytes_GET_SIZE(record))
        return 0

    cdef int consume(self) except -1:
        self.write(to_bytes(self.staged.data, self.staged.size))
        return 0


@cython.final
cdef class LineSink(ByteSink):
    cdef int stage(self, record) except -1:
        append_line(self.staged, record)
        return 0


@cython.final
cdef class ValueSink(ByteSink):
    cdef int stage(self, record) except -1:
        append_value(self.staged, record if self.prepare is None else self.prepare(record))
        return 0
