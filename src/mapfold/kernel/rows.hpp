// What the rows of a batch share, for readers whose records are dictionaries with the same keys.
#pragma once

#include "heap.hpp"

namespace mapfold::vm {

// Makes rows, as objects or unboxed, from a dictionary that has every key in order. The leading values are replaced
// for each row, and the rest are constants. The batch must own the shape, since unboxed rows point into it.
class RowShape {
   public:
    // The caller keeps `blank` alive and unchanged.
    void assign(PyObject* blank) {
        blank_ = blank;
        PyObject *key, *value;
        for (Py_ssize_t position = 0; PyDict_Next(blank, &position, &key, &value);) {
            keys_.push_back(key);
            items_.push_back({heap_.string(heap_.unbox(key)), heap_.viewed(heap_.unbox(value))});
            can_unbox_ = can_unbox_ && items_.back().key && !items_.back().value.is(Kind::kObject);
        }
    }

    // `field` gives a new reference for each place below `width`.
    template <typename Field>
    MAPFOLD_INLINE PyObject* dict(size_t width, Field field) const {
        Owned row(PyDict_Copy(blank_));
        for (size_t place = 0; place < width; ++place) {
            if (PyDict_SetItem(row.get(), keys_[place], Owned(field(place)).get())) throw PythonError();
        }
        return row.release();
    }

    // `field` gives a storable value for each place below `width`. The row is absent if any of those is.
    template <typename Field>
    MAPFOLD_INLINE Value table(Heap& heap, size_t width, Field field) const {
        if (MAPFOLD_RARELY(!can_unbox_)) return {};
        const size_t size = items_.size();
        const Value row = heap.table(Kind::kDict, size);
        const Item* const from = items_.data();
        Item* const to = row.table().items;
        for (size_t place = 0; place < width; ++place) {
            const Value value = field(place);
            if (MAPFOLD_RARELY(!value)) return {};
            to[place].key = from[place].key;
            to[place].value = value;
        }
        if (MAPFOLD_RARELY(width < size)) std::copy(from + width, from + size, to + width);
        row.table().size = uint32_t(size);
        return row;
    }

   private:
    Heap heap_;
    PyObject* blank_ = nullptr;
    std::vector<PyObject*> keys_;
    std::vector<Item> items_;
    bool can_unbox_ = true;
};

}  // namespace mapfold::vm
