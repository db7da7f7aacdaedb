// The common cases of mrjob's stock protocols. Whatever these decline is left to the protocol's own methods.
#pragma once

#include "literals.hpp"
#include "mapfold/compiler/machine/operations.hpp"  // For JsonWriter, whose own header leaves functions undefined.
#include "mapfold/formats/json/rows.hpp"

namespace mapfold::protocols {

using vm::Heap;
using vm::Kind;
using vm::Value;

enum Notation { kCustom, kBytes, kText, kJson, kRepr, kPickle };

// Walks a block of lines, which is a view, and so can be read past its end.
class LineCursor {
   public:
    Span line{}, key{};
    Span value{};  // Until the key is cut off, all of the line but the CRs at its end.

    MAPFOLD_INLINE bool is_at_end() const { return !rest_.size; }
    MAPFOLD_INLINE bool is_ascii() const { return scan::is_ascii(line); }
    MAPFOLD_INLINE void clear() { line = rest_ = {}; }

    // Takes a block as a stream lends it. The heap keeps it alive.
    MAPFOLD_INLINE void start(Heap& heap, Value block) {
        const Value view = heap.string(block);
        if (block.is(Kind::kObject)) Py_DECREF(block.object());
        if (!view.is(Kind::kBytes) || (view.size() && view.data()[view.size() - 1] != '\n')) {
            throw std::invalid_argument("a block of lines must be bytes that end with a line feed");
        }
        rest_ = view.span();
    }

    MAPFOLD_INLINE void advance() {
        const uint8_t* const start = line.data = value.data = rest_.data;
        size_t size = line.size = scan::find_byte(rest_, 0, '\n');
        skip(1);
        while (MAPFOLD_RARELY(size && start[size - 1] == '\r')) --size;
        value.size = size;
    }

    // False if the line has no tab.
    MAPFOLD_INLINE bool cut_key() {
        key = {value.data, scan::find_byte(value, 0, '\t')};
        if (key.size == value.size) return false;
        value = {key.data + key.size + 1, value.size - key.size - 1};
        return true;
    }

    // Whether the key is spelled otherwise than when this was last asked.
    MAPFOLD_INLINE bool has_new_key() {
        const Span with_tab{key.data, key.size + 1};
        if (vm::same_bytes(vm::text(with_tab, false), vm::text({known_key_.data, known_key_.size}, false))) return false;
        forget_key();
        known_key_.append(with_tab.data, with_tab.size);
        return true;
    }
    MAPFOLD_INLINE void forget_key() { known_key_.size = 0; }

    // How many copies of the line come next, as a count's lines do. As far as they go, the block equals itself
    // shifted by one line.
    MAPFOLD_INLINE uint32_t count_repeats() const {
        const size_t size = line.size + 1;
        for (size_t at = 0; at < rest_.size; at += 32) {
            const auto differing = [&](const uint8_t* from) { return scan::top_bits(load<scan::Bytes>(from) != load<scan::Bytes>(from - size)); };
            if (const uint64_t bits = differing(rest_.data + at) | differing(rest_.data + at + 16) << 16) {
                return uint32_t(std::min(at + __builtin_ctzll(bits), rest_.size)) / uint32_t(size);
            }
        }
        return uint32_t(rest_.size / size);
    }

    // Passes so many lines of this one's length.
    MAPFOLD_INLINE void skip(uint32_t lines) { rest_ = {rest_.data + lines * (line.size + 1), rest_.size - lines * (line.size + 1)}; }

   private:
    Span rest_{};
    Buffer known_key_;  // With its tab, so that it is empty only when there is none.
};

// Decodes part of a cursor's line. It must outlive the unboxed values that it gives.
class Decoder {
   public:
    // Absent if it declines.
    MAPFOLD_INLINE Value unboxed(Heap& heap, Notation notation, Span encoded) {
        if (notation == kBytes) return heap.copy(Kind::kBytes, encoded, false);
        if (notation != kText && notation != kJson) return {};
        const Value text = scan::is_ascii(encoded) ? heap.copy(Kind::kText, encoded, true) : wide_text(heap, encoded);
        return text && notation == kJson ? scanner_.parse(heap, text.span()) : text;
    }

