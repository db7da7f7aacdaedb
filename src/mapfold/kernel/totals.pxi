# Count, Sum, Mean, Min and Max of plain numbers, done in the kernel. Any other group goes to the aggregator's own code.

from itertools import chain


@cython.final
cdef class Totals(Operator):
    cdef Total total
    cdef MergedGroups groups
    cdef const Record* refused  # The first accumulator that the total could not take, if any.

    def __init__(self, MergedGroups groups not None, function, str kind not None):
        Operator.__init__(self, groups, function)
        self.groups = groups
        self.total.kind = TOTALS[kind]

    cdef object pull(self):
        key = self.groups.pull()
        if key is END:
            return END
        return (key, self.total.boxed_result()) if self.add_up() else self.finish_in_python(key)

    cdef bint lend(self, Heap* heap, Value* record) except -1:
        cdef Value key
        if not self.groups.lend(heap, &key):
            return False
        if key.is_object():
            held = take_reference(key.borrowed())
            record[0] = heap.share((held, self.total.boxed_result()) if self.add_up() else self.finish_in_python(held))
        elif self.add_up():
            record[0] = heap.tuple(key, self.total.result())
            return True
        else:
            record[0] = heap.share(self.finish_in_python(self.groups.record()))
        heap.epoch += 1
        return True

    cdef bint add_up(self) except -1:
        """Returns whether the total has the group's result."""
        self.total.reset()
        while True:
            self.refused = self.groups.next_in_group()
            if self.refused == NULL:
                return self.total.result().head
            if not self.total.merge(self.refused.payload_bytes()):
                return False

    cdef object finish_in_python(self, key):
        cdef Buffer so_far
        if not self.total.is_empty:
            self.total.append_accumulator(so_far)
        if self.refused != NULL:
            so_far.append(self.refused.payload_bytes(), self.refused.payload)
        accumulators = chain(decode_values(to_bytes(so_far.data, so_far.size)), lazy_values(self.groups))
        mark_user_code(True)
        (pair,) = self.function(key, accumulators)
        mark_user_code(False)
        return pair
