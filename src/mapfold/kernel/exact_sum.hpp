// A sum of floats with no rounding, as an integer over a power of two.
//
// 126 bits hold the sum of any floats that lie within some twenty powers of ten of each other. Whoever uses this goes
// on in Python with what it refuses.
#pragma once

#include <cmath>

#include "bytes.hpp"

namespace mapfold {

struct ExactSum {
    static constexpr int kMostBits = 125;

    __int128_t numerator = 0;
    int shift = 0;  // The denominator is 2 to this power.

    // Adds `term / 2**term_shift`. False, with the sum unchanged, if that would not fit.
    MAPFOLD_INLINE bool add(__int128_t term, int term_shift) {
        const int common = std::max(shift, term_shift);
        if (common > kMostBits || !fits(term, common - term_shift) || !fits(numerator, common - shift)) return false;
        numerator = __int128_t((__uint128_t(numerator) << (common - shift)) + (__uint128_t(term) << (common - term_shift)));
        shift = common;
        return true;
    }

    MAPFOLD_INLINE bool add(double term) {
        const uint64_t bits = load<uint64_t>(reinterpret_cast<const uint8_t*>(&term));
        if (!(bits << 1)) return true;
        const int64_t digits = int64_t(bits << 12 >> 12 | uint64_t(1) << 52), zeros = __builtin_ctzll(uint64_t(digits));
        // Subnormal numbers, infinities and NaNs come out far too small or too large.
        return add((term < 0 ? -digits : digits) >> zeros, 1075 - int(bits << 1 >> 53) - int(zeros));
    }

    // The sum divided by the count, rounded once.
    double divided_by(uint64_t count) const {
        if (!numerator) return 0;
        const int spare = 127 - bits_in(numerator);
        __uint128_t quotient = magnitude(numerator) << spare;
        // The quotient has over 60 bits, so a remainder only needs to show in the last.
        if (count > 1) quotient = quotient / count | (quotient % count != 0);
        return std::ldexp(numerator < 0 ? -double(quotient) : double(quotient), -shift - spare);
    }

    // Takes away what `divided_by(1)` gave, which is a whole multiple of the unit.
    void subtract_part(double part) { numerator -= __int128_t(std::ldexp(part, shift)); }

   private:
    MAPFOLD_INLINE static __uint128_t magnitude(__int128_t number) { return number < 0 ? -__uint128_t(number) : __uint128_t(number); }

    MAPFOLD_INLINE static int bits_in(__int128_t number) {
        const __uint128_t size = magnitude(number);
        return size >> 64 ? 128 - __builtin_clzll(uint64_t(size >> 64)) : 64 - __builtin_clzll(uint64_t(size) | 1);
    }

    MAPFOLD_INLINE static bool fits(__int128_t number, int moved_by) { return bits_in(number) + moved_by <= kMostBits; }
};

}  // namespace mapfold
