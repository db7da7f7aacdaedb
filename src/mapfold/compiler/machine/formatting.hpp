// str(), f-strings, format() and `%`, for text, numbers and times.
#pragma once

#include "containers.hpp"
#include "times.hpp"

namespace mapfold::vm {

// Text that is being put together. There is one at a time, since nothing here calls Python code.
class TextBuilder {
   public:
    TextBuilder(Heap& heap, Instruction& step) : heap_(heap), step_(step), out_(shared_buffer()) {}

    Value finish(bool has_succeeded) {
        if (!has_succeeded || out_.size >= kLongest) return {};
        const Value made = heap_.copy(Kind::kText, {out_.data, out_.size}, false);
        return text(made.span(), scan::is_ascii(made.span()));
    }

    void append(Span span) { out_.append(span.data, span.size); }

    // As str(). A datetime has `separator` between its halves.
    bool append_plain(Value value, char separator = ' ') {
        times::Fields time;
        if (value.is(Kind::kInt)) {
            lines::append_integer(out_, value.integer());
        } else if (value.is(Kind::kFloat)) {
            lines::append_float(out_, value.real());
        } else if (value.is(Kind::kBool) || value.is(Kind::kNone)) {
            const std::string_view word = value.is(Kind::kNone) ? "None" : value.bits ? "True" : "False";
            out_.append(word.data(), word.size());
        } else if (bool is_date; read_fields(value, time, is_date)) {
            times::append_iso(time, is_date, separator, out_);
        } else if ((value = heap_.string(value)).is(Kind::kText)) {
            append(value.span());
        } else {
            return false;
        }
        return true;
    }

    bool append_time(Value value, Span format) {
        times::Fields time;
        bool is_date;
        return read_fields(value, time, is_date) && is_in_c_locale(heap_, step_) && times::format(format, time, out_);
    }

    // As format().
    bool append_formatted(Value value, Span spec) {
        if (!spec.size) return append_plain(value);
        if (!(value = heap_.viewed(value)).is(Kind::kText) && !value.is_either(Kind::kInt)) return append_time(value, spec);
        Cursor cursor{spec.data, spec.data + spec.size};
        Layout layout;
        const auto is_alignment = [](uint8_t byte) { return byte == '<' || byte == '>' || byte == '^'; };
        const bool has_fill = spec.size > 1 && spec.data[0] < 0x80 && is_alignment(spec.data[1]);
        if (has_fill) layout.fill = *cursor.at++;
        if (is_alignment(cursor.peek())) layout.alignment = *cursor.at++;
        layout.shows_plus = cursor.take('+');
        if (cursor.take('0')) {
            if (layout.alignment || value.is(Kind::kText)) return false;
            layout.fill = '0', layout.alignment = '=';
        }
        layout.width = cursor.number();
        layout.has_commas = cursor.take(',');
        if (cursor.take('.') && (layout.precision = cursor.number()) < 0) return false;
        layout.type = cursor.at < cursor.end && *cursor.at ? *cursor.at++ : 0;
        if (!layout.alignment) layout.alignment = value.is(Kind::kText) ? '<' : '>';
        return cursor.at == cursor.end && append_laid_out(value, layout);
    }

    // As `pattern % arguments`.
    bool append_interpolated(Span pattern, Value arguments) {
        const Items items(arguments);
        const size_t count = items.kind == Kind::kTuple ? items.size : 1;
        size_t used = 0;
        for (Cursor cursor{pattern.data, pattern.data + pattern.size}; cursor.at < cursor.end;) {
            if (!cursor.take('%') || cursor.peek() == '%') {
                out_.push(*cursor.at++);
                continue;
            }
            Layout layout;
            layout.alignment = cursor.take('-') ? '<' : cursor.take('0') ? '=' : '>';
            if (cursor.peek() == '0') return false;
            layout.fill = layout.alignment == '=' ? '0' : ' ';
            layout.width = cursor.number();
            if (cursor.take('.') && (layout.precision = cursor.number()) < 0) return false;
            if (used == count || cursor.at == cursor.end) return false;
            const Value value = items.kind == Kind::kTuple ? items.at(heap_, used) : arguments;
            ++used;
            layout.type = *cursor.at == 'i' ? 'd' : *cursor.at;
            ++cursor.at;
            const size_t start = out_.size;
            if (layout.type == 's' && layout.precision < 0 && layout.alignment != '=' && append_plain(value)) {
                pad(start, layout);
            } else if (!(layout.type == 'd' || layout.type == 'f' || layout.type == 'x') || !append_laid_out(value, layout)) {
                return false;
            }
        }
        return used == count;
    }

