// `json.dumps`, and the lines of a JSON Lines output.
#pragma once

#include "formatting.hpp"

namespace mapfold::vm {

// Writes plain data, boxed or not. It declines anything else, so `default` is never needed, and also deep nesting, so
// cycles need no check.
class JsonWriter {
   public:
    struct Style {
        std::string_view after_item = ", ", after_key = ": ";
        bool ensures_ascii = true, sorts_keys = false;
        bool is_output = false;  // As formats/json/output.py, which also takes times and spells exponents in two ways.
    };

    JsonWriter(Heap& heap, const Style& style) : heap_(heap), style_(style), out_(shared_buffer()) { out_.size = 0; }

    // For `append`. The buffer is not emptied.
    JsonWriter(Heap& heap, const Style& style, Buffer& out) : heap_(heap), style_(style), out_(out) {}

    // If it declines, it may have written a part.
    bool append(Value value) { return append(value, kMostLevels); }

    // Writes a digit, or a short word that needs no escape, in `kShortRoom` bytes. Gives its end, or null to decline.
    static constexpr size_t kShortRoom = 18;
    MAPFOLD_INLINE static uint8_t* put_short(uint8_t* to, Value value) {
        if (value.is(Kind::kInt) && value.bits < 10) return *to = uint8_t('0' + value.bits), to + 1;
        if (!value.is(Kind::kText) || value.size() > 16) return nullptr;
        const auto bytes = load<scan::Bytes>(value.data());
        if (scan::first_bits(special_bytes(bytes, '~'), value.size())) return nullptr;
        store(to + 1, bytes);
        to[0] = to[value.size() + 1] = '"';
        return to + value.size() + 2;
    }

    // The text, or absent.
    Value write(Value value) {
        if (!append(value, kMostLevels) || out_.size >= kLongest) return {};
        return heap_.copy(Kind::kText, {out_.data, out_.size}, is_ascii_);
    }

   private:
    static constexpr size_t kMostLevels = 32;

    // There is one writer at a time, since nothing here calls Python code.
    static Buffer& shared_buffer() {
        static Buffer buffer;
        return buffer;
    }

    MAPFOLD_INLINE void append_raw(std::string_view text) {
        uint8_t* to = out_.room(text.size());
        for (const char byte : text) *to++ = uint8_t(byte);
        out_.end_at(to);
    }

    bool append(Value value, size_t levels) {
        if ((value = heap_.viewed(value)).is(Kind::kText)) return append_string(value), true;
        if (value.kind() < Kind::kText) return append_scalar(value);
        if (!levels) return false;
        if (const Items items{value}) {
            out_.push('[');
            for (size_t i = 0; i < items.size; ++i) {
                if (i) append_raw(style_.after_item);
                if (!append(items.at(heap_, i), levels - 1)) return false;
            }
            return out_.push(']'), true;
        }
        const Table* table = unboxed_table(value, Kind::kDict);
        if (table && !style_.sorts_keys) return append_members(table->items, table->size, levels - 1);
        if (table || dict_in(value)) return append_copy_of_members(table, dict_in(value), levels - 1);
        times::Fields time;
        bool is_date;
        if (!style_.is_output || !read_fields(value, time, is_date)) return false;
        out_.push('"');
        times::append_iso(time, is_date, 'T', out_);
        return out_.push('"'), true;
    }

    bool append_scalar(Value value) {
        if (value.is(Kind::kInt)) return lines::append_integer(out_, value.integer()), true;
        if (value.is(Kind::kNone)) return append_raw("null"), true;
        if (value.is(Kind::kBool)) return append_raw(value.bits ? "true" : "false"), true;
        if (!value.is(Kind::kFloat)) return false;
        const double size = std::fabs(value.real());
        if (std::isinf(size) || (style_.is_output && size != 0 && (size < 1e-4 || size >= 1e15))) return false;
        return lines::append_float(out_, value.real()), true;
    }

    bool append_members(const Item* members, size_t count, size_t levels) {
        out_.push('{');
        for (const Item* member = members; member < members + count; ++member) {
            if (member > members) append_raw(style_.after_item);
            if (member->key.is(Kind::kText)) {
                append_string(member->key);
            } else {
                out_.push('"');
                if (!append_scalar(member->key)) return false;
                out_.push('"');
            }
            append_raw(style_.after_key);
            if (!append(member->value, levels)) return false;
        }
        return out_.push('}'), true;
    }

