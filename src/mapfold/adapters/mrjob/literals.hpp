// Reads plain data from the text that `repr` gives.
//
// It does only the common cases, and declines the rest, every error included. The caller then uses the real library,
// so that results and messages are always its own.
#pragma once

#include <charconv>
#include <memory>
#include <string_view>

#include "mapfold/kernel/objects.hpp"

namespace mapfold::literals {

constexpr int kMaxDepth = 32;

struct Release {
    void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Parsed = std::unique_ptr<PyObject, Release>;  // Null for declined.

// The byte after the text must be readable, and must be a tab, a CR or an LF. No rule matches those.
class Parser {
   public:
    explicit Parser(const uint8_t* text) : at_(reinterpret_cast<const char*>(text)) {}

    Parsed whole(size_t size) {
        const char* end = at_ + size;
        Parsed item = next(0);
        return at_ == end ? std::move(item) : nullptr;
    }

   private:
    Parsed next(int depth) {
        while (*at_ == ' ') ++at_;
        if (depth > kMaxDepth) return nullptr;
        if (*at_ == '"' || *at_ == '\'') return text();
        if (take("[")) return sequence("]", depth);
        if (take("(")) return sequence(")", depth);
        if (take("{")) return dictionary(depth);
        if (take("None")) return Parsed(Py_NewRef(Py_None));
        if (take("True")) return Parsed(Py_NewRef(Py_True));
        if (take("False")) return Parsed(Py_NewRef(Py_False));
        return number();
    }

    MAPFOLD_INLINE bool take(std::string_view word) {
        for (size_t i = 0; i < word.size(); ++i) {
            if (at_[i] != word[i]) return false;
        }
        at_ += word.size();
        return true;
    }

    MAPFOLD_INLINE bool digits() {
        const char* start = at_;
        while (uint8_t(*at_ - '0') < 10) ++at_;
        return at_ > start;
    }

    Parsed number() {
        const char* start = at_;
        take("-");
        if (!take("0") && !digits()) return nullptr;
        const char* whole_end = at_;
        if (take(".") && !digits()) return nullptr;
        if (take("e")) {
            take("+") || take("-");
            if (!digits()) return nullptr;
        }
        if (at_ == whole_end) {
            long long value;
            return Parsed(std::from_chars(start, at_, value).ec == std::errc() ? PyLong_FromLongLong(value) : nullptr);
        }
        char* stop;
        const double value = PyOS_string_to_double(start, &stop, nullptr);
        return Parsed(stop == at_ ? PyFloat_FromDouble(value) : nullptr);
    }

    Parsed text() {
        const char quote = *at_++;
        const char* start = at_;
        while (uint8_t(*at_) >= ' ' && *at_ != quote && *at_ != '\\') ++at_;
        return Parsed(*at_ == quote ? PyUnicode_DecodeUTF8(start, at_++ - start, nullptr) : nullptr);
    }

    Parsed sequence(std::string_view closer, int depth) {
        const bool is_tuple = closer == ")";
        Parsed items(checked(PyList_New(0)));
        for (bool more = !take(closer); more;) {
            const Parsed item = next(depth + 1);
            if (!item || PyList_Append(items.get(), item.get())) return nullptr;
            more = !take(is_tuple && PyList_GET_SIZE(items.get()) == 1 ? ",)" : closer);
            if (more && !take(",")) return nullptr;
        }
        return is_tuple ? Parsed(PyList_AsTuple(items.get())) : std::move(items);
    }

    Parsed dictionary(int depth) {
        Parsed items(checked(PyDict_New()));
        for (bool more = !take("}"); more;) {
            const Parsed key = next(depth + 1);
            if (!key || !take(":")) return nullptr;
            const Parsed value = next(depth + 1);
            if (!value || PyDict_SetItem(items.get(), key.get(), value.get())) return nullptr;
            more = !take("}");
            if (more && !take(",")) return nullptr;
        }
        return items;
    }

    const char* at_;
};

// Returns a new reference, to `declined` if it is.
inline PyObject* parse(Span text, PyObject* declined) {
    if (Parsed item = Parser(text.data).whole(text.size)) return item.release();
    PyErr_Clear();
    return Py_NewRef(declined);
}

}  // namespace mapfold::literals
