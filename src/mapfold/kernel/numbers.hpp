// Reads the digits of Decimals and of wide integers, for keys and values alike.
#pragma once

#include "objects.hpp"

namespace mapfold {

// A finite Decimal of at most 18 digits: the coefficient times ten to the exponent.
struct ShortDecimal {
    bool negative = false;
    uint64_t coefficient = 0;
    int64_t exponent = 0;

    // Takes what str() gives for a Decimal. Returns false for a longer one, a far exponent, an infinity or a NaN.
    bool parse(Span text) {
        const uint8_t *at = text.data, *const end = at + text.size;
        negative = *at == '-';
        bool after_point = false;
        for (at += negative; at < end && (*at | 0x20) != 'e'; ++at) {
            if (*at == '.') {
                after_point = true;
            } else if (uint8_t(*at - '0') > 9 || coefficient >= 100'000'000'000'000'000) {
                return false;
            } else {
                coefficient = coefficient * 10 + (*at - '0');
                exponent -= after_point;
            }
        }
        if (at == end) return true;
        if (end - at > 11) return false;
        int64_t power = 0;
        for (const uint8_t* digit = at + 2; digit < end; ++digit) power = power * 10 + (*digit - '0');
        exponent += at[1] == '-' ? -power : power;
        return true;
    }

    // Returns text from which Decimal() makes this number, as a new reference.
    PyObject* new_text() const {
        uint8_t text[48], *const end = text + sizeof text, *at = end;
        const auto prepend = [&at](uint64_t digits, bool minus) {
            do *--at = uint8_t('0' + digits % 10);
            while (digits /= 10);
            if (minus) *--at = '-';
        };
        prepend(uint64_t(std::abs(exponent)), exponent < 0);
        *--at = 'E';
        prepend(coefficient, negative);
        return text_from_ascii(at, size_t(end - at));
    }
};

// Writes an int in `size` big-endian bytes. Returns false if it does not fit.
inline bool read_wide_integer(PyObject* integer, uint8_t* to, size_t size, bool is_signed) {
    auto* digits = reinterpret_cast<PyLongObject*>(integer);
#if PY_VERSION_HEX >= 0x030d0000
    const bool fits = _PyLong_AsByteArray(digits, to, size, false, is_signed, true) == 0;
#else
    const bool fits = _PyLong_AsByteArray(digits, to, size, false, is_signed) == 0;
#endif
    if (!fits) PyErr_Clear();
    return fits;
}

inline PyObject* wide_integer_from(const uint8_t* from, size_t size, bool is_signed) {
    return checked(_PyLong_FromByteArray(from, size, false, is_signed));
}

}  // namespace mapfold
