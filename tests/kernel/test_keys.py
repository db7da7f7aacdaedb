"""Which keys are equal, how they sort, and which spelling is reported."""

import datetime as dt
import math
import random
import uuid
import zoneinfo
from dataclasses import dataclass, field, make_dataclass
from decimal import Decimal
from fractions import Fraction

import model
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from key_examples import EXAMPLES, SCALARS, Colour, Level, Mode, Point, keys

import mapfold as mf
from mapfold.kernel.key_rules import encode_other
from mapfold.kernel.native import encode_key


def gather(key, values):
    yield key, list(values)


def keep_all(key, values):
    for value in values:
        yield key, value


def assert_ranked_as_the_model_ranks(some):
    ranked = [(model.order(key), encode_key(key, True), key) for key in some]
    for rank, encoded, key in ranked:
        for other_rank, other_encoded, other in ranked:
            assert (encoded < other_encoded, encoded == other_encoded) == (rank < other_rank, rank == other_rank), (
                f"{key!r} and {other!r}"
            )


def test_every_pair_of_awkward_keys_compares_by_value():
    assert_ranked_as_the_model_ranks(EXAMPLES)


def test_a_field_decides_before_the_next_whatever_its_length():
    assert_ranked_as_the_model_ranks([(key, random.Random(place).choice(SCALARS)) for place, key in enumerate(SCALARS)])


@given(st.lists(keys, min_size=2, max_size=6))
def test_random_keys_compare_by_value(some):
    assert_ranked_as_the_model_ranks(some)


@settings(max_examples=60)
@given(st.floats(allow_nan=False, allow_infinity=False), st.fractions(0, 1), st.integers(0, 400))
def test_numbers_too_close_for_a_float_to_tell_apart_keep_their_order(number, step, smallness):
    exact, step = Fraction(number), step / 10**smallness
    assert_ranked_as_the_model_ranks(
        [number, exact, Decimal(number), exact + step, exact - step, exact + step / 3, math.nextafter(number, 0)]
    )


def test_nanoseconds_count():
    moment = dt.datetime(1969, 12, 31, 23, 59, 59, 5)
    same, later = np.datetime64(moment, "ns"), np.datetime64(moment, "ns") + np.timedelta64(1, "ns")
    assert encode_key(moment) == encode_key(same) < encode_key(later) < encode_key(moment.replace(microsecond=6))
    assert encode_key(np.timedelta64(1000, "ns")) == encode_key(dt.timedelta(microseconds=1))


def test_missing_times_and_signalling_nans_are_nan():
    assert encode_key(np.datetime64("NaT", "s")) == encode_key(Decimal("sNaN")) == encode_key(math.nan)


@pytest.mark.parametrize(
    "options",
    [{}, {"combiner": keep_all}, {"sort_values": True}, {"combiner": keep_all, "sort_values": True}],
    ids=" and ".join,
)
@pytest.mark.parametrize("split_size", ["8KB", "1MB"])
def test_equal_keys_form_one_group_under_their_first_spelling(make_engine, options, split_size):
    shuffled = random.Random(1).choices(EXAMPLES, k=2000)
    pairs = [(key, -place) for place, key in enumerate(shuffled)]  # Sorting these moves the first spelling last.
    with make_engine(backend="inline", memory="32KB", split_size=split_size) as engine:
        found = mf.from_items(pairs).reduce(gather, partitions=3, **options).collect()
    assert engine.last_result.counters["shuffle.spills"] > 3
    found.sort(key=lambda group: model.order(group[0]))
    assert model.spelled(found) == model.spelled(model.Dataset(pairs).reduce(gather, **options).collect())


@pytest.mark.parametrize("reverse", [False, True])
def test_sort_gives_back_every_key_as_it_was_spelled(make_engine, reverse):
    records = random.Random(2).sample([*EXAMPLES, [], [1, "a"], [1.0], ([2],)] * 2, 2 * len(EXAMPLES))
    with make_engine(backend="inline", split_size="8KB"):
        found = mf.from_items(records).sort(reverse=reverse, partitions=5).collect()
    assert model.spelled(found) == model.spelled(sorted(records, key=model.order, reverse=reverse))


