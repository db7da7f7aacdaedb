// A hash index over packed records in which equal keys are neighbours. It borrows the records.
#pragma once

#include "record.hpp"

namespace mapfold {

MAPFOLD_INLINE bool has_group(const Record& record, const uint8_t* group, size_t size) {
    return record.group == size && !std::memcmp(record.bytes, group, size);
}

class Table {
   public:
    // The records need slack after `size`.
    void index(const uint8_t* records, size_t size) {
        if (size >= UINT32_MAX) throw std::invalid_argument("a broadcast side is over the 4 GiB limit");
        records_ = records;
        size_t groups = 0;
        each_group(size, [&](const uint8_t*, const Record&) { ++groups; });
        for (mask_ = 1; mask_ < groups * 2;) mask_ = mask_ * 2 + 1;
        slots_.reserve(mask_ + 1);
        each_group(size, [&](const uint8_t* at, const Record& record) {
            const uint64_t hash = hash_bytes(record.bytes, record.group);
            size_t index = hash & mask_;
            while (slots_[index].place) index = (index + 1) & mask_;
            slots_[index] = {uint32_t(hash >> 32), uint32_t(at - records_ + 1)};
        });
    }

    // The key's first record, or null. The key needs slack.
    MAPFOLD_INLINE const uint8_t* find(const uint8_t* key, size_t size) const {
        const uint64_t hash = hash_bytes(key, size);
        for (size_t index = hash & mask_; slots_[index].place; index = (index + 1) & mask_) {
            const uint8_t* at = records_ + slots_[index].place - 1;
            if (slots_[index].hash == uint32_t(hash >> 32) && has_group(unpack(at), key, size)) return at;
        }
        return nullptr;
    }

   private:
    struct Slot {
        uint32_t hash, place;  // Places count from 1; 0 marks an empty slot.
    };

    template <typename Visit>
    void each_group(size_t size, Visit visit) const {
        Record last{};
        for (const uint8_t* at = records_; at < records_ + size; at = last.end()) {
            const Record record = unpack(at);
            if (!last.bytes || !has_group(record, last.bytes, last.group)) visit(at, record);
            last = record;
        }
    }

    const uint8_t* records_ = nullptr;
    Region<Slot> slots_;
    size_t mask_ = 0;
};

}  // namespace mapfold
