// The register machine that runs a task's compiled steps.
//
// There are no frames. The compiler inlines every call that it knows, so a program is one flat list of instructions
// over one file of registers, and can be suspended anywhere by remembering an instruction. An exception is put in the
// register kThrown, and goes to the failing instruction's handler like any other jump.
#pragma once

#include "collector.hpp"
#include "operations.hpp"

namespace mapfold::vm {

enum Status { kEnded, kSuspended, kFailed, kFull, kOutpaced };

// The ends of a task, through functions that compiler/native.pyx supplies. A negative result is an error.
struct Host {
    void* self;
    int (*next_record)(void*, Heap*, Value*);  // 0 at the end.
    int (*flush)(void*);
    int (*stage)(void*, Heap*, Value);
    int (*begin_record)(void*);
    int (*end_record)(void*);
    int (*take_combined)(void*);                       // The value is what is staged.
    int (*probe)(PyObject* matches, const Buffer*);    // The buffer holds a key's bytes. 1 if it leads to records.
    int (*capture)(PyObject* matches, const Buffer*, size_t key_size);  // That key and its value, as values.
    PyObject* groups;
    uint64_t* generation;
    Buffer* staged;
    uint64_t *count, *limit;
    size_t* flush_size;
    int tag;
    bool reverse;
};

class Machine {
   public:
    // The first registers. Nothing writes kNothing, and nothing reads kDiscarded.
    enum Register { kNothing, kDiscarded, kThrown, kReserved };

    Heap heap;
    Host host{};
    std::vector<Instruction> program;
    bool may_give_up = false;       // Stop with kOutpaced, between records, if CPython would be faster.
    bool collects_always = false;  // For tests.

    Machine() = default;
    ~Machine() { clear_registers(); }

    void allocate(size_t variables, size_t constants, size_t instructions) {
        registers_.resize((variables_ = variables) + constants);
        program = std::vector<Instruction>(instructions);
        resume_ = program.data();
        heap.limit(kLeastLimit);
    }
    Value* at(size_t number) { return &registers_.at(number); }
    Instruction* instruction(size_t number) { return &program.at(number); }

    // The record that it was suspended with, as a new reference.
    PyObject* take_record() { return std::exchange(record_, nullptr); }

    // Makes the next `run` throw the exception where the program was suspended. False if it is between records.
    bool throw_in(PyObject* exception) {
        if (resume_ == program.data()) return false;
        assign(heap, registers_[kThrown], pointer(Kind::kObject, exception));
        resume_ = resume_[-1].handler;
        return true;
    }

    Status run() {
        ++heap.epoch;
        for (Instruction* step = std::exchange(resume_, program.data());; step = catch_native(*failing_)) {
            try {
                return dispatch(step);
            } catch (const PythonError&) {
            } catch (const std::bad_alloc&) {
                PyErr_NoMemory();
            } catch (const std::invalid_argument& error) {
                PyErr_SetString(PyExc_ValueError, error.what());
            }
        }
    }

   private:
    static constexpr size_t kLeastLimit = 512 << 10, kMostAtOnce = 256;
    static constexpr uint64_t kBetweenPauses = 1 << 20, kBetweenReviews = 512;
    // In units of what a native instruction saves: what a fallback costs, and what a record saves on its way.
    static constexpr uint64_t kFallbackCost = 5, kRecordSaving = 8;

