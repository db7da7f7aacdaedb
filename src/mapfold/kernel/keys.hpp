// Python keys as bytes that compare as the keys do: equal keys give equal bytes, whatever their type.
//
// No encoding is a prefix of another, so keys can be concatenated, and inverting the bytes reverses the order.
// The common types are encoded here. key_rules.py holds the rest and the table of tags, which this must match.
#pragma once

#include <cmath>
#include <utility>

#include "layouts.hpp"
#include "numbers.hpp"
#include "objects.hpp"

namespace mapfold {
namespace keys {

enum Tag : uint8_t {
    kEnd = 0x00,
    kNone = 0x02,
    kPositive = 0x1b,  // Plus the bytes in the whole part, 0 to 8.
    kHuge = 0x24,
    kInfinity = 0x25,
    kMirror = 0x35,    // A negative number's tag is this minus the tag of its magnitude.
    kText = 0x30,
    kBytes = 0x31,
    kDate = 0x40,
    kNaiveDatetime = 0x41,
    kAwareDatetime = 0x42,
    kDuration = 0x45,
    kUuid = 0x50,
    kTuple = 0x60,
};

constexpr int kMaxDepth = 100;

inline PyObject* other_rules = nullptr;  // key_rules.encode_other

// Ends with 0, so the bytes 0 and 1 are written as 1 1 and 1 2. Reads eight bytes before the string.
MAPFOLD_INLINE void append_string(Buffer& out, Tag tag, Span string) {
    uint8_t* to = out.room(string.size + 2);
    *to++ = tag;
    if (MAPFOLD_RARELY(copy_word_finding_low_bytes<2>(to, string))) {
        to = out.room(2 * string.size + 2) + 1;
        for (size_t at = 0; at < string.size; ++at) {
            const uint8_t byte = string.data[at];
            if (byte < 2) *to++ = 1;
            *to++ = byte < 2 ? byte + 1 : byte;
        }
    } else {
        to += string.size;
    }
    *to++ = kEnd;
    out.end_at(to);
}

// The whole part, then 0, or else the fraction as a double with bit 62 set and a 0 to say that it is exact.
MAPFOLD_INLINE void append_number(Buffer& out, bool negative, uint64_t whole, double fraction) {
    const int size = whole ? 8 - __builtin_clzll(whole) / 8 : 0;
    const uint64_t flip = negative ? ~uint64_t(0) : 0;
    uint8_t* to = out.room(20);
    *to++ = uint8_t(negative ? kMirror - (kPositive + size) : kPositive + size);
    if (size) store(to, __builtin_bswap64(whole << (64 - 8 * size)) ^ flip);
    to += size;
    if (fraction != 0) {
        store(to, __builtin_bswap64(load<uint64_t>(reinterpret_cast<uint8_t*>(&fraction)) | uint64_t(1) << 62) ^ flip);
        to += 8;
    }
    *to++ = uint8_t(flip);
    out.end_at(to);
}

MAPFOLD_INLINE void append_integer(Buffer& out, int64_t number) {
    append_number(out, number < 0, number < 0 ? 0 - uint64_t(number) : uint64_t(number), 0);
}

// Returns false, having written nothing, for NaN and for what is too large.
MAPFOLD_INLINE bool append_float(Buffer& out, double number) {
    const double size = std::fabs(number);
    if (!(size < 0x1p64)) return false;
    append_number(out, number < 0, uint64_t(size), size - std::floor(size));
    return true;
}

// As key_rules._real, which explains it. Returns false, having written nothing, if the denominator is too large.
inline bool append_ratio(Buffer& out, int64_t numerator, uint64_t denominator) {
    if (denominator > uint64_t(1) << 53) return false;
    const uint64_t size = uint64_t(std::abs(numerator));
    uint64_t rest = size % denominator;
    double fraction = double(rest) / double(denominator);
    const double excess = std::fma(fraction, double(denominator), -double(rest));
    if (excess > 0) fraction = std::nextafter(fraction, 0.0);
    append_number(out, numerator < 0, size / denominator, fraction);
    if (excess == 0) return true;
    const size_t tail = --out.size;
    out.push(1);
    for (bool inverted = true;; inverted = !inverted) {
        const size_t term = out.size;
        if (rest) {
            append_number(out, false, denominator / rest, 0);
            --out.size;
        } else {
            out.push(kInfinity);
        }
        if (inverted) out.invert_from(term);
        if (!rest) break;
        denominator = std::exchange(rest, denominator % rest);
    }
    if (numerator < 0) out.invert_from(tail);
    return true;
}

inline bool append_uncommon(Buffer& out, PyObject* key, bool grouping, int depth);

// Returns whether `decode` gives back this very key, with its type. A `grouping` key must be hashable.
MAPFOLD_INLINE bool append(Buffer& out, PyObject* key, bool grouping, int depth = 0) {
    if (PyUnicode_CheckExact(key) && PyUnicode_IS_COMPACT_ASCII(key)) {
        append_string(out, kText, ascii_span(key));
        return true;
    }
    return append_uncommon(out, key, grouping, depth);
}

// This function and the next few return false, having written nothing, to leave a key to key_rules.py.
inline bool append_decimal(Buffer& out, PyObject* key) {
    ShortDecimal parts;
    if (!parts.parse(ascii_span(Owned(PyObject_Str(key)).get())) || std::abs(parts.exponent) > 18) return false;
    int64_t numerator = parts.negative ? -int64_t(parts.coefficient) : int64_t(parts.coefficient), power = 1;
    for (int64_t left = std::abs(parts.exponent); left; --left) power *= 10;
    if (parts.exponent < 0) return append_ratio(out, numerator, uint64_t(power));
    if (__builtin_mul_overflow(numerator, power, &numerator)) return false;
    append_integer(out, numerator);
    return true;
}

inline __int128 microseconds_of(PyObject* duration) {
    const __int128 days = PyDateTime_DELTA_GET_DAYS(duration), seconds = PyDateTime_DELTA_GET_SECONDS(duration);
    return (days * 86'400 + seconds) * 1'000'000 + PyDateTime_DELTA_GET_MICROSECONDS(duration);
}

inline bool append_duration(Buffer& out, PyObject* key) {
    const __int128 nanoseconds = microseconds_of(key) * 1000;
    if (nanoseconds != int64_t(nanoseconds)) return false;
    out.push(kDuration);
    append_integer(out, int64_t(nanoseconds));
    return true;
}

// As date.toordinal.
inline int64_t ordinal_of(PyObject* date) {
    // Years start in March here, so that a leap day is the last of its year.
    const int month = PyDateTime_GET_MONTH(date), year = PyDateTime_GET_YEAR(date) - (month < 3);
    const int in_year = (153 * ((month + 9) % 12) + 2) / 5 + PyDateTime_GET_DAY(date);
    return year * 365 + year / 4 - year / 100 + year / 400 + in_year - 306;
}

// The nanoseconds since the day before the year 1, which take 9 bytes from the year 585 on.
inline bool append_aware_datetime(Buffer& out, PyObject* key) {
    const int64_t hours = ordinal_of(key) * 24 + PyDateTime_DATE_GET_HOUR(key);
    const int64_t seconds = (hours * 60 + PyDateTime_DATE_GET_MINUTE(key)) * 60 + PyDateTime_DATE_GET_SECOND(key);
    __int128 instant = seconds * 1'000'000 + PyDateTime_DATE_GET_MICROSECOND(key);
    if (PyDateTime_DATE_GET_TZINFO(key) != PyDateTime_TimeZone_UTC) {
        const Owned offset(PyObject_CallMethodNoArgs(key, layouts::names.utcoffset));
        if (!PyDelta_CheckExact(offset.get())) return false;
        instant -= microseconds_of(offset.get());
    }
    instant *= 1000;
    if (!(instant >> 64)) return false;
    uint8_t bytes[20] = {kAwareDatetime, kHuge, 0, 0, 0, 0, 0, 0, 0, 9, uint8_t(instant >> 64)};
    store(bytes + 11, __builtin_bswap64(uint64_t(instant)));
    out.append(bytes, sizeof bytes);
    return true;
}

inline bool append_uuid(Buffer& out, PyObject* key) {
    const Owned number(PyObject_GetAttr(key, layouts::names.integer));
    uint8_t bytes[17] = {kUuid};
    if (!PyLong_CheckExact(number.get()) || !read_wide_integer(number.get(), bytes + 1, 16, false)) return false;
    out.append(bytes, sizeof bytes);
    return true;
}

// Returns whether every item is exact.
MAPFOLD_INLINE bool append_tuple(Buffer& out, PyObject* key, bool grouping, int depth) {
    bool exact = true;
    out.push(kTuple);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); ++i) {
        exact &= append(out, PyTuple_GET_ITEM(key, i), grouping, depth + 1);
    }
    out.push(kEnd);
    return exact;
}

// Returns false, having written nothing, to leave a key to key_rules.py.
inline __attribute__((noinline)) bool append_object(Buffer& out, PyObject* key, bool grouping, int depth) {
    if (depth >= kMaxDepth - 1) return false;
    if (PyDateTime_CheckExact(key)) return append_aware_datetime(out, key);
    if (PyDelta_CheckExact(key)) return append_duration(out, key);
    const layouts::Layout layout = layouts::for_key(key);
    switch (layout.kind()) {
        case layouts::kDecimalKey: return append_decimal(out, key);
        case layouts::kUuidKey: return append_uuid(out, key);
        case layouts::kMemberKey: {
            PyObject* encoded = layouts::find_by_id(layout.detail(), key);
            if (encoded) out.append(bytes_span(encoded).data, bytes_span(encoded).size);
            return encoded;
        }
        case layouts::kTupleKey:
            append_tuple(out, key, grouping, depth);
            return true;
        case layouts::kDataclassKey:
            out.append(layout.label().data, layout.label().size);
            for (Py_ssize_t i = 0; i < layout.field_count(); ++i) {
                append(out, Owned(PyObject_GetAttr(key, layout.field(i))).get(), grouping, depth + 1);
            }
            out.push(kEnd);
            return true;
    }
    return false;
}

inline bool append_uncommon(Buffer& out, PyObject* key, bool grouping, int depth) {
    if (PyLong_CheckExact(key) || PyBool_Check(key)) {
        if (int64_t number; read_integer(key, number)) {
            append_integer(out, number);
            return !PyBool_Check(key);
        }
    } else if (PyTuple_CheckExact(key) && depth < kMaxDepth) {
        return append_tuple(out, key, grouping, depth);
    } else if (PyUnicode_CheckExact(key)) {
        append_string(out, kText, bytes_span(Owned(utf8_of(key)).get()));
        return true;
    } else if (PyFloat_CheckExact(key)) {
        if (append_float(out, PyFloat_AS_DOUBLE(key))) return false;
    } else if (key == Py_None) {
        out.push(kNone);
        return true;
    } else if (PyBytes_CheckExact(key)) {
        append_string(out, kBytes, bytes_span(key));
        return true;
    } else if (PyDate_CheckExact(key)) {
        out.push(kDate);
        append_calendar_fields(out, key, false);
        return false;
    } else if (is_plain_datetime(key)) {
        out.push(kNaiveDatetime);
        append_calendar_fields(out, key, true);
        out.append("\0\0", 2);  // Nanoseconds, which NumPy and pandas have.
        return false;
    } else if (append_object(out, key, grouping, depth)) {
        return false;
    }
    const Owned encoded(PyObject_CallFunction(other_rules, "OOi", key, grouping ? Py_True : Py_False, depth));
    const Span span = bytes_span(encoded.get());
    out.append(span.data, span.size);
    return false;
}

inline PyObject* decode_string(const uint8_t*& from, Tag tag) {
    const uint8_t* start = from;
    uint8_t all_bits = 0;
    bool escaped = false;
    for (; *from; ++from) {
        all_bits |= *from;
        escaped |= *from == 1;
    }
    const size_t size = size_t(from++ - start);
    if (!escaped && tag == kText && all_bits < 0x80) return text_from_ascii(start, size);
    Buffer plain;
    for (size_t at = 0; at < size; ++at) plain.push(start[at] == 1 ? start[++at] - 1 : start[at]);
    return tag == kText ? text_from_utf8(plain.data, plain.size) : bytes_from(plain.data, plain.size);
}

MAPFOLD_INLINE int64_t take_integer(const uint8_t*& from) {
    const uint8_t tag = *from++;
    const bool negative = tag < kPositive;
    uint64_t whole = 0;
    for (int left = (negative ? kMirror - tag : tag) - kPositive; left > 0; --left, ++from) {
        whole = whole << 8 | uint8_t(negative ? ~*from : *from);
    }
    ++from;
    return int64_t(negative ? 0 - whole : whole);
}

// Only for keys that `append` called exact. Returns a new reference.
inline PyObject* decode(const uint8_t*& from) {
    const uint8_t tag = *from++;
    if (tag == kText || tag == kBytes) return decode_string(from, Tag(tag));
    if (tag == kNone) Py_RETURN_NONE;
    if (tag == kTuple) {
        const Owned items(PyList_New(0));
        while (*from != kEnd) {
            if (PyList_Append(items.get(), Owned(decode(from)).get())) throw PythonError();
        }
        ++from;
        return checked(PyList_AsTuple(items.get()));
    }
    return checked(PyLong_FromLongLong(take_integer(--from)));
}

}  // namespace keys
}  // namespace mapfold
