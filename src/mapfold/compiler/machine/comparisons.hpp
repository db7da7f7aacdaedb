// Truth, identity, equality, order and sorting.
#pragma once

#include "numbers.hpp"

namespace mapfold::vm {

inline Value truth_of_uncommon(Value a) {
    if (PyObject* object = object_in(a); object || a.is(Kind::kInstance)) {
        const PyTypeObject* type = object ? Py_TYPE(object) : a.table().type;
        if (object && (is_inert(object) || Items(a) || dict_in(a) || PyAnySet_CheckExact(object))) return boolean(PyObject_IsTrue(object));
        const bool has_say = (type->tp_as_number && type->tp_as_number->nb_bool) ||
                             (type->tp_as_mapping && type->tp_as_mapping->mp_length) ||
                             (type->tp_as_sequence && type->tp_as_sequence->sq_length);
        // A filter refuses a generator or a coroutine, so its fallback must see those.
        const bool is_lazy = type->tp_as_async && !(type->tp_flags & Py_TPFLAGS_HEAPTYPE);
        return has_say || is_lazy ? Value{} : boolean(true);
    }
    if (a.is_sequence() || a.is_table()) return boolean(a.sequence().size);
    return boolean(a.is(Kind::kFloat) ? a.real() != 0 : a.bits);
}

MAPFOLD_INLINE Value truth(Heap&, Value a) {
    if (a.kind() <= Kind::kInt) return boolean(a.bits);
    return a.is_string() ? boolean(a.size()) : truth_of_uncommon(a);
}

MAPFOLD_INLINE Value opposite(Value truth) { return {truth.head, truth.bits ^ 1}; }
MAPFOLD_INLINE Value logical_not(Heap& heap, Value a) { return opposite(truth(heap, a)); }

// Equal numbers count as one object, as do strings of one character, and views of the same bytes.
inline bool are_one_uncommon(Value a, Value b) {
    if (a.is_string() && a.kind() == b.kind()) return a.size() == b.size() && (a.bits == b.bits || (a.size() < 2 && same_bytes(a, b)));
    const auto identity = [](Value value) -> const void* {
        if (value.is_string()) return value.head & kWhole ? value.whole() : nullptr;
        if (value.is(Kind::kMatch) && value.match().box) return value.match().box;
        return value.is_container() && value.sequence().box ? value.sequence().box : value.object();
    };
    if (a.is_number() || b.is_number()) return a.kind() == b.kind() && a.bits == b.bits;
    if (a.is(Kind::kDecimal) || b.is(Kind::kDecimal)) return a.head == b.head && a.bits == b.bits;
    const auto is_empty_tuple = [](Value value) { return type_of(value) == &PyTuple_Type && !Items(value).size; };
    return (identity(a) && identity(a) == identity(b)) || (is_empty_tuple(a) && is_empty_tuple(b));
}

MAPFOLD_INLINE Value identical(Heap&, Value a, Value b) {
    if (b.kind() <= Kind::kBool || a.kind() <= Kind::kBool) return boolean(a.kind() == b.kind() && a.bits == b.bits);
    return boolean(a.is(Kind::kObject) && b.is(Kind::kObject) ? a.bits == b.bits : are_one_uncommon(a, b));
}

MAPFOLD_INLINE Value is_unbound(Heap&, Value a) { return boolean(!a); }

constexpr int kDeepestComparison = 16;

// CPython's own comparison, where it runs no Python code.
inline Value compare_objects(Heap& heap, Value a, Value b, int operation) {
    const auto is_fit = [](Value value) {
        if (!value.is(Kind::kObject)) return value.kind() <= Kind::kText;
        return (is_inert(value.object()) && !PyBytes_CheckExact(value.object())) ||
               Py_TYPE(value.object())->tp_richcompare == PyBaseObject_Type.tp_richcompare;
    };
    if (!is_fit(a) || !is_fit(b)) return {};
    return adopt_or_decline(heap, PyObject_RichCompare(Owned(box(heap, a)).get(), Owned(box(heap, b)).get(), operation));
}

inline Value equal_uncommon(Heap& heap, Value a, Value b, int depth);

MAPFOLD_INLINE Value equal_within(Heap& heap, Value a, Value b, int depth) {
    if (a.is_string() && a.kind() == b.kind()) return boolean(same_bytes(a, b));
    return are_integers(a, b) ? boolean(a.bits == b.bits) : equal_uncommon(heap, a, b, depth);
}

// As containers compare their members: an object equals itself, unasked.
MAPFOLD_INLINE Value equal_members(Heap& heap, Value a, Value b, int depth = 0) {
    return a.bits == b.bits && a.kind() >= Kind::kTuple && a.kind() == b.kind() && !a.is(Kind::kDecimal)
               ? boolean(true) : equal_within(heap, a, b, depth);
}

inline Value equal_uncommon(Heap& heap, Value a, Value b, int depth) {
    if (are_numbers(a, b)) return is_exact_as_real(a) && is_exact_as_real(b) ? boolean(a.as_real() == b.as_real()) : Value{};
    a = heap.viewed(a);
    b = heap.viewed(b);
    if (a.is_string() && b.is_string()) return a.kind() == b.kind() ? boolean(same_bytes(a, b)) : Value{};  // It may warn.
    const Items left(a), right(b);
    if (left && right) {
        if (depth == kDeepestComparison) return {};
        if (left.kind != right.kind || (left.kind == Kind::kList && left.size != right.size)) return boolean(false);
        for (size_t i = 0; i < std::min(left.size, right.size); ++i) {
            if (const Value same = equal_members(heap, left.at(heap, i), right.at(heap, i), depth + 1); !same || !same.bits) return same;
        }
        return boolean(left.size == right.size);
    }
    if (a.is(Kind::kInstance) || b.is(Kind::kInstance)) return {};
    if ((a.is(Kind::kObject) && !left) || (b.is(Kind::kObject) && !right)) return compare_objects(heap, a, b, Py_EQ);
    if (a.is(Kind::kNone) || b.is(Kind::kNone)) return boolean(a.kind() == b.kind());
    const bool may_warn = a.is(Kind::kBytes) || b.is(Kind::kBytes);
    return a.kind() < Kind::kDict && b.kind() < Kind::kDict && !may_warn ? boolean(false) : Value{};
}

MAPFOLD_INLINE Value equal(Heap& heap, Value a, Value b) { return equal_within(heap, a, b, 0); }

MAPFOLD_INLINE Value unequal(Heap& heap, Value a, Value b) { return opposite(equal(heap, a, b)); }

// Negative, zero or positive; or kUnordered where only Python can say.
constexpr int kUnordered = 2;

inline int order_uncommon(Heap& heap, Value a, Value b, int depth);

MAPFOLD_INLINE int order(Heap& heap, Value a, Value b, int depth = 0) {
    if (are_integers(a, b)) return (a.integer() > b.integer()) - (a.integer() < b.integer());
    if (a.is(Kind::kFloat) && b.is(Kind::kFloat)) return (a.real() > b.real()) - (a.real() < b.real());
    return order_uncommon(heap, a, b, depth);
}

inline int order_uncommon(Heap& heap, Value a, Value b, int depth) {
    if (are_numbers(a, b)) return is_exact_as_real(a) && is_exact_as_real(b) ? order(heap, real(a.as_real()), real(b.as_real())) : kUnordered;
    a = heap.viewed(a);
    b = heap.viewed(b);
    if (a.is_string() && a.kind() == b.kind()) {
        const uint64_t left = __builtin_bswap64(load_first(a.data(), a.size())), right = __builtin_bswap64(load_first(b.data(), b.size()));
        if (left != right) return left < right ? -1 : 1;
        const int found = compare_bytes(a.data(), a.size(), b.data(), b.size());
        return (found > 0) - (found < 0);
    }
    const Items left(a), right(b);
    if (left && left.kind == right.kind && depth < kDeepestComparison) {
        for (size_t i = 0; i < std::min(left.size, right.size); ++i) {
            const Value x = left.at(heap, i), y = right.at(heap, i);
            if (x.is(Kind::kNone) && y.is(Kind::kNone)) continue;
            if (const int found = order(heap, x, y, depth + 1)) return found;
        }
        return (left.size > right.size) - (left.size < right.size);
    }
    const auto is_nan = [](Value value) { return value.is(Kind::kObject) && PyFloat_CheckExact(value.object()); };
    if (is_nan(a) || is_nan(b) || (!a.is(Kind::kObject) && !b.is(Kind::kObject))) return kUnordered;
    const Value less = compare_objects(heap, a, b, Py_LT);
    return !less ? kUnordered : less.bits ? -1 : int(compare_objects(heap, a, b, Py_GT).bits);
}

MAPFOLD_INLINE Value less(Heap& heap, Value a, Value b) {
    if (are_integers(a, b)) return boolean(a.integer() < b.integer());
    const int found = order(heap, a, b);
    return found == kUnordered ? Value{} : boolean(found < 0);
}
MAPFOLD_INLINE Value greater(Heap& heap, Value a, Value b) { return less(heap, b, a); }
MAPFOLD_INLINE Value at_least(Heap& heap, Value a, Value b) { return opposite(less(heap, a, b)); }
MAPFOLD_INLINE Value at_most(Heap& heap, Value a, Value b) { return opposite(less(heap, b, a)); }

template <bool kIsMax>
MAPFOLD_INLINE Value extreme(Heap& heap, Value a, Value b, Value c) {
    for (const Value rival : {b, c}) {
        if (!rival) break;
        const Value wins = kIsMax ? less(heap, a, rival) : less(heap, rival, a);
        if (!wins) return {};
        a = wins.bits ? rival : a;
    }
    return a;
}

// Puts `items` in the order of `keys`, which may be the same, stably. False, with nothing changed, if it cannot.
//
// If every comparison that it makes has an answer, then all the keys are comparable, and CPython agrees.
class Sorting {
   public:
    static bool sort(Heap& heap, Value* items, const Value* keys, size_t count, bool reverse) {
        if (count < 2) return true;
        Entry* entries = heap.allocate<Entry>(2 * count);
        Sorting sorting{heap, keys, count, reverse};
        sorting.rank(entries, count);
        if (!sorting.merge_sort(entries, entries + count, count)) return false;
        Value* sorted = reinterpret_cast<Value*>(entries + count);
        for (size_t i = 0; i < count; ++i) sorted[i] = items[entries[i].place];
        std::copy_n(sorted, count, items);
        return true;
    }

