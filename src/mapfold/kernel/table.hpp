// A join's hash table, as bytes that hold no pointers, so that every worker can map the same file.
//
//     uint64 number of buckets, that many Buckets and one to end the last, the entries, slack
//     an entry: uint32 size, then all of one key's packed records
//
// Entries lie in the order of their buckets. A key that is absent seldom reads more than its bucket.
#pragma once

#include <vector>

#include "record.hpp"

namespace mapfold {

class HashTable {
   public:
    // In `records`, equal keys are neighbours.
    static size_t size_for(const uint8_t* records, size_t size) {
        const size_t keys = count_keys(records, size);
        const size_t total = entries_offset(buckets_for(keys)) + keys * sizeof(uint32_t) + size + kSlack;
        if (total > UINT32_MAX) throw std::invalid_argument("a broadcast side is over the 4 GiB limit");
        return total;
    }

    // A counting sort, into `size_for` zeros.
    static void lay_out(const uint8_t* records, size_t size, uint8_t* table) {
        const uint64_t count = buckets_for(count_keys(records, size));
        store(table, count);
        Bucket* buckets = reinterpret_cast<Bucket*>(table + sizeof count);
        Buffer padded;
        const auto hash_of = [&](const uint8_t* first) {
            const Record record = unpack(first);
            padded.size = 0;
            padded.append(record.bytes, record.group);
            return hash_bytes(padded.data, padded.size);
        };
        each_key(records, size, [&](const uint8_t* first, uint32_t length) {
            const uint64_t hash = hash_of(first);
            Bucket& bucket = buckets[index_of(hash, count)];
            bucket.start += uint32_t(sizeof length) + length;
            bucket.filter |= filter_of(hash);
        });
        // Each start moves to its bucket's end, and comes back as the bucket is filled from there.
        uint32_t end = uint32_t(entries_offset(count));
        for (size_t index = 0; index <= count; ++index) buckets[index].start = end += buckets[index].start;
        each_key(records, size, [&](const uint8_t* first, uint32_t length) {
            uint8_t* entry = table + (buckets[index_of(hash_of(first), count)].start -= sizeof length + length);
            store(entry, length);
            std::memcpy(entry + sizeof length, first, length);
        });
    }

    void borrow(const uint8_t* table) {
        table_ = table;
        count_ = load<uint64_t>(table);
        guide_.clear();
        if (count_ < kLeastGuided || count_ > kMostGuided) return;
        for (size_t index = 0; index < count_ + kStride; index += kStride) guide_.push_back(bucket_at(std::min<size_t>(index, count_)).start);
    }

    // The key's first record, or null. Its last ends at `end`. The key needs slack.
    MAPFOLD_INLINE const uint8_t* find(const uint8_t* key, size_t size, const uint8_t*& end) const {
        const uint64_t hash = hash_bytes(key, size);
        const size_t index = index_of(hash, count_);
        if (!guide_.empty()) prefetch_entries(index);
        const Bucket bucket = bucket_at(index);
        if (filter_of(hash) & ~bucket.filter) return nullptr;
        const uint8_t *at = table_ + bucket.start, *stop = table_ + bucket_at(index + 1).start;
        for (size_t line = 1; line < kLinesAtOnce; ++line) {
            __builtin_prefetch(at + std::min<size_t>(line * kLine, stop - at - 1));
        }
        for (; at < stop; at = end) {
            const uint8_t* first = at + sizeof(uint32_t);
            end = first + load<uint32_t>(at);
            const Record record = unpack(first);
            if (record.group != size || load_first(record.bytes, size) != load_first(key, size)) continue;
            if (size <= 8 || has_group(record, key, size)) return first;
        }
        return nullptr;
    }

   private:
    struct Bucket {
        uint32_t start;
        uint32_t filter;  // A Bloom filter of its keys.
    };

    static constexpr size_t kKeysPerBucket = 2, kLine = 64, kLinesAtOnce = 4;
    static constexpr size_t kStride = 8, kLeastGuided = 1 << 14, kMostGuided = 1 << 20;

    MAPFOLD_INLINE Bucket bucket_at(size_t index) const { return load<Bucket>(table_ + sizeof count_ + index * sizeof(Bucket)); }

    // Guesses where a bucket's entries are, so that they and the bucket are awaited together.
    MAPFOLD_INLINE void prefetch_entries(size_t index) const {
        const size_t before = guide_[index / kStride], after = guide_[index / kStride + 1];
        const uint8_t* guess = table_ + before + (after - before) * (index % kStride) / kStride - kLine;
        for (size_t line = 0; line < kLinesAtOnce; ++line) __builtin_prefetch(guess + line * kLine);
    }

    static size_t buckets_for(size_t keys) { return keys / kKeysPerBucket + 1; }
    static size_t entries_offset(size_t buckets) { return sizeof(uint64_t) + (buckets + 1) * sizeof(Bucket); }
    MAPFOLD_INLINE static size_t index_of(uint64_t hash, uint64_t buckets) { return (hash >> 32) * buckets >> 32; }
    MAPFOLD_INLINE static uint32_t filter_of(uint64_t hash) {
        return 1u << (hash & 31) | 1u << (hash >> 5 & 31) | 1u << (hash >> 10 & 31);
    }

    static size_t count_keys(const uint8_t* records, size_t size) {
        size_t keys = 0;
        each_key(records, size, [&](const uint8_t*, uint32_t) { ++keys; });
        return keys;
    }

    template <typename Visit>
    static void each_key(const uint8_t* records, size_t size, Visit visit) {
        for (const uint8_t *first = records, *at; first < records + size; first = at) {
            const Record head = unpack(first);
            at = head.end();
            while (at < records + size && has_group(unpack(at), head.bytes, head.group)) at = unpack(at).end();
            visit(first, uint32_t(at - first));
        }
    }

    const uint8_t* table_ = nullptr;
    uint64_t count_ = 0;
    std::vector<uint32_t> guide_;  // The start of every few buckets, which is little enough to stay in the cache.
};

}  // namespace mapfold
