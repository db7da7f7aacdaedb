// Frees what a long loop leaves behind, by copying everything that the registers reach to a new heap.
//
// It runs only between instructions, when registers are the only roots.
#pragma once

#include <map>

#include "instruction.hpp"

namespace mapfold::vm {

class Collector {
   public:
    // Returns the bytes that are live.
    static size_t collect(Heap& heap, Value* first, Value* end) {
        Collector collector;
        for (Value* root = first; root < end; ++root) {
            if (!root->is(Kind::kObject)) collector.move(*root);
        }
        while (!collector.pending_.empty()) {
            const auto [values, count] = collector.pending_.back();
            collector.pending_.pop_back();
            for (size_t i = 0; i < count; ++i) collector.move(values[i]);
        }
        heap.swap(collector.to_);
        ++heap.epoch;
        return heap.used();
    }

   private:
    static constexpr uint32_t kMoved = UINT32_MAX;  // As a capacity: `box` then points to the copy.
    static constexpr size_t kShared = 64;           // Longer strings are copied once, however often they are held.

    void move(Value& value) {
        if (value.head & kLasting) return;
        if (value.is_string()) {
            move_string(value);
        } else if (value.is(Kind::kObject)) {
            to_.pin(value.object());
        } else if (value.is(Kind::kMatch)) {
            move_match(value);
        } else if (value.is_container()) {
            Container& old = value.sequence();
            if (old.capacity != kMoved) {
                if (old.box) to_.pin(old.box);
                old.box = reinterpret_cast<PyObject*>(value.is_table() || value.is(Kind::kInstance) ? copy_of(value.table()) : copy_of(value.sequence()));
                old.capacity = kMoved;
            }
            value.bits = reinterpret_cast<uint64_t>(old.box);
        }
    }

    void move_string(Value& value) {
        if (value.head & kWhole) return to_.pin(value.whole());
        value.head &= ~uint64_t(kRoomy);
        const auto copy = [&] { return to_.copy(value.kind(), value.span(), false).bits; };
        if (value.size() <= kShared) {
            value.bits = copy();
            return;
        }
        uint64_t& moved = strings_[{value.bits, value.size()}];
        value.bits = moved = moved ? moved : copy();
    }

    void move_match(Value& value) {
        Match& old = value.match();
        if (old.pattern) {
            Match* copy = static_cast<Match*>(std::memcpy(to_.allocate<uint8_t>(old.bytes()), &old, old.bytes()));
            if (old.box) to_.pin(old.box);
            move_string(copy->subject);
            old.pattern = nullptr;
            old.box = reinterpret_cast<PyObject*>(copy);
        }
        value.bits = reinterpret_cast<uint64_t>(old.box);
    }

    // The copy keeps the room to grow and the index. Making those again would bring on the next collection at once.
    template <typename T>
    Container* copy_of(const T& old) {
        T* copy = to_.allocate<T>(1, old.capacity * sizeof *old.items);
        *copy = old;
        copy->items = reinterpret_cast<decltype(old.items)>(copy + 1);
        std::copy_n(old.items, old.size, copy->items);
        if constexpr (std::is_same_v<T, Table>) {
            if (old.flavor == Flavor::kDefault) to_.pin(old.factory);
            if (old.slots) std::copy_n(old.slots, size_t(old.mask) + 1, copy->slots = to_.allocate<uint32_t>(size_t(old.mask) + 1));
        }
        pending_.push_back({reinterpret_cast<Value*>(copy + 1), old.size * sizeof *old.items / sizeof(Value)});
        return copy;
    }

    Heap to_;
    std::vector<std::pair<Value*, size_t>> pending_;
    std::map<std::pair<uint64_t, size_t>, uint64_t> strings_;
};

}  // namespace mapfold::vm
