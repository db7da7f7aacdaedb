// Parses JSON into unboxed values, exactly as `json.loads` would.
//
// It declines text that is not strict JSON, and values with no exact unboxed form: an integer beyond 64 bits, a float
// out of range, a lone surrogate. It never says why. The caller asks the standard library, which gives the value or
// the error.
//
// Records repeat their keys, so the scanner learns them in a trie, as JavaScript engines learn shapes. A known key is
// passed with one comparison, together with the punctuation around it, and is known not to be a duplicate.
#pragma once

#include <array>
#include <charconv>
#include <string>

#include "dictionaries.hpp"
#include "utf8.hpp"

namespace mapfold::json {

using vm::Heap;
using vm::Kind;
using vm::Value;

// The first members of an object, as they were spelled. Its successors are the members that have been seen next.
struct Shape {
    Value key;      // Of the last member.
    Span spelling;  // From the end of the value before, or from after the brace, to the start of that member's value.
    Shape *successor, *sibling;
    Shape* inner;       // The empty shape of the objects within that value.
    uint32_t capacity;  // For an empty shape, about how many members its objects come to have.

    MAPFOLD_INLINE bool is_spelled_at(const uint8_t* at, const uint8_t* end) const {
        const uint64_t same = scan::top_bits(load<scan::Bytes>(at) == load<scan::Bytes>(spelling.data));
        if (spelling.size <= 16) return size_t(__builtin_ctzll(~same)) >= spelling.size;
        return same == 0xffff && end - at >= ptrdiff_t(spelling.size) && !std::memcmp(at, spelling.data, spelling.size);
    }
};

// Text in a result points into the source, the given heap or the scanner. All three must outlive it.
//
// The private methods give the position after what they parsed, or null to decline. They may pass the end of the text
// by one short token, which its padding allows. `parse` then declines, since it does not finish at the end.
class Scanner {
   public:
    explicit Scanner(size_t most_levels) : most_levels_(most_levels) {}

    // Absent if it declines. `source` is the view of some text.
    Value parse(Heap& heap, Span source) {
        heap_ = &heap;
        end_ = source.data + source.size;
        Value result;
        const uint8_t* at = take_value(source.data, root_, most_levels_, result);
        return at && skip_space(at) == end_ ? result : Value{};
    }

    // Whether it has stopped learning.
    bool is_full() const { return shapes_ >= kMostShapes || keys_.size >= kMostKeys; }

   private:
    static constexpr size_t kMostShapes = 4096, kMostKeys = 4096, kMostSuccessors = 6, kLongestSpelling = 128;

    MAPFOLD_INLINE static bool is_space(uint8_t byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }
    MAPFOLD_INLINE static bool is_digit(uint8_t byte) { return uint8_t(byte - '0') < 10; }

    MAPFOLD_INLINE const uint8_t* skip_space(const uint8_t* at) const {
        while (at < end_ && is_space(*at)) ++at;
        return at;
    }

    // `owner` is the shape whose last member holds the value.
    MAPFOLD_INLINE const uint8_t* take_value(const uint8_t* at, Shape& owner, size_t levels, Value& out) {
        for (; !MAPFOLD_RARELY(at >= end_); ++at) {
            if (*at == '"') return take_string(at + 1, out);
            if (is_digit(*at) || *at == '-') return take_number(at, out);
            if (*at == '{') return levels ? take_object(at + 1, owner, levels - 1, out) : nullptr;
            if (*at == '[') return levels ? take_array(at + 1, owner, levels - 1, out) : nullptr;
            if (!std::memcmp(at, "null", 4)) return out = vm::none(), at + 4;
            if (!std::memcmp(at, "true", 4)) return out = vm::boolean(true), at + 4;
            if (!std::memcmp(at, "false", 5)) return out = vm::boolean(false), at + 5;
            if (!is_space(*at)) break;
        }
        return nullptr;
    }

