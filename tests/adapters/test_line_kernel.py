"""The shuffle of lines against `sorted`, and the stock protocols' fast paths against mrjob's own classes."""

import enum
import random
from collections import OrderedDict, namedtuple
from functools import cache
from itertools import groupby, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from line_shuffles import shuffled
from mrjob import protocol

from mapfold.adapters.keys import KeySpec, LineShuffle
from mapfold.adapters.mrjob.calls import link_for
from mapfold.adapters.mrjob.native import JobPhase, KeyGroups, PairReader, PairWriter
from mapfold.adapters.mrjob.phases import line_protocol
from mapfold.adapters.native import SingleLines
from mapfold.compiler.native import Compiled
from mapfold.compiler.steps import compile_steps
from mapfold.kernel import native

STOCK = [
    f"{name}{form}Protocol" for name in ("StandardJSON", "Repr", "Pickle", "Text", "Bytes") for form in ("", "Value")
]
Point = namedtuple("Point", "x y")
Colour = enum.IntEnum("Colour", "RED")
ODD = [Point(1, 2), Colour.RED, OrderedDict(a=1), {1, 2}, 2**63, -(2**63), 1e22, 1e-7, -0.0, "\ud83d", "\x7f'\"\\"]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.binary(max_size=3)
ITEMS = st.recursive(
    SCALARS | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(SCALARS, inner, max_size=2),
    max_leaves=5,
)
FRAGMENTS = [
    *b'[ ] { } ( ) , , : " " \' \\ \\u \\n \\/ \\ud83d \\ude00 00e9'.split(),
    *b"- + 0 1 12 . e E _ null None true True NaN a".split(),
    *(b" ", b"\t", b"\r", b"\0", b"\xff", "é".encode(), b"9" * 19, b'"a"', b"[1, 2]", b"1e999"),
]


@pytest.mark.parametrize("budget", [2_000, 1 << 22])
@pytest.mark.parametrize("distinct", [5, 100_000])
def test_lines_are_sorted_stably_whether_or_not_keys_repeat(distinct, budget):
    generator = random.Random(distinct)
    values = [b"", b"\t", b"\t1", b"\t1", b"\t1", b"\tlonger\tvalue"]
    lines = [b"%d%b" % (generator.randrange(distinct), generator.choice(values)) for _ in range(3000)] + [b""] * 700
    assert shuffled(LineShuffle(), lines, budget=budget) == [sorted(lines, key=lambda line: line.split(b"\t")[0])]
    assert shuffled(LineShuffle(key_fields=0), lines, budget=budget) == [sorted(lines)]


def test_known_partitions_of_hadoop():
    words = [b"a", b"hello", "café".encode()]
    for partition_by, numbers in ((None, [2, 5, 0]), ((KeySpec(last_field=1),), [6, 0, 2])):
        parts = shuffled(LineShuffle(partition_by=partition_by), words, 7)
        assert [parts[number] for number in numbers] == [[word] for word in words]


def test_a_line_is_cut_at_the_chosen_separator():
    keys = LineShuffle(b"::", 2, b"\t", pads=True).keys()
    assert keys.rejoin(b"a::b::c::d\na::b\na::b::\n\na:::::b\n") == b"a::b\tc::d\na::b\t\na::b\t\n\t\na::\t:b\n"


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except Exception as error:
        return type(error)


both_ways = pytest.mark.parametrize("compiles", [False, True], ids=["in CPython", "compiled"])
RECEIVED, TO_WRITE = [], []


def receive(key, value):
    RECEIVED.append((key, value))


def write_pairs(_key, _value):
    yield from TO_WRITE


def copy_pair(key, value):
    yield key, value


@cache
def program_for(method, groups):
    return compile_steps([link_for(method, groups)], PairWriter(None, None, True)).program


def run_phase(reads, writes, blocks, method, compiles, groups=False):
    reader = PairReader(native.BatchSource([blocks]))
    writer = PairWriter(*line_protocol(writes().write, "write"))
    source = KeyGroups(reader) if groups else reader
    stream = (native.Reduce if groups else native.FlatMap)(source, link_for(method, groups).function)
    if compiles:
        stream = Compiled(program_for(method, groups), source, writer, None, True)
    phase = JobPhase(reader, line_protocol(reads().read, "read"), writer, [stream], lambda error: error)
    return b"".join(iter(lambda: phase.next_or(None), None))


def read_by_kernel(stock, line, compiles):
    run_phase(stock, stock, [line + b"\n"], receive, compiles)
    return RECEIVED.pop()


def written_by_kernel(stock, pair, compiles):
    TO_WRITE[:] = [pair]
    return run_phase(protocol.BytesValueProtocol, stock, [b"\n"], write_pairs, compiles)


