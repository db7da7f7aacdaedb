// The methods of str and bytes. Results are views of the original wherever they can be.
#pragma once

#include "comparisons.hpp"
#include "mapfold/kernel/utf8.hpp"

namespace mapfold::vm {

inline size_t count_characters(Span text) {
    size_t count = text.size;
    for (size_t at = 0; at < text.size; at += 64) {
        uint64_t bits = scan::passing(text.data + at, text.size - at, [](scan::Bytes bytes) { return (bytes & 0xc0) == 0x80; });
        // Not every processor that is supported can count bits, and these are usually few.
        for (; bits; bits &= bits - 1) --count;
    }
    return count;
}

MAPFOLD_INLINE size_t length_of(Value string) {
    return string.head & kAscii || string.is(Kind::kBytes) ? string.size() : count_characters(string.span());
}

// The offset of the character that lies `count` after the one at `start`.
inline size_t skip_characters(Span text, size_t start, size_t count) {
    for (; count && start < text.size; --count) start += width_of(text.data[start]);
    return start;
}

// The offset of a bound of a slice, which counts from the end if it is negative.
inline size_t offset_of(Span text, int64_t bound) {
    if (bound >= 0) return skip_characters(text, 0, size_t(bound));
    size_t at = text.size;
    while (bound && at) bound += !is_continuation(text.data[--at]);
    return at;
}

// Copies to the top of the heap, where writing past the end does no harm.
MAPFOLD_INLINE uint8_t* put(uint8_t* to, Value string) {
    copy_string(to, string.span());
    return to + string.size();
}

// Takes what was written at the top of the heap.
MAPFOLD_INLINE Value finish(Heap& heap, Kind kind, const uint8_t* start, const uint8_t* end, bool ascii) {
    heap.commit(size_t(end - start));
    return view(kind, {start, size_t(end - start)}, ascii);
}

// Makes views of both, and says whether they are strings of one kind.
MAPFOLD_INLINE bool view_both(Heap& heap, Value& a, Value& b) {
    a = heap.string(a);
    b = heap.string(b);
    return a && a.kind() == b.kind();
}

inline Value join_two(Heap& heap, Value a, Value b) {
    const size_t size = a.size() + b.size();
    const bool ascii = a.head & b.head & kAscii;
    if (size >= kLongest / 2) return {};
    if (a.size() <= kLongString) {
        uint8_t* start = heap.room(size);
        return finish(heap, a.kind(), start, put(put(start, a), b), ascii);
    }
    Growth* growth = a.head & kRoomy ? reinterpret_cast<Growth*>(a.bits) - 1 : nullptr;
    if (!growth || growth->size != a.size() || size > growth->capacity) {
        const size_t capacity = growth ? 2 * size : size + size / 4;
        growth = heap.allocate<Growth>(1, capacity);
        growth->capacity = uint32_t(capacity);
        std::memcpy(growth + 1, a.data(), a.size());
    }
    uint8_t* start = reinterpret_cast<uint8_t*>(growth + 1);
    std::memcpy(start + a.size(), b.data(), b.size());
    growth->size = uint32_t(size);
    return {view(a.kind(), {start, size}, ascii).head | kRoomy, reinterpret_cast<uint64_t>(start)};
}

inline Value call_join(Heap& heap, Value separator, Value parts) {
    const Items items(parts);
    if (!items || !(separator = heap.string(separator))) return {};
    Value* viewed = heap.allocate<Value>(items.size);
    size_t size = 0;
    uint64_t flags = separator.head;
    for (size_t i = 0; i < items.size; ++i) {
        if (!(viewed[i] = heap.string(items.at(heap, i))).is(separator.kind())) return {};
        size += viewed[i].size() + separator.size();
        flags &= viewed[i].head;
    }
    if (size >= kLongest) return {};
    uint8_t *start = heap.room(size), *to = start;
    for (size_t i = 0; i < items.size; ++i) to = put(i ? put(to, separator) : to, viewed[i]);
    return finish(heap, separator.kind(), start, to, flags & kAscii);
}

// White space within ASCII. Text has four separators more than bytes have.
struct IsSpace {
    uint8_t first_of_last_run;

