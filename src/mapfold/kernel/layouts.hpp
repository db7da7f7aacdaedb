// Finds how the instances of a class are encoded, in the tables of layout_tables.py.
#pragma once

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

// Borrowed from the kernel's CALLBACKS.
inline PyObject *for_writing, *for_reading, *for_keys, *learn_to_write, *learn_to_read, *learn_key;

struct Names {
    PyObject *dict, *reduce, *init_arguments, *utcoffset, *integer, *is_safe, *default_factory, *value, *members,
        *fields_set, *extra, *private_attributes;
};
inline Names names;

inline void import_tables(PyObject* callbacks) {
    Py_ssize_t position = 0;
    for (PyObject** to : {&for_writing, &for_reading, &for_keys, &learn_to_write, &learn_to_read, &learn_key}) {
        *to = PyTuple_GET_ITEM(callbacks, position++);
    }
    const auto name = [](const char* text) { return checked(PyUnicode_InternFromString(text)); };
    names = {name("__dict__"), name("__reduce__"), name("__getinitargs__"), name("utcoffset"), name("int"),
             name("is_safe"), name("default_factory"), name("_value_"), name("_value2member_map_"),
             name("__pydantic_fields_set__"), name("__pydantic_extra__"), name("__pydantic_private__")};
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

   private:
    PyObject* item(int position) const { return PyTuple_GET_ITEM(tuple_.get(), position); }
    Owned tuple_;
};

// Returns a borrowed reference, or null. Runs no Python code.
inline PyObject* find_by_id(PyObject* table, void* subject) {
    return PyDict_GetItemWithError(table, Owned(PyLong_FromVoidPtr(subject)).get());
}

// Returns a borrowed reference, or null if `learn_to_write` must be called first. Runs no Python code.
inline PyObject* find_for_writing(void* subject) {
    PyObject* table;
    if (PyContextVar_Get(for_writing, nullptr, &table)) throw PythonError();
    return find_by_id(Owned(table).get(), subject);
}

inline Layout for_label(Span label) {
    const Owned key(bytes_from(label.data, label.size));
    PyObject* found = PyDict_GetItemWithError(for_reading, key.get());
    return Layout(found ? Py_NewRef(found) : PyObject_CallOneArg(learn_to_read, key.get()));
}

inline Layout for_key(PyObject* key) {
    PyObject* found = find_by_id(for_keys, Py_TYPE(key));
    return Layout(found ? Py_NewRef(found) : PyObject_CallOneArg(learn_key, reinterpret_cast<PyObject*>(Py_TYPE(key))));
}

}  // namespace layouts
}  // namespace mapfold
