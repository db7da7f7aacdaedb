// Finds how the instances of a class are encoded, in the tables of layout_tables.py.
#pragma once

#include <Python.h>
#include <structmember.h>

#include <utility>

#include "objects.hpp"

namespace mapfold {
namespace layouts {

// As layouts.Kind.
enum Kind {
    kPickled, kDecimal, kUuid, kCounter, kDefaultDict, kZone, kReduced, kEnum, kNamedTuple, kDataclass,
    kSlottedDataclass, kModel,
};

// As key_rules.KeyKind.
enum KeyKind { kOtherKey, kDecimalKey, kUuidKey, kMemberKey, kTupleKey, kDataclassKey };

// As layouts._MODEL_SLOTS.
enum ModelSlot { kFieldsSet, kExtra, kPrivate };

// Borrowed from the kernel's CALLBACKS.
inline PyObject *for_writing, *for_reading, *for_keys, *version, *learn_to_write, *learn_to_read, *learn_key;

struct Names {
    PyObject *reduce, *init_arguments, *utcoffset, *integer, *is_safe, *default_factory, *value, *members;
};
inline Names names;

inline void import_tables(PyObject* callbacks) {
    PyObject** from = PySequence_Fast_ITEMS(callbacks);
    for (PyObject** to : {&for_writing, &for_reading, &for_keys, &version}) *to = *from++;
    for (PyObject** to : {&learn_to_write, &learn_to_read, &learn_key}) *to = *from++;
    const auto name = [](const char* text) { return checked(PyUnicode_InternFromString(text)); };
    names = {name("__reduce__"), name("__getinitargs__"), name("utcoffset"), name("int"),
             name("is_safe"), name("default_factory"), name("_value_"), name("_value2member_map_")};
}

// A layout_tables.Layout. It owns a reference, since any Python code may empty the tables.
class Layout {
   public:
    explicit Layout(PyObject* owned) : tuple_(owned) {}
    long kind() const { return PyLong_AsLong(item(0)); }
    PyObject* new_subject() const { return checked(PyObject_CallNoArgs(item(1))); }  // None if it is gone.
    Span label() const { return bytes_span(item(2)); }
    Py_ssize_t field_count() const { return PyTuple_GET_SIZE(item(3)); }
    PyObject* field(Py_ssize_t position) const { return PyTuple_GET_ITEM(item(3), position); }
    PyObject* detail() const { return item(4); }

    // Null while the slot is empty.
    PyObject*& slot(PyObject* model, ModelSlot which) const {
        const auto* descriptor = reinterpret_cast<PyMemberDescrObject*>(PyTuple_GET_ITEM(detail(), which));
        return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(model) + descriptor->d_member->offset);
    }

   private:
    PyObject* item(int position) const { return PyTuple_GET_ITEM(tuple_.get(), position); }
    Owned tuple_;
};

// Returns a borrowed reference, or null. Runs no Python code.
inline PyObject* find_by_id(PyObject* table, void* subject) {
    return PyDict_GetItemWithError(table, Owned(PyLong_FromVoidPtr(subject)).get());
}

// A layout that was found before, which saves making a key for the table.
class Remembered {
   public:
    PyObject* get(PyObject* table) const {
        return table == table_ && version_ == current_version() ? layout_ : nullptr;
    }

    // Freeing a layout for writing runs no Python code, since it refers to its subject only weakly.
    void set(PyObject* table, PyObject* layout) {
        version_ = current_version();
        Py_XSETREF(layout_, Py_NewRef(layout));
        Py_XSETREF(table_, Py_NewRef(table));
    }

   private:
    static uint64_t current_version() {
        return load<uint64_t>(reinterpret_cast<const uint8_t*>(PyByteArray_AS_STRING(version)));
    }

    PyObject *table_ = nullptr, *layout_ = nullptr;
    uint64_t version_ = 0;
};

constexpr size_t kRemembered = 32;

// As `find_by_id`, for a table of layouts.
inline PyObject* find_layout(PyObject* table, void* subject) {
    static std::pair<void*, Remembered> recent[kRemembered];
    auto& [known, remembered] = recent[mix(uintptr_t(subject), uintptr_t(table)) % kRemembered];
    PyObject* found = known == subject ? remembered.get(table) : nullptr;
    if (!found && (found = find_by_id(table, subject))) {
        known = subject;
        remembered.set(table, found);
    }
    return found;
}

// Returns a borrowed reference, or null if `learn_to_write` must be called first. Runs no Python code.
inline PyObject* find_for_writing(void* subject) {
    PyObject* table;
    if (PyContextVar_Get(for_writing, nullptr, &table)) throw PythonError();
    return find_layout(Owned(table).get(), subject);
}

inline Layout for_label(Span label) {
    static Remembered recent[kRemembered];
    Remembered& remembered = recent[(label.data[label.size - 1] + label.data[label.size > 1]) % kRemembered];
    if (PyObject* found = remembered.get(for_reading)) {
        const Span known = Layout(Py_NewRef(found)).label();
        if (!compare_bytes(known.data, known.size, label.data, label.size)) return Layout(Py_NewRef(found));
    }
    const Owned key(bytes_from(label.data, label.size));
    PyObject* found = PyDict_GetItemWithError(for_reading, key.get());
    if (!found) return Layout(PyObject_CallOneArg(learn_to_read, key.get()));
    remembered.set(for_reading, Py_NewRef(found));
    return Layout(found);
}

inline Layout for_key(PyObject* key) {
    PyObject* found = find_layout(for_keys, Py_TYPE(key));
    return Layout(found ? Py_NewRef(found) : PyObject_CallOneArg(learn_key, reinterpret_cast<PyObject*>(Py_TYPE(key))));
}

}  // namespace layouts
}  // namespace mapfold
