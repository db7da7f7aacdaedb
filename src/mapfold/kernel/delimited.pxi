# The two loops of reading CSV that the standard library's parser leaves to its caller.

cdef enum FieldState:
    FIELD_START, UNQUOTED, QUOTED, AFTER_QUOTE, MALFORMED


def whole_rows_length(str text not None, Py_UCS4 separator, Py_UCS4 quote, bint skip_spaces):
    cdef FieldState state = FIELD_START
    cdef Py_ssize_t at, size = len(text), found = 0
    cdef Py_UCS4 character
    for at in range(size):
        character = text[at]
        if state == QUOTED:
            if character == quote:
                state = AFTER_QUOTE
        elif character == "\n" or character == "\r":
            state = FIELD_START
            if character == "\n" or (at + 1 < size and text[at + 1] != "\n"):
                found = at + 1
        elif state == UNQUOTED:
            if character == separator:
                state = FIELD_START
        elif state != MALFORMED:
            if character == quote:
                state = QUOTED
            elif character == separator:
                state = FIELD_START
            elif state == AFTER_QUOTE:
                state = MALFORMED
            elif not (skip_spaces and character == " "):
                state = UNQUOTED
    return found


def name_fields(tuple names not None, list rows not None):
    cdef dict blank = dict.fromkeys(names), record
    cdef list records = [], row
    cdef Py_ssize_t at, width = len(names)
    for row in rows:
        if row is None or len(row) != width:
            return None
        record = blank.copy()
        for at in range(width):
            record[names[at]] = row[at]
        records.append(record)
    return records
