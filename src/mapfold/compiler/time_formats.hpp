// Reads and writes dates and times as the datetime module does in the C locale.
//
// A function that returns false has declined, and leaves the case to Python. That covers every error and warning,
// and whatever differs between versions of Python or between C libraries. Nothing here reads outside its text.
#pragma once

#include "mapfold/kernel/objects.hpp"

#include <string_view>

namespace mapfold::times {

struct Fields {
    int year, month, day, hour, minute, second, microsecond;
    bool has_offset;
    int offset_seconds;
};

namespace detail {

constexpr std::string_view kMonths[] = {"January", "February", "March",     "April",   "May",      "June",
                                        "July",    "August",   "September", "October", "November", "December"};
constexpr std::string_view kWeekdays[] = {"Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"};
constexpr int kDaysBefore[] = {0, 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};

inline bool is_leap(int year) { return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0); }

// Month 13 gives the length of the year.
inline int days_before(int year, int month) { return kDaysBefore[month] + (month > 2 && is_leap(year)); }

inline int day_of_year(const Fields& time) { return days_before(time.year, time.month) + time.day; }

// Monday is 0.
inline int weekday(const Fields& time) {
    const int years = time.year - 1;
    return (years + years / 4 - years / 100 + years / 400 + day_of_year(time) - 1) % 7;
}

struct IsoWeek {
    int year, week;
};

// A week belongs to the year that its Thursday is in.
inline IsoWeek iso_week(const Fields& time) {
    int year = time.year, thursday = day_of_year(time) + 3 - weekday(time);
    if (thursday < 1) {
        thursday += days_before(--year, 13);
    } else if (thursday > days_before(year, 13)) {
        thursday -= days_before(year++, 13);
    }
    return {year, (thursday + 6) / 7};
}

// For fields that are not negative.
MAPFOLD_INLINE bool is_valid(const Fields& time) {
    if (!time.year || !time.month || time.month > 12 || !time.day) return false;
    const int days = kDaysBefore[time.month + 1] - kDaysBefore[time.month];
    return (time.day <= days || (time.day == 29 && is_leap(time.year))) && time.hour < 24 && time.minute < 60 &&
           time.second < 60;
}

MAPFOLD_INLINE bool is_space(uint8_t byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

// Finds a name by its first three letters, in either case, with one multiplication.
template <size_t kCount>
class Names {
   public:
    constexpr explicit Names(const std::string_view (&names)[kCount]) : names_(names) {
        for (size_t index = 0; index < kCount; ++index) {
            const uint32_t key = key_of(names[index].data());
            is_perfect &= !keys_[slot(key)];
            keys_[slot(key)] = key;
            indexes_[slot(key)] = uint8_t(index);
        }
    }

    // The size of the name that starts the text, or 0.
    MAPFOLD_INLINE size_t match(Span text, bool abbreviated, int& index) const {
        if (text.size < 3) return 0;
        const uint32_t key = key_of(text.data);
        if (keys_[slot(key)] != key) return 0;
        index = indexes_[slot(key)];
        if (abbreviated) return 3;
        const std::string_view name = names_[index];
        for (size_t at = 3; at < name.size(); ++at) {
            if (at == text.size || (text.data[at] | 0x20) != name[at]) return 0;
        }
        return name.size();
    }

    bool is_perfect = true;

   private:
    template <typename Byte>
    static constexpr uint32_t key_of(const Byte* from) {
        return uint32_t(from[0] | from[1] << 8 | from[2] << 16) | 0x202020;
    }
    // Any multiplier will do that passes the assertion below.
    static constexpr size_t slot(uint32_t key) { return key * 0xd82c07cdu >> 27; }

    const std::string_view* names_;
    uint32_t keys_[32] = {};
    uint8_t indexes_[32] = {};
};

constexpr Names kMonthNames(kMonths);
constexpr Names kWeekdayNames(kWeekdays);
static_assert(kMonthNames.is_perfect && kWeekdayNames.is_perfect);

// Each method takes something from the front of the text, and returns whether it was there.
class Cursor {
   public:
    explicit Cursor(Span text) : at_(text.data), end_(text.data + text.size) {}

    MAPFOLD_INLINE bool ended() const { return at_ == end_; }
    MAPFOLD_INLINE bool at_digit() const { return !ended() && digit(0) < 10; }

    MAPFOLD_INLINE bool take(uint8_t byte) { return !ended() && *at_ == byte && ++at_; }
    MAPFOLD_INLINE bool take_letter(uint8_t letter) { return !ended() && (*at_ | 0x20) == (letter | 0x20) && ++at_; }

    MAPFOLD_INLINE bool take_spaces() {
        const uint8_t* start = at_;
        while (!ended() && is_space(*at_)) ++at_;
        return at_ != start;
    }

    MAPFOLD_INLINE bool take_two_digits(int& value) {
        if (end_ - at_ < 2 || digit(0) > 9 || digit(1) > 9) return false;
        value = int(digit(0) * 10 + digit(1));
        at_ += 2;
        return true;
    }

    MAPFOLD_INLINE bool take_year(int& year) {
        int century;
        if (!take_two_digits(century) || !take_two_digits(year)) return false;
        year += 100 * century;
        return true;
    }

    // One digit or two. Where two are out of range, strptime would try one; the caller declines instead.
    MAPFOLD_INLINE bool take_number(int& value) {
        if (take_two_digits(value)) return true;
        if (!at_digit()) return false;
        value = *at_++ - '0';
        return true;
    }

    MAPFOLD_INLINE bool take_day_of_year(int& day) {
        if (!take_number(day)) return false;
        if (at_digit()) day = 10 * day + (*at_++ - '0');
        return day > 0;
    }

    // One to six digits.
    MAPFOLD_INLINE bool take_fraction(int& microsecond) {
        if (!at_digit()) return false;
        microsecond = 0;
        for (int place = 0; place < 6; ++place) microsecond = 10 * microsecond + (at_digit() ? *at_++ - '0' : 0);
        return true;
    }

    MAPFOLD_INLINE void skip_digits() {
        while (at_digit()) ++at_;
    }

    // Z, +HHMM or +HH:MM, with nothing after it that could be seconds. ISO 8601 also has +HH.
    MAPFOLD_INLINE bool take_offset(Fields& time, bool iso) {
        time.has_offset = true;
        if (take('Z')) return true;
        const bool west = take('-');
        int hours, minutes = 0;
        if (!(west || take('+')) || !take_two_digits(hours)) return false;
        if (!(iso && ended())) {
            take(':');
            if (!take_two_digits(minutes) || at_digit() || take(':')) return false;
        }
        time.offset_seconds = (hours * 60 + minutes) * (west ? -60 : 60);
        return hours < 24 && minutes < 60;
    }

    template <size_t kCount>
    MAPFOLD_INLINE bool take_name(const Names<kCount>& names, bool abbreviated, int& index) {
        const size_t size = names.match({at_, size_t(end_ - at_)}, abbreviated, index);
        at_ += size;
        return size;
    }

   private:
    MAPFOLD_INLINE unsigned digit(size_t offset) const { return unsigned(at_[offset] - '0'); }

    const uint8_t *at_, *end_;
};

// Takes a byte of a format that is not a directive or white space.
MAPFOLD_INLINE bool take_literal(Cursor& cursor, uint8_t byte) {
    // Some controls and wide characters are spaces or digits to strptime. No ideograph or Hangul syllable here is.
    if (byte < ' ' || (byte >= 0xc0 && (byte < 0xe4 || byte == 0xea || byte > 0xed))) return false;
    return cursor.take(byte) || (uint8_t((byte | 0x20) - 'a') < 26 && cursor.take_letter(byte));
}

// Writes into room that the caller has reserved.
struct Writer {
    uint8_t* at;

    MAPFOLD_INLINE Writer& put(char byte) {
        *at++ = uint8_t(byte);
        return *this;
    }
    MAPFOLD_INLINE Writer& put(std::string_view text) {
        at = std::copy(text.begin(), text.end(), at);
        return *this;
    }
    template <int kCount>
    MAPFOLD_INLINE Writer& digits(int number) {
        unsigned rest = unsigned(number);
        for (int place = kCount; place--; rest /= 10) at[place] = uint8_t('0' + rest % 10);
        at += kCount;
        return *this;
    }
    MAPFOLD_INLINE Writer& date(const Fields& time) {
        return digits<4>(time.year).put('-').digits<2>(time.month).put('-').digits<2>(time.day);
    }
    MAPFOLD_INLINE Writer& clock(const Fields& time) {
        return digits<2>(time.hour).put(':').digits<2>(time.minute).put(':').digits<2>(time.second);
    }
    MAPFOLD_INLINE void offset(const Fields& time, std::string_view separator) {
        if (!time.has_offset) return;
        const int seconds = std::abs(time.offset_seconds);
        put(time.offset_seconds < 0 ? '-' : '+').digits<2>(seconds / 3600).put(separator).digits<2>(seconds / 60 % 60);
        if (seconds % 60) put(separator).digits<2>(seconds % 60);
    }
};

}  // namespace detail

// datetime.strptime. Python makes the format a regular expression; this follows that expression's first choice at
// each step, and declines where it would backtrack. `time` is unspecified after declining.
inline bool parse(Span format, Span text, Fields& time) {
    using namespace detail;
    enum Part { kYear, kMonth, kDay, kHour, kMinute, kSecond, kFraction, kOffset, kWeekday, kHalfDay, kDayOfYear };
    Cursor cursor(text);
    time = {1900, 1, 1, 0, 0, 0, 0, false, 0};
    unsigned seen = 0;
    const auto has = [&](Part part) { return seen >> part & 1; };
    const auto first = [&](Part part) { return !has(part) && (seen |= 1u << part); };
    bool twelve_hours = false, afternoon = false;
    int ordinal = 0, unused;
    for (const uint8_t *at = format.data, *end = at + format.size; at < end;) {
        const uint8_t byte = *at++;
        if (byte != '%') {
            if (!(is_space(byte) ? cursor.take_spaces() : take_literal(cursor, byte))) return false;
            while (is_space(byte) && at < end && is_space(*at)) ++at;
            continue;
        }
        if (at == end) return false;
        switch (const uint8_t directive = *at++) {
            case 'Y':
                if (!first(kYear) || !cursor.take_year(time.year)) return false;
                break;
            case 'y':
                if (!first(kYear) || !cursor.take_two_digits(time.year)) return false;
                time.year += time.year <= 68 ? 2000 : 1900;
                break;
            case 'm':
                if (!first(kMonth) || !cursor.take_number(time.month)) return false;
                break;
            case 'b':
            case 'B':
                if (!first(kMonth) || !cursor.take_name(kMonthNames, directive == 'b', time.month)) return false;
                ++time.month;
                break;
            case 'd':
                if (!first(kDay) || !cursor.take_number(time.day)) return false;
                break;
            case 'j':
                if (!first(kDayOfYear) || !cursor.take_day_of_year(ordinal)) return false;
                break;
            case 'a':
            case 'A':
                if (!first(kWeekday) || !cursor.take_name(kWeekdayNames, directive == 'a', unused)) return false;
                break;
            case 'I':
                twelve_hours = true;
                [[fallthrough]];
            case 'H':
                if (!first(kHour) || !cursor.take_number(time.hour)) return false;
                break;
            case 'p':
                afternoon = cursor.take_letter('p');
                if (!afternoon && !cursor.take_letter('a')) return false;
                if (!first(kHalfDay) || !cursor.take_letter('m')) return false;
                break;
            case 'M':
                if (!first(kMinute) || !cursor.take_number(time.minute)) return false;
                break;
            case 'S':
                if (!first(kSecond) || !cursor.take_number(time.second)) return false;
                break;
            case 'f':
                if (!first(kFraction) || !cursor.take_fraction(time.microsecond)) return false;
                break;
            case 'z':
                if (!first(kOffset) || !cursor.take_offset(time, false)) return false;
                break;
            case '%':
                if (!cursor.take('%')) return false;
                break;
            default:
                return false;
        }
    }
    if (!cursor.ended() || (has(kDay) && !has(kYear))) return false;  // From 3.13, a day with no year warns.
    if (twelve_hours) {
        if (time.hour < 1 || time.hour > 12) return false;
        time.hour = time.hour % 12 + 12 * afternoon;
    }
    if (has(kDayOfYear)) {
        if (has(kMonth) || has(kDay)) return false;
        while (time.month < 12 && ordinal > days_before(time.year, time.month + 1)) ++time.month;
        time.day = ordinal - days_before(time.year, time.month);
    }
    return is_valid(time);
}

// datetime.fromisoformat, or date.fromisoformat, for YYYY-MM-DD[(T| )HH:MM[:SS[.fraction]][offset]].
inline bool parse_iso(Span text, bool date_only, Fields& time) {
    detail::Cursor cursor(text);
    time = {};
    const auto field = [&](char before, int& value) { return cursor.take(before) && cursor.take_two_digits(value); };
    if (!cursor.take_year(time.year) || !field('-', time.month) || !field('-', time.day)) return false;
    if (!date_only && (cursor.take('T') || cursor.take(' '))) {
        if (!cursor.take_two_digits(time.hour) || !field(':', time.minute)) return false;
        if (cursor.take(':')) {
            if (!cursor.take_two_digits(time.second)) return false;
            if (cursor.take('.') || cursor.take(',')) {
                if (!cursor.take_fraction(time.microsecond)) return false;
                cursor.skip_digits();
            }
        }
        if (!cursor.ended() && !cursor.take_offset(time, true)) return false;
    }
    return cursor.ended() && detail::is_valid(time);
}

// strftime, for valid fields. Appends to `out`, and leaves its contents alone if it declines.
inline bool format(Span format, const Fields& fields, Buffer& out) {
    using namespace detail;
    constexpr size_t kMostGrowth = 5;  // %F becomes ten bytes.
    const Fields time = fields;        // A copy cannot alias the output, so it stays in registers.
    if (time.year <= 1000) return false;  // Only some C libraries pad a year, and the ISO year may be one less.
    Writer writer{out.room(kMostGrowth * format.size)};
    for (const uint8_t *at = format.data, *end = at + format.size; at < end;) {
        const uint8_t byte = *at++;
        if (byte != '%') {
#ifndef __GLIBC__
            if (byte >= 0x80) return false;  // Other C libraries pass the format through the locale's encoding.
#endif
            if (!byte) return false;
            writer.put(char(byte));
            continue;
        }
        switch (at < end ? *at++ : 0) {
            case 'Y': writer.digits<4>(time.year); break;
            case 'y': writer.digits<2>(time.year % 100); break;
            case 'm': writer.digits<2>(time.month); break;
            case 'd': writer.digits<2>(time.day); break;
            case 'H': writer.digits<2>(time.hour); break;
            case 'I': writer.digits<2>((time.hour + 11) % 12 + 1); break;
            case 'M': writer.digits<2>(time.minute); break;
            case 'S': writer.digits<2>(time.second); break;
            case 'f': writer.digits<6>(time.microsecond); break;
            case 'j': writer.digits<3>(day_of_year(time)); break;
            case 'a': writer.put({kWeekdays[weekday(time)].data(), 3}); break;
            case 'A': writer.put(kWeekdays[weekday(time)]); break;
            case 'b': writer.put({kMonths[time.month - 1].data(), 3}); break;
            case 'B': writer.put(kMonths[time.month - 1]); break;
            case 'p': writer.put(time.hour < 12 ? 'A' : 'P').put('M'); break;
            case 'w': writer.digits<1>((weekday(time) + 1) % 7); break;
            case 'u': writer.digits<1>(weekday(time) + 1); break;
            case 'U': writer.digits<2>((day_of_year(time) + 6 - (weekday(time) + 1) % 7) / 7); break;
            case 'W': writer.digits<2>((day_of_year(time) + 6 - weekday(time)) / 7); break;
            case 'V': writer.digits<2>(iso_week(time).week); break;
            case 'G': writer.digits<4>(iso_week(time).year); break;
            case 'F': writer.date(time); break;
            case 'T': writer.clock(time); break;
            case 'z': writer.offset(time, ""); break;
            case '%': writer.put('%'); break;
            default: return false;
        }
    }
    out.end_at(writer.at);
    return true;
}

// isoformat(separator), for valid fields and an ASCII separator. str() is the same with a space.
inline void append_iso(const Fields& fields, bool date_only, char separator, Buffer& out) {
    const Fields time = fields;
    detail::Writer writer{out.room(sizeof "2000-01-01T00:00:00.000000+00:00:00")};
    writer.date(time);
    if (!date_only) {
        writer.put(separator).clock(time);
        if (time.microsecond) writer.put('.').digits<6>(time.microsecond);
        writer.offset(time, ":");
    }
    out.end_at(writer.at);
}

}  // namespace mapfold::times
