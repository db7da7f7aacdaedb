// Attributes and methods, of Python's own objects and of unboxed instances of users' classes.
//
// An unboxed instance is a Table whose keys are the interned names of its attributes.
#pragma once

#include "names.hpp"

namespace mapfold::vm {

// Whether getting an attribute through what the class holds under its name runs no Python code.
inline bool is_plain_attribute(PyObject* in_class) {
    if (!in_class || !Py_TYPE(in_class)->tp_descr_get) return true;
    const PyTypeObject* type = Py_TYPE(in_class);
    return type == &PyFunction_Type || type == &PyMemberDescr_Type || type == &PyMethodDescr_Type || type == &PyStaticMethod_Type ||
           type == &PyClassMethodDescr_Type || type == reinterpret_cast<PyTypeObject*>(known.tuple_getter) ||
           (type == &PyClassMethod_Type && PyFunction_Check(Owned(PyObject_GetAttrString(in_class, "__func__")).get()));
}

// A new reference, or null if only Python can say.
inline PyObject* plain_attribute(PyObject* owner, PyObject* name) {
    PyTypeObject* type = Py_TYPE(owner);
    if (PyModule_CheckExact(owner)) {
        return _PyType_Lookup(type, name) ? nullptr : Py_XNewRef(PyDict_GetItem(PyModule_GetDict(owner), name));
    }
    PyObject* in_class = _PyType_Lookup(type, name);
    if (type->tp_getattro == PyType_Type.tp_getattro) {
        if (in_class && Py_TYPE(in_class)->tp_descr_set) return nullptr;
        PyObject* own = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(owner), name);
        if (!own || !is_plain_attribute(own)) return nullptr;
    } else if (type->tp_getattro != PyObject_GenericGetAttr) {
        return nullptr;
    } else if (!is_plain_attribute(in_class) && !(Py_IS_TYPE(in_class, &PyGetSetDescr_Type) && is_inert(owner))) {
        return nullptr;
    }
    PyObject* found = type->tp_getattro(owner, name);
    if (!found) PyErr_Clear();
    return found;
}

struct BoundMethod : Cache {
    Reference method;
};

// What the class has under the instruction's name, or null.
MAPFOLD_INLINE PyObject* class_member(Heap& heap, Instruction& step, PyTypeObject* type) {
    if (MAPFOLD_RARELY(step.epoch != heap.epoch || step.cached_for != reinterpret_cast<PyObject*>(type) || step.cached)) {
        step.epoch = heap.epoch;
        step.cached_for = reinterpret_cast<PyObject*>(type);
        step.cached = pointer(Kind::kAbsent, _PyType_Lookup(type, step.name));
    }
    return step.cached.object();
}

// Whether the member of a class takes reads and writes of its name away from the instance's own storage.
MAPFOLD_INLINE bool intercepts(PyObject* member) {
    return member && Py_TYPE(member)->tp_descr_set && !Py_IS_TYPE(member, &PyMemberDescr_Type);
}

MAPFOLD_INLINE Item* field_of(const Table& instance, PyObject* name) {
    for (Item *item = instance.items, *end = item + instance.size; item < end; ++item) {
        if (item->key.object() == name) return item;
    }
    return nullptr;
}

MAPFOLD_INLINE Value attribute_of_unboxed(Heap& heap, Instruction& step, Value owner) {
    PyObject* member = class_member(heap, step, owner.table().type);
    if (intercepts(member) || owner.table().type->tp_getattro != PyObject_GenericGetAttr) return {};
    if (const Item* field = field_of(owner.table(), step.name)) return {field->value.head, field->value.bits};
    if (!member || !PyFunction_Check(member)) return member && !Py_TYPE(member)->tp_descr_get ? heap.unbox(member) : Value{};
    heap.pin(member);
    return pointer(Kind::kMethod, &heap.tuple(pointer(Kind::kObject, member), owner).sequence());
}

