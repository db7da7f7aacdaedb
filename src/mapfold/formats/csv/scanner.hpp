// Cuts delimited text into rows and fields. It makes no Python object: a field is a span of bytes, which a reader
// may turn into a string, copy into a column, or use where it lies.
//
// The text is UTF-8, or any encoding in which the dialect's bytes mean the same wherever they stand.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "mapfold/kernel/scanning.hpp"

namespace mapfold::csv {

struct Dialect {
    std::string separator, quote, escape;  // One character each. The last two may be empty.
    bool skip_spaces = false;
};

// Why a row needs a closer look. These are the constants of the Python module.
enum Fault : uint8_t { kNone, kBadQuotes, kWrongWidth, kStrayQuotes };

// What was seen beyond RFC 4180, where other parsers may differ from this one.
enum Feature : uint32_t { kLf = 1, kCrLf = 2, kUnusual = 4, kQuoted = 8 };

struct Field {
    uint32_t start, end;
};

struct Row {
    uint32_t first_field, count, start, end, line, end_line;
    Fault fault;
    bool has_quotes;
    bool is_ascii;  // If not, it may still be.
};

// A vector whose next items can be written before they are counted.
template <typename T>
class Items {
   public:
    MAPFOLD_INLINE size_t size() const { return bytes_.size / sizeof(T); }
    MAPFOLD_INLINE const T& operator[](size_t index) const { return reinterpret_cast<const T*>(bytes_.data)[index]; }
    MAPFOLD_INLINE T* room(size_t count) { return reinterpret_cast<T*>(bytes_.room(count * sizeof(T))); }
    MAPFOLD_INLINE void commit(size_t count) { bytes_.size += count * sizeof(T); }
    MAPFOLD_INLINE void push_back(const T& item) { bytes_.append(&item, sizeof item); }

   private:
    Buffer bytes_;
};

class FieldTable {
   public:
    Items<Field> fields;
    Items<Row> rows;
    uint32_t lines = 0, features = 0;

    FieldTable() { text_.append(kZeros, kBefore); }

    // A copy of the input, in which quoted fields have been unescaped where they stand. It is padded for vector
    // scans, and what follows it is zeros.
    std::string_view text() const { return {reinterpret_cast<const char*>(text_.data) + kBefore, text_.size - kBefore}; }
    char* writable_text() { return reinterpret_cast<char*>(text_.data) + kBefore; }
    void append_text(std::string_view more) {
        uint8_t* to = text_.room(more.size() + sizeof kZeros);
        std::memcpy(to, more.data(), more.size());
        std::memcpy(to + more.size(), kZeros, sizeof kZeros);
        text_.size += more.size();
    }

    // Empty past the row's end.
    std::string_view field(const Row& row, size_t place) const {
        if (place >= row.count) return {text().data(), 0};
        const Field& found = fields[row.first_field + place];
        return {text().data() + found.start, found.end - found.start};
    }

    size_t filled(const Row& row, size_t from = 0) const {
        size_t count = 0;
        for (size_t place = from; place < row.count; ++place) count += !field(row, place).empty();
        return count;
    }

    // For a row that comes already in fields.
    void add_field(std::string_view value) {
        fields.push_back({uint32_t(text().size()), uint32_t(text().size() + value.size())});
        append_text(value);
    }

    void add_row(Row row, size_t width) {
        if (width && row.count != width && row.fault == kNone) {
            features |= kUnusual;
            if (row.count < width || filled(row, width)) row.fault = kWrongWidth;
        }
        rows.push_back(row);
    }

   private:
    static constexpr size_t kBefore = 16;
    static constexpr uint8_t kZeros[64] = {};
    Buffer text_;
};

class Scanner {
   public:
    // Unless the input `is_final`, its last row may be unfinished, and is then left.
    Scanner(std::string_view input, const Dialect& dialect, bool is_final)
        : input_(input), dialect_(dialect), is_final_(is_final) {
        for (char stop : {'\n', '\r', '\0', dialect.separator[0], dialect.quote.c_str()[0]}) stops_[uint8_t(stop)] = true;
    }

    // Returns how many bytes the whole rows take. With a `width`, rows of another get a fault.
    size_t scan(FieldTable& table, size_t width) {
        table.append_text(input_);
        table.fields.room(input_.size() / 6);
        table.rows.room(input_.size() / 48);
        const bool may_be_plain = width && has_plain_dialect();
        size_t done = 0;
        for (Row row;; done = at_) {
            if (may_be_plain) done = read_plain_rows(done, table, width);
            if (done == input_.size() || !read_row<true>(done, table, row)) break;
            table.lines = row.end_line;
            if (is_blank(table, row, width)) {
                table.features |= kUnusual;
                continue;
            }
            if (row.fault == kNone && row.end_line > row.line + 1 && is_rows_without_quotes(row, width)) row.fault = kStrayQuotes;
            table.add_row(row, width);
        }
        return done;
    }

