// Encodes the values that are not plain data: times with zones, sets, and the classes that layouts.py accepts.
#pragma once

#include "layouts.hpp"
#include "numbers.hpp"
#include "value_format.hpp"

namespace mapfold {
namespace values {

// Each method returns false if the whole value must be pickled. `Encoder` is values.hpp's, which takes the members.
//
// Like that one, this runs no Python code. It does allocate, so it holds off the collector, which calls finalizers.
template <typename Encoder>
class ObjectEncoder {
    using Layout = layouts::Layout;

   public:
    ObjectEncoder(Encoder& encoder, Buffer& out, int depth)
        : encoder_(encoder), out_(out), depth_(depth), was_collecting_(PyGC_Disable()) {}
    ~ObjectEncoder() {
        if (was_collecting_) PyGC_Enable();
    }

    bool append(PyObject* value) {
        if (PyDateTime_CheckExact(value)) return append_datetime(value);
        if (value == PyDateTime_TimeZone_UTC) return append_tag(kUtc);
        if (Py_TYPE(value) == Py_TYPE(PyDateTime_TimeZone_UTC)) return append_timezone(value);
        if (PyDelta_CheckExact(value)) return append_timedelta(value);
        if (PyTime_CheckExact(value)) return append_time(value);
        if (PyAnySet_CheckExact(value)) return append_set(value);
        if (PyLong_CheckExact(value)) return append_wide_integer(value);
        PyObject* found = find_layout(reinterpret_cast<PyObject*>(Py_TYPE(value)));
        if (!found) return false;
        const Layout layout(Py_NewRef(found));
        switch (layout.kind()) {
            case layouts::kDecimal: return append_decimal(value);
            case layouts::kUuid: return append_uuid(value, layout);
            case layouts::kCounter: return append_dict(kCounter, value);
            case layouts::kDefaultDict: return append_defaultdict(value);
            case layouts::kZone: return append_zone(value);
            case layouts::kReduced: return append_reduced(value, layout);
            case layouts::kEnum: return append_label(kEnum, layout) && append_attribute(value, layouts::names.value);
            case layouts::kNamedTuple: return append_named_tuple(value, layout);
            case layouts::kDataclass: return append_dataclass(value, layout);
            case layouts::kSlottedDataclass: return append_slotted_dataclass(value, layout);
            case layouts::kModel: return append_model(value, layout);
        }
        return false;
    }

   private:
    PyObject* find_layout(PyObject* subject) {
        PyObject* found = layouts::find_for_writing(subject);
        if (!found) encoder_.unknown = subject;
        return found;
    }

    bool append_member(PyObject* member) { return encoder_.append(member, depth_ + 1); }

    bool append_tag(Tag tag) {
        out_.push(tag);
        return true;
    }

    bool append_label(Tag tag, const Layout& layout) {
        append_span(out_, tag, layout.label());
        return true;
    }

    // Returns a borrowed reference to what is in a slot or in `__dict__`, or null.
    static PyObject* stored(PyObject* instance, PyObject* name) {
        PyObject* attribute = PyObject_GenericGetAttr(instance, name);
        if (!attribute) PyErr_Clear();
        Py_XDECREF(attribute);
        return attribute;
    }

    bool append_attribute(PyObject* instance, PyObject* name) {
        PyObject* attribute = stored(instance, name);
        return attribute && append_member(attribute);
    }

    static bool has_dict(PyObject* instance) { return Py_TYPE(instance)->tp_dictoffset != 0; }

    static bool has_attributes(PyObject* instance) {
        return has_dict(instance) && PyDict_Size(Owned(PyObject_GenericGetDict(instance, nullptr)).get());
    }

    bool append_wide_integer(PyObject* integer) {
        const size_t size = size_t(_PyLong_NumBits(integer)) / 8 + 1;
        append_header(out_, kWideInteger, size);
        if (!read_wide_integer(integer, out_.room(size), size, true)) return false;
        out_.size += size;
        return true;
    }

    bool append_datetime(PyObject* moment) {
        out_.push(kZonedDatetime);
        append_calendar_fields(out_, moment, true);
        out_.push(PyDateTime_DATE_GET_FOLD(moment));
        return append_member(PyDateTime_DATE_GET_TZINFO(moment));
    }

