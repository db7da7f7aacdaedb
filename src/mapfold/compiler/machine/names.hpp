// Globals, closures' cells, attributes and types: whatever is read from Python's own objects by name.
#pragma once

#include "lookups.hpp"

namespace mapfold::vm {

// The value that a name is bound to. The likely one needs no reference, and is not looked up again in this epoch.
MAPFOLD_INLINE Value bound_value(Heap& heap, Instruction& step, PyObject* found) {
    if (!found) return {};
    const Value value = found == step.expected ? Heap::unbox_lasting(found) : heap.unbox(found);
    if (found == step.expected || value.kind() < Kind::kText) {
        step.epoch = heap.epoch;
        step.cached = value;
    }
    return value;
}

// `a` holds the globals, and `b` the builtins.
__attribute__((noinline)) inline Value look_up_global(Heap& heap, Instruction& step) {
    PyObject* found = PyDict_GetItem(step.a->object(), step.name);
    return bound_value(heap, step, found ? found : PyDict_GetItem(step.b->object(), step.name));
}

MAPFOLD_INLINE Value get_global(Heap& heap, Instruction& step) {
    return step.epoch == heap.epoch ? Value{step.cached.head, step.cached.bits} : look_up_global(heap, step);
}

inline Value set_global(Heap& heap, Instruction& step) {
    if (PyDict_SetItem(step.a->object(), step.name, Owned(box(heap, *step.b)).get())) throw PythonError();
    ++heap.epoch;
    return none();
}

MAPFOLD_INLINE Value get_cell(Heap& heap, Instruction& step) {
    return step.epoch == heap.epoch ? step.cached : bound_value(heap, step, PyCell_GET(step.a->object()));
}

// A variable that an inner function may capture has a cell only once such a function has been made.
// Until then `a` is unbound, and these do nothing. `b` is the variable, which may be unbound too.
MAPFOLD_INLINE Value write_cell(Heap& heap, Value cell, Value variable) {
    if (MAPFOLD_RARELY(cell)) {
        PyCell_Set(cell.object(), variable ? Owned(box(heap, variable)).get() : nullptr);
        ++heap.epoch;
    }
    return none();
}

inline Value read_cell(Heap& heap, Instruction& step) {
    if (!*step.a) return none();
    PyObject* content = PyCell_GET(step.a->object());
    assign(heap, *step.b, content ? heap.unbox(content) : Value{});
    return none();
}

inline Value make_cell(Heap& heap, Value cell, Value variable) {
    return cell ? cell : heap.adopt(PyCell_New(variable ? Owned(box(heap, variable)).get() : nullptr));
}

MAPFOLD_INLINE Value check_bound(Heap&, Value variable) { return variable ? none() : Value{}; }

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

inline Value look_up_attribute(Heap& heap, Instruction& step) {
    const Value owner = *step.a;
    PyObject* object = owner.is(Kind::kObject) ? plain_attribute(owner.object(), step.name) : nullptr;
    if (!object) return {};
    if (PyCFunction_Check(object) && PyCFunction_Check(step.expected) && PyCFunction_GET_SELF(object) == PyCFunction_GET_SELF(step.expected) &&
        PyCFunction_GET_FUNCTION(object) == PyCFunction_GET_FUNCTION(step.expected) && PyType_Check(owner.object())) {
        Py_SETREF(object, Py_NewRef(step.expected));  // A class's method of C, bound anew.
    }
    const bool is_method = PyMethod_Check(object) || PyCFunction_Check(object);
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
    const bool is_cached = step.epoch == heap.epoch && step.a->object() == step.cached_for && step.a->is(Kind::kObject);
    return is_cached ? Value{step.cached.head, step.cached.bits} : look_up_attribute(heap, step);
}

// With `number` set, as `object.__setattr__` does.
inline Value set_attribute(Heap& heap, Instruction& step) {
    if (!step.a->is(Kind::kObject)) return {};
    PyObject *owner = step.a->object(), *in_class = _PyType_Lookup(Py_TYPE(owner), step.name);
    if (!step.number && Py_TYPE(owner)->tp_setattro != PyObject_GenericSetAttr) return {};
    if (in_class && Py_TYPE(in_class)->tp_descr_set && !Py_IS_TYPE(in_class, &PyMemberDescr_Type)) return {};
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
    PyObject* method = step.a->object();
    if (!step.a->is(Kind::kObject) || !PyMethod_Check(method) || !is_function_of(step, PyMethod_GET_FUNCTION(method))) return boolean(false);
    PyObject* owner = PyMethod_GET_SELF(method);
    assign(heap, *step.operands[0], owner == step.name ? Heap::unbox_lasting(owner) : heap.unbox(owner));
    return boolean(true);
}

// Whether reading `name` of `a` calls the property `expected`.
MAPFOLD_INLINE Value is_property(Heap&, Instruction& step) {
    PyTypeObject* type = step.a->is(Kind::kObject) ? Py_TYPE(step.a->object()) : nullptr;
    return boolean(type && type->tp_getattro == PyObject_GenericGetAttr && _PyType_Lookup(type, step.name) == step.expected);
}

// An instance of a class, before `__init__`.
inline Value make_instance(Heap& heap, Value of) {
    PyTypeObject* type = reinterpret_cast<PyTypeObject*>(of.object());
    return adopt_or_decline(heap, PyBaseObject_Type.tp_new(type, Owned(PyTuple_New(0)).get(), nullptr));
}

// Whether `a` is the class in the one operand, and calling it is `make_instance` and then the function `expected`.
inline Value is_plain_class(Heap&, Instruction& step) {
    if (!step.a->is(Kind::kObject) || step.a->bits != step.operands[0]->bits) return boolean(false);
    PyTypeObject* type = reinterpret_cast<PyTypeObject*>(step.a->object());
    return boolean(Py_TYPE(type)->tp_call == PyType_Type.tp_call && type->tp_new == PyBaseObject_Type.tp_new &&
                   is_function_of(step, _PyType_Lookup(type, step.name)));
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
        const bool may_pose = a.is(Kind::kObject) && (type->tp_getattro != PyObject_GenericGetAttr ||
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

// Whether `except b` takes the exception `a`.
inline Value is_caught_by(Heap& heap, Value a, Value b) {
    const Items choices(b);
    bool is_caught = false;
    for (size_t i = 0; i < (choices.kind == Kind::kTuple ? choices.size : 1); ++i) {
        const Value choice = choices.kind == Kind::kTuple ? choices.at(heap, i) : b;
        if (!choice.is(Kind::kObject) || !PyExceptionClass_Check(choice.object())) return {};
        is_caught |= PyErr_GivenExceptionMatches(a.object(), choice.object()) != 0;
    }
    return boolean(is_caught);
}

// Exchanges the register with the exception that `sys.exception()` gives.
inline Value swap_handled(Heap& heap, Instruction& step) {
    PyObject* before = PyErr_GetHandledException();
    PyErr_SetHandledException(step.a->is(Kind::kObject) ? step.a->object() : nullptr);
    assign(heap, *step.a, before ? heap.adopt(before) : none());
    return none();
}

}  // namespace mapfold::vm
