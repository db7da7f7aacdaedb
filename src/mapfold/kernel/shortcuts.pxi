# What the library's mappers and aggregators do, done in the kernel. Any record or group outside the common case
# goes to the Python code that these stand in for, so results and errors are that code's own.

from itertools import chain

cdef extern from "interpreter.hpp" namespace "mapfold":
    cdef enum Operation:
        kLower, kWords, kFind, kSearch, kCut, kCutWords, kPick, kToInteger, kToFloat, kToNumber

    cdef enum Form:
        kCounted, kLines, kValues, kPairs, kOrdered

    cdef cppclass Interpreter:
        Form form
        vector[int] key, value
        int tag
        bint reverse
        void add_register(object) except +
        void add_instruction(Operation, size_t, size_t, Py_ssize_t, object) except +
        bint run(Span, bint, Buffer&, uint64_t&) except +
        bint takes_many_lines()
        bint run_object(object, Buffer&, uint64_t&) except +


cdef dict OPERATIONS = {
    "lower": kLower, "words": kWords, "find": kFind, "search": kSearch, "cut": kCut, "cut words": kCutWords,
    "pick": kPick, "int": kToInteger, "float": kToFloat, "number": kToNumber,
}
cdef dict FORMS = {"counted": kCounted, "lines": kLines, "values": kValues, "pairs": kPairs, "ordered": kOrdered}


cdef Encoder encoder_of(Sink sink):
    return (<Collector>sink).encoder if type(sink) in (SortingCollector, CombiningCollector) else None


def intake_of(Sink sink not None):
    cdef Encoder encoder = encoder_of(sink)
    if type(encoder) is OrderEncoder:
        return "ordered", (<OrderEncoder>encoder).key
    if type(encoder) is PairEncoder and (<PairEncoder>encoder).is_plain:
        return "pairs", None
    if type(sink) is ValueSink and (<ValueSink>sink).prepare is None:
        return "values", None
    return {Sink: "counted", LineSink: "lines"}.get(type(sink)), None


cdef int flatten(vector[int]* nodes, shape, int registers) except -1:
    if type(shape) is tuple and shape:
        nodes.push_back(-len(shape))
        for item in shape:
            flatten(nodes, item, registers)
    elif 0 <= shape < registers:
        nodes.push_back(shape)
    else:
        raise ValueError("there is no such register")
    return 0


cdef int load_program(Interpreter* interpreter, constants, tuple instructions, key, value) except -1:
    """Its form must be set. It borrows the instructions' operands."""
    for constant in (None, *constants):
        interpreter.add_register(constant)
    for name, source, target, number, operand in instructions:
        if name in ("words", "cut words", "find", "cut") and not (type(operand) is bytes and operand):
            raise ValueError(f"{name} needs some bytes")
        interpreter.add_instruction(OPERATIONS[name], source, target, number, operand)
    if key is not None or interpreter.form == kPairs:
        flatten(&interpreter.key, key, 1 + len(constants))
    flatten(&interpreter.value, value, 1 + len(constants))
    return 0


@cython.final
cdef class Shortcut(Stream):
    cdef Stream upstream
    cdef Source lender
    cdef Sink sink
    cdef Interpreter interpreter
    cdef tuple instructions  # Owns the operands.
    cdef Py_ssize_t lines_at_once
    cdef uint64_t singly_until  # After several lines are declined together.
    cdef readonly uint64_t declined

    def __init__(self, Stream upstream not None, Sink sink not None, constants, instructions, key, value):
        self.upstream = upstream
        self.lender = upstream if isinstance(upstream, Source) else None
        self.sink = sink
        self.instructions = tuple(map(tuple, instructions))
        self.interpreter.form = FORMS[intake_of(sink)[0]]
        load_program(&self.interpreter, constants, self.instructions, key, value)
        self.lines_at_once = 32 if self.interpreter.takes_many_lines() else 1
        if self.interpreter.form == kPairs:
            self.interpreter.tag = (<PairEncoder>encoder_of(sink)).tag
        elif self.interpreter.form == kOrdered:
            self.interpreter.reverse = (<OrderEncoder>encoder_of(sink)).reverse

    cdef object pull(self):
        cdef Sink sink = self.sink
        cdef Source lender = self.lender if self.lender is not None and self.lender.on_record is None else None
        cdef Span text
        cdef Py_ssize_t lent = 0
        while True:
            if lender is not None:
                lent = lender.peek_ascii(&text, 1 if lender.count < self.singly_until else self.lines_at_once)
            if lent:
                lender.holds_record = False
                if self.interpreter.run(text, True, sink.staged, sink.count):
                    lender.skip(lent)
                    lender.count += lent
                elif lent > 1:
                    self.singly_until = lender.count + lent
                else:
                    self.declined += 1
                    return lender.pull()
            else:
                record = self.upstream.pull()
                if record is END:
                    return END
                if not self.interpreter.run_object(record, sink.staged, sink.count):
                    self.declined += 1
                    return record
            if sink.staged.size >= sink.flush_size:
                sink.flush()

    def abandon_record(self):
        self.upstream.abandon_record()


@cython.final
cdef class Totals(Step):
    cdef Total total

    def __init__(self, MergedGroups groups not None, function, str kind not None):
        Step.__init__(self, groups, function)
        self.total.kind = TOTALS[kind]

    cdef object pull(self):
        cdef MergedGroups groups = <MergedGroups>self.upstream
        cdef const Record* record
        key = groups.pull()
        if key is END:
            return END
        self.total.reset()
        while True:
            record = groups.next_in_group()
            if record == NULL:
                return key, self.total.number
            if not self.total.merge(record.payload_bytes()):
                return self.finish_in_python(groups, key, record)

    cdef object finish_in_python(self, MergedGroups groups, key, const Record* record):
        cdef Buffer so_far
        if not self.total.is_empty:
            self.total.append_accumulator(so_far)
        so_far.append(record.payload_bytes(), record.payload)
        accumulators = chain(decode_values(to_bytes(so_far.data, so_far.size)), groups.lazy_values())
        mark_user_code(True)
        (pair,) = self.function(key, accumulators)
        mark_user_code(False)
        return pair
