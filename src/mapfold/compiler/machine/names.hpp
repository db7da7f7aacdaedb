// Globals, closures' cells, and the exception that is being handled.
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

// A number that changes whenever either namespace does.
#if PY_VERSION_HEX < 0x030c0000
inline uint64_t version_of(const Heap&, PyObject* globals, PyObject* builtins, bool) {
    return reinterpret_cast<PyDictObject*>(globals)->ma_version_tag + reinterpret_cast<PyDictObject*>(builtins)->ma_version_tag;
}
#else
inline uint64_t version_of(const Heap& heap, PyObject* globals, PyObject* builtins, bool is_first) {
    static uint64_t changes = 1;
    static const int watcher = PyDict_AddWatcher([](PyDict_WatchEvent, PyObject*, PyObject*, PyObject*) { return ++changes, 0; });
    if (watcher < 0) return PyErr_Clear(), heap.epoch;
    if (is_first && (PyDict_Watch(watcher, globals) || PyDict_Watch(watcher, builtins))) throw PythonError();
    return changes;
}
#endif

// `a` holds the globals, and `b` the builtins.
__attribute__((noinline)) inline Value look_up_global(Heap& heap, Instruction& step) {
    const uint64_t version = version_of(heap, step.a->object(), step.b->object(), !step.version);
    if (version == step.version && step.cached) return step.epoch = heap.epoch, step.cached;
    step.version = version;
    step.cached = {};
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
