// Plain data as the text that `json.dumps` gives. It declines the uncommon cases, every error included.
#pragma once

#include <string_view>

#include "mapfold/kernel/heap.hpp"
#include "mapfold/kernel/lines.hpp"

namespace mapfold::json {

constexpr int kMaxDepth = 32;
constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t", kEscapes = "\"\\bfnrt";

MAPFOLD_INLINE void append(Buffer& out, std::string_view text) { out.append(text.data(), text.size()); }

inline void append_escape(Buffer& out, Py_UCS4 code) {
    if (code > 0xffff) {
        append_escape(out, Py_UNICODE_HIGH_SURROGATE(code));
        return append_escape(out, Py_UNICODE_LOW_SURROGATE(code));
    }
    out.push('\\');
    const size_t known = code < 0x80 ? kEscaped.find(char(code)) : kEscaped.npos;
    if (known != kEscaped.npos) return out.push(uint8_t(kEscapes[known]));
    out.push('u');
    for (int shift = 12; shift >= 0; shift -= 4) out.push(uint8_t("0123456789abcdef"[(code >> shift) & 15]));
}

MAPFOLD_INLINE bool is_plain(Py_UCS4 code) { return code - ' ' <= '~' - ' ' && code != '"' && code != '\\'; }

inline void append_json_text(Buffer& out, PyObject* text) {
    const Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    Py_ssize_t at = 0;
    uint8_t* to = out.room(size_t(length) + 2);
    *to++ = '"';
    if (PyUnicode_IS_COMPACT_ASCII(text)) {
        for (const uint8_t* from = ascii_span(text).data; at < length && is_plain(from[at]); ++at) *to++ = from[at];
    }
    out.end_at(to);
    for (; at < length; ++at) {
        const Py_UCS4 code = PyUnicode_READ_CHAR(text, at);
        is_plain(code) ? out.push(uint8_t(code)) : append_escape(out, code);
    }
    out.push('"');
}

// No Python code runs here, so nothing can change a container while it is walked.
inline bool append_json(Buffer& out, PyObject* item, int depth) {
    if (PyUnicode_CheckExact(item)) {
        append_json_text(out, item);
    } else if (PyLong_CheckExact(item)) {
        int overflow;
        const long long number = PyLong_AsLongLongAndOverflow(item, &overflow);
        if (overflow) return false;
        char* to = reinterpret_cast<char*>(out.room(24));
        out.size += size_t(std::to_chars(to, to + 24, number).ptr - to);
    } else if (PyFloat_CheckExact(item) && std::isfinite(PyFloat_AS_DOUBLE(item))) {
        const Owned text(PyObject_Repr(item));
        out.append(ascii_span(text.get()).data, ascii_span(text.get()).size);
    } else if (item == Py_None || PyBool_Check(item)) {
        append(out, item == Py_None ? "null" : item == Py_True ? "true" : "false");
    } else if (depth < kMaxDepth && (PyTuple_CheckExact(item) || PyList_CheckExact(item))) {
        out.push('[');
        for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(item); ++i) {
            if (i) append(out, ", ");
            if (!append_json(out, PySequence_Fast_GET_ITEM(item, i), depth + 1)) return false;
        }
        out.push(']');
    } else if (depth < kMaxDepth && PyDict_CheckExact(item)) {
        out.push('{');
        const size_t start = out.size;
        PyObject *key, *value;
        for (Py_ssize_t at = 0; PyDict_Next(item, &at, &key, &value);) {
            const bool is_number = PyLong_CheckExact(key);
            if (!is_number && !PyUnicode_CheckExact(key)) return false;
            if (out.size > start) append(out, ", ");
            if (is_number) out.push('"');
            if (!append_json(out, key, depth)) return false;
            append(out, is_number ? "\": " : ": ");
            if (!append_json(out, value, depth + 1)) return false;
        }
        out.push('}');
    } else {
        return false;
    }
    return true;
}

inline bool append_uncommon(Buffer& out, vm::Value item, int depth);

MAPFOLD_INLINE bool append_json(Buffer& out, vm::Value item, int depth) {
    if (item.is(vm::Kind::kInt)) return item.bits < 10 ? out.push(uint8_t('0' + item.bits)) : lines::append_integer(out, item.integer()), true;
    if (!item.is(vm::Kind::kText) || item.size() > 32) return append_uncommon(out, item, depth);
    const auto odd = [](scan::Bytes bytes) { return scan::top_bits((bytes < ' ') | (bytes > '~') | (bytes == '"') | (bytes == '\\')); };
    const auto first = load<scan::Bytes>(item.data()), second = load<scan::Bytes>(item.data() + 16);
    if (scan::first_bits(odd(first) | odd(second) << 16, item.size())) return append_uncommon(out, item, depth);
    uint8_t* to = out.room(34);
    *to = '"';
    store(to + 1, first), store(to + 17, second);
    to[item.size() + 1] = '"';
    out.size += item.size() + 2;
    return true;
}

inline bool append_uncommon(Buffer& out, vm::Value item, int depth) {
    if (item.is(vm::Kind::kObject)) return append_json(out, item.object(), depth);
    if (item.is(vm::Kind::kText)) return append_json_text(out, Owned(text_from_utf8(item.data(), item.size())).get()), true;
    if (!item.is_sequence() || depth >= kMaxDepth) return false;
    if (item.sequence().box) return append_json(out, item.sequence().box, depth);
    out.push('[');
    for (size_t i = 0; i < item.sequence().size; ++i) {
        if (i) append(out, ", ");
        if (!append_json(out, item.sequence().items[i], depth + 1)) return false;
    }
    return out.push(']'), true;
}

}  // namespace mapfold::json
