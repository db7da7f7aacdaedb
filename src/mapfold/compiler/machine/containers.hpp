// Makes, indexes, slices and changes tuples, lists, dictionaries and sets.
#pragma once

#include "lookups.hpp"

namespace mapfold::vm {

inline Value group_of(Heap& heap, Value match, Value group);

template <Kind kKind>
MAPFOLD_INLINE Value make_sequence(Heap& heap, Instruction& step) {
    const size_t size = step.operands.size();
    const Value made = heap.sequence(kKind, size, kKind == Kind::kList && !size ? 8 : size);
    Value* to = made.sequence().items;
    for (const Value* operand : step.operands) {
        const Value item = heap.storable({operand->head, operand->bits});
        if (MAPFOLD_RARELY(!item)) {
            Owned real(kKind == Kind::kList ? PyList_New(Py_ssize_t(size)) : PyTuple_New(Py_ssize_t(size)));
            for (size_t i = 0; i < size; ++i) PySequence_Fast_ITEMS(real.get())[i] = box(heap, *step.operands[i]);
            return heap.adopt(real.release());
        }
        to->head = item.head;
        to++->bits = item.bits;
    }
    return made;
}

// The operands are keys and values in turn. `number` is the Flavor.
inline Value make_dict(Heap& heap, Instruction& step) {
    const Value made = heap.table(Kind::kDict, step.operands.size() / 2, Flavor(step.number));
    for (size_t i = 0; i < step.operands.size(); i += 2) {
        if (!put_in_dict(heap, made, *step.operands[i], *step.operands[i + 1])) return {};
    }
    return made;
}

// `{**a, **b}`, where `a` has just been made.
inline Value merge_dict(Heap& heap, Value a, Value b) {
    Table* into = unboxed_table(a, Kind::kDict);
    const Table* from = unboxed_table(b, Kind::kDict);
    for (size_t i = 0; into && from && i < from->size; ++i) put(heap, *into, from->items[i].key, from->items[i].value);
    return into && from ? none() : Value{};
}

inline Value call_update(Heap& heap, Value a, Value b) {
    return unboxed_table(a, Kind::kDict) && a.table().flavor != Flavor::kCounter ? merge_dict(heap, a, b) : Value{};
}

inline Value call_total(Heap& heap, Value counter) {
    const Table* table = unboxed_table(counter, Kind::kDict);
    Value total = table && table->flavor == Flavor::kCounter ? integer(0) : Value{};
    for (size_t i = 0; total && i < table->size; ++i) total = table->items[i].value.is_integer() ? add(heap, total, table->items[i].value) : Value{};
    return total;
}

inline Value make_set(Heap& heap, Instruction& step) {
    const Value made = heap.table(Kind::kSet, step.operands.size());
    for (const Value* member : step.operands) {
        if (!call_add(heap, made, *member)) return {};
    }
    return made;
}

inline Value call_defaultdict(Heap& heap, Value factory) {
    if (!factory.is(Kind::kObject) || (!empty_value(heap, factory.object()) && !is_bare_function(factory.object()))) return {};
    const Value made = heap.table(Kind::kDict, 0, Flavor::kDefault);
    heap.pin(made.table().factory = factory.object());
    return made;
}

// `count` of the items, from `start` in steps of `stride`, as a new tuple or list.
inline Value gather(Heap& heap, Kind kind, const Items& items, int64_t start, size_t count, int64_t stride = 1) {
    const Value made = heap.sequence(kind, count, count);
    Value* to = made.sequence().items;
    for (size_t i = 0; i < count; ++i, start += stride) {
        if (items.values) {
            to[i] = items.values[start];
        } else if (!(to[i] = heap.storable(heap.unbox(items.objects[start])))) {
            return {};
        }
    }
    return made;
}

// A loop may measure one text again and again, or text that grows in place.
inline size_t length_of_long(Heap& heap, Span text) {
    Heap::Length& latest = heap.latest_length;
    if (latest.text.data != text.data || latest.text.size > text.size) latest = {{text.data, 0}, 0};
    latest = {text, latest.characters + count_characters({text.data + latest.text.size, text.size - latest.text.size})};
    return latest.characters;
}

inline Value length_of_uncommon(Heap& heap, Value a) {
    if (PyObject* object = object_in(a)) {
        const bool is_plain = PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) || Items(a) || dict_in(a) || PyAnySet_CheckExact(object);
        return is_plain ? integer(PyObject_Length(object)) : Value{};
    }
    if (a.is_string()) return integer(int64_t(has_cheap_positions(a) ? length_of(a) : length_of_long(heap, a.span())));
    return a.is_sequence() || a.is_table() ? integer(a.sequence().size) : Value{};
}