    const uint8_t* take_array(const uint8_t* at, Shape& owner, size_t levels, Value& out) {
        at = skip_space(at);
        out = heap_->sequence(Kind::kList, 0, *at == ']' ? 0 : 4);
        if (*at == ']') return at + 1;
        for (vm::Sequence& list = out.sequence();; at += at[1] == ' ' ? 2 : 1) {
            if (MAPFOLD_RARELY(list.size == list.capacity)) heap_->grow(list);
            if (!(at = take_value(at, owner, levels, list.items[list.size++]))) return nullptr;
            if (*at != ',' && *(at = skip_space(at)) != ',') return *at == ']' && at < end_ ? at + 1 : nullptr;
        }
    }

    const uint8_t* take_object(const uint8_t* at, Shape& owner, size_t levels, Value& out) {
        if (MAPFOLD_RARELY(!owner.inner)) owner.inner = new_shape();
        Shape& empty = owner.inner ? *owner.inner : unknown_;
        out = heap_->table(Kind::kDict, empty.capacity);
        vm::Table& table = out.table();
        for (Shape* shape = &empty; *at != '}';) {
            Shape* next = shape->successor;
            while (next && !next->is_spelled_at(at, end_)) next = next->sibling;
            vm::Item* item;
            if (MAPFOLD_RARELY(!next)) {
                if (const uint8_t* close = skip_space(at); *close == '}') {
                    at = close;
                    break;
                }
                const Member member = take_new_key(at, table, *shape);
                if (!member.item) return nullptr;
                at = member.value, item = member.item, shape = member.shape;
            } else {
                // The table has no slots to keep up: only `take_new_key` makes them, and no known shape follows it.
                item = vm::insert(*heap_, table, nullptr, next->key, {});
                at += next->spelling.size;
                shape = next;
            }
            // Where the keys are data, their values are still likely to resemble each other.
            if (!(at = take_value(at, shape == &unknown_ ? empty : *shape, levels, item->value))) return nullptr;
        }
        empty.capacity = std::max(std::min<uint32_t>(table.size, 256), empty.capacity * 7 / 8);
        return at < end_ ? at + 1 : nullptr;
    }

    struct Member {
        vm::Item* item;  // Null to decline.
        const uint8_t* value;
        Shape* shape;
    };

    __attribute__((noinline)) Member take_new_key(const uint8_t* const start, vm::Table& table, Shape& before) {
        const uint8_t* at = skip_space(start);
        if (table.size && *at++ != ',') return {};
        Value key;
        if (*(at = skip_space(at)) != '"' || !(at = take_string(at + 1, key)) || *(at = skip_space(at)) != ':') return {};
        if ((at = skip_space(at + 1)) >= end_) return {};
        uint32_t* vacancy;
        if (vm::Item* duplicate = vm::find(*heap_, table, key, vacancy)) return {duplicate, at, &unknown_};
        const Value kept = intern(key);
        Shape* shape = kept ? learn(before, kept, {start, size_t(at - start)}) : &unknown_;
        return {vm::insert(*heap_, table, vacancy, kept ? kept : key, {}), at, shape};
    }

    // The scanner's own copy of a key, or absent. Most are views of a whole str, so boxing them makes and hashes nothing.
    Value intern(Value key) {
        if (key.size() > kLongestSpelling) return {};
        uint32_t* vacancy;
        if (const vm::Item* known = vm::find(memory_, keys_, key, vacancy)) return known->key;
        if (keys_.size >= kMostKeys) return {};
        Value kept = memory_.unbox(Owned(text_from_utf8(key.data(), key.size())).get());
        if (!kept.is(Kind::kText)) kept = memory_.copy(Kind::kText, key.span(), key.head & vm::kAscii);
        return vm::insert(memory_, keys_, vacancy, kept, {})->key;
    }

    Shape* learn(Shape& before, Value key, Span spelling) {
        if (&before == &unknown_ || spelling.size > kLongestSpelling) return &unknown_;
        Shape** last = &before.successor;
        size_t successors = 0;
        for (; *last; last = &(*last)->sibling) ++successors;
        if (successors >= kMostSuccessors || !(*last = new_shape())) return &unknown_;
        (*last)->key = key;
        (*last)->spelling = memory_.copy(Kind::kBytes, spelling, false).span();
        return *last;
    }

