# The two loops of reading CSV that the standard library's parser leaves to its caller.

from cpython.unicode cimport PyUnicode_FindChar


def whole_rows_length(str text not None, Py_UCS4 separator, str quotes not None, bint skip_spaces):
    cdef Py_UCS4 quote = quotes[0] if quotes else separator
    cdef Py_ssize_t at = 0, size = len(text), found = 0, opening, back
    while True:  # `at` is outside any quoted field.
        opening = PyUnicode_FindChar(text, quote, at, size, 1) if quotes else -1
        back = size if opening < 0 else opening
        while back > at:
            if text[back - 1] == "\n" or (text[back - 1] == "\r" and back < size and text[back] != "\n"):
                found = back
                break
            back -= 1
        if opening < 0:
            return found
        back, at = opening, opening + 1
        while skip_spaces and back and text[back - 1] == " ":
            back -= 1
        if back and text[back - 1] != separator and text[back - 1] not in "\r\n":
            continue  # Within a field, a quote is an ordinary character.
        while True:
            at = PyUnicode_FindChar(text, quote, at, size, 1) + 1
            if not at or at == size:
                return found
            if text[at] != quote:
                break
            at += 1
        if text[at] != separator:  # The parser gives up on a line where text follows a closing quote.
            while at < size and text[at] not in "\r\n":
                at += 1


def name_fields(tuple names not None, reader, Py_ssize_t first_line):
    cdef dict blank = dict.fromkeys(names), record
    cdef list records = [], positions = [], row
    cdef Py_ssize_t at, width = len(names), line = first_line
    for row in reader:
        if row:
            if len(row) != width or not (row[0] or any(row)):
                return None
            record = blank.copy()
            for at in range(width):
                record[names[at]] = row[at]
            records.append(record)
            positions.append(line)
        line = first_line + <Py_ssize_t>reader.line_num
    return records, positions, line