MAPFOLD_INLINE Value call_len(Heap& heap, Value a) {
    if (a.head & kAscii) return integer(int64_t(a.size()));
    return a.is_sequence() && a.sequence().size ? integer(a.sequence().size) : length_of_uncommon(heap, a);
}

// Where an index falls among `size` items. It is at least `size` if it falls outside.
MAPFOLD_INLINE size_t place_of(Value index, size_t size) { return index.bits + (index.integer() < 0 ? size : 0); }

inline Value item_of_string(Heap& heap, Value string, Value index) {
    if (string.is(Kind::kObject) && PyUnicode_CheckExact(string.object())) {
        const size_t size = size_t(PyUnicode_GET_LENGTH(string.object())), at = place_of(index, size);
        return at < size ? call_chr(heap, integer(PyUnicode_READ_CHAR(string.object(), at))) : Value{};
    }
    if (!(string = heap.string(string)) || !is_cheap_position(string, index)) return {};
    if (string.head & kAscii || string.is(Kind::kBytes)) {
        const size_t at = place_of(index, string.size());
        return at >= string.size() ? Value{} : string.is(Kind::kBytes) ? integer(string.data()[at]) : string.part(at, 1);
    }
    const size_t start = offset_of(string.span(), index.integer());
    const bool is_outside = start == string.size() || (!start && index.integer() < -1 && !offset_of(string.span(), index.integer() + 1));
    return is_outside || !string.size() ? Value{} : string.part(start, width_of(string.data()[start]));
}

inline Value item_of_uncommon(Heap& heap, Instruction& step, Value container, Value index) {
    if (is_dict(container)) {
        const Lookup found = look_up(heap, step, container, index);
        return !found.is_answered || found.value ? found.value : value_for_missing(heap, container, index);
    }
    if (container.is(Kind::kMatch)) return group_of(heap, container, index);
    if (!index.is_integer()) return {};
    const Items items(container);
    if (!items) return item_of_string(heap, container, index);
    return place_of(index, items.size) < items.size ? items.at(heap, place_of(index, items.size)) : Value{};
}

MAPFOLD_INLINE Value get_item(Heap& heap, Instruction& step) {
    const Value container = *step.a, index = *step.b;
    if (container.is_sequence() && index.is(Kind::kInt)) {
        const Sequence& sequence = container.sequence();
        if (const size_t at = place_of(index, sequence.size); at < sequence.size) return {sequence.items[at].head, sequence.items[at].bits};
    } else if (container.is(Kind::kDict) && index.is(Kind::kText)) {
        const Table& table = container.table();
        const Item* item = table.items + step.number;
        if (uint32_t(step.number) < table.size && item->key.is(Kind::kText) && same_bytes(index, item->key)) return {item->value.head, item->value.bits};
    }
    return item_of_uncommon(heap, step, container, index);
}

inline Value set_item(Heap& heap, Value container, Value index, Value value) {
    if (is_dict(container)) return put_in_dict(heap, container, index, value);
    const Items items(container);
    const size_t at = place_of(index, items.size);
    if (items.kind != Kind::kList || !index.is_integer() || at >= items.size) return {};
    if (items.values) return (value = heap.storable(value)) ? (container.sequence().items[at] = value, none()) : Value{};
    PyObject* fresh = box(heap, value);
    let_go(heap, std::exchange(PySequence_Fast_ITEMS(object_in(container))[at], fresh));
    return none();
}

// A bound of a slice whose step is 1.
MAPFOLD_INLINE size_t bound_of(Value bound, size_t size, size_t otherwise) {
    if (bound.is(Kind::kNone)) return otherwise;
    return bound.integer() >= 0 ? std::min(size_t(bound.bits), size) : size_t(std::max<int64_t>(0, bound.integer() + int64_t(size)));
}

inline Value slice_uncommon(Heap& heap, Value whole, Value from, Value to) {
    const Items items(whole);
    const bool is_object = whole.is(Kind::kObject) && PyUnicode_CheckExact(whole.object());
    if (!items && !is_object && !(whole = heap.string(whole))) return {};
    if (whole.is(Kind::kText) && !(whole.head & kAscii)) {
        if (!is_cheap_position(whole, from) || !is_cheap_position(whole, to)) return {};
        const size_t start = offset_of(whole.span(), from.integer());
        return whole.part(start, std::max(start, to.is(Kind::kNone) ? whole.size() : offset_of(whole.span(), to.integer())) - start);
    }
    const size_t size = items ? items.size : is_object ? size_t(PyUnicode_GET_LENGTH(whole.object())) : whole.size();
    const size_t start = bound_of(from, size, 0), end = std::max(start, bound_of(to, size, size));
    if (items) return gather(heap, items.kind, items, int64_t(start), end - start);
    return is_object ? heap.adopt(PyUnicode_Substring(whole.object(), Py_ssize_t(start), Py_ssize_t(end))) : whole.part(start, end - start);
}