    // The same length as `scan` gives, several times as fast: lines without a quote are passed over.
    size_t whole_rows_length() {
        FieldTable unused;
        Row row;
        for (size_t done = 0;; done = at_) {
            const size_t quote = dialect_.quote.empty() ? input_.npos : input_.find(dialect_.quote, done);
            size_t line = quote == input_.npos ? input_.size() - (input_.size() > done) : quote;
            while (line > done && !ends_line(line - 1)) --line;
            if (line == input_.size() || !read_row<false>(line, unused, row)) return line;
        }
    }

   private:
    bool is_at(size_t at, const std::string& token) const {
        return at < input_.size() && !token.empty() && input_[at] == token[0] &&
               (token.size() == 1 || input_.compare(at, token.size(), token) == 0);
    }

    bool is_line_end(size_t at) const { return input_[at] == '\n' || input_[at] == '\r'; }

    // Whether this is the last byte of a line end.
    bool ends_line(size_t at) const {
        return input_[at] == '\n' || (input_[at] == '\r' && (at + 1 == input_.size() || input_[at + 1] != '\n'));
    }

    bool has_plain_dialect() const {
        const std::string& separator = dialect_.separator;
        return separator.size() == 1 && dialect_.quote.size() <= 1 && separator != dialect_.quote && !dialect_.skip_spaces &&
               separator[0] && separator[0] != '\n' && separator[0] != '\r';
    }

    // Takes rows 64 bytes at a time, for as long as they are plain, and returns where it stopped. A plain row has
    // the full width, ends in LF or CRLF, has no other control character up to CR, and has quotes only around fields.
    size_t read_plain_rows(size_t start, FieldTable& table, size_t width) const {
        const uint8_t* const text = reinterpret_cast<const uint8_t*>(table.text().data());
        const scan::Bytes separator = scan::Bytes{} + uint8_t(dialect_.separator[0]);
        const scan::Bytes quote = scan::Bytes{} + uint8_t(dialect_.quote.c_str()[0]);
        for (;;) {
            Field *const first = table.fields.room(width + 64), *field = first;
            field->start = uint32_t(start);
            uint64_t wide = 0, in_quotes = 0;
            size_t at = start, quote_count = 0;
            for (;; at += 64) {
                uint64_t separators = scan::passing(text + at, 64, [&](scan::Bytes bytes) { return bytes == separator; });
                const uint64_t stops = scan::passing(text + at, 64, [](scan::Bytes bytes) { return bytes <= '\r'; }) & ~separators;
                const uint64_t own = (stops - 1) & ~stops;
                wide |= scan::passing(text + at, 64, [](scan::Bytes bytes) { return bytes; }) & own;
                uint64_t quotes = scan::passing(text + at, 64, [&](scan::Bytes bytes) { return bytes == quote; }) & own;
                if (quotes | in_quotes) {
                    for (; quotes; quotes &= quotes - 1, ++quote_count) in_quotes ^= quotes ^ (0 - quotes);
                    separators &= ~in_quotes;
                    in_quotes = 0 - uint64_t(quote_count & 1);
                }
                for (separators &= own; separators; separators &= separators - 1) {
                    field->end = uint32_t(at) + uint32_t(__builtin_ctzll(separators));
                    field[1].start = field->end + 1;
                    ++field;
                }
                if (MAPFOLD_RARELY(size_t(field - first) >= width)) return start;
                if (stops) {
                    at += size_t(__builtin_ctzll(stops));
                    break;
                }
            }
            field->end = uint32_t(at);
            const bool is_pair = text[at] != '\n';
            if (is_pair && (text[at] != '\r' || text[at + 1] != '\n')) return start;
            if (MAPFOLD_RARELY(size_t(field - first) + 1 != width || at == start)) return start;
            if (quote_count) {
                if (!dialect_.escape.empty() || strip_quotes(text, first, width) != quote_count) return start;
                table.features |= kQuoted;
            }
            *table.rows.room(1) = {uint32_t(table.fields.size()), uint32_t(width), uint32_t(start), uint32_t(at),
                                   table.lines, table.lines + 1, kNone, quote_count != 0, !wide};
            table.rows.commit(1);
            table.fields.commit(width);
            table.features |= is_pair ? kCrLf : kLf;
            ++table.lines;
            start = at + 1 + is_pair;
        }
    }

    // Leaves out the quotes around fields, and counts them.
    size_t strip_quotes(const uint8_t* text, Field* fields, size_t width) const {
        const uint8_t quote = uint8_t(dialect_.quote[0]);
        size_t count = 0;
        for (Field* field = fields; field < fields + width; ++field) {
            if (text[field->start] != quote || field->end - field->start < 2 || text[field->end - 1] != quote) continue;
            ++field->start;
            --field->end;
            count += 2;
        }
        return count;
    }

