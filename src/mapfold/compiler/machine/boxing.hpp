// Makes objects of unboxed values, and reads containers alike whether they are boxed or not.
#pragma once

#include <string>

#include "instruction.hpp"

namespace mapfold::vm {

constexpr size_t kLongString = 256;

// A new reference to anything but a container or a match.
inline PyObject* box_scalar(Heap& heap, Value value) {
    switch (value.kind()) {
        case Kind::kAbsent: return Py_NewRef(known.unbound);
        case Kind::kNone: return Py_NewRef(Py_None);
        case Kind::kBool: return PyBool_FromLong(long(value.bits));
        case Kind::kInt: return checked(PyLong_FromLongLong(value.integer()));
        case Kind::kFloat: return checked(PyFloat_FromDouble(value.real()));
        case Kind::kText: case Kind::kBytes: break;
        case Kind::kDecimal: {
            const std::string spelling = std::to_string(value.integer()) + "E-" + std::to_string(value.size());
            return checked(PyObject_CallFunction(known.decimal, "s", spelling.c_str()));
        }
        case Kind::kValues: return checked(lenders.box_values(value));
        default: return Py_NewRef(value.object());
    }
    if (value.head & kWhole) return Py_NewRef(value.whole());
    const size_t size = value.size();
    const std::pair<uint64_t, uint64_t> name{value.bits, size << 8 | uint8_t(value.kind())};
    if (size > kLongString) {
        if (const auto known = heap.boxed_strings.find(name); known != heap.boxed_strings.end()) return Py_NewRef(known->second);
    }
    PyObject* made = value.is(Kind::kBytes) ? bytes_from(value.data(), size)
                     : size > 1 && (value.head & kAscii) ? text_from_ascii(value.data(), size)
                                                         : text_from_utf8(value.data(), size);
    if (size > kLongString) {
        heap.pin(made, size);
        heap.boxed_strings[name] = made;
        heap.latest_copy = {made, value};
    }
    return made;
}

inline PyObject* new_instance(PyTypeObject* type) { return PyBaseObject_Type.tp_new(type, Owned(PyTuple_New(0)).get(), nullptr); }

// Containers may nest to any depth and hold themselves, so each is made empty, and filled from a list of work.
class Boxer {
   public:
    explicit Boxer(Heap& heap) : heap_(heap) {}

    PyObject* box(Value value) {
        Owned made(begin(value));
        for (fill_sequences(); !tables_.empty();) {
            const Value table = tables_.back();
            tables_.pop_back();
            fill_table(table);
        }
        if (is_mutable_) {
            heap_.holds_objects = heap_.holds_boxes = true;
            heap_.weigh_unknown();  // The boxes before this one may have come to hold anything.
        }
        return made.release();
    }

   private:
    PyObject* begin(Value value) {
        if (value.is(Kind::kMatch)) return Py_NewRef(box_match(value.match()));
        if (!value.is_container()) return box_scalar(heap_, value);
        Container& container = value.sequence();
        if (container.box) return Py_NewRef(container.box);
        if (value.is(Kind::kMethod)) {
            const Value* parts = value.sequence().items;
            const Owned method(PyMethod_New(parts[0].object(), Owned(begin(parts[1])).get()));
            heap_.pin(container.box = method.get());
            return Py_NewRef(container.box);
        }
        Owned made(value.is(Kind::kInstance) ? new_instance(value.table().type)
                   : value.is(Kind::kTuple) ? PyTuple_New(container.size)
                   : value.is(Kind::kList) ? PyList_New(container.size)
                   : value.is(Kind::kSet)  ? PySet_New(nullptr) : new_dict(value.table()));
        heap_.pin(container.box = made.get());
        is_mutable_ |= !value.is(Kind::kTuple);
        if (!value.is_sequence()) {
            tables_.push_back(value);
        } else if (!next_) {
            next_ = value;
        } else {
            sequences_.push_back(value);
        }
        return made.release();
    }

    static PyObject* new_dict(const Table& table) {
        if (table.flavor == Flavor::kPlain) return PyDict_New();
        if (table.flavor == Flavor::kDefault) return PyObject_CallOneArg(known.defaultdict, table.factory);
        return PyDict_Type.tp_new(reinterpret_cast<PyTypeObject*>(known.counter), Owned(PyTuple_New(0)).get(), nullptr);
    }

    PyObject* box_match(Match& match) {
        if (match.box) return match.box;
        const Owned subject(box_scalar(heap_, match.subject));
        const Owned made(PyObject_CallFunction(known.rematch, "OOI", match.pattern, subject.get(), match.mode));
        heap_.pin(match.box = made.get());
        ++heap_.epoch;
        return match.box;
    }

    void fill_sequences() {
        while (next_) {
            const Value value = std::exchange(next_, Value{});
            Sequence& from = value.sequence();
            PyObject** to = PySequence_Fast_ITEMS(from.box);
            for (size_t i = 0; i < from.size; ++i) to[i] = begin(from.items[i]);
            if (value.is(Kind::kList)) from.size = from.capacity = 0;
            if (next_ || sequences_.empty()) continue;
            next_ = sequences_.back();
            sequences_.pop_back();
        }
    }

    // Adding the members in their order also gives a set the layout, and so the order, that CPython's would have.
    void fill_table(Value value) {
        Table& from = value.table();
        for (const Item* item = from.items; item < from.items + from.size; ++item) {
            const Owned key(begin(item->key)), content(begin(item->value));
            fill_sequences();
            const auto set = value.is(Kind::kInstance) ? PyObject_GenericSetAttr : PyDict_SetItem;
            if (value.is(Kind::kSet) ? PySet_Add(from.box, key.get()) : set(from.box, key.get(), content.get())) throw PythonError();
        }
        from.size = from.capacity = 0;
        from.slots = nullptr;
    }

