# Count and Sum of integers, done in the kernel. Any other group goes to the aggregator's own code.

from itertools import chain


@cython.final
cdef class Totals(Operator):
    cdef Total total

    def __init__(self, MergedGroups groups not None, function, str kind not None):
        Operator.__init__(self, groups, function)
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
        accumulators = chain(decode_values(to_bytes(so_far.data, so_far.size)), lazy_values(groups))
        mark_user_code(True)
        (pair,) = self.function(key, accumulators)
        mark_user_code(False)
        return pair
