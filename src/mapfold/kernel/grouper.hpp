// The map side of a shuffle with a combiner: groups values by hash, so that only distinct keys are sorted.
//
// A slot points to a Group, and a Group to a chain of nodes in the arena, one for each value in input order.
// The first node holds the whole packed record, so it keeps the first spelling. A short value that repeats,
// such as the 1 of a count, is tallied in the Group and takes no arena space.
#pragma once

#include <utility>

#include "radix.hpp"

namespace mapfold {

class Grouper {
   public:
    void configure(size_t budget, uint32_t partitions) {
        budget_ = std::min(budget, kMaxRecord);
        partitions_ = partitions;
    }

    size_t count() const { return count_; }

    // Takes staged records until the budget is reached, and always at least one. Returns the bytes taken.
    // Lookups go in batches, one pass for each dependent load, so that their cache misses overlap.
    size_t add(const uint8_t* staged, size_t size) {
        if (!count_) start(load<Staged>(staged).body());
        const uint8_t *at = staged, *end = staged + size;
        while (at < end) {
            Probe probes[kBatch];
            const uint8_t* const first = at;
            size_t batch = 0;
            uint32_t differing = 0;
            do {
                at = read_probe(probes[batch], at);
                __builtin_prefetch(&slots_[probes[batch].hash & mask_]);
                differing |= probes[batch].short_value ^ probes[0].short_value;
            } while (++batch < kBatch && at < end);
            for (size_t i = 0; i < batch; ++i) {
                probes[i].likely = candidate(slots_[probes[i].hash & mask_], probes[i].hash);
                __builtin_prefetch(&groups_[probes[i].likely]);
            }
            if (probes[0].short_value && !differing && fits(size_t(at - first) + batch * kNodeCost, count_ + batch)) {
                batch = tally(probes, batch);
            }
            for (size_t i = 0; i < batch; ++i) {
                if (MAPFOLD_RARELY(!insert(probes[i]))) return size_t(probes[i].staged - staged);
            }
        }
        return size;
    }

    void sort() {
        slots_.release();  // Its share of the budget goes to the sort's second index.
        for (size_t i = 1; i <= count_; ++i) close_tally(groups_[i]);
        groups_.release();
        RadixSort::sort(entries_, count_, arena_.get(), partitions_);
        next_ = 0;
    }

    // After `sort`: moves to the next group, or returns false.
    bool next_group() {
        if (next_ == count_) return false;
        if (next_ + kLookAhead < count_) {
            const uint8_t* upcoming = arena_.get() + entries_[next_ + kLookAhead].offset;
            __builtin_prefetch(upcoming - sizeof(Node));
            __builtin_prefetch(upcoming + kSlack);
        }
        const Entry& entry = entries_[next_++];
        partition = entry.partition;
        first = unpack(arena_.get() + entry.offset);
        node_ = load<Node>(arena_.get() + entry.offset - sizeof(Node));
        payload = first.payload_bytes();
        payload_size = first.payload;
        return true;
    }

    bool has_one_value() const { return node_.times == 1 && !node_.next; }

    // Points `payload` at the group's next value, or returns false.
    MAPFOLD_INLINE bool next_value() {
        if (!node_.times) {
            if (!node_.next) return false;
            payload = arena_.get() + node_.next;
            node_ = load<Node>(payload);
            payload += sizeof(Node);
            payload_size = take_varint(payload);
            __builtin_prefetch(arena_.get() + node_.next);
        }
        --node_.times;
        return true;
    }

    // Passes over the further copies of the current value, and says how many there were.
    MAPFOLD_INLINE uint32_t take_repeats() { return std::exchange(node_.times, 0); }

    // Makes the current value come `times` more times.
    MAPFOLD_INLINE void give_back(uint32_t times) { node_.times += times; }

    void rewind_group() {
        --next_;
        next_group();
    }

    void clear() {
        arena_.release();
        entries_.release();
        count_ = 0;
    }

