// Reads the values of an Arrow array where they lie, as the objects that `to_pylist` would give, or unboxed.
//
// A column is checked once, and is refused if any of its values would be an error or has no form here.
#pragma once

#include <string>

#include "mapfold/kernel/rows.hpp"
#include "mapfold/kernel/utf8_validation.hpp"

namespace mapfold::arrow {

// In the order of KINDS in native.pyx.
enum Kind { kBool, kSigned, kUnsigned, kFloat, kText, kBytes, kDate, kTimestamp, kDecimal, kWideInteger, kObjects };

constexpr int64_t kFirstDay = -719162, kLastDay = 2932896;  // The years 1 to 9999, in days from 1970.
constexpr int64_t kSecondsInDay = 86400, kMicrosInSecond = 1000000;
constexpr int64_t kDecimalLimit = 1000000000000000000, kMostDecimals = 16;  // Those of an unboxed Decimal.

MAPFOLD_INLINE int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0); }

struct CalendarDay {
    int year, month, day;

    // Years are counted from March here, so that a leap day is the last of its year.
    explicit CalendarDay(int64_t days_from_1970) {
        const uint32_t days = uint32_t(days_from_1970 + 719468);
        const uint32_t century = (4 * days + 3) / 146097, in_century = (4 * days + 3) % 146097 / 4;
        const uint32_t years = (4 * in_century + 3) / 1461, in_year = (4 * in_century + 3) % 1461 / 4;
        const uint32_t months = (5 * in_year + 2) / 153;
        year = int(100 * century + years + (months >= 10));
        month = int((months + 2) % 12 + 1);
        day = int((5 * in_year + 2) % 153 / 5 + 1);
    }
};

// It owns nothing.
struct Column {
    Kind kind = kObjects;
    size_t width = 0;    // The bytes of a value, or of a string's offset.
    int64_t scale = 0;   // A decimal's places, or a timestamp's ticks in a second.
    size_t offset = 0;   // Of the first row in the buffers.
    Span validity{}, values{}, strings{};
    PyObject* python = nullptr;  // The list of kObjects, or the class of kDecimal.
    bool is_ascii = false;

    bool check(size_t count) {
        const size_t end = offset + count;
        const bool is_string = kind == kText || kind == kBytes;
        if (validity.data && validity.size * 8 < end) return false;
        if (kind == kBool ? values.size * 8 < end : values.size < (end + is_string) * width) return false;
        if (is_string) return check_strings(offset, end);
        if (kind == kDecimal && (scale < 0 || scale > kMostDecimals)) return false;
        const bool may_not_fit = kind >= kDate || (kind == kUnsigned && width == 8);
        for (size_t at = offset; may_not_fit && at < end; ++at) {
            if (!is_null(at) && !fits(at)) return false;
        }
        return true;
    }

    // A new reference.
    MAPFOLD_INLINE PyObject* object(size_t row) const {
        if (kind == kObjects) return Py_NewRef(PyList_GET_ITEM(python, Py_ssize_t(row)));
        const size_t at = offset + row;
        if (is_null(at)) return Py_NewRef(Py_None);
        switch (kind) {
            case kBool: return PyBool_FromLong(bit(values, at));
            case kFloat: return checked(PyFloat_FromDouble(real(at)));
            case kText: {
                const Span text = string(at);
                return is_ascii && text.size > 1 ? text_from_ascii(text.data, text.size) : text_from_utf8(text.data, text.size);
            }
            case kBytes: return bytes_from(string(at).data, string(at).size);
            case kDate: case kTimestamp: case kDecimal: return checked(uncommon_object(integer(at)));
            default: return checked(PyLong_FromLongLong(integer(at)));
        }
    }

    // A storable value, or absent.
    MAPFOLD_INLINE vm::Value unboxed(size_t row, vm::Heap& heap) const {
        if (kind == kObjects) return heap.storable(heap.unbox(PyList_GET_ITEM(python, Py_ssize_t(row))));
        const size_t at = offset + row;
        if (is_null(at)) return vm::none();
        switch (kind) {
            case kBool: return vm::boolean(bit(values, at));
            case kText: case kBytes: {
                const Span span = string(at);
                const vm::Kind as = kind == kText ? vm::Kind::kText : vm::Kind::kBytes;
                const size_t before = size_t(span.data - strings.data);
                const bool is_padded = before >= 8 && strings.size - before - span.size >= vm::kOverread;
                return is_padded ? vm::view(as, span, is_ascii) : heap.copy(as, span, is_ascii);
            }
            case kDecimal: return {uint64_t(vm::Kind::kDecimal) | uint64_t(scale) << 32, uint64_t(integer(at))};
            case kFloat:
                if (const vm::Value number = vm::real(real(at))) return number;
                [[fallthrough]];
            case kDate: case kTimestamp: return heap.storable(vm::pointer(vm::Kind::kObject, Owned(object(row)).get()));
            default: return vm::integer(integer(at));
        }
    }