    // Takes the members from the table, or if that is null, from the dictionary.
    bool append_copy_of_members(const Table* table, PyObject* dict, size_t levels) {
        const size_t count = table ? table->size : size_t(PyDict_GET_SIZE(dict));
        Item *const first = heap_.allocate<Item>(count), *const last = first + count;
        if (table) {
            std::copy_n(table->items, count, first);
        } else {
            Py_ssize_t position = 0;
            PyObject *key, *value;
            for (Item* to = first; PyDict_Next(dict, &position, &key, &value);) *to++ = {heap_.viewed(heap_.unbox(key)), heap_.unbox(value)};
        }
        if (style_.sorts_keys && count > 1) {
            const Kind kind = first->key.kind();
            if (kind != Kind::kText && kind != Kind::kInt) return false;
            if (!std::all_of(first, last, [kind](const Item& item) { return item.key.is(kind); })) return false;
            std::sort(first, last, [kind](const Item& left, const Item& right) {
                const Value a = left.key, b = right.key;
                return kind == Kind::kInt ? a.integer() < b.integer() : compare_bytes(a.data(), a.size(), b.data(), b.size()) < 0;
            });
        }
        return append_members(first, count, levels);
    }

    MAPFOLD_INLINE static uint64_t special_bytes(scan::Bytes bytes, uint8_t highest_plain) {
        return scan::top_bits((bytes == '"') | (bytes == '\\') | (bytes < 0x20) | (bytes > highest_plain));
    }

    void append_string(Value string) {
        constexpr size_t kStep = 16, kLongestEscape = 12;
        const uint8_t highest_plain = style_.ensures_ascii ? '~' : 0xff;
        is_ascii_ &= style_.ensures_ascii || (string.head & kAscii);
        out_.push('"');
        for (const uint8_t *at = string.data(), *const end = at + string.size(); at < end;) {
            const auto bytes = load<scan::Bytes>(at);
            const uint64_t special = special_bytes(bytes, highest_plain);
            const size_t left = size_t(end - at), plain = std::min<size_t>(__builtin_ctzll(special | 1 << kStep), left);
            uint8_t* to = out_.room(kStep + kLongestEscape);
            store(to, bytes);
            at += plain, to += plain;
            out_.end_at(plain < kStep && at < end ? put_escape(to, take_character(at)) : to);
        }
        out_.push('"');
    }

    static uint8_t* put_escape(uint8_t* to, Py_UCS4 character) {
        if (character > 0xffff) return put_escape(put_escape(to, Py_UNICODE_HIGH_SURROGATE(character)), Py_UNICODE_LOW_SURROGATE(character));
        *to++ = '\\';
        *to = character == '"' || character == '\\' ? uint8_t(character) : character - '\b' < 6 ? "btnufr"[character - '\b'] : 'u';
        if (*to++ != 'u') return to;
        for (int shift = 12; shift >= 0; shift -= 4) *to++ = "0123456789abcdef"[character >> shift & 15];
        return to;
    }

    Heap& heap_;
    const Style& style_;
    Buffer& out_;
    bool is_ascii_ = true;
};

// The operands, if there are any, are `ensure_ascii`, `sort_keys`, `separators` and `default`.
inline Value call_json_dumps(Heap& heap, Instruction& step) {
    JsonWriter::Style style;
    const auto read_flag = [](Value given, bool& flag) { return given.is(Kind::kBool) ? (flag = given.bits, true) : !given; };
    const auto read_separator = [&heap](Value given, std::string_view& separator) {
        if (!(given = heap.string(given)).is(Kind::kText) || !is_narrow(given)) return false;
        separator = {reinterpret_cast<const char*>(given.data()), given.size()};
        return true;
    };
    if (!step.operands.empty()) {
        if (!read_flag(*step.operands[0], style.ensures_ascii) || !read_flag(*step.operands[1], style.sorts_keys)) return {};
        if (const Value separators = *step.operands[2]) {
            const Items pair(separators);
            if (pair.size != 2 || !read_separator(pair.at(heap, 0), style.after_item) ||
                !read_separator(pair.at(heap, 1), style.after_key)) {
                return {};
            }
        }
    }
    return JsonWriter(heap, style).write(*step.a);
}

// What a JsonSink's `prepare` gives, less the line feed.
inline Value json_line(Heap& heap, Value record) {
    static constexpr JsonWriter::Style kStyle{",", ":", false, false, true};
    return JsonWriter(heap, kStyle).write(record);
}

}  // namespace mapfold::vm
