// What the key, value and text codecs share for reading and making Python objects.
#pragma once

#include <Python.h>
#include <datetime.h>

#include <exception>

#include "bytes.hpp"

namespace mapfold {

// Unwinds to Cython, which finds the Python exception already set.
struct PythonError : std::exception {};

MAPFOLD_INLINE PyObject* checked(PyObject* result) {
    if (MAPFOLD_RARELY(!result)) throw PythonError();
    return result;
}

// Owns one reference.
class Owned {
   public:
    explicit Owned(PyObject* object) : object_(checked(object)) {}
    Owned(const Owned&) = delete;
    Owned& operator=(const Owned&) = delete;
    ~Owned() { Py_XDECREF(object_); }
    PyObject* get() const { return object_; }
    PyObject* release() {
        PyObject* object = object_;
        object_ = nullptr;
        return object;
    }

   private:
    PyObject* object_;
};

inline void import_datetime() {
    PyDateTime_IMPORT;
    if (!PyDateTimeAPI) throw PythonError();
}

struct Span {
    const uint8_t* data;
    size_t size;
};

MAPFOLD_INLINE Span bytes_span(PyObject* bytes) {
    return {reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes)), size_t(PyBytes_GET_SIZE(bytes))};
}

MAPFOLD_INLINE Span ascii_span(PyObject* text) {
    return {reinterpret_cast<const uint8_t*>(reinterpret_cast<PyASCIIObject*>(text) + 1),
            size_t(PyUnicode_GET_LENGTH(text))};
}

// Python strings may hold lone surrogates, as file names do. This encoding keeps them, in code point order.
inline PyObject* utf8_of(PyObject* text) { return PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass"); }

inline PyObject* text_from_utf8(const uint8_t* from, size_t size) {
    return checked(PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(from), Py_ssize_t(size), "surrogatepass"));
}

MAPFOLD_INLINE PyObject* text_from_ascii(const uint8_t* from, size_t size) {
    PyObject* text = checked(PyUnicode_New(Py_ssize_t(size), 127));
    std::memcpy(PyUnicode_1BYTE_DATA(text), from, size);
    return text;
}

inline PyObject* bytes_from(const uint8_t* from, size_t size) {
    return checked(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(from), Py_ssize_t(size)));
}

template <uint8_t kLimit>
MAPFOLD_INLINE uint64_t low_bytes(uint64_t word) {
    constexpr uint64_t kOnes = 0x0101010101010101;
    return (word - kOnes * kLimit) & ~word & (kOnes * 0x80);
}

// Copies a span to a place with slack, and tells whether any byte was below `kLimit`.
template <uint8_t kLimit>
MAPFOLD_INLINE bool copy_finding_low_bytes(uint8_t* to, Span from) {
    const size_t size = from.size;
    if (size >= 8) {
        uint64_t found = 0;
        for (size_t at = 0; at + 8 < size; at += 8) {
            const uint64_t word = load<uint64_t>(from.data + at);
            store(to + at, word);
            found |= low_bytes<kLimit>(word);
        }
        const uint64_t last = load<uint64_t>(from.data + size - 8);
        store(to + size - 8, last);
        return found | low_bytes<kLimit>(last);
    }
    if (!size) return false;
    // Clamped indexes rather than a loop: word lengths vary too much for the branch predictor.
    uint64_t word = 0xff;
    for (size_t at = 7; at--;) word = word << 8 | from.data[std::min(at, size - 1)];
    store(to, word);
    return low_bytes<kLimit>(word);
}

// The same, for a span with eight readable bytes before it, as a str's or a bytes object's header gives it.
// Words vary too much in length for the branch predictor, so up to 16 bytes take no branch.
template <uint8_t kLimit>
MAPFOLD_INLINE bool copy_word_finding_low_bytes(uint8_t* to, Span from) {
    if (from.size > 16) return copy_finding_low_bytes<kLimit>(to, from);
    const size_t half = std::min<size_t>(from.size, 8);
    const uint64_t not_ours = kFirstBytes[8 - half];
    const uint64_t first = load<uint64_t>(from.data + half - 8), last = load<uint64_t>(from.data + from.size - 8);
    store(to + from.size - half, last);
    store(to, first >> ((64 - 8 * half) & 63));
    return low_bytes<kLimit>(first | not_ours) | low_bytes<kLimit>(last | not_ours);
}

// Whether an int fits 64 bits. Small ones need no call.
MAPFOLD_INLINE bool read_integer(PyObject* integer, int64_t& number) {
    auto* digits = reinterpret_cast<PyLongObject*>(integer);
#if PY_VERSION_HEX >= 0x030c0000
    if (PyUnstable_Long_IsCompact(digits)) {
        number = PyUnstable_Long_CompactValue(digits);
        return true;
    }
#else
    if (Py_SIZE(integer) == 1) {
        number = digits->ob_digit[0];
        return true;
    }
#endif
    int overflow;
    number = PyLong_AsLongLongAndOverflow(integer, &overflow);
    return !overflow;
}

// Neither a subclass nor aware of a time zone.
MAPFOLD_INLINE bool is_plain_datetime(PyObject* object) {
    return PyDateTime_CheckExact(object) && PyDateTime_DATE_GET_TZINFO(object) == Py_None &&
           !PyDateTime_DATE_GET_FOLD(object);
}

// Year, month and day in 4 big-endian bytes; for a datetime also hour, minute, second and microsecond in 6.
inline void append_calendar_fields(Buffer& out, PyObject* date, bool with_time) {
    const int year = PyDateTime_GET_YEAR(date);
    for (int field : {year >> 8, year, int(PyDateTime_GET_MONTH(date)), int(PyDateTime_GET_DAY(date))}) {
        out.push(uint8_t(field));
    }
    if (!with_time) return;
    const int micro = PyDateTime_DATE_GET_MICROSECOND(date);
    for (int field : {int(PyDateTime_DATE_GET_HOUR(date)), int(PyDateTime_DATE_GET_MINUTE(date)),
                      int(PyDateTime_DATE_GET_SECOND(date)), micro >> 16, micro >> 8, micro}) {
        out.push(uint8_t(field));
    }
}

}  // namespace mapfold
