// Sets of bytes, sets of characters and literals, and scans of text for each. Nothing here reads outside the text.
#pragma once

#include "mapfold/kernel/scanning.hpp"

#include <vector>

namespace mapfold::regex {

using scan::Bytes, scan::top_bits;
using SignedBytes = int8_t __attribute__((vector_size(16)));
using Halves = uint64_t __attribute__((vector_size(16)));

// Fewer than sixteen bytes, then zeros.
MAPFOLD_INLINE Bytes load_short(const uint8_t* from, size_t size) {
    if (size >= 8) return Bytes(Halves{load<uint64_t>(from), load<uint64_t>(from + size - 8) >> 8 >> 8 * (15 - size)});
    uint64_t word = 0;
    if (size >= 4) {
        word = load<uint32_t>(from) | uint64_t(load<uint32_t>(from + size - 4)) << 8 * (size - 4);
    } else if (size) {
        word = from[0] | from[size / 2] << 8 * (size / 2) | from[size - 1] << 8 * (size - 1);
    }
    return Bytes(Halves{word, 0});
}

// A bit for each of the sixteen bytes from `at` that is in the text and passes the test. `at` may be the text's end.
template <typename Test>
MAPFOLD_INLINE uint32_t passing(Span text, size_t at, Test test) {
    if (text.size < 16) return (top_bits(test(load_short(text.data, text.size))) & ((1u << text.size) - 1)) >> at;
    const size_t from = std::min(at, text.size - 16);
    return top_bits(test(load<Bytes>(text.data + from))) >> (at - from);
}

MAPFOLD_INLINE bool is_continuation(uint8_t byte) { return (byte & 0xc0) == 0x80; }

MAPFOLD_INLINE size_t character_size(uint8_t lead) { return 1 + (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0); }

MAPFOLD_INLINE size_t previous_character(Span text, size_t at) {
    do --at;
    while (is_continuation(text.data[at]));
    return at;
}

// Reads the words of a program in order.
class Reader {
   public:
    explicit Reader(Span program) : at_(program.data) {}
    int32_t next() { return load<int32_t>((at_ += 4) - 4); }

   private:
    const uint8_t* at_;
};

class ByteSet {
   public:
    explicit ByteSet(Reader& reader) {
        for (size_t first = 0; first < 256; first += 32) {
            const uint32_t bits = uint32_t(reader.next());
            for (size_t bit = 0; bit < 32; ++bit) table_[first + bit] = bits >> bit & 1;
        }
        // Ranges wrap round from 255 to 0, so that "anything but a quote" is one.
        if (std::count(table_, table_ + 256, true) == 256) add_range(0, 256);
        for (size_t first = 0; first < 256; ++first) {
            if (!table_[first] || table_[uint8_t(first - 1)]) continue;
            size_t count = 1;
            while (table_[uint8_t(first + count)]) ++count;
            add_range(first, count);
        }
    }

    MAPFOLD_INLINE bool has(uint8_t byte) const { return table_[byte]; }

    // The offset of the first byte from `at` that is a member, or is not. If there is none before `limit`, `limit`.
    template <bool kMember>
    MAPFOLD_INLINE size_t find(Span text, size_t at, size_t limit) const {
        if (MAPFOLD_RARELY(ranges_.size() > kMostRanges)) {
            while (at < limit && has(text.data[at]) != kMember) ++at;
            return at;
        }
        const auto wanted = [&](Bytes bytes) { return kMember ? ~outside(bytes) : outside(bytes); };
        for (; at < limit; at += 16) {
            const uint32_t bits = passing(text, at, wanted);
            if (bits) return std::min(at + size_t(__builtin_ctz(bits)), limit);
        }
        return limit;
    }

    // A bit for each of the 64 bytes from `at` that is in the text and is a member.
    MAPFOLD_INLINE uint64_t members_at(Span text, size_t at) const {
        const size_t left = text.size - at;
        if (left <= 16) return passing(text, at, [&](Bytes bytes) { return ~outside(bytes); });
        size_t offsets[4];  // Those that would pass the end overlap instead.
        Bytes bytes[4];
        SignedBytes absent[4];
        for (size_t i = 0; i < 4; ++i) {
            offsets[i] = std::min(16 * i, left - 16);
            bytes[i] = load<Bytes>(text.data + at + offsets[i]);
            absent[i] = ~SignedBytes{};
        }
        for (const Range& range : ranges_) {
            for (size_t i = 0; i < 4; ++i) absent[i] &= range.lacks(bytes[i]);
        }
        uint64_t bits = 0;
        for (size_t i = 0; i < 4; ++i) bits |= (top_bits(absent[i]) ^ 0xffff) << offsets[i];
        return bits;
    }

