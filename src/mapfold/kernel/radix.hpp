// A stable sort of packed records by partition and then by key, which moves only a small index.
//
// Each entry caches seven bytes of its key. A range is split on the highest bits in which its entries differ,
// and only entries that tie on all seven go back to the arena for the next seven.
#pragma once

#include <vector>

#include "record.hpp"

namespace mapfold {

struct Entry {
    uint64_t digits;  // Seven key bytes, big-endian, then how many remain: 8 stands for "more than seven".
    uint32_t offset;
    uint32_t partition;
};

MAPFOLD_INLINE uint64_t digits_of(const uint8_t* key, size_t remaining) {
    return __builtin_bswap64(load_first(key, std::min<size_t>(remaining, 7))) | std::min<size_t>(remaining, 8);
}

class RadixSort {
   public:
    // Sorts `entries` in place. Uses as much memory again while it runs.
    static void sort(Region<Entry>& entries, size_t count, const uint8_t* arena, uint32_t partitions) {
        const uint32_t depth = skip_shared_prefix(entries.get(), count, arena);
        Region<Entry> spare;
        spare.reserve(count);
        std::vector<uint32_t> ends(partitions + 1);
        if (partitions > 1) {
            for (size_t i = 0; i < count; ++i) ++ends[entries[i].partition + 1];
            for (uint32_t p = 1; p <= partitions; ++p) ends[p] += ends[p - 1];
            for (size_t i = 0; i < count; ++i) spare[ends[entries[i].partition]++] = entries[i];
            entries.swap(spare);
        } else {
            ends[0] = uint32_t(count);
        }
        RadixSort sorter(spare.get(), arena);
        for (uint32_t p = 0, start = 0; p < partitions; start = ends[p++]) {
            sorter.sort_range({entries.get() + start, ends[p] - start, depth});
        }
    }

   private:
    struct Range {
        Entry* first;
        uint32_t count;
        uint32_t depth;
    };
    static constexpr uint32_t kInsertionLimit = 24, kLookAhead = 16, kTiesAtOnce = 8, kWorthSkipping = 3;
    static constexpr int kMaxBits = 12;

    // Keys such as URLs, dates and "user123" all start alike. While the entries are still in the arena's order,
    // reading further into every key is a sequential pass, where breaking their ties later would miss the cache.
    static uint32_t skip_shared_prefix(Entry* entries, size_t count, const uint8_t* arena) {
        for (uint32_t depth = 0;;) {
            uint64_t differing = 0, shared = count > kInsertionLimit ? 7 : 0;
            for (size_t i = 0; i < count && shared >= kWorthSkipping; ++i) {
                differing |= entries[i].digits ^ entries[0].digits;
                shared = std::min({shared, uint64_t(__builtin_clzll(differing | 1) / 8), entries[i].digits & 0xff});
            }
            if (shared < kWorthSkipping) return depth;
            depth += uint32_t(shared);
            for (size_t i = 0; i < count; ++i) entries[i].digits = digits_at(arena + entries[i].offset, depth);
        }
    }

    MAPFOLD_INLINE static uint64_t digits_at(const uint8_t* packed, uint32_t depth) {
        const Record record = unpack(packed);
        return digits_of(record.bytes + depth, record.key - depth);
    }

    RadixSort(Entry* spare, const uint8_t* arena) : spare_(spare), arena_(arena) {}

    // The work list is explicit because keys such as a, aa, aaa... would overflow the call stack.
    void sort_range(Range whole) {
        schedule(whole);
        while (!pending_.empty()) {
            const Range range = pending_.back();
            pending_.pop_back();
            range.count <= kInsertionLimit ? insert(range) : distribute(range);
            if (pending_.empty() || tied_.size() >= kTiesAtOnce) break_ties();
        }
    }

    MAPFOLD_INLINE void schedule(Range range) {
        if (range.count > 1) pending_.push_back(range);
    }

    void insert(Range range) {
        Entry* const entries = range.first;
        for (uint32_t i = 1; i < range.count; ++i) {
            const Entry moving = entries[i];
            uint32_t to = i;
            for (; to && entries[to - 1].digits > moving.digits; --to) entries[to] = entries[to - 1];
            entries[to] = moving;
        }
        for (uint32_t start = 0, end = 1; start < range.count; start = end++) {
            while (end < range.count && entries[end].digits == entries[start].digits) ++end;
            if (end - start > 1) note_tie({entries + start, end - start, range.depth});
        }
    }

    void distribute(Range range) {
        Entry* const entries = range.first;
        uint64_t differing = 0;
        for (uint32_t i = 1; i < range.count; ++i) differing |= entries[i].digits ^ entries[0].digits;
        if (!differing) return note_tie(range);

        const int bits = std::min(kMaxBits, 32 - __builtin_clz(range.count));
        const int shift = std::max(0, 64 - __builtin_clzll(differing) - bits);
        const uint32_t buckets = 1u << bits, mask = buckets - 1;
        std::fill_n(ends_, buckets, 0);
        for (uint32_t i = 0; i < range.count; ++i) ++ends_[(entries[i].digits >> shift) & mask];
        for (uint32_t bucket = 0, start = 0; bucket < buckets; ++bucket) {
            const uint32_t size = ends_[bucket];
            schedule({entries + start, size, range.depth});
            ends_[bucket] = start;
            start += size;
        }
        for (uint32_t i = 0; i < range.count; ++i) spare_[ends_[(entries[i].digits >> shift) & mask]++] = entries[i];
        std::memcpy(entries, spare_, range.count * sizeof(Entry));
    }

    // Most ties are of a few entries. They wait for each other, so that their cache misses overlap.
    void note_tie(Range range) {
        if ((range.first->digits & 0xff) < 8) return;  // The keys are equal, and already in input order.
        for (uint32_t i = 0; i < std::min(range.count, kLookAhead); ++i) prefetch(range.first[i]);
        tied_.push_back({range.first, range.count, range.depth + 7});
    }

    void break_ties() {
        for (const Range& range : tied_) {
            for (uint32_t i = 0; i < range.count; ++i) {
                if (i + kLookAhead < range.count) prefetch(range.first[i + kLookAhead]);
                range.first[i].digits = digits_at(arena_ + range.first[i].offset, range.depth);
            }
            pending_.push_back(range);
        }
        tied_.clear();
    }

    MAPFOLD_INLINE void prefetch(const Entry& entry) const { __builtin_prefetch(arena_ + entry.offset); }

    Entry* spare_;
    const uint8_t* arena_;
    std::vector<Range> pending_, tied_;
    uint32_t ends_[1 << kMaxBits];
};

}  // namespace mapfold
