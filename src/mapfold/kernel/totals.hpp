// Count, Sum, Mean, Min and Max of encoded integers and floats.
//
// The accumulators are those of the aggregators themselves,
// which take over wherever a method returns false: for another type of value, or a total that does not fit.
#pragma once

#include "exact_sum.hpp"
#include "unboxed.hpp"
#include "values.hpp"

namespace mapfold {

enum TotalKind { kNoTotal, kCount, kSum, kMean, kMin, kMax };

// Moves past the value only if it is a float.
MAPFOLD_INLINE bool take_real(const uint8_t*& from, double& number) {
    if (*from != values::kFloat) return false;
    number = load<double>(from + 1);
    from += 1 + sizeof number;
    return true;
}

class Total {
   public:
    TotalKind kind = kNoTotal;
    bool is_empty = true;

    MAPFOLD_INLINE void reset() { *this = Total(kind); }
    explicit Total(TotalKind of = kNoTotal) : kind(of) {}

    // After false, the total is of no more use.
    MAPFOLD_INLINE bool add(const uint8_t* value, uint32_t times) {
        if (kind >= kMin) return choose(value);
        count_ += times;
        if (int64_t term; kind == kCount || values::take_integer(value, term)) {
            return kind == kCount || (!__builtin_mul_overflow(term, int64_t(times), &term) && !__builtin_add_overflow(integers_, term, &integers_));
        }
        double term;
        return (has_floats_ = times == 1 && take_real(value, term) && floats_.add(term));
    }

    // After false, the total is as it was.
    MAPFOLD_INLINE bool merge(const uint8_t* from) {
        if (kind >= kMin) return take_tuple(from, 1) && choose(from);
        Total merged = *this;
        int64_t count = 0;
        if (kind == kMean && !take_tuple(from, 2)) return false;
        if (kind != kCount && !merged.merge_sum(from)) return false;
        if (kind != kSum && (!values::take_integer(from, count) || __builtin_add_overflow(count_, count, &merged.count_))) return false;
        *this = merged;
        is_empty = false;
        return true;
    }

    // Sum's is (the integers' sum, the floats' numerator, their denominator or 0, 0.0). Mean's is that and the count.
    // Min's and Max's is a tuple of the one number.
    MAPFOLD_INLINE void append_accumulator(Buffer& out) const {
        if (kind >= kMin) {
            values::append_header(out, values::kTuple, 1);
            return best_.is(vm::Kind::kInt) ? values::append_integer(out, best_.integer()) : values::append_float(out, best_.real());
        }
        if (kind == kMean) values::append_header(out, values::kTuple, 2);
        if (kind != kCount) {
            values::append_header(out, values::kTuple, 4);
            values::append_integer(out, integers_);
            append_wide(out, floats_.numerator);
            append_wide(out, has_floats_ ? __int128_t(1) << floats_.shift : 0);
            values::append_float(out, 0);
        }
        if (kind != kSum) values::append_integer(out, count_);
    }

    // An integer or a float. Absent if it is left to the aggregator.
    MAPFOLD_INLINE vm::Value result() const {
        if (kind >= kMin) return best_;
        if (kind == kCount || (kind == kSum && !has_floats_)) return vm::integer(kind == kCount ? count_ : integers_);
        ExactSum all = floats_;
        return all.add(integers_, 0) && (kind == kSum || count_ > 0) ? vm::real(all.divided_by(kind == kMean ? uint64_t(count_) : 1)) : vm::Value{};
    }

    PyObject* boxed_result() const {
        const vm::Value found = result();
        return checked(found.is(vm::Kind::kInt) ? PyLong_FromLongLong(found.integer()) : PyFloat_FromDouble(found.real()));
    }

   private:
    MAPFOLD_INLINE static bool take_tuple(const uint8_t*& from, uint8_t size) { return *from++ == values::kTuple && *from++ == size; }

    // Of equal numbers the first stays. A NaN, or integers among floats, is left to the order of keys.
    MAPFOLD_INLINE bool choose(const uint8_t* from) {
        int64_t whole;
        double fraction;
        const vm::Value number = values::take_integer(from, whole) ? vm::integer(whole) : take_real(from, fraction) ? vm::real(fraction) : vm::Value{};
        if (!number || (best_ && best_.kind() != number.kind())) return false;
        const vm::Value low = kind == kMin ? number : best_, high = kind == kMin ? best_ : number;
        if (!best_ || (number.is(vm::Kind::kInt) ? low.integer() < high.integer() : low.real() < high.real())) best_ = number;
        is_empty = false;
        return true;
    }

    MAPFOLD_INLINE bool merge_sum(const uint8_t*& from) {
        int64_t integers;
        __int128_t numerator, denominator;
        double not_finite;
        if (!take_tuple(from, 4) || !values::take_integer(from, integers) || __builtin_add_overflow(integers_, integers, &integers_)) return false;
        if (!take_wide(from, numerator) || !take_wide(from, denominator) || !take_real(from, not_finite) || not_finite != 0) return false;
        if (!denominator) return true;
        const uint64_t low = uint64_t(denominator);
        return (has_floats_ = floats_.add(numerator, low ? __builtin_ctzll(low) : 64 + __builtin_ctzll(uint64_t(denominator >> 64))));
    }

    MAPFOLD_INLINE static bool take_wide(const uint8_t*& from, __int128_t& number) {
        if (int64_t narrow; values::take_integer(from, narrow)) return number = narrow, true;
        if (from[0] != values::kWideInteger || from[1] > sizeof number) return false;
        __uint128_t bits = int8_t(from[2]) < 0 ? ~__uint128_t(0) : 0;
        for (size_t i = 0; i < from[1]; ++i) bits = bits << 8 | from[2 + i];
        from += 2 + from[1];
        return number = __int128_t(bits), true;
    }

    MAPFOLD_INLINE static void append_wide(Buffer& out, __int128_t number) {
        if (number == int64_t(number)) return values::append_integer(out, int64_t(number));
        const uint64_t halves[] = {__builtin_bswap64(uint64_t(number >> 64)), __builtin_bswap64(uint64_t(number))};
        values::append_span(out, values::kWideInteger, {reinterpret_cast<const uint8_t*>(halves), sizeof halves});
    }

    int64_t integers_ = 0, count_ = 0;
    ExactSum floats_;
    bool has_floats_ = false;
    vm::Value best_;
};

}  // namespace mapfold
