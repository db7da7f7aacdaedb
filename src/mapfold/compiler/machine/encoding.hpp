// Writes unboxed values as the bytes that the kernel's codecs would make of their objects.
// Whatever has no simple encoding is boxed and given to those codecs, so their rules and errors stand once.
#pragma once

#include "boxing.hpp"
#include "mapfold/kernel/lines.hpp"
#include "mapfold/kernel/pairs.hpp"
#include "numbers.hpp"

namespace mapfold::vm {

inline bool append_uncommon_key(Heap& heap, Buffer& out, Value key, bool grouping, int depth);

// As keys::append.
MAPFOLD_INLINE bool append_key(Heap& heap, Buffer& out, Value key, bool grouping, int depth = 0) {
    if (key.is(Kind::kInt)) return keys::append_integer(out, key.integer()), true;
    if (!key.is(Kind::kText)) return append_uncommon_key(heap, out, key, grouping, depth);
    keys::append_string(out, keys::kText, key.span());
    return true;
}

inline bool append_uncommon_key(Heap& heap, Buffer& out, Value key, bool grouping, int depth) {
    if (key.is_integer()) {
        keys::append_integer(out, key.integer());
        return key.is(Kind::kInt);
    }
    if (key.is(Kind::kTuple) && depth < keys::kMaxDepth) {
        bool is_exact = true;
        out.push(keys::kTuple);
        for (size_t i = 0; i < key.sequence().size; ++i) is_exact &= append_key(heap, out, key.sequence().items[i], grouping, depth + 1);
        out.push(keys::kEnd);
        return is_exact;
    }
    if (key.is(Kind::kFloat) && keys::append_float(out, key.real())) return false;
    if (key.is(Kind::kDecimal) && keys::append_ratio(out, key.integer(), power_of_ten(key.size()))) return false;
    const Owned boxed(box(heap, key));
    heap.epoch += key.kind() > Kind::kBytes && !is_inert(boxed.get());
    return keys::append(out, boxed.get(), grouping, depth);
}

// As values::PlainEncoder, with which it must agree on what is plain.
class PlainEncoder {
   public:
    explicit PlainEncoder(Buffer& out) : out_(out) {}

    MAPFOLD_INLINE bool append(Value value, int depth) {
        if (!value.is(Kind::kTuple) || depth == kMaxDepth) return append_item(value, depth);
        const Sequence& tuple = value.sequence();
        values::append_header(out_, values::kTuple, tuple.size);
        for (const Value *item = tuple.items, *end = item + tuple.size; item < end; ++item) {
            if (!append_item({item->head, item->bits}, depth + 1)) return false;
        }
        return true;
    }

   private:
    static constexpr int kMaxDepth = 8, kMaxShared = 16;  // Within those of values::PlainEncoder.

    MAPFOLD_INLINE bool append_item(Value value, int depth) {
        if (value.is(Kind::kInt)) return values::append_integer(out_, value.integer()), true;
        if (value.is(Kind::kFloat)) return values::append_float(out_, value.real()), true;
        if (!value.is(Kind::kText)) return append_uncommon(value, depth);
        values::append_header(out_, is_narrow(value) ? values::kAscii : values::kUtf8, value.size());
        copy_string(out_.room(value.size()), value.span());
        out_.size += value.size();
        return true;
    }

    __attribute__((noinline)) bool append_uncommon(Value value, int depth) {
        switch (value.kind()) {
            case Kind::kNone: return out_.push(values::kNone), true;
            case Kind::kBool: return out_.push(value.bits ? values::kTrue : values::kFalse), true;
            case Kind::kBytes: return values::append_span(out_, values::kBytes, value.span()), true;
            case Kind::kTuple: case Kind::kList: {
                const Sequence& sequence = value.sequence();
                if (depth == kMaxDepth || (value.is(Kind::kList) && !is_first_visit(sequence))) return false;
                values::append_header(out_, value.is(Kind::kList) ? values::kList : values::kTuple, sequence.size);
                for (size_t i = 0; i < sequence.size; ++i) {
                    if (!append_item(sequence.items[i], depth + 1)) return false;
                }
                return true;
            }
            case Kind::kDict: {
                const Table& table = value.table();
                if (depth == kMaxDepth || table.flavor != Flavor::kPlain || !is_first_visit(table)) return false;
                values::append_header(out_, values::kDict, table.size);
                for (const Item* item = table.items; item < table.items + table.size; ++item) {
                    if (!append_item(item->key, depth + 1) || !append_item(item->value, depth + 1)) return false;
                }
                return true;
            }
            case Kind::kObject: {
                const size_t start = out_.size;
                if (!depth || !is_inert(value.object())) return false;
                values::append(out_, value.object());
                return out_.data[start] < values::kPickle;
            }
            default: return false;
        }
    }

