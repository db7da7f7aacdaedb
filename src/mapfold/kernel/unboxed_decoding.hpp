// Reads what keys.hpp and values.hpp wrote as unboxed values. Strings are copied, since their frames do not last.
#pragma once

#include "dictionaries.hpp"
#include "keys.hpp"
#include "record.hpp"
#include "values.hpp"

namespace mapfold::vm {

// Absent for text that has a lone surrogate, which is the only sequence that starts with these two bytes.
inline Value copy_utf8(Heap& heap, Span span) {
    const Value copy = heap.copy(Kind::kText, span, false);
    for (size_t at = 0; (at = scan::find_byte(copy.span(), at, 0xed)) < span.size; ++at) {
        if (span.data[at + 1] >= 0xa0) return {};
    }
    return copy;
}

inline Value take_uncommon_value(Heap& heap, const uint8_t*& from);

// A storable value, or absent, with `from` anywhere, if only objects can hold it.
MAPFOLD_INLINE Value take_value(Heap& heap, const uint8_t*& from) {
    if (int64_t number; values::take_integer(from, number)) return integer(number);
    if (*from != values::kAscii) return take_uncommon_value(heap, from);
    const size_t size = take_varint(++from);
    from += size;
    return heap.copy(Kind::kText, {from - size, size}, true);
}

inline Value take_uncommon_value(Heap& heap, const uint8_t*& from) {
    switch (const uint8_t tag = *from++) {
        case values::kNone: return none();
        case values::kFalse: case values::kTrue: return boolean(tag == values::kTrue);
        case values::kFloat:
            from += sizeof(double);
            return real(load<double>(from - sizeof(double)));
        case values::kUtf8: case values::kBytes: {
            const size_t size = take_varint(from);
            from += size;
            return tag == values::kUtf8 ? copy_utf8(heap, {from - size, size}) : heap.copy(Kind::kBytes, {from - size, size}, false);
        }
        case values::kTuple: case values::kList: {
            const size_t size = take_varint(from);
            const Value made = heap.sequence(tag == values::kTuple ? Kind::kTuple : Kind::kList, size, size);
            for (size_t i = 0; i < size; ++i) {
                if (!(made.sequence().items[i] = take_value(heap, from))) return {};
            }
            return made;
        }
        case values::kDict: {
            const size_t size = take_varint(from);
            const Value made = heap.table(Kind::kDict, size);
            for (size_t i = 0; i < size; ++i) {
                const Value key = as_key(heap, take_value(heap, from));
                const Value value = key ? take_value(heap, from) : Value{};
                if (!value) return {};
                insert(heap, made.table(), nullptr, key, value);
            }
            return made;
        }
        case values::kDate: case values::kDatetime:
            return heap.storable(pointer(Kind::kObject, Owned(values::decode(--from)).get()));
        default: return {};
    }
}

// As `take_value`, but if it is an object, it is fresh.
MAPFOLD_INLINE Value take_record(Heap& heap, const uint8_t*& from) {
    const Value value = take_value(heap, from);
    return MAPFOLD_RARELY(value.is(Kind::kObject)) ? heap.share(value.object()) : value;
}

// The value at `from`, whatever it is.
MAPFOLD_INLINE Value decode_value(Heap& heap, const uint8_t* from) {
    const uint8_t* at = from;
    if (const Value value = take_record(heap, at)) return value;
    ++heap.epoch;
    return heap.adopt(values::decode(from));
}

// As `take_value`, for a key that `keys::append` called exact, and that has kOverread bytes after it.
inline Value take_key(Heap& heap, const uint8_t*& from) {
    const uint8_t tag = *from++;
    if (tag == keys::kText || tag == keys::kBytes) {
        const Span span{from, scan::find_below({from, kLongest}, 2)};
        from += span.size;
        if (*from++ != keys::kEnd) return {};
        if (tag == keys::kBytes) return heap.copy(Kind::kBytes, span, false);
        return scan::is_ascii(span) ? heap.copy(Kind::kText, span, true) : copy_utf8(heap, span);
    }
    if (tag == keys::kNone) return none();
    if (tag != keys::kTuple) return integer(keys::take_integer(--from));
    const Value made = heap.sequence(Kind::kTuple, 0, 4);
    while (*from != keys::kEnd) {
        const Value part = take_key(heap, from);
        if (!part) return {};
        heap.push(made.sequence(), part);
    }
    ++from;
    return made;
}

// The key of a record that Python keys were encoded in. If it is an object, it is fresh.
MAPFOLD_INLINE Value decode_key(Heap& heap, const Record& record) {
    if (record.spelling) return decode_value(heap, record.spelling_bytes());
    const Value padded = heap.copy(Kind::kBytes, {record.bytes, record.group}, false);
    if (*record.bytes == keys::kText) {
        const Span inside{padded.data() + 1, padded.size() - 2};
        if (!scan::any(inside, [](scan::Bytes bytes) { return bytes | scan::Bytes(bytes == 1); })) return text(inside, true);
    }
    const uint8_t* at = padded.data();
    if (const Value key = take_key(heap, at)) return key;
    return heap.adopt(keys::decode(at = record.bytes));
}

// A joined record: `(key, (left, right))`, where a side that is null is None; or without `pairs`, `(key, left)`.
// Absent if only objects can hold it.
inline Value take_joined(Heap& heap, const Record& keyed, const uint8_t* left, const uint8_t* right, bool pairs) {
    const uint8_t* at = keyed.spelling ? keyed.spelling_bytes() : heap.copy(Kind::kBytes, {keyed.bytes, keyed.group}, false).data();
    const Value key = keyed.spelling ? take_value(heap, at) : take_key(heap, at);
    const Value first = left ? take_value(heap, left) : none(), second = right ? take_value(heap, right) : none();
    return key && first && second ? heap.tuple(key, pairs ? heap.tuple(first, second) : first) : Value{};
}

// `(tag, value)`, or absent if only objects can hold it.
inline Value take_tagged(Heap& heap, uint8_t tag, const uint8_t* from) {
    const Value value = take_value(heap, from);
    return value ? heap.tuple(integer(tag), value) : value;
}

}  // namespace mapfold::vm
