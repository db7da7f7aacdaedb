// Arithmetic, conversions and `math`. Overflow, NaN and every error are declined.
#pragma once

#include "boxing.hpp"
#include "mapfold/kernel/dictionaries.hpp"
#include "mapfold/kernel/lines.hpp"

namespace mapfold::vm {

MAPFOLD_INLINE bool are_integers(Value a, Value b) { return a.is_integer() && b.is_integer(); }
MAPFOLD_INLINE bool are_numbers(Value a, Value b) { return a.is_number() && b.is_number(); }
MAPFOLD_INLINE Value finite(double number) { return std::isfinite(number) ? real(number) : Value{}; }
MAPFOLD_INLINE Value whole(double number) { return std::fabs(number) < 0x1p63 ? integer(int64_t(number)) : Value{}; }

// CPython's own operation, on large integers, dates and durations, for which it runs no Python code.
inline Value on_inert_objects(Heap& heap, binaryfunc operation, Value a, Value b) {
    const auto is_fit = [](Value value) { return value.is_number() || (value.is(Kind::kObject) && is_inert(value.object())); };
    if (!is_fit(a) || !is_fit(b) || are_numbers(a, b)) return {};
    return adopt_or_decline(heap, operation(Owned(box(heap, a)).get(), Owned(box(heap, b)).get()));
}

inline Value concatenate(Heap& heap, Value a, Value b);
inline Value repeat(Heap& heap, Value items, Value times);
inline Value interpolate(Heap& heap, Value pattern, Value arguments);

MAPFOLD_INLINE Value add(Heap& heap, Value a, Value b) {
    if (int64_t sum; are_integers(a, b)) return __builtin_add_overflow(a.integer(), b.integer(), &sum) ? Value{} : integer(sum);
    return are_numbers(a, b) ? real(a.as_real() + b.as_real()) : concatenate(heap, a, b);
}

MAPFOLD_INLINE Value subtract(Heap& heap, Value a, Value b) {
    if (int64_t rest; are_integers(a, b)) return __builtin_sub_overflow(a.integer(), b.integer(), &rest) ? Value{} : integer(rest);
    return are_numbers(a, b) ? real(a.as_real() - b.as_real()) : on_inert_objects(heap, PyNumber_Subtract, a, b);
}

MAPFOLD_INLINE Value multiply(Heap& heap, Value a, Value b) {
    if (int64_t product; are_integers(a, b)) {
        if (!__builtin_mul_overflow(a.integer(), b.integer(), &product)) return integer(product);
        return adopt_or_decline(heap, PyNumber_Multiply(Owned(box(heap, a)).get(), Owned(box(heap, b)).get()));
    }
    return are_numbers(a, b) ? real(a.as_real() * b.as_real()) : a.is_integer() ? repeat(heap, b, a) : repeat(heap, a, b);
}

MAPFOLD_INLINE Value divide(Heap& heap, Value a, Value b) {
    if (!are_numbers(a, b)) return on_inert_objects(heap, PyNumber_TrueDivide, a, b);
    if (b.as_real() == 0 || !is_exact_as_real(a) || !is_exact_as_real(b)) return {};
    return real(a.as_real() / b.as_real());
}

struct Division {
    Value quotient, remainder;
};

inline Division divide_reals(double a, double b) {
    if (b == 0 || !std::isfinite(a) || !std::isfinite(b)) return {};
    double rest = std::fmod(a, b), times = (a - rest) / b;
    if (rest == 0) {
        rest = std::copysign(0.0, b);
    } else if ((rest < 0) != (b < 0)) {
        rest += b;
        times -= 1;
    }
    // `times` is within rounding of a whole number.
    const double below = std::floor(times);
    return {finite(times == 0 ? std::copysign(0.0, a / b) : below + (times - below > 0.5 ? 1 : 0)), real(rest)};
}

MAPFOLD_INLINE Division divide_down(Value a, Value b) {
    if (!are_integers(a, b)) return divide_reals(a.as_real(), b.as_real());
    if (MAPFOLD_RARELY(b.integer() == 0 || b.integer() == -1)) return {};
    const int64_t quotient = a.integer() / b.integer(), rest = a.integer() % b.integer();
    const bool rounded_up = rest && (rest ^ b.integer()) < 0;
    return {integer(quotient - rounded_up), integer(rounded_up ? rest + b.integer() : rest)};
}

MAPFOLD_INLINE Value floor_divide(Heap& heap, Value a, Value b) {
    return are_numbers(a, b) ? divide_down(a, b).quotient : on_inert_objects(heap, PyNumber_FloorDivide, a, b);
}

MAPFOLD_INLINE Value modulo(Heap& heap, Value a, Value b) {
    return are_numbers(a, b) ? divide_down(a, b).remainder : interpolate(heap, a, b);
}

inline Value call_divmod(Heap& heap, Value a, Value b) {
    const Division result = are_numbers(a, b) ? divide_down(a, b) : Division{};
    return result.quotient && result.remainder ? heap.tuple(result.quotient, result.remainder) : Value{};
}

inline Value call_math_pow(Heap&, Value a, Value b) {
    if (!are_numbers(a, b) || !std::isfinite(a.as_real()) || !std::isfinite(b.as_real())) return {};
    return finite(std::pow(a.as_real(), b.as_real()));
}

inline Value power(Heap& heap, Value a, Value b) {
    if (!are_integers(a, b) || b.integer() < 0) return call_math_pow(heap, a, b);
    int64_t result = 1, base = a.integer();
    for (uint64_t left = b.bits; left; left >>= 1) {
        if ((left & 1) && __builtin_mul_overflow(result, base, &result)) return {};
        if (left > 1 && __builtin_mul_overflow(base, base, &base)) return {};
    }
    return integer(result);
}

MAPFOLD_INLINE Value shift_left(Heap&, Value a, Value b) {
    if (!are_integers(a, b) || b.bits > 62 || int64_t(a.bits << b.bits) >> b.bits != a.integer()) return {};
    return integer(int64_t(a.bits << b.bits));
}

MAPFOLD_INLINE Value shift_right(Heap& heap, Value a, Value b) {
    if (!are_integers(a, b)) return on_inert_objects(heap, PyNumber_Rshift, a, b);
    return b.integer() >= 0 ? integer(a.integer() >> std::min<uint64_t>(b.bits, 63)) : Value{};
}

MAPFOLD_INLINE Value bitwise(Heap& heap, binaryfunc operation, Value a, Value b, uint64_t bits) {
    if (!are_integers(a, b)) return on_inert_objects(heap, operation, a, b);
    return a.is(Kind::kBool) && b.is(Kind::kBool) ? boolean(bits) : integer(int64_t(bits));
}
MAPFOLD_INLINE Value bit_and(Heap& heap, Value a, Value b) { return bitwise(heap, PyNumber_And, a, b, a.bits & b.bits); }
MAPFOLD_INLINE Value bit_or(Heap& heap, Value a, Value b) { return bitwise(heap, PyNumber_Or, a, b, a.bits | b.bits); }
MAPFOLD_INLINE Value bit_xor(Heap& heap, Value a, Value b) { return bitwise(heap, PyNumber_Xor, a, b, a.bits ^ b.bits); }
MAPFOLD_INLINE Value invert(Heap&, Value a) { return a.is(Kind::kInt) ? integer(~a.integer()) : Value{}; }

MAPFOLD_INLINE Value negate(Heap&, Value a) {
    if (a.is(Kind::kFloat)) return real(-a.real());
    return a.is_integer() && a.integer() != INT64_MIN ? integer(-a.integer()) : Value{};
}

MAPFOLD_INLINE Value call_abs(Heap& heap, Value a) {
    if (a.is(Kind::kFloat)) return real(std::fabs(a.real()));
    return !a.is_integer() ? Value{} : a.integer() < 0 ? negate(heap, a) : integer(a.integer());
}

constexpr uint64_t kOnes = 0x0101010101010101;

// The number that the first one to eight bytes of a word spell, all at once, or -1.
MAPFOLD_INLINE int64_t eight_digits(uint64_t word, size_t count) {
    word = (word ^ kOnes * '0') << (64 - 8 * count);
    if (((word + kOnes * 0x76) | word) & kOnes * 0x80) return -1;
    word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
    word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
    return int64_t((word * 10000 + (word >> 32)) & 0xffffffff);
}

// Up to 18 digits, with an optional minus sign before them and an optional point between them.
struct Digits {
    int64_t magnitude = 0;
    int decimals = -1;  // Until there is a point.
    bool is_negative = false, is_valid = false;

