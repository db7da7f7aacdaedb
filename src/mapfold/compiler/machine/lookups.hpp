// Looks keys up in dictionaries and sets, whether they are unboxed or Python's own.
#pragma once

#include "strings.hpp"

namespace mapfold::vm {

// The value as a key, like `as_key`, but taking Python's own tuples too.
inline Value key_from_tuple(Heap& heap, Value value, int depth = 0) {
    if (const Value key = as_key(heap, value)) return key;
    const Items items(value);
    if (type_of(value) != &PyTuple_Type || depth == 2) return {};
    const Value key = heap.sequence(Kind::kTuple, items.size, items.size);
    for (size_t i = 0; i < items.size; ++i) {
        if (!(key.sequence().items[i] = key_from_tuple(heap, items.at(heap, i), depth + 1))) return {};
    }
    return as_key(heap, key);
}

MAPFOLD_INLINE Value key_from(Heap& heap, Value value) {
    return value.is(Kind::kText) || value.is(Kind::kInt) ? value : key_from_tuple(heap, value);
}

// Whether the value can be hashed and compared without running Python code or failing.
inline bool hashes_plainly(Heap& heap, Value value, int depth = 0) {
    if (value.kind() < Kind::kTuple) return true;
    if (const Items items(value); items.kind == Kind::kTuple && depth < 4) {
        for (size_t i = 0; i < items.size; ++i) {
            if (!hashes_plainly(heap, items.at(heap, i), depth + 1)) return false;
        }
        return true;
    }
    return value.is(Kind::kObject) && is_inert(value.object());
}

// An unboxed copy of a long-lived table, such as a global set of stop words, in which a key needs no object.
// It is made once the lookups since the table could last have changed outnumber its keys.
class Mirror : public Cache {
   public:
    // Its values are the dictionary's own objects, pinned, since another thread may replace them. Null if there is no copy.
    MAPFOLD_INLINE Table* of(const Heap& machine_heap, PyObject* original) {
        if (MAPFOLD_RARELY(original != original_ || (machine_heap.epoch != epoch_ && !PyFrozenSet_CheckExact(original)))) {
            original_ = original;
            epoch_ = machine_heap.epoch;
            if (std::exchange(table_, nullptr)) heap.clear();
            const Py_ssize_t size = PyDict_Check(original) ? PyDict_GET_SIZE(original) : PySet_GET_SIZE(original);
            lookups_left_ = size > kMostKeys ? -1 : 2 * size + 8;
        }
        if (MAPFOLD_RARELY(!table_) && !--lookups_left_) copy();
        return table_;
    }
    MAPFOLD_INLINE Table* ready_for(const Heap& machine_heap, PyObject* original) const {
        return original == original_ && (machine_heap.epoch == epoch_ || PyFrozenSet_CheckExact(original)) ? table_ : nullptr;
    }
    Heap heap;

   private:
    static constexpr Py_ssize_t kMostKeys = 20000;  // A copy is outside the memory budget.

    void copy() {
        Table& table = heap.table(Kind::kDict, 0).table();
        const Owned keys(PyObject_GetIter(original_));
        PyObject* value = nullptr;
        for (Py_ssize_t position = 0; PyObject* next = PyIter_Next(keys.get());) {
            const Owned original_key(next);
            const Value key = key_from(heap, heap.unbox(next));
            if (PyDict_Check(original_)) PyDict_Next(original_, &position, nullptr, &value);
            if (!key || (value && Py_TYPE(value)->tp_finalize)) return heap.clear();
            if (value) heap.pin(value);
            insert(heap, table, nullptr, key, pointer(Kind::kObject, value));
        }
        if (table.size) index_items(heap, table, 4);
        table_ = &table;
    }