    bool append_time(PyObject* time) {
        const int micro = PyDateTime_TIME_GET_MICROSECOND(time);
        const uint8_t bytes[] = {kTime, PyDateTime_TIME_GET_HOUR(time), PyDateTime_TIME_GET_MINUTE(time),
                                 PyDateTime_TIME_GET_SECOND(time), uint8_t(micro >> 16), uint8_t(micro >> 8),
                                 uint8_t(micro), PyDateTime_TIME_GET_FOLD(time)};
        out_.append(bytes, sizeof bytes);
        return append_member(PyDateTime_TIME_GET_TZINFO(time));
    }

    bool append_timedelta(PyObject* duration) {
        append_header(out_, kTimedelta, zigzag(PyDateTime_DELTA_GET_DAYS(duration)));
        append_varint(out_, uint64_t(PyDateTime_DELTA_GET_SECONDS(duration)));
        append_varint(out_, uint64_t(PyDateTime_DELTA_GET_MICROSECONDS(duration)));
        return true;
    }

    bool append_timezone(PyObject* zone) {
        const Owned arguments(PyObject_CallMethodNoArgs(zone, layouts::names.init_arguments));
        out_.push(kTimezone);
        return append_member(PyTuple_GET_ITEM(arguments.get(), 0)) &&
               append_member(PyTuple_GET_SIZE(arguments.get()) > 1 ? PyTuple_GET_ITEM(arguments.get(), 1) : Py_None);
    }

    bool append_zone(PyObject* zone) {
        PyObject* found = find_layout(zone);
        if (!found) return false;
        const Layout layout(Py_NewRef(found));
        return layout.kind() == layouts::kZone && append_label(kZone, layout);
    }

    bool append_reduced(PyObject* value, const Layout& layout) {
        const Owned reduction(PyObject_CallMethodNoArgs(value, layouts::names.reduce));
        PyObject* parts = reduction.get();
        return PyTuple_CheckExact(parts) && PyTuple_GET_SIZE(parts) == 2 &&
               PyTuple_GET_ITEM(parts, 0) == reinterpret_cast<PyObject*>(Py_TYPE(value)) &&
               PyTuple_CheckExact(PyTuple_GET_ITEM(parts, 1)) && append_label(kReduced, layout) &&
               append_member(PyTuple_GET_ITEM(parts, 1));
    }

    // Calls `append_item` for each item of a set. Iteration has the table's order, in which -1 marks a removed item.
    template <typename Append>
    static bool append_each(PyObject* set, Append&& append_item) {
        const setentry* entry = reinterpret_cast<PySetObject*>(set)->table;
        for (Py_ssize_t left = PySet_GET_SIZE(set); left > 0; ++entry) {
            if (!entry->key || entry->hash == -1) continue;
            if (!append_item(entry->key)) return false;
            --left;
        }
        return true;
    }

    bool append_set(PyObject* set) {
        const bool is_frozen = PyFrozenSet_CheckExact(set);
        if (!is_frozen && !encoder_.is_first_visit(set)) return false;
        append_header(out_, is_frozen ? kFrozenSet : kSet, uint64_t(PySet_GET_SIZE(set)));
        return append_each(set, [this](PyObject* item) { return append_member(item); });
    }

    bool append_dict(Tag tag, PyObject* dict) {
        return encoder_.is_first_visit(dict) && encoder_.append_dict(tag, dict, depth_);
    }

    bool append_defaultdict(PyObject* dict) {
        PyObject* factory = stored(dict, layouts::names.default_factory);
        for (uint8_t number = 0; number < kFactories; ++number) {
            if (factory != default_factory(number)) continue;
            if (!append_dict(kDefaultDict, dict)) return false;
            out_.push(number);
            return true;
        }
        return false;
    }

    bool append_decimal(PyObject* number) {
        const Owned text(Py_TYPE(number)->tp_str(number));
        const Span digits = ascii_span(text.get());
        if (ShortDecimal parts; parts.parse(digits)) {
            append_header(out_, kDecimal, zigzag(parts.exponent) << 1 | parts.negative);
            append_varint(out_, parts.coefficient);
        } else {
            append_span(out_, kDecimalText, digits);
            // The thread's context chooses the letter, and must not change the bytes.
            std::replace(out_.data + out_.size - digits.size, out_.data + out_.size, uint8_t('e'), uint8_t('E'));
        }
        return true;
    }

