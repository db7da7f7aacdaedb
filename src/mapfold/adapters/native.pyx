# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False, always_allow_keywords=False
# cython: optimize.unpack_method_calls=False
"""Shuffles blocks of lines by Hadoop's key fields. Its source and its collector count lines rather than blocks."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from mapfold.kernel.headers cimport Buffer, Grouper, Heap, Record, Sampler, Span, Value
from mapfold.kernel.native cimport (
    END, Collector, Encoder, LentBatch, Merge, RecordSource, SamplingCollector, SortingCollector,
    as_block, bytes_of, line_size, to_bytes,
)

cdef extern from "keyfields.hpp" namespace "mapfold::keyfields":
    cdef struct KeySpec:
        size_t first_field, first_char, last_field, last_char
        bint numeric, reverse

    cdef enum:
        kKeyBytes
        kKeyFields

    cdef cppclass KeyLayout:
        string separator, joiner, field_separator
        size_t key_fields
        bint pads
        vector[KeySpec] order, partition_by
        int hashing
        void rejoin(Buffer&, const uint8_t*, size_t) except +
        uint64_t stage_lines(Buffer&, size_t, Span&, uint32_t) except +

    Value bytes_view(Span)
    void offer_all(Sampler&, const uint8_t*, size_t) except +
    void append_repeated(Buffer&, const Record&, const uint8_t*, size_t, uint64_t) except +
    uint64_t repeats_of(const Record&)
    uint64_t append_lines(Buffer&, const Record&, bint, uint64_t, size_t) except +

cdef extern from "mapfold/kernel/scanning.hpp" namespace "mapfold":
    cdef cppclass PaddedText:
        const uint8_t* assign(Span) except +

    size_t find_byte "mapfold::scan::find_byte"(Span, size_t, uint8_t)


cdef int add_specs(vector[KeySpec]* to, specs) except -1:
    cdef KeySpec spec
    for spec.first_field, spec.first_char, spec.last_field, spec.last_char, spec.numeric, spec.reverse in specs:
        if not (spec.first_field and spec.first_char):
            raise ValueError("fields and characters count from 1")
        to.push_back(spec)
    return 0


@cython.final
cdef class LineKeys:
    cdef KeyLayout layout

    def __init__(self, bytes separator not None, size_t key_fields, bytes joiner not None, bint pads, *,
                 bytes field_separator not None=b"\t", order=(), partition_by=None):
        if not (separator and field_separator):
            raise ValueError("a separator cannot be empty")
        self.layout.separator = separator
        self.layout.key_fields = key_fields
        self.layout.joiner = joiner
        self.layout.pads = pads
        self.layout.field_separator = field_separator
        self.layout.hashing = kKeyBytes if partition_by is None else kKeyFields
        add_specs(&self.layout.order, order)
        add_specs(&self.layout.partition_by, partition_by or ())

    def rejoin(self, record):
        cdef bytes block = as_block(record)
        cdef const uint8_t* at = bytes_of(block)
        cdef const uint8_t* end = at + len(block)
        cdef size_t size
        cdef Buffer out
        out.room(len(block))
        while at < end:
            size = line_size(at, end)
            self.layout.rejoin(out, at, size)
            out.push(c'\n')
            at += size + 1
        return to_bytes(out.data, out.size)


@cython.final
cdef class SingleLines(LentBatch):
    cdef PaddedText text
    cdef const uint8_t* data
    cdef vector[size_t] starts

    def __init__(self, record):
        cdef bytes block = as_block(record)
        self.data = self.text.assign(Span(bytes_of(block), len(block)))
        cdef Span lines = Span(self.data, len(block))
        self.starts.push_back(0)
        while self.starts.back() < lines.size:
            self.starts.push_back(find_byte(lines, self.starts.back(), c'\n') + 1)
        self.count = self.starts.size() - 1

    cdef object record(self, Py_ssize_t place):
        return to_bytes(self.data + self.starts[place], self.starts[place + 1] - self.starts[place])

    cdef bint unboxed_record(self, Py_ssize_t place, Heap* heap, Value* record) except -1:
        record[0] = bytes_view(Span(self.data + self.starts[place], self.starts[place + 1] - self.starts[place]))
        return True

    def part(self, Py_ssize_t start, Py_ssize_t count):
        return [self.record(place) for place in range(start, start + count)]


cdef uint64_t TALLY_TRIAL = 100_000


@cython.final
cdef class LineCollector(SamplingCollector):
    cdef LineKeys keys
    cdef PaddedText text
    cdef Sampler line_sampler
    cdef SortingCollector sorting
    cdef Grouper grouper
    cdef bint tallies, on_trial

    def __cinit__(self):
        self.sampler = &self.line_sampler

    def __init__(self, LineKeys keys not None, writer, uint32_t partitions, size_t budget, size_t frame_size):
        cdef Encoder encoder = Encoder()
        encoder.partitions = partitions
        Collector.__init__(self, encoder, writer, frame_size)
        self.keys = keys
        self.sorting = SortingCollector(encoder, writer, budget, frame_size)
        self.grouper.configure(budget, partitions)
        # Under a comparator, lines that sort as equal may belong to different partitions.
        self.tallies = self.on_trial = keys.layout.order.empty()

    cdef int stage(self, record) except -1:
        cdef bytes block = as_block(record)
        cdef Span lines = Span(self.text.assign(Span(bytes_of(block), len(block))), len(block))
        while lines.size:
            if self.staged.size >= self.flush_size:
                self.flush()
            self.count += self.keys.layout.stage_lines(self.staged, self.flush_size, lines, self.encoder.partitions)
        self.count -= 1  # `count_staged` adds one.
        return 0

    cdef int consume(self) except -1:
        offer_all(self.line_sampler, self.staged.data, self.staged.size)
        return Collector.consume(self)

    cdef size_t hold(self, const uint8_t* staged, size_t size) except? 0:
        if not self.tallies:
            return self.sorting.hold(staged, size)
        cdef size_t taken = self.grouper.add(staged, size)
        if self.on_trial and (taken < size or self.count >= TALLY_TRIAL):
            self.on_trial = False
            if 2 * self.grouper.count() > self.count:
                self.spill()
                self.tallies = False
        return taken

    cdef int spill(self) except -1:
        if self.tallies:
            return self.spill_groups()
        self.spills += self.sorting.sorter.count() > 0
        self.spilled_records += self.sorting.sorter.count()
        return self.sorting.spill()

    cdef int spill_groups(self) except -1:
        cdef uint32_t partition = 0
        cdef const uint8_t* payload
        cdef size_t size
        cdef uint64_t times
        cdef bint more
        if not self.grouper.count():
            return 0
        with nogil:
            self.grouper.sort()
        while self.grouper.next_group():
            if self.grouper.partition != partition:
                self.write_frame(partition)
                partition = self.grouper.partition
            more = self.grouper.next_value()
            while more:
                payload, size, times = self.grouper.payload, self.grouper.payload_size, 0
                while more and self.grouper.payload == payload:  # A tallied value is stored once.
                    times += 1
                    more = self.grouper.next_value()
                append_repeated(self.frame, self.grouper.first, payload, size, times)
                self.spilled_records += times
                if self.frame.size >= self.frame_size:
                    self.write_frame(partition)
        self.write_frame(partition)
        self.writer.end_run()
        self.spills += 1
        self.grouper.clear()
        return 0


@cython.final
cdef class MergedLines(RecordSource):
    cdef Merge merge
    cdef bint key_starts_line
    cdef size_t block_size
    cdef uint64_t repeats_given  # Of the merge's head.
    cdef Buffer block

    def __init__(self, LineKeys keys not None, Merge merge not None, size_t block_size):
        self.merge = merge
        self.key_starts_line = keys.layout.order.empty()
        self.block_size = block_size

    cdef bint advance(self) except -1:
        cdef const Record* record
        cdef uint64_t wanted, made, lines = 0
        PyErr_CheckSignals()
        self.block.size = 0
        while self.block.size < self.block_size and self.merge.has_head():
            record = &self.merge.merger.head()
            wanted = repeats_of(record[0]) - self.repeats_given
            made = append_lines(self.block, record[0], self.key_starts_line, wanted, self.block_size)
            lines += made
            self.merge.head_is_used = made == wanted
            self.repeats_given = 0 if made == wanted else self.repeats_given + made
        if not lines:
            return False
        self.count += lines - 1  # `pull` adds one.
        return True

    cdef object record(self):
        return to_bytes(self.block.data, self.block.size)