MAPFOLD_INLINE Value get_slice(Heap& heap, Value whole, Value from, Value to) {
    if (from.kind() > Kind::kInt || to.kind() > Kind::kInt) return {};
    if (!(whole.head & kAscii)) return slice_uncommon(heap, whole, from, to);
    const size_t start = bound_of(from, whole.size(), 0);
    return whole.part(start, std::max(start, bound_of(to, whole.size(), whole.size())) - start);
}

// A slice with a step, which is the one operand.
inline Value get_strided(Heap& heap, Instruction& step) {
    Value whole = *step.a;
    const Value from = *step.b, to = *step.c, stride = *step.operands[0];
    if (from.kind() > Kind::kInt || to.kind() > Kind::kInt || !stride.is(Kind::kInt) || !stride.bits || stride.bits + kLongest > 2 * kLongest) return {};
    const Items items(whole);
    if (!items && (!(whole = heap.string(whole)) || !has_cheap_positions(whole) || !is_narrow(whole))) return {};
    const bool is_forward = stride.integer() > 0;
    Py_ssize_t start = from.is(Kind::kNone) ? is_forward ? 0 : PY_SSIZE_T_MAX : from.integer();
    Py_ssize_t stop = to.is(Kind::kNone) ? is_forward ? PY_SSIZE_T_MAX : PY_SSIZE_T_MIN : to.integer();
    const size_t count = size_t(PySlice_AdjustIndices(Py_ssize_t(items ? items.size : whole.size()), &start, &stop, stride.integer()));
    if (items) return gather(heap, items.kind, items, start, count, stride.integer());
    uint8_t* first = heap.room(count);
    for (size_t i = 0; i < count; ++i, start += stride.integer()) first[i] = whole.data()[start];
    return finish(heap, whole.kind(), first, first + count, whole.is(Kind::kText));
}

MAPFOLD_INLINE Value call_append(Heap& heap, Value list, Value item) {
    if (Sequence* sequence = unboxed_list(list)) {
        return (item = heap.storable(item)) ? (heap.push(*sequence, item), none()) : Value{};
    }
    PyObject* object = object_in(list);
    if (!object || !PyList_CheckExact(object)) return {};
    if (PyList_Append(object, Owned(box(heap, item)).get())) throw PythonError();
    return none();
}

inline Value call_extend(Heap& heap, Value list, Value more) {
    Sequence* sequence = unboxed_list(list);
    Items items(more);
    if (!sequence || !items) return {};
    if (items.objects && !(items = Items(gather(heap, Kind::kList, items, 0, items.size)))) return {};
    for (size_t i = 0; i < items.size; ++i) heap.push(*sequence, items.values[i]);
    return none();
}

inline Value concatenate(Heap& heap, Value a, Value b) {
    if (Value left = a, right = b; view_both(heap, left, right)) return join_two(heap, left, right);
    const Items left(a), right(b);
    if (!left || left.kind != right.kind) return on_inert_objects(heap, PyNumber_Add, a, b);
    const Value made = heap.sequence(Kind::kList, 0, left.size + right.size);
    return call_extend(heap, made, a) && call_extend(heap, made, b) ? pointer(left.kind, &made.sequence()) : Value{};
}

// `a += b`.
MAPFOLD_INLINE Value add_in_place(Heap& heap, Value a, Value b) {
    if (a.kind() < Kind::kList || type_of(a) != &PyList_Type) return add(heap, a, b);
    return call_extend(heap, a, b) ? a : Value{};
}

inline Value repeat(Heap& heap, Value original, Value times) {
    const Items items(original);
    const Value string = items ? Value{} : heap.string(original);
    if (!items && !string) return on_inert_objects(heap, PyNumber_Multiply, original, times);
    const size_t count = size_t(std::max<int64_t>(times.integer(), 0)), each = items ? items.size : string.size();
    if (!times.is_integer() || count > 1 << 20 || count * each > 1 << 20) return {};
    if (string) {
        uint8_t *start = heap.room(count * each), *to = start;
        for (size_t i = 0; i < count; ++i) to = put(to, string);
        return finish(heap, string.kind(), start, to, string.head & kAscii);
    }
    const Value made = heap.sequence(Kind::kList, 0, count * each);
    if (count && !call_extend(heap, made, original)) return {};
    Sequence& list = made.sequence();
    for (; list.size < count * each; list.size += std::min(list.size, list.capacity - list.size)) {
        std::copy_n(list.items, std::min(list.size, list.capacity - list.size), list.items + list.size);
    }
    return pointer(items.kind, &made.sequence());
}