    // As str.format, with fields that are all numbered or all bare.
    bool append_template(Span pattern, Value* const* arguments, size_t count) {
        int bare = 0, numbered = 0;
        for (Cursor cursor{pattern.data, pattern.data + pattern.size}; cursor.at < cursor.end;) {
            const uint8_t byte = *cursor.at++;
            if ((byte != '{' && byte != '}') || cursor.take(byte)) {
                out_.push(byte);
                continue;
            }
            int index = cursor.number();
            index < 0 ? index = bare++ : ++numbered;
            if (byte == '}' || (bare && numbered) || size_t(index) >= count || !(cursor.take(':') || cursor.peek() == '}')) return false;
            const uint8_t* spec = cursor.at;
            while (cursor.at < cursor.end && *cursor.at != '}' && *cursor.at != '{') ++cursor.at;
            if (!cursor.take('}') || !append_formatted(*arguments[index], {spec, size_t(cursor.at - 1 - spec)})) return false;
        }
        return true;
    }

   private:
    struct Cursor {
        const uint8_t *at, *end;
        uint8_t peek() const { return at < end ? *at : 0; }
        bool take(uint8_t byte) { return at < end && *at == byte && ++at; }
        // Up to three digits, or -1.
        int number() {
            int found = -1;
            for (int digits = 0; digits < 3 && uint8_t(peek() - '0') < 10; ++digits) found = std::max(found, 0) * 10 + (*at++ - '0');
            return found;
        }
    };
    struct Layout {
        uint8_t fill = ' ', alignment = 0, type = 0;
        bool shows_plus = false, has_commas = false;
        int width = -1, precision = -1;
    };

    bool append_laid_out(Value value, const Layout& layout) {
        const size_t start = out_.size;
        if (value.is(Kind::kText)) {
            if ((layout.type && layout.type != 's') || layout.shows_plus || layout.has_commas) return false;
            append({value.data(), layout.precision < 0 ? value.size() : skip_characters(value.span(), 0, size_t(layout.precision))});
            return pad(start, layout), true;
        }
        if (!value.is_either(Kind::kInt) || !(std::fabs(value.as_real()) < 1e300)) return false;
        if (layout.shows_plus && !std::signbit(value.as_real())) out_.push('+');
        if (layout.type == 'f' || layout.type == '%') {
            lines::append_float(out_, value.as_real() * (layout.type == '%' ? 100 : 1), 'f', layout.precision < 0 ? 6 : layout.precision);
            if (layout.type == '%') out_.push('%');
        } else if (value.is(Kind::kInt) && layout.precision < 0 && (!layout.type || layout.type == 'd' || (layout.type == 'x' && !layout.has_commas))) {
            char* to = reinterpret_cast<char*>(out_.room(24));
            out_.size += size_t(std::to_chars(to, to + 24, value.integer(), layout.type == 'x' ? 16 : 10).ptr - to);
        } else {
            return false;
        }
        if (layout.has_commas) {
            if (layout.alignment == '=') return false;
            size_t first = start + is_sign(out_.data[start]), end = first;
            while (end < out_.size && uint8_t(out_.data[end] - '0') < 10) ++end;
            while (end - first > 3) insert(end -= 3, 1, ',');
        }
        return pad(start, layout), true;
    }

    static bool is_sign(uint8_t byte) { return byte == '-' || byte == '+'; }

