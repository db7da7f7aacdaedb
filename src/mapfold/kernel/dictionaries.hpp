// Finds and adds the keys of unboxed dictionaries and sets.
//
// A key is None, a number, a string, or a shallow tuple of those. Any other key takes the container to Python.
#pragma once

#include <cmath>

#include "heap.hpp"

namespace mapfold::vm {

MAPFOLD_INLINE bool same_bytes(Value a, Value b) {
    const size_t size = a.size();
    if (size != b.size() || load_first(a.data(), size) != load_first(b.data(), size)) return false;
    if (size <= 8) return true;
    if (size > 16) return !std::memcmp(a.data(), b.data(), size);
    return load<uint64_t>(a.data() + size - 8) == load<uint64_t>(b.data() + size - 8);
}

// Whether a double can stand for the number in a comparison.
MAPFOLD_INLINE bool is_exact_as_real(Value number) {
    return number.is(Kind::kFloat) || number.bits + (uint64_t(1) << 53) <= uint64_t(1) << 54;
}

// The value as a key, or absent. The tuple that it may return has views in place of the original's strings.
inline Value as_uncommon_key(Heap& heap, Value value, int depth = 0) {
    if (value.is(Kind::kObject)) return heap.string(value);
    if (value.is(Kind::kFloat)) return std::fabs(value.real()) < 0x1p53 ? value : Value{};
    if (!value.is(Kind::kTuple)) return value.kind() < Kind::kTuple ? value : Value{};
    if (depth == 4) return {};
    const Sequence& given = value.sequence();
    Value key = value;
    for (size_t i = 0; i < given.size; ++i) {
        const Value part = as_uncommon_key(heap, given.items[i], depth + 1);
        if (!part) return {};
        if (part.bits == given.items[i].bits) continue;
        if (key.bits == value.bits) {
            key = heap.sequence(Kind::kTuple, given.size, given.size);
            std::copy_n(given.items, given.size, key.sequence().items);
        }
        key.sequence().items[i] = part;
    }
    return key;
}

MAPFOLD_INLINE Value as_key(Heap& heap, Value value) {
    return value.is(Kind::kText) || value.is(Kind::kInt) ? value : as_uncommon_key(heap, value);
}

inline uint64_t hash_of_uncommon(Value key);

MAPFOLD_INLINE uint64_t hash_of(Value key) {
    if (key.is_string()) return hash_bytes(key.data(), key.size());
    return key.is_integer() ? mix(key.bits, 0) : hash_of_uncommon(key);
}

inline uint64_t hash_of_uncommon(Value key) {
    if (key.is(Kind::kFloat)) return mix(key.real() == std::floor(key.real()) ? uint64_t(int64_t(key.real())) : key.bits, 0);
    uint64_t hash = 1;
    for (size_t i = 0; key.is(Kind::kTuple) && i < key.sequence().size; ++i) hash = mix(hash, hash_of(key.sequence().items[i]));
    return hash;
}

inline bool same_uncommon_key(Value a, Value b);

MAPFOLD_INLINE bool same_key(Value a, Value b) {
    if (a.is_string()) return a.kind() == b.kind() && same_bytes(a, b);
    return a.is_integer() && b.is_integer() ? a.bits == b.bits : same_uncommon_key(a, b);
}

inline bool same_uncommon_key(Value a, Value b) {
    if (a.is_number() && b.is_number()) return is_exact_as_real(a) && is_exact_as_real(b) && a.as_real() == b.as_real();
    if (a.kind() != b.kind()) return false;
    if (a.is(Kind::kNone)) return true;
    const Sequence &left = a.sequence(), &right = b.sequence();
    return std::equal(left.items, left.items + left.size, right.items, right.items + right.size,
                      [](Value x, Value y) { return same_key(x, y); });
}

constexpr size_t kMostScanned = 8;

__attribute__((noinline)) inline void index_items(Heap& heap, Table& table, uint32_t spread = 1) {
    table.mask = (uint32_t(4) << (31 - __builtin_clz(table.size))) * (table.size < 4096 ? 2 * spread : 1) - 1;
    table.slots = heap.allocate<uint32_t>(size_t(table.mask) + 1);
    std::fill_n(table.slots, size_t(table.mask) + 1, 0);
    for (uint32_t place = 0; place < table.size; ++place) {
        size_t slot = hash_of(table.items[place].key) & table.mask;
        while (table.slots[slot]) slot = (slot + 1) & table.mask;
        table.slots[slot] = place + 1;
    }
}

// The key's item, or null. In that case `vacancy` is for `insert`.
MAPFOLD_INLINE Item* find(Heap& heap, Table& table, Value key, uint32_t*& vacancy) {
    if (table.size <= kMostScanned && !table.slots) {
        vacancy = nullptr;
        for (Item *item = table.items, *end = item + table.size; item < end; ++item) {
            if (same_key(key, item->key)) return item;
        }
        return nullptr;
    }
    if (MAPFOLD_RARELY(!table.slots || table.size * 2 > table.mask)) index_items(heap, table);
    for (size_t slot = hash_of(key) & table.mask;; slot = (slot + 1) & table.mask) {
        if (!*(vacancy = table.slots + slot)) return nullptr;
        if (same_key(key, table.items[*vacancy - 1].key)) return table.items + *vacancy - 1;
    }
}

MAPFOLD_INLINE Item* find(Heap& heap, Table& table, Value key) {
    uint32_t* vacancy;
    return find(heap, table, key, vacancy);
}

MAPFOLD_INLINE Item* insert(Heap& heap, Table& table, uint32_t* vacancy, Value key, Value value) {
    if (MAPFOLD_RARELY(table.size == table.capacity)) heap.grow(table);
    table.items[table.size++] = {key, value};
    if (vacancy) *vacancy = table.size;
    return table.items + table.size - 1;
}

// As `table[key] = value`. The value is storable.
MAPFOLD_INLINE void put(Heap& heap, Table& table, Value key, Value value) {
    uint32_t* vacancy;
    if (Item* item = find(heap, table, key, vacancy)) {
        item->value = value;
    } else {
        insert(heap, table, vacancy, key, value);
    }
}

}  // namespace mapfold::vm