    // Labels as values keep one indirect jump for each instruction, which the processor predicts separately.
    Status dispatch(Instruction* step) {
#define MAPFOLD_VALUE(name, function) &&do_##name,
#define MAPFOLD_TEST(name, function) &&test_##name, &&jump_if_##name, &&jump_unless_##name,
#define MAPFOLD_CALL(name, function) &&call_##name,
#define MAPFOLD_FLOW(name) &&do_##name,
        static const void* const labels[] = {MAPFOLD_OPERATIONS(MAPFOLD_VALUE, MAPFOLD_TEST, MAPFOLD_CALL, MAPFOLD_FLOW)};
#undef MAPFOLD_VALUE
#undef MAPFOLD_TEST
#undef MAPFOLD_CALL
#undef MAPFOLD_FLOW
        Value result;
        uint64_t executed = 0;  // Since it was last added to `executed_`.

#define GO_TO(instruction) do { failing_ = step = (instruction); ++executed; goto* labels[step->operation]; } while (false)
#define FINISH(value) do { if (MAPFOLD_RARELY(!(result = (value)))) goto do_python; assign(heap, *step->out, result); GO_TO(step + 1); } while (false)
#define BRANCH(function, when) do { \
        if (MAPFOLD_RARELY(!(result = apply<function>(heap, *step))) && !(result = fall_back(*step))) GO_TO(catch_at(step)); \
        if (bool(result.bits) == (when)) GO_TO(step->target); \
        GO_TO(step + 1); \
    } while (false)
#define MAPFOLD_VALUE(name, function) do_##name: FINISH(apply<function>(heap, *step));
#define MAPFOLD_TEST(name, function) \
    test_##name: FINISH(apply<function>(heap, *step)); \
    jump_if_##name: BRANCH(function, true); \
    jump_unless_##name: BRANCH(function, false);
#define MAPFOLD_CALL(name, function) \
    call_##name: if (MAPFOLD_RARELY(step->callee->object() != step->expected || !step->callee->is(Kind::kObject))) goto do_python; \
    FINISH(apply<function>(heap, *step));
#define MAPFOLD_FLOW(name)
#define SAFEPOINT() if (MAPFOLD_RARELY(heap.is_due | (executed > kBetweenPauses))) pause(std::exchange(executed, 0))
#define EMITTED() do { if (MAPFOLD_RARELY((++*host.count >= *host.limit) | (host.staged->size >= *host.flush_size))) goto sink_is_full; GO_TO(step + 1); } while (false)

        GO_TO(step);
        MAPFOLD_OPERATIONS(MAPFOLD_VALUE, MAPFOLD_TEST, MAPFOLD_CALL, MAPFOLD_FLOW)

    do_trace:
        Owned(PyObject_CallMethod(step->stub, "trace", "O", registers_[kThrown].object()));
        GO_TO(step + 1);
    do_python:
        if (!(result = fall_back(*step))) GO_TO(catch_at(step));
        assign(heap, *step->out, result);
        if (step->out == &registers_[kDiscarded]) assign(heap, *step->out, {});
        GO_TO(step + 1);
    do_repeat:
        SAFEPOINT();
    do_jump:
        GO_TO(step->target);
    do_move:
        assign(heap, *step->out, {step->a->head, step->a->bits});
        GO_TO(step + 1);
    do_take:
        result = {step->a->head == Value::kCounted ? Value::kCounted | kFresh : step->a->head, step->a->bits};
        step->a->head = 0;
        assign(heap, *step->out, result);
        GO_TO(step + 1);
    do_clear:
        for (Value* operand : step->operands) assign(heap, *operand, {});
        GO_TO(step + 1);
    do_release:
        if (MAPFOLD_RARELY(heap.holds_objects)) release(*step);
        GO_TO(step + 1);
    do_unpack:
        if (MAPFOLD_RARELY(!unpack_into_operands(heap, *step)) && !unpack_in_python(*step)) GO_TO(catch_at(step));
        GO_TO(step + 1);
    do_next:
        SAFEPOINT();
        if (!(result = next_item(heap, step->a, step->number ? step->b : nullptr))) GO_TO(step + 1);
        assign(heap, *step->out, result);
        GO_TO(step->target);
    do_record: {
        if (MAPFOLD_RARELY(heap.holds_objects | heap.has_outgrown_cache())) clear_registers();
        if (MAPFOLD_RARELY(++records_ % kBetweenReviews == 0) && is_outpaced(std::exchange(executed, 0))) return kOutpaced;
        Value record;
        const int found = host.next_record(host.self, &heap, &record);
        if (found <= 0) return clear_registers(), found ? kFailed : kEnded;
        assign(heap, *step->out, {record.head, record.bits});
        if (step->number) assign(heap, *step->b, pointer(Kind::kValues, host.groups, *host.generation << 32));
        GO_TO(step->target);
    }
    do_raise: {
        PyObject* exception = Py_NewRef(registers_[kThrown].object());
        clear_registers();
        PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
        return kFailed;
    }
    do_suspend:
        record_ = box(heap, *step->a);
        resume_ = step + 1;
        executed_ += executed;
        return kSuspended;
    do_emit_pair:
        stage(*step);
        EMITTED();
    do_emit_pairs:
        emit_pairs(*step);
        if (MAPFOLD_RARELY(host.staged->size >= *host.flush_size)) goto sink_is_full;
        GO_TO(step + 1);
    do_stage_pair:
        pair_start_ = host.staged->size;
        stage(*step);
        GO_TO(step + 1);
    do_emit_staged:
        if (MAPFOLD_RARELY(!(result = *step->a).is(Kind::kInt) || result.bits >= uint64_t(step->number)) && !(result = fall_back(*step))) {
            GO_TO(catch_at(step));
        }
        set_partition(*host.staged, pair_start_, uint32_t(result.bits));
        EMITTED();
    do_check_key:
        scratch_.size = 0;
        if (!step->a->is(Kind::kText)) append_key(heap, scratch_, *step->a, true);
        GO_TO(step + 1);
    do_emit_ordered:
        stage_ordered(*host.staged, host.reverse, bool(*step->b), ValueWriter{heap, *step->b ? *step->b : *step->a, *step->a, {}, false});
        EMITTED();
    do_emit_line:
        append_line(heap, *host.staged, *step->a);
        EMITTED();
    do_emit_unboxed:
        if (host.stage(host.self, &heap, {step->a->head, step->a->bits}) < 0) GO_TO(catch_at(step));
        EMITTED();
    do_emit_kept:
        if (host.begin_record(host.self) < 0) GO_TO(catch_at(step));
        append_value(heap, *host.staged, *step->a);
        goto end_record;
    do_emit_sorted_pair:
        if (host.begin_record(host.self) < 0) GO_TO(catch_at(step));
        stage(*step);
    end_record:
        if (host.end_record(host.self) < 0) GO_TO(catch_at(step));
        EMITTED();
    do_emit_value:
        append_value(heap, *host.staged, *step->a);
    do_emit_nothing:
        EMITTED();
    do_emit_combined:
        if (step->a->head != step->c->head || step->a->bits != step->c->bits) goto do_python;
        append_value(heap, *host.staged, *step->b);
        if (host.take_combined(host.self) < 0) GO_TO(catch_at(step));
        GO_TO(step + 1);
    do_probe:
        probe(*step);
        GO_TO(step + 1);
    sink_is_full:
        if (host.staged->size >= *host.flush_size) {
            ++heap.epoch;  // A combiner may run.
            if (host.flush(host.self) < 0) GO_TO(catch_at(step));
        }
        if (*host.count < *host.limit) GO_TO(step + 1);
        resume_ = step + 1;
        executed_ += executed;
        return kFull;
#undef GO_TO
#undef FINISH
#undef BRANCH
#undef MAPFOLD_VALUE
#undef MAPFOLD_TEST
#undef MAPFOLD_CALL
#undef MAPFOLD_FLOW
#undef SAFEPOINT
#undef EMITTED
    }

