// Dates and times. They stay objects, which are cheap to make; what is slow in CPython is parsing and writing them.
#pragma once

#include <clocale>

#include "../time_formats.hpp"
#include "strings.hpp"

namespace mapfold::vm {

MAPFOLD_INLINE bool is_the_type(Value value, PyTypeObject* type) {
    return value.is(Kind::kObject) && value.object() == reinterpret_cast<PyObject*>(type);
}

// Whether days and months have the names that time_formats.hpp knows.
MAPFOLD_INLINE bool is_in_c_locale(Heap& heap, Instruction& step) {
    if (step.epoch == heap.epoch) return true;
    const char* name = std::setlocale(LC_TIME, nullptr);
    if (!name || name[0] != 'C' || (name[1] && name[1] != '.')) return false;
    step.epoch = heap.epoch;
    return true;
}

// False unless the value is a date, or a datetime that is naive or has an offset of whole seconds.
inline bool read_fields(Value value, times::Fields& time, bool& is_date) {
    PyObject* object = value.object();
    if (!value.is(Kind::kObject) || !PyDate_Check(object) || !is_inert(object)) return false;
    time = {PyDateTime_GET_YEAR(object), PyDateTime_GET_MONTH(object), PyDateTime_GET_DAY(object), 0, 0, 0, 0, false, 0};
    if ((is_date = PyDate_CheckExact(object))) return true;
    time.hour = PyDateTime_DATE_GET_HOUR(object);
    time.minute = PyDateTime_DATE_GET_MINUTE(object);
    time.second = PyDateTime_DATE_GET_SECOND(object);
    time.microsecond = PyDateTime_DATE_GET_MICROSECOND(object);
    PyObject* zone = PyDateTime_DATE_GET_TZINFO(object);
    if (!(time.has_offset = zone != Py_None) || zone == PyDateTime_TimeZone_UTC) return true;
    static PyObject* const name = PyUnicode_InternFromString("utcoffset");
    const Owned offset(PyObject_CallMethodOneArg(zone, name, Py_None));
    time.offset_seconds = PyDateTime_DELTA_GET_DAYS(offset.get()) * 86400 + PyDateTime_DELTA_GET_SECONDS(offset.get());
    return !PyDateTime_DELTA_GET_MICROSECONDS(offset.get());
}

struct LatestZone : Cache {
    Reference zone;
    int offset_seconds = 0;
};

inline Value make_datetime(Heap& heap, Instruction& step, const times::Fields& time) {
    LatestZone& latest = step.cache_as<LatestZone>();
    if (time.has_offset && (!latest.zone.get() || latest.offset_seconds != time.offset_seconds)) {
        latest.zone.reset(Owned(PyTimeZone_FromOffset(Owned(PyDelta_FromDSU(0, time.offset_seconds, 0)).get())).get());
        latest.offset_seconds = time.offset_seconds;
    }
    return heap.adopt(PyDateTimeAPI->DateTime_FromDateAndTime(time.year, time.month, time.day, time.hour, time.minute, time.second,
                                                              time.microsecond, time.has_offset ? latest.zone.get() : Py_None,
                                                              PyDateTimeAPI->DateTimeType));
}

inline Value call_strptime(Heap& heap, Instruction& step) {
    Value written = *step.b, format = *step.c;
    times::Fields time;
    if (!is_the_type(*step.a, PyDateTimeAPI->DateTimeType) || !view_both(heap, written, format) || !written.is(Kind::kText)) return {};
    return is_in_c_locale(heap, step) && times::parse(format.span(), written.span(), time) ? make_datetime(heap, step, time) : Value{};
}

inline Value call_fromisoformat(Heap& heap, Instruction& step) {
    const Value written = heap.string(*step.b);
    const bool is_date = is_the_type(*step.a, PyDateTimeAPI->DateType);
    times::Fields time;
    if (!is_date && !is_the_type(*step.a, PyDateTimeAPI->DateTimeType)) return {};
    if (!written.is(Kind::kText) || !times::parse_iso(written.span(), is_date, time)) return {};
    return is_date ? heap.adopt(PyDate_FromDate(time.year, time.month, time.day)) : make_datetime(heap, step, time);
}

// False unless all the operands are integers that fit in an int, or left out.
inline bool read_integers(const Instruction& step, int* numbers) {
    for (const Value* operand : step.operands) {
        if (*operand && (!operand->is(Kind::kInt) || operand->integer() != int(operand->bits))) return false;
        *numbers++ = *operand ? int(operand->bits) : 0;
    }
    return true;
}

// `date(...)`, or `datetime(...)` with no zone.
template <bool kHasTime>
inline Value call_date(Heap& heap, Instruction& step) {
    int n[7] = {};
    if (!read_integers(step, n)) return {};
    return adopt_or_decline(heap, kHasTime ? PyDateTime_FromDateAndTime(n[0], n[1], n[2], n[3], n[4], n[5], n[6]) : PyDate_FromDate(n[0], n[1], n[2]));
}

// The operands are days, seconds, microseconds, milliseconds, minutes, hours and weeks.
inline Value call_timedelta(Heap& heap, Instruction& step) {
    int n[7] = {};
    if (!read_integers(step, n)) return {};
    const int64_t microseconds = n[2] + int64_t(1000) * n[3];
    const int64_t seconds = n[1] + int64_t(60) * n[4] + int64_t(3600) * n[5] + microseconds / 1'000'000;
    const int64_t days = n[0] + int64_t(7) * n[6] + seconds / 86400;
    if (std::abs(days) > 1 << 29) return {};
    return heap.adopt(PyDelta_FromDSU(int(days), int(seconds % 86400), int(microseconds % 1'000'000)));
}

// A method of an inert object that takes no argument, and so runs no Python code.
inline Value call_inert_method(Heap& heap, Instruction& step) {
    if (!step.a->is(Kind::kObject) || !is_inert(step.a->object())) return {};
    return adopt_or_decline(heap, PyObject_CallMethodNoArgs(step.a->object(), step.name));
}

}  // namespace mapfold::vm
