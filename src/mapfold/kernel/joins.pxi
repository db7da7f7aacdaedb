# Joins. The build side is kept, a key at a time from a merge or all at once in a table, and the probe side passes it.

from cpython.memoryview cimport PyMemoryView_GET_BUFFER

cdef enum:
    # Tags, in the order in which a key's records arrive.
    BUILD = 0
    COPY = 1  # A copy of a build record, for a key that was spread. Only the original may come out unmatched.
    PROBE = 2

JOIN_TAGS = (BUILD, COPY, PROBE)


cdef JoinRules join_rules(str how, bint build_is_left, bint match_none):
    return JoinRules(build_is_left, match_none, how not in ("semi", "anti"), how == "semi",
                     how in ("left", "full", "anti"), how in ("right", "full"))


cdef inline bint can_match(const JoinRules* rules, const uint8_t* key) noexcept:
    return rules.match_none or key[0] != kNoneKey


cdef inline object value_at(const uint8_t* at):
    return None if at == NULL else decode_value(at)


cdef inline void set_sides(Joined* joined, const uint8_t* own, const uint8_t* other, bint is_left) noexcept:
    joined.left, joined.right = (own, other) if is_left else (other, own)


cdef tuple joined_record(const Joined* joined, bint pairs):
    cdef const uint8_t* at = joined.keyed.spelling_bytes() if joined.keyed.spelling else joined.keyed.bytes
    key = decode_value(at) if joined.keyed.spelling else decode_key(at)
    return key, ((value_at(joined.left), value_at(joined.right)) if pairs else value_at(joined.left))


@cython.final
cdef class JoinedPairs(RecordSource):
    cdef Merge merge
    cdef JoinRules rules
    cdef Joined joined
    cdef Buffer group, build
    cdef size_t budget
    cdef object overflow  # Takes the key's build records, as frames, when they outgrow the budget.
    cdef bint has_overflowed, has_match, in_group
    cdef bint replaying, replaying_alone
    cdef object frames
    cdef bytes frame
    cdef const uint8_t* at
    cdef const uint8_t* end

    def __init__(self, Merge merge not None, str how, bint build_is_left, bint match_none, size_t budget, overflow):
        self.merge = merge
        self.rules = join_rules(how, build_is_left, match_none)
        self.budget = budget
        self.overflow = overflow

    cdef object record(self):
        return joined_record(&self.joined, self.rules.pairs)

    cdef bint unboxed_record(self, Heap* heap, Value* record) except -1:
        record[0] = take_joined(heap[0], self.joined.keyed, self.joined.left, self.joined.right, self.rules.pairs)
        return record.head

    cdef bint advance(self) except -1:
        cdef const Record* probe
        cdef Record build
        while True:
            while self.replaying and self.next_build(&build):
                if not self.replaying_alone:
                    probe = &self.merge.merger.head()
                    self.joined.keyed = build if self.rules.build_is_left else probe[0]
                    set_sides(&self.joined, build.payload_bytes(), probe.payload_bytes(), self.rules.build_is_left)
                    return True
                if build.bytes[build.group] == BUILD:
                    self.joined.keyed = build
                    set_sides(&self.joined, build.payload_bytes(), NULL, self.rules.build_is_left)
                    return True
            if not self.merge.has_head():
                return False
            probe = &self.merge.merger.head()
            if not (self.in_group and has_group(probe[0], self.group.data, self.group.size)):
                self.start_group()
                continue
            self.merge.head_is_used = True
            if self.has_match and self.rules.pairs:
                self.replay(False)
            elif self.wants_alone(not self.rules.build_is_left):
                self.joined.keyed = probe[0]
                set_sides(&self.joined, probe.payload_bytes(), NULL, not self.rules.build_is_left)
                return True

    cdef inline bint wants_alone(self, bint is_left) noexcept:
        if self.has_match:
            return is_left and self.rules.left_matched
        return self.rules.left_unmatched if is_left else self.rules.right_unmatched

    cdef int start_group(self) except -1:
        cdef const Record* record = &self.merge.merger.head()
        cdef bint has_build = False, has_probe = False
        self.group.size = self.build.size = 0
        self.group.append(record.bytes, record.group)
        self.in_group = True
        if self.has_overflowed:
            self.overflow.clear()
            self.has_overflowed = False
        while self.merge.has_head():
            record = &self.merge.merger.head()
            if not has_group(record[0], self.group.data, self.group.size):
                break
            if record.bytes[record.group] == PROBE:
                has_probe = True
                break
            if self.build.size >= self.budget:
                self.overflow.write(to_bytes(self.build.data, self.build.size))
                self.build.size = 0
                self.has_overflowed = True
            self.merge.merger.copy_head(self.build)
            self.merge.head_is_used = has_build = True
        self.has_match = has_build and has_probe and can_match(&self.rules, self.group.data)
        if has_build and self.wants_alone(self.rules.build_is_left):
            self.replay(True)
        return 0

    cdef inline int replay(self, bint alone) except -1:
        self.replaying, self.replaying_alone = True, alone
        if self.has_overflowed:
            self.frames = iter(self.overflow)
            self.at = self.end = NULL
        else:
            self.at, self.end = self.build.data, self.build.data + self.build.size
        return 0

    cdef inline bint next_build(self, Record* record) except -1:
        if self.at == self.end:
            if self.frames is None:
                self.replaying = False
                return False
            self.frame = next(self.frames, None)
            if self.frame is None:
                self.frames = None
                self.at, self.end = self.build.data, self.build.data + self.build.size
            else:
                self.at, self.end = bytes_of(self.frame), bytes_of(self.frame) + len(self.frame)
        record[0] = unpack(self.at)
        self.at = record.end()
        return True


