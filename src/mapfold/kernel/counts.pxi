# A task's counts. User code may count from many threads, and these need no lock, since they run no Python code.

def add_count(dict counts not None, name, amount):
    counts[name] = counts.get(name, 0) + amount


cpdef settle_counts(dict counts, dict settled):
    for name, amount in counts.items():
        settled[name] = settled.get(name, 0) + amount
    counts.clear()


@cython.final
cdef class Checkpoint:
    cdef Sink sink
    cdef object context, then
    cdef dict settled

    def __init__(self, Sink sink not None, context, dict settled not None, then):
        self.sink, self.context, self.settled, self.then = sink, context, settled, then

    cdef bint reach(self) except -1:
        """Returns whether Python code may have run."""
        cdef bint flushes = self.sink.staged.size >= self.sink.batch_size
        settle(self.sink)
        if counts := <dict?>self.context.counts:
            settle_counts(counts, self.settled)
        if self.then is not None:
            self.then()
        return flushes or self.then is not None

    def __call__(self):
        self.reach()


cdef inline bint announce(on_record) except -1:
    if type(on_record) is Checkpoint:
        return (<Checkpoint>on_record).reach()
    on_record()
    return True