    Shape* new_shape() {
        if (shapes_ >= kMostShapes) return nullptr;
        ++shapes_;
        return new (memory_.allocate<Shape>(1)) Shape{};
    }

    // A bit for each of 16 bytes that ends a run of plain characters.
    MAPFOLD_INLINE static uint64_t special_bytes(scan::Bytes bytes) {
        return scan::top_bits((bytes == '"') | (bytes == '\\') | (bytes < 0x20));
    }

    MAPFOLD_INLINE const uint8_t* take_string(const uint8_t* const start, Value& out) {
        uint64_t wide = 0;
        for (const uint8_t* at = start; !MAPFOLD_RARELY(at >= end_); at += 16) {
            const auto bytes = load<scan::Bytes>(at);
            const uint64_t special = special_bytes(bytes);
            wide |= scan::top_bits(bytes) & (special - 1) & ~special;
            if (!special) continue;
            at += __builtin_ctzll(special);
            if (MAPFOLD_RARELY(*at != '"')) return take_escaped_string(start, out);
            out = vm::text({start, size_t(at - start)}, !wide);
            return at + 1;
        }
        return nullptr;
    }

    __attribute__((noinline)) const uint8_t* take_escaped_string(const uint8_t* at, Value& out) {
        const uint8_t* const end = end_;
        uint8_t *const start = unescaped_.room(size_t(end - at)), *to = start;  // No escape is shorter than its meaning.
        uint64_t wide = 0;
        while (at < end) {
            const auto bytes = load<scan::Bytes>(at);
            const uint64_t special = special_bytes(bytes);
            wide |= scan::top_bits(bytes) & (special - 1) & ~special;
            store(to, bytes);
            if (!special) {
                at += 16, to += 16;
                continue;
            }
            at += __builtin_ctzll(special), to += __builtin_ctzll(special);
            if (*at == '"') {
                out = heap_->copy(Kind::kText, {start, size_t(to - start)}, !wide);
                return at + 1;
            }
            if (*at != '\\') return nullptr;
            if (at[1] != 'u') {
                if (!(*to++ = unescape(at[1]))) return nullptr;
                at += 2;
                continue;
            }
            uint32_t point = code_unit(at + 2);
            at += 6;
            if (point >= 0xd800 && (point < 0xe000 || point > 0xffff)) {
                const uint32_t low = code_unit(at + 2) - 0xdc00;
                if (point >= 0xdc00 || at[0] != '\\' || at[1] != 'u' || low >= 0x400) return nullptr;
                point = 0x10000 + ((point - 0xd800) << 10) + low;
                at += 6;
            }
            wide |= point >> 7;
            to = put_character(to, point);
        }
        return nullptr;
    }

    // What a backslash and this letter stand for, or 0.
    MAPFOLD_INLINE static uint8_t unescape(uint8_t letter) {
        if (letter == 'n') return '\n';
        switch (letter) {
            case '"': case '\\': case '/': return letter;
            case 'b': return '\b';
            case 'f': return '\f';
            case 'r': return '\r';
            case 't': return '\t';
            default: return 0;
        }
    }

    // Four hexadecimal digits, or else a number above 0xffff.
    MAPFOLD_INLINE static uint32_t code_unit(const uint8_t* at) {
        static constexpr auto kDigits = [] {
            std::array<int8_t, 256> digits{};
            for (int byte = 0, lower = 0x20; byte < 256; lower = ++byte | 0x20) {
                digits[byte] = int8_t(byte >= '0' && byte <= '9' ? byte - '0' : lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1);
            }
            return digits;
        }();
        return uint32_t(kDigits[at[0]]) << 12 | uint32_t(kDigits[at[1]]) << 8 | uint32_t(kDigits[at[2]]) << 4 | uint32_t(kDigits[at[3]]);
    }

