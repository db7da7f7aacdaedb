// Byte buffers, varints and the hash function that the rest of the kernel shares.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "mapfold's kernel needs a little-endian processor"
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

#define MAPFOLD_INLINE inline __attribute__((always_inline))
#define MAPFOLD_RARELY(condition) __builtin_expect(!!(condition), 0)
#define MAPFOLD_USUALLY(condition) __builtin_expect(!!(condition), 1)

namespace mapfold {

// Every Buffer and Region can be read this far past its contents, so short keys load as whole words.
constexpr size_t kSlack = 32;

template <typename T>
MAPFOLD_INLINE T load(const uint8_t* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <typename T>
MAPFOLD_INLINE void store(uint8_t* to, const T& value) {
    std::memcpy(to, &value, sizeof value);
}

constexpr uint64_t kFirstBytes[] = {0,            0xff,           0xffff,           0xffffff,          0xffffffff,
                                    0xffffffffff, 0xffffffffffff, 0xffffffffffffff, 0xffffffffffffffff};

// The first `size` bytes as a little-endian word. Reads eight bytes whatever `size` is.
MAPFOLD_INLINE uint64_t load_first(const uint8_t* from, size_t size) {
    return load<uint64_t>(from) & kFirstBytes[std::min<size_t>(size, 8)];
}

// Copies between two places that both have slack. Most records are too short to repay a call to memcpy.
MAPFOLD_INLINE void copy_with_slack(uint8_t* to, const uint8_t* from, size_t size) {
    if (size <= kSlack) {
        std::memcpy(to, from, kSlack);
    } else {
        std::memcpy(to, from, size);
    }
}

MAPFOLD_INLINE int compare_bytes(const uint8_t* a, size_t a_size, const uint8_t* b, size_t b_size) {
    const int order = std::memcmp(a, b, std::min(a_size, b_size));
    return order ? order : (a_size > b_size) - (a_size < b_size);
}

constexpr size_t kMaxVarint = 10;

MAPFOLD_INLINE uint8_t* put_varint(uint8_t* to, uint64_t value) {
    for (; value >= 0x80; value >>= 7) *to++ = uint8_t(value | 0x80);
    *to++ = uint8_t(value);
    return to;
}

MAPFOLD_INLINE uint64_t take_varint(const uint8_t*& from) {
    uint64_t value = *from++;
    if (value < 0x80) return value;
    value &= 0x7f;
    for (int shift = 7; shift < 64; shift += 7) {
        const uint64_t byte = *from++;
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80) break;
    }
    return value;
}

MAPFOLD_INLINE uint64_t mix(uint64_t a, uint64_t b) {
    const __uint128_t product = __uint128_t(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xc2b2ae3d27d4eb4f);
    return uint64_t(product) ^ uint64_t(product >> 64);
}

// Decides which part a key is written to, so it must give the same number on every machine. Needs slack.
MAPFOLD_INLINE uint64_t hash_bytes(const uint8_t* from, size_t size) {
    uint64_t state = size;
    for (; size > 16; from += 16, size -= 16) state += mix(load<uint64_t>(from), load<uint64_t>(from + 8) ^ state);
    const uint64_t second = load_first(from + 8, size > 8 ? size - 8 : 0);
    return mix(mix(load_first(from, size), second), state);
}

MAPFOLD_INLINE uint32_t partition_of_hash(uint64_t hash, uint32_t partitions) {
    return uint32_t(((hash >> 32) * partitions) >> 32);
}

// A growable byte string that owns its memory. Growing moves it: hold offsets, not pointers.
struct Buffer {
    uint8_t* data = nullptr;
    size_t size = 0;
    size_t capacity = 0;

    Buffer() { grow(0); }
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { std::free(data); }

    MAPFOLD_INLINE uint8_t* room(size_t needed) {
        if (MAPFOLD_RARELY(size + needed + kSlack > capacity)) grow(needed);
        return data + size;
    }
    MAPFOLD_INLINE void end_at(const uint8_t* end) { size = size_t(end - data); }
    MAPFOLD_INLINE void push(uint8_t byte) {
        *room(1) = byte;
        ++size;
    }
    MAPFOLD_INLINE void append(const void* from, size_t count) {
        std::memcpy(room(count), from, count);
        size += count;
    }
    void invert_from(size_t start) {
        for (size_t at = start; at < size; ++at) data[at] = uint8_t(~data[at]);
    }

   private:
    __attribute__((noinline)) void grow(size_t needed) {
        const size_t wanted = std::max(size + needed + 2 * kSlack, capacity + capacity / 2);
        void* moved = std::realloc(data, wanted);
        if (!moved) throw std::bad_alloc();
        data = static_cast<uint8_t*>(moved);
        capacity = wanted;
    }
};

// Zeroed address space that costs memory only where it is touched, and goes back to the system on release.
// That keeps resident size close to the bytes that the budget counts, which malloc does not promise.
template <typename T>
class Region {
   public:
    Region() = default;
    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;
    ~Region() { release(); }

    void reserve(size_t count) {
        release();
        bytes_ = count * sizeof(T) + kSlack + kGuard;
        mapped_ = mmap(nullptr, bytes_ + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
        if (mapped_ == MAP_FAILED) throw std::bad_alloc();
        // The start keeps small pages, so that a small job does not pay for clearing huge ones. Those follow at once.
        uint8_t* start = static_cast<uint8_t*>(mapped_);
        start += -(uintptr_t(start) + kSmallStart) % kHugePage;
        items_ = reinterpret_cast<T*>(start);
        ASAN_POISON_MEMORY_REGION(guard(), kGuard);
#ifdef MADV_HUGEPAGE
        if (bytes_ > kHugePage) madvise(start + kSmallStart, bytes_ - kSmallStart, MADV_HUGEPAGE);
#endif
    }
    void release() {
        if (!items_) return;
        ASAN_UNPOISON_MEMORY_REGION(guard(), kGuard);
        munmap(mapped_, bytes_ + kHugePage);
        items_ = nullptr;
    }
    void swap(Region& other) {
        std::swap(mapped_, other.mapped_);
        std::swap(items_, other.items_);
        std::swap(bytes_, other.bytes_);
    }
    MAPFOLD_INLINE T* get() const { return items_; }
    MAPFOLD_INLINE T& operator[](size_t index) const { return items_[index]; }

   private:
    static constexpr size_t kHugePage = 2 << 20, kSmallStart = 256 << 10;
    static constexpr size_t kGuard = 256;  // AddressSanitizer does not watch the ends of a mapping unasked.
    uint8_t* guard() const { return reinterpret_cast<uint8_t*>(items_) + bytes_ - kGuard; }

    void* mapped_ = nullptr;
    T* items_ = nullptr;
    size_t bytes_ = 0;
};

}  // namespace mapfold
