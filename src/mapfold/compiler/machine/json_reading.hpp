// `json.loads` and `orjson.loads`, which agree on every text that the scanner accepts.
#pragma once

#include "mapfold/kernel/json_scanner.hpp"
#include "strings.hpp"

namespace mapfold::vm {

// A call's scanner. Results point into it and may outlive it, so it belongs to an object that the heap can pin.
class JsonScannerCache : public Cache {
   public:
    json::Scanner& pinned_in(Heap& heap) {
        // One that is full starts afresh now and then, in case the records have changed.
        if (MAPFOLD_RARELY(!scanner_ || (++calls_ % kBetweenRenewals == 0 && scanner_->is_full()))) renew();
        heap.pin(owner_.get());
        return *scanner_;
    }

   private:
    // Deeper than this, it is for CPython to say whether its recursion limit is reached.
    static constexpr size_t kMostLevels = 32, kBetweenRenewals = 1 << 16;

    void renew() {
        auto made = std::make_unique<json::Scanner>(kMostLevels);
        const auto destroy = [](PyObject* owner) { delete static_cast<json::Scanner*>(PyCapsule_GetPointer(owner, nullptr)); };
        owner_.reset(Owned(PyCapsule_New(made.get(), nullptr, destroy)).get());
        scanner_ = made.release();
    }

    Reference owner_;
    json::Scanner* scanner_ = nullptr;
    uint64_t calls_ = 0;
};

// `json.loads` would take some bytes for UTF-16 or UTF-32, but they hold a zero or a byte order mark, and are declined.
inline Value call_json_loads(Heap& heap, Instruction& step) {
    Value source = heap.string(*step.a);
    if (source.is(Kind::kBytes) && (source = call_decode(heap, source, {})).is(Kind::kObject)) {
        source = heap.string(pointer(Kind::kObject, Owned(source.object()).get()));
    }
    return source ? step.cache_as<JsonScannerCache>().pinned_in(heap).parse(heap, source.span()) : Value{};
}

}  // namespace mapfold::vm