    Record first;
    uint32_t partition = 0;
    const uint8_t* payload = nullptr;
    size_t payload_size = 0;

   private:
    using Slot = uint32_t;  // The hash's top 8 bits, then the group. Groups count from 1; 0 marks an empty slot.
    struct Group {
        uint64_t head, tail;  // The key's first 15 bytes and its length; or else its first 8, its hash and 255.
        uint32_t record;      // Offset of the first packed record.
        uint32_t last_node;
        uint32_t short_value;  // The last value with its length, when that is at most 3 bytes; else 0.
        uint32_t times;        // How often the last value has repeated.
    };
    struct Node {
        uint32_t next, times;
    };
    struct Probe {
        const uint8_t* staged;
        uint64_t head, tail, hash;
        uint32_t short_value, likely;  // `likely` is the group in its first slot, if that may be its own, or 0.
    };

    static constexpr size_t kBatch = 64, kLookAhead = 16, kInlineKey = 15, kFirstSlots = 1024;
    // A table between an eighth and half full has at most eight slots a group.
    static constexpr size_t kGroupCost = sizeof(Group) + sizeof(Entry) + 8 * sizeof(Slot);
    static constexpr size_t kNodeCost = sizeof(Node) + kMaxHeader;
    static constexpr uint8_t kSixteenOnes[32] = {255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
    static constexpr Slot kGroupBits = 0xffffff;
    static_assert(kMaxRecord / (kGroupCost + sizeof(Node)) < kGroupBits);

    void start(size_t first_body) {
        const size_t most = budget_ / kGroupCost + 2;
        arena_.reserve(std::max(budget_, first_body + kNodeCost));
        groups_.reserve(most);
        entries_.reserve(most);
        slots_.reserve(std::max(8 * most, kFirstSlots));
        mask_ = kFirstSlots - 1;
        used_ = 0;
    }

    MAPFOLD_INLINE static bool is_long(const Probe& probe) { return probe.tail >> 63; }
    MAPFOLD_INLINE static Slot mark_of(uint64_t hash) { return Slot(hash >> 32) & ~kGroupBits; }
    MAPFOLD_INLINE static uint32_t candidate(Slot slot, uint64_t hash) {
        const Slot unmarked = slot ^ mark_of(hash);
        return unmarked & -Slot(unmarked <= kGroupBits);
    }

    // Returns the start of the next record.
    MAPFOLD_INLINE static const uint8_t* read_probe(Probe& probe, const uint8_t* staged) {
        const size_t size = load<uint32_t>(staged + offsetof(Staged, key));
        const uint32_t payload = load<uint32_t>(staged + offsetof(Staged, payload));
        const uint8_t* key = staged + sizeof(Staged);
        const uint8_t* value = key + size + load<uint32_t>(staged + offsetof(Staged, spelling));
        const uint8_t* const mask = kSixteenOnes + 16 - std::min(size, kInlineKey);
        probe.staged = staged;
        probe.head = load<uint64_t>(key) & load<uint64_t>(mask);
        probe.tail = (load<uint64_t>(key + 8) & load<uint64_t>(mask + 8)) | uint64_t(size) << 56;
        if (MAPFOLD_RARELY(size > kInlineKey)) probe.tail = hash_bytes(key, size) | uint64_t(255) << 56;
        probe.hash = mix(probe.head, probe.tail);
        probe.short_value = payload <= 3 ? uint32_t(load_first(value, payload)) | (payload + 1) << 24 : 0;
        return value + payload;
    }

    // Counts the records that repeat their likely group's last value, and keeps the others. Which they are is
    // unpredictable, so this takes no branch. It lets some overtake, so all must have one value, and all must fit.
    MAPFOLD_INLINE size_t tally(Probe* probes, size_t batch) {
        size_t kept = 0;
        for (size_t i = 0; i < batch; ++i) {
            const Probe probe = probes[i];
            Group& group = groups_[probe.likely];
            const bool repeats = !((group.head ^ probe.head) | (group.tail ^ probe.tail) | is_long(probe) |
                                   (group.short_value ^ probe.short_value) | (group.times == UINT32_MAX));
            group.times += repeats;
            probes[kept] = probe;
            kept += !repeats;
        }
        return kept;
    }

    MAPFOLD_INLINE bool insert(const Probe& probe) {
        const Staged header = load<Staged>(probe.staged);
        const uint8_t* body = probe.staged + sizeof(Staged);
        size_t index = probe.hash & mask_;
        for (; slots_[index]; index = (index + 1) & mask_) {
            const uint32_t number = candidate(slots_[index], probe.hash);
            Group& group = groups_[number];
            if (!number || group.head != probe.head || group.tail != probe.tail) continue;
            if (is_long(probe)) {
                const Record stored = unpack(arena_.get() + group.record);
                if (compare_bytes(stored.bytes, stored.key, body, header.key)) continue;
            }
            if (probe.short_value && probe.short_value == group.short_value && group.times < UINT32_MAX) {
                ++group.times;
                return true;
            }
            return add_value(group, body + header.key + header.spelling, header.payload, probe.short_value);
        }
        return add_group(index, probe, header);
    }

    bool fits(size_t bytes, size_t groups) const { return used_ + kNodeCost + bytes + groups * kGroupCost <= budget_; }

    void close_tally(const Group& group, uint32_t next = 0) {
        store(arena_.get() + group.last_node, Node{next, group.times});
    }

    bool add_value(Group& group, const uint8_t* value, size_t size, uint32_t short_value) {
        if (!fits(size, count_)) return false;
        close_tally(group, uint32_t(used_));
        group.last_node = uint32_t(used_);
        group.short_value = short_value;
        group.times = 1;
        uint8_t* to = put_varint(arena_.get() + used_ + sizeof(Node), size);
        copy_with_slack(to, value, size);
        used_ = size_t(to - arena_.get()) + size;
        return true;
    }

    bool add_group(size_t index, const Probe& probe, const Staged& header) {
        if (count_ && !fits(header.body(), count_ + 1)) return false;
        const uint8_t* body = probe.staged + sizeof(Staged);
        const uint32_t record = uint32_t(used_ + sizeof(Node));
        const uint32_t partition =
            header.partition == kByHash ? partition_of_hash(hash_bytes(body, header.key), partitions_) : header.partition;
        entries_[count_++] = {digits_of(body, header.key), record, partition};
        groups_[count_] = {probe.head, probe.tail, record, uint32_t(used_), probe.short_value, 1};
        slots_[index] = mark_of(probe.hash) | Slot(count_);
        used_ = size_t(pack(arena_.get() + record, header, body) - arena_.get());
        if (count_ * 2 > mask_) grow_table();
        return true;
    }

    // Earlier groups tend to be the frequent ones, and going in their order gives them their first choice of slot.
    void grow_table() {
        std::fill_n(slots_.get(), mask_ + 1, 0);
        mask_ = mask_ * 4 + 3;
        const auto hash_of = [&](size_t number) { return mix(groups_[number].head, groups_[number].tail); };
        for (size_t number = 1; number <= count_; ++number) {
            __builtin_prefetch(&slots_[hash_of(std::min(number + kLookAhead, count_)) & mask_]);
            const uint64_t hash = hash_of(number);
            size_t index = hash & mask_;
            while (slots_[index]) index = (index + 1) & mask_;
            slots_[index] = mark_of(hash) | Slot(number);
        }
    }

    Region<uint8_t> arena_;
    Region<Group> groups_;
    Region<Entry> entries_;
    Region<Slot> slots_;
    size_t budget_ = 0, used_ = 0, count_ = 0, mask_ = 0, next_ = 0;
    uint32_t partitions_ = 1;
    Node node_{};
};

}  // namespace mapfold