    void insert(size_t at, size_t count, uint8_t byte) {
        out_.room(count);
        std::memmove(out_.data + at + count, out_.data + at, out_.size - at);
        std::memset(out_.data + at, byte, count);
        out_.size += count;
    }

    void pad(size_t start, const Layout& layout) {
        int missing = layout.width;
        for (size_t at = start; at < out_.size && missing > 0; ++at) missing -= !is_continuation(out_.data[at]);
        if (missing <= 0) return;
        const int before = layout.alignment == '<' ? 0 : layout.alignment == '^' ? missing / 2 : missing;
        insert(start + (layout.alignment == '=' && is_sign(out_.data[start])), size_t(before), layout.fill);
        insert(out_.size, size_t(missing - before), layout.fill);
    }

    Heap& heap_;
    Instruction& step_;
    Buffer& out_;
};

inline Value format_uncommon(Heap& heap, Instruction& step) {
    const Value spec = *step.b ? heap.string(*step.b) : text({}, true);
    if (!spec.is(Kind::kText)) return {};
    if (!spec.size() && type_of(*step.a) == &PyUnicode_Type) return *step.a;
    TextBuilder builder(heap, step);
    return builder.finish(builder.append_formatted(*step.a, spec.span()));
}

// format(a, b); or without `b`, str(a), which is the same for all that this knows.
MAPFOLD_INLINE Value call_format(Heap& heap, Instruction& step) {
    if (*step.b || !(step.a->is(Kind::kText) || step.a->is(Kind::kInt))) return format_uncommon(heap, step);
    if (step.a->is(Kind::kText)) return {step.a->head, step.a->bits};
    uint8_t* start = heap.room(24);
    return finish(heap, Kind::kText, start, lines::put_integer(start, step.a->integer()), true);
}

// The pieces of an f-string.
MAPFOLD_INLINE Value join_operands(Heap& heap, Instruction& step) {
    size_t size = 0;
    uint64_t flags = kAscii;
    for (const Value* piece : step.operands) {
        if (MAPFOLD_RARELY(!piece->is(Kind::kText))) {
            const Value pieces = make_sequence<Kind::kTuple>(heap, step);
            if (pieces.is(Kind::kObject)) return Py_DECREF(pieces.object()), Value{};
            return call_join(heap, text({reinterpret_cast<const uint8_t*>(pieces.bits), 0}, true), pieces);
        }
        size += piece->size();
        flags &= piece->head;
    }
    if (size >= kLongest) return {};
    uint8_t *start = heap.room(size), *to = start;
    for (const Value* piece : step.operands) to = put(to, *piece);
    return finish(heap, Kind::kText, start, to, flags);
}

inline Value interpolate(Heap& heap, Value pattern, Value arguments) {
    if (type_of(pattern) != &PyUnicode_Type) {
        return type_of(pattern) == &PyBytes_Type ? Value{} : on_inert_objects(heap, PyNumber_Remainder, pattern, arguments);
    }
    if (!(pattern = heap.string(pattern))) return {};
    static Instruction unused;  // `%` writes no time in a format of its own.
    TextBuilder builder(heap, unused);
    return builder.finish(builder.append_interpolated(pattern.span(), arguments));
}

// The first operand is the template.
inline Value call_str_format(Heap& heap, Instruction& step) {
    const Value pattern = heap.string(*step.operands[0]);
    if (!pattern.is(Kind::kText)) return {};
    TextBuilder builder(heap, step);
    return builder.finish(builder.append_template(pattern.span(), step.operands.data() + 1, step.operands.size() - 1));
}

inline Value call_strftime(Heap& heap, Instruction& step) {
    const Value format = heap.string(*step.b);
    TextBuilder builder(heap, step);
    return builder.finish(format.is(Kind::kText) && builder.append_time(*step.a, format.span()));
}

inline Value call_isoformat(Heap& heap, Instruction& step) {
    TextBuilder builder(heap, step);
    return builder.finish(step.a->is(Kind::kObject) && PyDate_Check(step.a->object()) && builder.append_plain(*step.a, 'T'));
}

}  // namespace mapfold::vm
