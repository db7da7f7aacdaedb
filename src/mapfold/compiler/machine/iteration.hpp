// Loops. An iterator is three registers in a row: what is walked, a cursor, and a stride.
//
// What is walked may be a sequence, a string or a dictionary, boxed or not; the end of a range; one of the kernel's
// own iterators, which lends its items; or any other Python iterator.
#pragma once

#include "containers.hpp"

namespace mapfold::vm {

enum Walk : int32_t { kForward, kBackward, kKeys, kValues, kItems, kLent };

// The instruction's `out` is the iterator.
MAPFOLD_INLINE Value start_walk(Heap& heap, Instruction& step, Value walked, int64_t walk, uint64_t position, size_t size = 0) {
    assign(heap, step.out[1], {uint64_t(Kind::kInt) | uint64_t(size) << 32, position});
    assign(heap, step.out[2], integer(walk));
    return walked;
}

// A walk that stands for a call. The cursor is set in any case, since the fallback's iterator needs it too.
template <Value (*kStart)(Heap&, Instruction&)>
inline Value walk_for_call(Heap& heap, Instruction& step) {
    start_walk(heap, step, {}, kForward, 0);
    return step.callee->is(Kind::kObject) && step.callee->object() == step.expected ? kStart(heap, step) : Value{};
}

MAPFOLD_INLINE bool is_lender(Value value) {
    return value.is(Kind::kValues) || (value.is(Kind::kObject) && lenders.is_lender(value.object()));
}

// Absent at the end.
MAPFOLD_INLINE Value next_lent(Heap& heap, Value lender) {
    Value item;
    const int found = lender.is(Kind::kValues) ? lenders.next_of_values(lender, &heap, &item) : lenders.next_of_object(lender.object(), &heap, &item);
    return found < 0 ? throw PythonError() : Value{item.head, item.bits};
}

inline Value call_next(Heap& heap, Value iterator, Value otherwise) {
    const Value item = is_lender(iterator) ? next_lent(heap, iterator) : Value{};
    return item || !is_lender(iterator) ? item : otherwise;
}

// `number` is the Walk.
inline Value iterate_uncommon(Heap& heap, Instruction& step) {
    const Value iterable = *step.a;
    const Walk walk = Walk(step.number);
    if (walk <= kBackward) {
        if (const Items items(iterable); items) {
            if (walk == kBackward && iterable.is(Kind::kObject) && type_of(iterable) != &PyList_Type) return {};
            return start_walk(heap, step, iterable, walk, walk == kForward ? 0 : items.size - 1);
        }
        if (walk == kBackward) return {};
        if (const Value string = heap.string(iterable)) return string;
    }
    if (is_dict(iterable)) {
        PyObject* dict = dict_in(iterable);
        const size_t size = dict ? size_t(PyDict_GET_SIZE(dict)) : iterable.table().size;
        if (!dict) iterable.table().was_walked = true;
        return size < kLongest ? start_walk(heap, step, iterable, std::max(walk, kKeys), uint64_t(size) << 32, size) : Value{};
    }
    if (walk != kForward || !is_lender(iterable)) return {};
    if (iterable.is(Kind::kValues) && lenders.begin_values(iterable) < 0) throw PythonError();
    return start_walk(heap, step, iterable, kLent, 0);
}

MAPFOLD_INLINE Value iterate(Heap& heap, Instruction& step) {
    const Value iterable = start_walk(heap, step, {step.a->head, step.a->bits}, kForward, 0);
    return iterable.is_sequence() ? iterable : iterate_uncommon(heap, step);
}

// The operands are those of `range`.
inline Value iterate_range(Heap& heap, Instruction& step) {
    for (const Value* operand : step.operands) {
        if (!operand->is_integer() || operand->bits + (uint64_t(1) << 61) > uint64_t(1) << 62) return {};
    }
    const size_t count = step.operands.size();
    const int64_t stride = count == 3 ? step.operands[2]->integer() : 1;
    if (!stride) return {};
    return start_walk(heap, step, integer(step.operands[count > 1]->integer()), stride, count == 1 ? 0 : step.operands[0]->bits);
}

// The cursor holds the size at the start, and then how many keys are left and the position, in 32 bits each.
inline Value next_in_dict(Heap& heap, Value walked, Value& cursor, Walk walk) {
    PyObject* dict = dict_in(walked);
    const auto fail = [](const char* message) {
        PyErr_SetString(PyExc_RuntimeError, message);
        throw PythonError();
    };
    if ((dict ? size_t(PyDict_GET_SIZE(dict)) : walked.table().size) != cursor.size()) fail("dictionary changed size during iteration");
    Py_ssize_t position = uint32_t(cursor.bits);
    const uint64_t left = cursor.bits >> 32;
    Item item;
    if (PyObject *key, *value; dict) {
        if (!PyDict_Next(dict, &position, &key, &value)) return {};
        if (!left) fail("dictionary keys changed during iteration");
        item = {walk == kValues ? Value{} : heap.unbox(key), walk == kKeys ? Value{} : heap.unbox(value)};
    } else {
        if (!left) return {};
        item = walked.table().items[position++];
    }
    cursor.bits = (left - 1) << 32 | uint64_t(position);
    if (walk != kItems) return walk == kKeys ? item.key : item.value;
    if (!dict || (heap.storable(item.key) && heap.storable(item.value))) return heap.tuple(item.key, item.value);
    return heap.adopt(PyTuple_Pack(2, Owned(box(heap, item.key)).get(), Owned(box(heap, item.value)).get()));
}

// `returned`, if given, takes what a generator returns.
inline Value next_uncommon(Heap& heap, Value* iterator, Value* returned) {
    const Value walked = iterator[0];
    Value& cursor = iterator[1];
    const Walk walk = Walk(iterator[2].bits);
    if (walk == kLent) return next_lent(heap, walked);
    if (walk >= kKeys) return next_in_dict(heap, walked, cursor, walk);
    if (walked.is_string()) {
        if (cursor.bits >= walked.size()) return {};
        const uint8_t byte = walked.data()[cursor.bits];
        if (walked.is(Kind::kBytes)) return ++cursor.bits, integer(byte);
        return text({walked.data() + std::exchange(cursor.bits, cursor.bits + width_of(byte)), width_of(byte)}, byte < 0x80);
    }
    if (const Items items(walked); items) {
        if (cursor.bits >= items.size) return {};
        return items.at(heap, walk == kForward ? cursor.bits++ : cursor.bits--);
    }
    ++heap.epoch;
    PyObject* item;
    if (!returned) {
        if ((item = PyIter_Next(walked.object()))) return heap.adopt(item);
        return PyErr_Occurred() ? throw PythonError() : Value{};
    }
    const PySendResult outcome = PyIter_Send(walked.object(), Py_None, &item);
    if (outcome == PYGEN_NEXT) return heap.adopt(item);
    assign(heap, *returned, heap.adopt(item));
    return {};
}

// Absent at the end.
MAPFOLD_INLINE Value next_item(Heap& heap, Value* iterator, Value* returned) {
    const Value walked = iterator[0];
    uint64_t& position = iterator[1].bits;
    if (walked.is_sequence() && iterator[2].bits == kForward) {
        const Sequence& sequence = walked.sequence();
        if (position < sequence.size) {
            const Value& item = sequence.items[position++];
            return {item.head, item.bits};
        }
        if (!sequence.box) return {};
    } else if (walked.is(Kind::kInt)) {
        const int64_t stride = iterator[2].integer(), now = int64_t(position);
        if (stride > 0 ? now >= walked.integer() : now <= walked.integer()) return {};
        position += uint64_t(stride);
        return integer(now);
    } else if ((walked.head & kAscii) && position < walked.size()) {
        return walked.part(position++, 1);
    }
    return next_uncommon(heap, iterator, returned);
}

// Adds the integers that the iterator at `a` gives next to the total `b`, as far as that is quicker than a loop.
inline Value add_integers(Heap&, Instruction& step) {
    Value* iterator = step.a;
    Value total = *step.b;
    if (!total.is(Kind::kInt)) return total;
    int64_t sum = total.integer();
    if (iterator[0].is(Kind::kValues)) {
        if (lenders.add_integers(iterator[0], &sum) < 0) throw PythonError();
    } else if (iterator[0].is_sequence() && iterator[2].bits == kForward) {
        const Sequence& terms = iterator[0].sequence();
        for (uint64_t& at = iterator[1].bits; at < terms.size && terms.items[at].is_integer(); ++at) {
            int64_t more;
            if (__builtin_add_overflow(sum, terms.items[at].integer(), &more)) break;
            sum = more;
        }
    }
    return integer(sum);
}

// `math.fsum(a)`. If it has taken some of a key's values when it declines, `b` gets floats with the same exact sum.
inline Value call_fsum(Heap& heap, Instruction& step) {
    ExactSum total;
    if (step.a->is(Kind::kValues)) {
        const int is_done = lenders.add_reals(*step.a, &total);
        if (is_done) return is_done < 0 ? throw PythonError() : real(total.divided_by(1));
        const Value parts = heap.sequence(Kind::kList, 0, 4);
        for (double part; (part = total.divided_by(1)) != 0; total.subtract_part(part)) heap.push(parts.sequence(), real(part));
        assign(heap, *step.b, parts);
        return {};
    }
    const Items items(*step.a);
    for (size_t i = 0; i < items.size; ++i) {
        if (const Value term = items.at(heap, i); !term.is_number() || !total.add(term.as_real())) return {};
    }
    return items ? real(total.divided_by(1)) : Value{};
}

// A new list of everything in a sequence, a string or a dictionary; or of a key's values, which is then an effect.
inline Value list_of(Heap& heap, Value iterable, bool may_take_values) {
    if (const Items items(iterable); items) return gather(heap, Kind::kList, items, 0, items.size);
    if (is_lender(iterable) && !may_take_values) return {};
    Value iterator[3];
    Instruction walk;
    walk.a = &iterable;
    walk.out = iterator;
    const Value walked = iterate(heap, walk);
    if (!walked) return {};
    const Value made = heap.sequence(Kind::kList, 0, 16);
    assign(heap, iterator[0], walked);
    Value item;
    try {
        for (Value next; (next = next_uncommon(heap, iterator, nullptr));) {
            if (!next.is(Kind::kObject) && !made.sequence().box) {
                heap.push(made.sequence(), next);
                continue;
            }
            assign(heap, item, next);
            if (!call_append(heap, made, item)) call_append(heap, (Owned(box(heap, made)), made), item);
        }
    } catch (...) {
        for (Value* owner : {iterator, &item}) assign(heap, *owner, {});
        throw;
    }
    for (Value* owner : {iterator, &item}) assign(heap, *owner, {});
    return made;
}

inline Value call_list(Heap& heap, Value iterable) {
    return iterable ? list_of(heap, iterable, true) : heap.sequence(Kind::kList, 0, 8);
}

inline Value call_tuple(Heap& heap, Value iterable) {
    if (type_of(iterable) == &PyTuple_Type) return iterable;
    const Value list = call_list(heap, iterable);
    if (!list || !list.sequence().box) return list ? pointer(Kind::kTuple, &list.sequence()) : Value{};
    return heap.adopt(PyList_AsTuple(list.sequence().box));
}

// A key's values as a list. Anything else stays as it is.
inline Value list_values(Heap& heap, Value iterable) { return iterable.is(Kind::kValues) ? call_list(heap, iterable) : iterable; }

// What `zip(*a)` gives, as a list.
inline Value transpose(Heap& heap, Instruction& step) {
    const Items rows(*step.a);
    size_t width = rows.size ? SIZE_MAX : 0;
    // A list could change while the loop runs.
    for (size_t i = 0; i < rows.size; ++i) {
        const Items row(rows.at(heap, i));
        if (row.kind != Kind::kTuple) return {};
        width = std::min(width, row.size);
    }
    if (!rows) return {};
    const Value columns = heap.sequence(Kind::kList, width, width);
    for (size_t column = 0; column < width; ++column) columns.sequence().items[column] = heap.sequence(Kind::kTuple, rows.size, rows.size);
    for (size_t i = 0; i < rows.size; ++i) {
        const Items row(rows.at(heap, i));
        for (size_t column = 0; column < width; ++column) {
            if (!(columns.sequence().items[column].sequence().items[i] = heap.storable(row.at(heap, column)))) return {};
        }
    }
    return columns;
}

// The list that `sorted` starts from. A set's order cannot show in the result if its members are of one simple kind.
inline Value list_to_sort(Heap& heap, Value iterable) {
    const Table* set = unboxed_table(iterable, Kind::kSet);
    if (!set) return call_list(heap, iterable);
    const Value made = heap.sequence(Kind::kList, 0, set->size);
    for (const Item* item = set->items; item < set->items + set->size; ++item) {
        if (item->key.kind() != set->items->key.kind() || item->key.is(Kind::kTuple)) return {};
        heap.push(made.sequence(), item->key);
    }
    return made;
}

inline Value call_dict(Heap& heap, Value original) {
    if (!original) return heap.table(Kind::kDict, 0);
    if (unboxed_table(original, Kind::kDict)) {
        const Value copy = call_copy(heap, original);
        copy.table().flavor = Flavor::kPlain;
        return copy;
    }
    const Items pairs(original);
    if (!pairs || (pairs.kind == Kind::kTuple && type_of(original) != &PyTuple_Type)) return {};
    const Value made = heap.table(Kind::kDict, pairs.size);
    for (size_t i = 0; i < pairs.size; ++i) {
        const Items pair(pairs.at(heap, i));
        if (pair.size != 2 || !put_in_dict(heap, made, pair.at(heap, 0), pair.at(heap, 1))) return {};
    }
    return made;
}

inline Value call_fromkeys(Heap& heap, Value type, Value keys, Value value) {
    if (!type.is(Kind::kObject) || type.object() != reinterpret_cast<PyObject*>(&PyDict_Type) || !(value = value ? heap.storable(value) : none())) return {};
    const Value listed = Items(keys) ? keys : is_dict(keys) ? Value{} : list_of(heap, keys, false);
    const Items items(listed);
    const Value made = items ? heap.table(Kind::kDict, std::min<size_t>(items.size, 64)) : Value{};
    for (size_t i = 0; i < items.size; ++i) {
        if (!put_in_dict(heap, made, items.at(heap, i), value)) return {};
    }
    return made;
}

// Whether `Counter` and `set` take the value item by item, and not as a mapping or a set.
inline Value is_plain_iterable(Heap& heap, Value a) {
    return boolean(Items(a) || heap.string(a) || is_lender(a));
}

}  // namespace mapfold::vm
