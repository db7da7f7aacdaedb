// Finds a task's most frequent keys as it goes, and deals their later records out over all partitions.
//
// A key's first records always reach its own partition. The choice follows only from the order of the records.
#pragma once

#include <string>
#include <vector>

#include "bytes.hpp"

namespace mapfold {

class Spreader {
   public:
    std::vector<std::string> keys;  // Those that have been spread.

    void start(uint32_t partitions) {
        partitions_ = partitions;
        slots_.assign(partitions > 1 ? kSlots : 0, Slot{});
    }

    MAPFOLD_INLINE uint32_t choose(const uint8_t* key, size_t size, uint64_t hash, uint32_t own) {
        if (slots_.empty()) return own;
        Slot& slot = slots_[hash % kSlots];
        ++seen_;
        if (MAPFOLD_RARELY(slot.hot)) {
            if (slot.hash != hash) return own;
            const std::string& hot = keys[slot.hot - 1];
            if (compare_bytes(key, size, reinterpret_cast<const uint8_t*>(hot.data()), hot.size())) return own;
            return uint32_t(dealt_++ % partitions_);
        }
        // A majority vote among the keys that share the slot, so `count` never overstates.
        if (!slot.count) slot.hash = hash;
        slot.count += slot.hash == hash ? 1 : -1;
        if (MAPFOLD_RARELY(slot.count >= kFewestRecords) && uint64_t(slot.count) * partitions_ * 2 >= seen_) {
            keys.emplace_back(reinterpret_cast<const char*>(key), size);
            slot.hot = uint32_t(keys.size());
        }
        return own;
    }

   private:
    struct Slot {
        uint64_t hash;
        uint32_t count, hot;
    };
    // The other side's records for a hot key are copied to every partition, which fewer than this would not repay.
    static constexpr uint32_t kSlots = 1024, kFewestRecords = 4096;

    std::vector<Slot> slots_;
    uint64_t seen_ = 0, dealt_ = 0;
    uint32_t partitions_ = 1;
};

}  // namespace mapfold