cdef inline uint8_t* start_of(view):
    return <uint8_t*>PyMemoryView_GET_BUFFER(view).buf


@cython.final
cdef class JoinTable:
    cdef object view
    cdef HashTable table

    def __init__(self, table):
        self.view = memoryview(table).cast("B")
        self.table.borrow(start_of(self.view))

    @staticmethod
    def size_for(records):
        view = memoryview(records).cast("B")
        return HashTable.size_for(start_of(view), len(view))

    @staticmethod
    def lay_out(records, table):
        source, target = memoryview(records).cast("B"), memoryview(table).cast("B")
        if target.readonly or len(target) != JoinTable.size_for(source):
            raise ValueError("the table must be writable, and of the size that its records need")
        HashTable.lay_out(start_of(source), len(source), start_of(target))


@cython.final
cdef class Matches(RecordSource):
    def __init__(self, JoinTable table not None, str how, bint build_is_left, bint match_none):
        self.table = table
        self.rules = join_rules(how, build_is_left, match_none)

    cdef bint look_up(self, const Buffer* key) noexcept:
        cdef const uint8_t* found = NULL
        if can_match(&self.rules, key.data):
            found = (<JoinTable>self.table).table.find(key.data, key.size, self.matches_end)
        self.match = found if self.rules.pairs else <const uint8_t*>NULL
        if found != NULL:
            self.is_alone = self.rules.left_matched
        else:
            self.is_alone = self.rules.right_unmatched if self.rules.build_is_left else self.rules.left_unmatched
        return self.is_alone or self.match != NULL

    cdef int capture(self, const Buffer* key_and_value, size_t key_size) except -1:
        """Keeps the probe record as bytes, so that each output gets its own copy, as it would from a shuffle."""
        self.captured.size, self.key_size = 0, key_size
        self.captured.append(key_and_value.data, key_and_value.size)
        return 0

    cdef bint advance(self) except -1:
        cdef Record build
        cdef const uint8_t* partner = NULL
        if self.match == NULL and not self.is_alone:
            return False
        self.is_alone = False
        self.joined.keyed.bytes, self.joined.keyed.key, self.joined.keyed.spelling = self.captured.data, 0, self.key_size
        if self.match != NULL:
            build = unpack(self.match)
            self.match = build.end()
            if self.match == self.matches_end:
                self.match = NULL
            partner = build.payload_bytes()
            if self.rules.build_is_left:
                self.joined.keyed = build
        set_sides(&self.joined, self.captured.data + self.key_size, partner, not self.rules.build_is_left)
        return True

    cdef object record(self):
        return joined_record(&self.joined, self.rules.pairs)

    cdef bint unboxed_record(self, Heap* heap, Value* record) except -1:
        record[0] = take_joined(heap[0], self.joined.keyed, self.joined.left, self.joined.right, self.rules.pairs)
        return record.head

    def abandon_record(self):
        self.match = NULL
        self.is_alone = False


@cython.final
cdef class Probe(Stream):
    cdef Stream upstream
    cdef Matches matches
    cdef Buffer encoded

    def __init__(self, Stream upstream not None, Matches matches not None):
        self.upstream = upstream
        self.matches = matches

    cdef object pull(self):
        cdef size_t key_size
        while not self.matches.advance():
            record = self.upstream.pull()
            if record is END:
                return END
            key, value = as_pair(record, "mapper")
            self.encoded.size = 0
            append_key(self.encoded, key, True, 0)
            if self.matches.look_up(&self.encoded):
                self.encoded.size = 0
                append_value(self.encoded, key)
                key_size = self.encoded.size
                append_value(self.encoded, value)
                self.matches.capture(&self.encoded, key_size)
        return self.matches.record()

    def abandon_record(self):
        self.matches.abandon_record()
        self.upstream.abandon_record()
