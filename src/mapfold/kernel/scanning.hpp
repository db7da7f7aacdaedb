// Searches of text, sixteen bytes at a time. The compiler's vector types become SSE2 or NEON, which every
// supported processor has, so nothing needs choosing at run time.
//
// All of these read up to 64 bytes past the end of the text, as a PaddedText or an unboxed string allows.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "objects.hpp"

namespace mapfold {

// A copy of some bytes, with room to read before and after them.
class PaddedText {
   public:
    MAPFOLD_INLINE uint8_t* room(size_t size) { return buffer_.room(kBefore + size + kAfter) + kBefore; }
    MAPFOLD_INLINE uint8_t* assign(Span text) { return static_cast<uint8_t*>(std::memcpy(room(text.size), text.data, text.size)); }

   private:
    static constexpr size_t kBefore = 16, kAfter = 64;
    Buffer buffer_;
};

namespace scan {

using Bytes = uint8_t __attribute__((vector_size(16)));

// The top bit of each of sixteen bytes.
template <typename Vector>
MAPFOLD_INLINE uint64_t top_bits(Vector bytes) {
#ifdef __SSE2__
    return uint64_t(_mm_movemask_epi8(__m128i(bytes)));
#else
    constexpr uint64_t kTops = 0x8080808080808080, kGather = 0x0002040810204081;
    uint64_t halves[2];
    std::memcpy(halves, &bytes, sizeof halves);
    return (halves[0] & kTops) * kGather >> 56 | ((halves[1] & kTops) * kGather >> 56) << 8;
#endif
}

MAPFOLD_INLINE uint64_t first_bits(uint64_t bits, size_t count) {
    return count < 64 ? bits & ((uint64_t(1) << count) - 1) : bits;
}

// A bit for each of the next 64 bytes that passes the test, of the `left` that belong to the text.
template <typename Test>
MAPFOLD_INLINE uint64_t passing(const uint8_t* from, size_t left, Test test) {
    uint64_t bits = 0;
    for (size_t at = 0; at < 64; at += 16) bits |= top_bits(test(load<Bytes>(from + at))) << at;
    return first_bits(bits, left);
}

template <typename Test>
MAPFOLD_INLINE bool any(Span text, Test test) {
    for (size_t at = 0; at < text.size; at += 64) {
        if (passing(text.data + at, text.size - at, test)) return true;
    }
    return false;
}

MAPFOLD_INLINE bool is_ascii(Span text) {
    if (text.size <= 16) return !first_bits(top_bits(load<Bytes>(text.data)), text.size);
    return !any(text, [](Bytes bytes) { return bytes; });
}

// The offset of the first `needle` from `start` on, or the text's size. The needle is not empty.
MAPFOLD_INLINE size_t find(Span text, size_t start, Span needle) {
    const size_t last = needle.size - 1;
    for (size_t at = start; at + last < text.size; at += 16) {
        const uint8_t* here = text.data + at;
        const auto ends_agree = (load<Bytes>(here) == needle.data[0]) & (load<Bytes>(here + last) == needle.data[last]);
        for (uint64_t bits = first_bits(top_bits(ends_agree), text.size - last - at); bits; bits &= bits - 1) {
            const size_t offset = size_t(__builtin_ctzll(bits));
            if (last < 2 || !std::memcmp(here + offset, needle.data, last)) return at + offset;
        }
    }
    return text.size;
}

// The offset of the first byte from `start` on that passes the test, or the text's size.
template <typename Test>
MAPFOLD_INLINE size_t find_first(Span text, size_t start, Test test) {
    for (size_t at = start; at < text.size; at += 16) {
        if (const uint64_t bits = top_bits(test(load<Bytes>(text.data + at)))) {
            return std::min(at + size_t(__builtin_ctzll(bits)), text.size);
        }
    }
    return text.size;
}

MAPFOLD_INLINE size_t find_byte(Span text, size_t start, uint8_t byte) {
    return find_first(text, start, [byte](Bytes bytes) { return bytes == byte; });
}

MAPFOLD_INLINE size_t find_below(Span text, uint8_t limit) {
    return find_first(text, 0, [limit](Bytes bytes) { return bytes < limit; });
}

// Visits the start and the size of each longest run of bytes that fail the test.
template <typename Test, typename Visit>
MAPFOLD_INLINE void each_run_between(Span text, Test test, Visit visit) {
    size_t begun = SIZE_MAX;  // A run that goes on from an earlier 64 bytes.
    for (size_t at = 0; at <= text.size; at += 64) {
        const uint64_t inside = first_bits(~passing(text.data + at, 64, test), text.size - at);
        const uint64_t after_inside = inside << 1 | (begun != SIZE_MAX);
        uint64_t starts = inside & ~after_inside, ends = ~inside & after_inside;
        if (MAPFOLD_RARELY(begun != SIZE_MAX) && ends) {
            visit(begun, at + size_t(__builtin_ctzll(ends)) - begun);
            ends &= ends - 1;
            begun = SIZE_MAX;
        }
        for (; ends; ends &= ends - 1, starts &= starts - 1) {
            visit(at + size_t(__builtin_ctzll(starts)), size_t(__builtin_ctzll(ends) - __builtin_ctzll(starts)));
        }
        if (starts) begun = at + size_t(__builtin_ctzll(starts));
    }
}

}  // namespace scan

// Copies to a place with slack. Up to a few cache lines, a loop is quicker than a call to memcpy.
MAPFOLD_INLINE void copy_string(uint8_t* to, Span from) {
    if (MAPFOLD_RARELY(from.size > 256)) {
        std::memcpy(to, from.data, from.size);
        return;
    }
    size_t at = 0;
    do {
        // The source may end just before the destination, so what lies past its end is read before it is written.
        const scan::Bytes first = load<scan::Bytes>(from.data + at), second = load<scan::Bytes>(from.data + at + 16);
        store(to + at, first);
        store(to + at + 16, second);
    } while ((at += 32) < from.size);
}

}  // namespace mapfold