def test_the_kernel_and_the_rules_give_the_same_bytes():
    chance = random.Random(3)
    zones = [dt.UTC, zoneinfo.ZoneInfo("Europe/Paris"), dt.timezone(-dt.timedelta(hours=23, microseconds=1))]
    some = [*Colour, *Level, *Mode, Point(1, Colour.RED), Cell(1, Point(2, "a")), Decimal("-0"), Decimal("-Infinity")]
    for _ in range(3000):
        moment = dt.datetime.min + chance.random() * (dt.datetime.max - dt.datetime.min)
        some += [
            Decimal(f"{chance.choice('+-')}{chance.randrange(10 ** chance.randrange(21))}E{chance.randrange(-20, 21)}"),
            moment.replace(tzinfo=chance.choice(zones), fold=chance.randrange(2)),
            dt.timedelta(microseconds=chance.choice([-1, 1]) * chance.getrandbits(chance.randrange(66))),
            uuid.UUID(int=chance.getrandbits(chance.randrange(129))),
        ]
    for key in some:
        assert encode_key(key, True) == encode_other(key, True, 0), key


@dataclass(frozen=True, order=True)
class Cell:
    row: object
    column: object = 0
    note: str = field(default="", compare=False)


class Subcell(Cell):
    pass


@dataclass(frozen=True, eq=False)
class Annotated(Cell):
    ignored: int = 0


@dataclass(frozen=True, slots=True)
class Ranked:
    rank: int

    def __lt__(self, other):
        return self.rank > other.rank


def test_frozen_dataclasses_are_one_key_where_python_finds_them_equal(make_engine):
    some = [Cell(1), Cell(1.0, note="a"), Cell(1, 1), Subcell(1), Annotated(1), Annotated(1, ignored=2), (1, 0)]
    some += [Cell(Cell("a")), Cell(Cell("a"), None), (Cell(1), 2), (Cell(True), 2), Ranked(1), Ranked(1), Ranked(2)]
    expected = {}
    for place, key in enumerate(some):
        expected.setdefault(key, []).append(place)
    with make_engine(backend="inline"):
        found = mf.from_items(zip(some, range(len(some)), strict=True)).reduce(gather, partitions=3).collect()
    assert repr(sorted(found, key=lambda group: group[1])) == repr(list(expected.items()))


def test_frozen_dataclasses_sort_as_python_sorts_them(make_engine):
    chance = random.Random(4)
    cells = [Cell(chance.randrange(5), chance.choice("abc"), str(place)) for place in range(100)]
    with make_engine(backend="inline"):
        assert repr(mf.from_items(cells).sort().collect()) == repr(sorted(cells))
    assert_ranked_as_the_model_ranks([*cells[:9], Subcell(0), Cell(None), Cell(Cell(1)), frozenset({1}), (9,)])


def test_a_dataclass_with_its_own_order_is_not_sorted_in_another(make_engine):
    with make_engine(backend="inline"), pytest.raises(mf.JobError, match="Ranked defines its own order"):
        mf.from_items([Ranked(1), Ranked(2)]).sort().collect()


def test_a_dataclass_that_each_task_makes_anew_cannot_be_a_key(make_engine):
    pairs = mf.from_items([1]).map(lambda number: (make_dataclass("Local", ["number"], frozen=True)(number), 1))
    with make_engine(backend="inline"), pytest.raises(mf.JobError, match="Local is made anew in each task"):
        pairs.reduce(gather).collect()


@dataclass
class Custom:
    name: str


@dataclass(frozen=True, eq=False)
class ByIdentity:
    name: str


@dataclass(frozen=True)
class OwnEquality:
    name: str

    def __eq__(self, other):
        return self.name.lower() == other.name.lower()


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


def nested(depth):
    return (nested(depth - 1),) if depth else ()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (Custom("a"), "type Custom has no rule"),
        ((1, Custom("a")), "type Custom has no rule"),
        (ByIdentity("a"), r"type ByIdentity has no rule .* @dataclass\(frozen=True\)"),
        (OwnEquality("a"), "type OwnEquality has no rule"),
        (Cell([1]), r"type list .* use tuple\(\.\.\.\)"),
        (Caseless("a"), "type Caseless has no rule"),
        (1j, "type complex has no rule"),
        (np.arange(2), "type ndarray has no rule"),
        ([1], r"type list .* use tuple\(\.\.\.\)"),
        ((1, [1]), r"type list .* use tuple\(\.\.\.\)"),
        ({1}, r"type set .* use frozenset\(\.\.\.\)"),
        ({"a": 1}, "type dict .* use one of its fields"),
        (nested(101), "more than 100 levels"),
        (Decimal("1e999999"), "exponent is beyond the limit"),
    ],
)
def test_a_key_with_no_rule_is_refused_by_name(make_engine, key, message):
    with make_engine(backend="inline"), pytest.raises(mf.JobError, match=message):
        mf.from_items([(key, 1)]).reduce(gather).collect()