   private:
    static constexpr size_t kMostRanges = 12;  // Beyond this, the table is faster.

    // Shifted to start at -128, because SSE2 compares only signed bytes.
    struct Range {
        Bytes shift;
        SignedBytes last;
        MAPFOLD_INLINE SignedBytes lacks(Bytes bytes) const { return SignedBytes(bytes + shift) > last; }
    };

    void add_range(size_t first, size_t count) {
        ranges_.push_back({Bytes{} + uint8_t(128 - first), SignedBytes{} + int8_t(int(count) - 129)});
    }

    MAPFOLD_INLINE SignedBytes outside(Bytes bytes) const {
        SignedBytes absent = ~SignedBytes{};
        for (const Range& range : ranges_) absent &= range.lacks(bytes);
        return absent;
    }

    std::vector<Range> ranges_;
    bool table_[256];
};

// "Wide" characters are those outside ASCII. With kAscii, the text has none.
class CharacterSet {
   public:
    CharacterSet(Reader& reader, const std::vector<ByteSet>& byte_sets) : bytes(byte_sets[size_t(reader.next())]) {
        has_wide = reader.next();
        categories_ = reader.next();
        negated_ = reader.next();
        folded_ = reader.next();
        for (int32_t count = reader.next(); count; --count) {
            edges_.push_back(Py_UCS4(reader.next()));
            edges_.push_back(Py_UCS4(reader.next()) + 1);
        }
        decodes = has_wide && !bytes.has(0x80);
        if (decodes) answers_.resize(kAnswers);
    }

    // The size of the character at `at`, or 0 if it is not a member or the text has ended.
    template <bool kAscii>
    MAPFOLD_INLINE size_t member_size(Span text, size_t at) {
        if (at == text.size) return 0;
        const uint8_t lead = text.data[at];
        if (kAscii || lead < 0x80) return bytes.has(lead);
        return decodes ? wide_member_size(text.data + at) : has_wide ? character_size(lead) : 0;
    }

    // Where the run of members from `at` ends.
    template <bool kAscii>
    MAPFOLD_INLINE size_t run_end(Span text, size_t at) {
        for (;;) {
            at = bytes.find<false>(text, at, text.size);
            if (kAscii || !decodes) return at;
            const size_t stop = at;
            while (at < text.size && text.data[at] >= 0x80) {
                const size_t size = wide_member_size(text.data + at);
                if (!size) return at;
                at += size;
            }
            if (at == stop || at == text.size || !bytes.has(text.data[at])) return at;
        }
    }

    // A bit for each of the 64 bytes from `at` that is part of a wide member. Only for a set that `decodes`.
    uint64_t wide_members_at(Span text, size_t at) {
        uint64_t wide = 0, members = 0;
        for (size_t offset = 0; offset < 64 && at + offset < text.size; offset += 16) {
            wide |= uint64_t(passing(text, at + offset, [](Bytes some) { return some; })) << offset;
        }
        if (wide & 1 && is_continuation(text.data[at])) {
            const size_t start = previous_character(text, at);
            const uint64_t rest = (uint64_t(1) << (start + character_size(text.data[start]) - at)) - 1;
            if (wide_member_size(text.data + start)) members = rest;
            wide &= ~rest;
        }
        while (wide) {
            const int offset = __builtin_ctzll(wide);
            const uint8_t* lead = text.data + at + offset;
            const uint64_t bits = ((uint64_t(1) << character_size(*lead)) - 1) << offset;
            members |= wide_member_size(lead) ? bits : 0;
            wide &= ~bits;
        }
        return members;
    }

    ByteSet bytes;  // The ASCII members, and all other bytes if every wide character is a member.
    bool has_wide;
    bool decodes;  // Only some wide characters are members.

   private:
    static constexpr size_t kAnswers = 1024;

    MAPFOLD_INLINE size_t wide_member_size(const uint8_t* from) {
        size_t size = 2;
        Py_UCS4 code = Py_UCS4(from[0] & 0x1f) << 6 | (from[1] & 0x3f);
        if (from[0] >= 0xe0) code = code << 6 | (from[size++] & 0x3f);
        if (from[0] >= 0xf0) code = (code & 0x7fff) << 6 | (from[size++] & 0x3f);
        uint32_t& answer = answers_[code % kAnswers];
        if (MAPFOLD_RARELY(answer >> 1 != code)) answer = code << 1 | has(code);
        return answer & 1 ? size : 0;
    }

