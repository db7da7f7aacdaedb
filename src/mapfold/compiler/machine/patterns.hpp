// The functions of `re`, the methods of its patterns, and their matches.
//
// In each instruction `a` is the pattern. If `number` is set, it is a function of the module, where `a` may be text
// and the one operand holds the flags.
#pragma once

#include <map>

#include "../regex/matcher.hpp"
#include "containers.hpp"

namespace mapfold::vm {

struct Pattern {
    Reference given, compiled, group_numbers;
    std::unique_ptr<regex::Matcher> matcher;  // Null if the pattern is left to `re`.
    std::vector<int32_t> spans;
    int uses = 0;
};

// By the object that was given, and its flags. Entries last as long as the process, since matches point to them.
inline Pattern* pattern_for(PyObject* given, long flags) {
    constexpr size_t kMostPatterns = 1024;
    static auto& patterns = *new std::map<std::pair<PyObject*, long>, Pattern>;
    if (patterns.size() == kMostPatterns && !patterns.count({given, flags})) return nullptr;
    Pattern& pattern = patterns[{given, flags}];
    // `re` sees text first, so that it is what reports an error or a warning.
    if (pattern.uses < 2 && (pattern.uses += PyUnicode_CheckExact(given) ? 1 : 2) >= 2) {
        const Owned parts(PyObject_CallFunction(known.compile_pattern, "Ol", given, flags));
        if (parts.get() != Py_None) {
            pattern.compiled.reset(PyTuple_GET_ITEM(parts.get(), 0));
            pattern.group_numbers.reset(PyTuple_GET_ITEM(parts.get(), 1));
            pattern.matcher = std::make_unique<regex::Matcher>(bytes_span(PyTuple_GET_ITEM(parts.get(), 2)));
            pattern.spans.resize(2 * pattern.matcher->groups() + 2);
        }
    }
    pattern.given.reset(given);
    return pattern.matcher ? &pattern : nullptr;
}

struct LatestPattern : Cache {
    Pattern* pattern = nullptr;
    long flags = 0;
};

// A search of one text, from match to match.
struct Search {
    Pattern* pattern = nullptr;  // Null if it is declined.
    Value subject;
    uint32_t count = 0;

    MAPFOLD_INLINE Search(Heap& heap, Instruction& step, Value text) : subject(heap.string(text)) {
        const Value given = *step.a, given_flags = step.operands.empty() ? integer(0) : *step.operands[0];
        PyObject* object = given.is(Kind::kObject) ? given.object() : given.is(Kind::kText) && given.head & kWhole ? given.whole() : nullptr;
        if (!object || !subject.is(Kind::kText)) return;
        long flags = long(given_flags.bits);
        if (!given_flags.is(Kind::kInt)) {
            if (!given_flags.is(Kind::kObject) || !PyLong_Check(given_flags.object())) return;
            if (int64_t number; !read_integer(given_flags.object(), number) || (flags = long(number)) < 0) return;
        }
        LatestPattern& latest = step.cache_as<LatestPattern>();
        if (MAPFOLD_RARELY(!latest.pattern || latest.pattern->given.get() != object || latest.flags != flags)) {
            const bool is_pattern = Py_IS_TYPE(object, reinterpret_cast<PyTypeObject*>(known.pattern));
            if (!is_pattern && !(step.number && PyUnicode_CheckExact(object))) return;
            latest.pattern = pattern_for(object, latest.flags = flags);
        }
        pattern = latest.pattern;
    }

    MAPFOLD_INLINE int32_t* spans() const { return pattern->spans.data(); }
    MAPFOLD_INLINE size_t groups() const { return pattern->matcher->groups(); }

    MAPFOLD_INLINE regex::Outcome next(regex::Mode mode = regex::kSearch) {
        const bool is_first = !count++;
        return pattern->matcher->run(mode, subject.span(), subject.head & kAscii, is_first ? 0 : size_t(spans()[1]),
                                     !is_first && spans()[0] == spans()[1], spans());
    }

