// Python values as bytes that give back an equal object of the same type.
//
// Plain data has a compact encoding of its own. A value that holds anything else, or holds one container twice,
// is pickled whole, which keeps its shared and circular references.
#pragma once

#include "objects.hpp"

namespace mapfold {
namespace values {

enum Tag : uint8_t {
    kNone, kFalse, kTrue, kInteger, kFloat, kAscii, kUtf8, kBytes, kTuple, kList, kDict, kDate, kDatetime, kPickle,
    kSmallInteger = 0x80,  // Plus the number, 0 to 127.
};

inline PyObject* pickle_dumps = nullptr;
inline PyObject* pickle_loads = nullptr;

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
        append_header(out, kInteger, uint64_t(number) << 1 ^ uint64_t(number >> 63));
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
    const uint64_t folded = take_varint(++from);
    number = int64_t(folded >> 1 ^ (0 - (folded & 1)));
    return true;
}

// Runs no Python code, so borrowed references stay valid throughout.
class PlainEncoder {
   public:
    explicit PlainEncoder(Buffer& out) : out_(out) {}

    MAPFOLD_INLINE bool append(PyObject* value, int depth) {
        if (PyLong_CheckExact(value)) {
            int64_t number;
            if (!read_integer(value, number)) return false;
            append_integer(out_, number);
            return true;
        }
        if (PyUnicode_CheckExact(value) && PyUnicode_IS_COMPACT_ASCII(value)) {
            append_span(out_, kAscii, ascii_span(value));
            return true;
        }
        return append_uncommon(value, depth);
    }

   private:
    static constexpr int kMaxDepth = 12, kMaxShared = 32;

    bool append_uncommon(PyObject* value, int depth) {
        if (PyTuple_CheckExact(value)) {
            return append_items(kTuple, value, depth);
        } else if (PyFloat_CheckExact(value)) {
            append_float(out_, PyFloat_AS_DOUBLE(value));
        } else if (value == Py_None || PyBool_Check(value)) {
            out_.push(value == Py_None ? kNone : value == Py_True ? kTrue : kFalse);
        } else if (PyUnicode_CheckExact(value)) {
            append_span(out_, kUtf8, bytes_span(Owned(utf8_of(value)).get()));
        } else if (PyBytes_CheckExact(value)) {
            append_span(out_, kBytes, bytes_span(value));
        } else if (PyList_CheckExact(value)) {
            return is_first_visit(value) && append_items(kList, value, depth);
        } else if (PyDict_CheckExact(value)) {
            return is_first_visit(value) && append_dict(value, depth);
        } else if (PyDate_CheckExact(value) || is_plain_datetime(value)) {
            out_.push(PyDate_CheckExact(value) ? kDate : kDatetime);
            append_calendar_fields(out_, value, !PyDate_CheckExact(value));
        } else {
            return false;
        }
        return true;
    }

    bool append_items(Tag tag, PyObject* sequence, int depth) {
        if (depth == kMaxDepth) return false;
        const Py_ssize_t size = PySequence_Fast_GET_SIZE(sequence);
        PyObject** items = PySequence_Fast_ITEMS(sequence);
        append_header(out_, tag, uint64_t(size));
        for (Py_ssize_t i = 0; i < size; ++i) {
            if (!append(items[i], depth + 1)) return false;
        }
        return true;
    }

    bool append_dict(PyObject* dict, int depth) {
        if (depth == kMaxDepth) return false;
        append_header(out_, kDict, uint64_t(PyDict_GET_SIZE(dict)));
        PyObject *key, *value;
        for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
            if (!append(key, depth + 1) || !append(value, depth + 1)) return false;
        }
        return true;
    }

    // A container's reference count cannot settle this alone: a tuple that holds it may be the thing shared.
    bool is_first_visit(PyObject* container) {
        if (visited_count_ == kMaxShared) return false;
        if (std::find(visited_, visited_ + visited_count_, container) != visited_ + visited_count_) return false;
        visited_[visited_count_++] = container;
        return true;
    }

    Buffer& out_;
    PyObject* visited_[kMaxShared];
    int visited_count_ = 0;
};

MAPFOLD_INLINE void append(Buffer& out, PyObject* value) {
    const size_t start = out.size;
    if (MAPFOLD_RARELY(!PlainEncoder(out).append(value, 0))) {
        out.size = start;
        append_span(out, kPickle, bytes_span(Owned(PyObject_CallOneArg(pickle_dumps, value)).get()));
    }
}

inline PyObject* decode_uncommon(uint8_t tag, const uint8_t*& from);

// Returns a new reference.
MAPFOLD_INLINE PyObject* decode(const uint8_t*& from) {
    if (int64_t number; take_integer(from, number)) return checked(PyLong_FromLongLong(number));
    const uint8_t tag = *from++;
    if (tag == kAscii) {
        const size_t size = take_varint(from);
        from += size;
        // Python keeps one object for each single character.
        return size == 1 ? checked(PyUnicode_FromOrdinal(from[-1])) : text_from_ascii(from - size, size);
    }
    if (tag == kFloat) {
        from += sizeof(double);
        return checked(PyFloat_FromDouble(load<double>(from - sizeof(double))));
    }
    return decode_uncommon(tag, from);
}

inline PyObject* decode_uncommon(uint8_t tag, const uint8_t*& from) {
    const uint8_t* const at = from;
    switch (tag) {
        case kNone: Py_RETURN_NONE;
        case kFalse: Py_RETURN_FALSE;
        case kTrue: Py_RETURN_TRUE;
        case kDate:
            from += 4;
            return checked(PyDate_FromDate(at[0] << 8 | at[1], at[2], at[3]));
        case kDatetime:
            from += 10;
            return checked(PyDateTime_FromDateAndTime(at[0] << 8 | at[1], at[2], at[3], at[4], at[5], at[6],
                                                      at[7] << 16 | at[8] << 8 | at[9]));
    }
    const size_t size = take_varint(from);
    if (tag == kTuple || tag == kList) {
        Owned sequence(tag == kTuple ? PyTuple_New(Py_ssize_t(size)) : PyList_New(Py_ssize_t(size)));
        PyObject** items = PySequence_Fast_ITEMS(sequence.get());
        for (size_t i = 0; i < size; ++i) items[i] = decode(from);
        return sequence.release();
    }
    if (tag == kDict) {
        Owned dict(PyDict_New());
        for (size_t i = 0; i < size; ++i) {
            const Owned key(decode(from));
            if (PyDict_SetItem(dict.get(), key.get(), Owned(decode(from)).get())) throw PythonError();
        }
        return dict.release();
    }
    from += size;
    if (tag == kUtf8) return text_from_utf8(from - size, size);
    Owned bytes(bytes_from(from - size, size));
    return tag == kBytes ? bytes.release() : checked(PyObject_CallOneArg(pickle_loads, bytes.get()));
}

}  // namespace values
}  // namespace mapfold
