// Searches of text, sixteen bytes at a time. The compiler's vector types become SSE2 or NEON, which every
// supported processor has, so nothing needs choosing at run time.
//
// All of these read past the ends of the text, which must therefore lie in a PaddedText.
#pragma once

#include <vector>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "objects.hpp"

namespace mapfold {

// A copy of some bytes, with room to read before and after them.
class PaddedText {
   public:
    MAPFOLD_INLINE uint8_t* assign(Span text) {
        return static_cast<uint8_t*>(std::memcpy(buffer_.room(kBefore + text.size + kAfter) + kBefore, text.data, text.size));
    }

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

inline Span lower_ascii(Span text, PaddedText& room) {
    uint8_t* copy = room.assign(text);
    for (size_t at = 0; at < text.size; at += 16) {
        const Bytes bytes = load<Bytes>(copy + at);
        store(copy + at, bytes | (Bytes(Bytes(bytes - 'A') < 26) & 0x20));
    }
    return {copy, text.size};
}

// Whether UTF-8 has white space outside ASCII. All of that takes two or three bytes.
inline bool has_wide_space(Span text) {
    for (const uint8_t* at = text.data; at < text.data + text.size; ++at) {
        if (*at < 0xc0 || *at >= 0xf0) continue;
        const Py_UCS4 start = Py_UCS4(*at & 0x1f) << 6 | (at[1] & 0x3f);
        if (Py_UNICODE_ISSPACE(*at < 0xe0 ? start : start << 6 | (at[2] & 0x3f))) return true;
    }
    return false;
}

// The bytes that words are made of.
class Alphabet {
   public:
    // `members` are in ascending order.
    void assign(Span members) {
        for (size_t first = 0, end = 1; first < members.size; first = end++) {
            while (end < members.size && members.data[end] == members.data[end - 1] + 1) ++end;
            ranges_.push_back({Bytes{} + members.data[first], Bytes{} + uint8_t(end - first - 1)});
        }
    }

    // Visits each longest run of members, until that returns false. Returns whether it got to the end.
    template <typename Visit>
    MAPFOLD_INLINE bool each_word(Span text, Visit visit) const {
        const uint8_t* begun = nullptr;  // A word that goes on from an earlier 64 bytes.
        for (size_t at = 0; at <= text.size; at += 64) {
            const uint8_t* here = text.data + at;
            const uint64_t inside = first_bits(members_at(here), text.size - at);
            const uint64_t after_inside = inside << 1 | (begun != nullptr);
            uint64_t starts = inside & ~after_inside;
            for (uint64_t ends = ~inside & after_inside; ends; ends &= ends - 1) {
                if (!begun) {
                    begun = here + __builtin_ctzll(starts);
                    starts &= starts - 1;
                }
                if (!visit(Span{begun, size_t(here + __builtin_ctzll(ends) - begun)})) return false;
                begun = nullptr;
            }
            if (starts) begun = here + __builtin_ctzll(starts);
        }
        return true;
    }

   private:
    struct Range {
        Bytes first, width;
    };

    MAPFOLD_INLINE uint64_t members_at(const uint8_t* from) const {
        Bytes found[4] = {};
        for (const Range& range : ranges_) {
            for (size_t i = 0; i < 4; ++i) found[i] |= Bytes(load<Bytes>(from + 16 * i) - range.first <= range.width);
        }
        return top_bits(found[0]) | top_bits(found[1]) << 16 | top_bits(found[2]) << 32 | top_bits(found[3]) << 48;
    }

    std::vector<Range> ranges_;
};

}  // namespace scan
}  // namespace mapfold