    MAPFOLD_INLINE Value group(size_t number, Value otherwise) const {
        const int32_t* span = spans() + 2 * number;
        return span[0] < 0 ? otherwise : subject.part(size_t(span[0]), size_t(span[1] - span[0]));
    }

    // `mode` tells `rematch` how to find it again: a regex::Mode, or 2 plus its count among those of finditer.
    MAPFOLD_INLINE Value match(Heap& heap, uint32_t mode) const {
        Match* made = heap.allocate<Match>(1, pattern->spans.size() * sizeof(int32_t));
        *made = {nullptr, pattern->compiled.get(), pattern->group_numbers.get(), subject, mode, uint32_t(groups())};
        std::copy(pattern->spans.begin(), pattern->spans.end(), made->spans());
        return pointer(Kind::kMatch, made);
    }
};

template <regex::Mode kMode>
inline Value match_once(Heap& heap, Instruction& step) {
    Search search(heap, step, *step.b);
    const regex::Outcome outcome = search.pattern ? search.next(kMode) : regex::kDeclined;
    return outcome == regex::kFound ? search.match(heap, kMode) : outcome == regex::kMissing ? none() : Value{};
}

// A list of what `take` makes of each match.
template <typename Take>
MAPFOLD_INLINE Value list_matches(Heap& heap, Search& search, Take take) {
    const Value made = heap.sequence(Kind::kList, 0, 8);
    regex::Outcome outcome;
    while ((outcome = search.next()) == regex::kFound) take(made.sequence());
    return outcome == regex::kMissing ? made : Value{};
}

inline Value call_findall(Heap& heap, Instruction& step) {
    Search search(heap, step, *step.b);
    if (!search.pattern) return {};
    const Value subject = search.subject, empty = subject.part(0, 0);
    if (!search.groups()) {
        const Value made = heap.sequence(Kind::kList, 0, std::min<size_t>(subject.size() / 4 + 2, 1024));
        const auto add = [&](Span found) { heap.push(made.sequence(), subject.part(size_t(found.data - subject.data()), found.size)); };
        return search.pattern->matcher->each_match(subject.span(), subject.head & kAscii, add) ? made : Value{};
    }
    return list_matches(heap, search, [&](Sequence& list) {
        if (search.groups() == 1) return heap.push(list, search.group(1, empty));
        const Value parts = heap.sequence(Kind::kTuple, search.groups(), search.groups());
        for (size_t i = 0; i < search.groups(); ++i) parts.sequence().items[i] = search.group(i + 1, empty);
        heap.push(list, parts);
    });
}

// A list, for a loop that takes it at once.
inline Value call_finditer(Heap& heap, Instruction& step) {
    constexpr size_t kLongestListed = 64 << 10;
    Search search(heap, step, *step.b);
    if (!search.pattern || search.subject.size() > kLongestListed) return {};
    return list_matches(heap, search, [&](Sequence& list) { heap.push(list, search.match(heap, 2 + search.count)); });
}

inline Value call_pattern_split(Heap& heap, Instruction& step) {
    Search search(heap, step, *step.b);
    size_t done = 0;
    const Value made = !search.pattern ? Value{} : list_matches(heap, search, [&](Sequence& list) {
        heap.push(list, search.subject.part(done, size_t(search.spans()[0]) - done));
        for (size_t i = 1; i <= search.groups(); ++i) heap.push(list, search.group(i, none()));
        done = size_t(search.spans()[1]);
    });
    if (made) heap.push(made.sequence(), search.subject.part(done, search.subject.size() - done));
    return made;
}

// Strings and patterns both have a method of this name.
MAPFOLD_INLINE Value call_any_split(Heap& heap, Instruction& step) {
    const bool is_pattern = step.a->is(Kind::kObject) && !*step.c && Py_IS_TYPE(step.a->object(), reinterpret_cast<PyTypeObject*>(known.pattern));
    return is_pattern ? call_pattern_split(heap, step) : call_split(heap, *step.a, *step.b, *step.c);
}

// For a replacement that is plain text.
inline Value call_sub(Heap& heap, Instruction& step) {
    const Value replacement = heap.string(*step.b);
    if (!replacement.is(Kind::kText) || scan::find_byte(replacement.span(), 0, '\\') < replacement.size()) return {};
    Search search(heap, step, *step.c);
    size_t done = 0;
    const Value kept = !search.pattern ? Value{} : list_matches(heap, search, [&](Sequence& list) {
        heap.push(list, search.subject.part(done, size_t(search.spans()[0]) - done));
        done = size_t(search.spans()[1]);
    });
    if (!kept || !kept.sequence().size) return kept ? *step.c : Value{};
    heap.push(kept.sequence(), search.subject.part(done, search.subject.size() - done));
    return call_join(heap, replacement, kept);
}

// The group's two offsets, or null. It is group 0 if it is absent.
inline const int32_t* span_of(Heap& heap, Value value, Value group) {
    if (!value.is(Kind::kMatch)) return nullptr;
    Match& match = value.match();
    if (type_of(group) == &PyUnicode_Type) {
        PyObject* number = PyDict_GetItem(match.group_numbers, Owned(box(heap, group)).get());
        return number ? match.spans() + 2 * PyLong_AsLong(number) : nullptr;
    }
    return (!group || group.is(Kind::kInt)) && (!group || group.bits <= match.groups) ? match.spans() + 2 * (group ? group.bits : 0) : nullptr;
}

MAPFOLD_INLINE Value text_at(const Match& match, const int32_t* span) {
    return span[0] < 0 ? none() : match.subject.part(size_t(span[0]), size_t(span[1] - span[0]));
}

inline Value group_of(Heap& heap, Value match, Value group) {
    const int32_t* span = span_of(heap, match, group);
    return span ? text_at(match.match(), span) : Value{};
}

// The first operand is the match.
inline Value call_group(Heap& heap, Instruction& step) {
    const size_t count = step.operands.size() - 1;
    if (count < 2) return group_of(heap, *step.operands[0], count ? *step.operands[1] : Value{});
    const Value made = heap.sequence(Kind::kTuple, count, count);
    for (size_t i = 0; i < count; ++i) {
        if (!(made.sequence().items[i] = group_of(heap, *step.operands[0], *step.operands[i + 1]))) return {};
    }
    return made;
}

inline Value call_groups(Heap& heap, Value value) {
    if (!value.is(Kind::kMatch)) return {};
    Match& match = value.match();
    const Value made = heap.sequence(Kind::kTuple, match.groups, match.groups);
    for (size_t i = 0; i < match.groups; ++i) made.sequence().items[i] = text_at(match, match.spans() + 2 * i + 2);
    return made;
}

inline Value call_groupdict(Heap& heap, Value value) {
    if (!value.is(Kind::kMatch)) return {};
    Match& match = value.match();
    const Value made = heap.table(Kind::kDict, size_t(PyDict_GET_SIZE(match.group_numbers)));
    PyObject *name, *number;
    for (Py_ssize_t position = 0; PyDict_Next(match.group_numbers, &position, &name, &number);) {
        // The pattern's entry keeps the names alive.
        insert(heap, made.table(), nullptr, heap.string(Heap::unbox_lasting(name)), text_at(match, match.spans() + 2 * PyLong_AsLong(number)));
    }
    return made;
}

template <int kEdge>
inline Value edge_of(Heap& heap, Value match, Value group) {
    const int32_t* span = span_of(heap, match, group);
    if (!span || !has_cheap_positions(match.match().subject)) return {};
    return integer(span[kEdge] < 0 ? -1 : int64_t(length_of(match.match().subject.part(0, size_t(span[kEdge])))));
}

inline Value call_span(Heap& heap, Value match, Value group) {
    const Value start = edge_of<0>(heap, match, group);
    return start ? heap.tuple(start, edge_of<1>(heap, match, group)) : Value{};
}

}  // namespace mapfold::vm
