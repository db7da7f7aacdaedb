// Lines as shuffle records, by Hadoop's rules: where the key ends, which partition it has, and how it sorts.
//
// Without a comparator the sort key is the line's key and the payload is the rest. With one, the sort key is an
// encoding of the chosen fields that compares as they do, and the payload is the whole line.
#pragma once

#include <string>
#include <vector>

#include "mapfold/kernel/scanning.hpp"
#include "mapfold/kernel/sorter.hpp"
#include "mapfold/kernel/unboxed.hpp"

namespace mapfold {
namespace keyfields {

// One -k option. All count from 1. A last field of 0 is the end of the key, and a last character of 0 of the field.
struct KeySpec {
    size_t first_field, first_char, last_field, last_char;
    bool numeric, reverse;
};

enum Hashing { kKeyBytes, kKeyFields };

// The offset of the `count`th separator, or the size if there are fewer.
MAPFOLD_INLINE size_t find_separator(Span text, const std::string& separator, size_t count) {
    for (size_t at = 0; count && at < text.size; at += separator.size()) {
        const void* found = separator.size() == 1
                                ? std::memchr(text.data + at, separator[0], text.size - at)
                                : memmem(text.data + at, text.size - at, separator.data(), separator.size());
        if (!found) break;
        at = size_t(static_cast<const uint8_t*>(found) - text.data);
        if (!--count) return at;
    }
    return text.size;
}

MAPFOLD_INLINE uint32_t java_hash(uint32_t hash, Span bytes) {
    for (size_t at = 0; at < bytes.size; ++at) hash = 31 * hash + uint32_t(int8_t(bytes.data[at]));
    return hash;
}

inline void append_text_order(Buffer& out, Span field) {
    out.push(1);
    for (size_t at = 0; at < field.size; ++at) {
        out.push(field.data[at]);
        if (!field.data[at]) out.push(0xff);
    }
    out.append("\0", 2);
}

// A number is a minus, digits and a fraction, each optional, of any length.
//
// Hadoop orders equal whole numbers by one more signed byte: the next, or at the field's end its first. So 007 is
// before 7, and words go by their first letters. It takes 7.0 to equal both, which no order can, so here that is 7.
inline void append_number_order(Buffer& out, Span field) {
    const uint8_t *at = field.data, *end = at + field.size;
    const auto take = [&](uint8_t byte) { return at < end && *at == byte && ++at; };
    const auto digits = [&] {
        const uint8_t* start = at;
        while (at < end && uint8_t(*at - '0') < 10) ++at;
        return Span{start, size_t(at - start)};
    };
    const bool has_minus = take('-');
    while (take('0')) continue;
    const Span whole = digits();
    const bool has_point = take('.');
    Span fraction = digits();
    while (fraction.size && fraction.data[fraction.size - 1] == '0') --fraction.size;
    const bool negative = has_minus && (whole.size || fraction.size);
    const uint8_t usual_first = negative ? '-' : whole.size ? *whole.data : '0';
    const uint8_t tie_break = at < end ? *at : has_point || has_minus ? usual_first : *field.data;

    out.push(negative ? 1 : 2);
    const size_t start = out.size;
    out.push(uint8_t(std::min<size_t>(whole.size, 255)));
    for (int shift = 24; whole.size >= 255 && shift >= 0; shift -= 8) out.push(uint8_t(whole.size >> shift));
    out.append(whole.data, whole.size);
    out.append(fraction.data, fraction.size);
    out.push(0);
    if (!fraction.size) out.push(tie_break ^ 0x80);
    if (negative) out.invert_from(start);
}

struct KeyLayout {
    std::string separator, joiner;  // The second takes the place of the first where the line is cut.
    size_t key_fields = 1;          // 0 makes the whole line the key.
    bool pads = false;              // A line that has no value gets the joiner too.
    std::string field_separator;
    std::vector<KeySpec> order, partition_by;
    int hashing = kKeyBytes;

    // The line has no line end, here or below.
    MAPFOLD_INLINE void rejoin(Buffer& out, const uint8_t* line, size_t size) const {
        rejoin_at(out, {line, size}, find_separator({line, size}, separator, key_fields));
    }

    // Takes lines from the start of a padded block until `out` is `full`. Returns how many.
    uint64_t stage_lines(Buffer& out, size_t full, Span& block, uint32_t partitions) const {
        const bool is_usual = key_fields == 1 && separator.size() == 1 && separator == joiner && order.empty();
        const uint8_t first = uint8_t(separator[0]);
        const uint8_t *start = block.data, *window = start - 64, *const end = start + block.size;
        uint64_t count = 0;
        for (uint64_t feeds = 0; start < end && out.size < full; feeds &= feeds - 1, ++count) {
            while (!feeds) feeds = scan::passing(window += 64, 64, [](scan::Bytes bytes) { return bytes == '\n'; });
            const Span line{start, size_t(window + __builtin_ctzll(feeds) - start)};
            start += line.size + 1;
            const Span key{line.data, is_usual ? scan::find_byte(line, 0, first) : find_separator(line, separator, key_fields)};
            const uint32_t partition = partitions > 1 ? (hash(key) & INT32_MAX) % partitions : 0;
            const size_t body = begin_staged(out);
            size_t key_end = body + key.size;
            if (is_usual && key.size < line.size) {
                copy_with_slack(out.room(line.size), line.data, line.size);
                out.size += line.size;
            } else {
                for (const KeySpec& spec : order) append_order(out, key, spec);
                if (!order.empty()) key_end = out.size;
                rejoin_at(out, line, key.size);
            }
            finish_staged(out, body, key_end, key_end, key_end, partition);
        }
        block = {start, size_t(end - start)};
        return count;
    }

