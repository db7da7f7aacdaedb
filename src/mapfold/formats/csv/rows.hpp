// Gives scanned rows as dictionaries, either as objects or unboxed.
#pragma once

#include "mapfold/kernel/rows.hpp"
#include "mapfold/kernel/utf8_validation.hpp"
#include "scanner.hpp"

namespace mapfold::csv {

MAPFOLD_INLINE Span span_of(std::string_view text) { return {reinterpret_cast<const uint8_t*>(text.data()), text.size()}; }

inline bool can_be_viewed(const FieldTable& table) {
    return table.text().size() < vm::kLongest && !utf8::has_surrogate(span_of(table.text()));
}

inline PyObject* row_dict(const vm::RowShape& shape, size_t width, const FieldTable& table, size_t index) {
    const Row& row = table.rows[index];
    return shape.dict(width, [&](size_t place) {
        const Span field = span_of(table.field(row, place));
        // Python shares its strings of one character.
        return field.size > 1 && (row.is_ascii || scan::is_ascii(field)) ? text_from_ascii(field.data, field.size)
                                                                         : text_from_utf8(field.data, field.size);
    });
}

// Only for a table that `can_be_viewed`.
MAPFOLD_INLINE vm::Value unboxed_row(const vm::RowShape& shape, size_t width, const FieldTable& table, size_t index, vm::Heap& heap) {
    const Row& row = table.rows[index];
    const vm::Value whole = vm::text(span_of(table.text()), row.is_ascii);
    const Field* const fields = &table.fields[row.first_field];
    if (MAPFOLD_RARELY(row.count < width)) {
        return shape.table(heap, width, [&](size_t place) { return vm::text(span_of(table.field(row, place)), row.is_ascii); });
    }
    return shape.table(heap, width, [&](size_t place) {
        const vm::Value field = whole.part(fields[place].start, fields[place].end - fields[place].start);
        if (!field) __builtin_unreachable();
        return field;
    });
}

}  // namespace mapfold::csv
