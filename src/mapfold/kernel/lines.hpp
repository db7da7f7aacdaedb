// Cuts text into lines, and writes records as lines. text_rules.py holds the uncommon types and the errors.
#pragma once

#include <charconv>

#include "objects.hpp"

namespace mapfold {
namespace lines {

inline PyObject* field_rules = nullptr;  // text_rules.encode_field

// Like text.split("\n"), for ASCII, and about twice as fast. Returns a new reference.
inline PyObject* split_ascii(PyObject* text) {
    const Span span = ascii_span(text);
    Owned found(PyList_New(0));
    for (const uint8_t *at = span.data, *end = at + span.size; at <= end;) {
        const uint8_t* stop = static_cast<const uint8_t*>(std::memchr(at, '\n', size_t(end - at)));
        if (!stop) stop = end;
        if (PyList_Append(found.get(), Owned(text_from_ascii(at, size_t(stop - at))).get())) throw PythonError();
        at = stop + 1;
    }
    return found.release();
}

inline PyObject* split(PyObject* text) {
    if (PyUnicode_IS_COMPACT_ASCII(text)) return split_ascii(text);
    return checked(PyUnicode_Split(text, Owned(PyUnicode_FromString("\n")).get(), -1));
}

MAPFOLD_INLINE Span text_span(PyObject* text) {
    if (PyUnicode_IS_COMPACT_ASCII(text)) return ascii_span(text);
    Py_ssize_t size;
    const char* utf8 = PyUnicode_AsUTF8AndSize(text, &size);
    if (MAPFOLD_RARELY(!utf8)) {
        if (PyErr_ExceptionMatches(PyExc_UnicodeEncodeError)) {
            PyErr_Clear();
            Py_XDECREF(PyObject_CallOneArg(field_rules, text));  // Fails too, with a better message.
        }
        throw PythonError();
    }
    return {reinterpret_cast<const uint8_t*>(utf8), size_t(size)};
}

inline void append_field(Buffer& out, PyObject* field) {
    if (PyUnicode_CheckExact(field)) {
        const Span span = text_span(field);
        if (!copy_finding_low_bytes<'\r' + 1>(out.room(span.size), span)) {
            out.size += span.size;
            return;
        }
    } else if (PyLong_CheckExact(field)) {
        int overflow;
        const long long number = PyLong_AsLongLongAndOverflow(field, &overflow);
        if (!overflow) {
            char* to = reinterpret_cast<char*>(out.room(24));
            out.size += size_t(std::to_chars(to, to + 24, number).ptr - to);
            return;
        }
    } else if (PyFloat_CheckExact(field)) {
        const Owned text(PyObject_Repr(field));
        out.append(ascii_span(text.get()).data, ascii_span(text.get()).size);
        return;
    } else if (field == Py_None) {
        return;
    }
    const Owned encoded(PyObject_CallOneArg(field_rules, field));
    out.append(bytes_span(encoded.get()).data, bytes_span(encoded.get()).size);
}

inline void append_line(Buffer& out, PyObject* record) {
    if (PyUnicode_Check(record) || PyBytes_Check(record)) {
        const Span span = PyBytes_Check(record) ? bytes_span(record) : text_span(record);
        out.append(span.data, span.size);
    } else if (PyTuple_Check(record) || PyList_Check(record)) {
        // A tuple, because the rules run Python code that could resize a list.
        const Owned fields(PySequence_Tuple(record));
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(fields.get()); ++i) {
            if (i) out.push('\t');
            append_field(out, PyTuple_GET_ITEM(fields.get(), i));
        }
    } else {
        append_field(out, record);
    }
    out.push('\n');
}

}  // namespace lines
}  // namespace mapfold
