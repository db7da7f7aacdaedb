// Python values without Python objects, as compiled code holds them and as sources lend them.
//
// An unboxed value always stands for an object of exactly its built-in type. Whatever has no exact unboxed form stays
// an object: an integer beyond 64 bits, a NaN (whose identity matters to `in`), a lone surrogate, any subclass.
#pragma once

#include <utility>

#include "objects.hpp"

namespace mapfold::vm {

enum class Kind : uint8_t {
    kAbsent,  // An unbound variable, an argument that was left out, or a result that native code declines to give.
    kNone, kBool, kInt, kFloat,
    kText, kBytes,  // Views. Text is valid UTF-8. Eight bytes before either and kOverread after it can be read.
    kTuple, kList,  // A Sequence.
    kDict, kSet,    // A Table.
    kMatch,         // A Match.
    kInstance,      // A Table of attributes.
    kMethod,        // A Sequence of a function and an instance.
    kDecimal,       // `integer()` over ten to the power of `size()`.
    kValues,        // The lazy values of the GroupSource `object()`, whose generation ended in `size()`.
    kObject,
};

enum Flag : uint64_t {
    kAscii = 1 << 8,     // If it is not set, the text may still be.
    kWhole = 1 << 9,     // The view is all of a str or bytes object, which its address gives back.
    kRoomy = 1 << 10,    // The view starts a Growth.
    kLasting = 1 << 11,  // The object outlives the machine, so its references are not counted.
    kFresh = 1 << 12,    // The object comes with a reference, which the register that takes it keeps.
};

constexpr size_t kOverread = 64;
constexpr size_t kLongest = size_t(1) << 30;  // Of any unboxed string or container.

struct Sequence;
struct Table;
struct Match;

struct Value {
    uint64_t head = 0;  // The kind, the flags, and in the upper half the size of a string.
    uint64_t bits = 0;

    static constexpr uint64_t kCounted = uint64_t(Kind::kObject);  // The head of an object that its register owns.

    MAPFOLD_INLINE Kind kind() const { return Kind(uint8_t(head)); }
    MAPFOLD_INLINE bool is(Kind other) const { return kind() == other; }
    MAPFOLD_INLINE bool is_either(Kind first) const { return uint8_t(head - uint8_t(first)) < 2; }
    MAPFOLD_INLINE bool is_integer() const { return is_either(Kind::kBool); }
    MAPFOLD_INLINE bool is_number() const { return uint8_t(head - uint8_t(Kind::kBool)) < 3; }
    MAPFOLD_INLINE bool is_string() const { return is_either(Kind::kText); }
    MAPFOLD_INLINE bool is_sequence() const { return is_either(Kind::kTuple); }
    MAPFOLD_INLINE bool is_table() const { return is_either(Kind::kDict); }
    MAPFOLD_INLINE bool is_container() const { return uint8_t(head - uint8_t(Kind::kTuple)) < 4 || is_either(Kind::kInstance); }
    MAPFOLD_INLINE bool is_object() const { return is(Kind::kObject); }
    MAPFOLD_INLINE explicit operator bool() const { return !is(Kind::kAbsent); }

    MAPFOLD_INLINE int64_t integer() const { return int64_t(bits); }
    MAPFOLD_INLINE double real() const { return load<double>(reinterpret_cast<const uint8_t*>(&bits)); }
    MAPFOLD_INLINE double as_real() const { return is(Kind::kFloat) ? real() : double(integer()); }
    MAPFOLD_INLINE size_t size() const { return head >> 32; }
    MAPFOLD_INLINE const uint8_t* data() const { return reinterpret_cast<const uint8_t*>(bits); }
    MAPFOLD_INLINE Span span() const { return {data(), size()}; }
    MAPFOLD_INLINE Sequence& sequence() const { return *reinterpret_cast<Sequence*>(bits); }
    MAPFOLD_INLINE Table& table() const { return *reinterpret_cast<Table*>(bits); }
    MAPFOLD_INLINE Match& match() const { return *reinterpret_cast<Match*>(bits); }
    MAPFOLD_INLINE PyObject* object() const { return reinterpret_cast<PyObject*>(bits); }

    // Part of a string, by bytes.
    MAPFOLD_INLINE Value part(size_t start, size_t count) const {
        return {(head & (0xff | kAscii)) | uint64_t(count) << 32, bits + start};
    }
    // The object of which a kWhole string is the view.
    PyObject* whole() const {
        return reinterpret_cast<PyObject*>(bits - (is(Kind::kText) ? sizeof(PyASCIIObject) : offsetof(PyBytesObject, ob_sval)));
    }
};

MAPFOLD_INLINE Value none() { return {uint64_t(Kind::kNone), 0}; }
MAPFOLD_INLINE Value boolean(bool truth) { return {uint64_t(Kind::kBool), truth}; }
MAPFOLD_INLINE Value integer(int64_t number) { return {uint64_t(Kind::kInt), uint64_t(number)}; }
// Absent for a NaN.
MAPFOLD_INLINE Value real(double number) {
    return {number == number ? uint64_t(Kind::kFloat) : 0, load<uint64_t>(reinterpret_cast<const uint8_t*>(&number))};
}
MAPFOLD_INLINE Value pointer(Kind kind, const void* to, uint64_t more = 0) {
    return {uint64_t(kind) | more, reinterpret_cast<uint64_t>(to)};
}
MAPFOLD_INLINE Value view(Kind kind, Span span, bool ascii) {
    return pointer(kind, span.data, uint64_t(span.size) << 32 | (ascii ? uint64_t(kAscii) : 0));
}
MAPFOLD_INLINE Value text(Span span, bool ascii) { return view(Kind::kText, span, ascii); }

// What a container that has been given to Python keeps, so that it has one identity. From then on the box holds the
// contents of a list, a dictionary or a set, whose size and capacity are 0.
struct Container {
    PyObject* box;
    uint32_t size, capacity;
};

struct Sequence : Container {
    Value* items;
};

struct Item {
    Value key, value;
};

// What a dictionary is, and so what it gives for a missing key.
enum class Flavor : uint8_t { kPlain, kCounter, kDefault };

// Items in the order of their insertion.
struct Table : Container {
    Item* items;
    uint32_t* slots;  // Open addressing: an item's place plus 1. Null until a search would be slow without them.
    uint32_t mask;
    union {
        PyTypeObject* type;  // Of an instance. It is lasting.
        PyObject* factory;   // Of a defaultdict. It is pinned.
    };
    Flavor flavor;
    bool was_walked;  // Then a loop may hold a place in it, so items must not move.
    uint8_t removals;
};

struct Match {
    PyObject *box, *pattern, *group_numbers;  // The last two are kept alive by the table of patterns.
    Value subject;
    uint32_t mode, groups;
    int32_t* spans() { return reinterpret_cast<int32_t*>(this + 1); }  // In bytes. Two for each group, from group 0.
    size_t bytes() const { return sizeof(Match) + 2 * sizeof(int32_t) * (groups + 1); }
};

// Precedes a string that has room to grow in place, so that `text += more` in a loop is not quadratic.
struct Growth {
    uint32_t size, capacity;
};

}  // namespace mapfold::vm
