# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""Loads a program into the machine, and joins that to the kernel's streams and sinks. See native.pyi."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.string cimport string
from libcpp.vector cimport vector

from mapfold.kernel.headers cimport Buffer, ExactSum, Heap, Value
from mapfold.kernel.native cimport (
    END, CombiningCollector, GroupSource, Matches, OrderEncoder, PairEncoder, Sink, Stream,
    StreamIterator, ValueIterator, import_kernel, mark_user_code,
)

import re
from collections import Counter, defaultdict, namedtuple
from decimal import Decimal

from mapfold.compiler import support
from mapfold.kernel import misuse


cdef extern from "machine/machine.hpp" namespace "mapfold::vm":
    cdef struct Argument "mapfold::vm::Instruction::Argument":
        Value* source "from"
        cbool is_last_use

    cdef cppclass Instruction:
        uint32_t operation
        int32_t number
        Value *out
        Value *a
        Value *b
        Value *c
        Value *callee
        Instruction *target
        Instruction *handler
        PyObject *expected
        PyObject *name
        PyObject *fallback
        PyObject *stub
        uint64_t calls
        vector[Value*] operands
        vector[Argument] arguments

    cdef struct Known:
        PyObject *unbound
        PyObject *counter
        PyObject *defaultdict
        PyObject *decimal
        PyObject *pattern
        PyObject *tuple_getter
        PyObject *compile_pattern
        PyObject *rematch
        PyObject *pause
        PyObject *class_name

    cdef struct Lenders:
        cbool (*is_lender)(PyObject*) noexcept
        int (*next_of_object)(PyObject*, Heap*, Value*) except -1
        int (*begin_values)(Value) except -1
        int (*next_of_values)(Value, Heap*, Value*) except -1
        int (*add_integers)(Value, int64_t*) except -1
        int (*add_reals)(Value, ExactSum*) except -1
        object (*box_values)(Value)

    cdef struct Host:
        void* self
        int (*next_record)(void*, Heap*, Value*) except -1
        int (*flush)(void*) except -1
        int (*stage)(void*, Heap*, Value) except -1
        int (*begin_record)(void*) except -1
        int (*end_record)(void*) except -1
        int (*take_combined)(void*) except -1
        int (*probe)(PyObject*, const Buffer*) noexcept
        int (*capture)(PyObject*, const Buffer*, size_t) except -1
        PyObject* groups
        uint64_t* generation
        Buffer* staged
        uint64_t* count
        uint64_t* limit
        size_t* flush_size
        int tag
        cbool reverse

    cdef enum Status:
        kEnded, kSuspended, kFailed, kFull, kOutpaced

    cdef cppclass Machine:
        Host host
        vector[Instruction] program
        cbool may_give_up, collects_always
        void allocate(size_t, size_t, size_t) except +
        Value* at(size_t) except +
        Instruction* instruction(size_t) except +
        object take_record()
        bint throw_in(object)
        Status run() except kFailed

    Known known
    Lenders lenders
    vector[string] operation_names() except +
    object box(Heap&, Value) except +
    Value unbox_lasting "mapfold::vm::Heap::unbox_lasting"(object)


import_kernel()
OPERATIONS = {name.decode(): number for number, name in enumerate(operation_names())}

cdef tuple KNOWN = (type(namedtuple("Pair", "first").first), "__class__")
known.unbound = <PyObject*>support.UNBOUND
known.counter = <PyObject*>Counter
known.defaultdict = <PyObject*>defaultdict
known.decimal = <PyObject*>Decimal
known.pattern = <PyObject*>re.Pattern
known.tuple_getter = <PyObject*>KNOWN[0]
known.class_name = <PyObject*>KNOWN[1]
known.compile_pattern = <PyObject*>support.compile_pattern
known.rematch = <PyObject*>support.rematch
known.pause = <PyObject*>support.pause


cdef cbool is_lender(PyObject* iterator) noexcept:
    return type(<object>iterator) in (StreamIterator, ValueIterator, Matches)


cdef inline int next_of_group(GroupSource groups, uint64_t generation, Heap* heap, Value* item) except -1:
    if generation != groups.generation:
        raise misuse.values_expired()
    mark_user_code(False)
    cdef bint found = groups.lend_value(heap, item)
    mark_user_code(True)
    return found


cdef int next_of_object(PyObject* lender, Heap* heap, Value* item) except -1:
    if type(<object>lender) is StreamIterator:
        return (<StreamIterator>lender).lend(heap, item)
    if type(<object>lender) is Matches:
        return (<Matches>lender).lend(heap, item)
    if (<ValueIterator>lender).source is None:
        raise misuse.values_expired()
    return next_of_group((<ValueIterator>lender).source, (<ValueIterator>lender).generation, heap, item)


cdef inline uint64_t generation_of(Value values) noexcept:
    """Unboxed values hold only the low half of it."""
    cdef uint64_t now = (<GroupSource>values.borrowed()).generation
    return now - <uint32_t>(now - values.size())


cdef int begin_values(Value values) except -1:
    return (<GroupSource>values.borrowed()).begin_walk(generation_of(values))


cdef int next_of_values(Value values, Heap* heap, Value* item) except -1:
    return next_of_group(<GroupSource>values.borrowed(), generation_of(values), heap, item)


cdef int add_integers(Value values, int64_t* total) except -1:
    if generation_of(values) == (<GroupSource>values.borrowed()).generation:
        (<GroupSource>values.borrowed()).add_integers(total)
    return 0


