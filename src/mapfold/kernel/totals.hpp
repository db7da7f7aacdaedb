// Count and Sum over encoded integers. The accumulators are those of the aggregators themselves, which take over
// wherever `add` or `merge` returns false: for another type of value, or a total beyond 64 bits.
#pragma once

#include "values.hpp"

namespace mapfold {

enum TotalKind { kNoTotal, kCount, kSum };

class Total {
   public:
    TotalKind kind = kNoTotal;
    int64_t number = 0;
    bool is_empty = true;

    MAPFOLD_INLINE void reset() {
        number = 0;
        is_empty = true;
    }

    MAPFOLD_INLINE bool add(const uint8_t* value, uint32_t times) {
        int64_t term = 1;
        if (kind == kSum && !values::take_integer(value, term)) return false;
        return !__builtin_mul_overflow(term, int64_t(times), &term) && add_term(term);
    }

    MAPFOLD_INLINE bool merge(const uint8_t* accumulator) {
        int64_t term;
        if (kind == kCount) return values::take_integer(accumulator, term) && add_term(term);
        if (accumulator[0] != values::kTuple || accumulator[1] != 4) return false;
        accumulator += 2;
        if (!values::take_integer(accumulator, term)) return false;
        for (const uint8_t expected : kNoFloats) {
            if (*accumulator++ != expected) return false;
        }
        return add_term(term);
    }

    MAPFOLD_INLINE void append_accumulator(Buffer& out) const {
        if (kind == kSum) values::append_header(out, values::kTuple, 4);
        values::append_integer(out, number);
        if (kind == kSum) out.append(kNoFloats, sizeof kNoFloats);
    }

   private:
    // Sum's accumulator for integers alone is (number, 0, 0, 0.0).
    static constexpr uint8_t kNoFloats[11] = {values::kSmallInteger, values::kSmallInteger, values::kFloat};

    MAPFOLD_INLINE bool add_term(int64_t term) {
        if (__builtin_add_overflow(number, term, &term)) return false;
        number = term;
        is_empty = false;
        return true;
    }
};

}  // namespace mapfold