def check_reading(stock, line, compiles):
    assert outcome(read_by_kernel, stock, line, compiles) == outcome(stock().read, line.rstrip(b"\r")), line
    # In compiled code, what is read reaches the writer unboxed.
    copied = outcome(lambda: stock().write(*stock().read(line.rstrip(b"\r"))) + b"\n")
    if "Pickle" not in stock.__name__:
        assert outcome(run_phase, stock, stock, [line + b"\n"], copy_pair, compiles) == copied, line


@both_ways
@settings(max_examples=150, deadline=None)
@given(ITEMS, ITEMS)
def test_stock_protocols_write_and_read_what_mrjobs_do(compiles, key, value):
    for stock in (getattr(protocol, name) for name in STOCK):
        expected = outcome(lambda stock=stock: stock().write(key, value) + b"\n")
        assert outcome(written_by_kernel, stock, (key, value), compiles) == expected
        if isinstance(expected, str) and b"\n" not in (line := stock().write(key, value)):
            check_reading(stock, line, compiles)


@both_ways
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [name for name in STOCK if "Pickle" not in name])
def test_malformed_lines_are_read_or_refused_as_by_mrjob(name, compiles):
    generator = random.Random(name)
    for _ in range(1500):
        text = b"".join(generator.choices(FRAGMENTS, k=generator.randint(0, 4)))
        text = generator.choice([b"%b", b'"%b"', b"[%b]", b"(%b)", b"{%b}"]) % text
        check_reading(getattr(protocol, name), text if "Value" in name else b"1\t" + text, compiles)


@both_ways
def test_a_structure_that_holds_itself_gets_jsons_error(compiles):
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="Circular"):
        written_by_kernel(protocol.StandardJSONProtocol, (1, loop), compiles)


@both_ways
def test_a_subclass_or_a_patch_takes_the_general_path(monkeypatch, compiles):
    class Shouting(protocol.StandardJSONProtocol):
        def _dumps(self, value):
            return super()._dumps(value).upper()

    assert written_by_kernel(Shouting, ("a", "b"), compiles) == b'"A"\t"B"\n'
    monkeypatch.setattr(protocol.ReprProtocol, "_dumps", lambda self, value: b"?")
    assert written_by_kernel(protocol.ReprProtocol, ("a", "b"), compiles) == b"?\t?\n"


def add_up(key, values):
    yield key, sum(values)


def walk_twice(key, values):
    yield key, [sorted(values), list(values)]


def take_in_several_ways(key, values):
    first = next(values)
    second = next(groupby(values), [None])[0]  # Through CPython.
    yield key, [first, second, sum(values)]


def leave_values(key, values):
    return [(key, next(values))] if key else None


def change_the_key(key, values):
    if isinstance(key, list) and key:
        key.pop()
    yield key, sum(values)
    return "ignored"


@both_ways
@pytest.mark.parametrize("stock", [protocol.StandardJSONProtocol, protocol.ReprProtocol, protocol.PickleProtocol])
@pytest.mark.parametrize("reducer", [add_up, walk_twice, take_in_several_ways, leave_values, change_the_key])
def test_groups_are_mrjobs_across_repeats_and_blocks(reducer, stock, compiles):
    generator, written = random.Random(0), protocol.StandardJSONProtocol
    keys = ["", "a", "é", "a" * 40, 1, 1.0, True, None, [], [1], [1, 2]]
    values = [0, 1, 1, 1, -7, 12345678901, 2**62, 2**64, 0.5]
    for _ in range(60):
        lines = []
        for key in generator.choices(keys, k=8):
            for value in generator.choices(values, k=generator.randint(1, 3)):
                lines += [stock().write(key, value) + b"\n"] * generator.choice([1, 1, 2, 3, 50])
        cuts = [0, *sorted(generator.choices(range(len(lines)), k=4)), len(lines)]
        blocks = [b"".join(lines[start:end]) for start, end in pairwise(cuts)]
        groups = groupby(map(stock().read, (line[:-1] for line in lines)), lambda pair: pair[0])
        pairs = (pair for key, group in groups for pair in reducer(key, (value for _, value in group)) or ())
        expected = b"".join(written().write(*pair) + b"\n" for pair in pairs)
        assert run_phase(stock, written, blocks, reducer, compiles, groups=True) == expected


@both_ways
def test_a_value_that_is_never_asked_for_must_still_parse(compiles):
    stock = protocol.StandardJSONProtocol
    with pytest.raises(ValueError, match="Expecting value"):
        run_phase(stock, stock, [b"1\t1\n1\tx\n"], leave_values, compiles, groups=True)


def test_a_block_divides_into_its_lines():
    lines = [b"\n", b"a\r\n", b"x" * 100 + b"\n", b"\n"]
    divided = SingleLines(b"".join(lines))
    assert (list(divided), divided[1:3], len(SingleLines(b""))) == (lines, lines[1:3], 0)