    PyObject* original_ = nullptr;
    Table* table_ = nullptr;
    uint64_t epoch_ = 0;
    Py_ssize_t lookups_left_ = 0;
};

struct Lookup {
    bool is_answered = false;
    Value value;  // Absent if the key is missing. For a set, None if it is not.
};

inline Lookup look_up_in_object(Heap& heap, Instruction& step, Value container, Value key) {
    PyObject* object = object_in(container);
    const bool is_dict = dict_in(container);
    if (!is_dict && !(object && PyAnySet_CheckExact(object))) return {};
    if (container.head & kLasting) {
        Mirror& mirror = step.cache_as<Mirror>();
        Table* table = mirror.of(heap, object);
        if (const Value plain = table ? key_from(heap, key) : Value{}) {
            const Item* item = find(mirror.heap, *table, plain);
            return {true, !item ? Value{} : is_dict ? heap.unbox(item->value.object()) : none()};
        }
    }
    if (!hashes_plainly(heap, key)) return {};
    const Owned boxed(box(heap, key));
    PyObject* found = is_dict ? PyDict_GetItemWithError(object, boxed.get()) : PySet_Contains(object, boxed.get()) > 0 ? Py_None : nullptr;
    if (!found && PyErr_Occurred()) throw PythonError();
    return {true, found ? heap.unbox(found) : Value{}};
}

// Records of one shape have a key in the same place, so that place is tried first.
MAPFOLD_INLINE Lookup look_up(Heap& heap, Instruction& step, Value container, Value key) {
    if (!container.is_table() || container.table().box) return look_up_in_object(heap, step, container, key);
    Table& table = container.table();
    if (!(key = key_from(heap, key))) return {};
    if (!(key.head & kLasting)) {
        const Item* item = find(heap, table, key);
        return {true, item ? item->value : Value{}};
    }
    const Item* item = table.items + step.number;
    if (MAPFOLD_RARELY(uint32_t(step.number) >= table.size || !same_key(key, item->key))) {
        if (!(item = find(heap, table, key))) return {true, {}};
        step.number = int32_t(item - table.items);
    }
    return {true, item->value};
}

MAPFOLD_INLINE bool is_dict(Value value) { return value.is(Kind::kDict) || dict_in(value); }

MAPFOLD_INLINE Value call_get(Heap& heap, Instruction& step) {
    const Lookup found = is_dict(*step.a) ? look_up(heap, step, *step.a, *step.b) : Lookup{};
    return !found.is_answered || found.value ? found.value : *step.c ? *step.c : none();
}

inline Value contains_uncommon(Heap& heap, Instruction& step, Value member, Value container) {
    if (const Items items(container); items) {
        for (size_t i = 0; i < items.size; ++i) {
            if (const Value same = equal_members(heap, items.at(heap, i), member); !same || same.bits) return same;
        }
        return boolean(false);
    }
    if (const Lookup found = look_up(heap, step, container, member); found.is_answered) return boolean(bool(found.value));
    if (!view_both(heap, container, member)) return {};
    return boolean(!member.size() || scan::find(container.span(), 0, member.span()) < container.size());
}

// `a in b`.
MAPFOLD_INLINE Value contains(Heap& heap, Instruction& step) {
    const Value member = *step.a, container = *step.b;
    if (container.head == (Value::kCounted | kLasting) && step.cache && member.is(Kind::kText)) {
        Mirror& mirror = step.cache_as<Mirror>();
        if (Table* table = mirror.ready_for(heap, container.object())) return boolean(find(mirror.heap, *table, member));
    }
    if (!container.is(Kind::kText) || !member.is(Kind::kText) || !member.size()) return contains_uncommon(heap, step, member, container);
    return boolean(scan::find(container.span(), 0, member.span()) < container.size());
}

MAPFOLD_INLINE Value lacks(Heap& heap, Instruction& step) { return opposite(contains(heap, step)); }

// Notes that a dictionary or a set has changed, unless no cache can know of it.
MAPFOLD_INLINE void note_change(Heap& heap, PyObject* object) { heap.epoch += Py_REFCNT(object) > 1; }

inline Value put_in_object(Heap& heap, PyObject* dict, Value key, Value value) {
    if (!dict || !hashes_plainly(heap, key)) return {};
    if (PyDict_SetItem(dict, Owned(box(heap, key)).get(), Owned(box(heap, value)).get())) throw PythonError();
    note_change(heap, dict);
    return none();
}

MAPFOLD_INLINE Value put_in_dict(Heap& heap, Value dict, Value key, Value value) {
    Table* table = unboxed_table(dict, Kind::kDict);
    if (!table) return put_in_object(heap, dict_in(dict), key, value);
    if (!(key = key_from(heap, key)) || !(value = heap.storable(value))) return {};
    put(heap, *table, key, value);
    return none();
}

inline Value call_setdefault(Heap& heap, Instruction& step) {
    const Lookup found = is_dict(*step.a) ? look_up(heap, step, *step.a, *step.b) : Lookup{};
    if (!found.is_answered || found.value) return found.value;
    const Value value = *step.c ? *step.c : none();
    return put_in_dict(heap, *step.a, *step.b, value) ? value : Value{};
}

// What calling the type with no arguments gives, or absent.
inline Value empty_value(Heap& heap, PyObject* factory) {
    const PyTypeObject* type = reinterpret_cast<PyTypeObject*>(factory);
    if (type == &PyLong_Type || type == &PyFloat_Type) return type == &PyLong_Type ? integer(0) : real(0);
    if (type == &PyList_Type) return heap.sequence(Kind::kList, 0, 2);
    if (type == &PySet_Type || type == &PyDict_Type) return heap.table(type == &PySet_Type ? Kind::kSet : Kind::kDict, 2);
    return factory == known.counter ? heap.table(Kind::kDict, 2, Flavor::kCounter) : Value{};
}

// Whether it is a function that holds no objects, such as `lambda: [0, 0]`, so that pinning it cannot be noticed.
inline bool is_bare_function(PyObject* object) {
    return PyFunction_Check(object) && !PyFunction_GET_CLOSURE(object) && !PyFunction_GET_DEFAULTS(object) && !PyFunction_GET_KW_DEFAULTS(object);
}

// An unboxed copy of a small list or dictionary to which nothing else refers, or else absent.
inline Value unboxed_copy(Heap& heap, PyObject* object, int depth = 0) {
    constexpr Py_ssize_t kMostCopied = 64, kDeepest = 2;
    const bool is_list = PyList_CheckExact(object);
    if ((!is_list && !PyDict_CheckExact(object)) || Py_REFCNT(object) > 1 || PyObject_Length(object) > kMostCopied) return {};
    const auto member = [&](PyObject* inner) {
        const Value value = heap.storable(heap.unbox(inner));
        return value || depth == kDeepest ? value : unboxed_copy(heap, inner, depth + 1);
    };
    const size_t size = size_t(PyObject_Length(object));
    const Value made = is_list ? heap.sequence(Kind::kList, size, size) : heap.table(Kind::kDict, size);
    for (size_t i = 0; is_list && i < size; ++i) {
        if (!(made.sequence().items[i] = member(PyList_GET_ITEM(object, i)))) return {};
    }
    PyObject *key, *content;
    for (Py_ssize_t position = 0; !is_list && PyDict_Next(object, &position, &key, &content);) {
        const Value value = member(content);
        if (!value || !put_in_dict(heap, made, heap.unbox(key), value)) return {};
    }
    return made;
}

// What indexing gives for a key that the dictionary lacks.
inline Value value_for_missing(Heap& heap, Value dict, Value key) {
    if (type_of(dict) == reinterpret_cast<PyTypeObject*>(known.counter)) return integer(0);
    if (!unboxed_table(dict, Kind::kDict) || dict.table().flavor != Flavor::kDefault) return {};
    PyObject* const factory = dict.table().factory;
    if (const Value made = empty_value(heap, factory)) return put_in_dict(heap, dict, key, made), made;
    // The function cannot reach the dictionary, which has never been an object.
    ++heap.epoch;
    const Owned result(PyObject_CallNoArgs(factory));
    Value made = heap.storable(heap.unbox(result.get()));
    if (made || (made = unboxed_copy(heap, result.get()))) return put_in_dict(heap, dict, key, made), made;
    if (PyDict_SetItem(Owned(box(heap, dict)).get(), Owned(box(heap, key)).get(), result.get())) throw PythonError();
    return heap.share(result.get());
}

inline Value call_add(Heap& heap, Value set, Value member) {
    if (Table* table = unboxed_table(set, Kind::kSet)) {
        if (!(member = key_from(heap, member))) return {};
        if (uint32_t* vacancy; !find(heap, *table, member, vacancy)) insert(heap, *table, vacancy, member, none());
        return none();
    }
    PyObject* object = object_in(set);
    if (!object || !PySet_CheckExact(object) || !hashes_plainly(heap, member)) return {};
    if (PySet_Add(object, Owned(box(heap, member)).get())) throw PythonError();
    note_change(heap, object);
    return none();
}

// What a table for `str.translate` does to each character of ASCII.
struct Translation : Cache {
    static constexpr uint8_t kDropped = 0x80, kUnknown = 0x81;
    uint8_t of[128];
};

inline Value call_translate(Heap& heap, Instruction& step) {
    const Value string = heap.string(*step.a), table = *step.b;
    if (!string.is(Kind::kText) || !(table.head & kLasting) || type_of(table) != &PyDict_Type) return {};
    uint8_t* const of = step.cache_as<Translation>().of;
    if (step.epoch != heap.epoch || step.cached_for != table.object()) std::fill_n(of, 128, Translation::kUnknown);
    step.epoch = heap.epoch;
    step.cached_for = table.object();
    const auto entry = [&](Py_UCS4 character) { return PyDict_GetItem(table.object(), Owned(PyLong_FromLong(long(character))).get()); };
    uint8_t *start = heap.room(string.size()), *to = start;
    for (const uint8_t *at = string.data(), *end = at + string.size(); at < end;) {
        if (MAPFOLD_RARELY(*at >= 0x80)) {
            const uint8_t* first = at;
            if (entry(take_character(at))) return {};
            to = std::copy(first, at, to);
            continue;
        }
        if (MAPFOLD_RARELY(of[*at] > Translation::kDropped)) {
            PyObject* found = entry(*at);
            const Value given = found ? Heap::unbox_lasting(found) : integer(*at);
            const Value code = type_of(given) == &PyUnicode_Type && PyUnicode_GET_LENGTH(found) == 1 ? integer(PyUnicode_READ_CHAR(found, 0)) : given;
            if (!code.is(Kind::kNone) && !(code.is(Kind::kInt) && code.bits < 0x80)) return {};
            of[*at] = code.is(Kind::kNone) ? Translation::kDropped : uint8_t(code.bits);
        }
        *to = of[*at++];
        to += *to != Translation::kDropped;
    }
    return finish(heap, Kind::kText, start, to, string.head & kAscii);
}

// One step of `Counter(items)`.
inline Value tally(Heap& heap, Value counter, Value key) {
    Table* table = unboxed_table(counter, Kind::kDict);
    if (!table || !(key = key_from(heap, key))) return {};
    uint32_t* vacancy;
    Item* item = find(heap, *table, key, vacancy);
    if (!item) item = insert(heap, *table, vacancy, key, integer(0));
    ++item->value.bits;
    return none();
}

}  // namespace mapfold::vm