    Heap& heap_;
    bool is_mutable_ = false;
    Value next_;  // The first of `sequences_`, so that a flat one needs no allocation.
    std::vector<Value> sequences_, tables_;
};

// A new reference.
MAPFOLD_INLINE PyObject* box(Heap& heap, Value value) {
    if (value.is(Kind::kObject)) return Py_NewRef(value.object());
    return value.kind() >= Kind::kTuple && value.kind() <= Kind::kMethod ? Boxer(heap).box(value) : box_scalar(heap, value);
}

// The object that holds the value's contents, or null if they are unboxed.
MAPFOLD_INLINE PyObject* object_in(Value value) {
    if (value.is(Kind::kObject)) return value.object();
    return value.is(Kind::kList) || value.is_table() || value.is(Kind::kInstance) ? value.sequence().box : nullptr;
}

// The same if it is a dictionary whose methods are dict's, but for what it does about a missing key.
MAPFOLD_INLINE PyObject* dict_in(Value value) {
    PyObject* object = object_in(value);
    if (!object) return nullptr;
    PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    return PyDict_CheckExact(object) || type == known.counter || type == known.defaultdict ? object : nullptr;
}

MAPFOLD_INLINE Table* unboxed_table(Value value, Kind kind) {
    return value.is(kind) && !value.table().box ? &value.table() : nullptr;
}

MAPFOLD_INLINE Sequence* unboxed_list(Value value) {
    return value.is(Kind::kList) && !value.sequence().box ? &value.sequence() : nullptr;
}

// A tuple or a list. It is valid until Python code runs or the list changes.
struct Items {
    Kind kind = Kind::kAbsent;
    size_t size = 0;
    const Value* values = nullptr;
    PyObject* const* objects = nullptr;

    MAPFOLD_INLINE explicit Items(Value value) {
        if (PyObject* object = object_in(value); MAPFOLD_RARELY(object)) {
            if (!PyList_CheckExact(object) && !is_like_tuple(Py_TYPE(object))) return;
            kind = PyList_CheckExact(object) ? Kind::kList : Kind::kTuple;
            size = size_t(Py_SIZE(object));
            objects = PySequence_Fast_ITEMS(object);
        } else if (value.is_sequence()) {
            kind = value.kind();
            size = value.sequence().size;
            values = value.sequence().items;
        }
    }
    MAPFOLD_INLINE explicit operator bool() const { return kind != Kind::kAbsent; }
    MAPFOLD_INLINE Value at(Heap& heap, size_t index) const { return values ? values[index] : heap.unbox(objects[index]); }

    // A tuple, or a subclass such as a named tuple that does nothing differently.
    MAPFOLD_INLINE static bool is_like_tuple(PyTypeObject* type) {
        return type == &PyTuple_Type || (PyType_FastSubclass(type, Py_TPFLAGS_TUPLE_SUBCLASS) && inherits_all(type));
    }

   private:
    static bool inherits_all(PyTypeObject* type) {
        const PyTypeObject& tuple = PyTuple_Type;
        const PySequenceMethods &ours = *type->tp_as_sequence, &theirs = *tuple.tp_as_sequence;
        const PyNumberMethods* number = type->tp_as_number;
        return type->tp_iter == tuple.tp_iter && type->tp_richcompare == tuple.tp_richcompare &&
               type->tp_hash == tuple.tp_hash && type->tp_as_mapping->mp_subscript == tuple.tp_as_mapping->mp_subscript &&
               ours.sq_length == theirs.sq_length && ours.sq_contains == theirs.sq_contains &&
               ours.sq_concat == theirs.sq_concat && ours.sq_repeat == theirs.sq_repeat &&
               !(number && (number->nb_bool || number->nb_add || number->nb_multiply || number->nb_inplace_add ||
                            number->nb_inplace_multiply || number->nb_remainder));
    }
};

// The type of the object that the value is or stands for. Null for the kinds whose types nothing asks about.
inline PyTypeObject* type_of(Value value) {
    switch (value.kind()) {
        case Kind::kNone: return Py_TYPE(Py_None);
        case Kind::kBool: return &PyBool_Type;
        case Kind::kInt: return &PyLong_Type;
        case Kind::kFloat: return &PyFloat_Type;
        case Kind::kText: return &PyUnicode_Type;
        case Kind::kBytes: return &PyBytes_Type;
        case Kind::kTuple: return &PyTuple_Type;
        case Kind::kList: return &PyList_Type;
        case Kind::kSet: return &PySet_Type;
        case Kind::kDict:
            if (value.table().flavor == Flavor::kPlain) return &PyDict_Type;
            return reinterpret_cast<PyTypeObject*>(value.table().flavor == Flavor::kCounter ? known.counter : known.defaultdict);
        case Kind::kInstance: return value.table().type;
        case Kind::kDecimal: return reinterpret_cast<PyTypeObject*>(known.decimal);
        case Kind::kObject: return Py_TYPE(value.object());
        default: return nullptr;
    }
}

// The result of a call into CPython that had no effect. If it failed, the fallback repeats it to raise the error.
inline Value adopt_or_decline(Heap& heap, PyObject* result) {
    if (result) return heap.adopt(result);
    PyErr_Clear();
    return {};
}

}  // namespace mapfold::vm