   private:
    struct Entry {
        uint64_t rank, place;  // Different ranks settle the order.
    };
    static_assert(sizeof(Entry) == sizeof(Value));
    static constexpr size_t kInsertionLimit = 16, kLeastGarbage = 256 << 10;

    Sorting(Heap& heap, const Value* keys, size_t count, bool reverse)
        : heap_(heap), keys_(keys), reverse_(reverse), most_used_(heap.used() + kLeastGarbage + count * sizeof(Value)) {}

    // Ranks by the keys, or by the first members of tuples, if those are all of one simple kind.
    void rank(Entry* entries, size_t count) const {
        const bool in_tuples = keys_[0].is(Kind::kTuple);
        const auto leader = [&](Value key) {
            return !in_tuples ? key : key.is(Kind::kTuple) && key.sequence().size ? key.sequence().items[0] : Value{};
        };
        const Kind kind = leader(keys_[0]).kind();
        bool is_uniform = kind >= Kind::kInt && kind <= Kind::kBytes;
        for (size_t i = 0; i < count && is_uniform; ++i) {
            const Value key = leader(keys_[i]);
            if (!(is_uniform = key.is(kind))) break;
            uint64_t rank = key.bits ^ uint64_t(1) << 63;
            if (kind == Kind::kFloat) rank = key.real() < 0 ? ~key.bits : key.bits | uint64_t(1) << 63;
            if (key.is_string()) rank = __builtin_bswap64(load_first(key.data(), key.size()));
            entries[i] = {reverse_ ? ~rank : rank, i};
        }
        for (size_t i = 0; i < count && !is_uniform; ++i) entries[i] = {0, i};
    }