// `a *= b`, which changes a list in place.
MAPFOLD_INLINE Value multiply_in_place(Heap& heap, Value a, Value b) {
    return a.is_number() || type_of(a) != &PyList_Type ? multiply(heap, a, b) : Value{};
}

// Taking an item out moves the rest and drops the index, so doing that often, or to a large table, is left to Python.
inline Value pop_key(Heap& heap, Table& table, Value key, Value otherwise) {
    constexpr size_t kMostMoved = 64, kMostRemovals = 8;
    if (!(key = key_from(heap, key))) return {};
    Item *item = find(heap, table, key), *end = table.items + table.size;
    if (!item) return otherwise;
    if (table.was_walked || table.size > kMostMoved || (table.size > kMostScanned && ++table.removals > kMostRemovals)) return {};
    const Value value = item->value;
    std::copy(item + 1, end, item);
    --table.size;
    table.slots = nullptr;
    return value;
}

inline Value delete_item(Heap& heap, Value dict, Value key) {
    Table* table = unboxed_table(dict, Kind::kDict);
    return table && pop_key(heap, *table, key, {}) ? none() : Value{};
}

inline Value call_pop(Heap& heap, Value list, Value index, Value otherwise) {
    if (Table* table = unboxed_table(list, Kind::kDict)) return pop_key(heap, *table, index, otherwise);
    Sequence* sequence = unboxed_list(list);
    if (!sequence || otherwise || (index && !index.is(Kind::kInt))) return {};
    const size_t at = place_of(index ? index : integer(-1), sequence->size);
    if (at >= sequence->size) return {};
    const Value item = sequence->items[at];
    std::copy(sequence->items + at + 1, sequence->items + sequence->size--, sequence->items + at);
    return item;
}

inline Value call_insert(Heap& heap, Value list, Value index, Value item) {
    Sequence* sequence = unboxed_list(list);
    if (!sequence || !index.is(Kind::kInt) || !call_append(heap, list, item)) return {};
    Value* const end = sequence->items + sequence->size;
    std::rotate(sequence->items + bound_of(index, sequence->size - 1, 0), end - 1, end);
    return none();
}

inline Value call_reverse(Heap&, Value list) {
    Sequence* sequence = unboxed_list(list);
    return sequence ? (std::reverse(sequence->items, sequence->items + sequence->size), none()) : Value{};
}

inline Value call_copy(Heap& heap, Value original) {
    if (const Items items(original); items.kind == Kind::kList) return gather(heap, Kind::kList, items, 0, items.size);
    const Table* table = unboxed_table(original, Kind::kDict);
    if (!table) return {};
    const Value made = heap.table(Kind::kDict, table->size, table->flavor);
    made.table().factory = table->factory;
    std::copy_n(table->items, made.table().size = table->size, made.table().items);
    return made;
}

inline Value call_count(Heap& heap, Value container, Value member) {
    const Items items(container);
    if (!items) return view_both(heap, container, member) && member.size() ? integer(int64_t(count_of(container, member))) : Value{};
    if (items.kind == Kind::kTuple && type_of(container) != &PyTuple_Type) return {};  // It may have a field of that name.
    int64_t count = 0;
    for (size_t i = 0; i < items.size; ++i) {
        const Value same = equal_members(heap, items.at(heap, i), member);
        if (!same) return {};
        count += same.integer();
    }
    return integer(count);
}

inline Value call_index(Heap& heap, Value container, Value member) {
    const Items items(container);
    if (!items) {
        const Value at = call_find(heap, container, member, {});
        return at.integer() >= 0 ? at : Value{};
    }
    for (size_t i = 0; i < items.size && (items.kind == Kind::kList || type_of(container) == &PyTuple_Type); ++i) {
        const Value same = equal_members(heap, items.at(heap, i), member);
        if (!same || same.bits) return same ? integer(int64_t(i)) : Value{};
    }
    return {};
}