    MAPFOLD_INLINE explicit IsSpace(Value string) : first_of_last_run(string.is(Kind::kText) ? 0x1c : ' ') {}
    template <typename T>
    MAPFOLD_INLINE auto operator()(T bytes) const {
        return (T(bytes - '\t') < 5) | (T(bytes - first_of_last_run) <= uint8_t(' ' - first_of_last_run));
    }
};

// A function, since the macro reads its argument twice.
inline bool is_space(Py_UCS4 character) { return Py_UNICODE_ISSPACE(character); }

// Whether text has white space outside ASCII. All of that starts with one of four bytes.
inline bool has_wide_space(Span text) {
    const auto may_start = [](scan::Bytes bytes) { return (bytes == 0xc2) | (scan::Bytes(bytes - 0xe1) < 3); };
    for (size_t at = 0; (at = scan::find_first(text, at, may_start)) < text.size; ++at) {
        if (const uint8_t* here = text.data + at; is_space(take_character(here))) return true;
    }
    return false;
}

// The size of the white space that starts at a character, or 0.
MAPFOLD_INLINE size_t space_at(Value string, size_t at) {
    const uint8_t* here = string.data() + at;
    if (*here < 0x80 || string.is(Kind::kBytes)) return IsSpace(string)(*here);
    return is_space(take_character(here)) ? width_of(string.data()[at]) : 0;
}

// A list whose items are written at the top of the heap, so that nothing else may be allocated meanwhile.
class ListAtTop {
   public:
    MAPFOLD_INLINE ListAtTop(Heap& heap, size_t most)
        : heap_(heap), list_(reinterpret_cast<Sequence*>(heap.room(sizeof(Sequence) + most * sizeof(Value)))),
          next_(reinterpret_cast<Value*>(list_ + 1)) {}
    MAPFOLD_INLINE void add(Value item) { *next_++ = item; }
    MAPFOLD_INLINE size_t size() const { return size_t(next_ - reinterpret_cast<Value*>(list_ + 1)); }
    MAPFOLD_INLINE Value finish() { return heap_.sequence(Kind::kList, size(), size()); }