    // A new reference, to `declined` if it is.
    MAPFOLD_INLINE PyObject* boxed(Heap& scratch, Notation notation, Span encoded, PyObject* declined) {
        if (notation == kRepr) return literals::parse(encoded, declined);
        if (notation == kBytes) return bytes_from(encoded.data, encoded.size);
        const bool is_in_place = notation == kJson && scan::is_ascii(encoded);
        const Value value = is_in_place ? scanner_.parse(scratch, encoded) : unboxed(scratch, notation, encoded);
        return value ? json::new_object(value) : Py_NewRef(declined);
    }

    MAPFOLD_INLINE bool integer(Heap& scratch, Notation notation, Span encoded, int64_t& number) {
        if ((notation != kJson && notation != kRepr) || (uint8_t(*encoded.data - '0') > 9 && *encoded.data != '-')) return false;
        const Value value = scanner_.parse(scratch, encoded);
        number = value.integer();
        return value.is(Kind::kInt);
    }

   private:
    // Absent if it is not UTF-8.
    static Value wide_text(Heap& heap, Span encoded) {
        PyObject* text = PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(encoded.data), Py_ssize_t(encoded.size), nullptr);
        if (!text) return PyErr_Clear(), Value{};
        Py_DECREF(text);
        return heap.copy(Kind::kText, encoded, false);
    }

    json::Scanner scanner_{literals::kMaxDepth};
};

// Absent if only an object can hold it.
MAPFOLD_INLINE Value make_pair(Heap& heap, PyObject* key, Value value) {
    const Value first = !value ? value : key == Py_None ? vm::none() : heap.storable(heap.unbox(key));
    return first ? heap.tuple(first, value) : first;
}

inline bool append_field(Heap& heap, Buffer& out, Notation notation, Value field) {
    static constexpr vm::JsonWriter::Style kUsual;
    if (notation == kJson) return vm::JsonWriter(heap, kUsual, out).append(field);
    if (notation != kText && notation != kBytes) return false;
    const Value string = heap.string(field);
    if (!string.is(notation == kText ? Kind::kText : Kind::kBytes)) return false;
    out.append(string.data(), string.size());
    return true;
}

__attribute__((noinline)) inline bool append_fields(Heap& heap, Buffer& out, Notation notation, bool has_key, Value key, Value value) {
    const size_t start = out.size;
    const bool has_begun = !has_key || (append_field(heap, out, notation, key) && (out.push('\t'), true));
    if (!has_begun || !append_field(heap, out, notation, value)) return out.size = start, false;
    out.push('\n');
    return true;
}

// False, having written nothing, if it declines.
MAPFOLD_INLINE bool append_line(Heap& heap, Buffer& out, Notation notation, bool has_key, Value key, Value value) {
    using vm::JsonWriter;
    uint8_t* to = notation == kJson && has_key ? JsonWriter::put_short(out.room(2 * JsonWriter::kShortRoom + 2), key) : nullptr;
    if (!to || (*to = '\t', !(to = JsonWriter::put_short(to + 1, value)))) return append_fields(heap, out, notation, has_key, key, value);
    *to = '\n';
    out.end_at(to + 1);
    return true;
}

MAPFOLD_INLINE bool append_pair(Heap& heap, Buffer& out, Notation notation, bool has_key, Value pair) {
    if (!pair.is(Kind::kTuple) || pair.sequence().size != 2) return false;
    const Value* items = pair.sequence().items;
    return append_line(heap, out, notation, has_key, {items[0].head, items[0].bits}, {items[1].head, items[1].bits});
}

inline bool append_objects(Heap& scratch, Buffer& out, Notation notation, bool has_key, PyObject* key, PyObject* value) {
    if (scratch.has_outgrown_cache()) scratch.clear();
    return append_line(scratch, out, notation, has_key, scratch.unbox(key), scratch.unbox(value));
}

}  // namespace mapfold::protocols
