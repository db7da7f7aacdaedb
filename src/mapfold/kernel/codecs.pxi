# The pluggable steps between objects and shuffle records.

from operator import index as as_index

cdef extern from "mapfold/kernel/pairs.hpp" namespace "mapfold":
    ctypedef Written (*PartWriter)(Buffer&, Part, PairEncoder, tuple) except kStopped
    bint stage_pair(Buffer&, int, PartWriter, PairEncoder, tuple) except +*


cdef class Codec:
    cdef bint write(self, Buffer* out, item) except -1:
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
        append_bytes(out, as_bytes(item))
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
    cdef int stage(self, Buffer* out, record) except -1:
        raise NotImplementedError


cdef inline bint is_two_tuple(record) noexcept:
    return type(record) is tuple and len(<tuple>record) == 2


cdef inline tuple as_pair(record, str source):
    if is_two_tuple(record):
        return <tuple>record
    if isinstance(record, (tuple, list)) and len(record) == 2:
        return (record[0], record[1])
    raise misuse.not_a_pair(record, source)


def checked_pair(record, str source):
    return as_pair(record, source)


@cython.final
cdef class PairEncoder(Encoder):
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
        if self.is_plain and is_two_tuple(record):
            stage_plain_pair(out[0], record, self.tag)
            return 0
        return stage_custom_pair(out, self, as_pair(record, "mapper"))


cdef int stage_custom_pair(Buffer* out, PairEncoder encoder, tuple pair) except -1:
    """Stages a pair with the encoder's own codecs, value order and partitions."""
    cdef size_t start = out.size, size
    stage_pair(out[0], encoder.tag, write_custom_part, encoder, pair)
    if encoder.partitioner is not None:
        set_partition(out[0], start, choose_partition(encoder, pair[0]))
    if encoder.fan_out is not None:
        partitions = list(encoder.fan_out(pair[0], pair[1]))
        size, out.size = out.size - start, start  # The first copy takes the record's own place.
        for partition in partitions:
            if not 0 <= partition < encoder.partitions:
                raise ValueError(f"there is no partition {partition}")
            repeat_staged(out[0], start, size, partition)
    return 0


cdef inline Written write_custom_part(Buffer& out, Part part, PairEncoder encoder, tuple pair) except kStopped:
    if part == kKey:
        return kExact if encoder.keys.write(&out, pair[0]) else kInexact
    if part == kSpelling:
        append_value(out, pair[0])
    elif part == kValue:
        encoder.values.write(&out, pair[1])
    elif encoder.value_order is not None:
        append_key(out, pair[1] if encoder.value_order is True else call_user(encoder.value_order, pair[1]), False, 0)
    return kExact


cdef uint32_t choose_partition(PairEncoder encoder, key) except? 0:
    mark_user_code(True)
    chosen = encoder.partitioner(key, encoder.partitions)
    mark_user_code(False)
    return checked_partition(chosen, key, encoder.partitions)


cpdef checked_partition(chosen, key, partitions):
    if not hasattr(chosen, "__index__") or not 0 <= chosen < partitions:
        raise misuse.bad_partition(chosen, key, partitions)
    return as_index(chosen)


@cython.final
cdef class OrderEncoder(Encoder):
    def __init__(self, key, bint reverse):
        self.key = key
        self.reverse = reverse
        self.partitions = 1

    cdef int stage(self, Buffer* out, record) except -1:
        key = record if self.key is None else call_user(self.key, record)
        stage_ordered_object(out[0], key, record, self.reverse, self.key is not None)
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
