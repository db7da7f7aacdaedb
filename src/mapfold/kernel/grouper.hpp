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
            size_t batch = 0;
            for (; batch < kBatch && at < end; ++batch) {
                const Staged header = load<Staged>(at);
                Probe& probe = probes[batch] = probe_for(at, header);
                __builtin_prefetch(&slots_[probe.hash & mask_]);
                at += sizeof(Staged) + header.body();
            }
            for (size_t i = 0; i < batch; ++i) __builtin_prefetch(&groups_[slots_[probes[i].hash & mask_].group]);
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
        if (next_ + kLookAhead < count_) __builtin_prefetch(arena_.get() + entries_[next_ + kLookAhead].offset);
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
    struct Slot {
        uint32_t hash;
        uint32_t group;  // Groups count from 1; 0 marks an empty slot.
    };
    struct Group {
        uint64_t head, tail;  // The key's first 15 bytes and its length, or 255 when it is longer.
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
    };

    static constexpr size_t kBatch = 64, kLookAhead = 8, kInlineKey = 15, kFirstSlots = 64;
    // A table between a quarter and half full has at most four slots a group, and six while it doubles.
    static constexpr size_t kGroupCost = sizeof(Group) + sizeof(Entry) + 6 * sizeof(Slot);
    static constexpr size_t kNodeCost = sizeof(Node) + kMaxHeader;

    void start(size_t first_body) {
        arena_.reserve(std::max(budget_, first_body + kNodeCost));
        groups_.reserve(budget_ / kGroupCost + 2);
        entries_.reserve(budget_ / kGroupCost + 1);
        slots_.reserve(kFirstSlots);
        mask_ = kFirstSlots - 1;
        used_ = 0;
    }

    MAPFOLD_INLINE static Probe probe_for(const uint8_t* staged, const Staged& header) {
        const uint8_t* key = staged + sizeof(Staged);
        const size_t size = header.key;
        const uint64_t rest = load_first(key + 8, std::min<size_t>(size > 8 ? size - 8 : 0, 7));
        return {staged, load_first(key, size), rest | uint64_t(size > kInlineKey ? 255 : size) << 56,
                hash_bytes(key, size)};
    }

    MAPFOLD_INLINE bool insert(const Probe& probe) {
        const Staged header = load<Staged>(probe.staged);
        const uint8_t* body = probe.staged + sizeof(Staged);
        const uint8_t* value = body + header.key + header.spelling;
        const uint32_t short_value =
            header.payload <= 3 ? uint32_t(load_first(value, header.payload)) | (header.payload + 1) << 24 : 0;
        size_t index = probe.hash & mask_;
        for (; slots_[index].group; index = (index + 1) & mask_) {
            if (slots_[index].hash != uint32_t(probe.hash)) continue;
            Group& group = groups_[slots_[index].group];
            if (group.head != probe.head || group.tail != probe.tail) continue;
            if (header.key > kInlineKey) {
                const Record stored = unpack(arena_.get() + group.record);
                if (compare_bytes(stored.bytes, stored.key, body, header.key)) continue;
            }
            if (short_value && short_value == group.short_value && group.times < UINT32_MAX) {
                ++group.times;
                return true;
            }
            return add_value(group, value, header.payload, short_value);
        }
        return add_group(index, probe, header, short_value);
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

    bool add_group(size_t index, const Probe& probe, const Staged& header, uint32_t short_value) {
        if (count_ && !fits(header.body(), count_ + 1)) return false;
        const uint8_t* body = probe.staged + sizeof(Staged);
        const uint32_t record = uint32_t(used_ + sizeof(Node));
        const uint32_t partition =
            header.partition == kByHash ? partition_of_hash(probe.hash, partitions_) : header.partition;
        entries_[count_++] = {digits_of(body, header.key), record, partition};
        groups_[count_] = {probe.head, probe.tail, record, uint32_t(used_), short_value, 1};
        slots_[index] = {uint32_t(probe.hash), uint32_t(count_)};
        used_ = size_t(pack(arena_.get() + record, header, body) - arena_.get());
        if (count_ * 2 > mask_) double_table();
        return true;
    }

    void double_table() {
        Region<Slot> larger;
        const size_t mask = mask_ * 2 + 1;
        larger.reserve(mask + 1);
        for (size_t from = 0; from <= mask_; ++from) {
            if (!slots_[from].group) continue;
            size_t to = slots_[from].hash & mask;
            while (larger[to].group) to = (to + 1) & mask;
            larger[to] = slots_[from];
        }
        slots_.swap(larger);
        mask_ = mask;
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
