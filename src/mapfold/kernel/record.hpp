// A shuffle record, in its two layouts.
//
// Both hold three byte strings back to back: the sort key, the spelling and the payload. The first `group`
// bytes of the sort key decide which records a reducer sees together; the rest is an input tag or a secondary
// sort key. The spelling is the key as the user wrote it, and is empty when the sort key alone gives it back.
//
//   staged  Staged, then the strings. Fixed-width, so an encoder can fill in the lengths last.
//   packed  varint key, varint (payload << 3 | flags), [varint group], [varint spelling], then the strings.
//           A frame is a sequence of whole packed records.
#pragma once

#include <cstddef>
#include <stdexcept>

#include "bytes.hpp"

namespace mapfold {

constexpr size_t kMaxRecord = size_t(1) << 30;  // Keeps every arena offset within 32 bits.
constexpr uint32_t kByHash = UINT32_MAX;        // As a staged partition: none was chosen, so hash the group.
constexpr size_t kMaxHeader = 4 * 5;

struct Staged {
    uint32_t key, group, spelling, payload, partition;
    MAPFOLD_INLINE size_t body() const { return size_t(key) + spelling + payload; }

    // Copied as a struct, it is built on the stack and read back whole, which stalls until those stores retire.
    MAPFOLD_INLINE void write(uint8_t* to) const {
        store(to + offsetof(Staged, key), key | uint64_t(group) << 32);
        store(to + offsetof(Staged, spelling), spelling | uint64_t(payload) << 32);
        store(to + offsetof(Staged, partition), partition);
    }
};

struct Record {
    const uint8_t* bytes;
    uint32_t key, group, spelling, payload;
    // A record with no value, whose only purpose is to sort first in its group and carry the first spelling.
    bool heading;

    MAPFOLD_INLINE size_t body() const { return size_t(key) + spelling + payload; }
    MAPFOLD_INLINE const uint8_t* spelling_bytes() const { return bytes + key; }
    MAPFOLD_INLINE const uint8_t* payload_bytes() const { return bytes + key + spelling; }
    MAPFOLD_INLINE const uint8_t* end() const { return bytes + body(); }
};

MAPFOLD_INLINE bool has_group(const Record& record, const uint8_t* group, size_t size) {
    return record.group == size && !std::memcmp(record.bytes, group, size);
}

enum Flags : uint64_t { kHasGroup = 1, kHasSpelling = 2, kHeading = 4 };

MAPFOLD_INLINE uint8_t* pack_header(uint8_t* to, uint32_t key, uint32_t group, uint32_t spelling, uint32_t payload,
                                    uint64_t flags = 0) {
    if (group != key) flags |= kHasGroup;
    if (spelling) flags |= kHasSpelling;
    to = put_varint(put_varint(to, key), uint64_t(payload) << 3 | flags);
    if (flags & kHasGroup) to = put_varint(to, group);
    if (flags & kHasSpelling) to = put_varint(to, spelling);
    return to;
}

MAPFOLD_INLINE uint8_t* pack(uint8_t* to, const Staged& staged, const uint8_t* body) {
    to = pack_header(to, staged.key, staged.group, staged.spelling, staged.payload);
    copy_with_slack(to, body, staged.body());
    return to + staged.body();
}

MAPFOLD_INLINE Record unpack(const uint8_t* from) {
    Record record;
    record.key = uint32_t(take_varint(from));
    const uint64_t word = take_varint(from);
    record.payload = uint32_t(word >> 3);
    record.group = word & kHasGroup ? uint32_t(take_varint(from)) : record.key;
    record.spelling = word & kHasSpelling ? uint32_t(take_varint(from)) : 0;
    record.heading = word & kHeading;
    record.bytes = from;
    return record;
}

// Leaves room for a header, which `finish_staged` fills in. Returns the offset of the body.
MAPFOLD_INLINE size_t begin_staged(Buffer& out) {
    out.room(sizeof(Staged));
    return out.size += sizeof(Staged);
}

MAPFOLD_INLINE void finish_staged(Buffer& out, size_t body, size_t group_end, size_t key_end, size_t spelling_end,
                                  uint32_t partition) {
    if (MAPFOLD_RARELY(out.size - body > kMaxRecord)) throw std::invalid_argument("a record is over the 1 GiB limit");
    const Staged header{uint32_t(key_end - body), uint32_t(group_end - body), uint32_t(spelling_end - key_end),
                        uint32_t(out.size - spelling_end), partition};
    header.write(out.data + body - sizeof(Staged));
}

// Sends the staged record at `start` to a partition that was chosen for it.
MAPFOLD_INLINE void set_partition(Buffer& out, size_t start, uint32_t partition) {
    store(out.data + start + offsetof(Staged, partition), partition);
}

// Appends another copy of the staged record at `start`, for another partition.
inline void repeat_staged(Buffer& out, size_t start, size_t size, uint32_t partition) {
    uint8_t* copy = out.room(size);
    std::memmove(copy, out.data + start, size);
    set_partition(out, out.size, partition);
    out.size += size;
}

inline void pack_all(Buffer& frame, const uint8_t* staged, size_t size) {
    for (const uint8_t* at = staged; at < staged + size;) {
        const Staged header = load<Staged>(at);
        frame.end_at(pack(frame.room(kMaxHeader + header.body()), header, at + sizeof(Staged)));
        at += sizeof(Staged) + header.body();
    }
}

// Appends a record that has the key and spelling of `like`, and another payload.
inline void append_with_payload(Buffer& frame, const Record& like, const uint8_t* payload, size_t size) {
    if (size > kMaxRecord) throw std::invalid_argument("a record is over the 1 GiB limit");
    frame.end_at(pack_header(frame.room(kMaxHeader), like.key, like.group, like.spelling, uint32_t(size)));
    frame.append(like.bytes, size_t(like.key) + like.spelling);
    frame.append(payload, size);
}

// The offset of the first record in a sorted frame whose key is at least `key`.
inline size_t find_in_frame(const uint8_t* frame, size_t size, const uint8_t* key, size_t key_size) {
    const uint8_t* at = frame;
    while (at < frame + size) {
        const Record record = unpack(at);
        if (compare_bytes(record.bytes, record.key, key, key_size) >= 0) break;
        at = record.end();
    }
    return size_t(at - frame);
}

}  // namespace mapfold