    bool append_uuid(PyObject* uuid, const Layout& layout) {
        PyObject *number = stored(uuid, layouts::names.integer), *safety = stored(uuid, layouts::names.is_safe);
        uint8_t bytes[17] = {kUuid};
        if (!number || !safety || !PyLong_CheckExact(number) || !read_wide_integer(number, bytes + 1, 16, false)) {
            return false;
        }
        out_.append(bytes, sizeof bytes);
        if (safety == layout.detail()) return append_tag(kNone);
        return Py_TYPE(safety) == Py_TYPE(layout.detail()) && append_member(safety);
    }

    bool append_named_tuple(PyObject* tuple, const Layout& layout) {
        if (PyTuple_GET_SIZE(tuple) != layout.field_count() || has_attributes(tuple)) return false;
        append_label(kNamedTuple, layout);
        return encoder_.append_items(kTuple, tuple, depth_);
    }

    bool append_dataclass(PyObject* instance, const Layout& layout) {
        if (!has_dict(instance) || !encoder_.is_first_visit(instance)) return false;
        append_label(kDataclass, layout);
        return append_attributes(Owned(PyObject_GenericGetDict(instance, nullptr)).get(), layout);
    }

    bool append_slotted_dataclass(PyObject* instance, const Layout& layout) {
        if (has_attributes(instance) || !encoder_.is_first_visit(instance)) return false;
        append_label(kDataclass, layout);
        append_varint(out_, uint64_t(layout.field_count()));
        for (Py_ssize_t i = 0; i < layout.field_count(); ++i) {
            if (!append_attribute(instance, layout.field(i))) return false;
        }
        append_varint(out_, 0);
        return true;
    }

    bool append_model(PyObject* model, const Layout& layout) {
        PyObject* given = layout.slot(model, layouts::kFieldsSet);
        PyObject *extra = layout.slot(model, layouts::kExtra), *hidden = layout.slot(model, layouts::kPrivate);
        if (!given || !extra || !hidden || !PySet_CheckExact(given) || !encoder_.is_first_visit(model)) return false;
        PyObject* dict = Owned(PyObject_GenericGetDict(model, nullptr)).get();  // The model keeps it alive.
        // Pickle keeps these two as objects of their own, so something else may share them.
        for (PyObject* part : {dict, given}) {
            if (Py_REFCNT(part) > 1 && !encoder_.is_first_visit(part)) return false;
        }
        append_label(kModel, layout);
        if (!append_attributes(dict, layout)) return false;
        append_varint(out_, uint64_t(PySet_GET_SIZE(given)));
        const auto append_name = [&](PyObject* name) {
            Py_ssize_t number = layout.field_count();
            while (number && !is_same_name(name, layout.field(number - 1))) --number;
            append_varint(out_, uint64_t(number));
            return number || append_member(name);
        };
        return append_each(given, append_name) && append_member(extra) && append_member(hidden);
    }

    bool append_attributes(PyObject* dict, const Layout& layout) {
        if (!PyDict_CheckExact(dict)) return false;
        // The count of leading fields takes one byte, so that it can be filled in afterwards.
        const Py_ssize_t most = std::min<Py_ssize_t>(layout.field_count(), 0x7f);
        const size_t count_at = out_.size;
        out_.push(0);
        Py_ssize_t position = 0, leading = 0;
        PyObject *name, *attribute;
        bool has_more;
        while ((has_more = PyDict_Next(dict, &position, &name, &attribute)) && leading < most &&
               is_same_name(name, layout.field(leading))) {
            if (!append_member(attribute)) return false;
            ++leading;
        }
        out_.data[count_at] = uint8_t(leading);
        append_varint(out_, uint64_t(PyDict_GET_SIZE(dict) - leading));
        for (; has_more; has_more = PyDict_Next(dict, &position, &name, &attribute)) {
            if (!PyUnicode_CheckExact(name) || !append_member(name) || !append_member(attribute)) return false;
        }
        return true;
    }

    // A key of a dictionary or a set has its hash already, and so has an interned field.
    static bool is_same_name(PyObject* name, PyObject* field) {
        if (name == field) return true;
        const auto hash = [](PyObject* text) { return reinterpret_cast<PyASCIIObject*>(text)->hash; };
        return PyUnicode_CheckExact(name) && hash(name) == hash(field) && PyUnicode_Compare(name, field) == 0;
    }

    Encoder& encoder_;
    Buffer& out_;
    const int depth_;
    const bool was_collecting_;
};

}  // namespace values
}  // namespace mapfold
