# The pluggable steps between objects and shuffle records.

cdef extern from "pairs.hpp" namespace "mapfold":
    void stage_plain_pair(Buffer&, object, int) except +


cdef class Codec:
    cdef bint write(self, Buffer* out, item) except -1:
        """Append the item, and return whether `read` gives it back with its type."""
        raise NotImplementedError

    cdef object read(self, const uint8_t* data, size_t size):
        raise NotImplementedError


@cython.final
cdef class PythonKeys(Codec):
    cdef bint write(self, Buffer* out, item) except -1:
        return append_key(out[0], item, True, 0)

    cdef object read(self, const uint8_t* data, size_t size):
        return decode_key(data)


@cython.final
cdef class PythonValues(Codec):
    cdef bint write(self, Buffer* out, item) except -1:
        append_value(out[0], item)
        return True

    cdef object read(self, const uint8_t* data, size_t size):
        return decode_value(data)


@cython.final
cdef class RawBytes(Codec):
    cdef bint write(self, Buffer* out, item) except -1:
        if type(item) is not bytes:
            raise misuse.not_bytes(item)
        out.append(bytes_of(item), PyBytes_GET_SIZE(item))
        return True

    cdef object read(self, const uint8_t* data, size_t size):
        return to_bytes(data, size)


@cython.final
cdef class NoValues(Codec):
    cdef bint write(self, Buffer* out, item) except -1:
        out.push(0)  # None, to PythonValues.
        return False

    cdef object read(self, const uint8_t* data, size_t size):
        return None


cdef class Encoder:
    cdef readonly uint32_t partitions
    cdef bint needs_headings

    cdef int stage(self, Buffer* out, record) except -1:
        raise NotImplementedError


cdef inline tuple as_pair(record, str source):
    if type(record) is tuple and len(<tuple>record) == 2:
        return <tuple>record
    if isinstance(record, (tuple, list)) and len(record) == 2:
        return (record[0], record[1])
    raise misuse.not_a_pair(record, source)


@cython.final
cdef class PairEncoder(Encoder):
    cdef Codec keys, values
    cdef object partitioner, value_order, fan_out
    cdef int tag
    cdef bint is_plain  # Python keys and values, and no function to call.

    def __init__(self, Codec keys not None, Codec values not None, uint32_t partitions, *,
                 partitioner=None, value_order=None, tag=None, fan_out=None):
        if type(keys) is RawBytes and not (tag is None and value_order is None):
            raise ValueError("raw keys have no terminator, so neither a tag nor a value order can follow them")
        self.keys = keys
        self.values = values
        self.partitions = partitions
        self.partitioner = partitioner
        self.value_order = value_order
        self.fan_out = fan_out
        self.needs_headings = value_order is not None
        self.tag = -1 if tag is None else <uint8_t>tag
        self.is_plain = (
            type(keys) is PythonKeys and type(values) is PythonValues
            and partitioner is None and value_order is None and fan_out is None
        )

    cdef int stage(self, Buffer* out, record) except -1:
        if self.is_plain and type(record) is tuple and len(<tuple>record) == 2:
            stage_plain_pair(out[0], record, self.tag)
            return 0
        return self.stage_any(out, record)

    cdef int stage_any(self, Buffer* out, record) except -1:
        cdef tuple pair = as_pair(record, "mapper")
        cdef size_t body = begin_staged(out[0])
        key = pair[0]
        cdef bint exact = self.keys.write(out, key)
        cdef size_t group_end = out.size
        if self.tag >= 0:
            out.push(self.tag)
        if self.value_order is not None:
            append_key(out[0], pair[1] if self.value_order is True else call_user(self.value_order, pair[1]), False, 0)
        cdef size_t key_end = out.size
        if not exact:
            append_value(out[0], key)
        cdef size_t spelling_end = out.size
        self.values.write(out, pair[1])
        cdef uint32_t partition = kByHash if self.partitioner is None else self.choose_partition(key)
        finish_staged(out[0], body, group_end, key_end, spelling_end, partition)
        if self.fan_out is not None:
            self.repeat(out, body - sizeof(Staged), list(self.fan_out(key, pair[1])))
        return 0

    cdef int repeat(self, Buffer* out, size_t start, list partitions) except -1:
        cdef size_t size = out.size - start
        out.size = start  # The first copy takes the record's own place.
        for partition in partitions:
            if not 0 <= partition < self.partitions:
                raise ValueError(f"there is no partition {partition}")
            repeat_staged(out[0], start, size, partition)
        return 0

    cdef uint32_t choose_partition(self, key) except? 0:
        mark_user_code(True)
        chosen = self.partitioner(key, self.partitions)
        mark_user_code(False)
        if not hasattr(chosen, "__index__") or not 0 <= chosen < self.partitions:
            raise misuse.bad_partition(chosen, key, self.partitions)
        return as_index(chosen)


@cython.final
cdef class OrderEncoder(Encoder):
    cdef object key
    cdef bint reverse

    def __init__(self, key, bint reverse):
        self.key = key
        self.reverse = reverse
        self.partitions = 1

    cdef int stage(self, Buffer* out, record) except -1:
        cdef size_t body = begin_staged(out[0])
        cdef bint exact = append_key(out[0], record if self.key is None else call_user(self.key, record), False, 0)
        cdef size_t key_end = out.size
        if self.reverse:
            out.invert_from(body)
        # An empty payload means that the key is the record.
        if self.reverse or self.key is not None or not exact:
            append_value(out[0], record)
        finish_staged(out[0], body, key_end, key_end, key_end, 0)
        return 0


def encode_key(key, bint grouping=False, int depth=0):
    cdef Buffer out
    append_key(out, key, grouping, depth)
    return to_bytes(out.data, out.size)


def partition_of(bytes encoded_key not None, uint32_t partitions):
    cdef Buffer padded
    padded.append(bytes_of(encoded_key), len(encoded_key))
    return partition_of_hash(hash_bytes(padded.data, padded.size), partitions)


def encode_values(values):
    cdef Buffer out
    for value in values:
        append_value(out, value)
    return to_bytes(out.data, out.size)


def decode_values(bytes frame not None):
    cdef const uint8_t* at = bytes_of(frame)
    cdef const uint8_t* end = at + len(frame)
    values = []
    while at < end:
        values.append(decode_value(at))
    return values


def encode_line(record):
    cdef Buffer out
    append_line(out, record)
    return to_bytes(out.data, out.size)


def first_key(bytes frame not None):
    if not frame:
        raise ValueError("the frame is empty")
    cdef Record record = unpack(bytes_of(frame))
    return to_bytes(record.bytes, record.key)


def find_key(bytes frame not None, bytes key not None):
    return find_in_frame(bytes_of(frame), len(frame), bytes_of(key), len(key))
