// An instruction, as the machine holds it. compiler/code.py describes the same fields from the compiler's side.
#pragma once

#include <memory>
#include <vector>

#include "mapfold/kernel/exact_sum.hpp"
#include "mapfold/kernel/heap.hpp"

namespace mapfold::vm {

// What an instruction has worked out from an operand that seldom changes.
struct Cache {
    virtual ~Cache() = default;
};

// Every object that the compiler gave is kept alive by the program.
struct alignas(64) Instruction {
    uint32_t operation = 0;
    int32_t number = 0;
    Value *out = nullptr, *a = nullptr, *b = nullptr, *c = nullptr;
    Instruction* target = nullptr;
    Value* callee = nullptr;       // A built-in's native case applies only if this holds `expected`.
    PyObject* expected = nullptr;  // Or what a name is likely to be bound to.

    uint64_t epoch = 0;  // When `cached` was right.
    Value cached;
    uint64_t version = 0;  // Of the namespaces in which it was found.
    PyObject *cached_for = nullptr, *name = nullptr;
    std::vector<Value*> operands;  // Where three are not enough.

    // When the native case declines, `fallback(*arguments)` gives the result.
    struct Argument {
        Value* from;
        bool is_last_use;
    };
    std::vector<Argument> arguments;
    PyObject *fallback = nullptr, *stub = nullptr;  // If there is a Stub, it makes the fallback when that is needed.
    Instruction* handler = nullptr;
    uint64_t calls = 0;
    std::unique_ptr<Cache> cache;

    template <typename T>
    MAPFOLD_INLINE T& cache_as() {
        if (MAPFOLD_RARELY(!cache)) cache = std::make_unique<T>();
        return static_cast<T&>(*cache);
    }
};

// An empty buffer for a native case that runs no Python code while it needs it.
inline Buffer& shared_buffer() {
    static Buffer buffer;
    buffer.size = 0;
    return buffer;
}

// A reference that a cache owns.
class Reference {
   public:
    Reference() = default;
    Reference(const Reference&) = delete;
    Reference& operator=(const Reference&) = delete;
    ~Reference() { Py_XDECREF(object_); }
    MAPFOLD_INLINE PyObject* get() const { return object_; }
    void reset(PyObject* borrowed) { Py_XSETREF(object_, Py_XNewRef(borrowed)); }

   private:
    PyObject* object_ = nullptr;
};

__attribute__((noinline)) inline void let_go(Heap& heap, PyObject* object) {
    heap.epoch += Py_REFCNT(object) == 1 && !is_inert(object);
    Py_DECREF(object);
}

// The only way in which a register is written.
MAPFOLD_INLINE void assign(Heap& heap, Value& to, Value value) {
    if (MAPFOLD_RARELY(value.is(Kind::kObject))) {
        if (value.head == Value::kCounted) Py_INCREF(value.object());
        value.head &= ~uint64_t(kFresh);
    }
    const bool owned = to.head == Value::kCounted;
    PyObject* const before = to.object();
    to.head = value.head;
    to.bits = value.bits;
    if (MAPFOLD_RARELY(owned)) let_go(heap, before);
}

// The objects and types that native cases need. compiler/native.pyx sets them, and keeps them alive.
struct Known {
    PyObject *unbound, *counter, *defaultdict, *decimal, *pattern, *tuple_getter, *compile_pattern, *rematch, *pause;
    PyObject* class_name;
};
inline Known known;

// The kernel's iterators, which lend their items: a key's values, a task's records, and a join's matches.
// compiler/native.pyx supplies the functions. A negative result is an error.
struct Lenders {
    bool (*is_lender)(PyObject*);
    int (*next_of_object)(PyObject* lender, Heap*, Value* item);  // 0 at the end.
    int (*begin_values)(Value);
    int (*next_of_values)(Value, Heap*, Value* item);
    int (*add_integers)(Value, int64_t* total);  // Takes as many as come next and fit.
    int (*add_reals)(Value, ExactSum* total);    // The same. 1 if that was all of them, which counts as their one walk.
    PyObject* (*box_values)(Value);
};
inline Lenders lenders;

}  // namespace mapfold::vm
