// One line of CSV, as `csv.reader` splits it with double quotes.
#pragma once

#include "strings.hpp"

namespace mapfold::vm {

// The field whose opening quote is at `at`, which moves past the closing one. Absent if there is none.
inline Value take_quoted_field(Heap& heap, Value line, size_t& at) {
    const size_t start = at + 1;
    size_t doubled = 0;
    for (at = start; (at = scan::find_byte(line.span(), at, '"')) + 1 < line.size() && line.data()[at + 1] == '"'; at += 2) ++doubled;
    if (at >= line.size()) return {};
    const Value field = line.part(start, at++ - start);
    if (!doubled) return field;
    uint8_t *const first = heap.room(field.size()), *to = first;
    for (size_t from = 0; from < field.size(); ++from) from += (*to++ = field.data()[from]) == '"';
    return finish(heap, Kind::kText, first, to, line.head & kAscii);
}

// As `read_row` in csv_rows.py, if the line is exactly one row. The compiler has checked the delimiter.
inline Value call_read_csv_row(Heap& heap, Instruction& step) {
    Value line = heap.string(*step.a);
    const Value delimiter = heap.string(*step.b);
    if (!line.is(Kind::kText) || delimiter.size() != 1) return {};
    if (step.epoch != heap.epoch) {
        step.cached = heap.unbox(Owned(PyObject_CallNoArgs(step.c->object())).get());
        step.epoch = heap.epoch;
    }
    size_t size = line.size();
    while (size && (line.data()[size - 1] == '\n' || line.data()[size - 1] == '\r')) --size;
    line = line.part(0, size);
    if (!step.cached.is(Kind::kInt)) return {};
    if (scan::any(line.span(), [](scan::Bytes bytes) { return (bytes == '\n') | (bytes == '\r') | (bytes == 0); })) return {};
    const Value row = heap.sequence(Kind::kList, 0, 16);
    for (size_t at = 0; size && at <= size; ++at) {
        Value field;
        if (at < size && line.data()[at] == '"') {
            field = take_quoted_field(heap, line, at);
            if (!field || (at < size && line.data()[at] != *delimiter.data())) return {};
        } else {
            const size_t start = std::exchange(at, scan::find_byte(line.span(), at, *delimiter.data()));
            field = line.part(start, at - start);
        }
        if (int64_t(field.size()) > step.cached.integer()) return {};
        heap.push(row.sequence(), field);
    }
    return heap.tuple(row, integer(1));
}

}  // namespace mapfold::vm