    __attribute__((noinline)) bool has(Py_UCS4 code) const {
        if (folded_) code = Py_UNICODE_TOLOWER(code);
        if (code < 0x80) return bytes.has(uint8_t(code));
        // Each category has two bits: one for its members, and one for everything else.
        const bool inside = (std::upper_bound(edges_.begin(), edges_.end(), code) - edges_.begin()) % 2 ||
                            (categories_ & 3 && categories_ & (Py_UNICODE_ISDECIMAL(code) ? 1 : 2)) ||
                            (categories_ & 12 && categories_ & (Py_UNICODE_ISSPACE(code) ? 4 : 8)) ||
                            (categories_ & 48 && categories_ & (Py_UNICODE_ISALNUM(code) ? 16 : 32));
        return inside != negated_;
    }

    int32_t categories_;
    bool negated_, folded_;
    std::vector<Py_UCS4> edges_;     // Where each range of wide characters starts and ends, in order.
    std::vector<uint32_t> answers_;  // Recent characters, each with its answer in the lowest bit.
};

// Bytes to match exactly, or with ASCII letters in either case.
class Literal {
   public:
    static constexpr size_t kAbsent = SIZE_MAX;

    explicit Literal(Reader& reader) {
        const bool folded = reader.next();
        has_wide_cases_ = reader.next();
        size = size_t(reader.next());
        bytes_.resize(size + 8);
        folds_.resize(size + 8);
        for (size_t at = 0; at < size; ++at) {
            bytes_[at] = uint8_t(reader.next());
            folds_[at] = folded && bytes_[at] >= 'a' && bytes_[at] <= 'z' ? 0x20 : 0;
        }
        first_ = {Bytes{} + bytes_[0], Bytes{} + folds_[0]};
        last_ = {Bytes{} + bytes_[size - 1], Bytes{} + folds_[size - 1]};
    }

    MAPFOLD_INLINE bool is_at(Span text, size_t at) const {
        const size_t left = text.size - at;
        if (left < size) return false;
        const uint8_t* here = text.data + at;
        const auto differences = [&](uint64_t word, size_t offset) {
            return (word | load<uint64_t>(&folds_[offset])) ^ load<uint64_t>(&bytes_[offset]);
        };
        if (size <= 8) {
            const uint64_t word = left >= 8 ? load<uint64_t>(here) : Halves(load_short(here, left))[0];
            return !(differences(word, 0) & kFirstBytes[size]);
        }
        for (size_t offset = 0; offset + 8 < size; offset += 8) {
            if (differences(load<uint64_t>(here + offset), offset)) return false;
        }
        return !differences(load<uint64_t>(here + size - 8), size - 8);
    }

    // The offset of its first occurrence from `at` on, or kAbsent.
    MAPFOLD_INLINE size_t find(Span text, size_t at) const {
        if (text.size < size) return kAbsent;
        const Span firsts{text.data, text.size - size + 1}, lasts{text.data + size - 1, firsts.size};
        for (; at < firsts.size; at += 16) {
            for (uint32_t bits = passing(firsts, at, first_) & passing(lasts, at, last_); bits; bits &= bits - 1) {
                const size_t found = at + size_t(__builtin_ctz(bits));
                if (is_at(text, found)) return found;
            }
        }
        return kAbsent;
    }

    // Whether `is_at` and `find` may have missed an occurrence that starts from `at` to `last`. IGNORECASE equates
    // four wide letters with i, k and s: U+0130, U+0131, U+017F and U+212A.
    MAPFOLD_INLINE bool may_have_missed(Span text, size_t at, size_t last) const {
        return has_wide_cases_ && finds_wide_case(text, at, std::min(std::min(last, text.size) + size, text.size));
    }

    size_t size;

   private:
    struct End {
        Bytes byte, fold;
        MAPFOLD_INLINE SignedBytes operator()(Bytes bytes) const { return (bytes | fold) == byte; }
    };

    static bool finds_wide_case(Span text, size_t at, size_t end) {
        const auto is_lead = [](Bytes bytes) { return ((bytes | 1) == 0xc5) | (bytes == 0xe2); };
        for (; at < end; at += 16) {
            for (uint32_t bits = passing(text, at, is_lead); bits; bits &= bits - 1) {
                const uint8_t* lead = text.data + at + __builtin_ctz(bits);
                const int pair = lead[0] << 8 | lead[1];
                if ((pair | 1) == 0xc4b1 || pair == 0xc5bf || (pair == 0xe284 && lead[2] == 0xaa)) return true;
            }
        }
        return false;
    }

    End first_, last_;
    std::vector<uint8_t> bytes_, folds_;
    bool has_wide_cases_;
};

}  // namespace mapfold::regex
