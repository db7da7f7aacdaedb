// The memory of unboxed values: an arena, and the Python objects that those values point into or hold.
//
// Nothing is freed singly. The heap's owner empties it between records, or moves what is live to a new one when it
// is `due`. An object that an unboxed value needs is pinned until then. So that this delay cannot be noticed, only
// inert objects go into unboxed containers: those that have no finalizer, no weak references and no contents.
#pragma once

#include <chrono>
#include <map>
#include <vector>

#include "scanning.hpp"
#include "unboxed.hpp"

namespace mapfold::vm {

inline bool is_inert(PyObject* object) {
    if (PyDateTime_CheckExact(object)) {
        PyObject* zone = PyDateTime_DATE_GET_TZINFO(object);
        return zone == Py_None || Py_TYPE(zone) == Py_TYPE(PyDateTime_TimeZone_UTC);
    }
    return PyUnicode_CheckExact(object) || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
           PyBytes_CheckExact(object) || PyDate_CheckExact(object) || PyDelta_CheckExact(object);
}

class Heap {
   public:
    // Goes up whenever Python code may have run or a Python object has been changed. Caches hold for one epoch.
    uint64_t epoch = 1;
    bool is_due = false;         // It has grown past its limit.
    bool holds_objects = false;  // Some register or box may hold an object whose end could be noticed.
    bool holds_finalizers = false, holds_boxes = false;  // Both together: a box may keep a file from being closed.

    Heap() { add_chunk(kFirstChunk); }
    Heap(const Heap&) = delete;
    Heap& operator=(const Heap&) = delete;
    ~Heap() {
        unpin();
        for (uint8_t* chunk : chunks_) std::free(chunk);
    }

    // Space that becomes taken only with `commit`.
    MAPFOLD_INLINE uint8_t* room(size_t size) {
        if (MAPFOLD_RARELY(size > size_t(end_ - top_))) add_chunk(std::max(size, kChunk));
        return top_;
    }
    MAPFOLD_INLINE void commit(size_t size) { top_ += (size + 7) & ~size_t(7); }
    template <typename T>
    MAPFOLD_INLINE T* allocate(size_t count, size_t extra = 0) {
        uint8_t* start = room(count * sizeof(T) + extra);
        commit(count * sizeof(T) + extra);
        return reinterpret_cast<T*>(start);
    }

    MAPFOLD_INLINE Value copy(Kind kind, Span span, bool ascii) {
        return view(kind, {static_cast<uint8_t*>(std::memcpy(allocate<uint8_t>(span.size), span.data, span.size)), span.size}, ascii);
    }

    // Its items are not set. The caller sets them before the heap can next be collected.
    MAPFOLD_INLINE Value sequence(Kind kind, size_t size, size_t capacity) {
        Sequence* made = allocate<Sequence>(1, capacity * sizeof(Value));
        made->box = nullptr;
        made->size = uint32_t(size);
        made->capacity = uint32_t(capacity);
        made->items = reinterpret_cast<Value*>(made + 1);
        return pointer(kind, made);
    }
    MAPFOLD_INLINE Value tuple(Value first, Value second) {
        const Value made = sequence(Kind::kTuple, 2, 2);
        made.sequence().items[0] = first;
        made.sequence().items[1] = second;
        return made;
    }
    MAPFOLD_INLINE void push(Sequence& list, Value item) {
        if (MAPFOLD_RARELY(list.size == list.capacity)) grow(list);
        list.items[list.size++] = item;
    }
    MAPFOLD_INLINE Value table(Kind kind, size_t capacity, Flavor flavor = Flavor::kPlain) {
        Table* made = allocate<Table>(1, capacity * sizeof(Item));
        *made = {{nullptr, 0, uint32_t(capacity)}, reinterpret_cast<Item*>(made + 1), nullptr, 0, {nullptr}, flavor, false, 0};
        return pointer(kind, made);
    }
    template <typename T>
    __attribute__((noinline)) void grow(T& container) {
        using Member = std::remove_pointer_t<decltype(container.items)>;
        if (container.size > kLongest) throw std::bad_alloc();
        container.capacity = std::max<uint32_t>(2 * container.size, 8);
        Member* moved = allocate<Member>(container.capacity);
        std::copy_n(container.items, container.size, moved);
        container.items = moved;
    }

