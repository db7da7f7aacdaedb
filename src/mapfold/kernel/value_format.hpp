// The bytes of a value: its tag, and what follows the tag. Kept work holds them, so a tag never changes its meaning.
//
// Counts and sizes are varints. A span is a size and that many bytes. A label is a span, which layouts.py describes.
// Attributes are a count and the values of that many leading fields, then a count and that many names with values.
#pragma once

#include <utility>

#include "objects.hpp"

namespace mapfold {
namespace values {

enum Tag : uint8_t {
    kNone, kFalse, kTrue, kInteger, kFloat, kAscii, kUtf8, kBytes, kTuple, kList, kDict, kDate, kDatetime, kPickle,
    kWideInteger,    // A span, in big-endian two's complement. Only for what does not fit 64 bits.
    kZonedDatetime,  // The 10 bytes of kDatetime, a byte for the fold, and the tzinfo as a value.
    kTime,           // The last 6 bytes of kDatetime, a byte for the fold, and the tzinfo as a value.
    kTimedelta,      // Varints: the days in zigzag form, the seconds and the microseconds.
    kUtc,
    kTimezone,       // The offset and the name or None, as values.
    kZone,           // A label.
    kDecimal,        // Varints: twice the exponent's zigzag form, plus 1 if the sign is minus; and the coefficient.
    kDecimalText,    // A span. Only for what is no ShortDecimal.
    kUuid,           // 16 big-endian bytes, and `is_safe` as a value, which is None for unknown.
    kSet,            // As kTuple.
    kFrozenSet,      // As kTuple.
    kCounter,        // As kDict.
    kDefaultDict,    // As kDict, and a byte for `default_factory`.
    kEnum,           // A label, and the member's value.
    kNamedTuple,     // A label, and the items as a tuple with its own tag.
    kDataclass,      // A label and attributes.
    kModel,          // A label; attributes; a count of the fields that were set, and for each its position from 1, or 0
                     // and its name; the extra fields as a value; and the private attributes as a value.
    kReduced,        // A label, and a tuple of arguments for the class.
    kSmallInteger = 0x80,  // Plus the number, 0 to 127.
};

constexpr uint8_t kFactories = 7;

inline PyObject* default_factory(uint8_t number) {
    PyTypeObject* const types[] = {&PyLong_Type, &PyFloat_Type, &PyUnicode_Type,
                                   &PyList_Type, &PySet_Type,   &PyDict_Type};
    return number ? reinterpret_cast<PyObject*>(types[number - 1]) : Py_None;
}

MAPFOLD_INLINE uint64_t zigzag(int64_t number) { return uint64_t(number) << 1 ^ uint64_t(number >> 63); }

MAPFOLD_INLINE int64_t unzigzag(uint64_t folded) { return int64_t(folded >> 1 ^ (0 - (folded & 1))); }

MAPFOLD_INLINE void append_varint(Buffer& out, uint64_t number) {
    out.end_at(put_varint(out.room(kMaxVarint), number));
}

MAPFOLD_INLINE void append_header(Buffer& out, Tag tag, uint64_t number) {
    uint8_t* to = out.room(1 + kMaxVarint);
    *to = tag;
    out.end_at(put_varint(to + 1, number));
}

MAPFOLD_INLINE void append_span(Buffer& out, Tag tag, Span span) {
    append_header(out, tag, span.size);
    out.append(span.data, span.size);
}

MAPFOLD_INLINE void append_integer(Buffer& out, int64_t number) {
    if (uint64_t(number) < 0x80) {
        out.push(uint8_t(kSmallInteger + number));
    } else {
        append_header(out, kInteger, zigzag(number));
    }
}

MAPFOLD_INLINE void append_float(Buffer& out, double number) {
    out.push(kFloat);
    out.append(&number, sizeof number);
}

// Moves past the value only if it is an integer.
MAPFOLD_INLINE bool take_integer(const uint8_t*& from, int64_t& number) {
    if (*from >= kSmallInteger) {
        number = *from++ - kSmallInteger;
        return true;
    }
    if (*from != kInteger) return false;
    number = unzigzag(take_varint(++from));
    return true;
}

MAPFOLD_INLINE Span take_span(const uint8_t*& from) {
    const size_t size = take_varint(from);
    return {std::exchange(from, from + size), size};
}

}  // namespace values
}  // namespace mapfold
