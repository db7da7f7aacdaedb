// The characters of valid UTF-8.
#pragma once

#include "objects.hpp"

namespace mapfold {

MAPFOLD_INLINE bool is_continuation(uint8_t byte) { return (byte & 0xc0) == 0x80; }
MAPFOLD_INLINE size_t width_of(uint8_t lead) { return lead < 0x80 ? 1 : size_t(__builtin_clz(~(uint32_t(lead) << 24))); }

MAPFOLD_INLINE Py_UCS4 take_character(const uint8_t*& at) {
    const size_t width = width_of(*at);
    Py_UCS4 character = width == 1 ? *at : *at & (0x7f >> width);
    for (size_t i = 1; i < width; ++i) character = character << 6 | (at[i] & 0x3f);
    at += width;
    return character;
}

inline uint8_t* put_character(uint8_t* to, Py_UCS4 character) {
    const size_t width = 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    for (size_t i = width - 1; i; --i, character >>= 6) to[i] = uint8_t(0x80 | (character & 0x3f));
    *to = uint8_t(width == 1 ? character : character | 0xf00 >> width);
    return to + width;
}

}  // namespace mapfold