    // Appends a run of digits to `number`, which wraps beyond 19 of them. It takes eight at a time, without a branch on
    // how many there are.
    MAPFOLD_INLINE const uint8_t* take_digits(const uint8_t* at, uint64_t& number) const {
        static constexpr uint64_t kPowers[] = {1, 10, 100, 1000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000};
        for (size_t count = 8; count == 8 && at < end_; at += count) {
            uint64_t digits = load<uint64_t>(at) ^ 0x3030303030303030;
            const uint64_t others = ((digits + 0x7676767676767676) | digits) & 0x8080808080808080;
            count = others ? size_t(__builtin_ctzll(others)) / 8 : 8;
            if (MAPFOLD_RARELY(count > size_t(end_ - at))) return take_last_digits(at, number);
            if (!count) break;
            digits <<= 64 - 8 * count;
            digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
            digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
            number = number * kPowers[count] + uint32_t(digits * 10000 + (digits >> 32));
        }
        return at;
    }

    // Where digits go on into the padding.
    MAPFOLD_INLINE const uint8_t* take_last_digits(const uint8_t* at, uint64_t& number) const {
        for (; at < end_; ++at) number = number * 10 + (*at - '0');
        return at;
    }

    MAPFOLD_INLINE const uint8_t* take_number(const uint8_t* const start, Value& out) const {
        const bool negative = *start == '-';
        const uint8_t* first = start;
        if (MAPFOLD_RARELY(negative)) ++first;
        uint64_t number = 0;
        const uint8_t* at = take_digits(first, number);
        const size_t digits = size_t(at - first);
        if (MAPFOLD_RARELY(!digits || (*first == '0' && digits > 1))) return nullptr;
        if ((*at == '.' || (*at | 0x20) == 'e') && at < end_) return take_float(start, at, number, digits, out);
        if (MAPFOLD_RARELY(digits > 18) && (digits > 19 || number > uint64_t(INT64_MAX) + negative)) return nullptr;
        out = vm::integer(int64_t(negative ? 0 - number : number));
        return at;
    }

    // `at` is after the whole part, which is `number` and has so many digits.
    const uint8_t* take_float(const uint8_t* start, const uint8_t* at, uint64_t number, size_t digits, Value& out) const {
        static constexpr double kPowers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                             1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19};
        size_t places = 0;
        if (*at == '.') {
            const uint8_t* first = at + 1;
            if (!(places = size_t((at = take_digits(first, number)) - first))) return nullptr;
        }
        double result;
        if ((*at | 0x20) == 'e' && at < end_) {
            const uint8_t* first = at + 1 + (at[1] == '+' || at[1] == '-');
            if ((at = take_digits(first, number)) == first || !convert(start, at, result)) return nullptr;
        } else if (digits + places <= 19 && number <= uint64_t(1) << 53) {
            // Both operands are exact, so the one rounding is the right one.
            result = double(number) / kPowers[places];
            if (*start == '-') result = -result;
        } else if (!convert(start, at, result)) {
            return nullptr;
        }
        out = vm::real(result);
        return at;
    }

    static bool convert(const uint8_t* start, const uint8_t* end, double& result) {
        const char *first = reinterpret_cast<const char*>(start), *last = reinterpret_cast<const char*>(end);
#if defined(__cpp_lib_to_chars) && _GLIBCXX_RELEASE >= 12  // Earlier ones switch locales around strtod.
        return std::from_chars(first, last, result).ec == std::errc();
#else
        result = PyOS_string_to_double(std::string(first, last).c_str(), nullptr, nullptr);
        if (result == -1 && PyErr_Occurred()) throw PythonError();
        return std::isfinite(result);
#endif
    }

    const size_t most_levels_;
    Heap* heap_ = nullptr;
    const uint8_t* end_ = nullptr;
    Heap memory_;  // Of the shapes and the keys.
    vm::Table& keys_ = memory_.table(Kind::kSet, 0).table();
    size_t shapes_ = 0;
    Shape root_{};
    Shape unknown_{};  // Stands for every shape that was not learned. It has no successors.
    Buffer unescaped_;
};

}  // namespace mapfold::json