    MAPFOLD_INLINE void stage(const Instruction& step) {
        const auto read = [](const Value* from) { return Value{from->head, from->bits}; };
        stage_pair(*host.staged, host.tag, ValueWriter{heap, read(step.a), read(step.b), read(step.c), true});
    }

    // Stops short of anything uncommon, and of the sink's limit, since the loop that follows can do the rest.
    MAPFOLD_INLINE void emit_pairs(const Instruction& step) {
        const Value list = step.a[0], value = *step.b;
        if (!list.is_sequence() || step.a[2].bits != kForward || value.kind() > Kind::kFloat || host.tag >= 0) return;
        const size_t first = step.a[1].bits, size = list.sequence().size;
        if (first >= size) return;
        const Value* const items = list.sequence().items + first;
        const size_t most = std::min({size - first, kMostAtOnce, *host.limit - *host.count - 1});
        const size_t count = value.is(Kind::kInt) && value.bits < 0x80 && items->is(Kind::kText) ? stage_short_keys(*host.staged, items, most, value)
                                                                                                  : stage_plain_keys(heap, *host.staged, items, most, value);
        if (!count) return;
        step.a[1].bits += count;
        *host.count += count;
        assign(heap, *step.out, {items[count - 1].head, items[count - 1].bits});
    }

    void probe(const Instruction& step) {
        scratch_.size = 0;
        append_key(heap, scratch_, *step.a, true);
        if (!host.probe(step.c->object(), &scratch_)) return;
        scratch_.size = 0;
        append_value(heap, scratch_, *step.a);
        const size_t key_size = scratch_.size;
        append_value(heap, scratch_, *step.b);
        if (host.capture(step.c->object(), &scratch_, key_size) < 0) throw PythonError();
    }

    __attribute__((noinline)) void release(const Instruction& step) {
        // Only a collection finds that a box is no longer needed. It is worth one while that is cheap.
        const bool collects = heap.holds_finalizers && heap.holds_boxes && heap.used() < kLeastLimit / 8;
        for (Value* operand : step.operands) {
            if (collects || operand->head == Value::kCounted) assign(heap, *operand, {});
        }
        if (!collects) return;
        heap.holds_finalizers = false;
        Collector::collect(heap, registers_.data(), registers_.data() + variables_);
    }