    // False if the row is unfinished.
    template <bool kKeepsFields>
    bool read_row(size_t start, FieldTable& table, Row& row) {
        const size_t size = input_.size();
        row = {uint32_t(table.fields.size()), 0, uint32_t(start), 0, table.lines, table.lines + 1, kNone, false, false};
        uint32_t features = 0;
        for (at_ = start;; at_ += dialect_.separator.size()) {
            while (dialect_.skip_spaces && at_ < size && input_[at_] == ' ') ++at_;
            Field field{uint32_t(at_), 0};
            if (is_at(at_, dialect_.quote)) {
                row.has_quotes = true;
                features |= kQuoted;
                field.end = read_quoted(kKeepsFields ? table.writable_text() : nullptr, row);
                if (at_ < size && !is_line_end(at_) && !is_at(at_, dialect_.separator)) {
                    row.fault = kBadQuotes;  // The next line is the likeliest start of a row.
                    while (at_ < size && !is_line_end(at_)) ++at_;
                }
            } else {
                for (;; ++at_, features |= kUnusual) {
                    size_t at = at_;
                    while (at < size && !stops_[uint8_t(input_[at])]) ++at;
                    at_ = at;
                    if (at_ == size || is_line_end(at_) || is_at(at_, dialect_.separator)) break;
                }
                field.end = uint32_t(at_);
            }
            if (kKeepsFields) table.fields.push_back(field);
            ++row.count;
            if (at_ == size || is_line_end(at_)) break;
        }
        row.end = uint32_t(at_);
        if (!is_final_ && (at_ == size || (at_ + 1 == size && input_[at_] == '\r'))) return false;
        if (at_ < size) {
            const bool is_pair = !ends_line(at_);
            features |= is_pair ? kCrLf : input_[at_] == '\n' ? kLf : kUnusual;
            at_ += 1 + is_pair;
        }
        table.features |= features;
        return true;
    }

    // From an opening quote to after its closing one. The value is written to `copy`, and its end there returned.
    uint32_t read_quoted(char* copy, Row& row) {
        const std::string &quote = dialect_.quote, &escape = dialect_.escape;
        size_t written = at_;
        for (at_ += quote.size(); at_ < input_.size();) {
            size_t length = 1;
            if (is_at(at_, quote)) {
                at_ += length = quote.size();
                if (!is_at(at_, quote)) return uint32_t(written);
            } else if (is_at(at_, escape) && (is_at(at_ + escape.size(), quote) || is_at(at_ + escape.size(), escape))) {
                at_ += escape.size();
                length = is_at(at_, quote) ? quote.size() : escape.size();
            } else if (stops_[uint8_t(input_[at_])] || !escape.empty()) {
                row.end_line += ends_line(at_);
            } else {
                while (at_ + length < input_.size() && !stops_[uint8_t(input_[at_ + length])]) ++length;
            }
            if (copy) std::memcpy(copy + written, input_.data() + at_, length);
            written += length;
            at_ += length;
        }
        row.end_line -= ends_line(at_ - 1);
        row.fault = kBadQuotes;
        return uint32_t(written);
    }

    // An empty line, or one that has only white space and separators and is too short for a row.
    static bool is_blank(const FieldTable& table, const Row& row, size_t width) {
        if (row.start == row.end) return true;
        if (row.has_quotes || row.count >= width) return false;
        for (size_t place = 0; place < row.count; ++place) {
            if (table.field(row, place).find_first_not_of(" \t") != std::string_view::npos) return false;
        }
        return true;
    }

    // Whether each of the row's lines would be a full row if quotes were ordinary characters.
    bool is_rows_without_quotes(const Row& row, size_t width) const {
        size_t count = 1;
        for (size_t at = row.start; at < row.end; ++at) {
            count += is_at(at, dialect_.separator);
            if (!ends_line(at)) continue;
            if (count != width) return false;
            count = 1;
        }
        return width > 1 && count == width;
    }

    const std::string_view input_;
    const Dialect& dialect_;
    const bool is_final_;
    bool stops_[256] = {};
    size_t at_ = 0;
};

// A column as Arrow holds text: `offsets` has room for one more than the rows, and `data` for `column_size`.
inline size_t column_size(const FieldTable& table, size_t place, size_t start, size_t stop) {
    size_t size = 0;
    for (size_t at = start; at < stop; ++at) size += table.field(table.rows[at], place).size();
    return size;
}

inline void copy_column(const FieldTable& table, size_t place, size_t start, size_t stop, char* offsets, char* data) {
    int32_t end = 0;
    for (size_t at = start;; ++at, offsets += sizeof end) {
        std::memcpy(offsets, &end, sizeof end);
        if (at == stop) return;
        const std::string_view value = table.field(table.rows[at], place);
        end = int32_t(std::copy(value.begin(), value.end(), data + end) - data);
    }
}

}  // namespace mapfold::csv