    // `size` is about what the pin keeps from being freed.
    MAPFOLD_INLINE void pin(PyObject* object, size_t size = 0) {
        pinned_.push_back(object);
        // An object with other owners is likely to be pinned over and over, and may stay alive anyway.
        if (MAPFOLD_RARELY(size > kFirstChunk) && Py_REFCNT(object) > 1) {
            weigh_unknown();
            size = 0;
        }
        weigh(kPinWeight + size);
        Py_INCREF(object);
    }
    // For the owner of the bytes that a source lends, which is the same for many records.
    MAPFOLD_INLINE void pin_batch(PyObject* batch) {
        if (MAPFOLD_USUALLY(batch == batch_)) return;
        // It is the batch before that the pin now keeps from being freed.
        if (batch_) weigh(kBatchWeight);
        pin(batch_ = batch);
    }
    // Counts memory that the pins keep from being freed.
    MAPFOLD_INLINE void weigh(size_t size) {
        weight_ += size;
        if (MAPFOLD_RARELY(weight_ > limit_)) is_due = true;
    }
    // For a pin that may keep any amount from being freed. Much memory takes time to fill, so this goes by the clock.
    __attribute__((noinline)) void weigh_unknown() {
        const Clock::time_point now = Clock::now();
        if (deadline_ == Clock::time_point{}) deadline_ = now + kLeastPatience;
        is_due |= now > deadline_;
    }

    // The object as a value. If that is still an object, it is as borrowed as it was.
    MAPFOLD_INLINE Value unbox(PyObject* object) {
        const Value value = unbox_unpinned(object);
        if (value.is_string()) pin(object, value.size());
        return value;
    }
    // The same for a new reference.
    MAPFOLD_INLINE Value adopt(PyObject* object) {
        const Value value = unbox(checked(object));
        if (!value.is(Kind::kObject)) {
            Py_DECREF(object);
            return value;
        }
        holds_objects = holds_objects || !is_inert(object);
        holds_finalizers |= Py_TYPE(object)->tp_finalize && !PyGen_CheckExact(object);
        return {value.head | kFresh, value.bits};
    }
    MAPFOLD_INLINE Value share(PyObject* object) { return adopt(Py_NewRef(object)); }
    // For an object that the caller keeps alive for as long as the machine.
    static Value unbox_lasting(PyObject* object) {
        const Value value = unbox_unpinned(object);
        return {value.is_string() || value.is(Kind::kObject) ? value.head | kLasting : value.head, value.bits};
    }

    // The value as an unboxed container may hold it, or absent. It must not be fresh.
    MAPFOLD_INLINE Value storable(Value value) {
        if (MAPFOLD_RARELY(value.head == Value::kCounted)) return store_object(value);
        return value;
    }

    // The value as a view if it is text or bytes, even as an object. Otherwise absent.
    MAPFOLD_INLINE Value string(Value value) {
        if (MAPFOLD_RARELY(!value.is_string())) return value.is(Kind::kObject) ? view_of(value.object()) : Value{};
        return value;
    }
    // The value with such an object replaced by its view.
    MAPFOLD_INLINE Value viewed(Value value) {
        if (MAPFOLD_RARELY(value.is(Kind::kObject))) {
            if (const Value found = view_of(value.object())) return found;
        }
        return value;
    }

    MAPFOLD_INLINE size_t used() const { return weight_ - size_t(end_ - top_); }
    MAPFOLD_INLINE bool has_outgrown_cache() const { return used() > kFirstChunk / 2; }
    void limit(size_t size) { is_due = used() > (limit_ = size); }
    // A collection takes about a nanosecond a byte, and those that `weigh_unknown` asks for get a twentieth of the time.
    void note_collection() { deadline_ = Clock::now() + kLeastPatience + std::chrono::nanoseconds(20 * used()); }

    // No value may point into the heap any more.
    void clear() {
        for (; chunks_.size() > 1; chunks_.pop_back()) std::free(chunks_.back());
        top_ = chunks_[0] + kBefore;
        end_ = top_ + (weight_ = kFirstChunk);
        is_due = holds_objects = holds_finalizers = holds_boxes = false;
        deadline_ = {};
        unpin();
    }
    // Exchanges the memory and the pins.
    void swap(Heap& other) {
        std::swap(top_, other.top_);
        std::swap(end_, other.end_);
        std::swap(weight_, other.weight_);
        chunks_.swap(other.chunks_);
        pinned_.swap(other.pinned_);
        forget();
    }

    // So that a loop does not copy or scan a long string each time: the objects that were made of views, by address and
    // size; the latest view that was made of an object; and the latest to be measured. The objects are pinned.
    std::map<std::pair<uint64_t, uint64_t>, PyObject*> boxed_strings;
    struct Copy {
        PyObject* object = nullptr;
        Value view;
    } latest_copy;
    struct Length {
        Span text{};
        size_t characters = 0;
    } latest_length;