    // Calls the instruction's fallback. Absent if that raised.
    __attribute__((noinline)) Value fall_back(Instruction& step) {
        // The stub keeps its function alive.
        if (!step.fallback) step.fallback = Owned(PyObject_CallNoArgs(step.stub)).get();
        ++step.calls;
        ++fallbacks_;
        // A fallback may run another machine, but never this one.
        struct Boxed {
            std::vector<PyObject*>& objects;
            ~Boxed() {
                for (; !objects.empty(); objects.pop_back()) Py_DECREF(objects.back());
            }
        } boxed{arguments_};
        for (const auto [from, is_last_use] : step.arguments) {
            PyObject* object = arguments_.emplace_back(box(heap, *from));
            // The register keeps the object, so that it is one object from now on.
            const bool is_new = (from->is_string() && !(from->head & kWhole)) || from->is_either(Kind::kDecimal);
            if (is_new && !is_last_use) assign(heap, *from, heap.unbox(object));
        }
        for (const auto [from, is_last_use] : step.arguments) {
            if (is_last_use) assign(heap, *from, {});
        }
        PyObject* result = PyObject_Vectorcall(step.fallback, arguments_.data(), arguments_.size(), nullptr);
        ++heap.epoch;
        return result ? heap.adopt(result) : Value{};
    }

    __attribute__((noinline)) bool unpack_in_python(Instruction& step) {
        const Value items = fall_back(step);
        if (!items) return false;
        const Owned tuple(items.object());
        for (size_t i = 0; i < step.operands.size(); ++i) assign(heap, *step.operands[i], heap.unbox(PyTuple_GET_ITEM(tuple.get(), i)));
        return true;
    }

    // Takes the exception that is set, and gives the handler for it.
    __attribute__((noinline)) Instruction* catch_at(const Instruction* step) {
        PyObject *type, *exception, *traceback;
        PyErr_Fetch(&type, &exception, &traceback);
        PyErr_NormalizeException(&type, &exception, &traceback);
        PyException_SetTraceback(exception, traceback ? traceback : Py_None);
        Py_XDECREF(type);
        Py_XDECREF(traceback);
        ++heap.epoch;
        assign(heap, registers_[kThrown], heap.adopt(exception));
        return step->handler;
    }

    // The same for an exception from a native case, whose traceback does not have the user's line yet.
    Instruction* catch_native(const Instruction& step) {
        Instruction* handler = catch_at(&step);
        if (step.stub) Py_XDECREF(PyObject_CallMethod(step.stub, "trace", "O", registers_[kThrown].object()));
        PyErr_Clear();
        return handler;
    }

    // Running any Python code lets other threads and signal handlers have their turn.
    __attribute__((noinline)) void pause(uint64_t executed) {
        executed_ += executed;
        if (heap.is_due) {
            const size_t live = Collector::collect(heap, registers_.data(), registers_.data() + variables_);
            heap.limit(std::max(kLeastLimit, 3 * live));
            heap.note_collection();
            heap.is_due = collects_always;
        }
        if (executed_ - paused_at_ <= kBetweenPauses) return;
        paused_at_ = executed_;
        ++heap.epoch;
        Owned(PyObject_CallNoArgs(known.pause));
    }

    // By counts and not by the clock, so that every attempt at a task decides alike.
    __attribute__((noinline)) bool is_outpaced(uint64_t executed) {
        executed_ += executed;
        return may_give_up && fallbacks_ * (kFallbackCost + 1) > executed_ + records_ * kRecordSaving;
    }

    __attribute__((noinline)) void clear_registers() {
        for (size_t i = 0; i < variables_; ++i) assign(heap, registers_[i], {});
        heap.clear();
        heap.limit(kLeastLimit);
        heap.is_due = collects_always;
    }

    std::vector<Value> registers_;  // The variables, and then the constants.
    size_t variables_ = 0, pair_start_ = 0;
    Instruction *resume_ = nullptr, *failing_ = nullptr;
    PyObject* record_ = nullptr;
    std::vector<PyObject*> arguments_;
    Buffer scratch_;
    uint64_t records_ = 0, executed_ = 0, fallbacks_ = 0, paused_at_ = 0;
};

}  // namespace mapfold::vm