    MAPFOLD_INLINE explicit Digits(Span text) {
        is_negative = text.size && text.data[0] == '-';
        const uint8_t *const first = text.data + is_negative, *const end = text.data + text.size;
        if (first == end || end - first > 18) return;
        if (end - first <= 8) {
            read_short(load<uint64_t>(first), size_t(end - first));
            return;
        }
        for (const uint8_t* at = first; at < end; ++at) {
            if (uint8_t(*at - '0') < 10) {
                magnitude = magnitude * 10 + (*at - '0');
            } else if (*at == '.' && decimals < 0 && at > first && at + 1 < end) {
                decimals = int(end - at - 1);
            } else {
                return;
            }
        }
        is_valid = true;
    }
    MAPFOLD_INLINE int64_t signed_digits() const { return is_negative ? -magnitude : magnitude; }

   private:
    // With no loop, whose length the processor could not predict.
    MAPFOLD_INLINE void read_short(uint64_t word, size_t count) {
        const uint64_t others = word ^ kOnes * '.', points = (others - kOnes) & ~others & kOnes * 0x80;
        if (const size_t point = size_t(__builtin_ctzll(points | uint64_t(1) << 63)) / 8; point && point + 1 < count) {
            const uint64_t before = (uint64_t(1) << 8 * point) - 1;
            word = (word & before) | (word >> 8 & ~before);
            decimals = int(--count - point);
        }
        is_valid = (magnitude = eight_digits(word, count)) >= 0;
    }
};

constexpr uint64_t power_of_ten(size_t exponent) {
    uint64_t result = 1;
    while (exponent--) result *= 10;
    return result;
}

inline Span without_blanks(Span text) {
    const auto is_blank = [](uint8_t byte) { return byte == ' ' || uint8_t(byte - '\t') < 5; };
    while (text.size && is_blank(text.data[text.size - 1])) --text.size;
    while (text.size && is_blank(*text.data)) text = {text.data + 1, text.size - 1};
    return text;
}

inline Value parse_uncommon_integer(Heap& heap, Value a) {
    if (a.is_number()) return a.is(Kind::kFloat) ? whole(a.real()) : integer(a.integer());
    if (!(a = heap.string(a))) return {};
    const Digits digits(without_blanks(a.span()));
    return digits.is_valid && digits.decimals < 0 ? integer(digits.signed_digits()) : Value{};
}

MAPFOLD_INLINE Value call_int(Heap& heap, Value a) {
    if (const size_t size = a.size(); a.is_string() && size - 1 < 16) {
        const int64_t high = size > 8 ? eight_digits(load<uint64_t>(a.data()), size - 8) : 0;
        const int64_t low = size > 8 ? eight_digits(load<uint64_t>(a.data() + size - 8), 8) : eight_digits(load<uint64_t>(a.data()), size);
        if ((high | low) >= 0) return integer(high * 100000000 + low);
    }
    return parse_uncommon_integer(heap, a);
}

inline Value parse_real(Span text) {
    static constexpr double kPowers[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16};
    if (const Digits digits(text); digits.is_valid && digits.magnitude <= int64_t(1) << 53) {
        // Both operands are exact, so the quotient is rounded once.
        const double size = double(digits.magnitude) / kPowers[std::max(digits.decimals, 0)];
        return real(digits.is_negative ? -size : size);
    }
    text = without_blanks(text);
    char terminated[64];
    if (!text.size || text.size >= sizeof terminated) return {};
    std::memcpy(terminated, text.data, text.size);
    terminated[text.size] = 0;
#ifdef __cpp_lib_to_chars
    double exact;
    if (const auto [stop, error] = std::from_chars(terminated, terminated + text.size, exact);
        error == std::errc() && stop == terminated + text.size) {
        return real(exact);
    }
#endif
    char* end;
    const double number = PyOS_string_to_double(terminated, &end, nullptr);
    if (end == terminated) PyErr_Clear();
    return end == terminated + text.size ? real(number) : Value{};
}

MAPFOLD_INLINE Value call_float(Heap& heap, Value a) {
    if (a.is_number()) return real(a.as_real());
    return (a = heap.string(a)) ? parse_real(a.span()) : Value{};
}

inline Value call_decimal(Heap& heap, Value a) {
    if (!(a = heap.string(a)).is(Kind::kText)) return {};
    const Digits digits(a.span());
    if (!digits.is_valid || (digits.is_negative && !digits.magnitude)) return {};
    return {uint64_t(Kind::kDecimal) | uint64_t(std::max(digits.decimals, 0)) << 32, uint64_t(digits.signed_digits())};
}

// A sum this large has no room for a fraction, so adding rounds.
MAPFOLD_INLINE double nearest_even(double number) {
    return std::fabs(number) < 0x1p51 ? number + 0x1.8p52 - 0x1.8p52 : std::nearbyint(number);
}

MAPFOLD_INLINE Value call_round(Heap&, Value a, Value places) {
    if (!places) return a.is(Kind::kFloat) ? whole(nearest_even(a.real())) : a.is(Kind::kInt) ? a : Value{};
    if (!places.is(Kind::kInt) || places.bits > 20) return {};
    if (!a.is(Kind::kFloat) || !(std::fabs(a.real()) < 1e15)) return a.is(Kind::kInt) ? a : Value{};
    Buffer& digits = shared_buffer();
    lines::append_float(digits, a.real(), 'f', int(places.bits));
    return parse_real({digits.data, digits.size});
}

template <double (*kRound)(double)>
MAPFOLD_INLINE Value rounded(Heap&, Value a) {
    return a.is(Kind::kFloat) ? whole(kRound(a.real())) : a.is(Kind::kInt) ? a : Value{};
}

// For the functions that `math` takes straight from the C library.
template <double (*kFunction)(double)>
MAPFOLD_INLINE Value from_libm(Heap&, Value a) {
    return a.is_number() ? finite(kFunction(a.as_real())) : Value{};
}

inline Value call_log(Heap& heap, Value a, Value base) {
    const Value logarithm = from_libm<std::log>(heap, a);
    return base ? divide(heap, logarithm, from_libm<std::log>(heap, base)) : logarithm;
}

inline Value call_atan2(Heap&, Value a, Value b) {
    if (!are_numbers(a, b) || !std::isnormal(a.as_real()) || !std::isnormal(b.as_real())) return {};
    const double angle = std::atan2(a.as_real(), b.as_real());
    return std::isnormal(angle) ? real(angle) : Value{};
}

inline Value call_radians(Heap&, Value a) { return a.is_number() ? real(a.as_real() * (M_PI / 180)) : Value{}; }
inline Value call_degrees(Heap&, Value a) { return a.is_number() ? real(a.as_real() * (180 / M_PI)) : Value{}; }
inline Value call_isnan(Heap&, Value a) { return a.is_number() ? boolean(false) : Value{}; }
inline Value call_isinf(Heap&, Value a) { return a.is_number() ? boolean(std::isinf(a.as_real())) : Value{}; }
inline Value call_isfinite(Heap&, Value a) { return a.is_number() ? boolean(std::isfinite(a.as_real())) : Value{}; }

// `sum` goes through phases: integers, then floats, then any objects. From Python 3.12 on, the second carries a
// compensation for rounding. `c` holds the phase: an integer at first; the compensation; True after one addition of
// other things, which may have given a float; and None in the last.
inline void end_float_sum(Heap& heap, Value& total, Value& phase) {
    if (phase.is(Kind::kFloat) && total.is(Kind::kFloat) && phase.real() != 0 && std::isfinite(phase.real())) {
        assign(heap, total, real(total.real() + phase.real()));
    }
    phase = none();
}

inline Value add_to_uncommon_sum(Heap& heap, Value& total, Value term, Value& phase) {
    if (!phase.is(Kind::kFloat) && !phase.is(Kind::kNone)) {
        phase = total.is(Kind::kFloat) ? real(0) : phase.is(Kind::kInt) && total.is(Kind::kInt) ? boolean(true) : none();
    }
    if (!phase.is(Kind::kFloat) || !total.is(Kind::kFloat)) return add(heap, total, term);
    bool is_compensated = term.is(Kind::kFloat) || PY_VERSION_HEX >= 0x030e0000;
    if (term.is(Kind::kObject) && PyLong_Check(term.object())) {
        int64_t small;
        const double number = is_compensated || read_integer(term.object(), small) ? PyLong_AsDouble(term.object()) : -1;
        if (number != -1 || (read_integer(term.object(), small) && small == -1)) term = real(number);
        PyErr_Clear();
    }
    if (!term.is_number()) {
        end_float_sum(heap, total, phase);
        return {};
    }
    const double before = total.real(), addend = term.as_real(), after = before + addend;
    if (is_compensated) {
        const double lost = std::fabs(before) >= std::fabs(addend) ? (before - after) + addend : (addend - after) + before;
        phase.bits = real(phase.real() + lost).bits;
    }
    return real(after);
}

MAPFOLD_INLINE Value add_to_sum(Heap& heap, Instruction& step) {
    if (PY_VERSION_HEX < 0x030c0000) return add(heap, *step.a, *step.b);
    int64_t sum;
    if (step.a->is(Kind::kInt) && step.b->is_integer() && !__builtin_add_overflow(step.a->integer(), step.b->integer(), &sum)) {
        return integer(sum);
    }
    return add_to_uncommon_sum(heap, *step.a, *step.b, *step.c);
}

inline Value end_sum(Heap& heap, Instruction& step) {
    end_float_sum(heap, *step.a, *step.b);
    return *step.a;
}

}  // namespace mapfold::vm