   private:
    using Clock = std::chrono::steady_clock;
    static constexpr size_t kFirstChunk = 32 << 10, kChunk = 120 << 10, kBefore = 16, kPinWeight = 64, kBatchWeight = 256 << 10;
    static constexpr size_t kSmallestPage = 4096, kShort = 64;
    static constexpr std::chrono::microseconds kLeastPatience{50};

    MAPFOLD_INLINE static Value unbox_unpinned(PyObject* object) {
        if (PyUnicode_CheckExact(object)) {
            if (PyUnicode_IS_COMPACT_ASCII(object) && can_view(ascii_span(object))) {
                return {text(ascii_span(object), true).head | kWhole, text(ascii_span(object), true).bits};
            }
        } else if (PyLong_CheckExact(object)) {
            if (int64_t number; read_integer(object, number)) return integer(number);
        } else if (PyFloat_CheckExact(object)) {
            if (const Value number = real(PyFloat_AS_DOUBLE(object))) return number;
        } else if (object == Py_None) {
            return none();
        } else if (PyBool_Check(object)) {
            return boolean(object == Py_True);
        } else if (PyBytes_CheckExact(object) && can_view(bytes_span(object))) {
            const Value bytes = view(Kind::kBytes, bytes_span(object), false);
            return {bytes.head | kWhole, bytes.bits};
        }
        return pointer(Kind::kObject, object);
    }

    // Scans read past a string's end, which cannot fault as long as they stay within its last page.
    MAPFOLD_INLINE static bool can_view(Span span) {
#ifdef __SANITIZE_ADDRESS__
        return false;
#else
        return span.size < kLongest && uintptr_t(span.data + span.size) % kSmallestPage < kSmallestPage - kOverread;
#endif
    }

    __attribute__((noinline)) Value view_of(PyObject* object) {
        const bool is_text = PyUnicode_CheckExact(object);
        if (!is_text && !PyBytes_CheckExact(object)) return {};
        if (object == latest_copy.object) return latest_copy.view;
        Py_ssize_t size = is_text ? 0 : PyBytes_GET_SIZE(object);
        const char* start = is_text ? PyUnicode_AsUTF8AndSize(object, &size) : PyBytes_AS_STRING(object);
        if (!start) PyErr_Clear();  // A lone surrogate.
        if (!start || size_t(size) >= kLongest) return {};
        const Span span{reinterpret_cast<const uint8_t*>(start), size_t(size)};
        const Kind kind = is_text ? Kind::kText : Kind::kBytes;
        const bool ascii = is_text && PyUnicode_IS_ASCII(object);
        if (span.size <= kShort) return copy(kind, span, ascii);
        pin(object, span.size);
        // What precedes the UTF-8 of wide text is not the object's own.
        if (can_view(span) && uintptr_t(start) % kSmallestPage >= 8) return view(kind, span, ascii);
        return (latest_copy = {object, copy(kind, span, ascii)}).view;
    }

    __attribute__((noinline)) Value store_object(Value value) {
        PyObject* object = value.object();
        if (!is_inert(object)) return {};
        pin(object, PyUnicode_CheckExact(object) ? size_t(PyUnicode_GET_LENGTH(object))
                    : PyBytes_CheckExact(object) ? size_t(PyBytes_GET_SIZE(object)) : 0);
        return value;
    }

    __attribute__((noinline)) void add_chunk(size_t size) {
        size = (size + 7) & ~size_t(7);
        chunks_.reserve(chunks_.size() + 1);
        uint8_t* chunk = static_cast<uint8_t*>(std::malloc(kBefore + size + 2 * kOverread));
        if (!chunk) throw std::bad_alloc();
        chunks_.push_back(chunk);
        top_ = chunk + kBefore;
        end_ = top_ + size;
        weigh(size);
    }

    void forget() {
        batch_ = nullptr;
        latest_copy = {};
        latest_length = {};
        boxed_strings.clear();
    }

    void unpin() {
        forget();
        for (; !pinned_.empty(); pinned_.pop_back()) {
            PyObject* object = pinned_.back();
            epoch += Py_REFCNT(object) == 1 && PyObject_IS_GC(object);
            Py_DECREF(object);
        }
    }

    uint8_t *top_ = nullptr, *end_ = nullptr;
    size_t weight_ = 0, limit_ = SIZE_MAX;
    std::vector<uint8_t*> chunks_;
    std::vector<PyObject*> pinned_;
    PyObject* batch_ = nullptr;
    Clock::time_point deadline_;
};

// Whether text has one byte to a character. Bytes always have.
MAPFOLD_INLINE bool is_narrow(Value string) {
    return (string.head & kAscii) || string.is(Kind::kBytes) || scan::is_ascii(string.span());
}

}  // namespace mapfold::vm
