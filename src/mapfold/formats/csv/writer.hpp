// Writes the common rows as CsvOutput does. It declines any other, and whatever could be an error or need a guard.
#pragma once

#include "mapfold/kernel/lines.hpp"

namespace mapfold::csv {

class RowWriter {
   public:
    // The objects are borrowed: a tuple of names; the characters that start any text to be guarded; and `cell_text`.
    void assign(PyObject* columns, uint8_t separator, PyObject* suspect_starts, PyObject* cell_text) {
        columns_ = columns;
        separator_ = separator;
        suspect_starts_ = suspect_starts;
        cell_text_ = cell_text;
        for (const uint8_t special : {separator, uint8_t('"'), uint8_t(','), uint8_t(';'), uint8_t('\t'), uint8_t('\r'), uint8_t('\n')}) {
            is_special_[special] = true;
        }
        for (Py_UCS4 first = 0; first < 128; ++first) is_suspect_start_[first] = is_among_suspects(first);
    }

    // Returns false, or throws, having written nothing. With `takes_sequences`, a tuple or a list is in column order.
    bool append(Buffer& out, PyObject* record, bool takes_sequences) const {
        const size_t start = out.size;
        try {
            // A row of empty cells is declined too, since it is quoted.
            if (append_cells(out, record, takes_sequences) && out.size - start > size_t(PyTuple_GET_SIZE(columns_))) {
                out.data[out.size - 1] = '\n';
                return true;
            }
        } catch (...) {
            out.size = start;
            throw;
        }
        out.size = start;
        return false;
    }

   private:
    bool append_cells(Buffer& out, PyObject* record, bool takes_sequences) const {
        const Py_ssize_t width = PyTuple_GET_SIZE(columns_);
        if (PyDict_CheckExact(record)) {
            Py_ssize_t found = 0;
            for (Py_ssize_t place = 0; place < width; ++place) {
                PyObject* field = PyDict_GetItemWithError(record, PyTuple_GET_ITEM(columns_, place));
                if (!field && PyErr_Occurred()) throw PythonError();
                found += field != nullptr;
                if (!append_cell(out, field ? field : Py_None)) return false;
            }
            if (found != PyDict_GET_SIZE(record)) return false;
        } else {
            if (!takes_sequences || !(PyTuple_CheckExact(record) || PyList_CheckExact(record))) return false;
            for (Py_ssize_t place = 0; place < width; ++place) {
                // The size is read each time, since `cell_text` lets other threads run.
                if (Py_SIZE(record) != width || !append_cell(out, PySequence_Fast_GET_ITEM(record, place))) return false;
            }
        }
        return true;
    }

    // The separator follows it.
    MAPFOLD_INLINE bool append_cell(Buffer& out, PyObject* field) const {
        const size_t start = out.size;
        const bool is_alone = PyTuple_GET_SIZE(columns_) == 1 && !PyLong_CheckExact(field);
        if (PyUnicode_CheckExact(field)) {
            if (!append_text(out, field)) return false;
        } else if (PyLong_CheckExact(field)) {
            int64_t number;
            if (!read_integer(field, number)) return false;
            lines::append_integer(out, number);
        } else if (PyFloat_CheckExact(field) && !std::isnan(PyFloat_AS_DOUBLE(field))) {
            lines::append_float(out, PyFloat_AS_DOUBLE(field));
        } else if (PyBool_Check(field)) {
            field == Py_True ? out.append("True", 4) : out.append("False", 5);
        } else if (field != Py_None) {
            // The text of these depends on no user's code, so it does not matter if the row is then declined.
            if (PyBytes_CheckExact(field) || !vm::is_inert(field)) return false;
            if (!append_text(out, Owned(PyObject_CallOneArg(cell_text_, Owned(Py_NewRef(field)).get())).get())) return false;
        }
        if (is_alone || needs_quotes({out.data + start, out.size - start})) quote_from(out, start);
        out.push(separator_);
        return true;
    }

    MAPFOLD_INLINE bool append_text(Buffer& out, PyObject* text) const {
        Py_ssize_t size;
        const char* utf8 = PyUnicode_AsUTF8AndSize(text, &size);
        if (MAPFOLD_RARELY(!utf8)) return PyErr_Clear(), false;
        if (!size) return true;
        const Py_UCS4 first = PyUnicode_READ_CHAR(text, 0);
        if (first < 128 ? is_suspect_start_[first] : is_among_suspects(first)) {
            const auto is_in_number = [](char c) { return (c >= '0' && c <= '9') || c == '.' || c == ','; };
            if ((first != '-' && first != '+') || !std::all_of(utf8 + 1, utf8 + size, is_in_number)) return false;
        }
        out.append(utf8, size_t(size));
        return true;
    }

    bool is_among_suspects(Py_UCS4 first) const { return PyUnicode_FindChar(suspect_starts_, first, 0, PY_SSIZE_T_MAX, 1) >= 0; }

    MAPFOLD_INLINE bool needs_quotes(Span cell) const {
        bool found = cell.size && (cell.data[0] == '#' || cell.data[cell.size - 1] == '\'');
        for (size_t at = 0; at < cell.size; ++at) found |= is_special_[cell.data[at]];
        return found;
    }

    // Works from the end, so that the cell can grow where it stands.
    static void quote_from(Buffer& out, size_t start) {
        const size_t added = 2 + size_t(std::count(out.data + start, out.data + out.size, '"'));
        const uint8_t* from = out.room(added);
        uint8_t* to = out.data + (out.size += added);
        for (*--to = '"'; from > out.data + start;) {
            if ((*--to = *--from) == '"') *--to = '"';
        }
        *--to = '"';
    }

    PyObject *columns_ = nullptr, *suspect_starts_ = nullptr, *cell_text_ = nullptr;
    uint8_t separator_ = 0;
    bool is_special_[256] = {}, is_suspect_start_[128] = {};
};

}  // namespace mapfold::csv