    bool is_first_visit(const Container& container) {
        if (container.box || visited_count_ == kMaxShared) return false;
        if (std::find(visited_, visited_ + visited_count_, &container) != visited_ + visited_count_) return false;
        visited_[visited_count_++] = &container;
        return true;
    }

    Buffer& out_;
    const Container* visited_[kMaxShared];
    int visited_count_ = 0;
};

__attribute__((noinline)) inline void append_boxed_value(Heap& heap, Buffer& out, Value value) {
    values::append(out, Owned(box(heap, value)).get());
    ++heap.epoch;  // Pickling runs Python code.
}

// As values::append.
MAPFOLD_INLINE void append_value(Heap& heap, Buffer& out, Value value) {
    const size_t start = out.size;
    if (MAPFOLD_RARELY(!PlainEncoder(out).append(value, 0))) {
        out.size = start;
        append_boxed_value(heap, out, value);
    }
}

// Writes the parts of a record for the templates of pairs.hpp.
struct ValueWriter {
    Heap& heap;
    Value key, value, order;
    bool grouping;

    MAPFOLD_INLINE Written operator()(Buffer& out, Part part) const {
        if (part == kKey) return append_key(heap, out, key, grouping) ? kExact : kInexact;
        if (part != kOrder) append_value(heap, out, part == kSpelling ? key : value);
        if (part == kOrder && MAPFOLD_RARELY(order)) append_key(heap, out, order, false);
        return kExact;
    }
};

// Stages pairs of short text with one small integer, as far as the keys are such. Returns how many.
// It is what `stage_pair` does for them, with no branch that depends on a key's length.
MAPFOLD_INLINE size_t stage_short_keys(Buffer& out, const Value* keys, size_t count, Value small) {
    constexpr size_t kShort = 32;
    const uint16_t ending = uint16_t(keys::kEnd | (values::kSmallInteger + small.bits) << 8);
    uint8_t* to = out.room(count * (sizeof(Staged) + kShort + 3));
    size_t done = 0;
    for (; done < count && MAPFOLD_USUALLY(keys[done].is(Kind::kText) && keys[done].size() < kShort); ++done) {
        const size_t size = keys[done].size();
        const scan::Bytes first = load<scan::Bytes>(keys[done].data()), second = load<scan::Bytes>(keys[done].data() + 16);
        if (MAPFOLD_RARELY((scan::top_bits(first < 2) | scan::top_bits(second < 2) << 16) & ((uint64_t(1) << size) - 1))) break;
        Staged{uint32_t(size + 2), uint32_t(size + 2), 0, 1, kByHash}.write(to);
        to += sizeof(Staged);
        *to = keys::kText;
        store(to + 1, first);
        store(to + 17, second);
        store(to + 1 + size, ending);
        to += size + 3;
    }
    out.end_at(to);
    return done;
}

// The same for any text or integers, with any number.
inline size_t stage_plain_keys(Heap& heap, Buffer& out, const Value* keys, size_t count, Value number) {
    size_t done = 0;
    for (; done < count && (keys[done].is(Kind::kInt) || keys[done].is(Kind::kText)); ++done) {
        stage_pair(out, -1, ValueWriter{heap, keys[done], number, {}, true});
    }
    return done;
}

inline Value call_encode_key(Heap& heap, Value key) {
    Buffer& out = shared_buffer();
    const auto is_plain = [](Value part) { return part.kind() <= Kind::kInt || part.is_string() || (part.is(Kind::kFloat) && std::fabs(part.real()) < 1e18); };
    if (key.is(Kind::kTuple) ? !std::all_of(key.sequence().items, key.sequence().items + key.sequence().size, is_plain) : !is_plain(key)) return {};
    append_key(heap, out, key, false);
    return heap.copy(Kind::kBytes, {out.data, out.size}, false);
}

MAPFOLD_INLINE void append_field(Heap& heap, Buffer& out, Value field) {
    if (field.is(Kind::kText) && lines::append_plain_text(out, field.span())) return;
    if (field.is(Kind::kInt)) return lines::append_integer(out, field.integer());
    if (field.is(Kind::kFloat)) return lines::append_float(out, field.real());
    const Owned boxed(box(heap, field));
    heap.epoch += field.kind() > Kind::kBytes && !is_inert(boxed.get());
    lines::append_field(out, boxed.get());
}

// As lines::append_line.
inline void append_line(Heap& heap, Buffer& out, Value record) {
    if (record.is_string()) {
        copy_string(out.room(record.size()), record.span());
        out.size += record.size();
    } else if (record.is(Kind::kTuple)) {
        for (size_t i = 0; i < record.sequence().size; ++i) {
            if (i) out.push('\t');
            append_field(heap, out, record.sequence().items[i]);
        }
    } else {
        const Owned boxed(box(heap, record));
        heap.epoch += !is_inert(boxed.get());
        return lines::append_line(out, boxed.get());
    }
    out.push('\n');
}

}  // namespace mapfold::vm