    MAPFOLD_INLINE bool precedes(Entry a, Entry b) {
        if (a.rank != b.rank) return a.rank < b.rank;
        const int found = has_failed_ ? kUnordered : order(heap_, keys_[a.place], keys_[b.place]);
        // Comparing objects leaves views and pins behind, and nothing is collected during a sort.
        has_failed_ = found == kUnordered || heap_.used() > most_used_;
        return found == (reverse_ ? 1 : -1);
    }

    bool merge_sort(Entry* entries, Entry* spare, size_t count) {
        if (count <= kInsertionLimit) {
            for (size_t i = 1; i < count; ++i) {
                const Entry moving = entries[i];
                size_t to = i;
                for (; to && precedes(moving, entries[to - 1]); --to) entries[to] = entries[to - 1];
                entries[to] = moving;
            }
            return !has_failed_;
        }
        const size_t half = count / 2;
        if (!merge_sort(entries, spare, half) || !merge_sort(entries + half, spare, count - half)) return false;
        if (!precedes(entries[half], entries[half - 1])) return !has_failed_;
        const Entry *left = spare, *left_end = std::copy_n(entries, half, spare), *right = entries + half;
        for (Entry *to = entries, *end = entries + count; left < left_end;) {
            const bool takes_right = right < end && precedes(*right, *left);
            *to++ = *(takes_right ? right : left);
            right += takes_right;
            left += !takes_right;
        }
        return !has_failed_;
    }

    Heap& heap_;
    const Value* keys_;
    const bool reverse_;
    const size_t most_used_;
    bool has_failed_ = false;
};

}  // namespace mapfold::vm