inline Value look_up_attribute(Heap& heap, Instruction& step) {
    const Value owner = *step.a;
    if (unboxed_table(owner, Kind::kInstance)) return attribute_of_unboxed(heap, step, owner);
    PyObject* object = owner.is(Kind::kObject) || owner.is(Kind::kInstance) ? plain_attribute(object_in(owner), step.name) : nullptr;
    if (!object) return {};
    if (PyCFunction_CheckExact(object) && PyCFunction_CheckExact(step.expected) && PyCFunction_GET_SELF(object) == PyCFunction_GET_SELF(step.expected) &&
        PyCFunction_GET_FUNCTION(object) == PyCFunction_GET_FUNCTION(step.expected) && PyType_Check(object_in(owner))) {
        Py_SETREF(object, Py_NewRef(step.expected));  // A class's method of C, bound anew.
    }
    const bool is_method = PyMethod_Check(object) || PyCFunction_CheckExact(object);
    if (!(owner.head & kLasting) || (object != step.expected && !is_method && !PyLong_CheckExact(object) && !PyFloat_CheckExact(object))) {
        return heap.adopt(object);
    }
    const Owned found(object);
    step.cache_as<BoundMethod>().method.reset(object);
    step.cached_for = owner.object();
    step.epoch = heap.epoch;
    return step.cached = object == step.expected ? Heap::unbox_lasting(object) : heap.unbox(object);
}

MAPFOLD_INLINE Value get_attribute(Heap& heap, Instruction& step) {
    const bool is_cached = step.epoch == heap.epoch && step.a->object() == step.cached_for && step.a->is(Kind::kObject) && step.cached;
    return is_cached ? Value{step.cached.head, step.cached.bits} : look_up_attribute(heap, step);
}

// With `number` set, as `object.__setattr__` does.
inline Value set_attribute(Heap& heap, Instruction& step) {
    if (!step.a->is(Kind::kObject) && !step.a->is(Kind::kInstance)) return {};
    PyObject* owner = object_in(*step.a);
    PyTypeObject* type = owner ? Py_TYPE(owner) : step.a->table().type;
    PyObject* member = class_member(heap, step, type);
    if (intercepts(member) || (type->tp_setattro != PyObject_GenericSetAttr && (!step.number || PyType_FastSubclass(type, Py_TPFLAGS_TYPE_SUBCLASS)))) return {};
    if (!owner) {
        const Value value = heap.storable(*step.b);
        if (!value || !(type->tp_dictoffset || (member && Py_IS_TYPE(member, &PyMemberDescr_Type)))) return {};
        Item* field = field_of(step.a->table(), step.name);
        (field ? field : insert(heap, step.a->table(), nullptr, pointer(Kind::kObject, step.name, kLasting), {}))->value = value;
        return none();
    }
    if (PyObject_GenericSetAttr(owner, step.name, Owned(box(heap, *step.b)).get())) return PyErr_Clear(), Value{};
    note_change(heap, owner);
    return none();
}

// Looks a method up before its arguments are evaluated. For a built-in type that has it, there is nothing to do yet,
// and the result is `expected`, a mark. `number` has a bit for each Kind that has it.
inline Value find_method(Heap& heap, Instruction& step) {
    const Value owner = *step.a, mark = pointer(Kind::kObject, step.expected, kLasting);
    if (step.number >> int(owner.kind()) & 1) return mark;
    PyTypeObject* type = type_of(owner);
    const bool is_fixed = type && (dict_in(owner) || owner.is(Kind::kDict) || (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) &&
                                   !type->tp_dictoffset && type->tp_getattro == PyObject_GenericGetAttr));
    PyObject* found = is_fixed ? _PyType_Lookup(type, step.name) : nullptr;
    if (found && (Py_IS_TYPE(found, &PyMethodDescr_Type) || PyFunction_Check(found))) return mark;
    if (owner.is(Kind::kInstance)) return look_up_attribute(heap, step);
    if (!owner.is(Kind::kObject)) return {};
    PyTypeObject* itself = PyType_CheckExact(owner.object()) ? reinterpret_cast<PyTypeObject*>(owner.object()) : nullptr;
    if (itself && PyType_HasFeature(itself, Py_TPFLAGS_IMMUTABLETYPE) && _PyType_Lookup(itself, step.name)) return mark;
    return (found = plain_attribute(owner.object(), step.name)) ? heap.adopt(found) : Value{};
}

