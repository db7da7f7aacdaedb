// Cuts text into lines, and writes records as lines. text_rules.py holds the uncommon types and the errors.
#pragma once

#include <charconv>
#include <memory>
#include <stdexcept>

#include "scanning.hpp"

namespace mapfold {
namespace lines {

inline PyObject* field_rules = nullptr;  // text_rules.encode_field

// ASCII text, and where its lines end. The last line is what follows the last line feed.
class Index {
   public:
    void assign(PyObject* ascii) {
        const size_t size = ascii_span(ascii).size;
        if (size >= UINT32_MAX) throw std::invalid_argument("a block of text is over the 4 GiB limit");
        data_ = text_.assign(ascii_span(ascii));
        starts_.assign(1, 0);
        for (size_t at = 0; at < size; at += 64) {
            uint64_t feeds = scan::passing(data_ + at, size - at, [](scan::Bytes bytes) { return bytes == '\n'; });
            for (; feeds; feeds &= feeds - 1) starts_.push_back(uint32_t(at + __builtin_ctzll(feeds) + 1));
        }
        starts_.push_back(uint32_t(size + 1));
    }
    size_t count() const { return starts_.size() - 1; }
    MAPFOLD_INLINE Span span(size_t line, size_t lines = 1) const {
        return {data_ + starts_[line], starts_[line + lines] - starts_[line] - 1};
    }
    MAPFOLD_INLINE PyObject* text(size_t line) const { return text_from_ascii(span(line).data, span(line).size); }

   private:
    PaddedText text_;
    const uint8_t* data_ = nullptr;
    std::vector<uint32_t> starts_{0};
};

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

// Returns false, having written nothing, if the text may hold a tab or a line break.
MAPFOLD_INLINE bool append_plain_text(Buffer& out, Span text) {
    if (copy_finding_low_bytes<'\r' + 1>(out.room(text.size), text)) return false;
    out.size += text.size;
    return true;
}

MAPFOLD_INLINE void append_integer(Buffer& out, int64_t number) {
    char* to = reinterpret_cast<char*>(out.room(24));
    out.size += size_t(std::to_chars(to, to + 24, number).ptr - to);
}

inline void append_float(Buffer& out, double number) {
    const std::unique_ptr<char, void (*)(void*)> text(PyOS_double_to_string(number, 'r', 0, Py_DTSF_ADD_DOT_0, nullptr),
                                                      PyMem_Free);
    if (!text) throw PythonError();
    out.append(text.get(), std::strlen(text.get()));
}

inline void append_field(Buffer& out, PyObject* field) {
    if (PyUnicode_CheckExact(field)) {
        if (append_plain_text(out, text_span(field))) return;
    } else if (PyLong_CheckExact(field)) {
        if (int64_t number; read_integer(field, number)) return append_integer(out, number);
    } else if (PyFloat_CheckExact(field)) {
        return append_float(out, PyFloat_AS_DOUBLE(field));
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
