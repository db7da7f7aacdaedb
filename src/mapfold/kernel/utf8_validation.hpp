// Checks UTF-8 as Python's strict decoder does, without making text of it. Nothing is read outside the given bytes.
#pragma once

#include "scanning.hpp"

namespace mapfold::utf8 {

enum Verdict { kInvalid, kValid, kAscii };

MAPFOLD_INLINE bool is_continuation(uint8_t byte) { return (byte & 0xc0) == 0x80; }

// The top bit is set in each of sixteen bytes that cannot follow the three before it.
template <bool kHasLongCharacters>
MAPFOLD_INLINE scan::Bytes misplaced(const uint8_t* at) {
    using scan::Bytes;
    const Bytes byte = load<Bytes>(at), before = load<Bytes>(at - 1);
    const Bytes continues = byte & ~(byte + byte), overlong = Bytes((byte & 0xfe) == 0xc0);
    Bytes must_continue = before & (before + before);
    if (!kHasLongCharacters) return (continues ^ must_continue) | overlong;
    must_continue |= Bytes(load<Bytes>(at - 2) >= 0xe0) | Bytes(load<Bytes>(at - 3) >= 0xf0);
    // The second byte's range rules out overlong forms, surrogates, and what lies beyond U+10FFFF.
    const Bytes from_a0 = Bytes(byte >= 0xa0), from_90 = Bytes(byte >= 0x90);
    const Bytes out_of_range = Bytes(before == (0xe0 | (from_a0 & 0x0d))) | Bytes(before == (0xf0 | (from_90 & 0x04)));
    return (continues ^ must_continue) | overlong | out_of_range | Bytes(byte >= 0xf5);
}

// The same for the sixteen bytes from an offset near either end, with zeros in place of what lies outside the text.
inline scan::Bytes misplaced_at_edge(Span text, size_t at) {
    uint8_t copy[3 + 16] = {};
    const size_t before = std::min<size_t>(at, 3);
    std::memcpy(copy + 3 - before, text.data + at - before, before + std::min<size_t>(text.size - at, 16));
    return misplaced<true>(copy + 3);
}

inline Verdict check(Span text) {
    using scan::Bytes;
    constexpr size_t kStretch = 1024;  // Each takes only the tests that its greatest byte calls for.
    if (text.size <= 32 && std::all_of(text.data, text.data + text.size, [](uint8_t byte) { return byte < 0x80; })) return kAscii;
    Bytes faults = misplaced_at_edge(text, 0), seen = {};
    size_t at = std::min<size_t>(text.size, 16);
    for (size_t i = 0; i < at; ++i) seen[0] |= text.data[i];
    while (const size_t size = std::min(kStretch, (text.size - at) & ~size_t(15))) {
        const uint8_t *const start = text.data + at, *const end = start + size;
        Bytes greatest = load<Bytes>(start - 3);
#pragma GCC unroll 4
        for (const uint8_t* from = start; from < end; from += 16) {
            const Bytes bytes = load<Bytes>(from);
            greatest = bytes > greatest ? bytes : greatest;
        }
        if (scan::top_bits(greatest >= 0xe0)) {
            for (const uint8_t* from = start; from < end; from += 16) faults |= misplaced<true>(from);
        } else if (scan::top_bits(greatest)) {
            for (const uint8_t* from = start; from < end; from += 16) faults |= misplaced<false>(from);
        }
        seen |= greatest;
        at += size;
    }
    faults |= misplaced_at_edge(text, at);  // At least one zero follows, which shows an unfinished character.
    for (; at < text.size; ++at) seen[0] |= text.data[at];
    return scan::top_bits(faults) ? kInvalid : scan::top_bits(seen) ? kValid : kAscii;
}

// The size without a last character that more bytes may finish.
inline size_t finished_size(Span text) {
    for (size_t back = 1; back <= std::min<size_t>(text.size, 3); ++back) {
        const uint8_t byte = text.data[text.size - back];
        if (!is_continuation(byte)) return byte >= (back == 1 ? 0xc0 : back == 2 ? 0xe0 : 0xf0) ? text.size - back : text.size;
    }
    return text.size;
}

// For what `surrogatepass` wrote, which is otherwise valid.
inline bool has_surrogate(Span text) {
    const uint8_t *at = text.data, *const end = at + text.size;
    while (at < end && (at = static_cast<const uint8_t*>(std::memchr(at, 0xed, size_t(end - at))))) {
        if (++at < end && *at >= 0xa0) return true;
    }
    return false;
}

}  // namespace mapfold::utf8
