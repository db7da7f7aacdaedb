// The commonest case of PairEncoder.stage, as one function with no indirect calls.
#pragma once

#include "keys.hpp"
#include "record.hpp"
#include "values.hpp"

namespace mapfold {

// `pair` is a tuple of two items. `tag` is negative if there is none.
MAPFOLD_INLINE void stage_plain_pair(Buffer& out, PyObject* pair, int tag) {
    PyObject* key = PyTuple_GET_ITEM(pair, 0);
    const size_t body = begin_staged(out);
    const bool exact = keys::append(out, key, true);
    const size_t group_end = out.size;
    if (tag >= 0) out.push(uint8_t(tag));
    const size_t key_end = out.size;
    if (MAPFOLD_RARELY(!exact)) values::append(out, key);
    const size_t spelling_end = out.size;
    values::append(out, PyTuple_GET_ITEM(pair, 1));
    finish_staged(out, body, group_end, key_end, spelling_end, kByHash);
}

}  // namespace mapfold
