# Lines that become objects only when they are asked for: one at a time, or not at all if a Shortcut takes them.

@cython.final
cdef class IndexedText:
    cdef LineIndex index


@cython.final
cdef class Lines:
    cdef IndexedText text
    cdef Py_ssize_t first, count
    cdef list listed  # So that a reader that walks them several times makes them once.

    cdef inline object line(self, size_t place):
        return self.text.index.text(self.first + place)

    def __len__(self):
        return self.count

    def __getitem__(self, which):
        chosen = range(self.count)[which]
        if type(chosen) is not range:
            return self.line(chosen)
        if chosen.step != 1:
            return [self.line(place) for place in chosen]
        return lines_within(self.text, self.first + <size_t>chosen.start, len(chosen))

    def __iter__(self):
        if self.listed is None:
            self.listed = [self.line(place) for place in range(self.count)]
        return iter(self.listed)


cdef Lines lines_within(IndexedText text, size_t first, size_t count):
    cdef Lines lines = Lines.__new__(Lines)
    lines.text, lines.first, lines.count = text, first, count
    return lines


def lazy_lines(str text not None):
    if not text.isascii():
        return text.split("\n")
    cdef IndexedText indexed = IndexedText.__new__(IndexedText)
    indexed.index.assign(text)
    return lines_within(indexed, 0, indexed.index.count())


def split_lines(str text not None):
    return as_list(lazy_lines(text))