// Whether `a` is the function that was compiled, with the code `b` and the defaults `c`.
MAPFOLD_INLINE bool is_function_of(Instruction& step, PyObject* function) {
    if (function != step.expected || PyFunction_GET_CODE(function) != step.b->object()) return false;
    return PyFunction_GET_DEFAULTS(function) == (step.c->is(Kind::kNone) ? nullptr : step.c->object());
}

MAPFOLD_INLINE Value is_function(Heap&, Instruction& step) {
    return boolean(step.a->is(Kind::kObject) && is_function_of(step, step.a->object()));
}

// The same for a method. Its owner goes to the one operand.
MAPFOLD_INLINE Value is_method(Heap& heap, Instruction& step) {
    if (step.a->is(Kind::kMethod) && is_function_of(step, step.a->sequence().items[0].object())) {
        assign(heap, *step.operands[0], step.a->sequence().items[1]);
        return boolean(true);
    }
    PyObject* method = step.a->object();
    if (!step.a->is(Kind::kObject) || !PyMethod_Check(method) || !is_function_of(step, PyMethod_GET_FUNCTION(method))) return boolean(false);
    PyObject* owner = PyMethod_GET_SELF(method);
    assign(heap, *step.operands[0], owner == step.name ? Heap::unbox_lasting(owner) : heap.unbox(owner));
    return boolean(true);
}

// Whether reading `name` of `a` calls the property `expected`.
MAPFOLD_INLINE Value is_property(Heap& heap, Instruction& step) {
    PyTypeObject* type = step.a->is(Kind::kObject) || step.a->is(Kind::kInstance) ? type_of(*step.a) : nullptr;
    return boolean(type && type->tp_getattro == PyObject_GenericGetAttr && class_member(heap, step, type) == step.expected);
}

// An instance of a lasting class, before `__init__`.
inline Value make_instance(Heap& heap, Value of) {
    PyTypeObject* type = reinterpret_cast<PyTypeObject*>(of.object());
    if (type->tp_finalize || PyType_HasFeature(type, Py_TPFLAGS_IS_ABSTRACT)) return adopt_or_decline(heap, new_instance(type));
    const Value made = heap.table(Kind::kInstance, 8);
    made.table().type = type;
    return made;
}

// Whether `a` is the class in the one operand, and calling it is `make_instance` and then the function `expected`.
inline Value is_plain_class(Heap& heap, Instruction& step) {
    if (!step.a->is(Kind::kObject) || step.a->bits != step.operands[0]->bits) return boolean(false);
    PyTypeObject* type = reinterpret_cast<PyTypeObject*>(step.a->object());
    return boolean(Py_TYPE(type)->tp_call == PyType_Type.tp_call && type->tp_new == PyBaseObject_Type.tp_new &&
                   is_function_of(step, class_member(heap, step, type)));
}

inline Value call_type(Heap&, Value a) {
    PyTypeObject* type = type_of(a);
    return type ? pointer(Kind::kObject, type, PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ? 0 : uint64_t(kLasting)) : Value{};
}

inline Value call_isinstance(Heap& heap, Value a, Value wanted) {
    PyTypeObject* type = type_of(a);
    if (!type) return {};
    if (wanted.is(Kind::kObject) && wanted.object() == reinterpret_cast<PyObject*>(type)) return boolean(true);
    if (wanted.is(Kind::kObject) && PyType_CheckExact(wanted.object())) {
        if (PyType_IsSubtype(type, reinterpret_cast<PyTypeObject*>(wanted.object()))) return boolean(true);
        const bool may_pose = (a.is(Kind::kObject) || a.is(Kind::kInstance)) && (type->tp_getattro != PyObject_GenericGetAttr ||
                              _PyType_Lookup(type, known.class_name) != _PyType_Lookup(&PyBaseObject_Type, known.class_name));
        return may_pose ? Value{} : boolean(false);
    }
    const Items choices(wanted);
    if (choices.kind != Kind::kTuple) return {};
    for (size_t i = 0; i < choices.size; ++i) {
        const Value choice = choices.at(heap, i);
        const Value verdict = Items(choice) ? Value{} : call_isinstance(heap, a, choice);
        if (!verdict || verdict.bits) return verdict;
    }
    return boolean(false);
}

}  // namespace mapfold::vm