   private:
    MAPFOLD_INLINE void rejoin_at(Buffer& out, Span line, size_t cut) const {
        if (cut < line.size && separator != joiner) {
            out.append(line.data, cut);
            out.append(joiner.data(), joiner.size());
            out.append(line.data + cut + separator.size(), line.size - cut - separator.size());
            return;
        }
        out.append(line.data, line.size);
        if (cut == line.size && pads) out.append(joiner.data(), joiner.size());
    }

    // Past the end of the key if it has no such field.
    size_t field_start(Span key, size_t field) const {
        return field == 1 ? 0 : find_separator(key, field_separator, field - 1) + field_separator.size();
    }

    // Its data is null if the key is too short. As in Hadoop, a range of characters may run on past its field.
    Span select(Span key, const KeySpec& spec) const {
        const size_t start = field_start(key, spec.first_field) + spec.first_char - 1;
        if (start >= key.size) return {nullptr, 0};
        size_t end = key.size;
        if (spec.last_field && spec.last_char) {
            end = std::min(end, field_start(key, spec.last_field) + spec.last_char);
        } else if (spec.last_field) {
            end = find_separator(key, field_separator, spec.last_field);
        }
        return {key.data + start, std::max(start, end) - start};
    }

    void append_order(Buffer& out, Span key, const KeySpec& spec) const {
        const size_t start = out.size;
        const Span field = select(key, spec);
        if (!field.data) {
            out.push(0);
        } else if (spec.numeric) {
            append_number_order(out, field);
        } else {
            append_text_order(out, field);
        }
        if (spec.reverse) out.invert_from(start);
    }

    uint32_t hash(Span key) const {
        if (hashing == kKeyBytes) return java_hash(1, key);
        if (std::all_of(key.data, key.data + key.size, [](uint8_t byte) { return byte < 0x80; })) {
            return hash_fields(key);
        }
        // The key-field partitioner sees the key as a Java string, in which bytes that are not UTF-8 are replaced.
        const Owned text(PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(key.data), Py_ssize_t(key.size), "replace"));
        if (!partition_by.empty()) return hash_fields(bytes_span(Owned(PyUnicode_AsUTF8String(text.get())).get()));
        const Owned wide(PyUnicode_AsEncodedString(text.get(), "utf-16-le", nullptr));
        const Span units = bytes_span(wide.get());
        uint32_t hash = 0;
        for (size_t at = 0; at < units.size; at += 2) hash = 31 * hash + load<uint16_t>(units.data + at);
        return hash;
    }

    uint32_t hash_fields(Span key) const {
        uint32_t hash = partition_by.empty() ? java_hash(0, key) : 0;
        for (const KeySpec& spec : partition_by) hash = java_hash(hash, select(key, spec));
        return hash;
    }
};

MAPFOLD_INLINE vm::Value bytes_view(Span bytes) { return vm::view(vm::Kind::kBytes, bytes, false); }

inline void offer_all(Sampler& sampler, const uint8_t* staged, size_t size) {
    for (const uint8_t* at = staged; sampler.is_started() && at < staged + size;) {
        const Staged header = load<Staged>(at);
        sampler.offer(at + sizeof(Staged), header.key);
        at += sizeof(Staged) + header.body();
    }
}

// A line has no spelling, so that place holds how often it is repeated, if it is.
MAPFOLD_INLINE void append_repeated(Buffer& frame, const Record& like, const uint8_t* payload, size_t size,
                                    uint64_t times) {
    uint8_t count[kMaxVarint];
    const uint32_t count_size = times > 1 ? uint32_t(put_varint(count, times) - count) : 0;
    frame.end_at(pack_header(frame.room(kMaxHeader), like.key, like.key, count_size, uint32_t(size)));
    frame.append(like.bytes, like.key);
    frame.append(count, count_size);
    frame.append(payload, size);
}

MAPFOLD_INLINE uint64_t repeats_of(const Record& record) {
    const uint8_t* count = record.spelling_bytes();
    return record.spelling ? take_varint(count) : 1;
}

// Appends the line once, and again while it is `wanted` and the block is under `full`. Returns how many times.
MAPFOLD_INLINE uint64_t append_lines(Buffer& block, const Record& record, bool with_key, uint64_t wanted, size_t full) {
    const size_t start = block.size;
    if (with_key) block.append(record.bytes, record.key);
    block.append(record.payload_bytes(), record.payload);
    block.push('\n');
    const size_t size = block.size - start;
    uint64_t made = 1;
    while (made < wanted && block.size < full) {
        const uint64_t more = std::min(made, wanted - made);
        uint8_t* to = block.room(more * size);
        std::memcpy(to, block.data + start, more * size);
        made += more, block.size += more * size;
    }
    return made;
}

}  // namespace keyfields
}  // namespace mapfold