   private:
    Heap& heap_;
    Sequence* list_;
    Value* next_;
};

inline Value split_uncommon(Heap& heap, Value string, Value separator, size_t most) {
    const Value made = heap.sequence(Kind::kList, 0, 8);
    Sequence& list = made.sequence();
    const size_t size = string.size();
    for (size_t start = 0, end; separator; start = end + separator.size()) {
        end = list.size == most ? size : scan::find(string.span(), start, separator.span());
        heap.push(list, string.part(start, end - start));
        if (end == size) return made;
    }
    for (size_t start = 0, end;; start = end) {
        for (size_t skipped; start < size && (skipped = space_at(string, start));) start += skipped;
        if (start == size) return made;
        for (end = list.size == most ? size : start; end < size && !space_at(string, end);) {
            end += string.is(Kind::kText) ? width_of(string.data()[end]) : 1;
        }
        heap.push(list, string.part(start, end - start));
    }
}

// Checks the arguments of `split` or `rsplit`. The separator becomes absent for white space.
MAPFOLD_INLINE bool can_split(Heap& heap, Value& string, Value& separator, Value most) {
    if (!(string = heap.string(string)) || (most && !most.is(Kind::kInt))) return false;
    if (separator.kind() > Kind::kNone) return view_both(heap, string, separator) && separator.size();
    separator = {};
    return true;
}

inline Value call_split(Heap& heap, Value string, Value separator, Value limit) {
    if (!can_split(heap, string, separator, limit)) return {};
    const size_t most = limit && limit.integer() >= 0 ? limit.bits : SIZE_MAX, size = string.size();
    constexpr size_t kLongestAtTop = 1024;
    if (separator.size() == 1 && size <= kLongestAtTop) {
        ListAtTop list(heap, size + 1);
        const uint8_t byte = *separator.data();
        size_t start = 0;
        for (size_t at = 0; at < size; at += 64) {
            uint64_t found = scan::passing(string.data() + at, size - at, [byte](scan::Bytes bytes) { return bytes == byte; });
            for (; found && list.size() < most; found &= found - 1) {
                const size_t end = at + size_t(__builtin_ctzll(found));
                list.add(string.part(start, end - start));
                start = end + 1;
            }
        }
        list.add(string.part(start, size - start));
        return list.finish();
    }
    const bool is_plain = string.head & kAscii || string.is(Kind::kBytes);
    if (separator || most != SIZE_MAX || (!is_plain && has_wide_space(string.span()))) return split_uncommon(heap, string, separator, most);
    if (size > kLongestAtTop) {
        const Value made = heap.sequence(Kind::kList, 0, size / 8);
        scan::each_run_between(string.span(), IsSpace(string), [&](size_t start, size_t count) { heap.push(made.sequence(), string.part(start, count)); });
        return made;
    }
    ListAtTop list(heap, size / 2 + 1);
    scan::each_run_between(string.span(), IsSpace(string), [&](size_t start, size_t count) { list.add(string.part(start, count)); });
    return list.finish();
}

// The offset of the last `needle` that ends by `end`, or SIZE_MAX.
inline size_t find_last(Value string, size_t end, Value needle) {
    for (size_t at = end - needle.size(); at <= end; --at) {
        if (same_bytes(string.part(at, needle.size()), needle)) return at;
    }
    return SIZE_MAX;
}

inline Value call_rsplit(Heap& heap, Value string, Value separator, Value limit) {
    if (!can_split(heap, string, separator, limit)) return {};
    if (!separator) return limit ? Value{} : call_split(heap, string, separator, limit);
    const Value made = heap.sequence(Kind::kList, 0, 4);
    Sequence& list = made.sequence();
    size_t end = string.size();
    for (size_t at; !(limit && list.size == limit.bits) && (at = find_last(string, end, separator)) != SIZE_MAX; end = at) {
        heap.push(list, string.part(at + separator.size(), end - at - separator.size()));
    }
    heap.push(list, string.part(0, end));
    std::reverse(list.items, list.items + list.size);
    return made;
}

inline Value call_splitlines(Heap& heap, Value string) {
    if (!(string = heap.string(string))) return {};
    const Span text = string.span();
    const Value made = heap.sequence(Kind::kList, 0, 8);
    const auto may_end = [](scan::Bytes bytes) { return (bytes < 0x1f) | (bytes == 0xc2) | (bytes == 0xe2); };
    size_t start = 0;
    for (size_t at = 0; (at = scan::find_first(text, at, may_end)) < text.size; ++at) {
        const uint8_t* next = text.data + at;
        const bool ends = string.is(Kind::kText) ? Py_UNICODE_ISLINEBREAK(take_character(next)) : *next == '\n' || *next == '\r';
        if (!ends) continue;
        heap.push(made.sequence(), string.part(start, at - start));
        const bool is_pair = text.data[at] == '\r' && at + 1 < text.size && text.data[at + 1] == '\n';
        start = at + width_of(text.data[at]) + is_pair;
        at = start - 1;
    }
    if (start < text.size) heap.push(made.sequence(), string.part(start, text.size - start));
    return made;
}

template <bool kFromEnd>
inline Value partition(Heap& heap, Value string, Value separator) {
    if (!view_both(heap, string, separator) || !separator.size()) return {};
    const size_t size = string.size();
    size_t at = kFromEnd ? find_last(string, size, separator) : scan::find(string.span(), 0, separator.span());
    const size_t width = at < size ? separator.size() : 0;
    if (!width) at = kFromEnd ? 0 : size;
    const Value made = heap.sequence(Kind::kTuple, 3, 3);
    made.sequence().items[0] = string.part(0, at);
    made.sequence().items[1] = string.part(at, width);
    made.sequence().items[2] = string.part(at + width, size - at - width);
    return made;
}

template <bool kLeft, bool kRight>
inline Value strip(Heap& heap, Value string, Value unwanted) {
    if (!(string = heap.string(string))) return {};
    size_t start = 0, end = string.size();
    const uint8_t* const data = string.data();
    const auto trim = [&](auto size_unwanted_at, bool by_character) __attribute__((always_inline)) {
        for (size_t skipped; kLeft && start < end && (skipped = size_unwanted_at(start));) start += skipped;
        while (kRight && start < end) {
            size_t last = end - 1;
            while (by_character && is_continuation(data[last])) --last;
            if (!size_unwanted_at(last)) break;
            end = last;
        }
        return end - start == string.size() ? string : string.part(start, end - start);
    };
    if (unwanted.kind() <= Kind::kNone) return trim([&](size_t at) { return space_at(string, at); }, string.is(Kind::kText));
    if (!view_both(heap, string, unwanted)) return {};
    if (is_narrow(unwanted)) {
        if (unwanted.size() > 16) return trim([&](size_t at) { return scan::find_byte(unwanted.span(), 0, data[at]) < unwanted.size(); }, false);
        const scan::Bytes members = load<scan::Bytes>(unwanted.data());
        const uint64_t mask = (uint64_t(1) << unwanted.size()) - 1;
        return trim([&](size_t at) { return (scan::top_bits(members == data[at]) & mask) != 0; }, false);
    }
    return trim([&](size_t at) {
        const size_t width = width_of(data[at]);
        return scan::find(unwanted.span(), 0, {data + at, width}) < unwanted.size() ? width : 0;
    }, true);
}

// The characters that become several, or that depend on their neighbours, lie within these ranges.
template <bool kUpper>
inline bool has_special_case(Py_UCS4 c) {
    if (!kUpper) return c == 0x130 || c == 0x3a3;
    return c == 0xdf || c == 0x149 || c == 0x1f0 || c == 0x390 || c == 0x3b0 || c == 0x587 ||
           (c >= 0x1e96 && c <= 0x1e9a) || (c >= 0x1f50 && c <= 0x1fff) || (c >= 0xfb00 && c <= 0xfb17);
}

template <bool kUpper>
inline Value change_wide_case(Heap& heap, Value string) {
    if (string.size() >= kLongest / 2) return {};
    uint8_t *start = heap.room(2 * string.size()), *to = start;
    for (const uint8_t *at = string.data(), *end = at + string.size(); at < end;) {
        if (*at < 0x80) {
            *to++ = uint8_t(*at ^ (uint8_t(*at - (kUpper ? 'a' : 'A')) < 26) << 5);
            ++at;
            continue;
        }
        const Py_UCS4 character = take_character(at);
        if (has_special_case<kUpper>(character)) return {};
        to = put_character(to, kUpper ? Py_UNICODE_TOUPPER(character) : Py_UNICODE_TOLOWER(character));
    }
    return finish(heap, Kind::kText, start, to, false);
}

template <bool kUpper>
MAPFOLD_INLINE Value change_case(Heap& heap, Value string) {
    if (!(string = heap.string(string))) return {};
    if (MAPFOLD_RARELY(!is_narrow(string))) return change_wide_case<kUpper>(heap, string);
    uint8_t* start = heap.room(string.size());
    size_t at = 0;
    do {
        const scan::Bytes bytes = load<scan::Bytes>(string.data() + at);
        store(start + at, bytes ^ (scan::Bytes(scan::Bytes(bytes - uint8_t(kUpper ? 'a' : 'A')) < 26) & 0x20));
    } while ((at += 16) < string.size());
    return finish(heap, string.kind(), start, start + string.size(), string.is(Kind::kText));
}

inline Value call_casefold(Heap& heap, Value string) {
    return (string = heap.string(string)).is(Kind::kText) && is_narrow(string) ? change_case<false>(heap, string) : Value{};
}

template <bool kEachWord>
inline Value capitalize(Heap& heap, Value string) {
    if (!(string = heap.string(string)) || !is_narrow(string)) return {};
    const Value made = change_case<false>(heap, string);
    bool follows_letter = false;
    for (uint8_t *at = const_cast<uint8_t*>(made.data()), *end = at + std::min(made.size(), kEachWord ? SIZE_MAX : 1); at < end; ++at) {
        const bool is_letter = uint8_t(*at - 'a') < 26;
        if (is_letter && !follows_letter) *at ^= 0x20;
        follows_letter = is_letter;
    }
    return made;
}

enum class Class { kAlpha, kAlnum, kDecimal, kDigit, kNumeric, kSpace };

template <Class kClass>
MAPFOLD_INLINE Value all_in_class(Heap& heap, Value string) {
    if (!(string = heap.string(string)).is(Kind::kText)) return {};
    for (const uint8_t *at = string.data(), *end = at + string.size(); at < end;) {
        bool is_member;
        if (const uint8_t byte = *at; byte < 0x80) {
            const bool is_letter = uint8_t((byte | 0x20) - 'a') < 26, is_digit = uint8_t(byte - '0') < 10;
            is_member = kClass == Class::kAlpha ? is_letter : kClass == Class::kAlnum ? is_letter | is_digit
                        : kClass == Class::kSpace ? bool(IsSpace(string)(byte)) : is_digit;
            ++at;
        } else {
            const Py_UCS4 c = take_character(at);
            is_member = kClass == Class::kAlpha ? Py_UNICODE_ISALPHA(c) : kClass == Class::kAlnum ? Py_UNICODE_ISALNUM(c)
                        : kClass == Class::kDecimal ? Py_UNICODE_ISDECIMAL(c) : kClass == Class::kDigit ? Py_UNICODE_ISDIGIT(c)
                        : kClass == Class::kNumeric ? Py_UNICODE_ISNUMERIC(c) : Py_UNICODE_ISSPACE(c);
        }
        if (!is_member) return boolean(false);
    }
    return boolean(string.size());
}

template <bool kUpper>
inline Value all_in_case(Heap& heap, Value string) {
    if (!(string = heap.string(string)).is(Kind::kText)) return {};
    bool has_cased = false;
    for (const uint8_t *at = string.data(), *end = at + string.size(); at < end;) {
        const Py_UCS4 c = take_character(at);
        const bool is_upper = c < 0x80 ? c - 'A' < 26 : Py_UNICODE_ISUPPER(c), is_lower = c < 0x80 ? c - 'a' < 26 : Py_UNICODE_ISLOWER(c);
        if ((kUpper ? is_lower : is_upper) || (c >= 0x80 && Py_UNICODE_ISTITLE(c))) return boolean(false);
        has_cased |= kUpper ? is_upper : is_lower;
    }
    return boolean(has_cased);
}

inline Value call_isascii(Heap& heap, Value string) {
    return (string = heap.string(string)) ? boolean(string.head & kAscii || scan::is_ascii(string.span())) : Value{};
}

template <bool kAtEnd>
MAPFOLD_INLINE bool has_affix(Value string, Value affix) {
    return affix.size() <= string.size() && same_bytes(string.part(kAtEnd ? string.size() - affix.size() : 0, affix.size()), affix);
}

template <bool kAtEnd>
inline Value test_affix(Heap& heap, Value string, Value affixes) {
    if (Value affix = affixes; view_both(heap, string, affix)) return boolean(has_affix<kAtEnd>(string, affix));
    const Items items(affixes);
    if (!string || items.kind != Kind::kTuple) return {};
    for (size_t i = 0; i < items.size; ++i) {
        Value affix = items.at(heap, i);
        if (!view_both(heap, string, affix)) return {};
        if (has_affix<kAtEnd>(string, affix)) return boolean(true);
    }
    return boolean(false);
}

template <bool kAtEnd>
inline Value remove_affix(Heap& heap, Value string, Value affix) {
    if (!view_both(heap, string, affix)) return {};
    return has_affix<kAtEnd>(string, affix) ? string.part(kAtEnd ? 0 : affix.size(), string.size() - affix.size()) : string;
}

// Positions in long wide text are left to CPython, whose own form of it finds them without a scan.
MAPFOLD_INLINE bool has_cheap_positions(Value string) {
    return string.head & kAscii || string.is(Kind::kBytes) || string.size() <= kLongString;
}

// The same for one position, which is cheap in any text if it is near an end.
MAPFOLD_INLINE bool is_cheap_position(Value string, Value position) {
    return has_cheap_positions(string) || position.bits + kLongString <= 2 * kLongString;
}

inline Value call_find(Heap& heap, Value string, Value needle, Value from) {
    if (!view_both(heap, string, needle) || !needle.size()) return {};
    if (from && (!from.is(Kind::kInt) || from.integer() < 0 || !has_cheap_positions(string))) return {};
    const size_t start = !from.bits || is_narrow(string) ? std::min(from.bits, uint64_t(kLongest)) : skip_characters(string.span(), 0, from.bits);
    const size_t at = scan::find(string.span(), start, needle.span());
    return integer(at < string.size() ? int64_t(length_of(string.part(0, at))) : -1);
}

inline Value call_rfind(Heap& heap, Value string, Value needle) {
    if (!view_both(heap, string, needle)) return {};
    const size_t at = find_last(string, string.size(), needle);
    return integer(at == SIZE_MAX ? -1 : int64_t(length_of(string.part(0, at))));
}

inline size_t count_of(Value string, Value needle) {
    size_t count = 0;
    for (size_t at = 0; (at = scan::find(string.span(), at, needle.span())) < string.size(); at += needle.size()) ++count;
    return count;
}

inline Value call_replace(Heap& heap, Value string, Value old, Value fresh) {
    if (!view_both(heap, string, old) || !view_both(heap, string, fresh) || !old.size()) return {};
    size_t at = scan::find(string.span(), 0, old.span()), done = 0;
    if (at == string.size()) return string;
    const size_t most = string.size() + (fresh.size() > old.size() ? count_of(string, old) * (fresh.size() - old.size()) : 0);
    if (most >= kLongest) return {};
    uint8_t *start = heap.room(most), *to = start;
    for (; at < string.size(); at = scan::find(string.span(), done = at + old.size(), old.span())) {
        to = put(put(to, string.part(done, at - done)), fresh);
    }
    return finish(heap, string.kind(), start, put(to, string.part(done, at - done)), string.head & fresh.head & kAscii);
}

inline Value call_zfill(Heap& heap, Value string, Value width) {
    if (!(string = heap.string(string)) || !width.is(Kind::kInt) || width.bits > kLongString) return {};
    if (string.size() && (*string.data() == '-' || *string.data() == '+')) return {};
    const size_t zeros = width.bits - std::min(size_t(width.bits), length_of(string));
    uint8_t* start = heap.room(zeros + string.size());
    return finish(heap, string.kind(), start, put(std::fill_n(start, zeros, '0'), string), string.head & kAscii);
}

inline bool names_utf8(Heap& heap, Value encoding) {
    if (!encoding) return true;
    if (!(encoding = heap.string(encoding)).is(Kind::kText)) return false;
    const std::string_view name(reinterpret_cast<const char*>(encoding.data()), encoding.size());
    return name == "utf-8" || name == "utf8" || name == "utf_8" || name == "UTF-8";
}

inline Value call_encode(Heap& heap, Value string, Value encoding) {
    if (!(string = heap.string(string)).is(Kind::kText) || !names_utf8(heap, encoding)) return {};
    return view(Kind::kBytes, string.span(), false);
}

inline Value call_decode(Heap& heap, Value string, Value encoding) {
    if (!(string = heap.string(string)).is(Kind::kBytes) || !names_utf8(heap, encoding)) return {};
    if (scan::is_ascii(string.span())) return text(string.span(), true);
    return adopt_or_decline(heap, PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(string.data()), Py_ssize_t(string.size()), nullptr));
}

inline Value call_ord(Heap& heap, Value string) {
    if (!(string = heap.string(string)).is(Kind::kText) || !string.size() || width_of(*string.data()) != string.size()) return {};
    const uint8_t* at = string.data();
    return integer(take_character(at));
}

inline Value call_chr(Heap& heap, Value number) {
    if (!number.is(Kind::kInt) || number.bits > 0x10ffff || number.bits - 0xd800 < 0x800) return {};
    uint8_t* start = heap.room(4);
    return finish(heap, Kind::kText, start, put_character(start, Py_UCS4(number.bits)), number.bits < 0x80);
}

}  // namespace mapfold::vm