// Sorts a list in place, by a list of keys if there is one.
inline Value sort_list(Heap& heap, Value list, Value keys, Value reverse) {
    const Items items(list), by(keys.kind() <= Kind::kNone ? list : keys);
    if (items.kind != Kind::kList || by.size != items.size || reverse.is(Kind::kNone) || reverse.kind() > Kind::kBool) return {};
    // Nothing can free the objects meanwhile, so they are only borrowed.
    const auto borrow = [&](const Items& from) {
        Value* copy = heap.allocate<Value>(from.size);
        for (size_t i = 0; i < from.size; ++i) copy[i] = &from == &items ? pointer(Kind::kObject, from.objects[i]) : from.at(heap, i);
        return copy;
    };
    Value* moved = items.objects ? borrow(items) : const_cast<Value*>(items.values);
    if (!Sorting::sort(heap, moved, by.objects ? borrow(by) : by.values, items.size, reverse.bits)) return {};
    for (size_t i = 0; items.objects && i < items.size; ++i) const_cast<PyObject**>(items.objects)[i] = moved[i].object();
    return none();
}

// An instance of a named tuple's class, which is `expected`.
inline Value make_named_tuple(Heap& heap, Instruction& step) {
    PyTypeObject* type = reinterpret_cast<PyTypeObject*>(step.expected);
    if (_PyType_Lookup(type, step.name) != step.a->object() || type->tp_init != PyBaseObject_Type.tp_init) return {};
    Owned items(PyTuple_New(Py_ssize_t(step.operands.size())));
    for (size_t i = 0; i < step.operands.size(); ++i) PyTuple_SET_ITEM(items.get(), i, box(heap, *step.operands[i]));
    return heap.adopt(PyTuple_Type.tp_new(type, Owned(PyTuple_Pack(1, items.get())).get(), nullptr));
}

inline Value call_most_common(Heap& heap, Value counter, Value most) {
    const Table* table = unboxed_table(counter, Kind::kDict);
    if (!table || table->flavor != Flavor::kCounter || (most.kind() > Kind::kNone && (!most.is(Kind::kInt) || most.integer() < 0))) return {};
    const Value pairs = heap.sequence(Kind::kList, 0, table->size), counts = heap.sequence(Kind::kList, 0, table->size);
    for (const Item* item = table->items; item < table->items + table->size; ++item) {
        if (!item->value.is_number()) return {};
        heap.push(pairs.sequence(), heap.tuple(item->key, item->value));
        heap.push(counts.sequence(), item->value);
    }
    if (!sort_list(heap, pairs, counts, boolean(true))) return {};
    if (most.is(Kind::kInt)) pairs.sequence().size = uint32_t(std::min<uint64_t>(most.bits, table->size));
    return pairs;
}

MAPFOLD_INLINE Value is_list(Heap&, Value a) { return boolean(type_of(a) == &PyList_Type); }

MAPFOLD_INLINE Value is_unboxed_list(Heap&, Value a) { return boolean(unboxed_list(a)); }

MAPFOLD_INLINE Value is_pair(Heap&, Value a) {
    if (a.is(Kind::kTuple)) return boolean(a.sequence().size == 2);
    return boolean(Items(a).size == 2);
}

// Puts the items in the operands. `number` is the place of a starred one, or negative. False if they do not fit.
inline bool unpack_uncommon(Heap& heap, Instruction& step, Value source) {
    const Items items(source);
    const size_t wanted = step.operands.size(), star = size_t(step.number);
    if (!items || (step.number < 0 ? items.size != wanted : items.size + 1 < wanted)) return false;
    const Value rest = step.number < 0 ? none() : gather(heap, Kind::kList, items, step.number, items.size + 1 - wanted);
    if (!rest) return false;
    // Writing a register may free the source, or run a finalizer that changes it.
    const Value taken = heap.sequence(Kind::kTuple, wanted, wanted);
    for (size_t i = 0; i < wanted; ++i) {
        Value& item = taken.sequence().items[i] = i == star ? rest : items.at(heap, i < star ? i : i + items.size - wanted);
        if (item.head == Value::kCounted) item = {Value::kCounted | kFresh, uint64_t(Py_NewRef(item.object()))};
    }
    for (size_t i = 0; i < wanted; ++i) assign(heap, *step.operands[i], taken.sequence().items[i]);
    return true;
}

MAPFOLD_INLINE bool unpack_into_operands(Heap& heap, Instruction& step) {
    const Value source = *step.a;
    if (!source.is_sequence() || source.sequence().size != step.operands.size() || step.number >= 0 || !source.sequence().size) {
        return unpack_uncommon(heap, step, source);
    }
    const Value* item = source.sequence().items;
    for (Value* to : step.operands) {
        assign(heap, *to, {item->head, item->bits});
        ++item;
    }
    return true;
}

}  // namespace mapfold::vm
