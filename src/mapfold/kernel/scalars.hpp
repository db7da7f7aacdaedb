// A text, a number or None, without a Python object: how it is parsed, and how each codec writes it.
// Every function that returns false has met a case that it leaves to Python.
#pragma once

#include "keys.hpp"
#include "lines.hpp"
#include "record.hpp"
#include "scanning.hpp"
#include "values.hpp"

namespace mapfold {

struct Scalar {
    enum Kind : uint8_t { kText, kInteger, kFloat, kDecimal, kNone, kOther };

    Kind kind = kOther;
    bool ascii = false;  // If not set, the text may still be.
    Span text{};         // UTF-8, within a PaddedText.
    int64_t integer = 0;
    uint64_t scale = 1;  // A decimal is `integer / scale`.
    double real = 0;

    static Scalar of(PyObject* object, PaddedText& room) {
        Scalar scalar;
        if (PyUnicode_CheckExact(object)) {
            Py_ssize_t size;
            if (const char* utf8 = PyUnicode_AsUTF8AndSize(object, &size)) {
                const uint8_t* copy = room.assign({reinterpret_cast<const uint8_t*>(utf8), size_t(size)});
                scalar.set_text({copy, size_t(size)}, PyUnicode_IS_ASCII(object));
            } else {
                PyErr_Clear();  // A lone surrogate.
            }
        } else if (PyLong_CheckExact(object)) {
            if (read_integer(object, scalar.integer)) scalar.kind = kInteger;
        } else if (PyFloat_CheckExact(object)) {
            scalar.kind = kFloat;
            scalar.real = PyFloat_AS_DOUBLE(object);
        } else if (object == Py_None) {
            scalar.kind = kNone;
        }
        return scalar;
    }

    MAPFOLD_INLINE void set_text(Span span, bool known_ascii) {
        kind = kText;
        text = span;
        ascii = known_ascii;
    }

    // As int().
    bool parse_integer(Span from) {
        kind = kInteger;
        return parse_digits(from) && scale == 1;
    }

    // As mappers.number(): an int for digits alone, and else a Decimal.
    bool parse_number(Span from) {
        if (!parse_digits(from)) return false;
        kind = scale == 1 && from.data[0] != '-' ? kInteger : kDecimal;
        return true;
    }

    // As float().
    bool parse_float(Span from) {
        kind = kFloat;
        if (!parse_digits(from) || std::abs(integer) > int64_t(1) << 53) return parse_any_float(from);
        // Both operands are exact, so the quotient is rounded once.
        real = std::copysign(double(integer) / double(scale), from.data[0] == '-' ? -1.0 : 1.0);
        return true;
    }

    MAPFOLD_INLINE bool append_key(Buffer& out, bool& exact) const {
        if (kind == kText) {
            keys::append_string(out, keys::kText, text);
        } else if (kind == kInteger) {
            keys::append_integer(out, integer);
        } else if (kind == kNone) {
            out.push(keys::kNone);
        } else {
            exact = false;
            if (kind == kFloat) return keys::append_float(out, real);
            return kind == kDecimal && keys::append_ratio(out, integer, scale);
        }
        return true;
    }

    MAPFOLD_INLINE bool append_value(Buffer& out) const {
        if (kind == kInteger) {
            values::append_integer(out, integer);
        } else if (kind == kText) {
            values::append_span(out, ascii || scan::is_ascii(text) ? values::kAscii : values::kUtf8, text);
        } else if (kind == kFloat) {
            values::append_float(out, real);
        } else if (kind == kNone) {
            out.push(values::kNone);
        } else {
            return false;
        }
        return true;
    }

    bool append_field(Buffer& out) const {
        if (kind == kText) return lines::append_plain_text(out, text);
        if (kind == kInteger) lines::append_integer(out, integer);
        if (kind == kFloat) lines::append_float(out, real);
        return kind == kInteger || kind == kFloat || kind == kNone;
    }

   private:
    // Up to 18 digits, with an optional minus sign before them and an optional point between them.
    bool parse_digits(Span from) {
        const bool negative = from.size && from.data[0] == '-';
        const uint8_t *const first = from.data + negative, *const end = from.data + from.size;
        if (first == end || end - first > 18) return false;
        int64_t digits = 0;
        uint64_t power = 0;  // Until the point.
        for (const uint8_t* at = first; at < end; ++at) {
            if (uint8_t(*at - '0') < 10) {
                digits = digits * 10 + (*at - '0');
                power *= 10;
            } else if (*at == '.' && !power && at > first && at + 1 < end) {
                power = 1;
            } else {
                return false;
            }
        }
        integer = negative ? -digits : digits;
        scale = power ? power : 1;
        return true;
    }

    bool parse_any_float(Span from) {
        char terminated[40];
        if (from.size >= sizeof terminated) return false;
        std::memcpy(terminated, from.data, from.size);
        terminated[from.size] = 0;
        char* end;
        real = PyOS_string_to_double(terminated, &end, nullptr);
        if (end == terminated) PyErr_Clear();
        return from.size && end == terminated + from.size;
    }
};

// Copies the text out of a record that an OrderEncoder wrote, if that is what it holds, and it is ASCII.
MAPFOLD_INLINE bool peek_ordered_ascii(const Record& record, PaddedText& room, Span& text) {
    if (record.payload) {
        const uint8_t* at = record.payload_bytes();
        if (*at++ != values::kAscii) return false;
        text.size = take_varint(at);
        text.data = room.assign({at, text.size});
        return true;
    }
    if (record.bytes[0] != keys::kText) return false;
    text.size = record.key - 2;
    text.data = room.assign({record.bytes + 1, text.size});
    return !scan::any(text, [](scan::Bytes bytes) { return bytes | scan::Bytes(bytes == 1); });  // 1 is the escape.
}

}  // namespace mapfold
