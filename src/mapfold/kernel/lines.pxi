# Lines that become objects only when they are asked for: one at a time, or not at all if compiled code takes them.

@cython.final
cdef class IndexedText:
    cdef LineIndex index


@cython.final
cdef class Lines(LentBatch):
    cdef IndexedText text
    cdef Py_ssize_t first
    cdef list listed  # So that a reader that walks them several times makes them once.

    cdef object record(self, Py_ssize_t place):
        return self.text.index.text(self.first + place)

    cdef bint unboxed_record(self, Py_ssize_t place, Heap* heap, Value* record) except -1:
        record[0] = self.text.index.view(self.first + place)
        return True

    def part(self, size_t start, size_t count):
        return lines_within(self.text, self.first + start, count)

    def __iter__(self):
        if self.listed is None:
            self.listed = [self.record(place) for place in range(self.count)]
        return iter(self.listed)


cdef Lines lines_within(IndexedText text, size_t first, size_t count):
    cdef Lines lines = Lines.__new__(Lines)
    lines.text, lines.first, lines.count = text, first, count
    return lines


def lazy_lines(str text not None):
    cdef IndexedText indexed = IndexedText.__new__(IndexedText)
    return lines_within(indexed, 0, indexed.index.count()) if indexed.index.assign(text) else text.split("\n")


def split_lines(str text not None):
    return as_list(lazy_lines(text))