   private:
    MAPFOLD_INLINE static bool bit(Span bits, size_t at) { return bits.data[at / 8] >> at % 8 & 1; }
    MAPFOLD_INLINE bool is_null(size_t at) const { return validity.data && !bit(validity, at); }

    // Of a 128-bit value, the lower half.
    MAPFOLD_INLINE int64_t integer(size_t at) const {
        const uint8_t* from = values.data + at * width;
        if (width >= 8) return load<int64_t>(from);
        if (kind == kUnsigned) return width == 4 ? load<uint32_t>(from) : width == 2 ? load<uint16_t>(from) : *from;
        return width == 4 ? load<int32_t>(from) : width == 2 ? load<int16_t>(from) : int8_t(*from);
    }
    MAPFOLD_INLINE double real(size_t at) const {
        return width == 8 ? load<double>(values.data + at * 8) : load<float>(values.data + at * 4);
    }
    MAPFOLD_INLINE Span string(size_t at) const { return {strings.data + integer(at), size_t(integer(at + 1) - integer(at))}; }

    bool fits(size_t at) const {
        const int64_t number = integer(at);
        if (kind == kUnsigned) return number >= 0;
        if (kind == kDate || kind == kTimestamp) {
            const int64_t in_day = kind == kDate ? 1 : scale * kSecondsInDay;
            return kFirstDay * in_day <= number && number < (kLastDay + 1) * in_day;
        }
        if (load<int64_t>(values.data + at * width + 8) != number >> 63) return false;
        return kind == kWideInteger || (-kDecimalLimit < number && number < kDecimalLimit);
    }

    // Each text is valid if all of them together are, and none starts within a character.
    bool check_strings(size_t first, size_t end) {
        const int64_t start = integer(first), stop = integer(end);
        if (!strings.data || start < 0 || stop < start || size_t(stop) > strings.size || size_t(stop - start) >= vm::kLongest) return false;
        const utf8::Verdict verdict = kind == kText ? utf8::check({strings.data + start, size_t(stop - start)}) : utf8::kValid;
        is_ascii = verdict == utf8::kAscii;
        const bool may_be_cut = kind == kText && !is_ascii;
        for (size_t at = first; at < end; ++at) {
            const int64_t next = integer(at + 1);
            if (next < integer(at) || (may_be_cut && next < stop && utf8::is_continuation(strings.data[next]))) return false;
        }
        return verdict != utf8::kInvalid;
    }

    PyObject* uncommon_object(int64_t number) const {
        if (kind == kDecimal) {
            const std::string spelling = std::to_string(number) + "E-" + std::to_string(scale);
            return PyObject_CallOneArg(python, Owned(PyUnicode_FromString(spelling.c_str())).get());
        }
        if (kind == kDate) {
            const CalendarDay date(number);
            return PyDate_FromDate(date.year, date.month, date.day);
        }
        const int64_t micros = number * (kMicrosInSecond / scale);
        const int64_t seconds = floor_divide(micros, kMicrosInSecond), days = floor_divide(seconds, kSecondsInDay);
        const int time = int(seconds - days * kSecondsInDay);
        const CalendarDay date(days);
        return PyDateTime_FromDateAndTime(date.year, date.month, date.day, time / 3600, time / 60 % 60, time % 60,
                                          int(micros - seconds * kMicrosInSecond));
    }
};

inline PyObject* row_dict(const vm::RowShape& shape, const std::vector<Column>& columns, size_t row) {
    return shape.dict(columns.size(), [&](size_t place) { return columns[place].object(row); });
}

MAPFOLD_INLINE vm::Value unboxed_row(const vm::RowShape& shape, const std::vector<Column>& columns, size_t row, vm::Heap& heap) {
    return shape.table(heap, columns.size(), [&](size_t place) { return columns[place].unboxed(row, heap); });
}

}  // namespace mapfold::arrow