cdef int add_reals(Value values, ExactSum* total) except -1:
    cdef GroupSource groups = <GroupSource>values.borrowed()
    if not groups.walked != generation_of(values) == groups.generation or not groups.add_reals(total):
        return 0
    groups.begin_walk(groups.generation)
    return 1


cdef object box_values(Value values):
    return (<GroupSource>values.borrowed()).lazy_values(generation_of(values))


lenders.is_lender, lenders.next_of_object, lenders.box_values = is_lender, next_of_object, box_values
lenders.begin_values, lenders.next_of_values, lenders.add_integers = begin_values, next_of_values, add_integers
lenders.add_reals = add_reals


cdef int next_record(void* host, Heap* heap, Value* record) except -1:
    mark_user_code(False)
    cdef bint found = (<Compiled>host).upstream.lend(heap, record)
    mark_user_code(True)
    return found


cdef int flush(void* host) except -1:
    mark_user_code(False)
    (<Compiled>host).sink.flush()
    mark_user_code(True)
    return 0


cdef int stage(void* host, Heap* heap, Value record) except -1:
    if not (<Compiled>host).sink.stage_unboxed(heap, record):
        heap.epoch += 1
        (<Compiled>host).sink.stage(box(heap[0], record))
    return 0


cdef int begin_record(void* host) except -1:
    return (<Compiled>host).sink.begin_record()


cdef int end_record(void* host) except -1:
    return (<Compiled>host).sink.end_record()


cdef int take_combined(void* host) except -1:
    cdef Buffer* value = &(<Compiled>host).combined
    cdef size_t size = value.size
    value.size = 0
    return (<CombiningCollector>(<Compiled>host).sink).append(value.data, size)


cdef int probe(PyObject* matches, const Buffer* key) noexcept:
    return (<Matches>matches).look_up(key)


cdef int capture(PyObject* matches, const Buffer* key_and_value, size_t key_size) except -1:
    return (<Matches>matches).capture(key_and_value, key_size)


class Abandoned(BaseException):
    """Thrown into a suspended program, so that its generators are closed."""


@cython.final
@cython.no_gc_clear
cdef class Compiled(Stream):
    cdef Machine machine
    cdef Stream upstream, uncompiled
    cdef Sink sink
    cdef Buffer combined
    cdef object program  # Keeps alive every object that the machine borrows.
    cdef readonly bint has_given_up

    def __init__(self, program, Stream upstream not None, Sink sink, Stream uncompiled, bint collects_always=False):
        self.program, self.upstream, self.sink, self.uncompiled = program, upstream, sink, uncompiled
        self.machine.may_give_up = uncompiled is not None
        self.machine.collects_always = collects_always
        self.load()
        self.connect()

    cdef int load(self) except -1:
        cdef Machine* machine = &self.machine
        cdef Instruction* step
        cdef size_t variables = self.program.variables
        machine.allocate(variables, len(self.program.constants), len(self.program.instructions))
        for place, constant in enumerate(self.program.constants, variables):
            machine.at(place)[0] = unbox_lasting(constant)
        for place, given in enumerate(self.program.instructions):
            step = machine.instruction(place)
            step.operation, step.number = OPERATIONS[given.operation], given.number
            step.out, step.callee = machine.at(given.out), machine.at(given.callee)
            step.a, step.b, step.c = machine.at(given.a), machine.at(given.b), machine.at(given.c)
            step.target, step.handler = machine.instruction(given.target), machine.instruction(given.handler)
            step.expected, step.name = <PyObject*>given.expected, <PyObject*>given.name
            if given.stub is None:
                step.fallback = <PyObject*>given.fallback
            else:
                step.stub = <PyObject*>given.stub
            for operand in given.operands:
                step.operands.push_back(machine.at(operand))
            for operand, is_last_use in given.arguments:
                step.arguments.push_back(Argument(machine.at(operand), is_last_use))
        return 0

    cdef int connect(self) except -1:
        cdef Host* host = &self.machine.host
        host.self = <void*>self
        host.next_record, host.stage, host.flush, host.take_combined = next_record, stage, flush, take_combined
        host.probe, host.capture, host.begin_record, host.end_record = probe, capture, begin_record, end_record
        if isinstance(self.upstream, GroupSource):
            host.groups, host.generation = <PyObject*>self.upstream, &(<GroupSource>self.upstream).generation
        if self.sink is None:
            return 0
        host.staged, host.flush_size = &self.sink.staged, &self.sink.flush_size
        host.count, host.limit = &self.sink.count, &self.sink.limit
        encoder = getattr(self.sink, "encoder", None)
        if type(self.sink) is CombiningCollector and self.upstream is (<CombiningCollector>self.sink).groups:
            host.staged = &self.combined
        elif type(encoder) is PairEncoder:
            host.tag = (<PairEncoder>encoder).tag
        elif type(encoder) is OrderEncoder:
            host.reverse = (<OrderEncoder>encoder).reverse
        return 0

    cdef object pull(self):
        cdef Status status
        if not self.has_given_up:
            mark_user_code(True)
            status = self.machine.run()
            mark_user_code(False)
            if status != kOutpaced:
                return self.machine.take_record() if status == kSuspended else END
            self.has_given_up = True
        return self.uncompiled.pull()

    def abandon_record(self):
        self.close()
        (self.uncompiled if self.has_given_up else self.upstream).abandon_record()

    def close(self):
        if self.machine.throw_in(Abandoned()):
            try:
                self.machine.run()
            except Abandoned:
                pass

    def fallback_counts(self):
        return [self.machine.program[place].calls for place in range(self.machine.program.size())]
