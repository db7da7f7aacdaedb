// Decodes what object_encoder.hpp writes. Every function returns a new reference, and may run Python code.
#pragma once

#include "layouts.hpp"
#include "numbers.hpp"
#include "value_format.hpp"

namespace mapfold {
namespace values {

// Defined in values.hpp.
inline PyObject* decode_member(const uint8_t*& from);

// A class and its layout, both kept alive while an instance is made.
struct Class {
    explicit Class(Span label) : layout(layouts::for_label(label)), object(layout.new_subject()) {
        if (MAPFOLD_RARELY(!PyType_Check(object.get()))) {
            PyErr_SetString(PyExc_ReferenceError, "a record's class no longer exists");
            throw PythonError();
        }
    }
    explicit Class(const char (&letter)[2]) : Class(Span{reinterpret_cast<const uint8_t*>(letter), 1}) {}

    PyTypeObject* type() const { return reinterpret_cast<PyTypeObject*>(object.get()); }

    // As `base.__new__(cls)`.
    PyObject* new_instance(PyTypeObject& base = PyBaseObject_Type) const {
        return checked(base.tp_new(type(), Owned(PyTuple_New(0)).get(), nullptr));
    }

    const layouts::Layout layout;
    const Owned object;
};

// As `object.__setattr__`, which a frozen class cannot refuse.
inline void set_attribute(const Owned& instance, PyObject* name, PyObject* attribute) {
    if (PyObject_GenericSetAttr(instance.get(), name, attribute)) throw PythonError();
}

inline void decode_attribute(const Owned& instance, PyObject* name, const uint8_t*& from) {
    set_attribute(instance, name, Owned(decode_member(from)).get());
}

inline void decode_entry(const Owned& dict, PyObject* key, const uint8_t*& from) {
    if (PyDict_SetItem(dict.get(), key, Owned(decode_member(from)).get())) throw PythonError();
}

inline void decode_entries(const Owned& dict, const uint8_t*& from) {
    for (size_t left = take_varint(from); left; --left) decode_entry(dict, Owned(decode_member(from)).get(), from);
}

inline PyObject* decode_zoned_datetime(const uint8_t*& from) {
    const uint8_t* const at = std::exchange(from, from + 11);
    const Owned zone(decode_member(from));
    return checked(PyDateTimeAPI->DateTime_FromDateAndTimeAndFold(at[0] << 8 | at[1], at[2], at[3], at[4], at[5], at[6],
                                                                  at[7] << 16 | at[8] << 8 | at[9], zone.get(), at[10],
                                                                  PyDateTimeAPI->DateTimeType));
}

inline PyObject* decode_time(const uint8_t*& from) {
    const uint8_t* const at = std::exchange(from, from + 7);
    const Owned zone(decode_member(from));
    return checked(PyDateTimeAPI->Time_FromTimeAndFold(at[0], at[1], at[2], at[3] << 16 | at[4] << 8 | at[5],
                                                       zone.get(), at[6], PyDateTimeAPI->TimeType));
}

inline PyObject* decode_timedelta(const uint8_t*& from) {
    const int days = int(unzigzag(take_varint(from))), seconds = int(take_varint(from));
    return checked(PyDelta_FromDSU(days, seconds, int(take_varint(from))));
}

inline PyObject* decode_timezone(const uint8_t*& from) {
    const Owned offset(decode_member(from)), name(decode_member(from));
    return checked(PyTimeZone_FromOffsetAndName(offset.get(), name.get() == Py_None ? nullptr : name.get()));
}

// Adds the items one by one, as pickle does, so that the set has the same order as pickle's.
inline PyObject* decode_set(PyObject* empty, const uint8_t*& from) {
    Owned set(empty);
    for (size_t left = take_varint(from); left; --left) {
        if (PySet_Add(set.get(), Owned(decode_member(from)).get())) throw PythonError();
    }
    return set.release();
}

inline PyObject* decode_counter(const uint8_t*& from) {
    Owned counter(Class("c").new_instance(PyDict_Type));
    decode_entries(counter, from);
    return counter.release();
}

inline PyObject* decode_defaultdict(const uint8_t*& from) {
    Owned dict(Class("f").new_instance(PyDict_Type));
    decode_entries(dict, from);
    set_attribute(dict, layouts::names.default_factory, default_factory(*from++));
    return dict.release();
}

inline PyObject* decimal_from(PyObject* new_text) {
    const Owned text(new_text);
    return checked(PyObject_CallOneArg(Class("d").object.get(), text.get()));
}

inline PyObject* decode_decimal(const uint8_t*& from) {
    const uint64_t head = take_varint(from);
    return decimal_from(ShortDecimal{bool(head & 1), take_varint(from), unzigzag(head >> 1)}.new_text());
}

inline PyObject* decode_uuid(const uint8_t*& from) {
    const Class cls("u");
    Owned uuid(cls.new_instance());
    const Owned number(wide_integer_from(std::exchange(from, from + 16), 16, false)), safety(decode_member(from));
    set_attribute(uuid, layouts::names.integer, number.get());
    set_attribute(uuid, layouts::names.is_safe, safety.get() == Py_None ? cls.layout.detail() : safety.get());
    return uuid.release();
}

inline PyObject* decode_enum(const Class& cls, const uint8_t*& from) {
    const Owned value(decode_member(from)), members(PyObject_GetAttr(cls.object.get(), layouts::names.members));
    if (PyObject* member = PyDict_GetItemWithError(members.get(), value.get())) return Py_NewRef(member);
    PyErr_Clear();  // The value need not be hashable. Calling the class finds those, and makes combined flags.
    return checked(PyObject_CallOneArg(cls.object.get(), value.get()));
}

inline PyObject* decode_named_tuple(const Class& cls, const uint8_t*& from) {
    const Owned items(decode_member(from)), arguments(PyTuple_Pack(1, items.get()));
    return checked(PyTuple_Type.tp_new(cls.type(), arguments.get(), nullptr));
}

inline PyObject* decode_dataclass(const Class& cls, const uint8_t*& from) {
    Owned instance(cls.new_instance());
    const Py_ssize_t leading = Py_ssize_t(take_varint(from));
    for (Py_ssize_t i = 0; i < leading; ++i) decode_attribute(instance, cls.layout.field(i), from);
    for (size_t left = take_varint(from); left; --left) {
        PyObject* name = decode_member(from);
        PyUnicode_InternInPlace(&name);
        const Owned interned(name);
        decode_entry(Owned(PyObject_GenericGetDict(instance.get(), nullptr)), name, from);
    }
    return instance.release();
}

inline PyObject* decode_model(const Class& cls, const uint8_t*& from) {
    const Owned dict(PyDict_New()), given(PySet_New(nullptr));
    const Py_ssize_t leading = Py_ssize_t(take_varint(from));
    for (Py_ssize_t i = 0; i < leading; ++i) decode_entry(dict, cls.layout.field(i), from);
    decode_entries(dict, from);
    for (size_t left = take_varint(from); left; --left) {
        const Py_ssize_t number = Py_ssize_t(take_varint(from));
        const Owned name(number ? Py_NewRef(cls.layout.field(number - 1)) : decode_member(from));
        if (PySet_Add(given.get(), name.get())) throw PythonError();
    }
    Owned model(cls.type()->tp_alloc(cls.type(), 0));
    if (PyObject_GenericSetDict(model.get(), dict.get(), nullptr)) throw PythonError();
    cls.layout.slot(model.get(), layouts::kFieldsSet) = Py_NewRef(given.get());
    cls.layout.slot(model.get(), layouts::kExtra) = decode_member(from);
    cls.layout.slot(model.get(), layouts::kPrivate) = decode_member(from);
    return model.release();
}

inline __attribute__((noinline)) PyObject* decode_object(uint8_t tag, const uint8_t*& from) {
    switch (tag) {
        case kZonedDatetime: return decode_zoned_datetime(from);
        case kTime: return decode_time(from);
        case kTimedelta: return decode_timedelta(from);
        case kUtc: return Py_NewRef(PyDateTime_TimeZone_UTC);
        case kTimezone: return decode_timezone(from);
        case kSet: return decode_set(PySet_New(nullptr), from);
        case kFrozenSet: return decode_set(PyFrozenSet_New(nullptr), from);
        case kCounter: return decode_counter(from);
        case kDefaultDict: return decode_defaultdict(from);
        case kDecimal: return decode_decimal(from);
        case kUuid: return decode_uuid(from);
    }
    const Span span = take_span(from);
    switch (tag) {
        case kWideInteger: return wide_integer_from(span.data, span.size, true);
        case kDecimalText: return decimal_from(text_from_ascii(span.data, span.size));
        case kZone: return Py_NewRef(layouts::for_label(span).detail());
        case kEnum: return decode_enum(Class(span), from);
        case kNamedTuple: return decode_named_tuple(Class(span), from);
        case kDataclass: return decode_dataclass(Class(span), from);
        case kModel: return decode_model(Class(span), from);
        case kReduced: {
            const Class cls(span);
            return checked(PyObject_CallObject(cls.object.get(), Owned(decode_member(from)).get()));
        }
    }
    PyErr_Format(PyExc_ValueError, "a record has the unknown tag %d", tag);
    throw PythonError();
}

}  // namespace values
}  // namespace mapfold
