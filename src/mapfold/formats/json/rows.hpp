// The values of a batch of lines, parsed once and kept unboxed.
#pragma once

#include "mapfold/kernel/json_scanner.hpp"

namespace mapfold::json {

// A new object for what a Scanner gave. Unlike the compiler's boxing, it leaves the value as it is.
inline PyObject* new_object(Value value) {
    switch (value.kind()) {
        case Kind::kBool: return PyBool_FromLong(long(value.bits));
        case Kind::kInt: return checked(PyLong_FromLongLong(value.integer()));
        case Kind::kFloat: return checked(PyFloat_FromDouble(value.real()));
        case Kind::kText:
            if (value.head & vm::kWhole) return Py_NewRef(value.whole());
            if (value.size() > 1 && (value.head & vm::kAscii)) return text_from_ascii(value.data(), value.size());
            return text_from_utf8(value.data(), value.size());
        case Kind::kList: {
            const vm::Sequence& from = value.sequence();
            Owned list(PyList_New(from.size));
            for (size_t i = 0; i < from.size; ++i) PyList_SET_ITEM(list.get(), i, new_object(from.items[i]));
            return list.release();
        }
        case Kind::kDict: {
            const vm::Table& from = value.table();
            Owned dict(from.size > 10 ? _PyDict_NewPresized(from.size) : PyDict_New());
            for (const vm::Item* item = from.items; item < from.items + from.size; ++item) {
                const Owned key(new_object(item->key)), content(new_object(item->value));
                if (PyDict_SetItem(dict.get(), key.get(), content.get())) throw PythonError();
            }
            return dict.release();
        }
        default: return Py_NewRef(Py_None);
    }
}

// The scanner and the lines' bytes must outlive it.
class ParsedLines {
   public:
    Heap heap;

    void reserve(size_t count) { rows_.reserve(count); }

    // Returns false if the scanner declines the line, or it is no view of text. It takes a place all the same.
    bool add(Scanner& scanner, Value line) {
        rows_.push_back({line, line.is(Kind::kText) ? scanner.parse(heap, line.span()) : Value{}});
        return bool(rows_.back().value);
    }
    bool add_text(Scanner& scanner, PyObject* line) { return add(scanner, heap.string(heap.unbox(line))); }

    // Compiled code may change a value, and leaves it pointing into its own heap. So each is lent only once, and the
    // line is parsed again for anyone who asks later. Absent for a line that was declined.
    Value lend(Scanner& scanner, size_t place, Heap& borrower) {
        // A long loop pins batch after batch, and must know how much that holds.
        if (!std::exchange(is_weighed_, true)) borrower.weigh(heap.used());
        Row& row = rows_[place];
        return row.value ? std::exchange(row.value, Value{}) : parse_again(scanner, row, borrower);
    }

    PyObject* boxed(Scanner& scanner, size_t place) {
        if (rows_[place].value) return new_object(rows_[place].value);
        Heap scratch;
        return new_object(parse_again(scanner, rows_[place], scratch));
    }

   private:
    struct Row {
        Value line, value;
    };

    static Value parse_again(Scanner& scanner, const Row& row, Heap& to) {
        return row.line.is(Kind::kText) ? scanner.parse(to, row.line.span()) : Value{};
    }

    std::vector<Row> rows_;
    bool is_weighed_ = false;
};

// As `row.setdefault(name, text)` if the row is a dictionary. Returns false if that needs objects.
inline bool set_default(Heap& heap, Value row, PyObject* name, PyObject* text) {
    if (!row.is(Kind::kDict)) return true;
    const Value key = heap.string(heap.unbox(name)), value = heap.storable(heap.unbox(text));
    if (!key || !value) return false;
    uint32_t* vacancy;
    if (!vm::find(heap, row.table(), key, vacancy)) vm::insert(heap, row.table(), vacancy, key, value);
    return true;
}

}  // namespace mapfold::json
